"""What became of each column of a file that was read."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping

_MAX_NAME_LENGTH = 60


@dataclasses.dataclass(frozen=True)
class ColumnReport:
    """The columns of a labeled file, and the rows that one of them excluded.

    Attributes:
        selected_columns: The column names that each `DataConfig` field resolved to.
        unused_columns: The names, or else the positions, of the columns that were not read.
        excluded_rows: The number of rows with each verdict, such as `{"answer=reject": 2}`.
    """

    selected_columns: Mapping[str, str]
    unused_columns: tuple[str, ...]
    excluded_rows: Mapping[str, int]

    def describe(self) -> str:
        """Returns the report as one line of text, which is empty if there is nothing to report."""
        clauses = [
            ", ".join(f"{field}={name!r}" for field, name in self.selected_columns.items()),
            describe_unused_columns(self.unused_columns),
        ]
        if self.excluded_rows:
            counts = (f"{count:,} with {verdict}" for verdict, count in self.excluded_rows.items())
            clauses.append(f"excluded rows: {', '.join(counts)}")
        return "; ".join(filter(None, clauses))


def describe_unused_columns(names: Iterable[str]) -> str:
    """Returns the clause of a log line that lists `names`, or "" if there are none."""
    listing = ", ".join(repr(name[:_MAX_NAME_LENGTH]) for name in names)
    return listing and f"unused columns: {listing}"
