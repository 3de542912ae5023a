"""One transformer layer: self-attention, then a feed-forward network."""

from typing import Any

import keras
import tensorflow as tf

from keras_bert.layers.attention import SelfAttention
from keras_bert.layers.attention_context import AttentionContext
from keras_bert.layers.dropout import dropout, split_seed
from keras_bert.layers.feed_forward import FeedForward
from keras_bert.layers.normalization import LayerNorm
from keras_bert.layers.removed_sublayer import RemovedSublayer


class TransformerBlock(keras.layers.Layer):
    """Attention and a feed-forward network, each with a residual connection and a `LayerNorm`.

    It has the call arguments and the results of `SelfAttention`.

    Args:
        attention: The attention sublayer.
        attention_norm: Its normalization, or None.
        feed_forward: The feed-forward sublayer.
        feed_forward_norm: Its normalization.
        pre_norm: Whether to normalize each sublayer's input, rather than the residual sum.
        attention_dropout_rate: The dropout rate of the output of `attention`.
        feed_forward_dropout_rate: The dropout rate of the output of `feed_forward`.
    """

    def __init__(
        self,
        *,
        attention: SelfAttention | RemovedSublayer,
        attention_norm: LayerNorm | None,
        feed_forward: FeedForward | RemovedSublayer,
        feed_forward_norm: LayerNorm,
        pre_norm: bool,
        attention_dropout_rate: float,
        feed_forward_dropout_rate: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        # Training checkpoints store weights in the order of these assignments.
        self.attention, self.attention_norm = attention, attention_norm
        self.feed_forward, self.feed_forward_norm = feed_forward, feed_forward_norm
        self.pre_norm = pre_norm
        self.attention_dropout_rate = attention_dropout_rate
        self.feed_forward_dropout_rate = feed_forward_dropout_rate
        self.built = True

    def call(
        self,
        hidden_states: tf.Tensor,
        *,
        context: AttentionContext,
        seed: tf.Tensor | None = None,
        output_indices: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        def normalize(norm: LayerNorm | None, values: tf.Tensor, is_input: bool) -> tf.Tensor:
            if norm is None or is_input != self.pre_norm:
                return values
            return norm(values, fused=context.fused_layer_norm)

        def apply_dropout(values: tf.Tensor, rate: float, seed: tf.Tensor | None) -> tf.Tensor:
            if output_indices is None or seed is None or not rate:
                return dropout(values, rate, seed)
            # The mask of all tokens, so that `output_indices` does not change a training step.
            mask = dropout(tf.ones(input_shape, values.dtype), rate, seed)
            return values * tf.gather(mask, output_indices)

        def select_outputs(values: tf.Tensor) -> tf.Tensor:
            return values if output_indices is None else tf.gather(values, output_indices)

        seeds, probabilities = split_seed(seed, 3), None
        input_shape = None if seed is None else tf.shape(hidden_states)
        if isinstance(self.attention, RemovedSublayer):
            sums = self.attention(select_outputs(hidden_states))
        else:
            inputs = normalize(self.attention_norm, hidden_states, is_input=True)
            update, probabilities = self.attention(
                inputs, context=context, seed=seeds[0], output_indices=output_indices
            )
            residual = select_outputs(hidden_states)
            sums = apply_dropout(update, self.attention_dropout_rate, seeds[1]) + residual
        hidden_states = normalize(self.attention_norm, sums, is_input=False)

        if isinstance(self.feed_forward, RemovedSublayer):
            sums = self.feed_forward(hidden_states)
        else:
            inputs = normalize(self.feed_forward_norm, hidden_states, is_input=True)
            # No family has dropout both inside and after this sublayer, so one seed suffices.
            update = self.feed_forward(inputs, seed=seeds[2])
            sums = apply_dropout(update, self.feed_forward_dropout_rate, seeds[2]) + hidden_states
        return normalize(self.feed_forward_norm, sums, is_input=False), probabilities
