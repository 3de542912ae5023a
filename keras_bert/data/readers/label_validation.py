"""Finds the rows whose labels cannot be trained or evaluated on."""

from __future__ import annotations

import collections
import dataclasses
import math
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence

from keras_bert.data import label_syntax, labels
from keras_bert.data.examples import TextExample
from keras_bert.data.formats.rows import Row, convert_to_list
from keras_bert.data.invalid_rows import InvalidRowError
from keras_bert.data.source import DataSource
from keras_bert.data.table import Table
from keras_bert.utils.errors import InputError

_DECIMAL_COMMA_NUMBER = re.compile(r"-?\d+,(?!\d{3}$)\d+")


def filter_by_label[T: TextExample](
    source: DataSource, examples: Sequence[T], problem_type: str | None, known_labels: Sequence[str]
) -> list[T]:
    """Returns the examples with valid labels, and records the others as invalid.

    If `labels` or `first_label_index` is set, the returned labels are its names, not indices.

    Args:
        source: The file.
        examples: The examples of its rows.
        problem_type: The problem type, if it is known.
        known_labels: The labels of the model that is evaluated on the file, if any.
    """
    # A model with one output, such as a reranker, has numeric targets.
    if problem_type == labels.REGRESSION or len(known_labels) == 1:
        if source.config.labels:
            raise InputError(f"`labels` does not apply to the numeric targets of {source.path}.")
        valid_examples = filter_by_numeric_label(source, examples)
    else:
        valid_examples = _filter_by_class_label(source, examples, problem_type, known_labels)
    if _ends_with_total(valid_examples):
        source.invalid_rows.add_row(valid_examples.pop().line, "this is a row of totals")
    return valid_examples


def filter_by_numeric_label[T: TextExample](source: DataSource, examples: Sequence[T]) -> list[T]:
    """Returns the `examples` whose label is a number, and records the others as invalid."""
    texts = [example.label for example in examples if isinstance(example.label, str)]
    # "1,234" could have a thousands separator, unless another label such as "4,5" rules that out.
    has_decimal_commas = any(map(_DECIMAL_COMMA_NUMBER.fullmatch, texts)) and not any(
        "." in text for text in texts
    )
    valid_examples = []
    for example in examples:
        row = label_syntax.split_labels(example.label, is_multi_label=False)
        if len(row) == 1 and label_syntax.is_number(row[0]):
            valid_examples.append(example)
        elif len(row) == 1 and has_decimal_commas and re.fullmatch(r"-?\d+,\d+", row[0]):
            valid_examples.append(dataclasses.replace(example, label=row[0].replace(",", ".")))
        else:
            message = f"the label {example.label!r} is not a number such as 2.5"
            source.invalid_rows.add_row(example.line, message)
    return valid_examples


def get_first_index(
    source: DataSource, file_labels: Collection[str], name_count: int, is_training: bool
) -> int:
    """Returns the integer that stands for the first of a list of label names: 0 or 1.

    Args:
        source: The file, whose `first_label_index` decides if it is set.
        file_labels: The file's distinct labels, without those that spell a name.
        name_count: The number of names.
        is_training: Whether the file trains a model. Otherwise, it may lack the first class.

    Raises:
        InputError: If the labels may count from 1. Skipping rows would then shift all others.
    """
    indices = {int(label) for label in file_labels if label.isdecimal() and len(label) < 10}
    # An evaluation file may spell out the names, while the training file has indices.
    if indices or not is_training:
        source.consulted_fields.add("first_label_index")
    if source.config.first_label_index is not None:
        return source.config.first_label_index
    may_count_from_one = bool(indices) and 0 < min(indices) <= name_count
    if may_count_from_one and (is_training or name_count in indices):
        raise make_first_index_error(source)
    return 0


def make_first_index_error(source: DataSource) -> InputError:
    """Returns the error for a `source` whose integer labels could count from 0 or from 1."""
    return InputError(
        f"{source.path}: no label is 0, so the labels may count from 1; "
        "pass `first_label_index=1` or `first_label_index=0`."
    )


