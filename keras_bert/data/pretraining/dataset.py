"""Builds packed, masked pretraining rows from a tokenized corpus.

A row depends only on the seed and its index, so a run can start at any step. An epoch divides the
corpus into windows of a row's length, and visits them in a new order. A row starts at its window
and adds examples, each sized to the remaining tokens, until it is full.

Rows are built in blocks with vectorized NumPy calls. These release the GIL, so a thread pool builds
the following blocks on the other cores.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np

from keras_bert.data.pretraining.config import DEFAULT_ROW_LENGTH, PretrainingDataConfig
from keras_bert.data.pretraining.examples import sample_examples
from keras_bert.data.pretraining.masking import Masker
from keras_bert.utils import cpu_info

if TYPE_CHECKING:
    from keras_bert.data.pretraining.tokenized_corpus import TokenizedCorpus
    from keras_bert.tokenizers.base import BaseTokenizer

logger = logging.getLogger(__name__)

Rows = dict[str, np.ndarray]  # The first axis of each array is the row.

# Large enough that little time is spent holding the GIL. Changing it changes every row.
_BLOCK_TOKENS = 2**19
_MAX_THREADS = 8
_MIN_EXAMPLE_LENGTH = 5  # [CLS] a [SEP] b [SEP]


class PretrainingDataset:
    """An infinite sequence of rows, with new examples and masks in every epoch.

    Args:
        corpus: Its sentences must have at most `get_window_length(config)` tokens.
        tokenizer: The tokenizer of `corpus`.
        config: How to build rows.
        seed: Determines all rows.
        thread_count: The number of blocks to build in parallel. By default, one for each core.

    Attributes:
        row_length: The number of tokens in a row.
        rows_per_epoch: The number of rows that covers the corpus once.
        fingerprint: A digest of the corpus.
    """

    def __init__(
        self,
        corpus: TokenizedCorpus,
        tokenizer: BaseTokenizer,
        config: PretrainingDataConfig,
        seed: int,
        thread_count: int | None = None,
    ) -> None:
        self._corpus, self._tokenizer, self._config, self._seed = corpus, tokenizer, config, seed
        self.row_length = config.max_seq_length or DEFAULT_ROW_LENGTH
        self._window_length = get_window_length(config)
        self.rows_per_epoch = math.ceil(len(corpus.ids) / self._window_length)
        self.fingerprint = corpus.fingerprint
        prediction_count = max(1, round(config.masked_lm_prob * self._window_length))
        self._masker = Masker(
            tokenizer.mask_id,
            tokenizer.continues_word,
            config.masked_lm_prob,
            min(prediction_count, config.max_predictions_per_seq or prediction_count),
            config.do_whole_word_mask,
        )
        self._block_size = max(_BLOCK_TOKENS // self.row_length, 1)
        self._thread_count = thread_count or min(cpu_info.get_cpu_count(), _MAX_THREADS)
        self._executor = ThreadPoolExecutor(self._thread_count)
        self._blocks: dict[int, Future[Rows]] = {}
        if corpus.document_count == 1 and config.sentence_task == "next_sentence":
            logger.warning(
                "The corpus is a single document, so the random spans of next-sentence "
                "prediction come from that same document. Separate documents with blank lines, "
                "or set `sentence_task` to sentence_order or none."
            )

    def get_rows(self, start: int, count: int) -> Rows:
        """Returns `count` consecutive rows. Reading in ascending order is fastest.

        Returns:
            The encoder's inputs, each int32 [count, row_length]; `masked_lm_positions`,
            `masked_lm_ids` and `masked_lm_weights`, each [count, max_predictions]; and, with a
            sentence task, `next_sentence_positions`, `next_sentence_labels` and
            `next_sentence_weights`, each [count, max_examples].
        """
        batches, size = [], self._block_size
        for block_index in range(start // size, (start + count - 1) // size + 1):
            offset = start - block_index * size
            rows = slice(max(offset, 0), offset + count)
            batches.append({name: x[rows] for name, x in self._get_block(block_index).items()})
        return concatenate_rows(batches)

    def _get_block(self, block_index: int) -> Rows:
        if next(iter(self._blocks), None) != block_index:
            # Reading ahead starts at the second block, so that a short job builds only one.
            read_ahead = self._thread_count if block_index else 0
            self._blocks = {
                index: self._blocks.get(index) or self._executor.submit(self._build_block, index)
                for index in range(block_index, block_index + read_ahead + 1)
            }
        return self._blocks[block_index].result()

    def _build_block(self, block_index: int) -> Rows:
        random = np.random.default_rng([self._seed, 0, block_index])
        size, row_length = self._block_size, self.row_length
        special_token_count = row_length - self._window_length
        offsets = self._compute_window_offsets(range(block_index * size, (block_index + 1) * size))
        has_sentence_task = self._config.sentence_task != "none"
        max_examples = row_length // _MIN_EXAMPLE_LENGTH
        if has_sentence_task:  # The model computes an output for each example slot, used or not.
            max_examples = min(max_examples, 4 + row_length // 32)
        cls_positions, labels, weights = np.zeros((3, size, max_examples), np.int32)

        # Each pass appends one example to every row that has enough tokens left.
        rows, used_lengths = np.arange(size), np.zeros(size, int)
        spans: list[np.ndarray] = []
        for example_index in range(max_examples if has_sentence_task else row_length):
            max_lengths = self._window_length - used_lengths
            examples = sample_examples(self._corpus, self._config, offsets, max_lengths, random)
            if has_sentence_task:
                cls_positions[rows, example_index] = used_lengths
                labels[rows, example_index], weights[rows, example_index] = examples.labels, 1
            cls_indices = rows * row_length + used_lengths
            first_indices = cls_indices + 1
            for type_id, lengths in enumerate(examples.lengths):
                columns = (first_indices, examples.starts[type_id], lengths, cls_indices)
                spans.append(np.stack(np.broadcast_arrays(*columns, example_index + 1, type_id)))
                first_indices = first_indices + lengths + 1
            used_lengths = used_lengths + examples.lengths.sum(axis=0) + special_token_count
            is_open = used_lengths <= row_length - _MIN_EXAMPLE_LENGTH
            rows, used_lengths = rows[is_open], used_lengths[is_open]
            offsets = examples.next_offsets[is_open]
            if not len(rows):
                break

        block = self._fill_rows(np.concatenate(spans, axis=1), random)
        if has_sentence_task:
            block["next_sentence_positions"], block["next_sentence_labels"] = cls_positions, labels
            block["next_sentence_weights"] = weights.astype(np.float32)
        return block

    def _fill_rows(self, spans: np.ndarray, random: np.random.Generator) -> Rows:
        """Returns the masked rows of a block.

        Args:
            spans: [6, spans] in any order: the flat index of the first token in the block,
                its corpus offset, the length, the flat index of the example's `[CLS]`, the
                example's 1-based number in its row, and the token type.
            random: The source of the masks.
        """
        tokenizer, shape = self._tokenizer, (self._block_size, self.row_length)
        spans = spans.take(spans[0].argsort(), axis=1)
        first_indices, _, lengths, cls_indices, example_numbers, type_ids = spans.astype(np.int32)
        sep_indices = first_indices + lengths
        # A slot belongs to the last span that starts at or before it. A first span starts at
        # its [CLS], and padding belongs to the span before it.
        is_boundary = np.zeros(math.prod(shape), bool)
        is_boundary[np.where(type_ids, first_indices, cls_indices)[1:]] = True
        span_indices = np.cumsum(is_boundary, dtype=np.intp)
        indices = np.arange(len(span_indices), dtype=np.int32)
        is_token = indices <= sep_indices.take(span_indices)

        corpus_offsets = (spans[1] - spans[0]).take(span_indices) + indices
        ids = self._corpus.ids.take(corpus_offsets, mode="clip").astype(np.int32)
        ids[~is_token], is_candidate = tokenizer.pad_id, is_token.copy()
        ids[cls_indices], ids[sep_indices] = tokenizer.cls_id, tokenizer.sep_id
        is_candidate[cls_indices] = is_candidate[sep_indices] = False
        inputs = {
            "input_mask": example_numbers.take(span_indices),
            "input_type_ids": type_ids.take(span_indices),
            "position_ids": indices - cls_indices.take(span_indices),
        }
        rows = {name: (values * is_token).reshape(shape) for name, values in inputs.items()}
        return rows | self._masker.mask_rows(
            ids.reshape(shape), is_candidate.reshape(shape), random
        )

    def _compute_window_offsets(self, rows: range) -> np.ndarray:
        """Returns the window offset of each of `rows`, by a shuffle that needs no memory.

        A stride that is coprime to the number of windows visits each window once in an epoch.
        """
        window_count, window_length = self.rows_per_epoch, self._window_length
        offsets = []
        for epoch in range(rows.start // window_count, (rows.stop - 1) // window_count + 1):
            random = np.random.default_rng([self._seed, 1, epoch])
            while math.gcd(stride := int(random.integers(1, window_count + 1)), window_count) != 1:
                pass
            first = max(rows.start - epoch * window_count, 0)
            count = min(rows.stop - epoch * window_count, window_count) - first
            windows = first * stride % window_count + np.arange(count) * stride
            offsets.append(windows * window_length + random.integers(window_count * window_length))
        return np.concatenate(offsets) % (window_count * window_length)


def get_window_length(config: PretrainingDataConfig) -> int:
    """Returns the number of corpus tokens in a row of `config` that holds one example."""
    special_token_count = 2 if config.sentence_task == "none" else 3
    return (config.max_seq_length or DEFAULT_ROW_LENGTH) - special_token_count


def concatenate_rows(batches: Sequence[Rows]) -> Rows:
    """Returns a copy of `batches`, concatenated along the row axis."""
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
