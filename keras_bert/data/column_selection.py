"""Resolves the column fields of a `DataConfig` to column indices."""

from __future__ import annotations

import logging
import statistics
from collections.abc import Iterable, Sequence

from keras_bert.data import column_names, field_support
from keras_bert.data.column_names import NameGroups, normalize_name
from keras_bert.data.source import DataSource, ReadPurpose
from keras_bert.utils.errors import InputError

_MAX_LISTED_COLUMNS = 30
# In a table without a header, a label column has at most this many distinct values per row.
_MAX_DISTINCT_LABEL_FRACTION = 0.8

logger = logging.getLogger(__name__)


class ColumnSelector:
    """Selects columns by the user's fields, or else by their standard names.

    Args:
        source: The file. Each selection is recorded in its `selected_columns`.
        names: The column names; all empty if the table has no header.
        sample_rows: The first rows of a table without a header, to infer columns from.

    Attributes:
        keys: The normalized name of each column; empty for one that `ignore_columns` lists.
    """

    def __init__(
        self, source: DataSource, names: Sequence[str], sample_rows: Sequence[Sequence[str]] = ()
    ) -> None:
        self._source = source
        self._names = list(names)
        self.keys = [normalize_name(name) for name in names]
        self._sample_rows = sample_rows
        self._ignored_indices = self._find_ignored_columns()
        for index in self._ignored_indices:
            self.keys[index] = ""

    def get_name(self, index: int) -> str:
        """Returns the name of the column at `index`, or its position if it has none."""
        return self._names[index] or str(index)

    def find_column(self, name: str) -> int | None:
        """Returns the index of the first column with the normalized `name`."""
        return self.keys.index(name) if name in self.keys else None

    def find_columns(self, name_groups: NameGroups) -> list[int]:
        """Returns the indices of the columns in the first of `name_groups` that has any."""
        for group in name_groups:
            if indices := [index for index, key in enumerate(self.keys) if key in group]:
                return indices
        return []

    def select_columns(
        self, field: str, default_names: NameGroups = (), required: bool = False
    ) -> list[int]:
        """Returns the indices of the columns that a `DataConfig` field selects.

        Args:
            field: The field's name. Its value is a comma-separated list of names or positions.
            default_names: The names to look for if the field is None.
            required: Whether to raise `InputError` instead of returning an empty list.
        """
        selection = getattr(self._source.config, field)
        self._source.consulted_fields.add(field)
        if selection is None:
            indices = self.find_columns(default_names)
            indices = indices and [self._get_unique_index(field, indices)]
        else:
            indices = [self._resolve_column(field, name) for name in self._split_names(selection)]
        return self.record_selection(field, indices, required)

    def select_column(self, field: str, default_names: NameGroups = ()) -> int | None:
        """Like `select_columns`, for an optional `field` that takes one column."""
        indices = self.select_columns(field, default_names)
        return self._get_unique_index(field, indices) if indices else None

    def require_column(self, field: str, default_names: NameGroups) -> int:
        """Like `select_columns`, for a required `field` that takes one column."""
        return self._get_unique_index(field, self.select_columns(field, default_names, True))

    def select_text_columns(self, pair_required: bool = False) -> tuple[list[int], list[int]]:
        """Returns the columns of both texts. The second may be absent unless `pair_required`."""
        text = self.select_columns("text_column")
        pair = self.select_columns("text_pair_column")
        # `text_column` alone requests single texts, even from a file of pairs.
        if not pair and (not text or pair_required):
            for first, second in self._find_standard_pairs():
                if text in ([], [first]):
                    text, pair = [first], [second]
                    break
        if not text and len(self._names) - len(self._ignored_indices) == 1:
            text = [i for i in range(len(self._names)) if i not in self._ignored_indices]
        text = text or self.select_columns("text_column", column_names.TEXT_NAMES)
        text = text or self._infer_text_column()
        return (
            self.record_selection("text_column", text, required=True),
            self.record_selection("text_pair_column", pair, pair_required),
        )

    def select_label_columns(self, text_indices: Sequence[int], required: bool) -> list[int]:
        """Returns the label column, or a 0/1 column for each label, outside `text_indices`."""
        default_names = (*column_names.LABEL_NAMES, *column_names.LABEL_OBJECT_NAMES)
        indices = self.select_columns("label_column", default_names)
        indices = indices or self._infer_label_column(text_indices)
        if set(indices) & set(text_indices):
            raise InputError(
                f"{self._source.path}: `label_column` and `text_column` select the same column."
            )
        return self.record_selection("label_column", indices, required)

    def record_selection(self, field: str, indices: list[int], required: bool = False) -> list[int]:
        """Records that `field` resolved to `indices`, and returns them."""
        if indices:
            self._source.selected_columns[field] = ",".join(map(self.get_name, indices))
        elif required:
            raise InputError(f"{self._source.path}: pass `{field}`; {self._describe_columns()}.")
        return indices

    def record_usage(self, indices: Iterable[int | None]) -> None:
        """Records all columns but those at `indices` as unused. Call it after the selections."""
        if self._source.purpose == ReadPurpose.INPUTS:
            field_support.check_fields_consulted(self._source)
        unused_indices = sorted(set(range(len(self._names))).difference(indices))
        for index in self._ignored_indices.difference(unused_indices):
            raise InputError(
                f"{self._source.path}: `ignore_columns` lists {self.get_name(index)!r}, which is "
                "read by its position; pass `text_column` and `label_column`."
            )
        self._source.record_unused_columns(map(self.get_name, unused_indices))

    def _find_ignored_columns(self) -> set[int]:
        self._source.consulted_fields.add("ignore_columns")
        selection = self._source.config.ignore_columns
        indices = set()
        for name in self._split_names(selection) if selection else ():
            indices.update(matches := self._match_columns(name))
            # This is no error, because the other files of the job may have the column.
            if not matches and self._source.purpose != ReadPurpose.INSPECTION:
                logger.warning("%s has no column %r to ignore.", self._source.path, name)
        return indices

    def _split_names(self, selection: str) -> list[str]:
        names = [selection] if selection in self._names else selection.split(",")
        return [name.strip() for name in names]

    def _match_columns(self, selection: str) -> list[int]:
        if selection.isdecimal() and int(selection) < len(self._names):
            return [int(selection)]
        indices = _find_indices(self._names, selection)
        return indices or _find_indices(self.keys, normalize_name(selection))

    def _resolve_column(self, field: str, selection: str) -> int:
        indices = self._match_columns(selection)
        if self._ignored_indices.intersection(indices):
            raise InputError(f"`{field}` and `ignore_columns` both select {selection!r}.")
        if not indices:
            raise InputError(
                f"{self._source.path} has no column {selection!r} for `{field}`; "
                f"{self._describe_columns()}."
            )
        return self._get_unique_index(field, indices)

    def _find_standard_pairs(self) -> list[tuple[int, int]]:
        label_indices = self.select_columns("label_column")
        keys = [None if index in label_indices else key for index, key in enumerate(self.keys)]
        return [
            (keys.index(first), keys.index(second))
            for first, second in column_names.PAIR_NAMES
            if first in keys and second in keys
        ]

    def _infer_text_column(self) -> list[int]:
        """Returns the only sample column whose median cell has several words, if there is one."""
        indices = [
            index
            for index, cells in enumerate(zip(*self._sample_rows, strict=False))
            if index not in self._ignored_indices
            and statistics.median(len(cell.split()) for cell in cells) >= 3
        ]
        return indices if len(indices) == 1 else []

    def _infer_label_column(self, text_indices: Sequence[int]) -> list[int]:
        """Returns the only sample column outside `text_indices` whose values repeat, if any."""
        indices = [
            index
            for index, cells in enumerate(zip(*self._sample_rows, strict=False))
            if index not in (*text_indices, *self._ignored_indices)
            and 1 < len(set(cells)) <= _MAX_DISTINCT_LABEL_FRACTION * len(cells)
        ]
        return indices if len(indices) == 1 else []

    def _get_unique_index(self, field: str, indices: list[int]) -> int:
        if len(indices) > 1:
            options = " or ".join(f"{self._names[index]!r} (position {index})" for index in indices)
            raise InputError(f"{self._source.path}: pass `{field}` to select {options}.")
        return indices[0]

    def _describe_columns(self) -> str:
        if any(self._names):
            names = ", ".join(repr(name[:40]) for name in self._names[:_MAX_LISTED_COLUMNS])
            return f"the columns are {names}"
        return f"it has no header, and the column positions are 0 to {len(self._names) - 1}"


def _find_indices(names: Sequence[str], expected_name: str) -> list[int]:
    return [index for index, name in enumerate(names) if name and name == expected_name]
