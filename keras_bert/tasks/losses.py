"""Loss functions that several tasks share."""

import tensorflow as tf

DISTILLATION_TEMPERATURE = 2.0  # DistilBERT's value
MASK_VALUE = -1e9  # A logit that a softmax or a maximum ignores.


def compute_kl_divergence(logits: tf.Tensor, teacher_logits: tf.Tensor) -> tf.Tensor:
    """Returns KL(teacher || student) over the last axis, at `DISTILLATION_TEMPERATURE`.

    The result is scaled by the squared temperature, which keeps the size of the gradients.
    """
    student_log_probs = tf.nn.log_softmax(logits / DISTILLATION_TEMPERATURE)
    teacher_log_probs = tf.nn.log_softmax(teacher_logits / DISTILLATION_TEMPERATURE)
    terms = tf.exp(teacher_log_probs) * (teacher_log_probs - student_log_probs)
    return tf.reduce_sum(terms, -1) * DISTILLATION_TEMPERATURE**2
