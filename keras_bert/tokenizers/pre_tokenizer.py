"""Splits normalized texts into words."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_bert.utils import compat, segment_ops


class Words(NamedTuple):
    """The words of a batch of texts. Offsets count the bytes of `joined_text`.

    Attributes:
        values: string `[words]`.
        starts: int32 `[words]`.
        ends: int32 `[words]`.
        joined_text: The texts, joined with a space.
        text_starts: int32 `[texts + 1]`, the offset of each text and of one further text.
        row_splits: int32 `[texts + 1]`, the number of words before each of `text_starts`.
    """

    values: tf.Tensor
    starts: tf.Tensor
    ends: tf.Tensor
    joined_text: tf.Tensor
    text_starts: tf.Tensor
    row_splits: tf.Tensor


class PreTokenizer:
    """Splits texts at ASCII whitespace.

    Args:
        skipped_code_points: Further characters that belong to no word. The op corrupts a word
            that ends directly before a multi-byte one, so whitespace must precede each of those.
    """

    def __init__(self, skipped_code_points: Iterable[int] = ()) -> None:
        code_points = [*b"\t\n\v\f\r ", *skipped_code_points]
        bitmap = np.zeros(max(code_points) + 1, bool)
        bitmap[code_points] = True
        self._bitmap = np.packbits(bitmap, bitorder="little").tobytes()

    def split_words(self, texts: tf.Tensor) -> Words:
        """Returns the words of `texts`, a vector of strings."""
        joined_text = tf.strings.reduce_join(texts, axis=0, keepdims=True, separator=" ")
        values, starts, ends = compat.split_by_whitespace(joined_text, self._bitmap)
        text_starts = tf.pad(tf.cumsum(tf.strings.length(texts) + 1), [[1, 0]])
        row_splits = segment_ops.count_at_most(starts, text_starts - 1)
        return Words(values, starts, ends, joined_text, text_starts, row_splits)
