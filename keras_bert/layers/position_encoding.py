"""Position encodings: RoBERTa's numbering, rotary embeddings and a relative bias."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert.layers.initializers import create_initializer

RELATIVE_BUCKET_COUNT = 32
_MAX_RELATIVE_DISTANCE = 128


def skip_padding_positions(position_ids: tf.Tensor, is_padding: tf.Tensor) -> tf.Tensor:
    """Renumbers `position_ids` as RoBERTa does: -1, and not counted, where `is_padding`.

    This matters for padding on the left, and if the model's padding id is a token of the text.
    """
    counts = tf.cumsum(tf.cast(is_padding, tf.int32), axis=1, exclusive=True)
    first_columns = tf.maximum(tf.range(tf.shape(counts)[1]) - position_ids, 0)
    skipped_counts = counts - tf.gather(counts, first_columns, batch_dims=1)
    return tf.where(is_padding, -1, position_ids - skipped_counts)


def compute_rotary_tables(
    position_ids: tf.Tensor, head_size: int, theta: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the float32 cosines and sines, each `[rows, 1, length, head_size / 2]`.

    Args:
        position_ids: `int32[rows, 1, length, 1]`.
        head_size: The size of one attention head.
        theta: The base of the wavelengths.
    """
    # Each step rounds to float32 as in transformers; a position multiplies any difference.
    exponents = np.arange(0, head_size, 2, dtype=np.float32) / np.float32(head_size)
    frequencies = 1 / (theta ** exponents.astype(np.float64)).astype(np.float32)
    angles = tf.cast(position_ids, tf.float32) * frequencies
    return tf.cos(angles), tf.sin(angles)


def apply_rotary_embedding(values: tf.Tensor, cosines: tf.Tensor, sines: tf.Tensor) -> tf.Tensor:
    """Rotates each dimension `m` of the last axis of `values` with `m + head_size / 2`."""
    first, second = tf.split(tf.cast(values, tf.float32), 2, axis=3)
    rotated = tf.concat([first * cosines - second * sines, second * cosines + first * sines], 3)
    return tf.cast(rotated, values.dtype)


def compute_relative_buckets(offsets: np.ndarray) -> np.ndarray:
    """Returns the bucket of each key position minus query position in `offsets`.

    Each direction has half of the buckets. Half of those hold one distance each, and the others
    grow logarithmically up to `_MAX_RELATIVE_DISTANCE`.
    """
    direction_size, exact_count = RELATIVE_BUCKET_COUNT // 2, RELATIVE_BUCKET_COUNT // 4
    distances = np.abs(offsets)
    ratios = np.maximum(distances / exact_count, 1)
    fractions = np.log2(ratios) / math.log2(_MAX_RELATIVE_DISTANCE / exact_count)
    buckets = np.minimum(distances, exact_count) + (fractions * exact_count).astype(int)
    return np.minimum(buckets, direction_size - 1) + (offsets > 0) * direction_size


class RelativePositionBias(keras.layers.Layer):
    """MPNet's learned attention bias for each head and bucket of relative position.

    It maps `int32[length]` positions to a bias of shape `[1, heads, length, length]`.

    Args:
        num_heads: The number of attention heads.
        stddev: The standard deviation of the initial table.
    """

    def __init__(self, num_heads: int, stddev: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.bucket_embeddings = self.add_weight(
            (RELATIVE_BUCKET_COUNT, num_heads), create_initializer(stddev), name="bucket_embeddings"
        )
        self.built = True

    def call(self, positions: tf.Tensor) -> tf.Tensor:
        limit = _MAX_RELATIVE_DISTANCE
        buckets = compute_relative_buckets(np.arange(-limit, limit + 1)).astype(np.int32)
        bias_by_offset = tf.gather(tf.transpose(self.bucket_embeddings), buckets, axis=1)
        offsets = tf.reshape(positions, [1, -1]) - tf.reshape(positions, [-1, 1])
        indices = tf.minimum(tf.maximum(offsets, -limit), limit) + limit
        return tf.expand_dims(tf.gather(bias_by_offset, indices, axis=1), 0)
