import re
from pathlib import Path

from keras_bert.models.families import FAMILIES
from tests.models import references

ARCHITECTURE_PAGE = Path(__file__).parents[2] / "docs/architecture.md"


def test_family_from_the_manual_equals_transformers(monkeypatch, tmp_path):
    section = ARCHITECTURE_PAGE.read_text().partition("## Adding a family")[2]
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], namespace)
    monkeypatch.setitem(FAMILIES, "ernie", namespace["FAMILY"])
    source = references.write_model(tmp_path / "source", "ernie", "classifier")
    references.assert_round_trip(source, "classifier", tmp_path / "saved")
