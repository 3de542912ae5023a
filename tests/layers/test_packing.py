import numpy as np
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_bert.layers import packing
from keras_bert.tokenizers.sequences import Sequences

LENGTHS = st.lists(st.integers(1, 20), min_size=1, max_size=30)


def create_sequences(lengths):
    token_ids = tf.range(1, sum(lengths) + 1)
    return Sequences(token_ids, 0 * token_ids, tf.constant(lengths))


def pack_lengths(lengths):
    return {
        name: values.numpy() for name, values in packing.pack(create_sequences(lengths)).items()
    }


@settings(max_examples=20)
@given(LENGTHS)
def test_pack_token_indices_restore_original_order(lengths):
    batch = pack_lengths(lengths)
    token_ids = batch["input_word_ids"].ravel()[batch["token_indices"]]
    assert token_ids.tolist() == list(range(1, sum(lengths) + 1))


@settings(max_examples=20)
@given(LENGTHS)
def test_pack_puts_each_sequence_in_one_row(lengths):
    batch = pack_lengths(lengths)
    for sequence_id, length in enumerate(lengths, 1):
        is_member = batch["input_mask"] == sequence_id
        assert batch["position_ids"][is_member].tolist() == list(range(length))
        assert is_member.any(axis=1).sum() == 1


@settings(max_examples=20)
@given(LENGTHS)
def test_pack_leaves_at_most_one_row_half_empty(lengths):
    row_sizes = (pack_lengths(lengths)["input_mask"] > 0).sum(axis=1)
    assert (row_sizes <= max(lengths) // 2).sum() <= 1


def test_map_micro_batches_keeps_features_with_their_sequences():
    lengths, token_counts = [400, 300, 700, 5, 900, 800], []

    def compute(sequences, features):
        token_counts.append(len(sequences.ids))
        return tf.stack([tf.cast(sequences.lengths, tf.float32), features["index"]], 1)

    features = {"index": tf.range(6.0)}
    actual = packing.map_micro_batches(compute, create_sequences(lengths), features)
    np.testing.assert_array_equal(actual, np.transpose([lengths, range(6)]))
    assert max(token_counts) < 2 * packing.TOKENS_PER_MICRO_BATCH
