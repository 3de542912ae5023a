"""The reader of multiple-choice questions."""

from __future__ import annotations

import dataclasses
import logging
import re
import string
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from keras_bert.data import column_names, label_syntax
from keras_bert.data.config import FileFormat
from keras_bert.data.examples import ChoiceExample, TextExample
from keras_bert.data.formats.detection import PAIR_SEPARATOR
from keras_bert.data.formats.rows import Row, convert_to_list, convert_to_text
from keras_bert.data.invalid_rows import InvalidRowError
from keras_bert.data.readers import inputs, label_validation
from keras_bert.data.readers.base import ExampleReader
from keras_bert.data.source import DataSource
from keras_bert.data.table import Table

_CHOICE_NAME = re.compile(r"(?:choice|ending|option|answer)(\d+|[a-z])|([a-h])")
_KEY_NAMES = ("label", "id", "key")  # Where a choice that is an object has its key.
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
    choice_keys: Sequence[str]  # What the file calls each choice; empty if it names none.
    has_columns_from_one: bool  # Whether the names of the choice columns count from 1.


class ChoiceReader(ExampleReader[ChoiceExample]):
    """Reads SWAG, COPA, or a table with a list of choices or with a column for each choice.

    The labels of a file are all indices, all letters from A, or all the text of a choice. Where
    the file gives its choices keys, as ARC does, a label is one of those keys.
    """

    # The index of the first choice in the training file, which holds for later files too.
    _first_index: int | None = None

    def _read_examples(
        self, source: DataSource, problem_type: str | None, known_labels: Sequence[str]
    ) -> list[ChoiceExample]:
        rows = list(_read_table(source, with_labels=True))
        keyless_rows = [row for row in rows if not _has_key(row)]
        numbered_rows = [row for row in keyless_rows if row.label.isdecimal()]
        text_count = sum(row.label in row.choice_cells for row in keyless_rows)
        # A number is the text of a choice, and not an index, only if every number is.
        are_texts = 2 * text_count > len(rows) and all(
            row.label in row.choice_cells for row in numbered_rows
        )
        first_index = 0
        if not are_texts and (indexed_rows := list(filter(_has_index, rows))):
            first_index = self._first_index = self._find_first_index(source, indexed_rows)

        def convert_row(row: _LabeledRow) -> ChoiceExample:
            label, keys = row.label.casefold(), [key.casefold() for key in row.choice_keys]
            if are_texts:
                label, keys = row.label, list(row.choice_cells)
            elif _has_index(row):
                keys = [str(first_index + index) for index in range(len(row.choice_cells))]
            elif not keys:
                keys = list(string.ascii_lowercase[: len(row.choice_cells)])
            if label not in keys or not row.choice_cells[keys.index(label)]:
                raise InvalidRowError(
                    f"the label {row.label!r} is not the key, index, letter or text of a choice"
                )
            return dataclasses.replace(row.example, label=keys.index(label))

        return list(source.invalid_rows.convert_rows(rows, convert_row))

    def _find_first_index(self, source: DataSource, rows: Sequence[_LabeledRow]) -> int:
        source.consulted_fields.add("first_label_index")
        if source.config.first_label_index is not None:
            return source.config.first_label_index
        if any(row.label == "0" for row in rows):
            return 0
        if any(row.label == str(len(row.choice_cells)) for row in rows):
            logger.info("%s: the labels count the choices from 1.", source.path)
            return 1
        if self._first_index is None and rows[0].has_columns_from_one:
            raise label_validation.make_first_index_error(source)
        return self._first_index or 0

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
    choice_indices = choice_indices or _find_choice_columns(columns.keys)
    columns.record_selection("choice_columns", choice_indices, required=True)
    label_index = columns.require_column("label_column", _LABEL_NAMES) if with_labels else None
    id_index = table.select_id_column()
    matches = [_CHOICE_NAME.fullmatch(columns.keys[index]) for index in choice_indices]
    suffixes = [match[1] or match[2] if match else "" for match in matches]
    # COPA's labels for "choice1" and "choice2" are 0 and 1, so a number is not a column's key.
    column_keys = suffixes if all(map(str.isalpha, suffixes)) else []

    def convert_row(row: Row) -> _LabeledRow:
        cells, keys = _get_choices(table, row, choice_indices)
        prefix = table.get_joined_text(row, prefix_indices)
        choices = tuple(_add_prefix(prefix, cell) if cell else "" for cell in cells)
        example = ChoiceExample(
            table.get_joined_text(row, text_indices),
            choices,
            id=table.get_id(row, id_index),
            path=source.path,
            line=row.line,
        )
        label = "" if label_index is None else _get_label(table, row, label_index)
        if label not in cells:
            label = label_syntax.normalize_label(label)
        keys = (keys or column_keys)[: len(cells)]
        has_columns_from_one = suffixes[0] == "1" and prefix not in _COPA_CONJUNCTIONS
        return _LabeledRow(row.line, example, label, cells, keys, has_columns_from_one)

    indices = [*text_indices, *prefix_indices, *choice_indices, label_index, id_index]
    return table.convert_rows(indices, convert_row)


