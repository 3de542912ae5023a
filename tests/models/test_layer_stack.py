import numpy as np
import pytest
import tensorflow as tf
import torch

from keras_bert import Encoder
from keras_bert.layers import packing
from keras_bert.layers.named_weights import get_named_weights
from keras_bert.tokenizers.sequences import Sequences
from tests.models import references

pytestmark = pytest.mark.parametrize("model_type", ["bert", "albert", "mpnet", "modernbert"])

LENGTHS = [4, 23, 1, 9, 12]
OFFSETS = np.cumsum(LENGTHS) - LENGTHS
TOKEN_IDS = np.random.default_rng(0).integers(5, 90, sum(LENGTHS), np.int32)
SEQUENCES = Sequences(*map(tf.constant, (TOKEN_IDS, 0 * TOKEN_IDS, LENGTHS)))


@pytest.fixture
def encoder(get_family_directory, model_type):
    return Encoder.from_pretrained(get_family_directory(model_type))


@pytest.fixture
def expected(get_family_directory, model_type):
    """The `[tokens, hidden_size]` outputs of transformers, which gets each text alone."""
    model = references.load_reference(get_family_directory(model_type))
    with torch.no_grad():
        texts = torch.tensor(TOKEN_IDS).long().split(LENGTHS)
        return np.concatenate([model(text[None])[0][0] for text in texts])


def trace_with_dynamic_shapes(function, batch):
    specs = {name: tf.TensorSpec([None] * len(v.shape), v.dtype) for name, v in batch.items()}
    return tf.function(function, [specs], autograph=False).get_concrete_function()


@pytest.mark.parametrize("is_traced", [False, True])
def test_packed_texts_equal_separate_texts(encoder, expected, is_traced):
    """With dynamic shapes, ModernBERT uses the kernels for long rows."""

    def encode(batch):
        return encoder(batch, skip_padding=is_traced)["sequence_output"]

    batch = packing.pack(SEQUENCES)
    outputs = (trace_with_dynamic_shapes(encode, batch) if is_traced else encode)(batch).numpy()
    actual = outputs.reshape(-1, outputs.shape[-1])[batch["token_indices"]]
    np.testing.assert_allclose(actual, expected, atol=5e-5)


@pytest.mark.parametrize("skip_padding", [False, True])
def test_cls_only_equals_first_tokens(encoder, expected, skip_padding):
    actual = encoder(packing.pack(SEQUENCES), skip_padding=skip_padding, cls_only=True)
    np.testing.assert_allclose(actual["cls_output"], expected[OFFSETS], atol=5e-5)


@pytest.mark.parametrize("cls_only", [False, True])
def test_single_row_equals_separate_texts(encoder, expected, cls_only):
    stack, row_length = encoder.layer_stack, sum(LENGTHS) + 3
    embeddings, _ = encoder.embed(packing.concatenate_sequences(SEQUENCES))
    inputs = stack.get_row_spec(cls_only).create_inputs(LENGTHS, row_length)
    context = stack.create_row_context(inputs, fused_layer_norm=True)
    actual = stack(tf.pad(embeddings, [[0, 3], [0, 0]]), context=context)[: sum(LENGTHS)]
    np.testing.assert_allclose(actual, expected[OFFSETS] if cls_only else expected, atol=5e-5)


def test_layer_ranges_compose_to_whole_stack(encoder, expected):
    hidden_states, context = encoder.embed(packing.concatenate_sequences(SEQUENCES))
    hidden_states = encoder.layer_stack(hidden_states, context=context, stop_layer=1)
    actual = encoder.layer_stack(hidden_states, context=context, start_layer=1)
    np.testing.assert_allclose(actual, expected, atol=5e-5)


def test_layer_stack_fn_results_return_to_sequence_order(encoder):
    """First-fit packing reorders the texts."""

    def return_lengths(hidden_states, lengths, cls_only):
        return tf.cast(lengths[:, None], tf.float32)

    outputs = encoder(packing.pack(SEQUENCES), layer_stack_fn=return_lengths, cls_only=True)
    assert outputs["cls_output"].numpy().ravel().tolist() == LENGTHS


def test_named_weights_give_kernel_role_to_dense_layers_only(encoder):
    weights = get_named_weights(encoder.layer_stack)
    assert len({weight.name for weight in weights}) == len(encoder.layer_stack.weights)
    assert [weight.role for weight in weights].count("kernel") == 4 * len(
        encoder.layer_stack.blocks
    )


def test_cls_only_keeps_dropout_masks(encoder):
    batch, arguments = packing.pack(SEQUENCES), {"training": True, "seed": tf.constant([1, 2])}
    outputs = encoder(batch, **arguments)["sequence_output"].numpy()
    expected = outputs.reshape(-1, outputs.shape[-1])[batch["cls_indices"]]
    actual = encoder(batch, cls_only=True, **arguments)["cls_output"]
    np.testing.assert_allclose(actual, expected, atol=5e-5)
