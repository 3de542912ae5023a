"""docs/api.md agrees with the code. `make docs` writes it again."""

import re
import runpy

import keras_bert
from tests.project import ROOT

PAGE = (ROOT / "docs/api.md").read_text()


def test_api_reference_equals_docstrings():
    assert runpy.run_path(str(ROOT / "tools/write_api_reference.py"))["format_reference"]() == PAGE


def test_api_reference_lists_every_public_name():
    assert set(keras_bert.__all__) - set(re.findall(r"^\| `(\w+)", PAGE, re.MULTILINE)) == set()


def test_api_reference_has_no_empty_summary():
    assert re.findall(r"^\| (.*) \|  \|$", PAGE, re.MULTILINE) == []
