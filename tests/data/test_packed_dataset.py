import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from keras_bert.data.packed_dataset import IGNORED, PackedBatchSampler, TokenizedDataset


def create_dataset(lengths, targets=None, **kwargs):
    """The token ids of an item equal its index, and so does its default target."""
    lengths = np.array(lengths).reshape(len(lengths), -1)
    indices = np.arange(len(lengths), dtype=np.int32)
    ids = np.repeat(indices, lengths.sum(1))
    return TokenizedDataset(
        ids, ids * 0, lengths, indices if targets is None else targets, **kwargs
    )


@settings(max_examples=15)
@given(st.lists(st.integers(2, 24), min_size=1, max_size=50), st.sampled_from([1, 2, 4]))
def test_sampler_epoch_has_each_item_once(lengths, shard_count):
    sampler, items = PackedBatchSampler(create_dataset(lengths), 8, shard_count), []
    for step, shard in np.ndindex(sampler.steps_per_epoch, shard_count):
        batch = sampler.get_batch(step, shard)
        for index in np.flatnonzero(batch["target_weights"]):
            ids = batch["input_word_ids"][batch["input_mask"] == index + 1]
            items.append((batch["targets"][index], ids.tolist()))
    assert sorted(items) == [(index, [index] * length) for index, length in enumerate(lengths)]


@pytest.mark.parametrize("shard_count", [1, 2])
def test_outliers_enlarge_only_their_own_steps(shard_count):
    lengths = [200, 150, *np.random.default_rng(0).integers(4, 17, 798)]
    sampler = PackedBatchSampler(create_dataset(lengths), 8, shard_count, allow_second_shape=True)
    row_lengths, actual_lengths = [], {}
    for step in range(sampler.steps_per_epoch):
        batches = [sampler.get_batch(step, shard) for shard in range(shard_count)]
        [(_, row_length)] = {batch["input_mask"].shape for batch in batches}
        row_lengths.append(row_length)
        for batch in batches:
            for index, item in enumerate(batch["targets"], 1):
                actual_lengths[item] = np.sum(batch["input_mask"] == index)
    assert actual_lengths == dict(enumerate(lengths))
    assert sum(row_length > 24 for row_length in row_lengths) == 2


def test_sampler_densifies_sparse_targets():
    targets = sparse.csr_array(np.eye(3, dtype=np.float32))
    batch = PackedBatchSampler(create_dataset([4, 3, 2], targets), 4).get_batch(0)
    np.testing.assert_array_equal(batch["targets"], np.eye(4, 3))


def test_sampler_weights_only_tokens_with_target():
    targets, weights = np.array([IGNORED, 5, 0, IGNORED, 6], np.int32), np.arange(5.0)
    dataset = create_dataset([3, 2], targets, per_token=True, weights=weights)
    batch = PackedBatchSampler(dataset, 2).get_batch(0)
    assert batch["targets"][:5].tolist() == [0, 5, 0, 0, 6]
    assert batch["target_weights"].tolist() == [0, 1, 2, 0, 4, 0, 0, 0]


def test_sampler_aligns_features_with_sequences():
    dataset = create_dataset([[2, 0], [3, 2]], features={"size": np.array([2, 0, 3, 2])})
    batch = PackedBatchSampler(dataset, 2).get_batch(0)
    assert batch["size"].tolist() == [np.sum(batch["input_mask"] == i) for i in range(1, 5)]
