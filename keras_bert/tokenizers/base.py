"""The base class of all tokenizers."""

from __future__ import annotations

import functools
import os
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert.checkpoints import tokenizer_definition
from keras_bert.checkpoints.tokenizer_classes import ROLES
from keras_bert.checkpoints.tokenizer_definition import AddedToken, Definition, Template
from keras_bert.tokenizers import offsets, sequences
from keras_bert.tokenizers.added_tokens import AddedTokenMatcher
from keras_bert.tokenizers.normalizers import Normalizer, Stage
from keras_bert.tokenizers.offsets import Tokens
from keras_bert.utils import compat, segment_ops
from keras_bert.utils.errors import InputError

MASK = "[MASK]"


class BaseTokenizer(keras.layers.Layer):
    """Converts raw strings to token ids in the graph.

    The pipeline is that of `tokenizers`: added tokens are matched in the raw text, the rest is
    normalized, normalized added tokens are matched, and the subword model encodes the rest. A
    subclass supplies the normalizers and the subword model. The five `special_tokens` are never
    matched, so a text cannot change the layout of a sequence.

    Args:
        vocabulary: The subword model's tokens, ordered by id.
        added_tokens: Tokens that are matched as a whole. Each is a string, or a dict with
            `content` and optionally `special`, `normalized`, `single_word`, `lstrip` and
            `rstrip`. Those that `vocabulary` lacks get the next ids.
        special_tokens: The token for each of the roles `pad`, `unk`, `cls`, `sep` and `mask`.
        max_length: Calling the layer truncates each sequence to this many tokens.
        separator_count: The number of separators between the texts of a pair, 1 or 2.
        use_token_type_ids: Whether the second text of a pair has token type 1. By default it
            does if `separator_count` is 1.
        truncation_side: The side from which truncation removes tokens, `right` or `left`.
        split_special_tokens: Whether special added tokens are encoded as ordinary text.

    Attributes:
        continues_word: bool `[vocabulary_size]`, whether each token can continue a word.
        special_ids: The ids of `special_tokens` and of the special added tokens.
    """

    lower_case = False
    continues_word: np.ndarray
    _requires_valid_utf8 = True
    _composes_in_model = False  # Whether accents are composed only after added tokens are matched.
    _mask_spellings: tuple[str, ...] = (MASK,)

    def __init__(
        self,
        vocabulary: Sequence[str],
        added_tokens: Sequence[str | Mapping[str, Any]],
        special_tokens: Mapping[str, str],
        max_length: int = 512,
        separator_count: int = 1,
        use_token_type_ids: bool | None = None,
        truncation_side: str = "right",
        split_special_tokens: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        compat.allow_non_tensor_inputs(self)
        if truncation_side not in ("right", "left") or separator_count not in (1, 2):
            raise InputError(
                "`truncation_side` must be 'right' or 'left', and `separator_count` 1 or 2; "
                f"received {truncation_side!r} and {separator_count!r}."
            )
        self.max_length = max_length
        self.separator_count = separator_count
        self.use_token_type_ids = (
            separator_count == 1 if use_token_type_ids is None else use_token_type_ids
        )
        self.truncation_side = truncation_side
        self.split_special_tokens = split_special_tokens

        # Arrays, because Keras would search a list for weights each time it collects them.
        self._added_tokens = np.array([AddedToken.parse(t) for t in added_tokens], dtype=object)
        tokens = tokenizer_definition.append_added_tokens(vocabulary, self._added_tokens)
        self._vocabulary = np.array(tokens, dtype=object)
        self._subword_count = len(vocabulary)
        ids = {token: index for index, token in enumerate(tokens)}
        expected = [special_tokens[role] for role in ROLES]
        if missing := [token for token in expected if token not in ids]:
            raise InputError(
                f"`vocabulary` is missing the special tokens {missing}; expected all of {expected}."
            )
        self.pad_id, self.unk_id, self.cls_id, self.sep_id, self.mask_id = (
            ids[t] for t in expected
        )
        self._added_ids = np.array([ids[token.content] for token in self._added_tokens], np.int32)
        special = [*expected, *(token.content for token in self._added_tokens if token.special)]
        self.special_ids = np.unique([ids[token] for token in special]).astype(np.int32)
        self.built = True

    @classmethod
    def from_pretrained(
        cls, name: str | os.PathLike[str], revision: str | None = None, **settings: Any
    ) -> BaseTokenizer:
        """Returns the tokenizer of a model, as an instance of the class that the model needs.

        Args:
            name: Any model that `keras_bert.load` opens.
            revision: The branch, tag or commit of a model on Hugging Face.
            **settings: Constructor arguments that replace the model's, such as `max_length`.
        """
        from keras_bert import checkpoints
        from keras_bert.tokenizers import loading

        checkpoint = checkpoints.read(name, weights=False, revision=revision)
        return loading.build_tokenizer(checkpoint, **settings)

    @property
    def vocabulary(self) -> list[str]:
        """All tokens, ordered by id: `subwords`, then the other added tokens."""
        return self._vocabulary.tolist()

    @property
    def vocabulary_size(self) -> int:
        """The length of `vocabulary`."""
        return len(self._vocabulary)

    @property
    def subwords(self) -> list[str]:
        """The subword model's tokens, which is `vocabulary` without appended added tokens."""
        return self._vocabulary[: self._subword_count].tolist()

    @property
    def special_tokens(self) -> dict[str, str]:
        """The token for each of the roles `pad`, `unk`, `cls`, `sep` and `mask`."""
        return {role: self._vocabulary[getattr(self, f"{role}_id")] for role in ROLES}

    def get_display_tokens(self) -> list[str]:
        """Returns each token of `vocabulary` as readable text."""
        return self.vocabulary

    def get_resources(self) -> list[Any]:
        """Returns the resources that a SavedModel must track."""
        return []

    def encode(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Returns int32 `[texts, None]` ids for the strings `texts`, without `cls` and `sep`."""
        tokens = self._encode_texts(self._convert_texts(texts), masks=False, with_offsets=False)
        return tf.RaggedTensor.from_row_lengths(tokens.ids, tokens.counts, validate=False)

    def encode_with_offsets(self, texts: tf.Tensor, masks: bool = False) -> Tokens:
        """Returns the ids of `encode` with their offsets in code points.

        Args:
            texts: string `[texts]`.
            masks: Whether a typed `[MASK]`, or the model's own spelling of it, is the mask token.
        """
        texts = self._convert_texts(texts)
        tokens = self._encode_texts(texts, masks, with_offsets=True)
        return offsets.convert_to_code_points(tokens, texts)

    def find_word_starts(self, tokens: Tokens) -> tf.Tensor:
        """Returns whether each of `tokens` is the first subword of a word."""
        return ~tf.gather(self.continues_word, tokens.ids)

    def tokenize(self, texts: tf.Tensor, masks: bool = False) -> dict[str, tf.Tensor]:
        """Returns the outputs of an export's `tokenize` signature, which are never truncated.

        Args:
            texts: string `[texts]`.
            masks: See `encode_with_offsets`.

        Returns:
            `token_ids`, `starts` and `ends`, padded to int32 `[texts, length]` and including
            `cls` and `sep`, and `count`, the int32 `[texts]` lengths.
        """
        tokens = self.encode_with_offsets(texts, masks)
        ids, starts, ends = (
            tf.pad(segment_ops.pad_segments(values, tokens.counts), [[0, 0], [1, 1]])
            for values in tokens[:3]
        )
        column, separator = tf.range(tf.shape(ids)[1]), tokens.counts[:, None] + 1
        ids = tf.where(
            column < separator, ids, tf.where(column > separator, self.pad_id, self.sep_id)
        )
        ids = tf.where(column == 0, self.cls_id, ids)
        return {"token_ids": ids, "starts": starts, "ends": ends, "count": tokens.counts + 2}

    def call(self, texts: tf.Tensor, pairs: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        """Returns the padded int32 `[texts, length]` encoder inputs for `texts` and `pairs`."""
        columns = [tf.reshape(column, [-1]) for column in (texts, pairs) if column is not None]
        (ids, types, lengths), _ = sequences.encode_and_truncate(self, self.max_length, *columns)
        return {
            "input_word_ids": segment_ops.pad_segments(ids, lengths, self.pad_id),
            "input_mask": segment_ops.pad_segments(tf.ones_like(ids), lengths),
            "input_type_ids": segment_ops.pad_segments(types, lengths),
        }

    def compute_output_spec(
        self, texts: keras.KerasTensor, pairs: keras.KerasTensor | None = None
    ) -> dict[str, keras.KerasTensor]:
        names = ("input_word_ids", "input_mask", "input_type_ids")
        return {name: keras.KerasTensor((texts.shape[0], None), "int32") for name in names}

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "special_tokens": self.special_tokens,
            "max_length": self.max_length,
            "separator_count": self.separator_count,
            "use_token_type_ids": self.use_token_type_ids,
            "truncation_side": self.truncation_side,
            "split_special_tokens": self.split_special_tokens,
        }

    def create_definition(self) -> Definition:
        """Returns the parsed `tokenizer.json` of this tokenizer."""
        special_tokens = self.special_tokens
        tokens = {token: AddedToken.parse(token, special=True) for token in special_tokens.values()}
        tokens |= {token.content: token for token in self._added_tokens}
        template = Template(
            special_tokens["cls"],
            special_tokens["sep"],
            self.separator_count,
            self.use_token_type_ids,
        )
        return self._create_subword_definition() | {
            "truncation": None,
            "padding": None,
            "added_tokens": tokenizer_definition.serialize_added_tokens(
                self.vocabulary, list(tokens.values())
            ),
            "post_processor": tokenizer_definition.create_post_processor(
                template, self.cls_id, self.sep_id
            ),
        }

    def _create_subword_definition(self) -> Definition:
        """Returns the normalizer, pre-tokenizer, model and decoder in `tokenizer.json`'s format."""
        raise NotImplementedError

    def _encode_subwords(self, texts: tf.Tensor, with_offsets: bool) -> Tokens:
        """Runs the subword model on normalized `texts`. Offsets count bytes."""
        raise NotImplementedError

    def _list_matched_tokens(self, normalized: bool) -> list[tuple[int, AddedToken]]:
        """Returns the added tokens, with ids, to match in the `normalized` or the raw text."""
        reserved = set(self.special_tokens.values())
        return [
            (token_id, token)
            for token_id, token in zip(self._added_ids.tolist(), self._added_tokens, strict=True)
            if token.normalized == normalized
            and token.content not in reserved
            and not (token.special and self.split_special_tokens)
        ]

    def _build_pipeline(
        self, normalizers: Sequence[Normalizer], final_stages: Sequence[Stage] = ()
    ) -> None:
        """Assembles the stages before the subword model. A subclass's constructor calls this.

        Args:
            normalizers: The stages whose output normalized added tokens are matched in.
            final_stages: The stages that follow all matching.
        """
        stages: list[Stage] = list(normalizers)
        if tokens := self._list_matched_tokens(normalized=True):
            contents = [token.content for _, token in tokens]
            # A character table does not compose accents, so both spellings must match.
            decomposed = [unicodedata.normalize("NFD", content) for content in contents]
            with tf.init_scope():
                strings = tf.constant(decomposed * self._composes_in_model + contents)
                for normalizer in normalizers:
                    strings = normalizer.normalize(strings)
            patterns = zip(strings.numpy(), tokens * 2, strict=False)
            # Of several tokens with the same normalized text, the reference takes the first.
            matched = {text.decode(): token for text, token in reversed(list(patterns)) if text}
            stages += [AddedTokenMatcher(matched)] if matched else []
        stages += final_stages

        raw = {token.content: (i, token) for i, token in self._list_matched_tokens(False)}
        content = self.special_tokens["mask"]
        mask = next((t for t in self._added_tokens if t.content == content), AddedToken(content))
        masks = dict.fromkeys((*self._mask_spellings, content), (self.mask_id, mask))
        self._stages = (*([AddedTokenMatcher(raw)] if raw else []), *stages)
        self._stages_with_mask = (AddedTokenMatcher(raw | masks), *stages)
        # Keras would track, and `Model.export` would save, a `tf.function` in an attribute.
        self._get_pipeline = functools.cache(self._create_pipeline)

    def _convert_texts(self, texts: tf.Tensor) -> tf.Tensor:
        texts = tf.convert_to_tensor(texts, tf.string)
        return offsets.sanitize_utf8(texts) if self._requires_valid_utf8 else texts

    def _encode_texts(self, texts: tf.Tensor, masks: bool, with_offsets: bool) -> Tokens:
        """Runs the pipeline on `texts`. All graphs share one trace, which shortens an export."""
        pipeline = self._get_pipeline(masks, with_offsets)
        return (pipeline.python_function if tf.executing_eagerly() else pipeline)(texts)

    def _create_pipeline(
        self, masks: bool, with_offsets: bool
    ) -> tf.types.experimental.PolymorphicFunction:
        def encode_texts(texts: tf.Tensor) -> Tokens:
            stages = self._stages_with_mask if masks else self._stages
            return self._run_pipeline(stages, texts, with_offsets)

        return tf.function(encode_texts, [tf.TensorSpec([None], tf.string)], autograph=False)

    def _run_pipeline(
        self, stages: Sequence[Stage], texts: tf.Tensor, with_offsets: bool
    ) -> Tokens:
        if not stages:
            return self._encode_subwords(texts, with_offsets)
        remaining = tuple(stages)[1:]
        encode_next = functools.partial(self._run_pipeline, remaining, with_offsets=with_offsets)
        return stages[0].encode(texts, encode_next, with_offsets)
