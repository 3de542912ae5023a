"""The reader of labeled texts."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Sequence

from keras_bert.data import label_syntax
from keras_bert.data.config import FileFormat
from keras_bert.data.examples import TextExample
from keras_bert.data.formats.rows import Row, convert_to_list
from keras_bert.data.invalid_rows import InvalidRowError
from keras_bert.data.readers import inputs, label_validation
from keras_bert.data.readers.base import ExampleReader
from keras_bert.data.source import DataSource
from keras_bert.data.table import Table
from keras_bert.utils.errors import InputError


class LabeledTextReader(ExampleReader[TextExample]):
    """Reads texts or pairs, each with one label, several labels or a number."""

    splits_pairs = True

    def _read_examples(
        self, source: DataSource, problem_type: str | None, known_labels: Sequence[str]
    ) -> list[TextExample]:
        table = Table(source)
        text_indices, pair_indices = table.columns.select_text_columns()
        label_indices = table.columns.select_label_columns(text_indices + pair_indices, True)
        examples = list(_read_rows(source, table, text_indices, pair_indices, label_indices))
        if examples and not any(example.text.strip() for example in examples):
            raise InputError(f"{source.path}: every text is empty; pass another `text_column`.")
        return label_validation.filter_by_label(source, examples, problem_type, known_labels)

    def _has_labels(self, source: DataSource) -> bool:
        if source.format in (FileFormat.TEXT, FileFormat.CONLL):
            return False
        columns = Table(source).columns
        text_indices, pair_indices = columns.select_text_columns()
        return bool(columns.select_label_columns(text_indices + pair_indices, required=False))


def get_label(table: Table, row: Row, indices: Sequence[int]) -> label_syntax.Label:
    """Returns the labels in one column, or the names of the 0/1 columns or keys that are 1."""
    if not indices:
        return None
    if len(indices) > 1:
        flags = [(table.columns.get_name(index), table.get_text(row, index)) for index in indices]
        return tuple(name for name, flag in flags if _parse_flag(name, flag))
    value = table.get_value(row, indices[0])
    if isinstance(value, str) and value.isascii() and "[" not in value:  # Most labels.
        return value.strip()
    if isinstance(value, dict):  # Parquet has null for a key that only other rows have.
        items = [(_clean_label(name), flag) for name, flag in value.items() if flag is not None]
        return tuple(name for name, flag in items if _parse_flag(name, str(flag)))
    if convert_to_list(value) is None:
        return _clean_label(table.get_text(row, indices[0]))
    return tuple(map(_clean_label, table.get_text_list(row, indices[0])))


def _read_rows(
    source: DataSource,
    table: Table,
    text_indices: Sequence[int],
    pair_indices: Sequence[int],
    label_indices: Sequence[int],
) -> Iterator[TextExample]:
    id_index = table.select_id_column()

    def convert_row(row: Row) -> TextExample:
        return TextExample(
            text=table.get_joined_text(row, text_indices),
            pair=inputs.get_pair_text(table, row, pair_indices),
            label=get_label(table, row, label_indices),
            id=table.get_id(row, id_index),
            path=source.path,
            line=row.line,
        )

    indices = [*text_indices, *pair_indices, *label_indices, id_index]
    return table.convert_rows(indices, convert_row)


def _parse_flag(name: str, value: str) -> bool:
    if (flag := label_syntax.BOOLEANS.get(value.strip().lower())) is None:
        raise InvalidRowError(
            f"{name!r} is {value[:60]!r}, but each of several label columns or keys must be 0 or 1"
        )
    return flag


def _clean_label(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip())
