"""Which keys a query may attend to, as a bias to add to the attention scores."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

MASK_VALUE = -1e9
_FLOAT16_MASK_VALUE = -3e4


def compute_visibility[T: (tf.Tensor, np.ndarray)](query_sequence_ids: T, key_sequence_ids: T) -> T:
    """Returns whether each of `query_sequence_ids` attends to each of `key_sequence_ids`.

    They are tensors or NumPy arrays, and broadcast. Padding has the id 0. No query attends to
    padding; a padding query attends to all texts of its row, as in transformers.
    """
    is_same_text = (query_sequence_ids == key_sequence_ids) | (query_sequence_ids == 0)
    return is_same_text & (key_sequence_ids != 0)


def compute_mask_bias(
    query_sequence_ids: tf.Tensor, key_sequence_ids: tf.Tensor, dtype: tf.DType | str
) -> tf.Tensor:
    """Returns 0 in `dtype` where `compute_visibility` is true, and the mask value elsewhere."""
    is_visible = compute_visibility(query_sequence_ids, key_sequence_ids)
    return tf.where(is_visible, tf.constant(0, dtype), tf.constant(_get_mask_value(dtype), dtype))


def apply_window(bias: tf.Tensor, offsets: tf.Tensor, radius: int) -> tf.Tensor:
    """Returns `bias` with the keys masked whose `offsets` from their query exceed `radius`."""
    # Float arithmetic, because every inference runtime has a fast kernel for it.
    excess = tf.abs(tf.cast(offsets, tf.float32)) - float(radius)
    is_outside = tf.minimum(tf.maximum(excess, 0.0), 1.0)
    return tf.minimum(bias, tf.cast(is_outside * _get_mask_value(bias.dtype), bias.dtype))


def _get_mask_value(dtype: tf.DType | str) -> float:
    return _FLOAT16_MASK_VALUE if dtype == tf.float16 else MASK_VALUE


class KerasMask(keras.layers.Layer):
    """Maps `[values, is_token]` to `values` with the Keras mask `is_token`."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.built = True

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        values, _ = inputs
        return tf.identity(values)

    def compute_mask(self, inputs: list[tf.Tensor], previous_mask: Any = None) -> tf.Tensor:
        _, is_token = inputs
        return is_token
