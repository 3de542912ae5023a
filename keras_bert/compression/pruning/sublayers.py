"""Runs a `LayerStack` one sublayer at a time, with access to the values inside each."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from keras_bert.layers.attention_context import AttentionContext
from keras_bert.layers.named_weights import get_named_weights
from keras_bert.models import layer_shapes
from keras_bert.models.layer_shapes import ATTENTION, FEED_FORWARD
from keras_bert.models.layer_stack import LayerStack


class Sublayer:
    """The attention or the feed-forward network of one layer, in float32.

    Its features are the inputs of its output layer. A unit is what pruning removes: a head, with
    `head_size` features, or a neuron, with one.

    Args:
        layer_stack: The stack.
        layer_index: The sublayer's layer.
        name: `ATTENTION` or `FEED_FORWARD`.

    Attributes:
        unit_count, unit_size: The number of units, and of features in each.
        input_kernel, input_bias, output_kernel, output_bias: The variables, or None if absent.
    """

    def __init__(self, layer_stack: LayerStack, layer_index: int, name: str) -> None:
        config, block = layer_stack.config, layer_stack.blocks[layer_index]
        self.layer_index, self.name = layer_index, name
        self._layer, self._norm = getattr(block, name), getattr(block, f"{name}_norm")
        self._pre_norm = block.pre_norm
        self.unit_count, self.unit_size = config.get_intermediate_size(layer_index), 1
        if name == ATTENTION:
            self.unit_count = len(config.get_head_indices(layer_index))
            self.unit_size = config.head_size
        variables = {weight.name: weight.variable for weight in get_named_weights(self._layer)}
        self.input_kernel, self.input_bias, self.output_kernel, self.output_bias = (
            variables.get(f"{dense_name}/{weight_name}")
            for dense_name in layer_shapes.DENSE_NAMES[name]
            for weight_name in ("kernel", "bias")
        )

    def normalize_input(self, hidden_states: tf.Tensor) -> tf.Tensor:
        """Returns the input of the first dense layer, given the sublayer's `hidden_states`."""
        has_norm = self._pre_norm and self._norm is not None
        return self._norm(hidden_states) if has_norm else hidden_states

    def compute_features(self, hidden_states: tf.Tensor, context: AttentionContext) -> tf.Tensor:
        """Returns `[tokens, features]` for the sublayer's `hidden_states` and their `context`."""
        if not self.unit_count:
            return hidden_states[:, :0]
        inputs = self.normalize_input(hidden_states)
        projections = _apply_dense(inputs, self.input_kernel, self.input_bias)
        if self.name == ATTENTION:
            return self._layer.compute_heads(projections, context)[0]
        return self._layer.compute_activations(projections)

    def compute_sums(self, hidden_states: tf.Tensor, features: tf.Tensor) -> tf.Tensor:
        """Returns the residual sum of `hidden_states` and the output for their `features`."""
        if not self.unit_count:
            return self._layer(hidden_states)
        return hidden_states + _apply_dense(features, self.output_kernel, self.output_bias)

    def normalize_output(self, sums: tf.Tensor) -> tf.Tensor:
        """Returns the next sublayer's hidden states, given the residual `sums`."""
        return sums if self._pre_norm else self._norm(sums)


def list_sublayers(layer_stack: LayerStack) -> list[Sublayer]:
    """Returns the sublayers of `layer_stack` in the order in which they run."""
    return [
        Sublayer(layer_stack, layer_index, name)
        for layer_index in range(len(layer_stack.blocks))
        for name in (ATTENTION, FEED_FORWARD)
    ]


def _apply_dense(inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None) -> tf.Tensor:
    """Multiplies in NumPy, whose BLAS is twice as fast on a CPU as TensorFlow's eager kernel."""
    matrix = np.asarray(tf.convert_to_tensor(kernel))

    @tf.custom_gradient
    def multiply(values: tf.Tensor) -> tuple[tf.Tensor, object]:
        products = tf.convert_to_tensor(np.asarray(values) @ matrix)
        return products, lambda gradient: tf.convert_to_tensor(np.asarray(gradient) @ matrix.T)

    return multiply(inputs) if bias is None else multiply(inputs) + bias
