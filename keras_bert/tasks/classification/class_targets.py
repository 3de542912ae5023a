"""The inputs and targets of tasks whose records have `scores` by label."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert.data import label_syntax
from keras_bert.data import labels as label_parsing
from keras_bert.data.examples import TextExample
from keras_bert.data.labels import MULTI_LABEL, REGRESSION
from keras_bert.data.packed_dataset import TokenizedDataset
from keras_bert.inference.graph import Tensors
from keras_bert.inference.model_metadata import ModelMetadata
from keras_bert.inference.prediction import Model
from keras_bert.tasks import metrics
from keras_bert.tasks.base import TaskDefinition
from keras_bert.tasks.round_trip import Comparisons, Mismatch
from keras_bert.tasks.text_inputs import create_text_tensor
from keras_bert.tokenizers.sequences import Sequences
from keras_bert.utils.errors import InputError

_NUMERIC_TOLERANCE = 0.01  # Relative to the standard deviation of the labels.


def create_inputs(examples: Sequence[TextExample]) -> Tensors:
    """Returns the inputs of a classifier's `preprocess` for `examples`."""
    return {
        "text": create_text_tensor([example.text for example in examples]),
        "text_pair": create_text_tensor([example.pair or "" for example in examples]),
        "is_pair": tf.constant([example.pair is not None for example in examples]),
    }


def encode_targets(metadata: ModelMetadata, examples: Sequence[TextExample]) -> Any:
    """Validates the labels of `examples` against a model, and returns the targets of its loss.

    Returns:
        float32 `[examples, 1]` for a model with one output, a sparse `[examples, labels]` matrix
        for several labels, and otherwise int32 class indices `[examples]`.
    """
    problem_type = metadata.settings["problem_type"]
    if len(metadata.labels) == 1:
        return label_parsing.parse_numeric_labels(examples).astype(np.float32)[:, None]
    if problem_type == REGRESSION:
        raise InputError(
            f"This regression model has {len(metadata.labels)} outputs, but a labeled file has "
            "one number for each example: only `predict` and `infer` support it."
        )
    return label_parsing.LabelEncoder(problem_type, metadata.labels).encode_examples(examples)


def predict_first_logit(model: Model, examples: Sequence[TextExample]) -> np.ndarray:
    """Returns the first of the `logits` that `model` gives for each example."""
    return np.array([record["logits"][0] for record in metrics.stream_records(model, examples)])


def fit_linear_correction(predicted: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    """Returns the least-squares slope and intercept, or (1, 0) if `predicted` beats the mean."""
    if np.mean(np.square(predicted - targets)) <= targets.var():
        return 1.0, 0.0
    centered = predicted - predicted.mean()
    slope = float(centered @ (targets - targets.mean()) / (centered @ centered or 1.0))
    return slope, float(targets.mean() - slope * predicted.mean())


def compare_class_targets(metadata: ModelMetadata, examples: Sequence[TextExample]) -> Comparisons:
    """Compares the labels of `examples` with the targets of the model of `metadata`."""
    targets, names = encode_targets(metadata, examples), metadata.labels
    if len(names) == 1:
        yield from _compare_numbers(examples, targets[:, 0])
        return
    problem_type = metadata.settings["problem_type"]
    is_multi_label = problem_type == MULTI_LABEL
    rows = label_syntax.split_label_rows((e.label for e in examples), is_multi_label, names)
    indices = label_parsing.LabelEncoder(problem_type, names).match_names(
        {x for row in rows for x in row}
    )
    decoded = (
        np.split(targets.indices, targets.indptr[1:-1]) if is_multi_label else targets[:, None]
    )
    for example, row, actual in zip(examples, rows, decoded, strict=True):
        # A label that is not a name is an index.
        expected = {str(indices.get(label, label)) for label in row}
        if expected == set(map(str, actual.tolist())):
            yield None
        else:
            cause = f"the label {example.label!r} decodes as {[names[i] for i in actual]}"
            yield Mismatch(example.location, cause)


def _compare_numbers(examples: Sequence[TextExample], targets: np.ndarray) -> Comparisons:
    expected = label_parsing.parse_numeric_labels(examples)
    tolerance = _NUMERIC_TOLERANCE * (expected.std() if np.ptp(expected) else abs(expected[0]))
    is_close = np.abs(targets - expected) <= tolerance
    for example, target, matches in zip(examples, targets.tolist(), is_close, strict=True):
        cause = f"the label {example.label} is {target!r} in float32; subtract a constant"
        yield None if matches else Mismatch(example.location, cause)


def encode_training_targets(
    metadata: ModelMetadata, examples: Sequence[TextExample], labeled: bool = True
) -> Any:
    """Returns `encode_targets` if the loss accepts them, or zeros unless `labeled`."""
    if not labeled:
        return np.zeros(len(examples), np.int32)
    targets = encode_targets(metadata, examples)
    if metadata.settings["problem_type"] == MULTI_LABEL and len(metadata.labels) == 1:
        for index in np.flatnonzero((targets < 0) | (targets > 1))[:1]:
            raise InputError(
                f"{examples[index].location}: the label {examples[index].label} is outside 0 to 1; "
                "for such scores, set `problem_type=regression`."
            )
    return targets


def tokenize_texts(task: TaskDefinition, examples: Sequence[TextExample]) -> TokenizedDataset:
    """Returns the items of `examples`, each with the index of its example as the target."""

    def tokenize(indices: Sequence[int]) -> tuple[Sequences, np.ndarray]:
        inputs = create_inputs([examples[index] for index in indices])
        joined, (_, rows), _ = task.preprocess(inputs)
        return joined, np.array(indices)[slice(None) if rows is None else rows.numpy()]

    return TokenizedDataset.build(range(len(examples)), tokenize)
