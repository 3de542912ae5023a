"""Parses CSV and TSV."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterator

from keras_bert.data.formats import dialect, grid
from keras_bert.data.formats.rows import TableContent
from keras_bert.data.source import DataSource
from keras_bert.data.streams import Line, format_location
from keras_bert.utils.errors import InputError

_DELIMITER_SAMPLE_LINES = 1000
_EXCEL_DELIMITER_DECLARATION = re.compile(r"sep=(.)$")


def parse_delimited(source: DataSource) -> TableContent:
    """Detects the dialect and the header of the CSV or TSV `source`, and returns its content."""
    lines = itertools.dropwhile(lambda line: not line[1].strip(), source.lines)
    sample = list(itertools.islice(lines, _DELIMITER_SAMPLE_LINES))
    if not sample:
        raise InputError(f"{source.path} is empty.")
    delimiter = dialect.detect_delimiter([text for _, text in sample], source.config)
    if declaration := _EXCEL_DELIMITER_DECLARATION.match(sample[0][1]):
        delimiter, sample = declaration[1], sample[1:]
    is_padded = delimiter != "\t" and any(f"{delimiter} " in text for _, text in sample[:1])
    rows = _split_rows(source, itertools.chain(sample, lines), delimiter, is_padded)
    # A tab cannot come from the text, so only with tabs are extra cells more columns.
    return grid.parse_grid(source, rows, allow_ragged_rows=delimiter == "\t")


def _split_rows(
    source: DataSource, lines: Iterator[Line], delimiter: str, is_padded: bool
) -> Iterator[grid.GridRow]:
    """Yields the rows in `lines` that have any content, which includes a quoted empty cell."""
    column_count = 0
    # The quoting is decided at the first quote, which can be anywhere in the file.
    for first_line, text in lines:
        if '"' in text:
            break
        cells = text.rstrip("\n").split(delimiter)
        if any(map(str.strip, cells)):
            column_count = min(column_count or len(cells), len(cells))
            yield first_line, [cell.lstrip(" ") for cell in cells] if is_padded else cells
    else:
        return

    sample = [text, *(text for _, text in itertools.islice(lines, dialect.QUOTING_SAMPLE_LINES))]
    is_quoted = source.config.quoted
    if is_quoted is None:
        is_quoted = delimiter != "\t" or dialect.is_tsv_quoted(sample)
    reader = csv.reader(
        itertools.chain(sample, (text for _, text in lines)),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=is_padded,
        strict=True,
    )
    check_quoting = source.config.quoted is None and not is_quoted
    line = first_line
    try:
        for cells in reader:
            if check_quoting and cells and len(cells) < column_count and _opens_quote(cells[-1]):
                raise InputError(
                    f"{format_location(source.path, line)}: a quoted cell spans lines, but other "
                    "quotes are literal; pass `quoted=True` or `quoted=False`."
                )
            # pandas writes the missing value of a one-column table as `""`.
            if cells == [""] or any(map(str.strip, cells)):
                column_count = min(column_count or len(cells), len(cells))
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{format_location(source.path, line)}: malformed quoted cell ({error}); "
            "if quotes are part of the text, pass `quoted=False`."
        ) from error


def _opens_quote(cell: str) -> bool:
    return cell.startswith('"') and cell.count('"') % 2 == 1
