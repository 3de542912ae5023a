import pytest

from keras_bert import search
from tests.search import DOCUMENTS


@pytest.fixture
def index(get_task, tmp_path):
    """An index of `DOCUMENTS` in `tmp_path / "index"`."""
    search.add_documents(tmp_path / "index", DOCUMENTS, get_task("embed"), query_prefix="who ")
    return search.Index(tmp_path / "index", get_task("embed"))
