"""Layer normalization."""

from typing import Any

import keras
import tensorflow as tf


class LayerNorm(keras.layers.Layer):
    """Normalizes each row of a `[tokens, size]` tensor, in at least float32.

    Args:
        size: The size of each vector.
        epsilon: The constant added to the variance.
        use_bias: Whether to add the offset `beta`.

    Call arguments:
        inputs: `[tokens, size]`.
        fused: Whether to emit the op pattern that oneDNN fuses into one CPU kernel. It is for
            inference, and needs weights of the dtype of `inputs`.
    """

    def __init__(self, size: int, epsilon: float, use_bias: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon
        self.gamma = self.add_weight((size,), "ones", name="gamma", autocast=False)
        self.beta = None
        if use_bias:
            self.beta = self.add_weight((size,), "zeros", name="beta", autocast=False)
        self.built = True

    def call(self, inputs: tf.Tensor, fused: bool = False) -> tf.Tensor:
        if fused:
            return self._apply_as_batch_norm(inputs)
        dtype = keras.backend.result_type(self.variable_dtype, "float32")
        values, gamma = tf.cast(inputs, dtype), tf.cast(self.gamma, dtype)
        # Grappler fuses the form `x * scale + (beta - mean * scale)` with the wrong epsilon.
        centered = values - tf.reduce_mean(values, 1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centered), 1, keepdims=True)
        outputs = centered * tf.math.rsqrt(variance + self.epsilon) * gamma
        if self.beta is not None:
            outputs += tf.cast(self.beta, dtype)
        return tf.cast(outputs, inputs.dtype)

    def _apply_as_batch_norm(self, inputs: tf.Tensor) -> tf.Tensor:
        token_count, size, empty = tf.shape(inputs)[:1], inputs.shape[1], tf.constant([])
        outputs = tf.raw_ops.FusedBatchNormV3(
            x=tf.reshape(inputs, [1, -1, size, 1]),
            scale=tf.fill(token_count, 1.0),
            offset=tf.fill(token_count, 0.0),
            mean=empty,
            variance=empty,
            epsilon=self.epsilon,
            data_format="NCHW",
        )
        scaled = tf.reshape(outputs.y, [-1, size]) * self.gamma
        return scaled if self.beta is None else scaled + self.beta
