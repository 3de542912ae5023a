"""Index arithmetic for items that lie end to end in one flat tensor.

RaggedTensor can do the same, at the cost of many more ops in each request.
"""

import tensorflow as tf


def compute_offsets(lengths: tf.Tensor) -> tf.Tensor:
    """Where each segment begins."""
    return tf.cumsum(lengths, exclusive=True)


def compute_segment_ids_and_positions(lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """For each item, the segment that it is in and its position there."""
    ends = tf.cumsum(lengths)
    items = tf.range(tf.reduce_sum(lengths))
    owners = count_at_most(ends, items)
    return owners, items - tf.gather(ends - lengths, owners)


def count_at_most(sorted_values: tf.Tensor, limits: tf.Tensor) -> tf.Tensor:
    """Returns for each of `limits` the int32 number of `sorted_values` that do not exceed it."""
    counts = tf.raw_ops.UpperBound(
        sorted_inputs=tf.expand_dims(sorted_values, 0), values=tf.expand_dims(limits, 0)
    )
    return tf.squeeze(counts, 0)


def count_per_segment(owners: tf.Tensor, segments: tf.Tensor) -> tf.Tensor:
    """How many items each segment has."""
    return tf.math.unsorted_segment_sum(tf.ones_like(owners), owners, segments)


def find_true_indices(condition: tf.Tensor) -> tf.Tensor:
    """The positions at which a vector is true."""
    return tf.cast(tf.reshape(tf.where(condition), [-1]), tf.int32)


def pad_segments(values: tf.Tensor, lengths: tf.Tensor, padding: int | None = None) -> tf.Tensor:
    """A row for each segment, filled up with `padding`, zeros or empty strings."""
    return tf.RaggedTensor.from_row_lengths(values, lengths, validate=False).to_tensor(padding)


def find_segment_bounds(begins: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The first and last item of each segment, given which items begin one."""
    first = find_true_indices(begins)
    return first, tf.concat([first, [tf.size(begins)]], 0)[1:] - 1


def compute_log_sum_exp(values: tf.Tensor, owners: tf.Tensor, segments: tf.Tensor) -> tf.Tensor:
    """A softmax's normaliser for each segment of [items, width]. Owner -1 leaves an item out."""
    counted, safe_owners = owners[:, None] >= 0, tf.maximum(owners, 0)
    peak = tf.stop_gradient(
        tf.maximum(tf.math.unsorted_segment_max(values, owners, segments), -1e9)
    )
    shifted = tf.where(counted, values - tf.gather(peak, safe_owners), 0.0)
    total = tf.math.unsorted_segment_sum(tf.exp(shifted), owners, segments)
    return peak + tf.math.log(tf.maximum(total, 1.0))
