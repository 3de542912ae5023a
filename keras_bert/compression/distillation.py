"""Trains a student on the outputs of a teacher."""

from __future__ import annotations

import tensorflow as tf

from keras_bert.checkpoints import Checkpoint
from keras_bert.layers.packing import Batch
from keras_bert.models import conversion
from keras_bert.tasks.base import TaskDefinition
from keras_bert.tasks.losses import Loss
from keras_bert.utils.errors import InputError


class DistillationLoss(Loss):
    """Mixes a task's `loss` with the distance from the outputs of `teacher`.

    Args:
        loss: The result of the student's `create_loss(dataset, teacher)`.
        teacher: A trained task of the same type.
        teacher_weight: The weight of the distance. With 1, the targets are unused.
    """

    def __init__(self, loss: Loss, teacher: TaskDefinition, teacher_weight: float = 1.0) -> None:
        self._loss, self._teacher, self._teacher_weight = loss, teacher, teacher_weight
        self.needs_whole_batch = (loss.needs_whole_batch and teacher_weight < 1) or (
            loss.distills_whole_batch and teacher_weight > 0
        )

    def compute(self, batch: Batch, outputs: tf.Tensor, step: tf.Tensor | None) -> tf.Tensor:
        label_weight = 1 - self._teacher_weight
        losses = label_weight * self._loss.compute(batch, outputs, step) if label_weight else 0.0
        if not self._teacher_weight:
            return losses
        teacher_outputs = tf.stop_gradient(self._teacher.forward(batch))
        distances = self._loss.compute_distillation(batch, outputs, teacher_outputs)
        return losses + self._teacher_weight * distances


def create_student_checkpoint(teacher: Checkpoint, layer_count: int | None) -> Checkpoint:
    """Returns `layer_count` of the layers of `teacher`, by default half of them."""
    teacher_layer_count = conversion.read_encoder_config(teacher).num_hidden_layers
    return conversion.select_layers(teacher, layer_count or max(teacher_layer_count // 2, 1))


def check_same_vocabulary(student: TaskDefinition, teacher: TaskDefinition) -> None:
    """Raises `InputError` unless `student` and `teacher` can read the same token ids."""
    first, second = student.tokenizer, teacher.tokenizer
    if (first.vocabulary, first.lower_case) != (second.vocabulary, second.lower_case):
        raise InputError(
            "The student and the `teacher` have different vocabularies. Choose a student with the "
            "teacher's vocabulary, or remove `model` to start from the teacher's own layers."
        )
