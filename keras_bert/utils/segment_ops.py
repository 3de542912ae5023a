"""Index arithmetic for segments: consecutive runs of items in one flat tensor.

RaggedTensor can do the same, at the cost of many more ops in each request.
"""

import tensorflow as tf


def compute_offsets(lengths: tf.Tensor) -> tf.Tensor:
    """Returns the index of the first item of each segment, given their `lengths`."""
    return tf.cumsum(lengths, exclusive=True)


def compute_segment_ids_and_positions(lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each item's segment id and its position there, given the segments' `lengths`."""
    ends = tf.cumsum(lengths)
    items = tf.range(tf.reduce_sum(lengths))
    segment_ids = count_at_most(ends, items)
    return segment_ids, items - tf.gather(ends - lengths, segment_ids)


def count_at_most(sorted_values: tf.Tensor, limits: tf.Tensor) -> tf.Tensor:
    """Returns for each of `limits` the int32 number of `sorted_values` that do not exceed it."""
    counts = tf.raw_ops.UpperBound(
        sorted_inputs=tf.expand_dims(sorted_values, 0), values=tf.expand_dims(limits, 0)
    )
    return tf.squeeze(counts, 0)


def count_per_segment(segment_ids: tf.Tensor, segment_count: tf.Tensor) -> tf.Tensor:
    """Returns how often each id below `segment_count` occurs in `segment_ids`."""
    return tf.math.unsorted_segment_sum(tf.ones_like(segment_ids), segment_ids, segment_count)


def find_true_indices(condition: tf.Tensor) -> tf.Tensor:
    """Returns the int32 indices at which the vector `condition` is true."""
    return tf.cast(tf.reshape(tf.where(condition), [-1]), tf.int32)


def pad_segments(values: tf.Tensor, lengths: tf.Tensor, padding: int | None = None) -> tf.Tensor:
    """Returns a row for each segment of `values`, padded with `padding`, zeros or empty strings."""
    return tf.RaggedTensor.from_row_lengths(values, lengths, validate=False).to_tensor(padding)


def find_segment_bounds(is_first: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the first and last index of each segment. One begins wherever `is_first` is true."""
    first = find_true_indices(is_first)
    return first, tf.concat([first, [tf.size(is_first)]], 0)[1:] - 1


def compute_log_sum_exp(
    values: tf.Tensor, segment_ids: tf.Tensor, segment_count: tf.Tensor
) -> tf.Tensor:
    """Returns the log-sum-exp of each segment of `values`, `[items, size]`. Id -1 omits an item."""
    maxima = tf.math.unsorted_segment_max(values, segment_ids, segment_count)
    maxima = tf.stop_gradient(tf.maximum(maxima, -1e9))
    shifted = values - tf.gather(maxima, tf.maximum(segment_ids, 0))
    shifted = tf.where(segment_ids[:, None] >= 0, shifted, 0.0)
    totals = tf.math.unsorted_segment_sum(tf.exp(shifted), segment_ids, segment_count)
    return maxima + tf.math.log(tf.maximum(totals, 1.0))
