"""Parses a Parquet file, or a dataset of them with Hive partition columns, with pyarrow."""

from __future__ import annotations

import bisect
import contextlib
import itertools
import urllib.parse
from collections.abc import Collection, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from keras_bert.data import streams
from keras_bert.data.formats.rows import Row, TableContent
from keras_bert.data.source import DataSource
from keras_bert.utils.errors import InputError

_BATCH_SIZE = 1024
_BUFFER_BYTES = 2**20


def parse_parquet(source: DataSource) -> TableContent:
    """Returns the rows of all files of `source`, in order. Only selected columns are decoded.

    The files are read one at a time, which bounds the memory and keeps each row's location.
    """
    paths = source.shard_paths or [source.path]
    schemas, row_offsets = [], [0]
    for path in paths:
        with _open_file(source, path) as file:
            schemas.append(file.schema_arrow)
            row_offsets.append(row_offsets[-1] + file.metadata.num_rows)
    with _convert_errors(source.path, "has files with incompatible schemas"):
        schema = (
            pa.unify_schemas(schemas, promote_options="permissive") if paths[1:] else schemas[0]
        )
    partitions = [_parse_partition(path) for path in paths]
    partition_names = dict.fromkeys(itertools.chain(*partitions))
    fields = [
        *schema,
        *(pa.field(n, pa.string()) for n in partition_names if n not in schema.names),
    ]
    names = [field.name for field in fields]

    def format_location(line: int) -> str:
        index = bisect.bisect_left(row_offsets, line) - 1
        return f"{paths[index]}, row {line - row_offsets[index]}"

    def read_rows(indices: Collection[int]) -> Iterator[Row]:
        lines = itertools.count(1)
        for path, partition in zip(paths, partitions, strict=True):
            constants = {i: partition[names[i]] for i in indices if names[i] in partition}
            with _open_file(source, path) as file:
                stored_indices = [i for i in indices if names[i] in file.schema_arrow.names]
                for batch in file.iter_batches(
                    _BATCH_SIZE, columns=[names[i] for i in stored_indices]
                ):
                    columns = {i: _convert_column(batch[names[i]]) for i in stored_indices}
                    for offset in range(batch.num_rows):
                        cells = {index: column[offset] for index, column in columns.items()}
                        yield Row(next(lines), constants | cells)

    source.invalid_rows.format_location = format_location
    return TableContent(names, read_rows, column_types=[field.type for field in fields])


@contextlib.contextmanager
def _open_file(source: DataSource, path: str) -> Iterator[Any]:
    stream = (
        streams.open_binary(path) if source.shard_paths else contextlib.nullcontext(source.file)
    )
    with _convert_errors(path), stream as file:
        yield pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)


def _parse_partition(path: str) -> dict[str, str | None]:
    """Returns the values of the `key=value` directories just above the file `path`, as text."""
    parents = list(itertools.takewhile(lambda name: "=" in name, path.split("/")[-2::-1]))[::-1]
    if not parents:
        return {}
    from pyarrow import dataset

    keys = dict.fromkeys(urllib.parse.unquote(name.partition("=")[0]) for name in parents)
    partitioning = dataset.HivePartitioning(pa.schema([(key, pa.string()) for key in keys]))
    with _convert_errors(path):
        values = dataset.get_partition_keys(partitioning.parse("/".join(parents) + "/"))
    return {key: values.get(key) for key in keys}


def _convert_column(column: Any) -> list[Any]:
    """Returns `column` as Python values, or as scalars where none fits, as for nanoseconds."""

    def convert_scalar(scalar: Any) -> Any:
        with contextlib.suppress(ValueError, OverflowError):
            return scalar.as_py()
        return scalar

    try:
        return column.to_pylist()
    except UnicodeDecodeError:
        raise
    except (ValueError, OverflowError):
        return list(map(convert_scalar, column))


@contextlib.contextmanager
def _convert_errors(path: str, problem: str = "is not a readable Parquet file") -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, KeyError, UnicodeDecodeError) as error:
        raise InputError(f"{path} {problem}: {' '.join(str(error).split())}") from error
