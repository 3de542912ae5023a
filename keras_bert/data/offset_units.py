"""Converts the offsets of a file's spans from `offset_unit` to code points, and checks them."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any

from keras_bert.data import label_syntax
from keras_bert.data.examples import Span
from keras_bert.data.formats.rows import convert_to_text
from keras_bert.data.invalid_rows import InvalidRowError

CHARACTERS, WORDS, WORDS_INCLUSIVE = "characters", "words", "words_inclusive"
WORD_UNITS = (WORDS, WORDS_INCLUSIVE)

# The codec of each unit that counts code units, and the bytes in one.
_CODECS = {"utf16": ("utf-16-le", 2), "utf8": ("utf-8", 1)}
_SPAN_KEYS = (("start", "start_offset"), ("end", "end_offset"))


class SpanLocator:
    """Finds the spans of one text.

    Args:
        text: The text that the offsets refer to.
        unit: The user's `offset_unit`. With None, offsets count code points, and a span that only
            another unit explains is invalid.
        words: The span of each word, for the word units. By default, `text` is split at spaces.
    """

    def __init__(self, text: str, unit: str | None = None, words: Sequence[Span] = ()) -> None:
        self.text, self._unit, self._given_words = text, unit, words

    def locate_span(self, start: int, end: int, expected_text: str | None = None) -> Span:
        """Returns the code point offsets of the span from `start` to `end`.

        Raises:
            InvalidRowError: If the span is blank, outside the text, or not `expected_text`.
        """
        span = self._convert_span(start, end, self._unit)
        if expected_text is not None:
            if not self._has_text(span, expected_text):
                units = [
                    unit
                    for unit in (CHARACTERS, *_CODECS, *WORD_UNITS)
                    if self._has_text(self._convert_span(start, end, unit), expected_text)
                ]
                actual = f"has {self.text[slice(*span)][:60]!r}" if span else "has no span"
                raise InvalidRowError(
                    f"{expected_text[:60]!r} is not at [{start}, {end}], where the text {actual}"
                    + _format_unit_hint(units)
                )
        elif self._unit is None and (span is None or self._splits_word(span)):
            units = [
                unit
                for unit in _CODECS
                if (candidate := self._convert_span(start, end, unit))
                and not self._splits_word(candidate)
                and not (self.text[candidate[0]].isspace() or self.text[candidate[1] - 1].isspace())
            ]
            if units:
                raise InvalidRowError(
                    f"the span [{start}, {end}] is on word bounds only with "
                    f"{_format_units(units)}; pass that, or `offset_unit={CHARACTERS}`"
                )
        if span is None or self.text[slice(*span)].isspace():
            raise InvalidRowError(f"the span [{start}, {end}] is blank or outside its text")
        return span

    def locate_text(self, start: int, expected_text: str) -> int:
        """Returns the code point offset of `expected_text`, which must be at `start`."""

        def is_at(offset: int | None) -> bool:
            return offset is not None and self.text.startswith(expected_text, offset)

        offset = self._convert_start(start, self._unit)
        if offset is not None and is_at(offset):
            return offset
        actual = "" if offset is None else self.text[offset : offset + len(expected_text)]
        units = [u for u in (CHARACTERS, *_CODECS, WORDS) if is_at(self._convert_start(start, u))]
        raise InvalidRowError(
            f"{expected_text!r} is not at offset {start}, where the text has {actual!r}"
            + _format_unit_hint(units)
        )

    def locate_item(self, item: Any) -> Span:
        """Locates `item`: `[start, end]`, or an object with those keys and optionally `text`."""
        offsets, expected_text = item, None
        if isinstance(item, dict):
            offsets = [
                item.get(key, item.get(alternative_key)) for key, alternative_key in _SPAN_KEYS
            ]
            expected_text = convert_to_text(item.get("text")) or None
        if not isinstance(offsets, list | tuple) or len(offsets) != 2:
            raise InvalidRowError(f"expected the offsets [start, end]; received {str(item)[:60]}")
        return self.locate_span(parse_offset(offsets[0]), parse_offset(offsets[1]), expected_text)

    @functools.cached_property
    def _words(self) -> Sequence[Span]:
        return self._given_words or [match.span() for match in re.finditer(r"\S+", self.text)]

    def _convert_start(self, offset: int, unit: str | None) -> int | None:
        """Returns None if `offset` is outside the text or inside a character."""
        if offset < 0:
            return None
        if unit in WORD_UNITS:
            return self._words[offset][0] if offset < len(self._words) else None
        if unit not in _CODECS:
            return offset if offset <= len(self.text) else None
        codec, unit_bytes = _CODECS[unit]
        prefix = self.text[:offset].encode(codec, "replace")[: offset * unit_bytes]
        try:
            return len(prefix.decode(codec)) if len(prefix) == offset * unit_bytes else None
        except UnicodeDecodeError:
            return None

    def _convert_span(self, start: int, end: int, unit: str | None) -> Span | None:
        first = self._convert_start(start, unit)
        if unit in WORD_UNITS:
            last_word = end - (unit == WORDS)
            stop = self._words[last_word][1] if 0 <= last_word < len(self._words) else None
        else:
            stop = self._convert_start(end, unit)
        return None if first is None or stop is None or first >= stop else (first, stop)

    def _has_text(self, span: Span | None, expected_text: str) -> bool:
        return span is not None and self.text[slice(*span)].strip() == expected_text.strip()

    def _splits_word(self, span: Span) -> bool:
        """Returns whether a bound of `span` is between two letters of a script with case."""
        pairs = (self.text[offset - 1 : offset + 1] for offset in span if offset)
        return any(
            len(pair) == 2 and all(c.islower() or c.isupper() for c in pair) for pair in pairs
        )


def parse_offset(value: Any) -> int:
    """Returns the integer in the cell `value`, or raises `InvalidRowError`."""
    try:
        return int(label_syntax.normalize_label((convert_to_text(value) or "").strip()))
    except ValueError:
        raise InvalidRowError(f"expected integer offsets; received {str(value)[:60]}") from None


def join_words(words: Sequence[str], separator: str = " ") -> tuple[str, list[Span]]:
    """Returns `words` joined by `separator`, and the span of each."""
    starts = itertools.accumulate((len(word) + len(separator) for word in words), initial=0)
    spans = [(start, start + len(word)) for word, start in zip(words, starts, strict=False)]
    return separator.join(words), spans


def _format_unit_hint(units: Sequence[str]) -> str:
    return f"; it matches with {_format_units(units)}" if units else ""


def _format_units(units: Sequence[str]) -> str:
    return " or ".join(f"`offset_unit={unit}`" for unit in units)
