import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
import transformers

import keras_bert
from keras_bert import Encoder, InputError, Tokenizer
from keras_bert.models.families import PRETRAINABLE_TYPES
from tests import tiny
from tests.models import references

FORMAT_V1 = Path(__file__).parents[1] / "compatibility/format_v1"
INPUTS = {"input_word_ids": references.TOKEN_IDS, "input_mask": references.MASK}
IS_TOKEN = references.MASK == 1


def run_reference(directory, **kwargs):
    token_ids, mask = torch.tensor(references.TOKEN_IDS).long(), torch.tensor(references.MASK)
    with torch.no_grad():
        return references.load_reference(directory)(token_ids, attention_mask=mask, **kwargs)


def create_text_model(directory, pool):
    text = keras.Input((), dtype="string")
    outputs = Encoder.from_pretrained(directory)(Tokenizer.from_pretrained(directory)(text))
    return keras.Model(text, pool(outputs))


def test_encoder_outputs_equal_transformers_on_pairs(get_model_directory):
    directory, pairs = get_model_directory("embed"), [*tiny.TEXTS[1:], "fig"]
    _, expected = tiny.run_reference(directory, transformers.BertModel, tiny.TEXTS, pairs)
    inputs = Tokenizer.from_pretrained(directory)(tiny.TEXTS, pairs)
    actual = Encoder.from_pretrained(directory)(inputs)
    np.testing.assert_allclose(actual["pooled_output"], expected.pooler_output, atol=2e-5)
    np.testing.assert_allclose(actual["sequence_output"], expected.last_hidden_state, atol=2e-5)


@pytest.mark.parametrize("model_type", ["bert", "albert", "mpnet", "modernbert"])
@pytest.mark.parametrize("name", ["hidden_states", "attentions"])
def test_encoder_layer_outputs_equal_transformers(get_family_directory, model_type, name):
    directory, arguments = get_family_directory(model_type), {f"output_{name}": True}
    actual = np.stack(Encoder.from_pretrained(directory)(INPUTS, **arguments)[name])
    expected = np.stack(run_reference(directory, **arguments)[name])
    if name == "attentions":  # Move the query axis next to the row axis.
        actual, expected = actual.swapaxes(2, 3), expected.swapaxes(2, 3)
    np.testing.assert_allclose(actual[:, IS_TOKEN], expected[:, IS_TOKEN], atol=5e-5)


@pytest.mark.parametrize("model_type", ["bert", "mpnet", "modernbert"])
@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16", "bfloat16", "float64"])
def test_encoder_follows_dtype_policy(get_family_directory, model_type, policy):
    directory = get_family_directory(model_type)
    encoder = Encoder.from_pretrained(directory, dtype=policy)
    actual = encoder(INPUTS)["sequence_output"]
    assert actual.dtype.name == policy.removeprefix("mixed_")
    errors = np.asarray(actual, np.float32) - run_reference(directory)[0].numpy()
    assert np.abs(errors[IS_TOKEN]).mean() < 0.03


def test_encoder_trains_inside_custom_model(get_model_directory):
    dense = keras.layers.Dense(1)
    model = create_text_model(get_model_directory("embed"), lambda o: dense(o["pooled_output"]))
    model.compile("adam", "mse")
    [table] = [weight for weight in model.weights if weight.name == "word_embeddings"]
    initial_table = table.numpy()
    model.fit(np.array(tiny.TEXTS, object), np.arange(4.0), verbose=0)
    assert (table.numpy() != initial_table).any()


def test_encoder_mask_excludes_padding_from_keras_pooling(get_model_directory):
    directory, pooling = get_model_directory("embed"), keras.layers.GlobalAveragePooling1D()
    model = create_text_model(directory, lambda outputs: pooling(outputs["sequence_output"]))
    expected = tiny.compute_mean_vectors(directory, tiny.TEXTS)
    np.testing.assert_allclose(model(tf.constant(tiny.TEXTS)), expected, atol=2e-5)
    predicted = model.predict(np.array(tiny.TEXTS, object), verbose=0)
    np.testing.assert_allclose(predicted, expected, atol=2e-5)


@pytest.mark.parametrize("model_type", ["bert", "distilbert"])
@pytest.mark.parametrize(
    ("name", "value"), [("input_type_ids", 5), ("input_word_ids", 999), ("position_ids", -1)]
)
def test_encoder_refuses_id_out_of_range(get_family_directory, model_type, name, value):
    encoder = Encoder.from_pretrained(get_family_directory(model_type))
    with pytest.raises(ValueError, match=f"{name} must be between 0 and .*received {value}"):
        encoder(INPUTS | {name: np.full_like(references.MASK, value)})


@pytest.mark.parametrize("model_type", ["bert", "roberta", "mpnet", "electra", "modernbert"])
def test_save_pretrained_keeps_every_output_in_transformers(
    get_family_directory, tmp_path, model_type
):
    """This includes RoBERTa's and MPNet's pooler, which their classifiers don't use."""
    directory = get_family_directory(model_type)
    Encoder.from_pretrained(directory).save_pretrained(tmp_path)
    actual, expected = run_reference(tmp_path), run_reference(directory)
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name])


@pytest.mark.parametrize("model_type", PRETRAINABLE_TYPES)
def test_new_encoder_opens_in_transformers(tmp_path, model_type):
    config = keras_bert.EncoderConfig.of_size("tiny", len(references.VOCABULARY), model_type)
    encoder = Encoder(config)
    encoder.save_pretrained(tmp_path, Tokenizer(references.VOCABULARY))
    actual, expected = encoder(INPUTS)["sequence_output"].numpy(), run_reference(tmp_path)[0]
    np.testing.assert_allclose(actual[IS_TOKEN], expected[IS_TOKEN], atol=2e-5)


def test_save_pretrained_requires_tokenizer_for_new_encoder(tmp_path):
    with pytest.raises(InputError, match="pass `tokenizer`"):
        Encoder(keras_bert.EncoderConfig(**tiny.SHAPE)).save_pretrained(tmp_path)


@pytest.mark.parametrize("name", ["model", "embedder"])
def test_format_v1_keras_file_keeps_weights_when_saved_again(tmp_path, name):
    """`embedder` is an ALBERT, whose embedding projection was renamed too."""
    keras.saving.load_model(FORMAT_V1 / f"{name}.keras").save(tmp_path / "model.keras")
    actual = keras.saving.load_model(tmp_path / "model.keras").get_weights()
    for pair in zip(actual, keras_bert.load(FORMAT_V1 / name).get_weights(), strict=True):
        np.testing.assert_array_equal(*pair)


def test_load_weights_reads_format_v1_into_new_model(tmp_path):
    shutil.unpack_archive(FORMAT_V1 / "model.keras", tmp_path, "zip")
    task = keras_bert.load(FORMAT_V1 / "model")
    expected = task.get_weights()
    task.set_weights([np.zeros_like(value) for value in expected])
    task.load_weights(tmp_path / "model.weights.h5")
    for pair in zip(task.get_weights(), expected, strict=True):
        np.testing.assert_array_equal(*pair)


@pytest.mark.parametrize(("model_type", "has_pooler"), [("bert", True), ("roberta", False)])
def test_embedder_trains_the_weights_of_format_v1(get_family_directory, model_type, has_pooler):
    """A training checkpoint lists them by index, and had no entry for RoBERTa's pooler."""
    task = keras_bert.load(get_family_directory(model_type), "embed")
    assert task.encoder.pooler.trainable is has_pooler
