"""Parses .xlsx workbooks with openpyxl, which exposes number formats and error cells."""

from __future__ import annotations

import contextlib
import datetime
import itertools
import logging
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import escape, exceptions

from keras_bert.data import column_names, streams
from keras_bert.data.formats import grid, xlsx_gaps
from keras_bert.data.formats.rows import TableContent, UnreadableCell, convert_to_text
from keras_bert.data.source import DataSource
from keras_bert.utils.errors import InputError

_ZERO_PADDED_FORMAT = re.compile("0{2,}")
_WORKBOOK_PATH = "xl/workbook.xml"
_STRICT_NAMESPACE = b"http://purl.oclc.org/ooxml/spreadsheetml/main"
_CALCULATE_ON_LOAD = re.compile(rb"fullCalcOnLoad=.(1|true)")
_PARSE_ERRORS = (
    *streams.READ_ERRORS,
    zipfile.BadZipFile,
    exceptions.InvalidFileException,
    KeyError,
    SyntaxError,  # The base class of XML parse errors.
    TypeError,
    ValueError,
)

logger = logging.getLogger(__name__)


def parse_xlsx(source: DataSource) -> TableContent:
    """Returns one worksheet of `source`. A formula is read as its stored result."""
    with _convert_errors(source.path), warnings.catch_warnings(action="ignore"):
        reader = ExcelReader(source.file, read_only=True, data_only=True)
        has_workbook = _WORKBOOK_PATH in reader.valid_files
        workbook_xml = reader.archive.read(_WORKBOOK_PATH) if has_workbook else b""
        if _STRICT_NAMESPACE in workbook_xml:
            raise ValueError('it is Strict Open XML; save it as an "Excel Workbook".')
        reader.read()
        xml_paths = {sheet.name: relation.target for sheet, relation in reader.parser.find_sheets()}
    sheet = _select_sheet(source, reader.wb.worksheets)
    with _convert_errors(source.path), reader.archive.open(xml_paths[sheet.title]) as sheet_xml:
        gaps = list(xlsx_gaps.find_gaps(sheet_xml, bool(_CALCULATE_ON_LOAD.search(workbook_xml))))
    return grid.parse_grid(source, _read_rows(source.path, sheet, gaps), allow_ragged_rows=True)


def _select_sheet(source: DataSource, sheets: list[Any]) -> Any:
    """Returns the one of `sheets` that `source.config` names, or the only one with a table."""
    selection = source.config.sheet
    if selection is not None:
        candidates = [sheet for sheet in sheets if sheet.title.casefold() == selection.casefold()]
        if not candidates and selection.isdecimal():
            candidates = sheets[int(selection) : int(selection) + 1]
    else:
        samples = {
            sheet: list(itertools.islice(_read_rows(source.path, sheet), grid.MAX_TITLE_ROWS))
            for sheet in sheets
            if sheet.sheet_state == "visible"
        }
        filled_sheets = [sheet for sheet, rows in samples.items() if rows] or sheets[:1]
        candidates = [
            sheet
            for sheet, rows in samples.items()
            if any(column_names.find_name_cells(cells, source.config) for _, cells in rows)
        ] or filled_sheets
        if len(candidates) == 1 < len(filled_sheets):
            logger.info("%s: reading the worksheet %r.", source.path, candidates[0].title)
    if len(candidates) != 1:
        titles = ", ".join(repr(sheet.title) for sheet in sheets)
        raise InputError(f"{source.path}: `sheet` must select one of the worksheets {titles}.")
    return candidates[0]


def _read_rows(path: str, sheet: Any, gaps: Iterable[xlsx_gaps.Gap] = ()) -> Iterator[grid.GridRow]:
    sheet.reset_dimensions()  # Some programs store a wrong size, which would truncate the sheet.
    pending_gaps = sorted(gaps, key=lambda gap: gap.min_row, reverse=True)
    row_gaps: list[xlsx_gaps.Gap] = []
    column_count = 0
    with _convert_errors(path):
        for line, row in enumerate(sheet.iter_rows(), 1):
            while pending_gaps and pending_gaps[-1].min_row <= line:
                row_gaps.append(pending_gaps.pop())
            row_gaps = [gap for gap in row_gaps if line <= gap.max_row]
            cells = [_format_cell(cell) for cell in row]
            while cells and not cells[-1].strip():
                cells.pop()
            # A formula is content. The rest of a merged range is not, as with a title.
            cell_count = max(
                [len(cells), *(gap.max_column for gap in row_gaps if not gap.is_merged)]
            )
            if not cell_count:
                continue
            column_count = max(column_count, cell_count)
            cells += [""] * (column_count - len(cells))
            for gap in row_gaps:
                for index in range(gap.min_column - 1, min(gap.max_column, column_count)):
                    # LibreOffice can keep the values of merged cells.
                    if not (gap.is_merged and cells[index]):
                        cells[index] = UnreadableCell("", gap.cause)
            yield line, cells


def _format_cell(cell: Any) -> str:
    value = cell.value
    if cell.data_type == "e" and value:
        return UnreadableCell(value, f"is the error {value}")
    if isinstance(value, str):
        value = escape.unescape(value).replace("\r\n", "\n")
    elif isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    # An id such as 00123 is stored as the number 123 with the format "00000".
    if type(value) is int and _ZERO_PADDED_FORMAT.fullmatch(cell.number_format):
        return str(value).zfill(len(cell.number_format))
    return convert_to_text(value) or ""


@contextlib.contextmanager
def _convert_errors(path: str) -> Iterator[None]:
    try:
        yield
    except _PARSE_ERRORS as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path} is not a readable .xlsx workbook: {cause}") from error
