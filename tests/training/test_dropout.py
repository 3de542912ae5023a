"""The dropout generator that the compiled train step uses."""

import numpy as np
import pytest
import tensorflow as tf

from keras_bert.layers.dropout import dropout, split_seed

SHAPE, RATE = (512, 512), 0.25


@pytest.fixture(scope="module")
def outputs():
    """Dropout of ones, for related seeds: a parent, its neighbours and its descendants."""

    @tf.function(jit_compile=True, autograph=False)
    def apply_dropout(parents):
        seeds = [*tf.unstack(parents), *split_seed(parents[0], 2)]
        seeds += split_seed(seeds[-1], 2)
        return tf.stack([dropout(tf.ones(SHAPE), RATE, seed) for seed in seeds])

    return apply_dropout(tf.constant([[0, 0], [0, 1], [1, 0]], tf.uint32)).numpy()


def test_hash_dropout_drops_rate_and_rescales(outputs):
    np.testing.assert_allclose(np.unique(outputs), [0, 1 / (1 - RATE)])
    np.testing.assert_allclose((outputs == 0).mean(axis=(1, 2)), RATE, atol=0.004)


def test_hash_dropout_masks_are_uncorrelated(outputs):
    shifted = [np.roll(outputs[0], 1, axis) for axis in (0, 1)]
    correlations = np.corrcoef([mask.ravel() for mask in (*outputs, *shifted)])
    np.testing.assert_allclose(correlations, np.eye(len(correlations)), atol=0.01)
