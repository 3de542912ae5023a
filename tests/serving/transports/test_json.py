"""The chunked JSON parser and writer, against the standard library's."""

import json
import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_bert.serving import ServerConfig, errors
from keras_bert.serving.memory_budget import MemoryBudget, Reservation
from keras_bert.serving.transports import json_reader, json_writer

CONFIG = ServerConfig(max_json_depth=4, max_request_bytes=1 << 20, rest_api_port=-1)
PADDING = b" " * (json_reader._CHUNK_BYTES + 1)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
OBJECTS = st.dictionaries(st.text(), SCALARS | st.lists(SCALARS, max_size=3), max_size=3)
INVALID_BODIES = [b"", b'{"a": }', b'{"a": "\xff"}', b'{"a": 1} 2', b'{"a": [1,]}', b'{"a": [1}']
INVALID_BODIES += [b'{"a": "b', b'{"a" 1}', b"{1: 2}", b'{"a": 1,}', b'{"a": [1 2]}']


def parse_body(body, reservation=None, chunk_size=1000):
    reservation = reservation or Reservation(MemoryBudget(1 << 30))
    with mock.patch.object(json_reader, "_CHUNK_BYTES", chunk_size):
        return json_reader.parse_document(bytearray(body), CONFIG, reservation)


@settings(max_examples=30)
@given(st.dictionaries(st.text(), st.lists(OBJECTS, max_size=3), max_size=3), st.booleans())
def test_large_body_parses_like_json_loads(document, ensure_ascii):
    body = json.dumps(document, ensure_ascii=ensure_ascii).encode()
    assert parse_body(body + PADDING) == document


@pytest.mark.parametrize("ensure_ascii", [False, True])
@pytest.mark.parametrize("chunk_size", [7, 1000, 65_536])
def test_large_body_parses_values_across_chunk_boundaries(chunk_size, ensure_ascii):
    generator = np.random.default_rng(0)
    document = {
        "texts": ['北"😀\\' * length for length in generator.integers(0, 9000, 6)],
        "numbers": (generator.normal(size=12_000) * 1e-20).tolist(),
    }
    body = json.dumps(document, ensure_ascii=ensure_ascii, indent=1).encode()
    assert len(body) > len(PADDING)
    assert parse_body(body, chunk_size=chunk_size) == document


@pytest.mark.parametrize("chunk_size", [4, 5, 7, 13, 1000])
def test_parser_replaces_lone_surrogates(chunk_size):
    fragments = ["\ud83d", "\ude00", "😀", "\\", "\\ud83d", "a", "한"]
    indices = np.random.default_rng(0).integers(0, len(fragments), 500)
    body = json.dumps({"text": "".join(fragments[index] for index in indices)})
    expected = (
        json.loads(body)["text"].encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    )
    assert parse_body(body.encode("utf-8-sig"), chunk_size=chunk_size) == {"text": expected}


@pytest.mark.parametrize("padding", [b"", PADDING], ids=["small", "large"])
def test_parser_enforces_depth_limit(padding):
    assert parse_body(b'{"a": [[[1]]]}' + padding) == {"a": [[[1]]]}
    with pytest.raises(errors.JsonSyntaxError, match="--max_json_depth"):
        parse_body(b'{"a": [[[[1]]]]}' + padding)


@pytest.mark.parametrize("padding", [b"", PADDING], ids=["small", "large"])
@pytest.mark.parametrize("body", INVALID_BODIES)
def test_parser_rejects_invalid_json(body, padding):
    with pytest.raises(errors.JsonSyntaxError, match="JSON Parse error"):
        parse_body(body + padding)


def test_parser_limits_memory_of_parsed_values():
    with pytest.raises(errors.LimitExceededError, match="too many values"):
        parse_body(b'{"a": [' + b"[]," * 100_000 + b"[]]}")


def test_parser_reserves_memory_of_parsed_values():
    reservation = Reservation(MemoryBudget(1 << 30))
    values = parse_body(b'{"a": [' + b"0.5," * 100_000 + b"0.5]}", reservation)["a"]
    assert reservation.byte_count > 0.9 * (sys.getsizeof(values) + len(values) * sys.getsizeof(0.5))


def test_parser_stops_when_request_ends():
    reservation = Reservation(MemoryBudget(1 << 30))
    reservation.close()
    with pytest.raises(errors.RequestCancelledError):
        parse_body(b'{"a": 1}' + PADDING, reservation)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (20,), (9, 2), (2, 3, 11)], ids=str)
def test_chunked_array_equals_its_list(shape):
    array = np.asarray(np.random.default_rng(0).integers(0, 9, shape))
    with mock.patch.object(json_writer, "CHUNK_ELEMENTS", 5):
        chunks = list(json_writer.generate_chunks({"a": array, "b": None}))
    assert json.loads(b"".join(chunks)) == {"a": array.tolist(), "b": None}
    assert max(map(len, chunks)) <= 12


def test_writer_keeps_non_finite_floats():
    array = np.array([np.nan, np.inf, 0.5], np.float32)
    assert json_writer.serialize_value([array]) == b"[[NaN, Infinity, 0.5]]"
