"""The reader of labeled texts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from keras_bert.data.config import FileFormat
from keras_bert.data.examples import TextExample
from keras_bert.data.formats.rows import Row
from keras_bert.data.readers import inputs, label_validation
from keras_bert.data.readers.base import ExampleReader
from keras_bert.data.source import DataSource
from keras_bert.data.table import Table
from keras_bert.utils.errors import InputError


class LabeledTextReader(ExampleReader[TextExample]):
    """Reads texts or pairs, each with one label, several labels or a number."""

    supported_arguments = ("labels", "problem_type")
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
            label=label_validation.get_label(table, row, label_indices),
            id=table.get_id(row, id_index),
            path=source.path,
            line=row.line,
        )

    indices = [*text_indices, *pair_indices, *label_indices, id_index]
    return table.convert_rows(indices, convert_row)
