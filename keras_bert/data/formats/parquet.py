"""Parses Parquet with pyarrow."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from keras_bert.data.formats.rows import Row, TableContent
from keras_bert.data.source import DataSource
from keras_bert.utils.errors import InputError

_BATCH_SIZE = 1024
_BUFFER_BYTES = 2**20


def parse_parquet(source: DataSource) -> TableContent:
    """Returns the content of a Parquet file. Only the selected columns are decoded."""
    with _convert_errors(source.path):
        file = pq.ParquetFile(source.file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        names = file.schema_arrow.names

    def read_rows(indices: Collection[int]) -> Iterator[Row]:
        indices_by_name = {names[index]: index for index in indices}
        row_number = 0
        with _convert_errors(source.path):
            for batch in file.iter_batches(_BATCH_SIZE, columns=list(indices_by_name)):
                for record in batch.select(list(indices_by_name)).to_pylist():
                    row_number += 1
                    yield Row(row_number, {i: record[name] for name, i in indices_by_name.items()})

    types = enumerate(file.schema_arrow.types)
    integer_types = {index: item for index, item in types if pa.types.is_integer(item)}
    return TableContent(names, read_rows, integer_types=integer_types)


@contextlib.contextmanager
def _convert_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, KeyError, UnicodeDecodeError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path} is not a readable Parquet file: {cause}") from error
