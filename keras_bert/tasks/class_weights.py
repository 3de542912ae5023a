"""Weights the loss by class."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_bert.data.labels import MULTI_LABEL, SINGLE_LABEL
from keras_bert.data.packed_dataset import IGNORED, TokenizedDataset
from keras_bert.utils.errors import InputError

BALANCED = "balanced"
POSITIVE_WEIGHT = "positive_weight"  # The batch key of a multi-label loss's weights.


def count_classes(dataset: TokenizedDataset, class_count: int) -> np.ndarray | None:
    """Returns the number of targets of each class in `dataset`, or None if they are not classes."""
    targets = dataset.targets
    if not isinstance(targets, np.ndarray):
        return np.asarray(targets.sum(axis=0)).astype(int)
    if class_count < 2 or targets.ndim != 1 or targets.dtype.kind != "i":
        return None
    return np.bincount(targets[targets != IGNORED], minlength=class_count)


def apply_class_weights(
    dataset: TokenizedDataset,
    labels: Sequence[str],
    class_weight: str | Mapping[Any, float],
    problem_type: str | None = None,
) -> TokenizedDataset:
    """Returns `dataset` with weighted targets.

    With several labels for each text, a weight applies to the positive examples of its label.

    Args:
        dataset: The tokenized examples of a classifier or a tagger.
        labels: The task's label names.
        class_weight: `balanced`, which gives all classes the same total weight, or weights by
            label name or index. A class without a weight has 1.
        problem_type: A classifier's problem type, which tells what a dense label matrix means.
    """
    targets, counts = dataset.targets, count_classes(dataset, len(labels))
    is_matrix = targets.ndim == 2
    if is_matrix and len(labels) > 1 and problem_type in (SINGLE_LABEL, MULTI_LABEL):
        counts = np.asarray(targets.sum(axis=0))
    if counts is None:
        raise InputError("`class_weight` needs a classifier with several labels, or a tagger.")
    is_multi_label = is_matrix and problem_type != SINGLE_LABEL
    if class_weight != BALANCED:
        weights = _parse_class_weights(class_weight, list(labels))
    elif is_multi_label:
        weights = np.maximum(dataset.targets.shape[0] - counts, 1) / np.maximum(counts, 1)
    else:
        weights = counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)
    weights = weights.astype(np.float32)
    if is_multi_label:
        return dataclasses.replace(dataset, constants={POSITIVE_WEIGHT: weights})
    factors = 1 if dataset.weights is None else dataset.weights
    target_weights = targets @ weights if is_matrix else weights[targets]
    return dataclasses.replace(dataset, weights=target_weights * factors)


def _parse_class_weights(class_weight: Any, labels: list[str]) -> np.ndarray:
    if not isinstance(class_weight, Mapping):
        raise InputError(
            f"`class_weight` must be {BALANCED!r} or a dict; received {class_weight!r}."
        )
    weights = np.ones(len(labels))
    for key, weight in class_weight.items():
        index = labels.index(str(key)) if str(key) in labels else key
        if index not in range(len(labels)):
            raise InputError(f"`class_weight` has the key {key!r}, which is not one of the labels.")
        if not 0 <= weight < math.inf:
            raise InputError(f"`class_weight` of {key!r} must be at least 0; received {weight}.")
        weights[int(index)] = weight
    return weights
