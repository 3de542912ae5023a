"""Converts the data arguments of `fit`, `evaluate` and `predict` to Python values and examples."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_bert.data.formats.rows import convert_to_python
from keras_bert.inference.capabilities import EMBED
from keras_bert.tasks.base import TaskDefinition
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
    task: TaskDefinition,
    x: Any,
    y: Any = None,
    sample_weight: Any = None,
    limit: BatchLimit | None = None,
) -> PythonData:
    """Reads lists, arrays, tensors, pandas objects, or any source of batches into memory.

    Args:
        task: The task, whose signatures name the keys of a dict input.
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


def order_columns(task: TaskDefinition, x: Any) -> Any:
    """Returns `x` as a tuple in the input order of `task`, if it is a dict or a DataFrame."""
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


def get_infer_arguments(task: TaskDefinition, x: Any) -> tuple[Sequence[Any], dict[str, Any]]:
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


def _read_batches(task: TaskDefinition, source: Any, limit: BatchLimit) -> PythonData:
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

    def concatenate(batches: Sequence[Any]) -> Any:
        if isinstance(batches[0], tuple):
            return tuple(map(concatenate, zip(*batches, strict=True)))
        return None if batches[0] is None else list(itertools.chain.from_iterable(batches))

    x, y, sample_weight = concatenate([tuple(batch[:3]) for batch in batches])
    # The only batch of a source may be a partial one.
    has_batch_size = is_batched and (len(batches) > 1 or max_batches == 1)
    batch_size = count_examples(batches[0].x) if has_batch_size else None
    return PythonData(x, y, sample_weight, batch_size)


def _unpack_batch(task: TaskDefinition, batch: Any) -> tuple[Any, ...]:
    """Returns `batch` as `(x[, y[, sample_weight]])`. The columns of `x` need not be nested."""
    if not isinstance(batch, tuple):
        return (batch,)
    if isinstance(batch[0], tuple | Mapping):
        return batch
    column_count = min(map(len, task.signature_inputs.values()))
    if EMBED in task.capabilities:  # It takes any number of texts, and no string targets.
        column_count = sum(isinstance(convert_to_python(column[0]), str) for column in batch)
    return (batch[:column_count] if column_count > 1 else batch[0], *batch[column_count:])


def has_token_ids(x: Any) -> bool:
    """Returns whether `x`, or each batch of the dataset `x`, is a dict of encoder inputs."""
    first = x.element_spec if isinstance(x, tf.data.Dataset) else x
    first = first[0] if isinstance(first, tuple) and first else first
    return isinstance(first, dict) and "input_word_ids" in first


def convert_sample_weight(sample_weight: Any) -> np.ndarray | None:
    """Returns the validated `sample_weight` of a `PythonData` as float32."""
    if sample_weight is None:
        return None
    weights = np.array(sample_weight, np.float32)
    if not (weights.ndim == 1 and np.all((weights >= 0) & np.isfinite(weights))):
        raise InputError("`sample_weight` must have one number of at least 0 for each example.")
    return weights


def unpack_validation_data(validation_data: Any) -> Sequence[Any]:
    """Returns `validation_data`, an argument of `fit`, as `(x[, y[, sample_weight]])`."""
    is_tuple = type(validation_data) in (tuple, list) and len(validation_data) <= 3
    if is_tuple and not any(isinstance(item, str) for item in validation_data):
        return validation_data
    return [validation_data]
