"""Parses a JSON body of any size, without holding the GIL for long."""

import codecs
import re
from collections.abc import Sized
from typing import BinaryIO, cast

import rapidjson

from keras_bert.serving.config import ServerConfig
from keras_bert.serving.errors import InvalidArgumentError, JsonSyntaxError, LimitExceededError
from keras_bert.serving.memory_budget import Reservation

_CHUNK_BYTES = 64 << 10
# The approximate memory of a parsed value, and the additional memory of a list or an object.
_VALUE_BYTES, _CONTAINER_BYTES = 32, 96
_RESERVATION_STEP_BYTES = 256 << 10
_MAX_PARSED_SIZE_RATIO = 8  # Parsed values may use this multiple of `max_request_bytes`.
# An escaped backslash, a surrogate pair, or in group 1 a lone surrogate, which RapidJSON rejects.
_ESCAPE = re.compile(rb"\\(?:\\|u[dD][89abAB]..\\u[dD][c-fC-F]..|u([dD][89a-fA-F][0-9a-fA-F]{2}))")
_SURROGATE_PAIR_BYTES = 12


def parse_document(
    body: bytearray, config: ServerConfig, reservation: Reservation
) -> dict[str, object]:
    """Parses a JSON object. `NaN` and `Infinity` are accepted; a lone surrogate becomes U+FFFD.

    Args:
        body: UTF-8 text, which is modified.
        config: The limits on depth and size.
        reservation: Is charged for the parsed values of a large body.
    """
    decoder = _MeteredDecoder(number_mode=rapidjson.NM_NAN)
    decoder.reservation = reservation
    decoder.max_bytes = _MAX_PARSED_SIZE_RATIO * config.max_request_bytes
    try:
        stream = cast(BinaryIO, _BodyStream(body, reservation))  # Only `read` is called.
        document = decoder(stream, chunk_size=_CHUNK_BYTES)
        _check_depth(document, config.max_json_depth)
    except RecursionError:
        message = f"JSON Parse error: more than {config.max_json_depth} levels (--max_json_depth)."
        raise JsonSyntaxError(message) from None
    except rapidjson.JSONDecodeError as error:
        raise JsonSyntaxError(f"JSON Parse error: {error}") from None
    except ValueError:
        message = "JSON Parse error: the body is not UTF-8, or a number is too long."
        raise JsonSyntaxError(message) from None
    if not isinstance(document, dict):
        raise InvalidArgumentError("JSON Value is not an object.")
    return document


class _BodyStream:
    """Passes `body` to the parser in chunks, between which other threads run."""

    def __init__(self, body: bytearray, reservation: Reservation) -> None:
        self._body, self._reservation = body, reservation
        self._offset = len(codecs.BOM_UTF8) * body.startswith(codecs.BOM_UTF8)

    def read(self, size: int) -> bytes:
        """Returns about `size` bytes, or raises if the request has ended."""
        self._reservation.check_open()
        start, self._offset = self._offset, self._offset + size
        for match in _ESCAPE.finditer(self._body, start, self._offset + _SURROGATE_PAIR_BYTES):
            if match.start() >= start + size:
                break
            self._offset = max(self._offset, match.end())
            if match[1]:
                self._body[slice(*match.span(1))] = b"fffd"
        return bytes(self._body[start : self._offset])


class _MeteredDecoder(rapidjson.Decoder):
    """Charges `reservation` for the values that it parses, up to `max_bytes`."""

    reservation: Reservation
    max_bytes: int
    _parsed_bytes = 0

    def end_array[Container: Sized](self, container: Container) -> Container:
        """Charges for the complete `container` and its items."""
        old_steps = self._parsed_bytes // _RESERVATION_STEP_BYTES
        self._parsed_bytes += _CONTAINER_BYTES + _VALUE_BYTES * len(container)
        if self._parsed_bytes > self.max_bytes:
            raise LimitExceededError("The body has too many values for --max_request_bytes.")
        if step_count := self._parsed_bytes // _RESERVATION_STEP_BYTES - old_steps:
            self.reservation.add(step_count * _RESERVATION_STEP_BYTES)
        return container

    end_object = end_array


def _check_depth(document: object, max_depth: int) -> None:
    """Raises `RecursionError` if `document` is nested more than `max_depth` levels deep."""
    level: list[list[object] | dict[str, object]] = [[document]]
    for _ in range(max_depth + 1):
        children = (c for item in level for c in (item.values() if type(item) is dict else item))
        if not (level := [child for child in children if isinstance(child, (dict, list))]):
            return
    raise RecursionError
