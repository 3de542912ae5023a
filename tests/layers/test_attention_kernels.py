import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_bert.layers import attention_kernels
from keras_bert.layers.attention_layout import PaddedLayout

NUM_HEADS, HEAD_SIZE = 2, 4


def create_inputs(lengths):
    """Returns the mask of two rows that pack `lengths` in opposite orders, and random vectors."""
    row = np.repeat(np.array([*range(1, len(lengths) + 1), 0], np.int32), [*lengths, 2])
    shape = (3, 2, NUM_HEADS, len(row), HEAD_SIZE)
    return np.stack([row, row[::-1]]), np.random.default_rng(0).normal(size=shape).astype("f")


def compute_expected(mask, vectors, radius):
    query, key, value = vectors
    columns = np.arange(mask.shape[1])
    is_visible = (mask[:, :, None] == mask[:, None]) & (abs(columns[:, None] - columns) <= radius)
    weights = np.exp(query @ key.swapaxes(2, 3) / HEAD_SIZE**0.5) * is_visible[:, None]
    return weights / weights.sum(-1, keepdims=True) @ value


def run_kernel(mask, vectors, radius):
    layout = PaddedLayout(tf.convert_to_tensor(mask), "float32")
    arguments = (*tf.unstack(vectors, 3), layout)
    if radius == np.inf:
        return attention_kernels.compute_chunked_attention(*arguments, 0.0, None)
    return attention_kernels.compute_local_attention(*arguments, radius, 0.0, None)


def assert_kernel_is_exact(lengths, radius, function=run_kernel):
    mask, vectors = create_inputs(lengths)
    actual = function(tf.constant(mask), tf.constant(vectors), radius).numpy().swapaxes(1, 2)
    expected = compute_expected(mask, vectors, radius).swapaxes(1, 2)
    np.testing.assert_allclose(actual[mask > 0], expected[mask > 0], atol=1e-5)


@settings(max_examples=40)
@given(st.lists(st.integers(1, 30), min_size=1, max_size=4), st.integers(0, 12))
def test_local_attention_equals_masked_dense_attention(lengths, radius):
    assert_kernel_is_exact(lengths, radius)


@pytest.mark.parametrize("lengths", [[1], [254], [255], [300, 5, 400]], ids=str)
def test_chunked_attention_equals_dense_attention(lengths):
    assert_kernel_is_exact(lengths, np.inf)


@pytest.mark.slow
@pytest.mark.parametrize("radius", [4, np.inf])
def test_kernel_gradient_compiles_with_xla(radius):
    mask, vectors = map(tf.constant, create_inputs([280, 9]))

    def compute_gradient(vectors):
        with tf.GradientTape() as tape:
            tape.watch(vectors)
            loss = tf.reduce_sum(tf.sin(run_kernel(mask, vectors, radius)))
        return tape.gradient(loss, vectors)

    actual = tf.function(compute_gradient, jit_compile=True, autograph=False)(vectors)
    np.testing.assert_allclose(actual, compute_gradient(vectors), atol=1e-4)


def test_local_attention_tensors_grow_linearly_with_length():
    def count_largest_tensor(length):
        mask, vectors = create_inputs([length - 2])
        graph = tf.function(run_kernel).get_concrete_function(mask, vectors, 64).graph
        shapes = [output.shape for op in graph.get_operations() for output in op.outputs]
        return max(shape.num_elements() for shape in shapes)

    assert count_largest_tensor(8192) == 8 * count_largest_tensor(1024)
