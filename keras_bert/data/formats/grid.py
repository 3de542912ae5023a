"""Finds the header in rows of text cells, for CSV and for spreadsheets."""

from __future__ import annotations

import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence

from keras_bert.data import column_names
from keras_bert.data.column_names import normalize_name
from keras_bert.data.formats.rows import Row, TableContent
from keras_bert.data.source import DataSource
from keras_bert.data.streams import format_location
from keras_bert.utils.errors import InputError

GridRow = tuple[int, list[str]]  # The line on which the row starts, and its cells.

MAX_TITLE_ROWS = 20
_SAMPLE_ROWS = 1000
_NUMBER = re.compile(r"\s*[-+]?(\d*[.,])?\d+(e[-+]?\d+)?\s*", re.IGNORECASE)
_PROSE = re.compile(r"[.!?。！？]\s*$|(\S+\s+){4}\S")
# Other standard column names, such as "question" or "review", are also plausible labels.
_UNAMBIGUOUS_NAMES = {"text", "sentence", "label", "labels"}
# The STS benchmark has no header, and is recognized by its first column.
_STS_GENRE = re.compile(r"main-(captions|news|forums?)")
_STS_NAMES = ["genre", "file", "year", "index", "score", "sentence1", "sentence2"]

logger = logging.getLogger(__name__)


def parse_grid(
    source: DataSource, rows: Iterator[GridRow], allow_ragged_rows: bool
) -> TableContent:
    """Splits rows into the header and the data.

    Args:
        source: The file.
        rows: Its non-empty rows.
        allow_ragged_rows: Whether, without a header, a row may be wider than the first.
    """
    sample = list(itertools.islice(rows, _SAMPLE_ROWS))
    if not sample:
        raise InputError(f"{source.path} has no rows.")
    header_index = _find_header(source, sample)
    if header_index is None:
        first_cells = sample[0][1]
        names = _STS_NAMES if _STS_GENRE.fullmatch(first_cells[0]) else [""] * len(first_cells)
        convert_rows = _record_extra_columns if allow_ragged_rows else _check_widths
        data_rows = convert_rows(source, itertools.chain(sample, rows), len(names))
        return TableContent(names, lambda _: data_rows, [cells for _, cells in sample])

    header_line, header = sample[header_index]
    if header_index:
        location = format_location(source.path, header_line)
        logger.warning("%s is the header; the rows above it are skipped.", location)
    rows = itertools.chain(sample[header_index + 1 :], rows)
    data_rows = _check_widths(source, _drop_repeated_headers(source, rows, header), len(header))
    return TableContent([name.strip() for name in header], lambda _: data_rows)


def _find_header(source: DataSource, sample: list[GridRow]) -> int | None:
    """Returns the index of the header in `sample`, or None if there is no header."""
    config = source.config
    if config.header is False:
        return None
    rows = [cells for _, cells in sample]
    for index, cells in enumerate(rows[:MAX_TITLE_ROWS]):
        name_indices = column_names.find_name_cells(cells, config)
        rows_below = [row for row in rows[index + 1 :] if name_indices and row != cells]
        # A name that occurs again in its column is a label.
        name_indices = [i for i in name_indices if cells[i] not in _get_column(rows_below, i)]
        if len(name_indices) > 1:
            return index
        if not name_indices:
            continue
        name = normalize_name(cells[name_indices[0]])
        is_certain = name in _UNAMBIGUOUS_NAMES | column_names.get_requested_names(config)
        is_below_titles = all(_count_filled(row) < _count_filled(cells) for row in rows[:index])
        if is_below_titles or (config.header and is_certain and len(cells) == 1):
            if config.header or is_certain or not _is_label(cells, name_indices[0], rows_below):
                return index
            raise _make_ambiguous_header_error(source, sample[index][0])
    if config.header:
        return 0

    has_data_cell = has_name_cell = False
    for index, cell in enumerate(rows[0]):
        cells_below = _get_column(rows[1:], index)
        if _is_number_or_prose(cell) or (cell and cell in cells_below):
            has_data_cell = True
        elif cells_below and all(map(_NUMBER.fullmatch, cells_below)):
            has_name_cell = True
    if has_data_cell != has_name_cell:
        return 0 if has_name_cell else None
    if column_names.get_requested_names(config) or (not config.text_column and len(rows[0]) > 1):
        return 0  # Column selection fails next, with an error that lists this row's cells.
    raise _make_ambiguous_header_error(source, sample[0][0])


def _is_label(cells: list[str], index: int, rows_below: list[list[str]]) -> bool:
    """Returns whether the standard column name `cells[index]` could be a label in a data row."""
    cells_below = _get_column(rows_below, index)
    if len(cells) == 1 or 2 * sum(map(_is_number_or_prose, cells_below)) >= len(cells_below):
        return False
    is_text_name = normalize_name(cells[index]) in column_names.TEXT_NAMES[1]
    has_repeated_values = len(set(cells_below)) < len(cells_below)
    return any(map(_is_number_or_prose, cells)) or (is_text_name and has_repeated_values)


def _drop_repeated_headers(
    source: DataSource, rows: Iterable[GridRow], header: list[str]
) -> Iterator[GridRow]:
    """Yields `rows` without the copies of `header` that concatenated files have."""
    keys = [normalize_name(name) for name in header]
    can_repeat = sum(map(bool, keys)) > 1
    max_length = 2 * max(map(len, header)) + 2
    for line, cells in rows:
        if can_repeat and len(cells[0]) <= max_length and normalize_name(cells[0]) in keys:
            row_keys = [normalize_name(cell) for cell in cells]
            if row_keys == keys:
                continue
            if sorted(row_keys) == sorted(keys):
                location = format_location(source.path, line)
                raise InputError(f"{location}: the header is repeated in another column order.")
        yield line, cells


def _record_extra_columns(
    source: DataSource, rows: Iterable[GridRow], column_count: int
) -> Iterator[Row]:
    for line, cells in rows:
        if len(cells) > column_count and _count_filled(cells[column_count:]):
            source.record_unused_columns(map(str, range(column_count, len(cells))))
            column_count = len(cells)
        yield Row(line, dict(enumerate(cells)))


def _check_widths(source: DataSource, rows: Iterable[GridRow], column_count: int) -> Iterator[Row]:
    for line, cells in rows:
        if len(cells) > column_count and _count_filled(cells[column_count:]):
            source.invalid_rows.add_row(
                line,
                f"{len(cells)} cells where the first row has {column_count} "
                "(a text that contains the delimiter must be quoted)",
            )
        else:
            yield Row(line, dict(enumerate(cells)))


def _make_ambiguous_header_error(source: DataSource, line: int) -> InputError:
    return InputError(
        f"{format_location(source.path, line)} could be a header or a data row; "
        "pass `header=True` or `header=False`."
    )


def _is_number_or_prose(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell[:200]) or _PROSE.search(cell[-200:]))


def _get_column(rows: Sequence[list[str]], index: int) -> list[str]:
    return [row[index] for row in rows if index < len(row)]


def _count_filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
