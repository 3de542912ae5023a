"""BERT's WordPiece tokenizer."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tensorflow_text as tf_text

from keras_bert.checkpoints import tokenizer_definition
from keras_bert.checkpoints.tokenizer_classes import BERT_TOKENS, is_uncased
from keras_bert.checkpoints.tokenizer_definition import MAX_WORD_LENGTH, Definition
from keras_bert.checkpoints.tokenizer_files import read_vocabulary
from keras_bert.tokenizers import characters, normalizer_model
from keras_bert.tokenizers.base import BaseTokenizer
from keras_bert.tokenizers.normalizers import TableNormalizer
from keras_bert.tokenizers.offsets import Tokens
from keras_bert.tokenizers.pre_tokenizer import PreTokenizer, Words
from keras_bert.utils import segment_ops

# Each common ideograph is a word of one token. An array lookup finds its id several times faster
# than the WordPiece op, so the normalizer prefixes it with a tab and the pre-tokenizer skips it.
# No other tab remains in the normalized text.
_IDEOGRAPHS = range(0x4E00, 0xA000)
_MARKED_IDEOGRAPH_BYTES = 4


@keras.saving.register_keras_serializable("keras_bert")
class Tokenizer(BaseTokenizer):
    """Converts raw strings to the WordPiece ids that `tokenizers` gives.

    Called as a layer on texts, or on texts and their pairs, it returns the padded inputs of
    `Encoder`. A `[CLS]`, `[SEP]`, `[PAD]`, `[UNK]` or `[MASK]` in a text is ordinary text.

    Args:
        vocabulary: The tokens, ordered by id.
        lower_case: Whether to lower-case the text.
        strip_accents: Whether to remove accents. Defaults to `lower_case`.
        split_ideographs: Whether each Chinese character is a word.
        max_length: Calling the layer truncates each sequence to this many tokens.
        added_tokens: Tokens that are matched as a whole, such as entity markers.
        special_tokens: The token for each role. Defaults to BERT's.
        **kwargs: The other arguments of `BaseTokenizer`, which also details the last two.
    """

    _requires_valid_utf8 = False  # The character table removes invalid bytes.

    def __init__(
        self,
        vocabulary: Sequence[str],
        lower_case: bool = True,
        strip_accents: bool | None = None,
        split_ideographs: bool = True,
        max_length: int = 512,
        added_tokens: Sequence[str | Mapping[str, Any]] = (),
        special_tokens: Mapping[str, str] | None = None,
        **kwargs: Any,
    ) -> None:
        special_tokens = special_tokens or BERT_TOKENS
        super().__init__(vocabulary, added_tokens, special_tokens, max_length, **kwargs)
        self.lower_case = lower_case
        self.strip_accents = strip_accents
        self.split_ideographs = split_ideographs
        self.continues_word = np.array([token.startswith("##") for token in self.vocabulary])
        self.continues_word[self._subword_count :] = False

        # A repeated token has its last id. No word contains a space, so placeholders never match.
        ids = {token: index for index, token in enumerate(vocabulary)}
        ids[special_tokens["unk"]] = self.unk_id
        subwords = [t if t and ids.get(t) == i else f" {i}" for i, t in enumerate(self.vocabulary)]
        self._ideograph_ids = np.array(
            [ids.get(chr(code), self.unk_id) for code in _IDEOGRAPHS], np.int32
        )
        with tf.init_scope():
            self._wordpiece = tf_text.FastWordpieceTokenizer(
                subwords,
                max_bytes_per_word=4 * MAX_WORD_LENGTH + 1,
                token_out_type=tf.int32,
                unknown_token=special_tokens["unk"],
                no_pretokenization=True,
            )
        self._pre_tokenizer = PreTokenizer(_IDEOGRAPHS if split_ideographs else ())

        flags = (lower_case, lower_case if strip_accents is None else strip_accents)
        if self._list_matched_tokens(normalized=True):
            # Added tokens may contain punctuation, so it is split off only after matching.
            first = _compile_table(flags, split_ideographs, split_words=False)
            second = _compile_table(None, split_ideographs, split_words=True)
            self._build_pipeline([TableNormalizer(first)], [TableNormalizer(second)])
        else:
            table = _compile_table(flags, split_ideographs, split_words=True)
            self._build_pipeline([TableNormalizer(table)])

    @classmethod
    def from_vocab_file(
        cls, path: str | os.PathLike[str], lower_case: bool | None = None
    ) -> Tokenizer:
        """Returns the tokenizer for the `vocab.txt` at `path`.

        `lower_case` defaults to True if the vocabulary has no capitals.
        """
        vocabulary = read_vocabulary(path)
        return cls(vocabulary, is_uncased(vocabulary) if lower_case is None else lower_case)

    def with_vocabulary(self, vocabulary: Sequence[str]) -> Tokenizer:
        """Returns a tokenizer with the same settings and another `vocabulary`."""
        return self.from_config(self.get_config() | {"vocabulary": vocabulary})

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "vocabulary": self.subwords,
            "lower_case": self.lower_case,
            "strip_accents": self.strip_accents,
            "split_ideographs": self.split_ideographs,
            "added_tokens": [dataclasses.asdict(token) for token in self._added_tokens],
        }

    def _create_subword_definition(self) -> Definition:
        return tokenizer_definition.create_wordpiece_definition(
            self.subwords,
            self.special_tokens["unk"],
            self.lower_case,
            self.strip_accents,
            self.split_ideographs,
        )

    def _encode_subwords(self, texts: tf.Tensor, with_offsets: bool) -> Tokens:
        words = self._pre_tokenizer.split_words(texts)
        ids, starts, ends = self._wordpiece.tokenize_with_offsets(self._replace_long_words(words))
        word_splits = tf.cast(ids.row_splits, tf.int32)
        columns = [ids.values]
        if with_offsets:
            word_indices = segment_ops.count_at_most(word_splits[1:], tf.range(tf.size(ids.values)))
            shifts = tf.gather(words.starts, word_indices)
            starts, ends = (shifts + tf.cast(x.values, tf.int32) for x in (starts, ends))
            is_unknown = ids.values == self.unk_id
            columns += [starts, tf.where(is_unknown, tf.gather(words.ends, word_indices), ends)]
        text_splits = tf.gather(word_splits, words.row_splits)

        outputs = [text_splits, *columns]
        if self.split_ideographs:
            outputs = self._insert_ideographs(outputs, words, word_splits)

        text_splits, *columns = outputs
        tokens = Tokens(columns[0], None, None, text_splits[1:] - text_splits[:-1])
        if not with_offsets:
            return tokens
        shifts = tf.gather(words.text_starts, tokens.compute_text_indices())
        return tokens._replace(starts=columns[1] - shifts, ends=columns[2] - shifts)

    def _replace_long_words(self, words: Words) -> tf.Tensor:
        # The op's own limit counts bytes, whereas BERT's counts characters.
        indices = tf.where(tf.strings.length(words.values, unit="UTF8_CHAR") > MAX_WORD_LENGTH)
        updates = tf.fill(tf.shape(indices)[:1], self.special_tokens["unk"])
        return tf.tensor_scatter_nd_update(words.values, indices, updates)

    def _insert_ideographs(
        self, outputs: list[tf.Tensor], words: Words, word_splits: tf.Tensor
    ) -> list[tf.Tensor]:
        """Merges the marked ideographs into the subwords.

        Args:
            outputs: The number of subwords before each text, their ids, and optionally their
                starts and ends in `words.joined_text`.
            words: The words that the subwords came from.
            word_splits: `[words + 1]`, the number of subwords before each word, then the total.
        """
        data = tf.reshape(tf.io.decode_raw(words.joined_text, tf.uint8), [-1])
        is_mark = data == ord("\t")

        def merge() -> list[tf.Tensor]:
            starts = segment_ops.find_true_indices(is_mark)
            # Decodes the UTF-8 bytes 1110xxxx 10xxxxxx 10xxxxxx.
            high, middle, low = (tf.cast(tf.gather(data, starts + i), tf.int32) for i in (1, 2, 3))
            bias = (0xE0 << 12) + (0x80 << 6) + 0x80 + _IDEOGRAPHS.start
            ids = tf.gather(self._ideograph_ids, high * (1 << 12) + middle * (1 << 6) + low - bias)
            pairs = zip(outputs[1:], [ids, starts, starts + _MARKED_IDEOGRAPH_BYTES], strict=False)
            destinations = _compute_merge_indices(words.starts, word_splits, starts)
            return [
                outputs[0] + segment_ops.count_at_most(starts, words.text_starts - 1),
                *(tf.dynamic_stitch(destinations, list(pair)) for pair in pairs),
            ]

        return tf.cond(tf.reduce_any(is_mark), merge, lambda: outputs)


def _compute_merge_indices(
    word_starts: tf.Tensor, word_splits: tf.Tensor, ideograph_starts: tf.Tensor
) -> list[tf.Tensor]:
    """Returns the indices of the subwords and of the ideographs when both are in text order.

    Args:
        word_starts: `[words]`, the offset of each word.
        word_splits: `[words + 1]`, the number of subwords before each word, then the total.
        ideograph_starts: `[ideographs]`, the offset of each ideograph.
    """
    ideograph_count = tf.size(ideograph_starts)
    next_ideographs = segment_ops.count_at_most(ideograph_starts, word_starts)
    subword_counts = tf.math.unsorted_segment_sum(
        word_splits[1:] - word_splits[:-1], next_ideographs, ideograph_count + 1
    )
    previous_subwords = tf.cumsum(subword_counts)[:-1]
    subword_indices = tf.range(word_splits[-1])
    return [
        subword_indices + segment_ops.count_at_most(previous_subwords, subword_indices),
        tf.range(ideograph_count) + previous_subwords,
    ]


@functools.cache
def _compile_table(
    flags: tuple[bool, bool] | None, split_ideographs: bool, split_words: bool
) -> np.ndarray:
    """Compiles the character table that normalizes text, separates its words, or does both.

    Args:
        flags: `(lower_case, strip_accents)`, or None for text that is already normalized.
        split_ideographs: Whether each ideograph is a word.
        split_words: Whether to surround punctuation with spaces and mark common ideographs.
    """
    table = characters.create_normalization_table(*flags, split_ideographs) if flags else {}
    if split_words:
        marks = {chr(code): f"\t{chr(code)}" for code in _IDEOGRAPHS if split_ideographs}
        table = characters.compose_tables(table, characters.create_punctuation_table() | marks)
        table |= marks  # A marked ideograph needs no spaces around it.
    return normalizer_model.compile_table(table)
