"""Splits documents into overlapping passages that fit the model's `max_length`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from keras_bert.inference.prediction import LocalModel
from keras_bert.search.documents import Document, join_title

_OVERLAP_DIVISOR = 4  # A passage repeats a quarter of the previous one.


class Passage(NamedTuple):
    """Characters `start:end` of a document's text. `text` is what the model reads, with a title."""

    start: int
    end: int
    text: str


def split_documents(
    model: LocalModel, documents: Sequence[Document], prefix: str
) -> Iterator[list[Passage]]:
    """Yields, for each document, passages that cover all of its text.

    Args:
        model: The embedder, for its tokenizer and `max_length`.
        documents: The documents, which are tokenized in one padded batch.
        prefix: The text that will precede each passage. Its tokens count against `max_length`.
    """
    max_length = model.metadata.max_length
    header_lengths = model.tokenize([prefix + document.title for document in documents])["count"]
    tokens = model.tokenize([document.text for document in documents])
    for row, document in enumerate(documents):
        # The title precedes each passage, unless it takes more than half of the tokens.
        title_fits = header_lengths[row] <= max_length // 2
        token_budget = max_length - int(header_lengths[row]) if title_fits else max_length // 2
        text_tokens = slice(1, tokens["count"][row] - 1)
        starts, ends = tokens["starts"][row, text_tokens], tokens["ends"][row, text_tokens]
        title = document.title if title_fits or not document.text else ""
        yield [
            Passage(start, end, join_title(title, document.text[start:end]))
            for start, end in _compute_spans(starts, ends, token_budget)
        ]


def _compute_spans(
    starts: np.ndarray, ends: np.ndarray, token_budget: int
) -> Iterator[tuple[int, int]]:
    """Yields character spans of at most `token_budget` tokens, given each token's offsets."""
    token_count, first = len(starts), 0
    if not token_count:
        yield 0, 0
    word_starts = np.flatnonzero(starts[1:] > ends[:-1]) + 1

    def align_to_word(token_index: int) -> int:
        """Moves `token_index` back to a nearby word start, as a split word has other tokens."""
        nearby = word_starts[word_starts.searchsorted(token_index - token_budget // 8) :]
        nearby = nearby[:token_budget]
        return int(nearby[nearby <= token_index].max(initial=0)) or token_index

    while first < token_count:
        is_last = first + token_budget >= token_count
        stop = token_count if is_last else align_to_word(first + token_budget)
        yield int(starts[first]), int(ends[stop - 1])
        next_first = align_to_word(stop - token_budget // _OVERLAP_DIVISOR)
        first = token_count if is_last else max(next_first, first + 1)
