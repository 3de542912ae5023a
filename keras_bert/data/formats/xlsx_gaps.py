"""Finds the cells of a worksheet whose values are not stored in them.

openpyxl reads these as empty cells, so the worksheet's XML is scanned for them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO, NamedTuple
from xml.etree import ElementTree

from openpyxl.utils import cell as coordinates
from openpyxl.xml.constants import SHEET_MAIN_NS

_ROW, _FORMULA, _VALUE, _MERGE = (f"{{{SHEET_MAIN_NS}}}{t}" for t in ("row", "f", "v", "mergeCell"))
_UNCALCULATED = "is a formula without a stored result (recalculate and save the workbook)"


class Gap(NamedTuple):
    """A rectangle of cells without values. Its bounds are inclusive and count from 1."""

    min_column: int
    min_row: int
    max_column: int
    max_row: int
    cause: str
    is_merged: bool = False


def find_gaps(sheet_xml: IO[bytes], has_placeholders: bool) -> Iterator[Gap]:
    """Yields the formulas without results, and the merged cells other than the first of a range.

    Args:
        sheet_xml: The worksheet's XML.
        has_placeholders: Whether the workbook asks to be calculated when it is opened. Libraries
            that set this store 0 as the result of each formula.
    """
    row = 0
    for _, element in ElementTree.iterparse(sheet_xml):
        if element.tag == _ROW:
            row = int(float(element.get("r", row + 1)))
            if element.find(f"*/{_FORMULA}") is not None:
                yield from _find_uncalculated_cells(element, row, has_placeholders)
            element.clear()
        elif element.tag == _MERGE:
            reference = element.attrib["ref"]
            left, top, right, bottom = coordinates.range_boundaries(reference)
            cause = f"is merged into {reference.partition(':')[0]}, and has no value of its own"
            yield Gap(left + 1, top, right, top, cause, is_merged=True)
            yield Gap(left, top + 1, right, bottom, cause, is_merged=True)


def _find_uncalculated_cells(
    row_element: ElementTree.Element, row: int, has_placeholders: bool
) -> Iterator[Gap]:
    column = 0
    for cell in row_element:
        reference = cell.get("r")
        column = coordinates.coordinate_to_tuple(reference)[1] if reference else column + 1
        formula, value = cell.find(_FORMULA), cell.findtext(_VALUE)
        if formula is None or cell.get("t") == "inlineStr":
            continue
        is_missing = value is None or (not value and cell.get("t") != "str")
        if is_missing or (has_placeholders and value == "0"):
            if formula.get("t") == "array":
                left, top, right, bottom = coordinates.range_boundaries(formula.attrib["ref"])
                yield Gap(left, top, right, bottom, _UNCALCULATED)
            else:
                yield Gap(column, row, column, row, _UNCALCULATED)
