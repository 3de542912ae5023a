"""How an attention layer scores a query against a key: the part that differs between families."""

from collections.abc import Sequence

import tensorflow as tf

from keras_bert.layers import position_encoding
from keras_bert.layers.attention_context import AttentionContext


class DotProductScorer:
    """Scores by the scaled dot product. Subclasses change its factors, or add a term to it.

    In both methods, `query` and `key` have the shape `[rows, heads, length, head_size]`.

    Attributes:
        adds_bias: Whether `add_bias` changes its argument, so that all pairs must be scored.
    """

    adds_bias = False

    def transform_factors(
        self, query: tf.Tensor, key: tf.Tensor, context: AttentionContext
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the two factors of the dot product, from `query`, `key` and `context`."""
        return query, key

    def add_bias(
        self, mask_bias: tf.Tensor, query: tf.Tensor, key: tf.Tensor, context: AttentionContext
    ) -> tf.Tensor:
        """Returns `mask_bias` plus any term that depends on `query`, `key` or `context`."""
        return mask_bias


class RotaryScorer(DotProductScorer):
    """Rotates queries and keys by their positions, with wavelengths of the base `theta`."""

    def __init__(self, theta: float) -> None:
        self._theta = theta

    def transform_factors(
        self, query: tf.Tensor, key: tf.Tensor, context: AttentionContext
    ) -> tuple[tf.Tensor, tf.Tensor]:
        def compute_tables() -> tuple[tf.Tensor, tf.Tensor]:
            positions = context.layout.unflatten(tf.reshape(context.position_ids, [-1, 1]))
            return position_encoding.compute_rotary_tables(
                tf.expand_dims(positions, 1), query.shape[-1], self._theta
            )

        tables = context.compute_once(("rotary", self._theta), compute_tables)
        rotate = position_encoding.apply_rotary_embedding
        return rotate(query, *tables), rotate(key, *tables)


class RelativeBiasScorer(DotProductScorer):
    """Adds the heads `head_indices` of `relative_bias`, which all layers share."""

    adds_bias = True

    def __init__(
        self, relative_bias: position_encoding.RelativePositionBias, head_indices: Sequence[int]
    ) -> None:
        self._relative_bias, self._head_indices = relative_bias, tuple(head_indices)

    def add_bias(
        self, mask_bias: tf.Tensor, query: tf.Tensor, key: tf.Tensor, context: AttentionContext
    ) -> tf.Tensor:
        def compute_bias() -> tf.Tensor:
            bias = context.compute_once(
                "relative_bias", lambda: self._relative_bias(context.column_positions)
            )
            if len(self._head_indices) < bias.shape[1]:
                bias = tf.gather(bias, self._head_indices, axis=1)
            return mask_bias + bias

        return context.compute_once((mask_bias.ref(), self._head_indices), compute_bias)
