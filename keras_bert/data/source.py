"""An open data file with its format and its log of invalid rows."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import enum
import io
import itertools
import logging
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from keras_bert.data import column_usage, streams
from keras_bert.data.config import DataConfig, FileFormat
from keras_bert.data.formats import detection
from keras_bert.data.invalid_rows import InvalidRowLog
from keras_bert.utils import paths
from keras_bert.utils.errors import InputError

logger = logging.getLogger(__name__)


class ReadPurpose(enum.Enum):
    """Why a file is read, which decides how its columns are accounted for."""

    INPUTS = enum.auto()  # Every row, without its label. Unused columns are logged at once.
    EXAMPLES = enum.auto()  # The accepted rows with their labels. The reader logs a report.
    INSPECTION = enum.auto()  # Only to find out whether there are labels.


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
        shard_paths: The Parquet files, if `path` is a directory or a pattern.
        purpose: Why the file is read.
        reads_ids: Whether the job has a use for an id column.
        logged_columns: The lists of unused columns that were logged. The files of a corpus share
            this set, so that each list is logged once.
        consulted_fields: The `DataConfig` fields that the reader has looked up.
        selected_columns: The column names that each `DataConfig` field resolved to.
        unused_columns: The names of the columns that are not read.
        excluded_rows: The number of rows with each verdict that excludes a row.
        id_type: The pyarrow type of the selected id column, or its name; None if there is none.
    """

    path: str
    config: DataConfig
    format: FileFormat
    lines: Iterator[streams.Line]
    file: Any
    invalid_rows: InvalidRowLog
    shard_paths: Sequence[str] = ()
    purpose: ReadPurpose = ReadPurpose.INPUTS
    reads_ids: bool = True
    logged_columns: set[tuple[str, ...]] = dataclasses.field(default_factory=set)
    consulted_fields: set[str] = dataclasses.field(default_factory=set)
    selected_columns: dict[str, str] = dataclasses.field(default_factory=dict)
    unused_columns: tuple[str, ...] = ()
    excluded_rows: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    id_type: Any = None

    def record_unused_columns(self, names: Iterable[str]) -> None:
        """Adds `names` to `unused_columns`, and logs them unless a report follows."""
        names = tuple(names)
        self.unused_columns += names
        if names and self.purpose == ReadPurpose.INPUTS and names not in self.logged_columns:
            self.logged_columns.add(names)
            message = column_usage.describe_unused_columns(names)
            title = next((name for name in names if name.casefold() == "title"), None)
            if title and (text := self.selected_columns.get("text_column")):
                message += f" (`text_column={title},{text}` adds the title, as `index` does)"
            logger.info("%s: %s.", self.path, message)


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
        path: A local file, a file in a bucket, or "-" for standard input; or a directory or glob
            pattern of Parquet files.
        config: The user's description of the file.
        default_format: The format if neither the file's name nor its content identifies one.
    """
    path = os.fspath(path)
    invalid_rows = InvalidRowLog(path, config.skip_invalid)
    if shard_paths := streams.find_dataset_files(path):
        if config.input_format not in (None, FileFormat.PARQUET):
            raise InputError(f"`input_format` must be parquet for the directory or pattern {path}.")
        yield DataSource(
            path, config, FileFormat.PARQUET, iter(()), None, invalid_rows, shard_paths
        )
        return
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(streams.open_binary(path))
        decoded_lines = streams.decode_lines(path, file, config.encoding)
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
            stream, file = file, stack.enter_context(tempfile.TemporaryFile())
            try:
                shutil.copyfileobj(stream, file)
            except streams.READ_ERRORS as error:
                raise InputError(f"{path} cannot be read: {error}") from error
            file.seek(0)
        yield DataSource(path, config, file_format, lines, file, invalid_rows)
