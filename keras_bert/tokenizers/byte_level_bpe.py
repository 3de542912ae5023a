"""The byte-level BPE tokenizer of RoBERTa and ModernBERT.

TF Serving has no op for it, but SentencePiece's BPE applies the same merges. Its input has one
character for each byte, and between words a byte that UTF-8 never uses, which no merge crosses.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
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

_BOUNDARY = b"\xff"
# GPT-2's word pattern uses a lookahead to leave the last space of a run to the next word. RE2 has
# no lookahead, so a boundary is inserted before that space first.
_LAST_SPACE = f"[{WHITESPACE}][^{WHITESPACE}]"
_WORD = (
    rf"'(?:[stmd]|re|ve|ll)| ?(?:\p{{L}}+|\p{{N}}+|[^{WHITESPACE}\p{{L}}\p{{N}}]+)|[{WHITESPACE}]+"
)
_NUL_SUBSTITUTE = "\u0100"  # A SentencePiece piece cannot contain U+0000.

# The vocabulary spells printable bytes as themselves, and the others from U+0100 on.
_PRINTABLE_BYTES = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_OTHER_BYTES = [byte for byte in range(256) if byte not in _PRINTABLE_BYTES]
_CHARACTER_BYTES = {chr(byte): byte for byte in _PRINTABLE_BYTES} | {
    chr(256 + index): byte for index, byte in enumerate(_OTHER_BYTES)
}


@keras.saving.register_keras_serializable("keras_bert")
class BytePairTokenizer(SentencePieceTokenizer):
    """Merges the bytes of each word in the learned order. See `SentencePieceTokenizer`."""

    def _configure_model(
        self, definition: Definition, normalizer_steps: list[dict[str, Any]], model: Any
    ) -> Sequence[tuple[str, float]]:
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
        # The op gives `unk_id` for a byte that the vocabulary lacks, which the reference omits.
        self._boundary_id = token_bytes.index(_BOUNDARY) if _BOUNDARY in token_bytes else -1
        return [
            (data.decode("latin-1").replace("\0", _NUL_SUBSTITUTE), -ranks.get(token, 0))
            for token, data in zip(subwords, token_bytes, strict=False)
        ]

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
        marked = tf.strings.regex_replace(prefixed, _LAST_SPACE, _BOUNDARY + rb"\0")
        marked = tf.strings.regex_replace(marked, _WORD, rb"\0" + _BOUNDARY)
        byte_characters = tf.strings.unicode_transcode(marked, "ISO-8859-1", "UTF-8")
        rows = self._op.tokenize(
            tf.strings.regex_replace(byte_characters, r"\x00", _NUL_SUBSTITUTE)
        )
        is_token = (rows.values != self._boundary_id) & (rows.values != self.unk_id)
        indices = segment_ops.find_true_indices(is_token)
        splits = segment_ops.count_at_most(indices, tf.cast(rows.row_splits, tf.int32) - 1)
        tokens = Tokens(tf.gather(rows.values, indices), None, None, splits[1:] - splits[:-1])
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


def _create_normalizer(step_type: str) -> Normalizer:
    if step_type != "Lowercase":
        return UnicodeNormalizer(step_type)
    return TableNormalizer(normalizer_model.compile_table(characters.create_lower_case_table()))


def _decode_token(token: str) -> bytes:
    """Returns the bytes that `token` spells, or none if it is outside the byte alphabet."""
    if not _CHARACTER_BYTES.keys() >= set(token):
        return b""
    return bytes(_CHARACTER_BYTES[character] for character in token)
