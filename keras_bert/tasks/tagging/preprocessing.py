"""Splits the texts of a `Tagger` into lines and words, as its training examples imply."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_bert.data.examples import TaggedSentence
from keras_bert.tasks.text_inputs import create_text_tensor
from keras_bert.tokenizers.base import BaseTokenizer, Tokens
from keras_bert.utils import segment_ops

_LINE_BREAK = "[\n\v\f\r\x85\u2028\u2029]"
_TOKENIZATION_BATCH_SIZE = 2048
# Examples are lines if fewer than this fraction of them have a line break.
_MAX_MULTI_LINE_FRACTION = 0.1
# Fewer entities than this fraction that end inside a word are more likely annotation errors.
_MIN_SUBWORD_FRACTION = 0.005
# For each length setting: its percentile of the training lines, and its minimum in tokens.
_LENGTH_RULES = {"max_sentence_length": (99, 48), "window_length": (75, 32)}


class Lines(NamedTuple):
    """The tokens of texts, divided into lines that the encoder reads separately.

    Attributes:
        tokens: The tokens of each text, with offsets in that text.
        counts: int32 `[lines]`, the number of tokens of each line. Each text has at least one line.
    """

    tokens: Tokens
    counts: tf.Tensor

    def find_line_starts(self) -> tf.Tensor:
        """Returns bool `[tokens]`, whether each token is the first of its line."""
        return segment_ops.compute_segment_ids_and_positions(self.counts)[1] == 0


def encode_lines(tokenizer: BaseTokenizer, texts: tf.Tensor, split_lines: bool) -> Lines:
    """Tokenizes each line of `texts` alone, or without `split_lines` each text as one line."""
    if not split_lines:
        tokens = tokenizer.encode_with_offsets(texts)
        return Lines(tokens, tokens.counts)
    indices, lines, _ = tf.raw_ops.StringSplitV2(
        input=tf.strings.regex_replace(texts, _LINE_BREAK, "\n"), sep="\n"
    )
    text_ids, line_numbers = tf.unstack(tf.cast(indices, tf.int32), 2, axis=1)
    tokens = tokenizer.encode_with_offsets(lines)
    line_starts = segment_ops.compute_offsets(tf.strings.length(lines, unit="UTF8_CHAR") + 1)
    line_starts -= tf.gather(line_starts, tf.range(tf.size(lines)) - line_numbers)
    shifts = tf.gather(line_starts, tokens.compute_text_indices())
    text_counts = tf.math.unsorted_segment_sum(tokens.counts, text_ids, tf.size(texts))
    kept_lines = segment_ops.find_true_indices((tokens.counts > 0) | (line_numbers == 0))
    return Lines(
        Tokens(tokens.ids, tokens.starts + shifts, tokens.ends + shifts, text_counts),
        tf.gather(tokens.counts, kept_lines),
    )


def find_word_starts(tokenizer: BaseTokenizer, lines: Lines, tag_subwords: bool) -> tf.Tensor:
    """Returns bool `[tokens]`, whether each token of `lines` has a tag of its own.

    With `tag_subwords`, only a token that continues a character or follows a bare space has none.
    """
    tokens = lines.tokens
    begins_word = tokenizer.find_word_starts(tokens._replace(counts=lines.counts))
    if not tag_subwords:
        return begins_word
    previous_starts, previous_ends = (tf.roll(x, 1, 0) for x in (tokens.starts, tokens.ends))
    return begins_word | ((tokens.starts >= previous_ends) & (previous_ends > previous_starts))


def find_given_word_starts(texts: tf.Tensor, lines: Lines, word_starts: tf.Tensor) -> tf.Tensor:
    """Returns whether each token of `lines` begins a word, given zero-padded `word_starts`."""
    tokens = lines.tokens
    lengths = tf.strings.length(texts) + 1  # The byte count bounds every code point offset.
    text_offsets = segment_ops.compute_offsets(lengths)
    starts = tf.minimum(tf.maximum(tf.pad(word_starts, [[0, 0], [1, 0]]), 0), lengths[:, None] - 1)
    starts = tf.reshape(starts + text_offsets[:, None], [-1])
    marks = tf.math.unsorted_segment_sum(tf.ones_like(starts), starts, tf.reduce_sum(lengths))
    # A token belongs to the word of its last character, as its first may be a space.
    text_ids = tokens.compute_text_indices()
    last_offsets = tf.maximum(tokens.ends - 1, tokens.starts) + tf.gather(text_offsets, text_ids)
    word_ids = tf.gather(tf.cumsum(marks), last_offsets)
    return (word_ids != tf.pad(word_ids, [[1, 0]])[:-1]) | lines.find_line_starts()


def find_word_bounds(tokens: Tokens, begins_word: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the first and last of `tokens` of each word in `begins_word` that is not blank."""
    first, last = segment_ops.find_segment_bounds(begins_word)
    is_nonempty = tf.gather(tokens.ends, last) > tf.gather(tokens.starts, first)
    indices = segment_ops.find_true_indices(is_nonempty)
    return tf.gather(first, indices), tf.gather(last, indices)


def infer_input_settings(
    tokenizer: BaseTokenizer, examples: Sequence[TaggedSentence]
) -> dict[str, Any]:
    """Returns the `stored_settings` of a `Tagger` with `tokenizer` that `examples` imply."""
    line_break = re.compile(_LINE_BREAK)
    multi_line = [example for example in examples if line_break.search(example.text.strip())]
    split_lines = len(multi_line) < _MAX_MULTI_LINE_FRACTION * len(examples) and not any(
        line_break.search(example.text, entity.start, entity.end)
        for example in multi_line
        for entity in example.entities
    )
    lengths, subword_entity_count = [], 0
    for batch in itertools.batched(examples, _TOKENIZATION_BATCH_SIZE):
        texts = create_text_tensor([example.text for example in batch])
        lines = encode_lines(tokenizer, texts, split_lines)
        lengths += lines.counts.numpy().tolist()
        is_word_start, is_subword_start = (
            find_word_starts(tokenizer, lines, tag_subwords).numpy()
            for tag_subwords in (False, True)
        )
        inner_starts = np.where(is_subword_start & ~is_word_start, lines.tokens.starts, -1)
        rows = np.split(inner_starts, np.cumsum(lines.tokens.counts)[:-1])
        for example, row in zip(batch, rows, strict=True):
            offsets = set(row.tolist())
            subword_entity_count += sum(not offsets.isdisjoint(e[:2]) for e in example.entities)
    entity_count = sum(len(example.entities) for example in examples)
    return {
        **{
            name: max(int(np.percentile(lengths, percentile, method="higher")), minimum)
            for name, (percentile, minimum) in _LENGTH_RULES.items()
        },
        "split_lines": split_lines,
        "tag_subwords": subword_entity_count > _MIN_SUBWORD_FRACTION * entity_count,
    }
