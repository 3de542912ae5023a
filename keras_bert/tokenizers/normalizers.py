"""Tokenizer stages that rewrite the text and map token offsets back to their input."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import numpy as np
import tensorflow as tf
import tensorflow_text as tf_text

from keras_bert.tokenizers.offsets import JoinedTexts, Tokens

EncodeFunction = Callable[[tf.Tensor], Tokens]


class Stage(Protocol):
    """One step of a tokenizer's pipeline, which wraps the steps that follow it."""

    def encode(self, texts: tf.Tensor, encode_next: EncodeFunction, with_offsets: bool) -> Tokens:
        """Returns the tokens of string `[texts]`, with byte offsets if `with_offsets`."""


class Normalizer(Stage, Protocol):
    """A stage that replaces each text with another."""

    def normalize(self, texts: tf.Tensor) -> tf.Tensor:
        """Returns the normalized form of each of `texts`."""


class TableNormalizer:
    """Replaces each character independently.

    Args:
        model: A replacement table from `normalizer_model.compile_table`.
    """

    def __init__(self, model: np.ndarray) -> None:
        # An eager constant, so that an export stores the table once for all signatures.
        with tf.init_scope():
            self._op = tf_text.FastBertNormalizer(model_buffer=tf.constant(model))

    def normalize(self, texts: tf.Tensor) -> tf.Tensor:
        return self._op.normalize(texts)

    def encode(self, texts: tf.Tensor, encode_next: EncodeFunction, with_offsets: bool) -> Tokens:
        if not with_offsets:
            return encode_next(self.normalize(texts))
        normalized, sources = self._op.normalize_with_offsets(texts)
        tokens = encode_next(normalized)
        # `sources` has the input offset of each normalized byte, and of the end of each text.
        shifts = tf.gather(tf.cast(sources.row_splits, tf.int32), tokens.compute_text_indices())
        starts, last_bytes = (
            tf.cast(tf.gather(sources.values, shifts + offsets), tf.int32)
            for offsets in (tokens.starts, tf.maximum(tokens.ends - 1, tokens.starts))
        )
        ends = tf.where(tokens.starts < tokens.ends, last_bytes + 1, starts)
        return tokens._replace(starts=starts, ends=ends)


def limit_combining_marks(texts: tf.Tensor) -> tf.Tensor:
    """Replaces every 31st consecutive combining mark in `texts` with U+034F, keeping offsets.

    Unicode normalization takes quadratic time in the length of such a run. Unicode's stream-safe
    text format sets the same limit with the same character.
    """
    # Marks, code points that RE2 does not know yet, and two letters that NFKC turns into marks.
    mark = r"(?:[^\pL\pN\pP\pS\pZ\pC]|[\x{ff9e}\x{ff9f}])"
    return tf.strings.regex_replace(texts, f"({mark}{{30}}){mark}", "\\1\u034f")


class UnicodeNormalizer:
    """Applies a composing Unicode normalization form to the output of `limit_combining_marks`.

    NFKC needs an ICU data file. TF Serving's ICU build has none, but the op's kernel links its own
    (tensorflow-text's `icu_normalization_data`), and TF Serving's `test_tf_text` runs that form.

    Args:
        form: `NFC` or `NFKC`.
    """

    def __init__(self, form: str) -> None:
        self._form = form

    def normalize(self, texts: tf.Tensor) -> tf.Tensor:
        return tf_text.normalize_utf8(texts, self._form)

    def encode(self, texts: tf.Tensor, encode_next: EncodeFunction, with_offsets: bool) -> Tokens:
        if not with_offsets:
            return encode_next(self.normalize(texts))
        # FindSourceOffsets mishandles an empty batch and a text without offsets, so the batch gets
        # an additional text, and each text an additional offset.
        padded_texts = tf.concat([texts, [""]], 0)
        normalized, edits = tf_text.normalize_utf8_with_offsets_map(padded_texts, self._form)
        tokens = encode_next(normalized[:-1])
        text_indices = tokens.compute_text_indices()
        indices = tf.range(tf.size(text_indices)) + text_indices
        row_lengths = tf.cast(tf.pad(tokens.counts, [[0, 1]]) + 1, tf.int64)

        def map_offsets(offsets: tf.Tensor) -> tf.Tensor:
            size = tf.reduce_sum(row_lengths)
            values = tf.math.unsorted_segment_sum(tf.cast(offsets, tf.int64), indices, size)
            rows = tf.RaggedTensor.from_row_lengths(values, row_lengths, validate=False)
            sources = tf_text.find_source_offsets(edits, rows).values
            return tf.cast(tf.gather(sources, indices), tf.int32)

        # The op maps an offset inside a replacement to the end of the replaced characters.
        starts = JoinedTexts(normalized).find_first_bytes(text_indices, tokens.starts)
        return tokens._replace(starts=map_offsets(starts), ends=map_offsets(tokens.ends))


class QuoteNormalizer:
    """Replaces two backticks or two apostrophes with a double quote, as ALBERT does."""

    def normalize(self, texts: tf.Tensor) -> tf.Tensor:
        # The invalid byte preserves offsets. A later `TableNormalizer` removes it.
        return tf.strings.regex_replace(texts, "``|''", b'"\xff')

    def encode(self, texts: tf.Tensor, encode_next: EncodeFunction, with_offsets: bool) -> Tokens:
        return encode_next(self.normalize(texts))
