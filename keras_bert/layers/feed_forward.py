"""The position-wise feed-forward network."""

from typing import Any

import keras
import tensorflow as tf

from keras_bert.layers.activations import ACTIVATIONS
from keras_bert.layers.dense import Dense
from keras_bert.layers.dropout import dropout


class FeedForward(keras.layers.Layer):
    """Two dense layers around an activation, on `[tokens, hidden_size]`.

    Args:
        intermediate_dense: The first dense layer, without an activation.
        output_dense: The second dense layer.
        activation: A key of `ACTIVATIONS`.
        is_gated: Whether the first half of `intermediate_dense`'s units is activated and then
            multiplied by the second half, as in GeGLU.
        dropout_rate: The dropout rate of the input of `output_dense`.
    """

    def __init__(
        self,
        intermediate_dense: Dense,
        output_dense: Dense,
        activation: str,
        is_gated: bool = False,
        dropout_rate: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.intermediate_dense, self.output_dense = intermediate_dense, output_dense
        self.activation, self.is_gated, self.dropout_rate = activation, is_gated, dropout_rate
        self.built = True

    def call(self, hidden_states: tf.Tensor, seed: tf.Tensor | None = None) -> tf.Tensor:
        activations = self.compute_activations(self.intermediate_dense(hidden_states))
        return self.output_dense(dropout(activations, self.dropout_rate, seed))

    def compute_activations(self, projections: tf.Tensor) -> tf.Tensor:
        """Maps `projections`, the output of `intermediate_dense`, to `[tokens, neurons]`."""
        activate = ACTIVATIONS[self.activation]
        if not self.is_gated:
            return activate(projections)
        values, gates = tf.split(projections, 2, axis=1)
        return activate(values) * gates
