import io
import zipfile

import pytest

from keras_bert import InputError
from tests.data.samples import HEADER, format_xlsx, read_input_texts, read_labeled_rows

ROWS = [HEADER, ("a", "x"), ("=A2&B2", "y"), ("c", "x")]
FORMULA_CELL = '<c r="A3"><f>A2&amp;B2</f><v /></c>'


def edit_workbook(content, *replacements):
    """Applies each `(old, new)` of `replacements` to the XML of the workbook in `content`."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        texts = {name: archive.read(name).decode() for name in archive.namelist()}
    for old, new in replacements:
        assert any(old in text for text in texts.values())
        texts = {name: text.replace(old, new) for name, text in texts.items()}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in texts.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def merge_cells(reference):
    return "</sheetData>", f'</sheetData><mergeCells><mergeCell ref="{reference}"/></mergeCells>'


@pytest.mark.parametrize(
    ("replacements", "message"),
    [
        ([], "formula"),
        ([("<v />", "<v>0</v>")], "formula"),  # XlsxWriter's placeholder.
        ([(FORMULA_CELL, '<c r="A3" t="e"><v>#REF!</v></c>')], "#REF!"),
        ([(FORMULA_CELL, ""), merge_cells("A2:A3")], "merged"),
    ],
)
def test_xlsx_cell_without_stored_value_is_invalid(replacements, message, write_file):
    path = write_file("a.xlsx", edit_workbook(format_xlsx(data=ROWS), *replacements))
    with pytest.raises(InputError, match=f"row 3: column 'text' .*{message}.* 1 invalid row"):
        read_input_texts(path)
    assert read_labeled_rows(path, skip_invalid=True) == [("a", "x"), ("c", "x")]
    assert read_input_texts(path, text_column="label") == ["x", "y", "x"]


def test_xlsx_row_of_only_formulas_is_invalid(write_file):
    with pytest.raises(InputError, match=r"row 3: .*formula"):
        read_input_texts(write_file("a.xlsx", format_xlsx(data=[["text"], ["a"], ["=A2"]])))


def test_xlsx_array_formula_without_results_is_invalid(write_file):
    content = format_xlsx(data=[*ROWS[:3], (None, "x")])
    path = write_file("a.xlsx", edit_workbook(content, ("<f>", '<f t="array" ref="A3:A4">')))
    with pytest.raises(InputError, match="2 invalid rows"):
        read_input_texts(path)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [('t="str"><f>1</f><v>ax</v>', "ax"), ('t="str"><f>1</f><v/>', ""), ("><f>1</f><v>0</v>", "0")],
)
def test_xlsx_formula_is_its_stored_result(cell, expected, write_file):
    replacements = (FORMULA_CELL, f'<c r="A3" {cell}</c>'), ('fullCalcOnLoad="1"', "")
    path = write_file("a.xlsx", edit_workbook(format_xlsx(data=ROWS), *replacements))
    assert read_input_texts(path) == ["a", expected, "c"]


def test_xlsx_skips_merged_title(write_file):
    content = format_xlsx(data=[["Report"], [], *ROWS[:2]])
    path = write_file("a.xlsx", edit_workbook(content, merge_cells("A1:D2")))
    assert read_labeled_rows(path) == [("a", "x")]


def test_xlsx_joins_escaped_surrogates(write_file):
    path = write_file("a.xlsx", format_xlsx(data=[["text"], ["_xD83D__xDE00_ _xD83D_"]]))
    assert read_input_texts(path) == ["\U0001f600 \ufffd"]


def test_xlsx_names_strict_format(write_file):
    namespaces = (
        "http://schemas.openxmlformats.org/spreadsheetml/2006/main",
        "http://purl.oclc.org/ooxml/spreadsheetml/main",
    )
    with pytest.raises(InputError, match="Strict Open XML"):
        read_input_texts(write_file("a.xlsx", edit_workbook(format_xlsx(data=ROWS), namespaces)))
