"""What remains of an attention or feed-forward sublayer once all its units are pruned."""

from typing import Any

import keras
import tensorflow as tf


class Bias(keras.layers.Layer):
    """Adds a bias of `size` values to `[tokens, size]`: a dense layer without a kernel."""

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.bias = self.add_weight((size,), "zeros", name="bias")
        self.built = True

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(inputs, self.bias)


class RemovedSublayer(keras.layers.Layer):
    """Maps a sublayer's input to its residual sum, which differs only by the output bias.

    Args:
        output_bias: Has the name of the sublayer's output layer. None if that has no bias.
    """

    def __init__(self, output_bias: Bias | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.output_bias = output_bias
        self.built = True

    def call(self, hidden_states: tf.Tensor) -> tf.Tensor:
        return hidden_states if self.output_bias is None else self.output_bias(hidden_states)
