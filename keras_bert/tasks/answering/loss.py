"""The loss of answering."""

import tensorflow as tf

from keras_bert.layers.packing import Batch
from keras_bert.tasks.losses import DISTILLATION_TEMPERATURE, Loss
from keras_bert.utils import segment_ops


class SpanLoss(Loss):
    """The mean cross-entropy of the start and of the end, over the tokens of each window."""

    def compute(self, batch: Batch, outputs: tf.Tensor, step: tf.Tensor | None) -> tf.Tensor:
        indices = batch["cls_indices"][:, None] + batch["targets"]
        target_logits = tf.gather(tf.reshape(outputs, [-1]), indices * 2 + [0, 1])
        return tf.reduce_mean(_compute_normalizers(batch, outputs) - target_logits, 1)

    def compute_distillation(
        self, batch: Batch, outputs: tf.Tensor, teacher_outputs: tf.Tensor
    ) -> tf.Tensor:
        sequence_ids = tf.reshape(batch["input_mask"], [-1]) - 1

        def compute_log_probs(logits: tf.Tensor) -> tf.Tensor:
            logits /= DISTILLATION_TEMPERATURE
            logits -= tf.gather(_compute_normalizers(batch, logits), tf.maximum(sequence_ids, 0))
            return tf.where(sequence_ids[:, None] < 0, 0.0, logits)

        student, teacher = compute_log_probs(outputs), compute_log_probs(teacher_outputs)
        terms = tf.reduce_mean(tf.exp(teacher) * (teacher - student), 1)
        terms *= DISTILLATION_TEMPERATURE**2
        return tf.math.unsorted_segment_sum(terms, sequence_ids, tf.size(batch["cls_indices"]))


def _compute_normalizers(batch: Batch, logits: tf.Tensor) -> tf.Tensor:
    """Returns the `[sequences, 2]` log-normalizers of the start and end `logits`."""
    sequence_ids = tf.reshape(batch["input_mask"], [-1]) - 1
    return segment_ops.compute_log_sum_exp(logits, sequence_ids, tf.size(batch["cls_indices"]))
