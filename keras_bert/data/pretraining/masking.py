"""Selects and corrupts the tokens that a masked language model predicts, for many rows at once."""

import dataclasses

import numpy as np

_MAX_KEY = np.uint32(2**32 - 1)


@dataclasses.dataclass(frozen=True)
class Masker:
    """Masks rows of token ids, as Google's `create_pretraining_data.py` does.

    Attributes:
        mask_id: The id of `[MASK]`.
        continues_word: bool [vocabulary_size], whether each token continues a word.
        rate: The fraction of a row's candidates to select. It gives a fixed count for each row.
        max_predictions: The maximum count, which is also the width of the `masked_lm_*` arrays.
        whole_words: Whether to select all pieces of a word or none.
    """

    mask_id: int
    continues_word: np.ndarray
    rate: float
    max_predictions: int
    whole_words: bool = False

    def mask_rows(
        self, ids: np.ndarray, is_candidate: np.ndarray, random: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Masks `ids` in place.

        Args:
            ids: int32 [rows, length].
            is_candidate: bool [rows, length], False for special tokens and padding.
            random: The source of all random choices.

        Returns:
            `input_word_ids` [rows, length]; and `masked_lm_positions`, `masked_lm_ids` and
            `masked_lm_weights`, each [rows, max_predictions] and padded with zeros.
        """
        counts = np.rint(self.rate * is_candidate.sum(axis=1)).astype(np.int32)
        counts = counts.clip(1, self.max_predictions)
        if self.whole_words:
            is_candidate = self._select_whole_words(ids, is_candidate, counts, random)
            counts = is_candidate.sum(axis=1)
        is_used = np.arange(self.max_predictions) < counts[:, None]
        positions = _shuffle_positions(is_candidate, self.max_predictions, random) * is_used
        indices = _get_flat_indices(positions, ids.shape[1])
        labels = ids.take(indices)

        # 80% become [MASK], 10% a random token, and 10% stay, as later inputs have no [MASK].
        draws = random.random(labels.shape, np.float32)
        random_ids = random.integers(len(self.continues_word), size=labels.shape, dtype=np.int32)
        replacements = np.where(draws < 0.8, self.mask_id, random_ids)
        ids.reshape(-1)[indices] = np.where(is_used & (draws < 0.9), replacements, labels)
        return {
            "input_word_ids": ids,
            "masked_lm_positions": positions,
            "masked_lm_ids": labels * is_used,
            "masked_lm_weights": is_used.astype(np.float32),
        }

    def _select_whole_words(
        self,
        ids: np.ndarray,
        is_candidate: np.ndarray,
        counts: np.ndarray,
        random: np.random.Generator,
    ) -> np.ndarray:
        """Returns bool [rows, length]: random words, skipping any that would exceed `counts`."""
        row_length = ids.shape[1]
        # After a special token, a piece starts a word even if truncation removed its prefix.
        is_continuation = self.continues_word.take(ids) & is_candidate
        is_continuation[:, 1:] &= is_candidate[:, :-1]
        word_ids = np.cumsum(~is_continuation, dtype=np.int32).reshape(ids.shape) - 1
        word_lengths = np.diff(np.flatnonzero(~is_continuation), append=ids.size).astype(np.int32)

        is_start = is_candidate & ~is_continuation
        shuffled_starts = _shuffle_positions(is_start, row_length, random)
        words = word_ids.take(_get_flat_indices(shuffled_starts, row_length))
        is_word = np.arange(row_length) < is_start.sum(axis=1)[:, None]
        lengths = word_lengths.take(words) * is_word

        # Each pass accepts the longest prefix that fits, of the words that still fit by themselves.
        is_selected = np.zeros(len(word_lengths), bool)
        remaining = counts[:, None]
        while len(words):
            lengths *= lengths <= remaining
            is_accepted = (lengths > 0) & (np.cumsum(lengths, 1, np.int32) <= remaining)
            is_selected[words[is_accepted]] = True
            remaining = remaining - (lengths * is_accepted).sum(1, np.int32, keepdims=True)
            rows = np.flatnonzero((remaining[:, 0] > 0) & is_accepted.any(axis=1))
            words, remaining, lengths = words[rows], remaining[rows], (lengths * ~is_accepted)[rows]
        return is_selected.take(word_ids)


def _shuffle_positions(
    is_candidate: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """Returns `count` positions of each row: first those where `is_candidate`, shuffled."""
    # The position is stored in the low bits of a random key, as `sort` is faster than `argsort`.
    row_length = is_candidate.shape[1]
    position_mask = np.uint32(2 ** row_length.bit_length() - 1)
    keys = random.integers(2**31, size=is_candidate.shape, dtype=np.uint32)
    keys |= ~is_candidate * _MAX_KEY
    keys &= ~position_mask
    keys |= np.arange(row_length, dtype=np.uint32)
    keys.sort(axis=1)
    return (keys[:, :count] & position_mask).view(np.int32)


def _get_flat_indices(positions: np.ndarray, row_length: int) -> np.ndarray:
    return positions + np.arange(len(positions))[:, None] * row_length
