"""Matches added tokens in the graph, with the semantics of `tokenizers`' `AddedVocabulary`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert.checkpoints.tokenizer_definition import AddedToken
from keras_bert.tokenizers.normalizers import EncodeFunction
from keras_bert.tokenizers.offsets import Tokens
from keras_bert.utils import compat, segment_ops
from keras_bert.utils.errors import InputError

WHITESPACE = r"\t-\r\x{85}\p{Z}"  # Unicode's White_Space property, for an RE2 character class.
# Unicode's `\w`. The ranges are the enclosed letters, which are symbols but alphabetic.
_WORD_CHARACTER = (
    r"[\pL\pM\p{Nd}\p{Nl}\p{Pc}\x{200c}\x{200d}\x{24b6}-\x{24e9}"
    r"\x{1f130}-\x{1f149}\x{1f150}-\x{1f169}\x{1f170}-\x{1f189}]"
)
# Keeps the compiled pattern within RE2's memory limit, and its nesting within Python's.
MAX_TOTAL_BYTES, MAX_TOKEN_BYTES = 250_000, 400


class AddedTokenMatcher:
    """A stage that finds the leftmost longest matches, and passes on the text between them.

    Args:
        tokens: For each string to match, the token's id and flags.
    """

    def __init__(self, tokens: Mapping[str, tuple[int, AddedToken]]) -> None:
        sizes = [len(string.encode()) for string in tokens]
        if sum(sizes) > MAX_TOTAL_BYTES or max(sizes) > MAX_TOKEN_BYTES:
            raise InputError(
                f"Added tokens are limited to {MAX_TOKEN_BYTES} bytes each and {MAX_TOTAL_BYTES} "
                f"in total; received up to {max(sizes)} each and {sum(sizes)} in total."
            )
        self._pattern = f"({_build_pattern(tokens)})"
        # A lookup by sorted hashes is stateless, so an export has no table to initialize.
        with tf.init_scope():
            strings = np.array(list(tokens), dtype=object)
            hashes = _compute_hashes(tf.constant(strings, tf.string)).numpy()
        self._hashes, self._strings = np.sort(hashes), strings[np.argsort(hashes)]
        self._ids = np.array([tokens[string][0] for string in self._strings], np.int32)
        self._single_word, self._lstrip, self._rstrip = (
            np.array([getattr(tokens[string][1], flag) for string in self._strings], bool)
            for flag in ("single_word", "lstrip", "rstrip")
        )
        self._leading_spaces = np.array(
            [len(string) - len(string.lstrip(" ")) for string in self._strings], np.int32
        )

    def encode(self, texts: tf.Tensor, encode_next: EncodeFunction, with_offsets: bool) -> Tokens:
        """Returns the tokens of `texts`. Offsets exclude the whitespace that a token consumes."""
        text_count, byte_counts = tf.size(texts), tf.strings.length(texts)
        token_indices, match_texts, match_starts, match_ends = self._find_matches(
            texts, byte_counts
        )
        # A text with n matches has n + 1 gaps around them, some of which may be empty.
        match_counts = segment_ops.count_per_segment(match_texts, text_count)
        match_indices, text_indices = tf.range(tf.size(match_texts)), tf.range(text_count)
        last_gaps = tf.cumsum(match_counts) + text_indices
        left_gaps = match_indices + match_texts

        def assign_by_right_match(values: tf.Tensor, defaults: tf.Tensor) -> tf.Tensor:
            return tf.dynamic_stitch([left_gaps, last_gaps], [values, defaults])

        def assign_by_left_match(values: tf.Tensor, defaults: tf.Tensor) -> tf.Tensor:
            indices = [left_gaps + 1, last_gaps - match_counts]
            return tf.dynamic_stitch(indices, [values, defaults])

        gap_texts = assign_by_right_match(match_texts, text_indices)
        gap_starts = assign_by_left_match(match_ends, tf.zeros_like(byte_counts))
        sizes = assign_by_right_match(match_starts, byte_counts) - gap_starts
        shifts = tf.gather(segment_ops.compute_offsets(byte_counts), gap_texts)
        gaps = tf.strings.substr(tf.strings.reduce_join(texts), shifts + gap_starts, sizes)
        if self._rstrip.any():
            flags = tf.gather(self._rstrip, token_indices)
            is_stripped = assign_by_left_match(flags, tf.zeros_like(byte_counts, tf.bool))
            gaps = _remove_where(is_stripped, gaps, f"^[{WHITESPACE}]+")
            gap_starts += sizes - tf.strings.length(gaps)
        if self._lstrip.any():
            flags = tf.gather(self._lstrip, token_indices)
            is_stripped = assign_by_right_match(flags, tf.zeros_like(byte_counts, tf.bool))
            gaps = _remove_where(is_stripped, gaps, f"[{WHITESPACE}]+$")

        tokens = encode_next(gaps)
        gap_indices = tokens.compute_text_indices()
        previous_matches = gap_indices - tf.gather(gap_texts, gap_indices)
        destinations = [
            tf.range(tf.size(tokens.ids)) + previous_matches,
            tf.gather(tf.cumsum(tokens.counts), left_gaps) + match_indices,
        ]
        ids = tf.dynamic_stitch(destinations, [tokens.ids, tf.gather(self._ids, token_indices)])
        counts = match_counts + tf.math.unsorted_segment_sum(tokens.counts, gap_texts, text_count)
        if not with_offsets:
            return Tokens(ids, None, None, counts)
        shifts = tf.gather(gap_starts, gap_indices)
        match_starts += tf.gather(self._leading_spaces, token_indices)
        starts = tf.dynamic_stitch(destinations, [tokens.starts + shifts, match_starts])
        ends = tf.dynamic_stitch(destinations, [tokens.ends + shifts, match_ends])
        return Tokens(ids, starts, ends, counts)

    def _find_matches(self, texts: tf.Tensor, byte_counts: tf.Tensor) -> list[tf.Tensor]:
        """Returns the token index, text index, byte start and byte end of each match in `texts`."""
        # The op stops reading at a NUL, so that is replaced with a byte that matches nothing.
        searchable = tf.strings.regex_replace(texts, r"\x00", b"\xff")
        substrings, starts, ends, row_splits = compat.split_by_regex(searchable, self._pattern)
        text_indices = segment_ops.count_at_most(row_splits[1:], tf.range(tf.size(substrings)))
        token_indices = segment_ops.count_at_most(self._hashes[1:], _compute_hashes(substrings))
        is_match = tf.gather(self._strings, token_indices) == substrings
        if self._single_word.any():
            ends_in_word = tf.strings.regex_full_match(substrings, rf"\C*{_WORD_CHARACTER}")
            starts_in_word = tf.strings.regex_full_match(substrings, rf"{_WORD_CHARACTER}\C*")
            is_last = ends == tf.gather(byte_counts, text_indices)
            touches_word = tf.roll(ends_in_word, 1, 0) & (starts > 0)
            touches_word |= tf.roll(starts_in_word, -1, 0) & ~is_last
            is_match &= ~(touches_word & tf.gather(self._single_word, token_indices))
        indices = segment_ops.find_true_indices(is_match)
        return [tf.gather(x, indices) for x in (token_indices, text_indices, starts, ends)]


def _compute_hashes(strings: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(strings, np.iinfo(np.int64).max)


def _remove_where(condition: tf.Tensor, strings: tf.Tensor, pattern: str) -> tf.Tensor:
    """Removes the first match of `pattern` from those `strings` for which `condition` is true."""
    stripped = tf.strings.regex_replace(strings, pattern, "", replace_global=False)
    return tf.where(condition, stripped, strings)


def _build_pattern(strings: Iterable[str]) -> str:
    """Returns a trie-shaped RE2 pattern that matches the longest of `strings`."""
    root: dict[str, Any] = {}
    for string in strings:
        node = root
        for character in string:
            node = node.setdefault(character, {})
        node[""] = {}

    def format_node(node: dict[str, Any]) -> str:
        branches = [re.escape(key) + format_node(child) for key, child in node.items() if key]
        if "" in node and branches:
            return f"(?:{'|'.join(branches)})?"
        return f"(?:{'|'.join(branches)})" if len(branches) > 1 else "".join(branches)

    return format_node(root)
