"""The loss of multiple choice."""

import tensorflow as tf

from keras_bert.layers.packing import Batch
from keras_bert.tasks.losses import MASK_VALUE, SoftmaxCrossEntropy


class ChoiceLoss(SoftmaxCrossEntropy):
    """The cross-entropy of a softmax over the choices of each item."""

    def compute(self, batch: Batch, outputs: tf.Tensor, step: tf.Tensor | None) -> tf.Tensor:
        return super().compute(batch, _group_by_item(batch, outputs), step)

    def compute_distillation(
        self, batch: Batch, outputs: tf.Tensor, teacher_outputs: tf.Tensor
    ) -> tf.Tensor:
        logits = (_group_by_item(batch, values) for values in (outputs, teacher_outputs))
        return super().compute_distillation(batch, *logits)


def _group_by_item(batch: Batch, outputs: tf.Tensor) -> tf.Tensor:
    """Reshapes the logits `outputs` to `[items, choices]`, and masks absent choices."""
    logits = tf.where(batch["is_choice"], outputs[:, 0], MASK_VALUE)
    return tf.reshape(logits, [tf.size(batch["target_weights"]), -1])
