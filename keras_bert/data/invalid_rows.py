"""Collects the invalid rows of a file, so that one pass reports all of them."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from keras_bert.data import streams
from keras_bert.utils.errors import InputError

_MAX_REPORTED_ROWS = 3

logger = logging.getLogger(__name__)


class _Row(Protocol):
    @property
    def line(self) -> int: ...


class InvalidRowError(InputError):
    """An error in one row, which `skip_invalid` can skip.

    Args:
        message: The cause, without the file name.
        line: The line of the error, if it is not the first line of the row.
    """

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class InvalidRowLog:
    """Counts the invalid rows of one file and keeps the first few.

    Args:
        path: The file name for messages.
        skip_invalid: Whether `report` logs a warning instead of raising `InputError`.

    Attributes:
        format_location: Returns the file and line of a row for a message, given `Row.line`.
        row_count: The number of invalid rows so far.
    """

    def __init__(self, path: str, skip_invalid: bool) -> None:
        self._path = path
        self._skip_invalid = skip_invalid
        self._first_errors: list[tuple[int, str]] = []
        self.format_location: Callable[[int], str] = functools.partial(
            streams.format_location, path
        )
        self.row_count = 0

    def add_row(self, line: int, message: str) -> None:
        """Records that the row at `line` is invalid."""
        self.row_count += 1
        self._first_errors = sorted([*self._first_errors, (line, message)])[:_MAX_REPORTED_ROWS]

    def convert_rows[R: _Row, T](self, rows: Iterable[R], convert: Callable[[R], T]) -> Iterator[T]:
        """Yields `convert(row)` for each valid row, and records the others at `row.line`."""
        for row in rows:
            try:
                result = convert(row)
            except InvalidRowError as error:
                self.add_row(error.line or row.line, str(error))
            else:
                yield result

    def stream_and_report[T](self, items: Iterable[T]) -> Iterator[T]:
        """Yields `items`, then calls `report`.

        Without `skip_invalid`, nothing is yielded after an invalid row, so that no output is
        shifted against its input. The rest of the file is read only to count its invalid rows.
        """
        for item in items:
            if self._skip_invalid or not self.row_count:
                yield item
            elif self._path == streams.STANDARD_INPUT:  # It may never end.
                break
        self.report()

    def report(self, has_valid_rows: bool = True) -> None:
        """Raises `InputError` for invalid rows. With `skip_invalid` and `has_valid_rows`, logs."""
        if not self.row_count:
            return
        details = "; ".join(
            f"{self.format_location(line)}: {message}" for line, message in self._first_errors
        )
        count = f"{self.row_count:,} invalid row{'s' if self.row_count > 1 else ''}"
        if not self._skip_invalid:
            raise InputError(f"{details}. Found {count}; `skip_invalid=True` skips such rows.")
        if not has_valid_rows:
            raise InputError(f"{details}. Found {count} and no valid row.")
        logger.warning("Skipped %s. %s.", count, details)
