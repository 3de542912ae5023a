"""The inputs that all layers of one forward pass share."""

import dataclasses
import functools
from typing import Any

import tensorflow as tf

from keras_bert.layers.attention_layout import PaddedLayout, SingleRowLayout
from keras_bert.layers.attention_mask import apply_window
from keras_bert.layers.position_encoding import compute_rotary_tables


@dataclasses.dataclass(eq=False)
class AttentionContext:
    """The layout, positions and masks of one forward pass. Derived tensors are computed once.

    Attributes:
        layout: Converts between flat tokens and rows, and masks other texts and padding.
        position_ids: `int32[tokens]`, each token's position within its text. Families with
            rotary embeddings or a relative bias need it.
        output_indices: `int32[outputs]`, the tokens that the last layer computes, or None for all.
        fused_layer_norm: Whether `LayerNorm` emits the op pattern that oneDNN fuses.
        output_attentions: Whether every layer must compute its full attention probabilities.
        position_bias: `[1, heads, length, length]` to add to the scores; set by `LayerStack`.
    """

    layout: PaddedLayout
    position_ids: tf.Tensor | None = None
    output_indices: tf.Tensor | None = None
    fused_layer_norm: bool = False
    output_attentions: bool = False
    position_bias: tf.Tensor | None = None
    _cache: dict[Any, Any] = dataclasses.field(default_factory=dict, init=False)

    @property
    def is_single_row(self) -> bool:
        return isinstance(self.layout, SingleRowLayout)

    @functools.cached_property
    def column_positions(self) -> tf.Tensor:
        """An `int32[length]` whose differences are the relative positions within any one text."""
        return self.position_ids if self.is_single_row else tf.range(self.layout.row_length)

    def get_attention_bias(self, window_radius: int | None) -> tf.Tensor:
        """Returns the bias for scores of shape `[rows, heads, length, length]`.

        Args:
            window_radius: The largest distance from a query to a key, or None for no limit.
        """
        key = ("bias", window_radius)
        if key not in self._cache:
            bias = self.layout.attention_bias
            if window_radius is not None:
                positions = self.column_positions
                offsets = tf.reshape(positions, [1, 1, 1, -1]) - tf.reshape(positions, [-1, 1])
                bias = apply_window(bias, offsets, window_radius)
            self._cache[key] = bias if self.position_bias is None else bias + self.position_bias
        return self._cache[key]

    def get_rotary_tables(self, theta: float) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns `compute_rotary_tables` of `position_ids` for the base `theta`."""
        key = ("rotary", theta)
        if key not in self._cache:
            positions = self.layout.unflatten(tf.reshape(self.position_ids, [-1, 1]))
            self._cache[key] = compute_rotary_tables(
                tf.expand_dims(positions, 1), self.layout.head_size, theta
            )
        return self._cache[key]
