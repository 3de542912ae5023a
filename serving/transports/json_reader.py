"""Parses a JSON body of any size, without holding the GIL for long."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

from keras_bert.serving.config import ServerConfig
from keras_bert.serving.errors import InvalidArgumentError, JsonSyntaxError, LimitExceededError
from keras_bert.serving.memory_budget import Reservation

# `json.loads` holds the GIL throughout, for about 10 ms on the slowest document of this size.
_MAX_SINGLE_CALL_BYTES = 256 << 10
_LOOKAHEAD_CHARACTERS = 8192  # More than the longest integer that Python parses.
# The approximate memory of a parsed value, and the additional memory of a list or an object.
_VALUE_BYTES, _CONTAINER_BYTES = 32, 96
_RESERVATION_STEP_BYTES = 256 << 10
_MAX_PARSED_SIZE_RATIO = 8  # Parsed values may use this multiple of `max_request_bytes`.
_WHITESPACE = re.compile(r"[ \t\n\r]*")
_DECODER = json.JSONDecoder()


def parse_document(
    chunks: list[bytes], config: ServerConfig, reservation: Reservation
) -> dict[str, Any]:
    """Parses a request body, which must be a JSON object. `NaN` and `Infinity` are accepted.

    Args:
        chunks: The body, as consecutive pieces of UTF-8.
        config: The limits on depth and size.
        reservation: Is charged for the parsed values of a large body.
    """
    texts = codecs.iterdecode(chunks, "utf-8-sig")
    try:
        if sum(map(len, chunks)) <= _MAX_SINGLE_CALL_BYTES:
            document = json.loads("".join(texts))
            _check_depth(document, config.max_json_depth)
        else:
            document = _IncrementalParser(texts, config, reservation).parse_document()
    except RecursionError:
        raise _make_depth_error(config.max_json_depth) from None
    except json.JSONDecodeError as error:
        raise _make_syntax_error(error.msg, error.pos) from None
    except ValueError:
        raise JsonSyntaxError(
            "JSON Parse error: the body is not UTF-8, or a number is too long."
        ) from None
    if not isinstance(document, dict):
        raise InvalidArgumentError("JSON Value is not an object.")
    return document


class _IncrementalParser:
    """Walks arrays and objects in Python, and leaves each scalar to the standard library.

    Other threads can run between values, and the body is never copied as a whole. The limits are
    enforced during parsing, which stops if the request ends.
    """

    def __init__(
        self, texts: Iterator[str], config: ServerConfig, reservation: Reservation
    ) -> None:
        self._texts, self._config, self._reservation = texts, config, reservation
        self._window = ""
        self._window_start = self._offset = 0  # `_offset` is relative to the window.
        self._parsed_bytes = self._reserved_bytes = 0

    def parse_document(self) -> Any:
        document = self._parse_value(depth=0)
        self._consume_delimiter("")
        return document

    def _parse_value(self, depth: int) -> Any:
        self._add_parsed_bytes(_VALUE_BYTES)
        opener = self._peek_character()
        if opener not in ("[", "{"):
            return self._parse_scalar(is_string=opener == '"')
        if depth == self._config.max_json_depth:
            raise _make_depth_error(depth)
        self._add_parsed_bytes(_CONTAINER_BYTES)
        self._offset += 1
        container: Any = [] if opener == "[" else {}
        closer = "]" if opener == "[" else "}"
        delimiter = self._consume_delimiter(closer) if self._peek_character() == closer else ","
        while delimiter != closer:
            if opener == "[":
                container.append(self._parse_value(depth + 1))
            else:
                if self._peek_character() != '"':
                    raise self._make_error("Expecting property name enclosed in double quotes")
                key = self._parse_value(depth + 1)
                self._consume_delimiter(":")
                container[key] = self._parse_value(depth + 1)
            delimiter = self._consume_delimiter(",", closer)
        return container

    def _parse_scalar(self, is_string: bool) -> Any:
        if len(self._window) - self._offset < _LOOKAHEAD_CHARACTERS:
            self._extend_window(_LOOKAHEAD_CHARACTERS)
        while True:
            try:
                value, self._offset = _DECODER.raw_decode(self._window, self._offset)
                return value
            except json.JSONDecodeError as error:
                position = self._window_start + error.pos
                # A string can continue after the window. Doubling keeps the retries linear.
                if not (is_string and self._extend_window(len(self._window) - self._offset)):
                    raise _make_syntax_error(error.msg, position) from None

    def _consume_delimiter(self, *expected: str) -> str:
        character = self._peek_character()
        if character not in expected:
            raise self._make_error(f"Expecting {' or '.join(expected) or 'the end'}")
        self._offset += 1
        return character

    def _peek_character(self) -> str:
        """Skips whitespace, and returns the next character, or an empty string at the end."""
        while True:
            self._offset = _WHITESPACE.match(self._window, self._offset).end()  # type: ignore[union-attr]
            if self._offset < len(self._window) or not self._extend_window(1):
                return self._window[self._offset : self._offset + 1]

    def _extend_window(self, min_length: int) -> bool:
        """Appends at least `min_length` characters, if possible. Returns whether it added any."""
        texts, length = [], 0
        for text in self._texts:
            texts.append(text)
            if (length := length + len(text)) >= min_length:
                break
        if length:
            self._window = "".join([self._window[self._offset :], *texts])
            self._window_start, self._offset = self._window_start + self._offset, 0
        return length > 0

    def _add_parsed_bytes(self, byte_count: int) -> None:
        self._parsed_bytes += byte_count
        if self._parsed_bytes > self._reserved_bytes:
            if self._parsed_bytes > _MAX_PARSED_SIZE_RATIO * self._config.max_request_bytes:
                raise LimitExceededError("The body has too many values for --max_request_bytes.")
            self._reservation.add(_RESERVATION_STEP_BYTES)
            self._reserved_bytes += _RESERVATION_STEP_BYTES

    def _make_error(self, cause: str) -> JsonSyntaxError:
        return _make_syntax_error(cause, self._window_start + self._offset)


def _check_depth(document: Any, max_depth: int) -> None:
    level = [[document]]
    for _ in range(max_depth + 1):
        children = (c for item in level for c in (item.values() if type(item) is dict else item))
        if not (level := [child for child in children if type(child) in (dict, list)]):
            return
    raise _make_depth_error(max_depth)


def _make_syntax_error(cause: str, offset: int) -> JsonSyntaxError:
    return JsonSyntaxError(f"JSON Parse error: {cause} at offset: {offset}")


def _make_depth_error(max_depth: int) -> JsonSyntaxError:
    return JsonSyntaxError(f"JSON Parse error: more than {max_depth} levels (--max_json_depth).")
