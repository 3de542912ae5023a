"""Streams prediction records to a JSON Lines, Parquet or `.npy` file."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from keras_bert.data import ids
from keras_bert.inference.model_metadata import Record
from keras_bert.utils import files, paths
from keras_bert.utils.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

VECTOR_FIELD = "embedding"

_SUFFIXES = (".jsonl", ".parquet", ".npy")
_CONTENT_TYPE = "predictions"
_PARQUET_BATCH_SIZE = 2048


class RecordWriter:
    """Writes records to a file that appears only when it is complete.

    The constructor raises `InputError` for an unusable `path`, so that a job can fail early.

    Args:
        path: The output file. Its suffix selects the format.
        overwrite: Whether to replace a file that an earlier `RecordWriter` did not write.
        input_paths: The job's input files, which are never replaced.
    """

    def __init__(
        self, path: str, overwrite: bool = False, input_paths: Sequence[str | None] = ()
    ) -> None:
        self._path = path
        self.suffix = os.path.splitext(path)[1].lower()
        if self.suffix not in _SUFFIXES:
            raise InputError(f"`output_file` must end in {', '.join(_SUFFIXES)}; received {path}.")
        self._file_options = (_CONTENT_TYPE, overwrite, input_paths)
        files.check_output_file(path, *self._file_options)

    def write_records(
        self, records: Iterable[Record], id_type: pa.DataType | str | None = None
    ) -> None:
        """Writes `records`, which all have the same fields. A `.npy` file has their `embedding`.

        Args:
            records: The records, of which only one batch is in memory at a time.
            id_type: The pyarrow type of the `id` column of a Parquet file, or its name. By
                default, it is inferred.
        """
        with (
            files.create_output_file(self._path, *self._file_options) as temporary_path,
            _open_seekable(temporary_path) as file,
        ):
            if self.suffix == ".parquet":
                _write_parquet(file, records, id_type)
            elif self.suffix == ".npy":
                _write_npy(file, records)
            else:
                for record in records:
                    text = json.dumps(convert_record_to_json(record), ensure_ascii=False)
                    file.write(text.encode() + b"\n")


def convert_record_to_json(record: Record) -> Record:
    """Returns `record` with its `id`, if it has one, in JSON's types."""
    return record | {"id": ids.convert_id_to_json(record["id"])} if "id" in record else record


@contextlib.contextmanager
def _open_seekable(path: str) -> Iterator[IO[bytes]]:
    """Opens `path` for writing. A file in a bucket is written locally first, and then copied."""
    if not paths.is_remote(path):
        with open(path, "wb") as file:
            yield file
        return
    with tempfile.NamedTemporaryFile() as local_file:
        yield local_file
        local_file.flush()
        paths.gfile.copy(local_file.name, path, overwrite=True)


def _write_npy(file: IO[bytes], records: Iterable[Record]) -> None:
    def write_header(shape: tuple[int, int]) -> None:
        file.seek(0)
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)

    row_count = vector_size = 0
    for row_count, record in enumerate(records, 1):
        vector = np.asarray(record[VECTOR_FIELD], "<f4")
        if row_count == 1:
            vector_size = len(vector)
            write_header((0, vector_size))
        file.write(vector.tobytes())
    # NumPy pads the header, so that its size does not depend on the row count.
    write_header((row_count, vector_size))


def _write_parquet(
    file: IO[bytes], records: Iterable[Record], id_type: pa.DataType | str | None
) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def convert_batch(batch: tuple[Record, ...]) -> pa.Table:
        if id_type is None:
            return pa.Table.from_pylist(list(batch))
        table = pa.Table.from_pylist([record | {"id": None} for record in batch])
        id_column = _create_id_column([record["id"] for record in batch], id_type)
        return table.set_column(table.schema.get_field_index("id"), "id", id_column)

    tables = map(convert_batch, itertools.batched(records, _PARQUET_BATCH_SIZE))
    # A column of only empty lists has no item type yet, so tables wait until one shows it.
    pending_tables, schema = [], pa.schema([])
    for table in tables:
        pending_tables.append(table)
        schema = pa.unify_schemas([schema, table.schema], promote_options="permissive")
        if not any(_contains_null_type(field.type) for field in schema if field.name != "id"):
            break
    schema = pa.schema(
        [f if f.name == "id" else f.with_type(_narrow_floats(f.type)) for f in schema]
    )
    with pq.ParquetWriter(file, schema) as writer:
        for table in itertools.chain(pending_tables, tables):
            writer.write_table(table.cast(schema))


def _create_id_column(values: list[Any], id_type: pa.DataType | str) -> pa.Array:
    import pyarrow as pa

    if id_type == "string":  # JSON's ids of mixed types, or of a type that Parquet lacks.
        values = [None if value is None else ids.convert_id_to_text(value) for value in values]
    try:
        # pyarrow truncates a float for an integer column.
        if id_type == "int64" and any(isinstance(value, float) for value in values):
            raise TypeError("one is a float")
        return pa.array(values, id_type)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise InputError(
            f"The ids do not all have the type {id_type} of the first rows ({error}); "
            "pass a file instead of a pipe."
        ) from error


def _contains_null_type(data_type: pa.DataType) -> bool:
    children = (data_type.field(index).type for index in range(data_type.num_fields))
    return str(data_type) == "null" or any(map(_contains_null_type, children))


def _narrow_floats(data_type: pa.DataType) -> pa.DataType:
    """Replaces float64 in `data_type` by float32, in which the model computed the values."""
    import pyarrow as pa

    if pa.types.is_list(data_type):
        return pa.list_(_narrow_floats(data_type.value_type))
    if pa.types.is_struct(data_type):
        return pa.struct([field.with_type(_narrow_floats(field.type)) for field in data_type])
    return pa.float32() if pa.types.is_float64(data_type) else data_type
