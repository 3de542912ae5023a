"""Serializes JSON of any size in chunks, so that it never holds the GIL for long."""

import json
import math
from collections.abc import Callable, Iterator

import numpy as np
import orjson

from keras_bert.serving.tensors import CHUNK_ELEMENTS, PaddedOutput


class LazyList:
    """A JSON array whose items are built as they are serialized.

    Args:
        length: The number of items.
        item_size: The approximate number of JSON values in an item.
        build_item: Returns the item at an index.
    """

    def __init__(self, length: int, item_size: int, build_item: Callable[[int], object]) -> None:
        self.shape, self._build_item = (length, item_size), build_item

    def __getitem__(self, indices: slice) -> list[object]:
        return [self._build_item(index) for index in range(self.shape[0])[indices]]


def serialize_value(value: object) -> bytes:
    """Serializes a small `value`, which may contain arrays, NumPy scalars and `bytes`."""
    return orjson.dumps(value, default=_convert_value)


def generate_chunks(value: object) -> Iterator[bytes]:
    """Serializes `value` in chunks of bounded size.

    Dictionaries are traversed. An array, `PaddedOutput` or `LazyList` is written about
    `CHUNK_ELEMENTS` values at a time, and any other value in one chunk.
    """
    if isinstance(value, dict):
        yield b"{"
        for index, (key, item) in enumerate(value.items()):
            yield (b"," if index else b"") + serialize_value(key) + b":"
            yield from generate_chunks(item)
        yield b"}"
    elif isinstance(value, np.ndarray | PaddedOutput | LazyList) and value.shape:
        step = CHUNK_ELEMENTS // (math.prod(value.shape[1:]) or 1)
        yield b"["
        for start in range(0, value.shape[0], step or 1):
            if start:
                yield b","
            if step:
                yield serialize_value(value[start : start + step])[1:-1]
            else:
                yield from generate_chunks(value[start : start + 1][0])
        yield b"]"
    else:
        yield serialize_value(value)


def _convert_value(value: bytes | np.ndarray) -> object:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if value.dtype == object:
        return value.tolist()
    if value.dtype.kind == "f" and not np.isfinite(value).all():
        return orjson.Fragment(json.dumps(value.tolist()))  # orjson would write NaN as null.
    value = np.ascontiguousarray(value) if value.ndim else value[()]
    return orjson.Fragment(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY))
