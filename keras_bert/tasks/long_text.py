"""Fits texts that exceed `max_length` into sequences, for tasks with one result for each text."""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from keras_bert.tokenizers import sequences
from keras_bert.tokenizers.base import BaseTokenizer
from keras_bert.tokenizers.sequences import Sequences, Spans
from keras_bert.utils import segment_ops
from keras_bert.utils.errors import InputError

MODES = TRUNCATE, HEAD_TAIL, WINDOWS = ("truncate", "head_tail", "windows")
# Sun et al. (2019) keep the first 128 and the last 382 of 510 tokens.
_HEAD_DIVISOR = 4


class EncodingContext(NamedTuple):
    """Relates sequences to the texts that they came from.

    Attributes:
        truncated: bool `[texts]`, whether some token of the text is in no sequence.
        text_indices: int32 `[sequences]`, the text of each. None if each text is one sequence.
    """

    truncated: tf.Tensor
    text_indices: tf.Tensor | None = None


def validate_mode(long_text: str) -> str:
    """Returns `long_text`, or raises `InputError` if it is not one of `MODES`."""
    if long_text not in MODES:
        raise InputError(f"`long_text` must be one of {', '.join(MODES)}; received {long_text!r}.")
    return long_text


def encode_texts(
    tokenizer: BaseTokenizer,
    max_length: int,
    long_text: str,
    texts: tf.Tensor,
    pairs: tf.Tensor | None = None,
    is_pair: tf.Tensor | bool = True,
    prompt_lengths: tf.Tensor | None = None,
) -> tuple[Sequences, EncodingContext]:
    """Tokenizes texts or pairs. All modes give the same sequence for an input that fits.

    Args:
        tokenizer, max_length, texts, pairs, is_pair: See `sequences.encode_and_truncate`.
        long_text: `truncate` drops the excess tokens. `head_tail` drops the middle, and keeps a
            quarter of the tokens from the start. `windows` covers the text with evenly spaced
            full-length windows; of a pair, it covers the longer text and truncates the other.
        prompt_lengths: int32 `[texts]`, the number of leading tokens of each single text that
            `head_tail` keeps and that every window repeats, up to half of a sequence.
    """
    if long_text == TRUNCATE:
        joined, truncated = sequences.encode_and_truncate(
            tokenizer, max_length, texts, pairs, is_pair
        )
        return joined, EncodingContext(truncated)
    if pairs is None:
        pairs, is_pair = tf.fill(tf.shape(texts), ""), False
    spans = [Spans.from_ragged(tokenizer.encode(column)) for column in (texts, pairs)]
    first, second = (column.lengths for column in spans)
    kept = sequences.compute_kept_lengths(tokenizer, max_length, first, second, is_pair)
    repeated = 0 if prompt_lengths is None else tf.minimum(prompt_lengths, kept[0] // 2)
    if long_text == HEAD_TAIL:
        first_part, second_part = (
            _remove_gap(
                column.truncate(size),
                tf.maximum(size // _HEAD_DIVISOR, repeated),
                column.lengths - size,
            )
            for column, size in zip(spans, kept, strict=True)
        )
        joined = sequences.add_special_tokens(tokenizer, first_part, second_part, is_pair)
        return joined, EncodingContext(kept[0] + kept[1] < first + second)

    is_first_longer = first >= second
    lengths, sizes = tf.maximum(first, second), tf.where(is_first_longer, *kept)
    steps = tf.maximum(sizes - repeated, 1)
    counts = tf.maximum((lengths - repeated + steps - 1) // steps, 1)
    text_indices, numbers = segment_ops.compute_segment_ids_and_positions(counts)
    # The product of a window's number and the text's length can overflow int32.
    excess, gaps = (
        tf.cast(tf.gather(x, text_indices), tf.int64) for x in (lengths - sizes, counts - 1)
    )
    shifts = tf.cast(tf.cast(numbers, tf.int64) * excess // tf.maximum(gaps, 1), tf.int32)
    slides = tf.gather(is_first_longer, text_indices)
    first_part, second_part = (
        Spans(
            column.ids,
            tf.gather(column.starts, text_indices) + tf.where(is_sliding, shifts, 0),
            tf.gather(column_kept, text_indices),
        )
        for column, column_kept, is_sliding in zip(spans, kept, (slides, ~slides), strict=True)
    )
    if prompt_lengths is not None:
        unshifted = first_part._replace(starts=first_part.starts - shifts)
        first_part = _remove_gap(unshifted, tf.gather(repeated, text_indices), shifts)
    is_pair = tf.gather(tf.broadcast_to(is_pair, tf.shape(texts)), text_indices)
    joined = sequences.add_special_tokens(tokenizer, first_part, second_part, is_pair)
    truncated = kept[0] + kept[1] - sizes < tf.minimum(first, second)
    return joined, EncodingContext(truncated, text_indices)


def pool_windows(outputs: tf.Tensor, context: EncodingContext, use_max: bool = False) -> tf.Tensor:
    """Reduces `outputs` to a row for each text: the mean or, with `use_max`, the maximum."""
    if context.text_indices is None:
        return outputs
    reduce = tf.math.unsorted_segment_max if use_max else tf.math.unsorted_segment_mean
    return reduce(outputs, context.text_indices, tf.size(context.truncated))


def _remove_gap(spans: Spans, head_lengths: tf.Tensor, gap_lengths: tf.Tensor) -> Spans:
    """Returns spans of the same lengths that skip `gap_lengths` tokens after `head_lengths`."""
    indices, positions = segment_ops.compute_segment_ids_and_positions(spans.lengths)
    is_tail = positions >= tf.gather(head_lengths, indices)
    positions += tf.where(is_tail, tf.gather(gap_lengths, indices), 0)
    ids = tf.gather(spans.ids, tf.gather(spans.starts, indices) + positions)
    return Spans(ids, segment_ops.compute_offsets(spans.lengths), spans.lengths)
