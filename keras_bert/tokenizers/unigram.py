"""The SentencePiece unigram tokenizer of ALBERT, XLM-R and CamemBERT."""

from __future__ import annotations

import base64
import functools
import unicodedata
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import sentencepiece
import tensorflow as tf

from keras_bert.checkpoints import tokenizer_definition
from keras_bert.checkpoints.tokenizer_definition import Definition
from keras_bert.tokenizers import normalizer_model
from keras_bert.tokenizers.normalizers import Normalizer, QuoteNormalizer, TableNormalizer
from keras_bert.tokenizers.offsets import Tokens
from keras_bert.tokenizers.pre_tokenizer import PreTokenizer
from keras_bert.tokenizers.sentencepiece import ModelProto, SentencePieceTokenizer
from keras_bert.utils import segment_ops

_CHARACTER_STEPS: dict[str, Callable[[str], str]] = {
    "NFKD": functools.partial(unicodedata.normalize, "NFKD"),
    "StripAccents": lambda text: "".join(c for c in text if unicodedata.category(c)[0] != "M"),
    "Lowercase": lambda text: "".join(map(str.lower, text)),
}
# The op sums scores in float32, and the reference in float64. With scores rounded to multiples of
# 1 / _SCORE_SCALE, the sums are exact for most words, so reordered pieces tie in both.
_SCORE_SCALE = 2.0**17
_MAX_WHITESPACE_CODE, _MAX_ASSIGNED_CODE = 0x3000, 0xE01EF


@keras.saving.register_keras_serializable("keras_bert")
class UnigramTokenizer(SentencePieceTokenizer):
    """Splits each word into its most probable pieces. See `SentencePieceTokenizer`."""

    _composes_in_model = True

    def _configure_model(
        self, definition: Definition, normalizer_steps: list[dict[str, Any]], model: Any
    ) -> None:
        for step in normalizer_steps:
            if step["type"] == "Precompiled":
                charsmap = base64.b64decode(step["precompiled_charsmap"] or "")
                model.normalizer_spec.precompiled_charsmap = charsmap
        table = _compile_table(
            tuple(step["type"] for step in normalizer_steps if step["type"] in _CHARACTER_STEPS),
            model.normalizer_spec.precompiled_charsmap,
            include_charsmap=bool(self._list_matched_tokens(normalized=True)),
        )
        normalizers: list[Normalizer] = [TableNormalizer(table)]
        if any(step in tokenizer_definition.QUOTE_STEPS for step in normalizer_steps):
            normalizers.insert(0, QuoteNormalizer())
        self._pre_tokenizer = PreTokenizer()
        self._build_pipeline(normalizers)
        entries = definition["model"]["vocab"]
        pieces = [(token, round(score * _SCORE_SCALE) / _SCORE_SCALE) for token, score in entries]
        self._add_pieces(model, pieces)

    def _decode_vocabulary(self) -> list[str]:
        return [token.replace("▁", " ") for token in self.vocabulary]

    def _create_subword_definition(self) -> Definition:
        pre_tokenizer = tokenizer_definition.SENTENCEPIECE_PRE_TOKENIZER
        return super()._create_subword_definition() | {"pre_tokenizer": pre_tokenizer}

    def _encode_subwords(self, texts: tf.Tensor, with_offsets: bool) -> Tokens:
        words = self._pre_tokenizer.split_words(texts)
        distinct_words, indices = tf.unique(words.values)  # The op is slow.
        if with_offsets:
            columns = self._op.tokenize_with_offsets(distinct_words)
            ids, starts, ends = (tf.gather(rows, indices) for rows in columns)
        else:
            ids = tf.gather(self._op.tokenize(distinct_words), indices)
        word_splits = tf.cast(ids.row_splits, tf.int32)
        text_splits = tf.gather(word_splits, words.row_splits)
        tokens = Tokens(ids.values, None, None, text_splits[1:] - text_splits[:-1])
        if not with_offsets:
            return tokens
        word_indices = segment_ops.count_at_most(word_splits[1:], tf.range(tf.size(ids.values)))
        shifts = tf.gather(words.starts, word_indices)
        shifts -= tf.gather(words.text_starts, tokens.compute_text_indices())
        starts, ends = (shifts + tf.cast(offsets.values, tf.int32) for offsets in (starts, ends))
        return tokens._replace(starts=starts, ends=ends)


@functools.cache
def _compile_table(
    step_types: tuple[str, ...], charsmap: bytes, include_charsmap: bool
) -> np.ndarray:
    """Compiles the character table that precedes the split into words.

    Args:
        step_types: The keys of `_CHARACTER_STEPS` to apply, in order.
        charsmap: The SentencePiece character map that the op applies to each word, if any.
        include_charsmap: Whether the table applies `charsmap` too, for matching added tokens.
    """
    steps = [_CHARACTER_STEPS[step_type] for step_type in step_types]
    if charsmap and include_charsmap:
        model = ModelProto()
        spec = model.normalizer_spec
        spec.precompiled_charsmap = charsmap
        spec.add_dummy_prefix = spec.remove_extra_whitespaces = spec.escape_whitespaces = False
        normalizer = sentencepiece.SentencePieceNormalizer(model_proto=model.SerializeToString())
        steps.append(normalizer.normalize)
    table = {"\v": ""} if charsmap else {}  # The character map removes it, which joins words.
    for character in map(chr, range(1, _MAX_ASSIGNED_CODE + 1) if steps else ()):
        if unicodedata.category(character) not in ("Cn", "Co", "Cs"):
            replacement = functools.reduce(lambda text, step: step(text), steps, character)
            if replacement != character:
                table[character] = replacement
    wide_spaces = filter(str.isspace, map(chr, range(0x80, _MAX_WHITESPACE_CODE + 1)))
    return normalizer_model.compile_table(table | dict.fromkeys(wide_spaces, " "))
