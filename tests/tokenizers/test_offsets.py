import itertools
import unicodedata

import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from keras_bert.tokenizers.offsets import JoinedTexts


def is_accent(character):
    return unicodedata.category(character) == "Mn"


@given(st.lists(st.text("ae é北\u0301\u0316", max_size=8), min_size=1, max_size=4), st.data())
def test_extract_slices_includes_trailing_accents(texts, data):
    spans = [
        sorted(data.draw(st.lists(st.integers(0, len(text)), min_size=2, max_size=2)))
        for text in texts
    ]
    starts, ends = zip(*spans, strict=True)
    slices, actual_ends = JoinedTexts(tf.constant(texts)).extract_slices(
        tf.range(len(texts)), tf.constant(starts), tf.constant(ends)
    )
    for index, (text, (start, end)) in enumerate(zip(texts, spans, strict=True)):
        end += len(list(itertools.takewhile(is_accent, text[end:])))
        assert (slices[index].numpy().decode(), actual_ends[index]) == (text[start:end], end)
