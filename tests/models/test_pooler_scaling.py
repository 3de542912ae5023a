import numpy as np
import pytest
import tensorflow as tf

import keras_bert
from tests import tiny


def compute_pooler_scale(task):
    """Returns the root mean square of the pooler's output before its activation."""
    outputs = task.encoder(task.tokenizer(tf.constant(tiny.TEXTS)))["pooled_output"]
    return np.sqrt(np.mean(np.square(np.arctanh(outputs))))


@pytest.fixture(scope="module")
def small_pooler_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("small_pooler")
    return tiny.write_model(directory, perturb_weights=False, initializer_range=0.005)


def test_new_head_gets_a_pooler_of_the_target_scale(small_pooler_model):
    assert compute_pooler_scale(keras_bert.load(small_pooler_model, "embed")) < 0.05
    task = keras_bert.Classifier.from_pretrained(small_pooler_model, labels=["a", "b"])
    assert 0.7 < compute_pooler_scale(task) < 1.3


def test_stored_head_keeps_its_small_pooler(small_pooler_model, tmp_path):
    task = keras_bert.Classifier.from_pretrained(small_pooler_model, labels=["a", "b"])
    expected = task.encoder.pooler.kernel.assign(task.encoder.pooler.kernel / 100).numpy()
    task.save_pretrained(tmp_path)
    loaded = keras_bert.Classifier.from_pretrained(tmp_path)
    np.testing.assert_array_equal(loaded.encoder.pooler.kernel, expected)
