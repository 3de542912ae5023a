"""The rows that every table format produces, and conversions of their cells."""

from __future__ import annotations

import ast
import contextlib
import datetime
import decimal
import json
import math
import re
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_bert.data.invalid_rows import InvalidRowError
from keras_bert.data.streams import SURROGATE

_LIST_LITERAL = re.compile(r"""\[\s*(['"\d\[({].*)?\]""", re.DOTALL)
_LIST_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d[\d.]*+""")
# NumPy prints a list without commas, which Python would parse as one concatenated string.
_FLAT_LIST = re.compile(rf"\[\s*(?:(?:{_LIST_ITEM.pattern})[\s,]*+)*+\]")


class Row(NamedTuple):
    """The line on which a row starts, and its values by column index."""

    line: int
    cells: Mapping[int, Any]


class TableContent(NamedTuple):
    """A parsed table.

    Attributes:
        names: The column names; all empty if the table has no header.
        read_rows: Streams the rows, with at least the cells at the given column indices.
        sample_rows: The first rows of a table without a header.
        column_types: The pyarrow type of each column, or its name. Empty if all cells are text.
    """

    names: Sequence[str]
    read_rows: Callable[[Collection[int]], Iterator[Row]]
    sample_rows: Sequence[Sequence[str]] = ()
    column_types: Sequence[Any] = ()


class UnreadableCell(str):
    """A spreadsheet cell whose value is unknown. A row is invalid if such a cell is read.

    Args:
        text: What the cell shows, for the detection of the header.
        cause: The predicate of the error message, such as "is the error #REF!".
    """

    cause: str

    def __new__(cls, text: str, cause: str) -> UnreadableCell:
        cell = super().__new__(cls, text)
        cell.cause = cause
        return cell


def convert_to_text(value: Any) -> str | None:
    """Returns a scalar `value` as a CSV cell spells it ("" for null and NaN), or else None."""
    if isinstance(value, str):
        if value.isascii() or not SURROGATE.search(value):
            return value
        # Escapes can spell surrogates, which UTF-8 cannot encode. A pair is one character.
        return value.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, int | float):
        return json.dumps(value)
    if isinstance(value, bytes):
        with contextlib.suppress(UnicodeDecodeError):
            return value.decode()
    if hasattr(value, "as_py"):  # A pyarrow scalar that Python's types cannot represent.
        with contextlib.suppress(ValueError, NotImplementedError):
            return value.cast("string").as_py()
    scalar_types = (decimal.Decimal, datetime.date, datetime.time, datetime.timedelta, uuid.UUID)
    return str(value) if isinstance(value, scalar_types) else None


def convert_to_list(value: Any) -> list[Any] | None:
    """Returns a list, or parses one that was written as text by JSON, pandas or NumPy.

    Returns:
        The items, or None if `value` is not a list.

    Raises:
        InvalidRowError: If `value` starts and ends like a list but cannot be parsed.
    """
    if not isinstance(value, str):
        return value if isinstance(value, list) else None
    text = value.strip()
    if not _LIST_LITERAL.fullmatch(text):
        return None
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    with contextlib.suppress(SyntaxError, ValueError, TypeError, MemoryError):
        if _FLAT_LIST.fullmatch(text):
            return [ast.literal_eval(item) for item in _LIST_ITEM.findall(text)]
        if isinstance(items := ast.literal_eval(text), list):
            return items
    raise InvalidRowError(f"{text[:60]!r} is not a valid list")


def convert_to_python(value: Any) -> Any:
    """Converts the tensors, arrays and iterables in `value` to lists, and bytes to strings."""
    for method in ("to_list", "toarray", "numpy"):
        if hasattr(value, method):
            value = getattr(value, method)()
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
        return value
    return [convert_to_python(item) for item in value]
