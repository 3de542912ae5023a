"""Converts between arrays and `TensorProto` messages, without TensorFlow.

A string tensor is an object array of `bytes`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

if TYPE_CHECKING:  # The client passes `messages.Tensor`, which has the same fields.
    from tensorflow.core.framework.tensor_pb2 import TensorProto
    from tensorflow.core.protobuf.meta_graph_pb2 import TensorInfo

Arrays = dict[str, np.ndarray]
# The number of elements per call into C, which holds the GIL for a few milliseconds at most.
CHUNK_ELEMENTS = 1 << 15


class _TensorType(NamedTuple):
    dtype: DTypeLike
    field_name: str
    field_dtype: DTypeLike | None = None  # Set if the field stores bits or components.


# The keys are the values of TensorFlow's `DataType` enum.
_TENSOR_TYPES = {
    1: _TensorType(np.float32, "float_val"),
    2: _TensorType(np.float64, "double_val"),
    3: _TensorType(np.int32, "int_val"),
    4: _TensorType(np.uint8, "int_val"),
    5: _TensorType(np.int16, "int_val"),
    6: _TensorType(np.int8, "int_val"),
    7: _TensorType(object, "string_val"),
    8: _TensorType(np.complex64, "scomplex_val", np.float32),
    9: _TensorType(np.int64, "int64_val"),
    10: _TensorType(np.bool_, "bool_val"),
    14: _TensorType(ml_dtypes.bfloat16, "half_val", np.uint16),
    17: _TensorType(np.uint16, "int_val"),
    18: _TensorType(np.complex128, "dcomplex_val", np.float64),
    19: _TensorType(np.float16, "half_val", np.uint16),
    22: _TensorType(np.uint32, "uint32_val"),
    23: _TensorType(np.uint64, "uint64_val"),
}
_VALUE_FIELDS = {entry.field_name for entry in _TENSOR_TYPES.values()}
_DATA_TYPES = {np.dtype(entry.dtype): data_type for data_type, entry in _TENSOR_TYPES.items()}


class PaddedOutput:
    """An output that was computed in chunks, read like an array that is padded to the widest row.

    Only the requested rows are materialized, so padding uses no memory until it is serialized.

    Args:
        chunks: Arrays of equal rank and dtype. All dimensions may differ.
        locations: For each row, the index of its chunk and its index in that chunk.
    """

    def __init__(self, chunks: Sequence[np.ndarray], locations: Sequence[tuple[int, int]]) -> None:
        self._chunks, self._locations = chunks, locations
        row_shape = map(max, zip(*(chunk.shape[1:] for chunk in chunks), strict=True))
        self.shape = (len(locations), *row_shape)
        self.dtype, self.ndim = chunks[0].dtype, len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        locations = self._locations[rows]
        result = _create_padding((len(locations), *self.shape[1:]), self.dtype)
        for index, (chunk_index, row) in enumerate(locations):
            chunk = self._chunks[chunk_index]
            region = (slice(index, index + 1), *map(slice, chunk.shape[1:]))
            result[region] = chunk[row : row + 1]
        return result


Output = np.ndarray | PaddedOutput
Outputs = Mapping[str, Output]


def get_shape(tensor: TensorProto | TensorInfo) -> tuple[int, ...]:
    """Returns the shape of `tensor`, with -1 for an unknown dimension."""
    return tuple(dimension.size for dimension in tensor.tensor_shape.dim)


def get_dtype(tensor: TensorProto | TensorInfo) -> np.dtype:
    """Returns the dtype of `tensor`, or raises `ValueError` if it is unsupported."""
    if tensor.dtype not in _TENSOR_TYPES:
        raise ValueError(f"unsupported dtype {tensor.dtype}")
    return np.dtype(_TENSOR_TYPES[tensor.dtype].dtype)


def write_tensor(array: np.ndarray, tensor: TensorProto) -> None:
    """Writes `array` to the empty `TensorProto` `tensor`, in its typed field."""
    write_header(array, tensor)
    append_values(array, tensor)


def write_header(array: Output, tensor: TensorProto) -> None:
    """Writes the dtype and shape of `array` to `tensor`."""
    tensor.dtype = _DATA_TYPES[array.dtype]
    for size in array.shape:
        tensor.tensor_shape.dim.add(size=size)


def append_values(array: np.ndarray, tensor: TensorProto) -> None:
    """Appends the elements of `array` to the typed field of `tensor`."""
    _, field_name, field_dtype = _TENSOR_TYPES[_DATA_TYPES[array.dtype]]
    values = array.ravel().view(field_dtype) if field_dtype else array.ravel()
    getattr(tensor, field_name).extend(values.tolist())


def count_implicit_bytes(tensor: TensorProto) -> int:
    """Returns the size of the elements that `tensor` implies and does not store.

    The last value of a typed field is repeated to fill the shape, so a short message can describe
    an array of any size. Raises `ValueError` if the dtype is unsupported.
    """
    dtype = get_dtype(tensor)
    values = getattr(tensor, _TENSOR_TYPES[tensor.dtype].field_name)
    if not values and tensor.tensor_content:
        return 0
    item_bytes = dtype.itemsize + (len(values[-1]) if values and dtype.kind == "O" else 0)
    return max(math.prod(get_shape(tensor)) - len(values), 0) * item_bytes


def check_value_fields(tensor: TensorProto) -> None:
    """Raises `ValueError` if `tensor` has values in a field that `read_tensor` does not read."""
    names = [name for name in _VALUE_FIELDS if getattr(tensor, name)]
    if names and (names != [_TENSOR_TYPES[tensor.dtype].field_name] or tensor.tensor_content):
        raise ValueError(f"{', '.join(names)} conflicts with dtype or tensor_content")


def read_tensor(tensor: TensorProto) -> np.ndarray:
    """Returns the array in `tensor`, or raises `ValueError` if it is inconsistent."""
    shape, dtype = get_shape(tensor), get_dtype(tensor)
    if min(shape, default=0) < 0:
        raise ValueError("unknown shape")
    _, field_name, field_dtype = _TENSOR_TYPES[tensor.dtype]
    size, field = math.prod(shape), getattr(tensor, field_name)
    if content := tensor.tensor_content:
        if dtype.kind == "O":
            return np.array(_split_strings(content, size), object).reshape(shape)
        return np.frombuffer(content, dtype).reshape(shape)

    values = np.empty(len(field), field_dtype or dtype)
    step = 1 if dtype.kind == "O" else CHUNK_ELEMENTS  # A string can be megabytes long.
    for start in range(0, len(field), step):
        values[start : start + step] = field[start : start + step]
    if field_dtype:
        values = values.view(dtype)
    if len(values) < size:
        last_value = values[-1:] if len(values) else _create_padding(1, dtype)
        values = np.concatenate([values, last_value.repeat(size - len(values))])
    return values.reshape(shape)


def _create_padding(shape: int | tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.full(shape, b"", dtype) if dtype.kind == "O" else np.zeros(shape, dtype)


def _split_strings(content: bytes, count: int) -> list[bytes]:
    """Decodes `content`, which is `count` varint lengths followed by the strings."""
    lengths: list[int] = []
    offset = length = shift = 0
    while len(lengths) < count and offset < len(content) and shift < 64:
        byte = content[offset]
        offset += 1
        length |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            lengths.append(length)
            length = shift = 0
    if offset + sum(lengths) != len(content):
        raise ValueError("the string lengths do not match the size of tensor_content")
    ends = itertools.accumulate(lengths, initial=offset)
    return [content[start:end] for start, end in itertools.pairwise(ends)]
