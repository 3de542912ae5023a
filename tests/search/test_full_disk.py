"""A write that fails leaves the index as it was. A limit on the file size imitates a full disk."""

import contextlib
import importlib
import resource

import pytest

from keras_bert import InputError, search
from tests.search import find_ids


@contextlib.contextmanager
def limit_file_size(byte_count):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("module_name", "owner_name", "function_name", "byte_count"),
    [
        ("keras_bert.search.document_store", "DocumentStore", "write_document", 0),
        ("keras_bert.search.document_store", "DocumentStore", "close", 0),
        ("numpy", None, "save", 130),  # The header fits, and the buffered values do not.
        ("keras_bert.search.vector_index", None, "write_index", 100),
        ("keras_bert.search.manifest", "Manifest", "write", 100),
    ],
)
def test_failed_write_keeps_index(
    index, get_task, tmp_path, monkeypatch, module_name, owner_name, function_name, byte_count
):
    owner = importlib.import_module(module_name)
    owner = getattr(owner, owner_name) if owner_name else owner
    function = getattr(owner, function_name)

    def call_on_full_disk(*args, **kwargs):
        with limit_file_size(byte_count):
            return function(*args, **kwargs)

    monkeypatch.setattr(owner, function_name, call_on_full_disk)
    documents = [search.Document(f"new{n}", "green kettle") for n in range(100)]
    with pytest.raises(InputError, match=r"Can't update .*index: .* The index is unchanged\.$"):
        search.add_documents(tmp_path / "index", documents, get_task("embed"))
    assert find_ids(tmp_path / "index", "door", "kettle") == [["d0"], []]
    assert {path.name for path in (tmp_path / "index").iterdir()} == {"index.json", "generation-1"}
