"""Refuses the `DataConfig` fields that would have no effect on the given files."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator

from keras_bert.data import streams
from keras_bert.data.config import DataConfig, FileFormat
from keras_bert.data.source import DataSource, ReadPurpose, open_source
from keras_bert.utils.errors import InputError
from keras_bert.utils.paths import StrPath, is_remote

_ALL_FORMATS = frozenset(FileFormat)
_TABLE_FORMATS = _ALL_FORMATS - {FileFormat.TEXT, FileFormat.CONLL}
_COLUMN_FORMATS = _ALL_FORMATS - {FileFormat.TEXT}
# The formats on which each field has an effect. Every field must have an entry.
FORMATS_BY_FIELD: dict[str, Collection[FileFormat]] = {
    "text_column": _COLUMN_FORMATS,
    "label_column": _COLUMN_FORMATS,
    "ignore_columns": _COLUMN_FORMATS,
    "labels": _ALL_FORMATS,
    "first_label_index": _COLUMN_FORMATS,
    "text_pair_column": _TABLE_FORMATS,
    "negative_column": _TABLE_FORMATS,
    "id_column": _TABLE_FORMATS,
    "choice_columns": _TABLE_FORMATS,
    "span_columns": _TABLE_FORMATS,
    "sentence_column": _COLUMN_FORMATS,
    "offset_unit": _TABLE_FORMATS,
    "header": {FileFormat.CSV, FileFormat.XLSX},
    "quoted": {FileFormat.CSV},
    "sheet": {FileFormat.XLSX},
    "encoding": _ALL_FORMATS - {FileFormat.PARQUET, FileFormat.XLSX},
    "input_format": _ALL_FORMATS,
    "skip_invalid": _ALL_FORMATS,
}
# The fields that only a labeled file needs. An unlabeled file may be read with the same config.
_TARGET_FIELDS = ("label_column", "negative_column", "sentence_column", "first_label_index")
# Besides the column fields, these have an effect only if the reader looks them up.
_CONTENT_FIELDS = ("first_label_index", "offset_unit")


def check_fields_apply(
    config: DataConfig,
    inputs: Iterable[StrPath | None],
    default_format: FileFormat | None = None,
) -> None:
    """Raises `InputError` for a field that applies to none of the files of a job.

    Args:
        config: The user's description of the files.
        inputs: All files, directories and patterns that the job reads with `config`. None is
            skipped. A pipe can be read only once, so it is assumed to need every field.
        default_format: The format of a file whose name and content identify none. By default,
            `config.get_default_format()`.
    """
    check_formats(config, _detect_formats(config, inputs, default_format))


def check_formats(config: DataConfig, formats: Iterable[FileFormat | None]) -> None:
    """Raises `InputError` for a field of `config` that applies to none of `formats`.

    `formats` is read only as far as needed. None stands for an unknown format.
    """
    fields = [name for name in config.list_set_fields() if FORMATS_BY_FIELD[name] != _ALL_FORMATS]
    if len(config.labels or ()) == 1:  # `encoding` also applies to the file of label names.
        fields = [name for name in fields if name != "encoding"]
    if not fields:
        return
    actual_formats = set()
    for file_format in formats:
        fields = [name for name in fields if file_format not in FORMATS_BY_FIELD[name]]
        if file_format is None or not fields:
            return
        actual_formats.add(file_format)
    expected_formats = FORMATS_BY_FIELD[fields[0]]
    is_column_field = expected_formats in (_TABLE_FORMATS, _COLUMN_FORMATS)
    expected = (
        "a table" if is_column_field else f"the format {' or '.join(sorted(expected_formats))}"
    )
    raise InputError(
        f"`{fields[0]}` needs {expected}, but the input is {' and '.join(sorted(actual_formats))}."
    )


def check_no_file_fields(config: DataConfig) -> None:
    """Raises `InputError` for a field of `config` that texts given as arguments cannot use."""
    for name in config.list_set_fields():
        if name != "skip_invalid":
            expected = "a table" if "_column" in name else "a file"
            raise InputError(f"`{name}` needs {expected}, but the texts are arguments.")


def check_fields_consulted(source: DataSource) -> None:
    """Raises `InputError` for a column field that the reader of `source` never looked up."""
    config = source.config
    for name in config.list_set_fields():
        is_tracked = name in _CONTENT_FIELDS or name.endswith(("_column", "_columns"))
        is_needed = source.purpose == ReadPurpose.EXAMPLES or name not in _TARGET_FIELDS
        is_applicable = is_tracked and is_needed and source.format in FORMATS_BY_FIELD[name]
        if is_applicable and name not in source.consulted_fields:
            raise InputError(f"`{name}` does not apply to what this task reads from {source.path}.")


def _detect_formats(
    config: DataConfig, inputs: Iterable[StrPath | None], default_format: FileFormat | None
) -> Iterator[FileFormat | None]:
    for pattern in (os.fspath(item) for item in inputs if item):
        for path in [pattern] if pattern == streams.STANDARD_INPUT else streams.find_files(pattern):
            if is_remote(path) or os.path.isfile(path):
                with open_source(path, config, default_format or config.get_default_format()) as f:
                    file_format = f.format
                yield file_format
            else:
                yield None
