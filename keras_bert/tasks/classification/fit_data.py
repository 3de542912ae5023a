"""A classifier's part of `fit`: label matrices, and the compiled loss and metrics."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert.data.examples import TextExample
from keras_bert.data.labels import MULTI_LABEL, REGRESSION, SINGLE_LABEL, LabelEncoder
from keras_bert.data.packed_dataset import PackedBatchSampler, TokenizedDataset
from keras_bert.inference.graph import InferenceGraph
from keras_bert.layers import packing
from keras_bert.layers.packing import Batch
from keras_bert.tasks import class_weights
from keras_bert.tasks.base import TaskDefinition
from keras_bert.tasks.classification import class_targets
from keras_bert.tasks.keras_fit import EpochData, FitData
from keras_bert.tasks.long_text import WINDOWS
from keras_bert.tasks.losses import Loss
from keras_bert.tasks.text_inputs import get_text_columns
from keras_bert.tokenizers.sequences import Sequences
from keras_bert.training import distribution
from keras_bert.training.config import TrainingConfig
from keras_bert.training.objective import Arrays, Objective, Tensors
from keras_bert.utils.errors import InputError

DEFAULT_METRICS = {
    SINGLE_LABEL: "accuracy",
    MULTI_LABEL: "binary_accuracy",
    REGRESSION: "mean_absolute_error",
}

# The metrics that take a label matrix, and have no form for class indices.
_ONE_HOT_METRICS = (
    keras.metrics.FBetaScore,
    keras.metrics.CategoricalAccuracy,
    keras.metrics.TopKCategoricalAccuracy,
    keras.metrics.CategoricalCrossentropy,
)

Activation = Callable[[tf.Tensor], tf.Tensor]


@dataclasses.dataclass(frozen=True)
class ClassifierFitData(FitData):
    """The examples of a classifier. `activate` maps logits to the scores that Keras receives."""

    activate: Activation = tf.identity

    def prepare_evaluation(self, config: TrainingConfig) -> EpochData:
        """With windows, the host pools the logits of each batch of `config` as `infer` does."""
        task, batch_size = self.task, config.train_batch_size
        if task.get_settings()["long_text"] != WINDOWS:
            return super().prepare_evaluation(config)
        shard_count = distribution.count_shards(config, task.distribute_strategy)
        example_count, shard_size = len(self.examples), batch_size // shard_count
        targets = self.targets
        if targets is None:
            targets = class_targets.encode_training_targets(task.metadata, self.examples)
        no_tokens = np.zeros(0, np.int32)
        dataset = TokenizedDataset(no_tokens, no_tokens, no_tokens, targets)
        weights = np.ones(example_count, np.float32) if self.weights is None else self.weights

        def run_micro_batch(sequences: Sequences, features: Tensors) -> tf.Tensor:
            return task.forward(packing.pack(sequences) | features)

        graph = InferenceGraph(
            task, run_sequences=functools.partial(packing.map_micro_batches, run_micro_batch)
        )
        predict = tf.function(graph.predict, autograph=False)

        def get_batch(step: int, shard: int) -> Arrays:
            positions = step * batch_size + shard * shard_size + np.arange(shard_size)
            rows = np.minimum(positions, example_count - 1)
            inputs = class_targets.create_inputs([self.examples[row] for row in rows])
            return {
                "logits": predict(inputs)["logits"].numpy(),
                "targets": dataset.get_targets(rows),
                "target_weights": weights[rows] * (positions < example_count),
            }

        loss = _CompiledLoss(task, self.activate, task.create_loss(dataset), dataset)

        def compute_losses(batch: Tensors, seed: tf.Tensor | None) -> Tensors:
            losses = loss.compute(batch, batch["logits"], None)
            return {"target": tf.reduce_sum(losses * batch["target_weights"])}

        return EpochData(Objective([], get_batch, compute_losses), -(-example_count // batch_size))

    def _create_epoch_data(self, sampler: PackedBatchSampler, loss: Loss) -> EpochData:
        loss = _CompiledLoss(self.task, self.activate, loss, sampler.dataset)
        return super()._create_epoch_data(sampler, loss)

    def _find_example_indices(self) -> np.ndarray:
        return class_targets.tokenize_texts(self.task, self.examples).targets


class _CompiledLoss(Loss):
    """Updates the compiled metrics of `task`, and computes its compiled loss or `default_loss`."""

    def __init__(
        self,
        task: TaskDefinition,
        activate: Activation,
        default_loss: Loss,
        dataset: TokenizedDataset,
    ) -> None:
        loss, problem_type = task.loss, task.get_settings()["problem_type"]
        if loss is None and problem_type == SINGLE_LABEL and dataset.targets.ndim == 2:
            loss = "categorical_crossentropy"
        if loss is not None and class_weights.POSITIVE_WEIGHT in dataset.constants:
            raise InputError("With several labels for each text, `class_weight` excludes a `loss`.")
        loss = loss and keras.losses.get(loss)
        self._loss_fn = loss.call if isinstance(loss, keras.losses.Loss) else loss
        self._activate, self._default_loss = activate, default_loss
        self._metrics, self._weighted_metrics = _build_metrics(task, dataset.get_targets(slice(1)))

    def compute(self, batch: Batch, outputs: tf.Tensor, step: tf.Tensor | None) -> tf.Tensor:
        targets, weights = batch["targets"], batch["target_weights"]
        scores = self._activate(outputs)
        for metric in self._metrics:  # The rows that pad an epoch's last batch have weight 0.
            _update_metric(metric, targets, scores, tf.cast(weights > 0, tf.float32))
        for metric in self._weighted_metrics:
            _update_metric(metric, targets, scores, weights)
        if self._loss_fn is None:
            return self._default_loss.compute(batch, outputs, step)
        return tf.reduce_mean(tf.reshape(self._loss_fn(targets, scores), [weights.shape[0], -1]), 1)


def convert_arrays(task: TaskDefinition, x: Any, y: Any) -> tuple[list[TextExample], Any]:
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
        labels = LabelEncoder(task.get_settings()["problem_type"], names).convert_values_to_labels(
            y
        )
    rows = enumerate(zip(labels, *columns, strict=True), 1)
    return [
        TextExample(texts[0], [*texts, None][1], label, path="y", line=line)
        for line, (label, *texts) in rows
    ], targets


def _is_target_row(row: Any, label_count: int) -> bool:
    is_row = isinstance(row, list) and len(row) == label_count
    return is_row and all(isinstance(value, float) or value in (0, 1) for value in row)


def _build_metrics(task: TaskDefinition, targets: np.ndarray) -> tuple[list[Any], list[Any]]:
    """Creates the variables of the metrics of `task`. Returns the plain and the weighted ones."""
    groups = [metric for metric in task.metrics if hasattr(metric, "metrics")]
    if not groups:
        return [], []
    example = tf.constant(targets), tf.zeros([1, len(task.labels)])
    with task.distribute_strategy.scope():
        if not groups[0].built:
            groups[0].build(*example)
        # Some metrics create their variables in their first update, which this scope discards.
        with keras.StatelessScope():
            for metric in groups[0].metrics:
                _update_metric(metric, *example, tf.ones([1]))
    plain_count = len(task.get_compile_config()["metrics"] or ())
    return groups[0].metrics[:plain_count], groups[0].metrics[plain_count:]


def _update_metric(
    metric: keras.Metric, targets: tf.Tensor, scores: tf.Tensor, weights: tf.Tensor
) -> None:
    needs_matrix = isinstance(metric, _ONE_HOT_METRICS) or getattr(metric, "multi_label", False)
    if needs_matrix and targets.shape.rank == 1:
        targets = tf.one_hot(targets, scores.shape[1])
    elif isinstance(metric, keras.metrics.SparseCategoricalAccuracy) and targets.shape.rank == 2:
        targets = tf.argmax(targets, 1)  # Keras resolves "accuracy" by the first targets it sees.
    metric.update_state(targets, scores, weights)
