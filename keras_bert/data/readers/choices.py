"""The reader of multiple-choice questions."""

from __future__ import annotations

import dataclasses
import logging
import re
import string
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from keras_bert.data import column_names, label_syntax
from keras_bert.data.column_names import normalize_name
from keras_bert.data.config import FileFormat
from keras_bert.data.examples import ChoiceExample, TextExample
from keras_bert.data.formats.detection import PAIR_SEPARATOR
from keras_bert.data.formats.rows import Row
from keras_bert.data.invalid_rows import InvalidRowError
from keras_bert.data.readers import inputs
from keras_bert.data.readers.base import ExampleReader
from keras_bert.data.source import DataSource
from keras_bert.data.table import Table

_CHOICE_NAME = re.compile(r"(choice|ending|option|answer)(\d+|[a-z])|[a-h]")
_CHOICE_LIST_NAMES = (("choices", "endings", "options"),)
_LABEL_NAMES = (("label",), ("answer", "answerkey", "correct", "correctanswer"))
_TEXT_NAMES = (("sent1", "premise", "context", "passage", "article"), *column_names.TEXT_NAMES)
# A second text precedes each choice: the subject in SWAG, or a question on a passage.
_PREFIX_NAMES = (("sent2", "question"),)
# COPA's "question" is one of these keys. MT-DNN puts the conjunction before each choice.
_COPA_CONJUNCTIONS = {"cause": "because", "effect": "so"}

logger = logging.getLogger(__name__)


class _LabeledRow(NamedTuple):
    line: int
    example: ChoiceExample
    label: str
    choice_cells: Sequence[str]


class ChoiceReader(ExampleReader[ChoiceExample]):
    """Reads SWAG, COPA, or a table with a list of choices or with a column for each choice.

    The labels of a file are all indices, all letters from A, or all the text of a choice.
    """

    def _read_examples(
        self, source: DataSource, problem_type: str | None, known_labels: Sequence[str]
    ) -> list[ChoiceExample]:
        rows = list(_read_table(source, with_labels=True))
        numbered_rows = [row for row in rows if row.label.isdecimal()]
        # A number is the text of a choice, and not an index, only if every number is.
        are_texts = 2 * sum(row.label in row.choice_cells for row in rows) > len(rows) and all(
            row.label in row.choice_cells for row in numbered_rows
        )
        counts_from_one = all(row.label != "0" for row in numbered_rows) and any(
            row.label == str(len(row.choice_cells)) for row in numbered_rows
        )
        if counts_from_one and not are_texts:
            logger.info("%s: the labels count the choices from 1.", source.path)

        def convert_row(row: _LabeledRow) -> ChoiceExample:
            keys = list(row.choice_cells)
            if not are_texts and row.label.isdecimal():
                keys = [str(index + counts_from_one) for index in range(len(keys))]
            elif not are_texts:
                letters = string.ascii_lowercase if row.label.islower() else string.ascii_uppercase
                keys = list(letters[: len(keys)])
            if row.label not in keys or not row.choice_cells[keys.index(row.label)]:
                raise InvalidRowError(
                    f"the label {row.label!r} is not the index, letter or text of a choice"
                )
            return dataclasses.replace(row.example, label=keys.index(row.label))

        return list(source.invalid_rows.convert_rows(rows, convert_row))

    def _has_labels(self, source: DataSource) -> bool:
        if source.format == FileFormat.TEXT:
            return False
        return Table(source).columns.select_column("label_column", _LABEL_NAMES) is not None

    def _read_inputs(self, source: DataSource) -> Iterator[ChoiceExample]:
        if source.format != FileFormat.TEXT:
            return (row.example for row in _read_table(source, with_labels=False))

        def convert_line(example: TextExample) -> ChoiceExample:
            text, *choices = example.text.split(PAIR_SEPARATOR)
            if len(choices) < 2:
                raise InvalidRowError(f"expected TEXT{PAIR_SEPARATOR}CHOICE{PAIR_SEPARATOR}CHOICE")
            return ChoiceExample(text, tuple(choices), path=source.path, line=example.line)

        lines = inputs.read_plain_texts(source, split_pairs=False)
        return source.invalid_rows.convert_rows(lines, convert_line)


def _read_table(source: DataSource, with_labels: bool) -> Iterator[_LabeledRow]:
    table = Table(source)
    columns = table.columns
    text_indices = columns.select_columns("text_column", _TEXT_NAMES, required=True)
    prefix_names = () if source.config.text_column else _PREFIX_NAMES
    if text_indices == columns.find_columns(prefix_names):
        prefix_names = ()
    prefix_indices = columns.select_columns("text_pair_column", prefix_names)
    choice_indices = columns.select_columns("choice_columns", _CHOICE_LIST_NAMES)
    choice_indices = choice_indices or _find_choice_columns(table.names)
    columns.record_selection("choice_columns", choice_indices, required=True)
    label_index = columns.require_column("label_column", _LABEL_NAMES) if with_labels else None
    id_index = table.select_id_column()

    def convert_row(row: Row) -> _LabeledRow:
        cells = _get_choice_cells(table, row, choice_indices)
        prefix = table.get_joined_text(row, prefix_indices)
        choices = tuple(_add_prefix(prefix, cell) if cell else "" for cell in cells)
        example = ChoiceExample(
            table.get_joined_text(row, text_indices),
            choices,
            id=table.get_id(row, id_index),
            path=source.path,
            line=row.line,
        )
        label = "" if label_index is None else table.get_text(row, label_index).strip()
        if label not in cells:
            label = label_syntax.normalize_label(label)
        return _LabeledRow(row.line, example, label, cells)

    indices = [*text_indices, *prefix_indices, *choice_indices, label_index, id_index]
    return table.convert_rows(indices, convert_row)


def _find_choice_columns(names: Sequence[str]) -> list[int]:
    """Returns the columns named like "choice1" or "B", in the order of their suffixes."""
    keys = {index: normalize_name(name) for index, name in enumerate(names)}
    indices = [index for index, key in keys.items() if _CHOICE_NAME.fullmatch(key)]
    indices.sort(key=lambda index: (len(keys[index]), keys[index]))
    return indices if len(indices) > 1 else []


def _get_choice_cells(table: Table, row: Row, indices: Sequence[int]) -> list[str]:
    """Returns the choices of a row, without the empty cells after the last one."""
    if len(indices) > 1:
        cells = [table.get_text(row, index) if index in row.cells else "" for index in indices]
    else:
        value = table.get_value(row, indices[0])
        if isinstance(value, dict):  # The `datasets` library stores ARC's choices so.
            row = Row(row.line, {indices[0]: value.get("text")})
        cells = table.get_text_list(row, indices[0])
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    if sum(map(bool, cells)) < 2:
        raise InvalidRowError("there are fewer than two choices")
    return cells


def _add_prefix(prefix: str, choice: str) -> str:
    if prefix in _COPA_CONJUNCTIONS:
        prefix = _COPA_CONJUNCTIONS[prefix]
        choice = choice if re.match(r"I\b", choice) else choice[0].lower() + choice[1:]
    return f"{prefix} {choice}" if prefix else choice
