"""Infers the problem type and the label names of a classifier from its examples."""

from __future__ import annotations

import collections
import re
from collections.abc import Collection, Sequence

from keras_bert.data import label_syntax
from keras_bert.data.examples import TextExample
from keras_bert.data.label_encoder import LabelEncoder, are_labels_fractions, parse_numeric_labels
from keras_bert.data.label_syntax import MULTI_LABEL, PROBLEM_TYPES, REGRESSION, SINGLE_LABEL
from keras_bert.utils.errors import InputError

__all__ = [
    "MULTI_LABEL",
    "PROBLEM_TYPES",
    "REGRESSION",
    "SINGLE_LABEL",
    "LabelEncoder",
    "are_labels_fractions",
    "has_multiple_labels",
    "infer_label_encoder",
    "parse_numeric_labels",
]

_INTEGER_LIST = re.compile(r"\d+(,\d+)*")
_DECIMAL_OR_GROUPED_NUMBER = re.compile(r"\d+(,\d+)?|\d+(,\d{2,3})*,\d{3}")


def infer_label_encoder(
    examples: Sequence[TextExample], problem_type: str | None = None, names: Sequence[str] = ()
) -> LabelEncoder:
    """Returns the label encoder for training on `examples`.

    Args:
        examples: The labeled examples.
        problem_type: One of `PROBLEM_TYPES`. If None, it is inferred; labels that fit two problem
            types raise `InputError`.
        names: The label names in index order. By default, the sorted labels of `examples`.
    """
    problem_type = problem_type or _infer_problem_type(examples, names)
    if problem_type not in PROBLEM_TYPES:
        raise InputError(
            f"`problem_type` must be one of {', '.join(PROBLEM_TYPES)}; received {problem_type!r}."
        )
    if problem_type == REGRESSION:
        parse_numeric_labels(examples)
        return LabelEncoder(REGRESSION, ("score",))
    if not names:
        labels = (example.label for example in examples)
        rows = label_syntax.split_label_rows(labels, problem_type == MULTI_LABEL)
        names = sorted({label for row in rows for label in row})
        if all(map(label_syntax.is_number, names)):
            names = sorted(names, key=float)
    if len(names) < 2:
        raise InputError(
            f"{examples[0].path}: a classifier needs at least two labels; found {list(names)}."
        )
    return LabelEncoder(problem_type, names)


def has_multiple_labels(examples: Sequence[TextExample], names: Collection[str] = ()) -> bool:
    """Returns whether the labels are lists beyond doubt, given any known label `names`."""
    labels = {example.label or "" for example in examples}
    strings = {label for label in labels if isinstance(label, str)}
    if len(strings) < len(labels) or any(example.label == () for example in examples):
        return True
    if names:
        return any(len(label_syntax.split_labels(label)) > 1 for label in strings - set(names))
    # "4,27" could have a decimal comma, but "2,5,27" can only be a list.
    strings -= {""}
    are_integer_lists = all(map(_INTEGER_LIST.fullmatch, strings))
    return are_integer_lists and not all(map(_DECIMAL_OR_GROUPED_NUMBER.fullmatch, strings))


def _infer_problem_type(examples: Sequence[TextExample], names: Sequence[str]) -> str:
    if has_multiple_labels(examples, names):
        return MULTI_LABEL
    if names:
        return SINGLE_LABEL
    labels = [label_syntax.normalize_label(str(example.label or "")) for example in examples]
    counts = collections.Counter(labels)
    words = {label for label in counts if not label_syntax.is_number(label)}
    if not words:
        return _infer_numeric_problem_type(examples[0].path, set(map(float, counts)))

    is_mostly_numeric = 2 * sum(counts[word] for word in words) < len(examples)
    parts_by_label = {label: label_syntax.split_labels(label) for label in counts}
    part_counts = collections.Counter(part for parts in parts_by_label.values() for part in parts)
    for example, label in zip(examples, labels, strict=True):
        parts = parts_by_label[label]
        if len(parts) > 1 and any(part_counts[p] > 1 or label_syntax.is_number(p) for p in parts):
            raise InputError(
                f"{example.location}: {label!r} could be one label or several; set `problem_type` "
                f"to {SINGLE_LABEL}, {MULTI_LABEL} or, for a decimal comma, {REGRESSION}."
            )
        if is_mostly_numeric and label in words:
            raise InputError(
                f"{example.location}: the label {label!r} is not a number, but most labels are; "
                f"correct it, or set `problem_type` to {SINGLE_LABEL}."
            )
    return SINGLE_LABEL


def _infer_numeric_problem_type(path: str, values: set[float]) -> str:
    if not all(value.is_integer() for value in values):
        return REGRESSION
    # Class indices start at 0. Ratings from 1 to 5, or counts, fit both problem types.
    are_indices = min(values) == 0 and max(values) < 1.25 * len(values)
    if len(values) <= 2 or values == {-1, 0, 1} or are_indices:
        return SINGLE_LABEL
    raise InputError(
        f"{path}: integers from {min(values):g} to {max(values):g} could be classes or quantities; "
        f"set `problem_type` to {SINGLE_LABEL} or {REGRESSION}."
    )
