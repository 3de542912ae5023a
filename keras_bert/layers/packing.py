"""Packs several sequences into each row, so that the encoder computes little padding.

First fit runs in the graph, as TF Serving requires, and also lays out the training batches. It is
40 or more times slower than host code, so the runtimes assign rows in Python: `cpu_executor` to
balance its workers, and `xla` to fill static shapes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from keras_bert.tokenizers.sequences import Sequences
from keras_bert.utils import segment_ops

Batch = dict[str, tf.Tensor]

# Large enough for matrix products to reach full speed, and small enough for a CPU cache.
TOKENS_PER_MICRO_BATCH = 1024


def assign_first_fit_offsets(lengths: tf.Tensor, row_length: tf.Tensor | int) -> tf.Tensor:
    """Assigns each sequence to the first row that has capacity for it.

    Args:
        lengths: `int32[sequences]`, each at most `row_length`.
        row_length: The capacity of a row, in tokens.

    Returns:
        `int32[sequences]`, each sequence's `row * row_length + column`.
    """
    indices = tf.range(tf.size(lengths))

    def assign_offset(
        index: tf.Tensor, row_sizes: tf.Tensor, offsets: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        length = tf.gather(lengths, index)
        row = tf.argmax(tf.cast(row_sizes + length <= row_length, tf.int32), output_type=tf.int32)
        offset = row * row_length + tf.gather(row_sizes, row)
        row_sizes = tf.where(indices == row, row_sizes + length, row_sizes)
        return index + 1, row_sizes, tf.where(indices == index, offset, offsets)

    initial_state = (0, tf.zeros_like(lengths), tf.zeros_like(lengths))
    *_, offsets = tf.while_loop(lambda i, *_: i < tf.size(lengths), assign_offset, initial_state)
    return offsets


def pack(sequences: Sequences, row_length: tf.Tensor | int | None = None) -> Batch:
    """Packs `sequences` into rows by first fit.

    Args:
        sequences: The token ids, token types and lengths.
        row_length: The length of each row. Defaults to that of the longest sequence.

    Returns:
        The inputs of `Encoder`, in which `input_mask` numbers the sequences from 1. Two further
        entries index the flattened rows: `cls_indices` has each sequence's first token, and
        `token_indices` has every token in its original order.
    """
    if row_length is None:
        row_length = tf.maximum(tf.reduce_max(sequences.lengths), 1)
    cls_indices = assign_first_fit_offsets(sequences.lengths, row_length)
    sequence_ids, positions = segment_ops.compute_segment_ids_and_positions(sequences.lengths)
    token_indices = tf.gather(cls_indices, sequence_ids) + positions
    row_count = tf.maximum(tf.reduce_max(cls_indices), -1) // row_length + 1

    def scatter_tokens(values: tf.Tensor) -> tf.Tensor:
        scattered = tf.math.unsorted_segment_sum(values, token_indices, row_count * row_length)
        return tf.reshape(scattered, [row_count, row_length])

    return {
        "input_word_ids": scatter_tokens(sequences.ids),
        "input_type_ids": scatter_tokens(sequences.types),
        "input_mask": scatter_tokens(sequence_ids + 1),
        "position_ids": scatter_tokens(positions),
        "cls_indices": cls_indices,
        "token_indices": token_indices,
    }


def concatenate_sequences(sequences: Sequences) -> Batch:
    """Returns the result of `pack` for a single row that holds all `sequences` without padding."""
    sequence_ids, positions = segment_ops.compute_segment_ids_and_positions(sequences.lengths)
    return {
        "input_word_ids": sequences.ids[None],
        "input_type_ids": sequences.types[None],
        "input_mask": sequence_ids[None] + 1,
        "position_ids": positions[None],
        "cls_indices": segment_ops.compute_offsets(sequences.lengths),
        "token_indices": tf.range(tf.size(sequence_ids)),
    }


def map_micro_batches(
    compute: Callable[..., tf.Tensor | Batch],
    sequences: Sequences,
    features: Batch | None = None,
    output_names: Sequence[str] = (),
    token_count: int = TOKENS_PER_MICRO_BATCH,
) -> tf.Tensor | Batch:
    """Applies `compute` to a bounded number of tokens at a time, which bounds memory.

    Args:
        compute: Maps consecutive sequences to a float32 matrix with a static column count.
        sequences: Any number of sequences.
        features: Tensors with one row per sequence. If given, `compute` gets a dict of the
            micro-batch's rows as its second argument.
        output_names: If given, `compute` and this function return a dict of matrices by these.
        token_count: The preferred size of a micro-batch.

    Returns:
        The concatenated rows of the results.
    """
    sequence_count = tf.size(sequences.lengths)
    bounds = tf.pad(tf.cumsum(sequences.lengths), [[1, 0]])
    # An export's loader finds this constant by name, and replaces it to suit the device.
    token_budget = tf.constant(token_count, name="tokens_per_micro_batch")
    # Equal sizes avoid a small, inefficient last micro-batch.
    target_size = bounds[-1] // tf.maximum(bounds[-1] // token_budget, 1) + 1

    def compute_rows(start: tf.Tensor, stop: tf.Tensor) -> tf.Tensor | Batch:
        tokens = slice(bounds[start], bounds[stop])
        micro_batch = Sequences(
            sequences.ids[tokens], sequences.types[tokens], sequences.lengths[start:stop]
        )
        if features is None:
            return compute(micro_batch)
        return compute(micro_batch, {name: rows[start:stop] for name, rows in features.items()})

    column_counts = {}

    def run_micro_batch(start: tf.Tensor, results: dict[str, tf.TensorArray]) -> tuple[Any, ...]:
        stop = tf.reduce_sum(tf.cast(bounds[:-1] < bounds[start] + target_size, tf.int32))
        outputs = compute_rows(start, stop)
        outputs = outputs if output_names else {"": outputs}
        column_counts.update({name: rows.shape[1] for name, rows in outputs.items()})
        return stop, {name: x.write(x.size(), outputs[name]) for name, x in results.items()}

    empty = {
        name: tf.TensorArray(tf.float32, size=0, dynamic_size=True, infer_shape=False)
        for name in output_names or [""]
    }
    _, results = tf.while_loop(
        lambda start, _: start < sequence_count, run_micro_batch, (0, empty), parallel_iterations=1
    )
    matrices = {}
    for name, array in results.items():
        # The empty matrix defines the column count when there are no sequences.
        rows = array.write(array.size(), tf.zeros([0, column_counts[name]])).concat()
        matrices[name] = tf.ensure_shape(rows, [None, column_counts[name]])
    return matrices if output_names else matrices[""]
