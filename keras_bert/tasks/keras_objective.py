"""Builds the objective of `fit` and `evaluate` from a task's compiled loss and metrics."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert.data.labels import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from keras_bert.data.packed_dataset import PackedBatchSampler, TokenizedDataset
from keras_bert.tasks import class_weights, keras_inputs
from keras_bert.tasks.objective import create_objective
from keras_bert.training import distribution
from keras_bert.training.config import TrainingConfig
from keras_bert.training.keras_loop import EpochData
from keras_bert.training.objective import Tensors
from keras_bert.utils.errors import InputError

DEFAULT_METRICS = {
    SINGLE_LABEL: "accuracy",
    MULTI_LABEL: "binary_accuracy",
    REGRESSION: "mean_absolute_error",
}


@dataclasses.dataclass(frozen=True)
class Examples:
    """The examples of one call to `fit` or `evaluate`.

    Attributes:
        examples: The task's examples.
        targets: A `[examples, labels]` matrix that replaces their labels, or None.
        weights: The weight of each example, or None.
        batch_size: The batch size of the dataset that they came from, or None.
    """

    examples: Sequence[Any]
    targets: np.ndarray | None
    weights: np.ndarray | None
    batch_size: int | None = None

    def split(self, fraction: float) -> tuple[Examples, Examples]:
        """Returns the first `fraction` of the examples, and the rest."""
        index = int(len(self.examples) * fraction)
        if not 0 < index < len(self.examples):
            raise InputError(f"{len(self.examples)} examples are too few for `validation_split`.")
        return self._select(slice(index)), self._select(slice(index, None))

    def _select(self, rows: slice) -> Examples:
        targets, weights = (None if x is None else x[rows] for x in (self.targets, self.weights))
        return Examples(self.examples[rows], targets, weights, self.batch_size)


def convert_data(task: Any, data: keras_inputs.PythonData) -> Examples:
    """Returns `data` as the examples of `task`."""
    if task.dense_targets:
        examples, targets = keras_inputs.convert_classifier_data(task, data.x, data.y)
    else:
        examples, targets = task.convert_arrays_to_examples(data.x, data.y), None
    if not examples:
        raise InputError("`x` has no examples.")
    weights = None if data.sample_weight is None else np.array(data.sample_weight, np.float32)
    return Examples(examples, targets, weights, data.batch_size)


def create_epoch_data(
    task: Any, examples: Examples, config: TrainingConfig, class_weight: Any, is_training: bool
) -> EpochData:
    """Tokenizes `examples`, and returns an objective that also updates the task's metrics.

    Args:
        task: A compiled `Task`.
        examples: The result of `convert_data`.
        config: Supplies the batch size, the number of micro-batches and the seed.
        class_weight: See `class_weights.apply_class_weights`.
        is_training: Whether the examples are for training, and so set the scale of the targets.
    """
    if is_training and examples.targets is None and class_weight is None:
        task.adapt_to_examples(examples.examples)
    dataset = task.tokenize_examples(examples.examples, examples.targets is None)
    if examples.targets is not None:
        dataset = dataclasses.replace(dataset, targets=examples.targets)
    if examples.weights is not None:
        if dataset.per_token or examples.weights.shape != (len(dataset.lengths),):
            raise InputError(f"`sample_weight` does not fit the targets of task {task.task_name}.")
        dataset = dataclasses.replace(dataset, weights=examples.weights)
    if class_weight is not None:
        dataset = class_weights.apply_class_weights(dataset, task.labels, class_weight)
    shard_count = distribution.count_shards(config, task.distribute_strategy)
    is_cpu = distribution.get_device_type(task.distribute_strategy) == "CPU"
    sampler = PackedBatchSampler(
        dataset,
        config.train_batch_size,
        shard_count,
        config.random_seed,
        allow_second_shape=is_training and is_cpu,
    )
    loss_fn = _create_classifier_loss(task, dataset) if task.dense_targets else None
    objective = create_objective(task, sampler, compute_example_loss=loss_fn)
    return EpochData(objective, sampler.steps_per_epoch)


def _create_classifier_loss(
    task: Any, dataset: TokenizedDataset
) -> Callable[[Tensors, tf.Tensor], tf.Tensor]:
    loss = task.loss
    if loss is None and task.problem_type == SINGLE_LABEL and dataset.targets.ndim == 2:
        loss = "categorical_crossentropy"
    if loss is not None and class_weights.POSITIVE_WEIGHT in dataset.constants:
        raise InputError("With several labels for each text, `class_weight` excludes a `loss`.")
    loss = loss and keras.losses.get(loss)
    loss_fn = loss.call if isinstance(loss, keras.losses.Loss) else loss
    plain_metrics, weighted_metrics = _build_metrics(task, dataset.get_targets(slice(1)))

    def compute_example_loss(batch: Tensors, outputs: tf.Tensor) -> tf.Tensor:
        targets, weights, scores = batch["targets"], batch["target_weights"], task.activate(outputs)
        for metric in plain_metrics:  # The rows that pad an epoch's last batch have weight 0.
            metric.update_state(targets, scores, tf.cast(weights > 0, tf.float32))
        for metric in weighted_metrics:
            metric.update_state(targets, scores, weights)
        if loss_fn is None:
            return task.compute_example_loss(batch, outputs)
        losses = loss_fn(targets, scores)
        return tf.reduce_mean(tf.reshape(losses, [weights.shape[0], -1]), 1)

    return compute_example_loss


def _build_metrics(task: Any, targets: np.ndarray) -> tuple[list[Any], list[Any]]:
    """Creates the variables of the compiled metrics. Returns the plain and the weighted ones."""
    groups = [metric for metric in task.metrics if hasattr(metric, "metrics")]
    if not groups:
        return [], []
    if not groups[0].built:
        with task.distribute_strategy.scope():
            groups[0].build(tf.constant(targets), tf.zeros([1, len(task.labels)]))
    plain_count = len(task.get_compile_config()["metrics"] or ())
    return groups[0].metrics[:plain_count], groups[0].metrics[plain_count:]
