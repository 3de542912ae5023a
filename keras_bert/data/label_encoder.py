"""Converts labels from files, Python lists and tf.data to training targets."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import wrapt

from keras_bert.data import label_syntax
from keras_bert.data.examples import TextExample
from keras_bert.data.formats.rows import convert_to_python
from keras_bert.data.label_syntax import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from keras_bert.utils.errors import InputError

# Imported on demand, because it adds to every command's start-up.
sparse: Any = wrapt.lazy_import("scipy.sparse")
logger = logging.getLogger(__name__)


class LabelEncoder:
    """Maps labels to the outputs of a classifier.

    The targets are int32 `[example_count]` for single-label classification, float32
    `[example_count]` for regression, and a float32 `scipy.sparse.csr_array` of shape
    `[example_count, len(names)]` for multi-label classification.

    Args:
        problem_type: One of `PROBLEM_TYPES`.
        names: The name of each output, in order.
    """

    def __init__(self, problem_type: str, names: Sequence[str]) -> None:
        self.problem_type = problem_type
        self.names = tuple(names)

    def encode_examples(self, examples: Sequence[TextExample]) -> Any:
        """Returns the targets of `examples`. An unknown label raises `InputError`."""
        if self.problem_type == REGRESSION:
            return parse_numeric_labels(examples).astype(np.float32)
        labels = (example.label for example in examples)
        rows = label_syntax.split_label_rows(labels, self.problem_type == MULTI_LABEL, self.names)
        indices = self.find_indices({label for row in rows for label in row})
        return self._encode_rows(rows, indices, (example.location for example in examples))

    def encode_values(self, values: Any) -> Any:
        """Returns the targets for the `y` of `fit`.

        Integers are names if any of `names` is a number, and indices otherwise. This does not
        depend on `values`, so training and validation data are encoded alike.

        Args:
            values: A sequence, array or tensor with one item for each example: a name, an index,
                a number for regression, a list of names or indices, or a multi-hot or one-hot row.
        """
        items = convert_to_python(values)
        rows = [item if isinstance(item, list) else [item] for item in items]
        is_numeric = not any(isinstance(value, str) for row in rows for value in row)
        if self.problem_type == REGRESSION:
            return _convert_to_numbers(items)
        if is_numeric and rows and all(len(row) == len(self.names) for row in rows):
            matrix = np.array(rows, np.float32)
            if self.problem_type == MULTI_LABEL and ((matrix >= 0) & (matrix <= 1)).all():
                return sparse.csr_array(matrix)
            if self.problem_type == SINGLE_LABEL and np.isin(matrix, (0, 1)).all():
                rows = [np.flatnonzero(row).tolist() for row in matrix]
                indices = {index: index for index in range(len(self.names))}
                return self._encode_rows(rows, indices, _generate_value_locations())

        # tf.data pads lists of names with empty strings.
        label_rows = [
            [label_syntax.normalize_label(str(value)) for value in row if value != ""]
            for row in rows
        ]
        labels = {label for row in label_rows for label in row}
        label_indices = self._map_integers(labels) if is_numeric else self.find_indices(labels)
        return self._encode_rows(label_rows, label_indices, _generate_value_locations())

    def convert_values_to_labels(self, values: Any) -> list[label_syntax.Label]:
        """Returns the `TextExample.label` of each of `values`, which `encode_values` describes."""
        targets = self.encode_values(values)
        if self.problem_type == SINGLE_LABEL:
            return [self.names[index] for index in targets]
        if self.problem_type == REGRESSION:
            return [repr(value) for value in targets.tolist()]
        if len(self.names) == 1:
            return [repr(value) for value in targets.toarray()[:, 0].tolist()]
        rows = np.split(targets.indices, targets.indptr[1:-1])
        return [tuple(self.names[index] for index in row) for row in rows]

    def find_indices(self, labels: Collection[str]) -> dict[str, int]:
        """Returns the output index of each of a file's `labels` that can be matched."""
        indices = self.match_names(labels)
        # Without a 0, the file might count from 1. Numeric names are never indices.
        if indices or "0" not in labels or any(map(label_syntax.is_number, self.names)):
            return indices
        mapping = label_syntax.format_names(f"{i}={name}" for i, name in enumerate(self.names))
        logger.info("Reading the labels as indices: %s", mapping)
        return self._get_positional_indices()

    def match_names(self, labels: Iterable[str]) -> dict[str, int]:
        """Returns the index of each of `labels` that is a name, or an unambiguous variant."""
        exact = {name: index for index, name in enumerate(self.names)}
        by_key = {label_syntax.get_spelling_key(name): index for name, index in exact.items()}
        if len(by_key) < len(exact):
            return {label: exact[label] for label in labels if label in exact}
        keys = {label: label_syntax.get_spelling_key(label) for label in labels}
        return {label: by_key[key] for label, key in keys.items() if key in by_key}

    def _map_integers(self, labels: Collection[str]) -> dict[str, int]:
        name_indices = self.match_names(labels)
        if any(map(label_syntax.is_number, self.names)):
            return name_indices
        booleans = {"False": 0, "True": 1} if len(self.names) == 2 else {}
        return self._get_positional_indices() | booleans | name_indices

    def _get_positional_indices(self) -> dict[str, int]:
        return {str(index): index for index in range(len(self.names))}

    def _encode_rows(
        self, rows: Sequence[Sequence[Any]], indices: dict[Any, int], locations: Iterable[str]
    ) -> Any:
        for row, location in zip(rows, locations, strict=False):
            if self.problem_type == SINGLE_LABEL and len(row) != 1:
                raise InputError(f"{location}: expected one label; received {len(row)}.")
            for label in row:
                if label not in indices:
                    names = label_syntax.format_names(self.names)
                    raise InputError(f"{location}: unknown label {label!r}; the model has {names}.")
        if self.problem_type == SINGLE_LABEL:
            return np.array([indices[row[0]] for row in rows], np.int32)
        index_rows = [sorted({indices[label] for label in row}) for row in rows]
        column_indices = np.fromiter(itertools.chain.from_iterable(index_rows), np.int32)
        row_offsets = np.cumsum([0, *map(len, index_rows)])
        data = np.ones(len(column_indices), np.float32)
        return sparse.csr_array(
            (data, column_indices, row_offsets), shape=(len(rows), len(self.names))
        )


def parse_numeric_labels(examples: Sequence[TextExample]) -> np.ndarray:
    """Returns the labels of `examples` as float64, for regression and for scored pairs."""
    values = np.empty(len(examples))
    for index, example in enumerate(examples):
        labels = label_syntax.split_labels(example.label, is_multi_label=False)
        if len(labels) != 1 or not label_syntax.is_number(labels[0]):
            raise InputError(
                f"{example.location}: the label {example.label!r} is not a number such as 2.5."
            )
        values[index] = float(labels[0])
    return values


def are_labels_fractions(examples: Iterable[TextExample]) -> bool:
    """Returns whether the label of each of `examples` is a number from 0 to 1."""
    return all(
        isinstance(label, str) and label_syntax.is_number(label) and 0 <= float(label) <= 1
        for label in {example.label for example in examples}
    )


def _convert_to_numbers(items: list[Any]) -> np.ndarray:
    try:
        values = np.array(items, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"`y` must contain numbers for regression: {error}") from error
    if not np.isfinite(values).all():
        raise InputError(f"y[{np.argwhere(~np.isfinite(values))[0][0]}] is not a finite number.")
    return values[:, 0] if values.shape[1:] == (1,) else values


def _generate_value_locations() -> Iterable[str]:
    return (f"y[{index}]" for index in itertools.count())
