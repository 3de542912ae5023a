"""Scaled dot-product attention: on whole rows, in local windows, and in chunks of queries.

`query`, `key`, `value` and the results have the shape `[rows, heads, length, head_size]`.
"""

import tensorflow as tf

from keras_bert.layers.attention_layout import PaddedLayout
from keras_bert.layers.attention_mask import apply_window, compute_mask_bias
from keras_bert.layers.dropout import dropout

_MAX_QUERY_CHUNK_SIZE = 256


def compute_attention(
    query: tf.Tensor,
    key: tf.Tensor,
    value: tf.Tensor,
    bias: tf.Tensor,
    dropout_rate: float,
    seed: tf.Tensor | None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the weighted sums of `value`, and the weights before `dropout_rate` applies."""
    scores = tf.matmul(query * query.shape[-1] ** -0.5, key, transpose_b=True)
    probabilities = tf.nn.softmax(scores + bias)
    return tf.matmul(dropout(probabilities, dropout_rate, seed), value), probabilities


def compute_local_attention(
    query: tf.Tensor,
    key: tf.Tensor,
    value: tf.Tensor,
    layout: PaddedLayout,
    window_radius: int,
    dropout_rate: float,
    seed: tf.Tensor | None,
) -> tf.Tensor:
    """Attends to keys at most `window_radius` away, in time and memory linear in the length.

    Each block of up to `window_radius` queries is scored against the keys within its reach.
    """
    query_indices = _partition_queries(layout.row_length, max(window_radius, 1))
    key_count = tf.minimum(tf.shape(query_indices)[1] + 2 * window_radius, layout.row_length)
    first_keys = tf.maximum(query_indices[:, :1] - window_radius, 0)
    key_indices = tf.minimum(first_keys, layout.row_length - key_count) + tf.range(key_count)
    query_columns, key_columns = query_indices[:, :, None], key_indices[:, None, :]
    sequence_ids = layout.input_mask[:, None]
    bias = compute_mask_bias(
        tf.gather(sequence_ids, query_columns, axis=2),
        tf.gather(sequence_ids, key_columns, axis=2),
        layout.dtype,
    )
    blocks, _ = compute_attention(
        tf.gather(query, query_indices, axis=2),
        tf.gather(key, key_indices, axis=2),
        tf.gather(value, key_indices, axis=2),
        apply_window(bias, key_columns - query_columns, window_radius),
        dropout_rate,
        seed,
    )
    return _concatenate_blocks(blocks, layout)


def compute_chunked_attention(
    query: tf.Tensor,
    key: tf.Tensor,
    value: tf.Tensor,
    layout: PaddedLayout,
    dropout_rate: float,
    seed: tf.Tensor | None,
) -> tf.Tensor:
    """Attends to all of `key`, a chunk of `query` at a time, so inference needs linear memory."""
    sequence_ids = layout.input_mask[:, None]

    def compute_chunk(query_indices: tf.Tensor) -> tf.Tensor:
        query_sequence_ids = tf.gather(sequence_ids, query_indices[:, None], axis=2)
        bias = compute_mask_bias(query_sequence_ids, sequence_ids[:, :, None], layout.dtype)
        chunk_seed = None if seed is None else seed + tf.cast(query_indices[0], seed.dtype)
        queries = tf.gather(query, query_indices, axis=2)
        return compute_attention(queries, key, value, bias, dropout_rate, chunk_seed)[0]

    chunks = tf.map_fn(
        compute_chunk,
        _partition_queries(layout.row_length, _MAX_QUERY_CHUNK_SIZE),
        fn_output_signature=query.dtype,
        parallel_iterations=1,
    )
    return _concatenate_blocks(tf.transpose(chunks, [1, 2, 0, 3, 4]), layout)


def _partition_queries(row_length: tf.Tensor | int, max_block_size: int) -> tf.Tensor:
    """Splits `row_length` indices into `[blocks, block_size]`, padded with the last index."""
    block_count = (row_length - 1) // max_block_size + 1
    block_size = (row_length - 1) // block_count + 1
    indices = tf.minimum(tf.range(block_count * block_size), row_length - 1)
    return tf.reshape(indices, [block_count, block_size])


def _concatenate_blocks(blocks: tf.Tensor, layout: PaddedLayout) -> tf.Tensor:
    """Merges the axes 2 and 3 of `blocks`, `[rows, heads, blocks, block_size, head_size]`."""
    padded_length = tf.shape(blocks)[2] * tf.shape(blocks)[3]
    shape = [layout.row_count, blocks.shape[1], padded_length, blocks.shape[4]]
    return tf.reshape(blocks, shape)[:, :, : layout.row_length]
