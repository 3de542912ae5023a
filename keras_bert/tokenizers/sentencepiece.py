"""The base class of the tokenizers that run on tensorflow-text's SentencePiece op."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_text as tf_text
from sentencepiece import sentencepiece_model_pb2

from keras_bert.checkpoints import tokenizer_definition
from keras_bert.checkpoints.tokenizer_classes import ALBERT_TOKENS, ROBERTA_TOKENS
from keras_bert.checkpoints.tokenizer_definition import Definition
from keras_bert.tokenizers.base import MASK, BaseTokenizer
from keras_bert.tokenizers.offsets import Tokens
from keras_bert.utils import compat, segment_ops

_UNSPACED_SCRIPTS = re.compile("[\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")

ModelProto = sentencepiece_model_pb2.ModelProto


class SentencePieceTokenizer(BaseTokenizer):
    """A tokenizer that is defined by a `tokenizer.json`.

    Args:
        definition: The text of a `tokenizer.json`, which includes the added tokens.
        max_length: Calling the layer truncates each sequence to this many tokens.
        special_tokens: The token for each role. Defaults to RoBERTa's tokens and pair layout if
            the vocabulary has `<s>`, and otherwise to ALBERT's.
        **kwargs: The other arguments of `BaseTokenizer`.
    """

    _mask_spellings = (MASK, "<mask>")

    def __init__(
        self,
        definition: str,
        max_length: int = 512,
        special_tokens: Mapping[str, str] | None = None,
        **kwargs: Any,
    ) -> None:
        parsed = json.loads(definition)
        tokenizer_definition.check_steps(parsed)
        vocabulary = tokenizer_definition.get_vocabulary(parsed)
        if special_tokens is None:
            is_roberta = "<s>" in vocabulary
            special_tokens = ROBERTA_TOKENS if is_roberta else ALBERT_TOKENS
            kwargs.setdefault("separator_count", 2 if is_roberta else 1)
        added_tokens = sorted(parsed.get("added_tokens", []), key=lambda token: token["id"])
        super().__init__(vocabulary, added_tokens, special_tokens, max_length, **kwargs)
        self.definition = definition
        if parsed["model"].get("unk_id") is not None:
            self.unk_id = parsed["model"]["unk_id"]
        steps = tokenizer_definition.list_steps(parsed.get("normalizer"))
        self.lower_case = {"type": "Lowercase"} in steps

        model = ModelProto()
        self._configure_model(parsed, steps, model)
        with tf.init_scope():
            self._op = tf_text.SentencepieceTokenizer(model.SerializeToString())

        texts = self._decode_vocabulary()
        for token_id in self._added_ids:  # An added token is a word of its own.
            texts[token_id] = ""
        texts[self.unk_id] = "\ufffd"
        self.continues_word = np.array([_is_word_character(text[:1]) for text in texts])
        self._allows_continuation = np.array(
            [text == " " or _is_word_character(text[-1:]) for text in texts]
        )

    def get_display_tokens(self) -> list[str]:
        return [text.removeprefix(" ") for text in self._decode_vocabulary()]

    def get_resources(self) -> list[Any]:
        return [compat.get_sentencepiece_resource(self._op)]

    def find_word_starts(self, tokens: Tokens) -> tf.Tensor:
        # These vocabularies mark only spaces, so a word also ends at punctuation.
        is_first = segment_ops.compute_segment_ids_and_positions(tokens.counts)[1] == 0
        may_continue = tf.roll(tf.gather(self._allows_continuation, tokens.ids), 1, 0)
        return super().find_word_starts(tokens) | ~may_continue | is_first

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"definition": self.definition}

    def _configure_model(
        self, definition: Definition, normalizer_steps: list[dict[str, Any]], model: Any
    ) -> None:
        """Sets the options and the pieces of the op's `model`, and builds the pipeline."""
        raise NotImplementedError

    def _decode_vocabulary(self) -> list[str]:
        """Returns the text of each token, including its leading space."""
        raise NotImplementedError

    def _create_subword_definition(self) -> Definition:
        return json.loads(self.definition)

    def _add_pieces(self, model: Any, pieces: Sequence[tuple[str, float]]) -> None:
        """Adds a piece for every token to `model`, so that the op's ids are the tokenizer's.

        `pieces` has the text and score of each subword. An empty piece never matches.
        """
        ids = {piece: index for index, (piece, _) in enumerate(pieces) if piece}
        reserved = set(self.special_tokens.values())
        for index, token in enumerate(self.vocabulary):
            piece, score = pieces[index] if index < len(pieces) else ("", 0.0)
            if ids.get(piece) == index and token not in reserved:
                model.pieces.add(piece=piece, score=score)
            else:  # Pieces must be unique, and control pieces never match.
                model.pieces.add(piece=f"\u0101 {index}", type=ModelProto.SentencePiece.CONTROL)
        model.pieces[self.unk_id].type = ModelProto.SentencePiece.UNKNOWN


def _is_word_character(character: str) -> bool:
    """Returns whether `character` can be part of a word. U+FFFD is an unknown or partial one."""
    if not character or _UNSPACED_SCRIPTS.match(character):
        return False
    return character == "\ufffd" or unicodedata.category(character)[0] in "LMN"
