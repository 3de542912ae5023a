"""The interface of a loss, and the losses that several tasks share."""

import tensorflow as tf

from keras_bert.layers.packing import Batch
from keras_bert.utils.errors import InputError

DISTILLATION_TEMPERATURE = 2.0  # DistilBERT's value
MASK_VALUE = -1e9  # A logit that a softmax or a maximum ignores.


class Loss:
    """The loss of one run, which `Task.create_loss` selects. It keeps no state between steps.

    Attributes:
        needs_whole_batch: Whether `compute` compares an example with the others of its batch.
            It must then gather those of the other replicas, and excludes gradient accumulation.
        distills_whole_batch: The same for `compute_distillation`.
    """

    needs_whole_batch = distills_whole_batch = False

    def compute(self, batch: Batch, outputs: tf.Tensor, step: tf.Tensor | None) -> tf.Tensor:
        """Returns a loss for each entry of `batch["target_weights"]`.

        Args:
            batch: A packed batch, with its `targets`.
            outputs: The result of `Task.forward`.
            step: The int32 number of steps that the task has completed, or None in evaluation.
        """
        raise NotImplementedError

    def compute_distillation(
        self, batch: Batch, outputs: tf.Tensor, teacher_outputs: tf.Tensor
    ) -> tf.Tensor:
        """Returns the distance of `outputs` from `teacher_outputs`, in the shape of `compute`."""
        raise InputError("This task does not support a `teacher`.")


class SoftmaxCrossEntropy(Loss):
    """The loss of one class for each row of logits."""

    def compute(self, batch: Batch, outputs: tf.Tensor, step: tf.Tensor | None) -> tf.Tensor:
        return tf.nn.sparse_softmax_cross_entropy_with_logits(batch["targets"], outputs)

    def compute_distillation(
        self, batch: Batch, outputs: tf.Tensor, teacher_outputs: tf.Tensor
    ) -> tf.Tensor:
        return compute_kl_divergence(outputs, teacher_outputs)


def compute_kl_divergence(logits: tf.Tensor, teacher_logits: tf.Tensor) -> tf.Tensor:
    """Returns KL(`teacher_logits` || `logits`) over the last axis, at `DISTILLATION_TEMPERATURE`.

    The result is scaled by the squared temperature, which keeps the size of the gradients.
    """
    student_log_probs = tf.nn.log_softmax(logits / DISTILLATION_TEMPERATURE)
    teacher_log_probs = tf.nn.log_softmax(teacher_logits / DISTILLATION_TEMPERATURE)
    terms = tf.exp(teacher_log_probs) * (teacher_log_probs - student_log_probs)
    return tf.reduce_sum(terms, -1) * DISTILLATION_TEMPERATURE**2
