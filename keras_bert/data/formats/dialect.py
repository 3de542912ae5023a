"""Detects the delimiter and the quoting of a CSV or TSV file.

`csv.Sniffer` finds the delimiter from the statistics of a sample. It cannot use column names, and
it takes the literal quotes of GLUE's files for quoting, so those two decisions are made here.
"""

from __future__ import annotations

import contextlib
import csv
import re
from collections.abc import Sequence

from keras_bert.data import column_names, streams
from keras_bert.data.config import DataConfig

DELIMITERS = "\t;,|"  # In order of precedence.
QUOTING_SAMPLE_LINES = 2000

_MAX_HEADER_SEARCH_ROWS = 20
_MAX_SNIFFED_CHARACTERS = 50_000
_QUOTED_CELL_OR_LITERAL_QUOTE = re.compile(r'(?<![^\t\n])"(?:[^"]++|"")*+"(?![^\t\n])|"')


def split_sample(sample: Sequence[str], delimiter: str) -> list[list[str]]:
    """Returns the non-empty rows of the lines in `sample`, tolerating malformed quotes."""
    csv.field_size_limit(streams.MAX_LINE_LENGTH)
    quote = '"' if delimiter != "\t" or is_tsv_quoted(sample) else None
    rows = csv.reader(sample, delimiter=delimiter, quotechar=quote, skipinitialspace=True)
    return [row for row in rows if any(map(str.strip, row))]


def detect_delimiter(sample: Sequence[str], config: DataConfig) -> str:
    """Returns the delimiter of the lines in `sample`; a tab if there is only one column."""
    rows_by_delimiter = {delimiter: split_sample(sample, delimiter) for delimiter in DELIMITERS}

    def count_names(delimiter: str) -> int:
        rows = rows_by_delimiter[delimiter][:_MAX_HEADER_SEARCH_ROWS]
        counts = [len(column_names.find_name_cells(row, config)) for row in rows]
        # One name below the first row may be a label such as "question".
        return max((count for i, count in enumerate(counts) if count > 1 or i == 0), default=0)

    def splits_most_rows(delimiter: str) -> bool:
        rows = rows_by_delimiter[delimiter]
        return 2 * sum(len(row) > 1 for row in rows) >= len(rows)

    if count_names(delimiter := max(DELIMITERS, key=count_names)):
        return delimiter
    candidates = [delimiter for delimiter in DELIMITERS if splits_most_rows(delimiter)]
    # Text rarely contains a tab, so rows with tabs need not have equal widths.
    if len(candidates) > 1 and candidates[0] != "\t":
        sniffer = csv.Sniffer()
        sniffer.preferred = candidates
        with contextlib.suppress(csv.Error):
            text = "".join(sample)[:_MAX_SNIFFED_CHARACTERS]
            return sniffer.sniff(text, "".join(candidates)).delimiter or candidates[0]
    return candidates[0] if candidates else "\t"


def is_tsv_quoted(sample: Sequence[str]) -> bool:
    """Returns whether the quotes in `sample` enclose cells (pandas), or are literal (GLUE)."""
    text = "".join(sample)
    # The end of a full sample may fall inside a quoted cell, so only its first half is checked.
    checked_length = sum(map(len, sample[: QUOTING_SAMPLE_LINES // 2]))
    matches = _QUOTED_CELL_OR_LITERAL_QUOTE.finditer(text)
    quoted_cells = [match[0] for match in matches if match.start() < checked_length]
    if '"' in quoted_cells:
        return False
    # Two literal quotes can look like one multi-line cell, but then every line is a complete row.
    tab_counts = {line.count("\t") for line in sample if line.strip()}
    has_complete_rows = len(tab_counts) == 1 and tab_counts != {0}
    return not (has_complete_rows and any("\n" in cell for cell in quoted_cells))
