"""Builds encoder sequences, `[CLS] A [SEP]` or `[CLS] A [SEP] B [SEP]`, truncated or windowed."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import tensorflow as tf

from keras_bert.utils import segment_ops


class _Tokenizer(Protocol):
    cls_id: int
    sep_id: int
    separator_count: int
    use_token_type_ids: bool
    truncation_side: str

    def encode(self, texts: tf.Tensor) -> tf.RaggedTensor: ...


class Spans(NamedTuple):
    """Slices `ids[start : start + length]` of a flat vector of token ids."""

    ids: tf.Tensor
    starts: tf.Tensor
    lengths: tf.Tensor

    @classmethod
    def from_ragged(cls, rows: tf.RaggedTensor) -> Spans:
        """Returns a span for each row of the int32 `[spans, None]` ids in `rows`."""
        lengths = rows.row_lengths()
        return cls(rows.values, segment_ops.compute_offsets(lengths), lengths)

    def truncate(self, lengths: tf.Tensor, side: str = "right") -> Spans:
        """Returns the spans shortened to `lengths` by removing tokens from `side`."""
        starts = self.starts if side == "right" else self.starts + self.lengths - lengths
        return Spans(self.ids, starts, lengths)


class Sequences(NamedTuple):
    """Concatenated sequences with special tokens: int32 `[tokens]` ids and token types."""

    ids: tf.Tensor
    types: tf.Tensor
    lengths: tf.Tensor  # [sequences]


class Windows(NamedTuple):
    """Overlapping windows that cover every token of every text. An empty text has one."""

    spans: Spans
    text_indices: tf.Tensor  # [windows] the index of each window's text
    best_window_indices: tf.Tensor  # [tokens] the window in which each token has the most context


def add_special_tokens(
    tokenizer: _Tokenizer,
    first: Spans,
    second: Spans | None = None,
    is_pair: tf.Tensor | bool = True,
) -> Sequences:
    """Returns a sequence for each span of `first`, or for each pair of spans.

    Args:
        tokenizer: Supplies the special tokens and the pair layout.
        first: The first text of each sequence.
        second: The second text of each sequence, if any.
        is_pair: bool `[sequences]`. Where it is false, `second` is omitted.
    """
    lengths = first.lengths + 2
    if second is not None:
        lengths += tf.where(is_pair, second.lengths + tokenizer.separator_count, 0)
    sequence_ids, positions = segment_ops.compute_segment_ids_and_positions(lengths)
    # Each token is gathered from the concatenation of [CLS], [SEP], `first.ids` and `second.ids`.
    table = [[tokenizer.cls_id, tokenizer.sep_id], first.ids]
    index = tf.gather(first.starts + 1, sequence_ids) + positions
    first_ends = tf.gather(first.lengths, sequence_ids)
    is_text, types = positions <= first_ends, tf.zeros_like(positions)
    if second is not None:
        table.append(second.ids)
        second_positions = positions - first_ends - (1 + tokenizer.separator_count)
        in_second = second_positions >= 0
        second_starts = tf.gather(second.starts + (tf.size(first.ids) + 2), sequence_ids)
        index = tf.where(in_second, second_starts + second_positions, index)
        is_text |= in_second & (second_positions < tf.gather(second.lengths, sequence_ids))
        if tokenizer.use_token_type_ids:
            types = tf.cast(in_second, tf.int32)
    index = tf.where(is_text, index, 1) * tf.sign(positions)
    return Sequences(tf.gather(tf.concat(table, 0), index), types, lengths)


def encode_and_truncate(
    tokenizer: _Tokenizer,
    max_length: int,
    texts: tf.Tensor,
    pairs: tf.Tensor | None = None,
    is_pair: tf.Tensor | bool = True,
) -> tuple[Sequences, tf.Tensor]:
    """Encodes each text or pair as one sequence of at most `max_length` tokens.

    Args:
        tokenizer: The tokenizer.
        max_length: The length limit, including special tokens.
        texts: string `[sequences]`.
        pairs: string `[sequences]`, the second text of each pair, if any.
        is_pair: See `add_special_tokens`.

    Returns:
        The sequences, and bool `[sequences]`, whether each was truncated.
    """
    side = tokenizer.truncation_side
    first = Spans.from_ragged(tokenizer.encode(texts))
    if pairs is None:
        lengths = tf.minimum(first.lengths, max_length - 2)
        return add_special_tokens(tokenizer, first.truncate(lengths, side)), lengths < first.lengths
    second = Spans.from_ragged(tokenizer.encode(pairs))
    kept = compute_kept_lengths(tokenizer, max_length, first.lengths, second.lengths, is_pair)
    spans = first.truncate(kept[0], side), second.truncate(kept[1], side)
    is_truncated = kept[0] + kept[1] < first.lengths + second.lengths
    return add_special_tokens(tokenizer, *spans, is_pair), is_truncated


def compute_kept_lengths(
    tokenizer: _Tokenizer,
    max_length: int,
    first_lengths: tf.Tensor,
    second_lengths: tf.Tensor,
    is_pair: tf.Tensor | bool = True,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns how many tokens of each text of a pair fit into a sequence of `max_length`.

    The longer text is truncated first. If both are, the longer keeps the odd token. Where
    `is_pair` is false, the second text keeps none.
    """
    budget = max_length - 2 - tokenizer.separator_count
    half_budget = tf.where(first_lengths > second_lengths, budget - budget // 2, budget // 2)
    limits = tf.where(is_pair, tf.maximum(half_budget, budget - second_lengths), max_length - 2)
    first_kept = tf.minimum(first_lengths, limits)
    return first_kept, tf.where(is_pair, tf.minimum(budget - first_kept, second_lengths), 0)


def create_sliding_windows(
    ids: tf.Tensor, counts: tf.Tensor, size: tf.Tensor | int, step: tf.Tensor | int
) -> Windows:
    """Returns windows of at most `size` tokens, whose starts are `step` tokens apart.

    Args:
        ids: int32 `[tokens]`, the concatenated ids of all texts.
        counts: int32 `[texts]`, the number of tokens of each text.
        size: The window length, a scalar or `[texts]`.
        step: The stride, a scalar or `[texts]`.
    """
    size = size + tf.zeros_like(counts)
    step = tf.minimum(step, size)  # A longer step would skip tokens.
    window_counts = 1 + (tf.maximum(counts - size, 0) + step - 1) // step
    texts, window_indices = segment_ops.compute_segment_ids_and_positions(window_counts)
    offsets = window_indices * tf.gather(step, texts)
    spans = Spans(
        ids,
        starts=tf.gather(segment_ops.compute_offsets(counts), texts) + offsets,
        lengths=tf.minimum(tf.gather(size, texts), tf.gather(counts, texts) - offsets),
    )

    sequence_ids, positions = segment_ops.compute_segment_ids_and_positions(counts)
    margin = (size - step + 1) // 2
    nearest = (positions - tf.gather(margin, sequence_ids)) // tf.gather(step, sequence_ids)
    nearest = tf.clip_by_value(nearest, 0, tf.gather(window_counts - 1, sequence_ids))
    return Windows(
        spans,
        texts,
        best_window_indices=tf.gather(segment_ops.compute_offsets(window_counts), sequence_ids)
        + nearest,
    )
