"""Layers with their own head counts, widths and scorers."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import keras_bert
from keras_bert import Encoder, export
from keras_bert.layers.attention_scorers import DotProductScorer
from keras_bert.layers.named_weights import get_named_weights
from keras_bert.models import conversion
from tests import tiny
from tests.models import references

INPUTS = {"input_word_ids": tf.constant(np.random.default_rng(0).integers(5, 90, (2, 11)))}


# Each layer's heads and width. Only ModernBERT has a third layer.
SHAPES = {
    "narrow": ([(0, 2, 3), (1,), (0, 1, 2, 3)], [8, 16, 48]),
    "last_removed": ([(1, 3), (), (2,)], [0, 0, 8]),
    "first_removed": ([(), (0, 3), ()], [16, 0, 0]),
}


def create_narrow_encoder(encoder, shape="narrow"):
    """Returns a copy without some heads and neurons, and zeroes their outputs in `encoder`."""
    config = encoder.config
    heads, sizes = (values[: config.num_hidden_layers] for values in SHAPES[shape])
    fields = {"layer_head_indices": heads, "layer_intermediate_sizes": sizes}
    narrow = Encoder(dataclasses.replace(config, **fields))
    targets = {weight.name: weight.variable for weight in get_named_weights(narrow)}
    for source in get_named_weights(encoder):
        value, target = source.get_value(), targets.get(source.name)
        if target is None or value.shape != target.shape:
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
        if target is not None:
            target.assign(value)
    return narrow


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("model_type", ["bert", "mpnet", "modernbert"])
def test_narrow_layers_equal_zeroed_layers(get_family_directory, model_type, shape):
    encoder = Encoder.from_pretrained(get_family_directory(model_type))
    narrow, expected = create_narrow_encoder(encoder, shape), encoder(INPUTS)["sequence_output"]
    for skip_padding in (False, True):
        actual = narrow(INPUTS, skip_padding=skip_padding)["sequence_output"]
        np.testing.assert_allclose(actual, expected, atol=5e-5)
    actual = narrow(INPUTS | {"cls_indices": tf.constant([0, 11])}, cls_only=True)["cls_output"]
    np.testing.assert_allclose(actual, expected[:, 0], atol=5e-5)

    attentions = (
        model(INPUTS, output_attentions=True)["attentions"] for model in (narrow, encoder)
    )
    for heads, actual, expected in zip(SHAPES[shape][0], *attentions, strict=False):
        is_kept = np.isin(np.arange(4), heads)[:, None, None]
        np.testing.assert_allclose(actual, expected * is_kept, atol=5e-5)


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "mpnet", "modernbert"])
def test_narrow_layers_open_in_transformers_and_stay_narrow(
    get_family_directory, model_type, tmp_path
):
    task = keras_bert.load(get_family_directory(model_type), "embed")
    narrow = create_narrow_encoder(task.encoder, "first_removed")
    narrow.save_pretrained(tmp_path, task.tokenizer)
    expected = narrow(INPUTS)["sequence_output"]
    outputs = references.load_reference(tmp_path)(torch.tensor(INPUTS["input_word_ids"].numpy()))
    np.testing.assert_allclose(outputs.last_hidden_state.detach(), expected, atol=5e-5)
    reloaded = Encoder.from_pretrained(tmp_path)
    assert reloaded.config == narrow.config
    np.testing.assert_array_equal(reloaded(INPUTS)["sequence_output"], expected)


@pytest.mark.parametrize("change", ["weights", "layer_count"])
def test_shapes_are_ignored_once_transformers_changes_model(get_family_directory, change, tmp_path):
    task = keras_bert.load(get_family_directory("bert"), "embed")
    create_narrow_encoder(task.encoder).save_pretrained(tmp_path, task.tokenizer)
    model = references.load_reference(tmp_path)
    if change == "weights":
        tiny.add_weight_noise(model)
    else:
        model.encoder.layer, model.config.num_hidden_layers = model.encoder.layer[1:], 1
    model.save_pretrained(tmp_path)
    expected = model(torch.tensor(INPUTS["input_word_ids"].numpy())).last_hidden_state.detach()
    actual = Encoder.from_pretrained(tmp_path)(INPUTS)["sequence_output"]
    np.testing.assert_allclose(actual, expected, atol=5e-5)


@pytest.mark.parametrize("lora_rank", [None, 2])
@pytest.mark.parametrize("model_type", ["bert", "modernbert"])
def test_every_trainable_layer_weight_has_gradient(get_family_directory, model_type, lora_rank):
    encoder = Encoder.from_pretrained(get_family_directory(model_type))
    narrow = create_narrow_encoder(encoder, "first_removed")
    if lora_rank:
        narrow.enable_lora(lora_rank)
    with tf.GradientTape() as tape:
        outputs = narrow(INPUTS, training=True)["sequence_output"]
    gradients = tape.gradient(outputs, narrow.layer_stack.trainable_weights)
    assert gradients and all(gradient is not None for gradient in gradients)


def test_narrow_layers_survive_keras_file_and_export(get_family_directory, tmp_path):
    task = keras_bert.load(get_family_directory("bert", "classifier"))
    encoder = create_narrow_encoder(task.encoder, "last_removed")
    narrow_task = keras_bert.Classifier.from_checkpoint(task.to_checkpoint(), encoder=encoder)
    narrow_task.save(tmp_path / "narrow.keras")
    narrow_task = keras.saving.load_model(tmp_path / "narrow.keras")
    # With exit heads each layer is converted separately, so one artifact has no kernel.
    narrow_task.early_exit.set_heads(np.zeros((1, 64, 3)), np.zeros((1, 3)), np.ones(1))
    directory = export.save(narrow_task, tmp_path / "export")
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
        ("layer_head_indices", [[], []]),
        ("layer_intermediate_sizes", [8, 4000]),
    ],
)
def test_config_refuses_invalid_layer_shapes(name, values):
    with pytest.raises(keras_bert.InputError, match=name):
        keras_bert.EncoderConfig(num_hidden_layers=2, **{name: values})


def test_selected_layers_keep_their_shapes(get_family_directory, tmp_path):
    task = keras_bert.load(get_family_directory("modernbert"), "embed")
    create_narrow_encoder(task.encoder, "last_removed").save_pretrained(tmp_path, task.tokenizer)
    checkpoint = conversion.select_layers(conversion.read_checkpoint(tmp_path), 2)
    config = conversion.build_encoder(checkpoint).config
    assert (config.layer_head_indices, config.layer_intermediate_sizes) == (((1, 3), (2,)), (0, 8))
