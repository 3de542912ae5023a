"""The losses of a regression, and of several labels for each text."""

import keras
import tensorflow as tf

from keras_bert.layers.packing import Batch
from keras_bert.tasks.class_weights import POSITIVE_WEIGHT
from keras_bert.tasks.losses import Loss


class SquaredError(Loss):
    """The mean squared error, in units of the scale in `target_statistics` if there are any."""

    def __init__(self, target_statistics: keras.Variable | None = None) -> None:
        self._statistics = target_statistics

    def compute(self, batch: Batch, outputs: tf.Tensor, step: tf.Tensor | None) -> tf.Tensor:
        return self.compute_distillation(batch, outputs, batch["targets"])

    def compute_distillation(
        self, batch: Batch, outputs: tf.Tensor, teacher_outputs: tf.Tensor
    ) -> tf.Tensor:
        scale = 1.0 if self._statistics is None else self._statistics[1]
        return tf.reduce_mean(tf.square((outputs - teacher_outputs) / scale), 1)


class SigmoidCrossEntropy(SquaredError):
    """The mean over independent labels. A teacher's logits are matched by their squared error."""

    def compute(self, batch: Batch, outputs: tf.Tensor, step: tf.Tensor | None) -> tf.Tensor:
        targets, weights = batch["targets"], batch.get(POSITIVE_WEIGHT, 1.0)
        terms = tf.nn.sigmoid_cross_entropy_with_logits(targets, outputs)
        return tf.reduce_mean(terms * (1 + (weights - 1) * targets), 1)
