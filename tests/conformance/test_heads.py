"""Every family with every head, against transformers on tiny random weights."""

from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
import torch

from keras_bert.models import conversion
from keras_bert.models.config import DROPOUT_FIELDS
from keras_bert.models.families import FAMILIES
from tests.models import references

pytestmark = [
    pytest.mark.parametrize("model_type", references.MODEL_TYPES),
    pytest.mark.parametrize("head_name", references.ARCHITECTURES),
]


@pytest.fixture
def directory(get_family_directory, model_type, head_name):
    return get_family_directory(model_type, head_name)


def test_logits_equal_transformers_before_and_after_saving(directory, head_name, tmp_path):
    references.assert_round_trip(directory, head_name, tmp_path / "saved")


def test_has_layer_identifies_only_the_stored_head(directory, head_name):
    checkpoint = conversion.read_checkpoint(directory)
    stored_heads = [h for h in references.ARCHITECTURES if conversion.has_layer(checkpoint, h)]
    assert stored_heads == [head_name]


def test_gradients_equal_transformers(directory, head_name):
    reference = references.load_reference(directory, head_name)
    references.compute_reference_logits(reference, head_name).sin().sum().backward()
    model = references.Model.load(directory, head_name)
    variables = [*model.encoder.weights, *model.head.weights]
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.sin(model.compute_logits()))
    gradients = tape.gradient(loss, [variable.value for variable in variables])
    # A checkpoint of the gradients has the keys and the layout of transformers.
    for variable, gradient in zip(variables, gradients, strict=True):
        variable.assign(tf.zeros_like(variable) if gradient is None else gradient)
    actual = model.create_checkpoint().weights
    for key, parameter in reference.named_parameters(remove_duplicate=False):
        if ".decoder." in key or key.endswith(
            ("decoder.weight", "projector.weight", "head.weight")
        ):
            continue  # It is tied to a parameter that has another key.
        expected = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        tolerance = 1e-4 * max(1, float(expected.abs().max()))
        if key.endswith(("word_embeddings.weight", "tok_embeddings.weight")):
            expected[1] = torch.tensor(actual[key][1])  # PyTorch has no gradient for padding.
        np.testing.assert_allclose(actual[key], expected, atol=tolerance, err_msg=key)


def test_dropout_rates_equal_transformers(model_type, head_name, tmp_path):
    keys = FAMILIES[model_type].config_keys
    rates = {keys[name]: 0.05 * n for n, name in enumerate(DROPOUT_FIELDS, 1) if name in keys}
    directory = references.write_model(tmp_path, model_type, head_name, **rates)
    expected, actual = [], []

    def record_rate(rates):
        return lambda values, p, *args, **kwargs: rates.append(p) or values

    reference = references.load_reference(directory, head_name).train()
    with mock.patch("torch.nn.functional.dropout", record_rate(expected)):
        references.compute_reference_logits(reference, head_name)
    with mock.patch.object(tf.nn.experimental, "stateless_dropout", record_rate(actual)):
        references.Model.load(directory, head_name).compute_logits(seed=tf.constant([1, 2]))
    assert actual == [rate for rate in expected if rate]
    assert actual
