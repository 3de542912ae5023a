"""The inputs that all layers of one forward pass share."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any

import tensorflow as tf

from keras_bert.layers.attention_layout import PaddedLayout, SingleRowLayout
from keras_bert.layers.attention_mask import apply_window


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
    """

    layout: PaddedLayout
    position_ids: tf.Tensor | None = None
    output_indices: tf.Tensor | None = None
    fused_layer_norm: bool = False
    output_attentions: bool = False
    _cache: dict[Hashable, Any] = dataclasses.field(default_factory=dict, init=False)

    @property
    def is_single_row(self) -> bool:
        return isinstance(self.layout, SingleRowLayout)

    @functools.cached_property
    def column_positions(self) -> tf.Tensor:
        """An `int32[length]` whose differences are the relative positions within any one text."""
        return self.position_ids if self.is_single_row else tf.range(self.layout.row_length)

    def compute_once[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Returns the result of the first `compute` that was given with `key`."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def get_mask_bias(self, window_radius: int | None) -> tf.Tensor:
        """Returns the `[rows, 1, length, length]` bias that hides other texts and padding.

        Args:
            window_radius: The largest distance from a query to a key, or None for no limit.
        """
        if window_radius is None:
            return self.layout.attention_bias

        def compute_bias() -> tf.Tensor:
            positions = self.column_positions
            offsets = tf.reshape(positions, [1, 1, 1, -1]) - tf.reshape(positions, [-1, 1])
            return apply_window(self.layout.attention_bias, offsets, window_radius)

        return self.compute_once(("window", window_radius), compute_bias)
