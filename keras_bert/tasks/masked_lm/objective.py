"""Connects a `Pretrainer` and its dataset to the training loop, for training and evaluation."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import tensorflow as tf

from keras_bert.data.pretraining.loading import Dataset
from keras_bert.tasks.base import TaskDefinition
from keras_bert.tasks.losses import compute_kl_divergence
from keras_bert.training.config import TrainingConfig
from keras_bert.training.evaluation_step import EvaluationStep, add_sums
from keras_bert.training.objective import Arrays, Objective, Tensors
from keras_bert.training.prefetch import prefetch_batches

EVALUATION_SEED = 0  # Every evaluation of a file masks the same tokens.


_LABEL_NAMES = {"masked_lm": "masked_lm_ids", "next_sentence": "next_sentence_labels"}


def _get_labels(batch: Tensors) -> Tensors:
    """Returns the labels in `batch`, by the name of their head."""
    return {head: batch[name] for head, name in _LABEL_NAMES.items() if name in batch}


def compute_loss_sums(batch: Tensors, outputs: Tensors) -> Tensors:
    """Returns each head's weighted sum of cross-entropies on `batch`, by the head's name."""
    cross_entropy = tf.nn.sparse_softmax_cross_entropy_with_logits
    return {
        name: tf.reduce_sum(
            cross_entropy(labels, outputs[f"{name}_logits"]) * batch[f"{name}_weights"]
        )
        for name, labels in _get_labels(batch).items()
    }


def create_pretraining_objective(
    model: TaskDefinition,
    dataset: Dataset,
    batch_size: int,
    shard_count: int = 1,
    teacher: TaskDefinition | None = None,
    teacher_weight: float = 0.0,
    row_count: int | None = None,
) -> Objective:
    """Returns the objective that trains `model` on consecutive rows of `dataset`.

    Args:
        model: The `Pretrainer` to train.
        dataset: The rows.
        batch_size: The number of rows in a step, over all shards.
        shard_count: The number of equal shards in a step.
        teacher: A model with the same vocabulary to distill from, or None.
        teacher_weight: The weight of the distillation loss in the masked language model's loss.
        row_count: If set, later rows have zero weight. They fill the last batch of an evaluation.
    """
    shard_size = batch_size // shard_count

    def get_batch(step: int, shard: int) -> Arrays:
        start = step * batch_size + shard * shard_size
        batch = dataset.get_rows(start, shard_size)
        for name, values in batch.items():
            if row_count is not None and name.endswith("_weights"):
                values[max(row_count - start, 0) :] = 0
        return batch

    def compute_losses(batch: Tensors, seed: tf.Tensor | None) -> Tensors:
        outputs = model(batch, training=seed is not None, seed=seed)
        loss_sums = compute_loss_sums(batch, outputs)
        if teacher is not None:
            size = len(model.tokenizer.vocabulary)  # Either embedding table may have unused rows.
            teacher_logits = tf.stop_gradient(teacher(batch)["masked_lm_logits"][..., :size])
            losses = compute_kl_divergence(outputs["masked_lm_logits"][..., :size], teacher_logits)
            distillation_loss = tf.reduce_sum(losses * batch["masked_lm_weights"])
            loss_sums["masked_lm"] += teacher_weight * (distillation_loss - loss_sums["masked_lm"])
        return loss_sums

    return Objective(model.trainable_weights, get_batch, compute_losses)


class PretrainingEvaluator:
    """Computes each head's loss and accuracy on the strategy's devices, using each row once.

    Args:
        model: A `Pretrainer`, created in the scope of `strategy`.
        dataset: The held-out rows.
        config: Supplies `xla`.
        strategy: Each of its replicas evaluates a part of every batch.
        batch_size: The number of rows in a batch.
        max_steps: The maximum number of batches, or None for one epoch.
    """

    def __init__(
        self,
        model: TaskDefinition,
        dataset: Dataset,
        config: TrainingConfig,
        strategy: tf.distribute.Strategy,
        batch_size: int = 32,
        max_steps: int | None = None,
    ) -> None:
        self._model, self._strategy = model, strategy
        self._config = dataclasses.replace(config, gradient_accumulation_steps=1)
        self._row_count = dataset.rows_per_epoch
        if max_steps is not None:
            self._row_count = min(self._row_count, batch_size * max_steps)
        replica_count = strategy.num_replicas_in_sync
        self._batch_size = math.ceil(batch_size / replica_count) * replica_count
        self._objective = create_pretraining_objective(
            model, dataset, self._batch_size, replica_count, row_count=self._row_count
        )
        self._evaluation_step = EvaluationStep(self._compute_sums, config, strategy)

    def compute_metrics(self) -> dict[str, Any]:
        """Returns `examples` (rows), `eval_loss`, and each head's `*_loss` and `*_accuracy`."""
        step_count = math.ceil(self._row_count / self._batch_size)
        spans = (range(step, step + 1) for step in range(step_count))
        batches = prefetch_batches(self._objective, spans, self._config, self._strategy)
        metrics: dict[str, Any] = {"examples": self._row_count, "eval_loss": 0.0}
        for name, sums in add_sums(map(self._evaluation_step, batches)).items():
            loss, correct_count, count = sums.tolist()
            metrics[f"{name}_loss"] = loss / max(count, 1)
            metrics[f"{name}_accuracy"] = correct_count / max(count, 1)
            metrics["eval_loss"] += metrics[f"{name}_loss"]
        return metrics

    def _compute_sums(self, batch: Tensors) -> Tensors:
        outputs = self._model(batch)
        loss_sums, sums = compute_loss_sums(batch, outputs), {}
        for name, labels in _get_labels(batch).items():
            weights = batch[f"{name}_weights"]
            is_correct = tf.argmax(outputs[f"{name}_logits"], -1, tf.int32) == labels
            correct_count = tf.reduce_sum(tf.where(is_correct, weights, 0.0))
            sums[name] = tf.stack([loss_sums[name], correct_count, tf.reduce_sum(weights)])
        return sums
