"""Converts the data arguments of `fit`, `evaluate` and `predict` to Python values and examples."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_bert.data.examples import TextExample
from keras_bert.data.formats.rows import convert_to_python
from keras_bert.data.labels import LabelEncoder
from keras_bert.tasks.text_inputs import get_text_columns
from keras_bert.utils.errors import InputError

DEFAULT_BATCH_SIZE = 32  # As in Keras.
# The keys of a dict input that every task accepts, besides those of its own signatures.
_COLUMN_NAMES = (("text", "text_pair"), ("question", "context"), ("text", "text_pair", "negative"))


class PythonData(NamedTuple):
    """Data as lists of plain values.

    Attributes:
        x: A list with one item for each example, or a tuple of such lists.
        y, sample_weight: A list with one item for each example, or None.
        batch_size: The size of the first batch, if the source was batched.
    """

    x: Any
    y: Any = None
    sample_weight: Any = None
    batch_size: int | None = None


class BatchLimit(NamedTuple):
    """The part of a source of batches to read.

    Attributes:
        batch_count: The number of batches, or None for all.
        batch_size: The number of examples in each, or None for the source's own.
    """

    batch_count: int | None = None
    batch_size: int | None = None


def read_data(
    task: Any, x: Any, y: Any = None, sample_weight: Any = None, limit: BatchLimit | None = None
) -> PythonData:
    """Reads lists, arrays, tensors, pandas objects, or any source of batches into memory.

    Args:
        task: The `Task`, whose signatures name the keys of a dict input.
        x, y, sample_weight: As in `keras.Model.fit`.
        limit: How much of a `tf.data.Dataset`, `PyDataset` or iterator to read. By default, all.
    """
    if x is None or isinstance(x, str | bytes):
        raise InputError(f"`x` must be a list of texts; received {type(x).__name__}.")
    if isinstance(x, tf.data.Dataset | keras.utils.PyDataset | Iterator):
        if y is not None or sample_weight is not None:
            raise InputError("`y` and `sample_weight` must be part of the dataset `x`.")
        return _read_batches(task, x, limit or BatchLimit())
    x = order_columns(task, x)
    is_columns = isinstance(x, tuple) and x and not isinstance(x[0], str | bytes)
    x = tuple(map(convert_to_python, x)) if is_columns else convert_to_python(x)
    data = PythonData(x, convert_to_python(y), convert_to_python(sample_weight))
    columns = [*(x if is_columns else [x]), data.y, data.sample_weight]
    lengths = [len(column) for column in columns if column is not None]
    if len(set(lengths)) > 1:
        raise InputError(f"`x`, `y` and `sample_weight` must have equal lengths; got {lengths}.")
    return data


def check_counts(**counts: int | None) -> None:
    """Raises `InputError` unless each of the arguments `counts` is None or at least 1."""
    for name, count in counts.items():
        if count is not None and count < 1:
            raise InputError(f"`{name}` must be at least 1; received {count}.")


def count_examples(x: Any) -> int:
    """Returns the number of examples in `x`, which is a `PythonData.x`."""
    return len(x[0] if isinstance(x, tuple) else x)


def slice_examples(x: Any, rows: slice) -> Any:
    """Returns the `rows` of `x`, which is a `PythonData.x`."""
    return tuple(column[rows] for column in x) if isinstance(x, tuple) else x[rows]


def order_columns(task: Any, x: Any) -> Any:
    """Returns a dict or a DataFrame as a tuple in the task's input order, and all else as it is."""
    if not (isinstance(x, Mapping) or hasattr(x, "columns")):
        return x
    keys = list(x.keys())
    negatives = ["text", "text_pair", *(f"negative_{n}" for n in range(1, len(keys) - 1))]
    candidates = [keys[:1], *task.signature_inputs.values(), *_COLUMN_NAMES, negatives]
    for names in candidates:
        if set(names) == set(keys):
            return tuple(x[name] for name in names)
    expected = " or ".join(str(list(names)) for names in task.signature_inputs.values())
    raise InputError(f"The keys of `x` must be {expected}; received {keys}.")


