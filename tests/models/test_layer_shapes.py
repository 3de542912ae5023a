"""Layers with their own head counts, widths and scorers."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert
from keras_bert import Encoder, export
from keras_bert.layers.attention_scorers import DotProductScorer
from keras_bert.layers.named_weights import get_named_weights
from tests import tiny

INPUTS = {"input_word_ids": tf.constant(np.random.default_rng(0).integers(5, 90, (2, 11)))}


def create_narrow_encoder(encoder):
    """Returns a copy without some heads and neurons, and zeroes their outputs in `encoder`."""
    config = encoder.config
    layer_indices = range(config.num_hidden_layers)
    heads = [(1,) if index % 2 else (0, 2, 3) for index in layer_indices]
    sizes = [8 + 8 * (index % 2) for index in layer_indices]
    fields = {"layer_head_indices": heads, "layer_intermediate_sizes": sizes}
    narrow = Encoder(dataclasses.replace(config, **fields))
    for source, target in zip(*map(get_named_weights, (encoder, narrow)), strict=True):
        value = source.get_value()
        if value.shape != target.variable.shape:
            index = int(source.name.split("/")[1].removeprefix("layer_"))
            kept, size = np.arange(sizes[index]), config.intermediate_size
            if "attention" in source.name:
                size = config.hidden_size
                kept = np.arange(size).reshape(-1, config.head_size)[list(heads[index])].ravel()
            if source.name.endswith(("projection/kernel", "output_dense/kernel")):
                source.variable.assign(value * np.isin(np.arange(size), kept)[:, None])
                value = value[kept]
            else:
                value = value[..., np.isin(np.arange(value.shape[-1]) % size, kept)]
        target.variable.assign(value)
    return narrow


@pytest.mark.parametrize("skip_padding", [False, True])
@pytest.mark.parametrize("model_type", ["bert", "mpnet", "modernbert"])
def test_narrow_layers_equal_zeroed_layers(get_family_directory, model_type, skip_padding):
    encoder = Encoder.from_pretrained(get_family_directory(model_type))
    actual = create_narrow_encoder(encoder)(INPUTS, skip_padding=skip_padding)["sequence_output"]
    np.testing.assert_allclose(actual, encoder(INPUTS)["sequence_output"], atol=5e-5)


def test_narrow_layers_survive_keras_file_and_export(get_model_directory, tmp_path):
    task = keras_bert.load(get_model_directory("embed"))
    narrow_task = keras_bert.Embedder(task.tokenizer, create_narrow_encoder(task.encoder))
    narrow_task.save(tmp_path / "narrow.keras")
    directory = export.save(keras.saving.load_model(tmp_path / "narrow.keras"), tmp_path / "export")
    for runtime in ("onnx", "litert"):
        tiny.assert_same(export.load(directory, runtime).infer(tiny.TEXTS), task.infer(tiny.TEXTS))


def test_scorer_adds_term_that_depends_on_content(get_family_directory):
    class DoublingScorer(DotProductScorer):
        adds_bias = True

        def add_bias(self, mask_bias, query, key, context):
            return mask_bias + tf.matmul(query, key, transpose_b=True) * query.shape[-1] ** -0.5

    encoder = Encoder.from_pretrained(get_family_directory("bert"))
    squares = encoder(INPUTS, output_attentions=True)["attentions"][0].numpy() ** 2
    encoder.layer_stack.blocks[0].attention.scorer = DoublingScorer()
    actual = encoder(INPUTS, output_attentions=True)["attentions"][0]
    np.testing.assert_allclose(actual, squares / squares.sum(-1, keepdims=True), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("layer_head_indices", [[0]]),
        ("layer_head_indices", [[0], [12]]),
        ("layer_head_indices", [[0], [1, 1]]),
        ("layer_intermediate_sizes", [8, 4000]),
    ],
)
def test_config_refuses_invalid_layer_shapes(name, values):
    with pytest.raises(keras_bert.InputError, match=name):
        keras_bert.EncoderConfig(num_hidden_layers=2, **{name: values})
