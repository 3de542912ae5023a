"""Multi-head self-attention on packed tokens."""

from typing import Any

import keras
import tensorflow as tf

from keras_bert.layers import attention_kernels
from keras_bert.layers.attention_context import AttentionContext
from keras_bert.layers.attention_scorers import DotProductScorer
from keras_bert.layers.dense import Dense
from keras_bert.layers.lora import LoRAAdapter

# Up to these row lengths, one product of all queries and keys is the fastest form.
_MAX_DENSE_LOCAL_LENGTH = 512
_MAX_DENSE_GLOBAL_LENGTH = 2048


class SelfAttention(keras.layers.Layer):
    """Multi-head attention in which each token attends only to its own text.

    Args:
        query_key_value: The fused input projection, with `3 * head_count * head_size` units.
        projection: The output projection.
        head_count: The number of attention heads.
        scorer: Scores queries against keys.
        dropout_rate: The dropout rate of the attention probabilities.
        max_length: The largest row length to expect.
        window_radius: The largest distance from a query to a key, or None for no limit.

    Call arguments:
        hidden_states: `[tokens, hidden_size]`.
        context: The `AttentionContext`.
        seed: The dropout seed, or None for no dropout.
        output_indices: `int32[outputs]`, the tokens to compute, or None for all.

    Returns:
        The outputs, and the probabilities `[rows, heads, length, length]`. The latter may be None
        unless `context.output_attentions` is set.
    """

    def __init__(
        self,
        query_key_value: Dense,
        projection: Dense,
        head_count: int,
        scorer: DotProductScorer,
        dropout_rate: float,
        max_length: int,
        window_radius: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.query_key_value, self.projection = query_key_value, projection
        self.dropout_rate, self.max_length = dropout_rate, max_length
        self.head_count, self.scorer, self.window_radius = head_count, scorer, window_radius
        self.built = True

    def enable_lora(self, rank: int) -> None:
        """Adds an adapter of rank `rank` to the query and value projections."""
        projection_size, hidden_size = self.projection.kernel.shape
        self.query_key_value.lora = LoRAAdapter(
            hidden_size,
            projection_size,
            (True, False, True),
            rank,
            dtype=self.dtype_policy,
            name="lora",
        )

    def call(
        self,
        hidden_states: tf.Tensor,
        *,
        context: AttentionContext,
        seed: tf.Tensor | None = None,
        output_indices: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        projections = self.query_key_value(hidden_states)
        outputs, probabilities = self.compute_heads(projections, context, seed, output_indices)
        return self.projection(outputs), probabilities

    def compute_heads(
        self,
        projections: tf.Tensor,
        context: AttentionContext,
        seed: tf.Tensor | None = None,
        output_indices: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Returns the input of `projection`, and the probabilities.

        Args:
            projections: The output of `query_key_value`.
            context, seed, output_indices: The call arguments.
        """
        layout, rate, radius = context.layout, self.dropout_rate, self.window_radius
        query, key, value = layout.split_heads(projections, self.head_count)
        query, key = self.scorer.transform_factors(query, key, context)

        probabilities = None
        if self._uses_dense_scores(context):
            bias = self.scorer.add_bias(context.get_mask_bias(radius), query, key, context)
            if output_indices is not None and context.is_single_row:
                query, bias = (tf.gather(x, output_indices, axis=2) for x in (query, bias))
                output_indices = None
            outputs, probabilities = attention_kernels.compute_attention(
                query, key, value, bias, rate, seed
            )
        elif radius is not None:
            outputs = attention_kernels.compute_local_attention(
                query, key, value, layout, radius, rate, seed
            )
        else:
            outputs = attention_kernels.compute_chunked_attention(
                query, key, value, layout, rate, seed
            )

        outputs = layout.merge_heads(outputs)
        if output_indices is not None:
            outputs = tf.gather(outputs, output_indices)
        return outputs, probabilities

    def _uses_dense_scores(self, context: AttentionContext) -> bool:
        if context.is_single_row or context.output_attentions or self.scorer.adds_bias:
            return True
        length = context.layout.row_length
        limit = _MAX_DENSE_GLOBAL_LENGTH if self.window_radius is None else _MAX_DENSE_LOCAL_LENGTH
        return (length if isinstance(length, int) else self.max_length) <= limit