def _has_key(row: _LabeledRow) -> bool:
    return row.label.casefold() in map(str.casefold, row.choice_keys)


def _has_index(row: _LabeledRow) -> bool:
    """Returns whether the label of `row` is a number, and the keys of the choices are not."""
    return row.label.isdecimal() and not any(map(str.isdecimal, row.choice_keys))


def _get_label(table: Table, row: Row, index: int) -> str:
    value = table.get_value(row, index)
    if isinstance(value, list) and len(value) == 1:  # Prodigy lists the accepted choices.
        row = Row(row.line, {index: value[0]})
    return table.get_text(row, index).strip()


def _find_choice_columns(keys: Sequence[str]) -> list[int]:
    """Returns the columns with `keys` like "choice1" or "b", in the order of their suffixes."""
    indices = [index for index, key in enumerate(keys) if _CHOICE_NAME.fullmatch(key)]
    indices.sort(key=lambda index: (len(keys[index]), keys[index]))
    return indices if len(indices) > 1 else []


def _get_choices(table: Table, row: Row, indices: Sequence[int]) -> tuple[list[str], list[str]]:
    """Returns the choices of `row` up to the last non-empty one, and any keys in their cell."""
    keys: list[Any] = []
    if len(indices) > 1:
        cells = [table.get_text(row, index) if index in row.cells else "" for index in indices]
    else:
        texts, keys = _split_choices(table.get_value(row, indices[0]))
        cells = table.get_text_list(Row(row.line, {indices[0]: texts}), indices[0])
    key_texts = [label_syntax.normalize_label(convert_to_text(key) or "").strip() for key in keys]
    if keys and not (all(key_texts) and len(keys) == len(set(key_texts)) == len(cells)):
        raise InvalidRowError(f"expected a distinct key for each choice; received {str(keys)[:60]}")
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    if sum(map(bool, cells)) < 2:
        raise InvalidRowError("there are fewer than two choices")
    return cells, key_texts


def _split_choices(value: Any) -> tuple[Any, list[Any]]:
    """Returns the texts and keys of `value`: a list of objects, an object of lists or a mapping."""
    if not isinstance(value, dict):
        items = convert_to_list(value)
        if not items or not all(isinstance(item, dict) and "text" in item for item in items):
            return value, []
        value = {name: [item.get(name) for item in items] for name in items[0]}
    if "text" not in value:
        return list(value.values()), list(value)
    keys = next((value[name] for name in _KEY_NAMES if name in value), None)
    return value["text"], keys if isinstance(keys, list) else []


def _add_prefix(prefix: str, choice: str) -> str:
    if prefix in _COPA_CONJUNCTIONS:
        prefix = _COPA_CONJUNCTIONS[prefix]
        choice = choice if re.match(r"I\b", choice) else choice[0].lower() + choice[1:]
    return f"{prefix} {choice}" if prefix else choice
