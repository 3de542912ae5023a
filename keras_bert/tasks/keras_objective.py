"""Builds the objective of `fit` and `evaluate` from a task's compiled loss and metrics."""

from __future__ import annotations

import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_bert.data.labels import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from keras_bert.data.packed_dataset import PackedBatchSampler, TokenizedDataset
from keras_bert.inference.graph import InferenceGraph
from keras_bert.layers import packing
from keras_bert.tasks import class_weights, keras_inputs, round_trip
from keras_bert.tasks.classification import class_targets
from keras_bert.tasks.long_text import WINDOWS
from keras_bert.tasks.objective import create_objective
from keras_bert.tokenizers.sequences import Sequences
from keras_bert.training import distribution
from keras_bert.training.config import TrainingConfig
from keras_bert.training.keras_loop import EpochData
from keras_bert.training.objective import Arrays, Objective, Tensors
from keras_bert.utils.errors import InputError

logger = logging.getLogger(__name__)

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


class FitOptions(NamedTuple):
    """The arguments of `fit` that apply to the training examples, and not to validation."""

    class_weight: Any = None
    max_mismatch_rate: float = round_trip.MAX_MISMATCH_RATE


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
    if weights is not None and not (
        weights.ndim == 1 and np.all((weights >= 0) & np.isfinite(weights))
    ):
        raise InputError("`sample_weight` must have one number of at least 0 for each example.")
    return Examples(examples, targets, weights, data.batch_size)


def create_epoch_data(
    task: Any, examples: Examples, config: TrainingConfig, options: FitOptions | None
) -> EpochData:
    """Tokenizes `examples`, and returns an objective that also updates the task's metrics.

    Args:
        task: A compiled `Task`.
        examples: The result of `convert_data`.
        config: Supplies the batch size, the number of micro-batches and the seed.
        options: The options of training, or None if the examples are for evaluation.
    """
    shard_count = distribution.count_shards(config, task.distribute_strategy)
    if options is None and task.dense_targets and task.long_text == WINDOWS:
        return _create_pooled_evaluation(task, examples, config.train_batch_size, shard_count)
    dataset = _tokenize_examples(task, examples, options)
    if options and options.class_weight is not None:
        problem_type = getattr(task, "problem_type", None)
        dataset = class_weights.apply_class_weights(
            dataset, task.labels, options.class_weight, problem_type
        )
    elif options:
        task.initialize_output_bias(dataset)
    is_cpu = distribution.get_device_type(task.distribute_strategy) == "CPU"
    sampler = PackedBatchSampler(
        dataset,
        config.train_batch_size,
        shard_count,
        config.random_seed,
        allow_second_shape=options is not None and is_cpu,
    )
    loss_fn = _create_classifier_loss(task, dataset) if task.dense_targets else None
    objective = create_objective(task, sampler, compute_example_loss=loss_fn)
    return EpochData(objective, sampler.steps_per_epoch)


def _tokenize_examples(
    task: Any, examples: Examples, options: FitOptions | None
) -> TokenizedDataset:
    """Returns the items of `examples`, each with the target and the weight of its example."""
    if options and examples.targets is None:
        task.adapt_to_examples(examples.examples)
        dataset, report = round_trip.encode_training_examples(
            task, examples.examples, options.max_mismatch_rate
        )
        if report.mismatch_count:
            logger.warning(report.describe())
    else:
        dataset = task.tokenize_examples(examples.examples, examples.targets is None)
    if examples.targets is None and examples.weights is None:
        return dataset
    rows: Any = slice(None)
    if dataset.per_token or len(dataset.lengths) != len(examples.examples):
        if not task.dense_targets:
            raise InputError(f"`sample_weight` does not fit the targets of task {task.task_name}.")
        rows = task.tokenize_texts(examples.examples).targets
    fields = {"targets": examples.targets, "weights": examples.weights}
    changes: dict[str, Any] = {name: x[rows] for name, x in fields.items() if x is not None}
    return dataclasses.replace(dataset, **changes)


def _create_pooled_evaluation(
    task: Any, examples: Examples, batch_size: int, shard_count: int
) -> EpochData:
    """Returns an objective that scores each text by the pooled logits of its windows.

    The number of windows varies, so the host computes the logits as `infer` does, on all layers.
    """
    example_count, shard_size = len(examples.examples), batch_size // shard_count
    targets = examples.targets
    if targets is None:
        targets = task.encode_targets(examples.examples, labeled=True)
    no_tokens = np.zeros(0, np.int32)
    dataset = TokenizedDataset(no_tokens, no_tokens, no_tokens, targets)
    weights = np.ones(example_count, np.float32) if examples.weights is None else examples.weights

    def run_micro_batch(sequences: Sequences, features: Tensors) -> tf.Tensor:
        return task.forward(packing.pack(sequences) | features)

    graph = InferenceGraph(
        task, run_sequences=functools.partial(packing.map_micro_batches, run_micro_batch)
    )
    predict = tf.function(graph.predict, autograph=False)

    def get_batch(step: int, shard: int) -> Arrays:
        positions = step * batch_size + shard * shard_size + np.arange(shard_size)
        rows = np.minimum(positions, example_count - 1)
        inputs = class_targets.create_inputs([examples.examples[row] for row in rows])
        return {
            "logits": predict(inputs)["logits"].numpy(),
            "targets": dataset.get_targets(rows),
            "target_weights": weights[rows] * (positions < example_count),
        }

    loss_fn = _create_classifier_loss(task, dataset)

    def compute_losses(batch: Tensors, seed: tf.Tensor | None) -> Tensors:
        return {"target": tf.reduce_sum(loss_fn(batch, batch["logits"]) * batch["target_weights"])}

    return EpochData(Objective([], get_batch, compute_losses), -(-example_count // batch_size))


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
            _update_metric(metric, targets, scores, tf.cast(weights > 0, tf.float32))
        for metric in weighted_metrics:
            _update_metric(metric, targets, scores, weights)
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


def _update_metric(metric: Any, targets: tf.Tensor, scores: tf.Tensor, weights: tf.Tensor) -> None:
    needs_matrix = isinstance(metric, _ONE_HOT_METRICS) or getattr(metric, "multi_label", False)
    if needs_matrix and targets.shape.rank == 1:
        targets = tf.one_hot(targets, scores.shape[1])
    elif isinstance(metric, keras.metrics.SparseCategoricalAccuracy) and targets.shape.rank == 2:
        targets = tf.argmax(targets, 1)  # Keras resolves "accuracy" by the first targets it sees.
    metric.update_state(targets, scores, weights)