def _filter_by_class_label[T: TextExample](
    source: DataSource, examples: Sequence[T], problem_type: str | None, known_labels: Sequence[str]
) -> list[T]:
    declared_names = source.config.load_label_names()
    names = declared_names or known_labels
    is_multi_label = problem_type == labels.MULTI_LABEL or (
        problem_type is None and labels.has_multiple_labels(examples, names)
    )
    rows = label_syntax.split_label_rows((e.label for e in examples), is_multi_label, names)
    counts = collections.Counter(label for row in rows for label in row)
    names_by_label = _resolve_names(source, counts, declared_names, known_labels)
    errors = _find_label_errors(counts, names_by_label, declared_names, known_labels)

    valid_examples = []
    for example, row in zip(examples, rows, strict=True):
        error = next((errors[label] for label in row if label in errors), None) if errors else None
        if not is_multi_label and not row:
            error = f"the label is empty, which only the `problem_type` {labels.MULTI_LABEL} allows"
        elif not is_multi_label and len(row) > 1:
            error = f"expected one label; received {len(row)}"
        if error:
            source.invalid_rows.add_row(example.line, error)
        elif names_by_label:
            row_names = tuple(names_by_label[label] for label in row)
            label = row_names if is_multi_label else row_names[0]
            valid_examples.append(dataclasses.replace(example, label=label))
        else:
            valid_examples.append(example)
    return valid_examples


def _ends_with_total(examples: Sequence[TextExample]) -> bool:
    """Returns whether the last of `examples` has a caption as its text and the sum as its label."""
    if len(examples) < 4 or len(examples[-1].text.split()) > 2:
        return False
    if not all(isinstance(e.label, str) and label_syntax.is_number(e.label) for e in examples):
        return False
    *values, last_value = labels.parse_numeric_labels(examples)
    # Small class indices such as 0, 1, 1 and 2 can add up by chance.
    is_outlier = len(set(values) - {0}) > 2 and not min(values) <= last_value <= max(values)
    return is_outlier and math.isclose(last_value, math.fsum(values), rel_tol=1e-4)


def _resolve_names(
    source: DataSource,
    file_labels: Collection[str],
    declared_names: Sequence[str],
    known_labels: Sequence[str],
) -> dict[str, str]:
    """Maps each of `file_labels` to the name that it spells or, if it is an index, refers to.

    The result is empty if the user gave neither names nor `first_label_index`.
    """
    names = declared_names or known_labels
    indices = labels.LabelEncoder(labels.SINGLE_LABEL, names).match_names(file_labels)
    # A model's numeric names are never indices.
    if names and not any(map(label_syntax.is_number, indices if declared_names else names)):
        other_labels = set(file_labels) - indices.keys()
        first_index = get_first_index(source, other_labels, len(names), not known_labels)
        indices |= {str(first_index + index): index for index in range(len(names))}
    if not declared_names and source.config.first_label_index is None:
        return {}
    return {label: names[index] for label, index in indices.items()}


def _find_label_errors(
    counts: collections.Counter[str],
    names_by_label: Mapping[str, str],
    declared_names: Sequence[str],
    known_labels: Sequence[str],
) -> dict[str, str]:
    """Returns the error message of each invalid label in `counts`."""
    names = {label: names_by_label.get(label, label) for label in counts}
    encoder = labels.LabelEncoder(labels.SINGLE_LABEL, known_labels)
    known_indices = encoder.find_indices(set(names.values())) if known_labels else {}
    errors = {} if declared_names or known_labels else label_syntax.find_spelling_errors(counts)
    for label in counts:
        if declared_names and label not in names_by_label:
            listing = label_syntax.format_names(declared_names)
            errors[label] = f"the label {label!r} is not in `labels` ({listing})"
        elif known_labels and (
            names[label] not in known_indices or (names_by_label and label not in names_by_label)
        ):
            listing = label_syntax.format_names(known_labels)
            errors[label] = f"unknown label {label!r} (the model has {listing})"
        elif declared_names or known_labels:
            continue
        elif not label:
            errors[label] = "one of the labels is empty"
        elif label_syntax.is_missing_value(label) and not (label == "-" and "+" in counts):
            errors[label] = (
                f"the label {label!r} means a missing value (if it is a class, list it in `labels`)"
            )
    return errors


def get_label(table: Table, row: Row, indices: Sequence[int]) -> label_syntax.Label:
    """Returns the labels in one cell of `row`, or the names of its 0/1 cells or keys that are 1."""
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


def _parse_flag(name: str, value: str) -> bool:
    if (flag := label_syntax.BOOLEANS.get(value.strip().lower())) is None:
        raise InvalidRowError(
            f"{name!r} is {value[:60]!r}, but each of several label columns or keys must be 0 or 1"
        )
    return flag


def _clean_label(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip())
