import numpy as np
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_bert.tokenizers import sequences


@settings(max_examples=40)
@given(st.lists(st.integers(0, 60), min_size=1, max_size=5), st.integers(1, 20), st.integers(1, 40))
def test_sliding_windows_contain_each_token_in_its_best_window(counts, size, step):
    tokens = np.arange(sum(counts))
    windows = sequences.create_sliding_windows(
        tf.constant(tokens, tf.int32), tf.constant(counts), size, step
    )
    starts, lengths = windows.spans.starts.numpy(), windows.spans.lengths.numpy()
    best = windows.best_window_indices.numpy()
    assert (lengths <= size).all()
    assert ((starts[best] <= tokens) & (tokens < (starts + lengths)[best])).all()
    assert (
        windows.text_indices.numpy()[best].tolist()
        == np.repeat(range(len(counts)), counts).tolist()
    )
