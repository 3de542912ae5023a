"""Token offsets, and their conversion from bytes (TensorFlow's unit) to code points (Python's)."""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from keras_bert.utils import segment_ops

_MAX_TRAILING_ACCENTS = 16  # In code points.


class Tokens(NamedTuple):
    """The tokens of a batch of texts, concatenated.

    Attributes:
        ids: int32 `[tokens]`.
        starts: int32 `[tokens]`, the offset in its own text at which each token starts. Offsets
            count code points in the result of `encode_with_offsets`, and bytes between a
            tokenizer's stages, where they are None unless requested.
        ends: int32 `[tokens]`, the exclusive end offsets.
        counts: int32 `[texts]`, the number of tokens of each text.
    """

    ids: tf.Tensor
    starts: tf.Tensor
    ends: tf.Tensor
    counts: tf.Tensor

    def compute_text_indices(self) -> tf.Tensor:
        """Returns int32 `[tokens]`, the index of each token's text."""
        return segment_ops.compute_segment_ids_and_positions(self.counts)[0]


def sanitize_utf8(texts: tf.Tensor) -> tf.Tensor:
    """Replaces invalid bytes in `texts` as Python's `decode(errors="replace")` does."""
    # The check is ten times as fast as the conversion.
    is_valid = tf.strings.regex_full_match(texts, r"[\x00-\x{d7ff}\x{e000}-\x{10ffff}]*")
    sanitized = tf.strings.unicode_transcode(tf.where(is_valid, "", texts), "UTF-8", "UTF-8")
    return tf.where(is_valid, texts, sanitized)


def convert_to_code_points(tokens: Tokens, texts: tf.Tensor) -> Tokens:
    """Converts the byte offsets of `tokens` in `texts` to offsets of whole characters."""
    joined, text_indices = JoinedTexts(texts), tokens.compute_text_indices()
    ends = joined.count_characters(text_indices, tokens.ends)
    starts = joined.count_characters(text_indices, tf.minimum(tokens.starts + 1, tokens.ends)) - 1
    return tokens._replace(starts=tf.where(tokens.starts < tokens.ends, starts, ends), ends=ends)


class JoinedTexts:
    """A batch of texts as one string, so that a lookup by offset does not copy a text.

    Args:
        texts: string `[texts]`.
    """

    def __init__(self, texts: tf.Tensor) -> None:
        byte_counts = tf.strings.length(texts)
        self._string = tf.strings.reduce_join(texts)
        self._text_ends = tf.cumsum(byte_counts)
        self._text_starts = self._text_ends - byte_counts
        self._bytes = tf.io.decode_raw(self._string, tf.int8)
        self._is_first_byte = self._bytes >= -0x40  # Continuation bytes are -0x80 to -0x41.
        # For each byte offset, the number of characters that start before it.
        self._character_counts = tf.pad(tf.cumsum(tf.cast(self._is_first_byte, tf.int32)), [[1, 0]])
        self._character_starts = tf.gather(self._character_counts, self._text_starts)

    def count_characters(self, text_indices: tf.Tensor, byte_offsets: tf.Tensor) -> tf.Tensor:
        """Counts the characters that start before `byte_offsets` in the texts `text_indices`."""
        indices = tf.gather(self._text_starts, text_indices) + byte_offsets
        previous_counts = tf.gather(self._character_starts, text_indices)
        return tf.gather(self._character_counts, indices) - previous_counts

    def find_first_bytes(self, text_indices: tf.Tensor, byte_offsets: tf.Tensor) -> tf.Tensor:
        """Moves each of `byte_offsets`, in the texts `text_indices`, to its character's start."""
        text_starts = tf.gather(self._text_starts, text_indices)
        # The end of the string counts as the first byte of one more character.
        counts = tf.concat([self._character_counts[1:], self._character_counts[-1:] + 1], 0)
        character_indices = tf.gather(counts, text_starts + byte_offsets) - 1
        return tf.gather(self._list_first_bytes(), character_indices) - text_starts

    def extract_slices(
        self, text_indices: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns `texts[text_index][start:end]` for offsets in code points, and the final `ends`.

        Accents that the tokenizer stripped after a span's last letter belong to the span, so
        `ends` advance past them.
        """
        first_bytes = self._list_first_bytes()
        previous_counts = tf.gather(self._character_starts, text_indices)
        text_stops = tf.gather(self._character_counts, tf.gather(self._text_ends, text_indices))

        def slice_characters(first: tf.Tensor, last: tf.Tensor) -> tf.Tensor:
            first, last = tf.gather(first_bytes, first), tf.gather(first_bytes, last)
            return tf.strings.substr(self._string, first, last - first)

        stops = previous_counts + ends
        # The regular expression is slow, so it sees only spans that a non-ASCII character follows.
        next_bytes = tf.gather(tf.pad(self._bytes, [[0, 1]]), tf.gather(first_bytes, stops))
        indices = segment_ops.find_true_indices(next_bytes < 0)
        limits = tf.minimum(stops + _MAX_TRAILING_ACCENTS, text_stops)
        suffixes = slice_characters(tf.gather(stops, indices), tf.gather(limits, indices))
        accents = tf.strings.regex_replace(suffixes, r"(?s)^(\p{Mn}*).*", r"\1")
        accent_counts = tf.strings.length(accents, unit="UTF8_CHAR")
        stops += tf.math.unsorted_segment_sum(accent_counts, indices, tf.size(stops))
        return slice_characters(previous_counts + starts, stops), stops - previous_counts

    def _list_first_bytes(self) -> tf.Tensor:
        """Returns the byte offset of every character, followed by the length of the string."""
        return segment_ops.find_true_indices(tf.concat([self._is_first_byte, [True]], 0))
