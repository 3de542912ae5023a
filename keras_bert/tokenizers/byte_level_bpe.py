"""The byte-level BPE tokenizer of RoBERTa and ModernBERT.

TF Serving has no op for it, but SentencePiece's BPE applies the same merges. Its input is one
word, with one character for each byte. That op is slow, so a word that is a single token is looked
up instead, and each other word is encoded once in a call.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import sentencepiece
import tensorflow as tf

from keras_bert.checkpoints import tokenizer_definition
from keras_bert.checkpoints.tokenizer_definition import Definition
from keras_bert.tokenizers import characters, normalizer_model
from keras_bert.tokenizers.added_tokens import WHITESPACE
from keras_bert.tokenizers.normalizers import (
    Normalizer,
    TableNormalizer,
    UnicodeNormalizer,
    limit_combining_marks,
)
from keras_bert.tokenizers.offsets import Tokens
from keras_bert.tokenizers.sentencepiece import SentencePieceTokenizer
from keras_bert.utils import segment_ops

_BOUNDARY = b"\xff"  # UTF-8 never uses this byte.
# GPT-2's word pattern uses a lookahead to leave the last space of a run to the next word. RE2 has
# no lookahead, so a boundary is inserted before that space first.
_LAST_SPACE = f"([{WHITESPACE}])([{WHITESPACE}][^{WHITESPACE}])"
_WORD = (
    rf"'(?:[stmd]|re|ve|ll)| ?(?:\p{{L}}+|\p{{N}}+|[^{WHITESPACE}\p{{L}}\p{{N}}]+)|[{WHITESPACE}]+"
)
_NUL_SUBSTITUTE = "\u0100"  # A SentencePiece piece cannot contain U+0000.
_WORD_BUCKET_COUNT = 2**18

# The vocabulary spells printable bytes as themselves, and the others from U+0100 on.
_PRINTABLE_BYTES = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_UNPRINTABLE_BYTES = [byte for byte in range(256) if byte not in _PRINTABLE_BYTES]
_CHARACTER_BYTES = {chr(byte): byte for byte in _PRINTABLE_BYTES} | {
    chr(256 + index): byte for index, byte in enumerate(_UNPRINTABLE_BYTES)
}


@keras.saving.register_keras_serializable("keras_bert")
class BytePairTokenizer(SentencePieceTokenizer):
    """Merges the bytes of each word in the learned order. See `SentencePieceTokenizer`."""

    def _configure_model(
        self, definition: Definition, normalizer_steps: list[dict[str, Any]], model: Any
    ) -> None:
        (pre_tokenizer,) = tokenizer_definition.list_steps(definition["pre_tokenizer"])
        self.add_prefix_space = pre_tokenizer.get("add_prefix_space", False)
        self._build_pipeline([_create_normalizer(step["type"]) for step in normalizer_steps])
        self._composes = any(step["type"] != "Lowercase" for step in normalizer_steps)
        model.trainer_spec.model_type = model.trainer_spec.BPE
        spec = model.normalizer_spec
        spec.add_dummy_prefix = spec.remove_extra_whitespaces = spec.escape_whitespaces = False

        merges = (m.split(" ") if isinstance(m, str) else m for m in definition["model"]["merges"])
        ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
        # A longer token that no merge produces is reachable only as an added token.
        subwords = self.subwords
        token_bytes = [_decode_token(t) if len(t) == 1 or t in ranks else b"" for t in subwords]
        token_bytes += [b""] * (len(self.vocabulary) - self._subword_count)
        self._byte_counts = np.array([len(data) for data in token_bytes], np.int32)
        self._leading_spaces = np.array(
            [len(t) - len(t.lstrip(b" ")) for t in token_bytes], "int32"
        )
        pieces = [data.decode("latin-1").replace("\0", _NUL_SUBSTITUTE) for data in token_bytes]
        scores = [-ranks.get(token, 0) for token in subwords]
        self._add_pieces(model, list(zip(pieces, scores, strict=False)))

        # The merges do not always turn the bytes of a token into that token.
        processor = sentencepiece.SentencePieceProcessor(model_proto=model.SerializeToString())
        word_ids = [i for i, ids in enumerate(processor.encode(pieces)) if ids == [i]]
        self._word_table = _WordTable(token_bytes, [i for i in word_ids if i != self.unk_id])

    def _convert_texts(self, texts: tf.Tensor) -> tf.Tensor:
        texts = super()._convert_texts(texts)
        return limit_combining_marks(texts) if self._composes else texts

    def _decode_vocabulary(self) -> list[str]:
        texts = [_decode_token(token).decode(errors="replace") for token in self.vocabulary]
        for token_id in self._added_ids:  # Added tokens are stored as plain text.
            texts[token_id] = self._vocabulary[token_id]
        return texts

    def _encode_subwords(self, texts: tf.Tensor, with_offsets: bool) -> Tokens:
        prefixed = texts
        if self.add_prefix_space:
            prefixed = tf.strings.regex_replace(texts, "^[^ ]", r" \0")
        marked = tf.strings.regex_replace(prefixed, _LAST_SPACE, rb"\1" + _BOUNDARY + rb"\2")
        marked = tf.strings.regex_replace(marked, _WORD, rb"\0" + _BOUNDARY)
        coordinates, words, _ = tf.raw_ops.StringSplit(input=marked, delimiter=_BOUNDARY)
        rows = self._encode_words(words)
        last_texts = tf.range(-1, tf.size(texts, tf.int64), dtype=tf.int64)
        splits = tf.gather(
            rows.row_splits, segment_ops.count_at_most(coordinates[:, 0], last_texts)
        )
        tokens = Tokens(rows.values, None, None, splits[1:] - splits[:-1])
        if not with_offsets:
            return tokens

        # Every byte is in exactly one token, so offsets are cumulative token sizes.
        byte_counts = tf.gather(self._byte_counts, tokens.ids)
        totals = tf.pad(tf.cumsum(byte_counts), [[1, 0]])
        prefix_lengths = tf.strings.length(prefixed) - tf.strings.length(texts)
        shifts = tf.gather(totals, splits[:-1]) + prefix_lengths
        ends = tf.maximum(totals[1:] - tf.gather(shifts, tokens.compute_text_indices()), 0)
        starts = ends - byte_counts + tf.gather(self._leading_spaces, tokens.ids)
        return tokens._replace(starts=tf.maximum(starts, 0), ends=ends)

    def _encode_words(self, words: tf.Tensor) -> tf.RaggedTensor:
        """Returns the int32 `[words, None]` ids of `words`, with int32 row splits."""
        word_ids, is_token = self._word_table.find_ids(words)
        missing_indices = segment_ops.find_true_indices(~is_token)
        distinct_words, distinct_indices = tf.unique(tf.gather(words, missing_indices))
        latin_words = tf.strings.unicode_transcode(distinct_words, "ISO-8859-1", "UTF-8")
        rows = self._op.tokenize(tf.strings.regex_replace(latin_words, r"\x00", _NUL_SUBSTITUTE))
        # The op gives `unk_id` for a byte that the vocabulary lacks, which the reference omits.
        indices = segment_ops.find_true_indices(rows.values != self.unk_id)
        splits = segment_ops.count_at_most(indices, tf.cast(rows.row_splits, tf.int32) - 1)

        # A row for each of `word_ids` precedes the rows of `distinct_words`.
        word_count, word_indices = tf.size(words), tf.range(tf.size(words))
        table = tf.RaggedTensor.from_row_splits(
            tf.concat([word_ids, tf.gather(rows.values, indices)], 0),
            tf.concat([word_indices, word_count + splits], 0),
            validate=False,
        )
        row_indices = tf.tensor_scatter_nd_update(
            word_indices, missing_indices[:, None], word_count + distinct_indices
        )
        return tf.gather(table, row_indices)


class _WordTable:
    """A stateless hash table, so an export has none to initialize. It omits colliding words.

    Args:
        token_bytes: The bytes of each token, ordered by id.
        word_ids: The ids to store, ascending. Of those in one bucket, the first is kept.
    """

    def __init__(self, token_bytes: Sequence[bytes], word_ids: Sequence[int]) -> None:
        # Eager constants, so that an export stores them once for all signatures.
        with tf.init_scope():
            words = tf.constant([token_bytes[index] for index in word_ids], tf.string)
            buckets = tf.strings.to_hash_bucket_fast(words, _WORD_BUCKET_COUNT).numpy()
            buckets, first_indices = np.unique(buckets, return_index=True)
            indices = np.zeros(_WORD_BUCKET_COUNT, np.int32)
            indices[buckets] = first_indices
            self._words, self._indices = words, tf.constant(indices)
            self._ids = tf.constant(word_ids, tf.int32)

    def find_ids(self, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns an int32 id for each of `words`, and whether it is that word's id."""
        buckets = tf.strings.to_hash_bucket_fast(words, _WORD_BUCKET_COUNT)
        indices = tf.gather(self._indices, buckets)
        return tf.gather(self._ids, indices), tf.gather(self._words, indices) == words


def _create_normalizer(step_type: str) -> Normalizer:
    if step_type != "Lowercase":
        return UnicodeNormalizer(step_type)
    return TableNormalizer(normalizer_model.compile_table(characters.create_lower_case_table()))


def _decode_token(token: str) -> bytes:
    """Returns the bytes that `token` spells, or none if it is outside the byte alphabet."""
    if not _CHARACTER_BYTES.keys() >= set(token):
        return b""
    return bytes(_CHARACTER_BYTES[character] for character in token)
