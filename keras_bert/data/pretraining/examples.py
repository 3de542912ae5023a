"""Samples pretraining examples as token ranges of a corpus, for many rows at once.

The rules are those of Google's `create_pretraining_data.py`. All arrays have one element for each
example, and all offsets count tokens from the start of the corpus. A span is one text of a pair.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keras_bert.data.pretraining.config import PretrainingDataConfig
from keras_bert.data.pretraining.tokenized_corpus import TokenizedCorpus


class Examples(NamedTuple):
    """Sampled examples.

    Attributes:
        starts: [spans, examples], the offset of each span's first token.
        lengths: [spans, examples]. There are two spans, or one without a sentence task.
        labels: 1 if the second span does not follow the first, else 0.
        next_offsets: The offset from which the next example of the same row is sampled.
    """

    starts: np.ndarray
    lengths: np.ndarray
    labels: np.ndarray
    next_offsets: np.ndarray


class _Passages(NamedTuple):
    """Ranges of whole sentences, each within one document."""

    first_sentences: np.ndarray
    stop_sentences: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    document_starts: np.ndarray
    document_stops: np.ndarray


def sample_examples(
    corpus: TokenizedCorpus,
    config: PretrainingDataConfig,
    offsets: np.ndarray,
    max_lengths: np.ndarray,
    random: np.random.Generator,
) -> Examples:
    """Samples one example at each of `offsets`.

    Args:
        corpus: The corpus.
        config: Supplies `sentence_task` and `short_seq_prob`.
        offsets: Each example starts with the sentence that contains its offset.
        max_lengths: The maximum number of tokens in each example's spans; at least 2.
        random: The source of all random choices.
    """
    count = len(offsets)
    is_short = random.random(count) < config.short_seq_prob
    target_lengths = np.where(is_short, random.integers(2, max_lengths + 1), max_lengths)
    passages = _find_passages(corpus, offsets, target_lengths)
    if config.sentence_task == "none":
        lengths = np.minimum(passages.stops - passages.starts, max_lengths)
        return Examples(passages.starts[None], lengths[None], np.zeros(count, int), passages.stops)

    # A passage of one sentence is not split, and always gets a random second span.
    boundary_counts = passages.stop_sentences - passages.first_sentences - 1
    split_sentences = passages.first_sentences + 1 + random.integers(boundary_counts.clip(1))
    splits = corpus.sentence_starts.take(split_sentences)
    starts, stops = np.stack([passages.starts, splits]), np.stack([splits, passages.stops])
    labels = (boundary_counts == 0) | (random.random(count) < 0.5)
    is_swapped = labels & (boundary_counts > 0) & (config.sentence_task == "sentence_order")
    is_random = labels & ~is_swapped
    starts, stops = (np.where(is_swapped, bounds[::-1], bounds) for bounds in (starts, stops))

    random_lengths = (target_lengths - (splits - passages.starts)).clip(1)
    random_bounds = _sample_unrelated(corpus, passages, split_sentences, random_lengths, random)
    starts[1], stops[1] = np.where(is_random, random_bounds, (starts[1], stops[1]))
    starts, lengths = _truncate_pairs(starts, stops - starts, max_lengths, random)
    # The sentences that a random span displaced go to the next example.
    return Examples(starts, lengths, labels, np.where(is_random, splits, passages.stops))


def _find_passages(
    corpus: TokenizedCorpus, offsets: np.ndarray, target_lengths: np.ndarray
) -> _Passages:
    """Extends the sentence at each offset to `target_lengths` tokens or the end of its document."""
    offsets = offsets % len(corpus.ids)
    documents = corpus.document_starts.searchsorted(offsets, "right") - 1
    document_starts = corpus.document_starts.take(documents)
    document_stops = corpus.document_starts.take(documents + 1)
    first_sentences = corpus.sentence_starts.searchsorted(offsets, "right") - 1
    starts = corpus.sentence_starts.take(first_sentences)
    min_stops = np.minimum(starts + target_lengths, document_stops)
    stop_sentences = corpus.sentence_starts.searchsorted(min_stops)
    stops = corpus.sentence_starts.take(stop_sentences)
    return _Passages(
        first_sentences, stop_sentences, starts, stops, document_starts, document_stops
    )


def _sample_unrelated(
    corpus: TokenizedCorpus,
    passages: _Passages,
    split_sentences: np.ndarray,
    target_lengths: np.ndarray,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the starts and stops of random second spans that do not continue `passages`.

    They come from other documents. If there is only one, they come from outside the first span
    and the sentence after it, or else repeat the first span.
    """
    token_count = len(corpus.ids)
    # That sentence is excluded even in the next document, as a long document is stored as several.
    excluded_stops = corpus.sentence_starts.take(split_sentences + 1, mode="clip")
    excluded_starts = passages.starts
    if corpus.document_count > 1:
        excluded_starts = passages.document_starts
        excluded_stops = np.maximum(excluded_stops, passages.document_stops)
    # Sampling by token, not by document, keeps very short documents from dominating.
    candidate_counts = token_count - (excluded_stops - excluded_starts)
    offsets = (excluded_stops + random.integers(candidate_counts.clip(1))) % token_count
    spans = _find_passages(corpus, offsets, target_lengths)
    # A span that starts before the first one must not reach the true continuation.
    splits = corpus.sentence_starts.take(split_sentences)
    stops = np.where(spans.starts < splits, np.minimum(spans.stops, splits), spans.stops)
    return spans.starts, stops


def _truncate_pairs(
    starts: np.ndarray, lengths: np.ndarray, max_lengths: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Shortens each pair's longer span to fit `max_lengths`, from either end at `random`."""
    first_limits = np.maximum(max_lengths - lengths[1], (max_lengths + 1) // 2)
    first_lengths = np.minimum(lengths[0], first_limits)
    kept_lengths = np.stack([first_lengths, np.minimum(lengths[1], max_lengths - first_lengths)])
    return starts + random.binomial(lengths - kept_lengths, 0.5), kept_lengths
