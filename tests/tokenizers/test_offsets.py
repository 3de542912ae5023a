import itertools
import unicodedata

import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from keras_bert.tokenizers.offsets import JoinedTexts, sanitize_utf8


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


def test_sanitize_utf8_matches_python():
    texts = [b"", "a\0\n\ud7ff\ue000\uffff\U0010ffff".encode(), b"a\xed\xa0\x80", b"\xc0\x80"]
    texts += [b"\xe0\x80\x80", b"\xf0\x80\x80\x80", b"\xf4\x90\x80\x80", b"\xe5\x8c", b"\xff\n"]
    expected = [text.decode(errors="replace").encode() for text in texts]
    assert sanitize_utf8(tf.constant(texts)).numpy().tolist() == expected
