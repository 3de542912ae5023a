"""An open data file with its format and its log of invalid rows."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

from keras_bert.data import streams
from keras_bert.data.config import DataConfig, FileFormat
from keras_bert.data.formats import detection
from keras_bert.data.invalid_rows import InvalidRowLog
from keras_bert.utils import paths
from keras_bert.utils.errors import InputError


@dataclasses.dataclass
class DataSource:
    """An open data file, which can be read once.

    Attributes:
        path: The file's path, or "-" for standard input.
        config: The user's description of the file.
        format: The result of `detect_format`.
        lines: The numbered lines of a text format.
        file: The seekable stream of a binary format.
        invalid_rows: The rows that could not be read so far.
        selected_columns: The column names that each `DataConfig` field resolved to.
        id_type: The pyarrow type of the selected id column, if Parquet stores it as integers.
    """

    path: str
    config: DataConfig
    format: FileFormat
    lines: Iterator[streams.Line]
    file: Any
    invalid_rows: InvalidRowLog
    selected_columns: dict[str, str] = dataclasses.field(default_factory=dict)
    id_type: Any = None


def create_text_source(name: str, texts: Iterable[str], config: DataConfig) -> DataSource:
    """Returns a plain text source with one line for each of `texts`. `name` is for messages."""
    invalid_rows = InvalidRowLog(name, config.skip_invalid)
    return DataSource(name, config, FileFormat.TEXT, enumerate(texts, 1), None, invalid_rows)


@contextlib.contextmanager
def open_source(
    path: paths.StrPath, config: DataConfig, default_format: FileFormat = FileFormat.TEXT
) -> Iterator[DataSource]:
    """Opens a data file and detects its format.

    Args:
        path: A local file, a file in a bucket, or "-" for standard input.
        config: The user's description of the file.
        default_format: The format if neither the file's name nor its content identifies one.
    """
    path = os.fspath(path)
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(streams.open_binary(path))
        decoded_lines: Any = streams.decode_lines(path, file, config.encoding)
        stack.callback(decoded_lines.close)
        lines, preview = itertools.tee(decoded_lines)
        if path == streams.STANDARD_INPUT and file.isatty():
            # Detection reads ahead, which would delay the result of each typed line.
            file_format = FileFormat(config.input_format or default_format)
        else:
            prefix = streams.peek_bytes(path, file)
            texts = (text for _, text in preview)
            file_format = detection.detect_format(path, prefix, texts, config, default_format)
            del texts
        del preview  # Otherwise `tee` would buffer the whole file for it.
        is_seekable = isinstance(file, io.BufferedReader) and file.seekable()
        if file_format in (FileFormat.PARQUET, FileFormat.XLSX) and not is_seekable:
            file = stack.enter_context(_copy_to_temporary_file(path, file))
        invalid_rows = InvalidRowLog(path, config.skip_invalid)
        yield DataSource(path, config, file_format, lines, file, invalid_rows)


@contextlib.contextmanager
def _copy_to_temporary_file(path: str, file: Any) -> Iterator[Any]:
    with tempfile.TemporaryFile() as temporary_file:
        try:
            shutil.copyfileobj(file, temporary_file)
        except streams.READ_ERRORS as error:
            raise InputError(f"{path} cannot be read: {error}") from error
        temporary_file.seek(0)
        yield temporary_file
