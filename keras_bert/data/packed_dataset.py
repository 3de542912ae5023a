"""Tokenized examples, and packed batches of a fixed shape for training on them.

The items are sorted by length into `batch_size` strata, and each batch draws one item from each.
All batches then have nearly the same number of tokens, and each stratum has a fixed offset in the
packed rows for the whole run. XLA compiles each shape once, and few slots are padding.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_bert.layers import packing
from keras_bert.tokenizers.sequences import Sequences

IGNORED = -1  # The target of a token that has none.
_TOKENIZATION_BATCH_SIZE = 2048
_DIGEST_BATCH_SIZE = 256
# The longest item sets the row length, so one outlier would slow every step. The second shape fits
# all but this fraction of the steps, and is used if it has at most this relative cost.
_OUTLIER_STEP_FRACTION, _MAX_SECOND_SHAPE_COST = 0.05, 0.8
_MIN_STEPS_FOR_SECOND_SHAPE = 100

_assign_offsets = tf.function(
    packing.assign_first_fit_offsets,
    [tf.TensorSpec([None], tf.int32), tf.TensorSpec([], tf.int32)],
    autograph=False,
)


@dataclasses.dataclass(frozen=True)
class TokenizedDataset:
    """The training data of a task. An item is a text, a window, or a group of separate texts.

    Attributes:
        ids, types: The token ids and token types of all sequences, concatenated.
        lengths: `[items, sequences_per_item]`. A length of 0 marks an absent sequence.
        targets: A row for each item or, if `per_token`, for each token. It may be a sparse matrix.
        per_token: Whether each token has a target.
        weights: The loss weight of each row of `targets`. By default, 1.
        features: Arrays with a row for each sequence, in the order of `lengths.ravel()`. A batch
            has their rows in the order of its `cls_indices`.
        constants: Arrays that every batch has unchanged.
    """

    ids: np.ndarray
    types: np.ndarray
    lengths: np.ndarray
    targets: Any
    per_token: bool = False
    weights: np.ndarray | None = None
    features: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    constants: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @classmethod
    def build(
        cls,
        examples: Sequence[Any],
        tokenize: Callable[[Sequence[Any]], tuple[Sequences, np.ndarray]],
        sequences_per_item: int = 1,
        per_token: bool = False,
    ) -> TokenizedDataset:
        """Concatenates the sequences and targets that `tokenize` gives for `examples`."""
        size = _TOKENIZATION_BATCH_SIZE
        batches = (tokenize(examples[i : i + size]) for i in range(0, len(examples), size))
        columns = zip(*((*sequences, targets) for sequences, targets in batches), strict=True)
        ids, types, lengths, targets = map(np.concatenate, columns)
        return cls(ids, types, lengths.reshape(-1, sequences_per_item), targets, per_token)

    def get_targets(self, indices: np.ndarray | slice) -> np.ndarray:
        """Returns the rows `indices` of `targets` as a dense array."""
        rows = self.targets[indices]
        return rows if isinstance(rows, np.ndarray) else rows.toarray()

    def compute_digest(self) -> str:
        """Returns a description of the data that changes whenever the data does."""
        digest = hashlib.sha256()
        for array in (self.ids, self.lengths, *self.features.values()):
            digest.update(array.tobytes())
        size = _DIGEST_BATCH_SIZE
        for start in range(0, self.targets.shape[0], size):
            digest.update(self.get_targets(slice(start, start + size)).tobytes())
        return f"data with the digest {digest.hexdigest()[:12]}"


class PackedBatchSampler:
    """Draws batches that depend only on the seed and the step. An epoch has each item once.

    Args:
        dataset: The items.
        batch_size: The number of items in one step, over all shards.
        shard_count: The number of equal parts of a batch.
        seed: Seeds the order of the items.
        allow_second_shape: Whether to use a smaller shape in the steps without a length
            outlier, if that saves enough to repay a second compilation.

    Attributes:
        dataset: The items.
        steps_per_epoch: The number of batches that cover `dataset`.
    """

    def __init__(
        self,
        dataset: TokenizedDataset,
        batch_size: int,
        shard_count: int = 1,
        seed: int = 0,
        allow_second_shape: bool = False,
    ) -> None:
        self.dataset, self._seed = dataset, seed
        self._batch_size, self._shard_count = batch_size, shard_count
        self._sizes = dataset.lengths.sum(axis=1)
        self._starts = np.cumsum(self._sizes) - self._sizes
        self.steps_per_epoch = math.ceil(len(self._sizes) / batch_size)
        self._get_epoch = functools.lru_cache(maxsize=2)(self._shuffle_epoch)
        # Shards take the strata in turn, and all use the offsets of the one with the longest.
        sorted_sizes = np.sort(self._sizes)[::-1]
        max_sizes = sorted_sizes[:: self.steps_per_epoch][::shard_count].copy()
        self._layouts = [_choose_layout(max_sizes)]
        if allow_second_shape and self.steps_per_epoch >= _MIN_STEPS_FOR_SECOND_SHAPE:
            max_sizes[0] = sorted_sizes[int(_OUTLIER_STEP_FRACTION * self.steps_per_epoch)]
            layout = _choose_layout(max_sizes)
            if layout.cost <= _MAX_SECOND_SHAPE_COST * self._layouts[0].cost:
                self._layouts.insert(0, layout)

    def get_batch(self, step: int, shard: int = 0) -> dict[str, np.ndarray]:
        """Returns the packed rows, `targets` and `target_weights` of one `shard` of `step`."""
        dataset, (epoch, index) = self.dataset, divmod(step, self.steps_per_epoch)
        step_items = self._get_epoch(epoch)[:, index]
        layout = next(x for x in self._layouts if self._sizes[step_items[0]] <= x.max_length)
        items = step_items[shard :: self._shard_count]
        is_present, items = items >= 0, np.maximum(items, 0)
        lengths = dataset.lengths[items] * is_present[:, None]
        # A stratum without any item has no offset of its own.
        offsets = np.resize(layout.offsets, len(items))[:, None] + lengths.cumsum(1) - lengths
        tokens = expand_ranges(self._starts[items], lengths.sum(axis=1))
        sequences = Sequences(dataset.ids[tokens], dataset.types[tokens], lengths.ravel())
        batch = create_packed_batch(sequences, offsets.ravel(), layout.shape)

        sources, destinations, size = items[is_present], np.flatnonzero(is_present), len(items)
        if dataset.per_token:
            has_target = dataset.targets[tokens] != IGNORED
            sources, size = tokens[has_target], math.prod(layout.shape)
            destinations = expand_ranges(offsets.ravel(), lengths.ravel())[has_target]
        targets = np.zeros((size, *dataset.targets.shape[1:]), dataset.targets.dtype)
        weights = np.zeros(size, np.float32)
        targets[destinations] = dataset.get_targets(sources)
        weights[destinations] = 1 if dataset.weights is None else dataset.weights[sources]
        rows = (items[:, None] * lengths.shape[1] + np.arange(lengths.shape[1])).ravel()
        batch |= {name: values[rows] for name, values in dataset.features.items()}
        return batch | dataset.constants | {"targets": targets, "target_weights": weights}

    def _shuffle_epoch(self, epoch: int) -> np.ndarray:
        """Returns the items of `epoch` by `[stratum, step]`, longest first, padded with -1."""
        random = np.random.default_rng([self._seed, epoch])
        order = np.full(self._batch_size * self.steps_per_epoch, -1)
        order[: len(self._sizes)] = np.lexsort((random.random(len(self._sizes)), -self._sizes))
        return random.permuted(order.reshape(self._batch_size, -1), axis=1)


def create_packed_batch(
    sequences: Sequences, offsets: np.ndarray, shape: tuple[int, int]
) -> dict[str, np.ndarray]:
    """Copies sequences into rows of a static shape.

    Args:
        sequences: NumPy arrays.
        offsets: The index of each sequence's first token in the flattened rows.
        shape: `(rows, row_length)`.

    Returns:
        The arrays that `packing.pack` returns, except `token_indices`.
    """
    lengths = sequences.lengths
    indices = expand_ranges(offsets, lengths)
    columns = {
        "input_word_ids": sequences.ids,
        "input_type_ids": sequences.types,
        "input_mask": np.repeat(np.arange(1, len(lengths) + 1), lengths),
        "position_ids": indices - np.repeat(offsets, lengths),
    }
    batch = {name: np.zeros(shape, np.int32) for name in columns}
    for name, values in columns.items():
        batch[name].flat[indices] = values
    return batch | {"cls_indices": np.where(lengths > 0, offsets, 0).astype(np.int32)}


def expand_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenates `range(start, start + length)` for each of `starts` and `lengths`."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


class _Layout(NamedTuple):
    """The `offsets` of the strata in rows of `shape`, for items of up to `max_length` tokens."""

    offsets: np.ndarray
    shape: tuple[int, int]
    max_length: int

    @property
    def cost(self) -> float:
        """The relative time of a step. The attention cost per token grows with the row length."""
        return math.prod(self.shape) * (1 + self.shape[1] / 1000)


def _choose_layout(lengths: np.ndarray) -> _Layout:
    """Returns the cheapest layout for the descending `lengths`."""
    min_row_length, layouts = math.ceil(lengths[0] / 8) * 8, []
    # A slightly longer row may save a whole row.
    for row_length in range(min_row_length, min_row_length * 3 // 2 + 1, 8):
        offsets = _assign_offsets(tf.constant(lengths, tf.int32), tf.constant(row_length)).numpy()
        shape = int(offsets.max()) // row_length + 1, row_length
        layouts.append(_Layout(offsets, shape, int(lengths[0])))
    return min(layouts, key=lambda layout: layout.cost)