def get_infer_arguments(task: Any, x: Any) -> tuple[Sequence[Any], dict[str, Any]]:
    """Returns the positional and the keyword arguments of `task.infer` for `PythonData.x`."""
    has_list_rows = isinstance(x, list) and bool(x) and isinstance(x[0], list)
    if has_list_rows and "word_starts" in task.input_schema:
        starts = [np.cumsum([0, *(len(word) + 1 for word in words)])[:-1] for words in x]
        return [[" ".join(words) for words in x]], {"word_starts": starts}
    if not isinstance(x, tuple):
        x = tuple(map(list, zip(*x, strict=True))) if has_list_rows else (x,)
    names: list[str] = next((n for n in task.signature_inputs.values() if len(n) == len(x)), [])
    text_count = len(x) - sum(name in task.input_schema for name in names)
    return x[:text_count], dict(zip(names[text_count:], x[text_count:], strict=True))


def convert_classifier_data(task: Any, x: Any, y: Any) -> tuple[list[TextExample], Any]:
    """Returns a classifier's examples, and its targets if `y` has a column for each label."""
    if y is None:
        raise InputError("A classifier needs labels: pass `y`.")
    columns, names, targets = get_text_columns(x), list(task.labels), None
    if len(columns) > 2:
        raise InputError(f"`x` must have texts or pairs; received {len(columns)} columns.")
    labels: Sequence[Any]
    if len(names) > 1 and all(_is_target_row(row, len(names)) for row in y):
        targets, labels = np.array(y, np.float32), [None] * len(y)
    else:
        labels = LabelEncoder(task.problem_type, names).convert_values_to_labels(y)
    rows = enumerate(zip(labels, *columns, strict=True), 1)
    return [
        TextExample(texts[0], [*texts, None][1], label, path="y", line=line)
        for line, (label, *texts) in rows
    ], targets


def _is_target_row(row: Any, label_count: int) -> bool:
    is_row = isinstance(row, list) and len(row) == label_count
    return is_row and all(isinstance(value, float) or value in (0, 1) for value in row)


def _read_batches(task: Any, source: Any, limit: BatchLimit) -> PythonData:
    is_batched, max_batches = True, limit.batch_count
    if isinstance(source, tf.data.Dataset):
        if source.cardinality() == tf.data.INFINITE_CARDINALITY and max_batches is None:
            raise InputError("The dataset is infinite: pass `steps_per_epoch` or `steps`.")
        is_batched = all(spec.shape.rank != 0 for spec in tf.nest.flatten(source.element_spec))
        if not is_batched:
            source = source.ragged_batch(DEFAULT_BATCH_SIZE)
    elif isinstance(source, keras.utils.PyDataset):
        source = map(source.__getitem__, range(source.num_batches or max_batches or 0))
    batches, example_count = [], 0
    for batch in source:
        batches.append(read_data(task, *_unpack_batch(task, batch)))
        example_count += count_examples(batches[-1].x)
        batch_count = example_count // limit.batch_size if limit.batch_size else len(batches)
        if max_batches and batch_count >= max_batches:
            break
    if not batches:
        raise InputError("The dataset `x` is empty.")

    def concatenate(parts: Sequence[Any]) -> Any:
        if isinstance(parts[0], tuple):
            return tuple(map(concatenate, zip(*parts, strict=True)))
        return None if parts[0] is None else list(itertools.chain.from_iterable(parts))

    x, y, sample_weight = concatenate([tuple(batch[:3]) for batch in batches])
    # The only batch of a source may be a partial one.
    has_batch_size = is_batched and (len(batches) > 1 or max_batches == 1)
    batch_size = count_examples(batches[0].x) if has_batch_size else None
    return PythonData(x, y, sample_weight, batch_size)


def _unpack_batch(task: Any, batch: Any) -> tuple[Any, ...]:
    """Returns `(x[, y[, sample_weight]])`. The columns of `x` need not be nested."""
    if not isinstance(batch, tuple):
        return (batch,)
    if isinstance(batch[0], tuple | Mapping):
        return batch
    column_count = min(map(len, task.signature_inputs.values()))
    if task.has_row_output and not task.dense_targets:  # An embedder's targets are never strings.
        column_count = sum(isinstance(convert_to_python(column[0]), str) for column in batch)
    return (batch[:column_count] if column_count > 1 else batch[0], *batch[column_count:])
