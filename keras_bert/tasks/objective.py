"""Connects a task and its batches to the training loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_bert.data.packed_dataset import PackedBatchSampler
from keras_bert.training.objective import Objective, Tensors


def create_objective(
    task: Any,
    sampler: PackedBatchSampler,
    *,
    variables: Sequence[keras.Variable] | None = None,
    teacher: Any = None,
    teacher_weight: float = 0.0,
    compute_example_loss: Callable[[Tensors, tf.Tensor], tf.Tensor] | None = None,
) -> Objective:
    """Returns the objective of fine-tuning. Its loss has no dropout if its seed is None.

    Args:
        task: The `Task` to train.
        sampler: The source of batches.
        variables: The weights to update. By default, `task.trainable_weights`.
        teacher: A `Task` to distill from, if any.
        teacher_weight: The weight of the distillation loss. With 1, the targets are unused.
        compute_example_loss: Replaces `task.compute_example_loss`.
    """
    example_loss_fn = compute_example_loss or task.compute_example_loss
    label_weight = 1.0 if teacher is None else 1 - teacher_weight

    def compute_losses(batch: Tensors, seed: tf.Tensor | None) -> Tensors:
        outputs = task.forward(batch, training=seed is not None, seed=seed)
        losses = label_weight * example_loss_fn(batch, outputs) if label_weight else 0.0
        if teacher is not None:
            teacher_outputs = tf.stop_gradient(teacher.forward(batch))
            distances = task.compute_distillation_loss(batch, outputs, teacher_outputs)
            losses += teacher_weight * distances
        return {"target": tf.reduce_sum(losses * batch["target_weights"])}

    return Objective(
        task.trainable_weights if variables is None else variables,
        sampler.get_batch,
        compute_losses,
        crosses_replicas=sampler.dataset.has_in_batch_negatives and label_weight > 0,
    )
