"""Building and updating an index: passages, document identity and atomicity."""

import concurrent.futures
import random
import shutil

import pytest

from keras_bert import InputError, search
from keras_bert.search import passages
from keras_bert.utils import files
from tests import tiny
from tests.project import ROOT
from tests.search import DOCUMENTS, find_ids, get_ids

UPDATES = [search.Document("d0", "green plum"), search.Document("new", "red fig"), DOCUMENTS[1]]


@pytest.fixture
def index_file(get_task, tmp_path):
    """Writes `content` to the file `name`, and indexes that file's directory."""

    def write_and_index(name, content):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content)
        documents = search.read_documents(path.parent)
        counts = search.add_documents(tmp_path / "index", documents, get_task("embed"))
        return counts["added"], counts["replaced"], counts["documents"]

    return write_and_index


def split_random_documents(model, words):
    generator = random.Random(0)
    for word_count in (1, 40, 41, 500):
        text = " ".join(generator.choices(words, k=word_count))
        for title in ("", "a title", "long " * 40):
            yield (
                text,
                *passages.split_documents(model, [search.Document("d", text, title)], "the "),
            )


def test_passages_cover_document(get_task):
    words = [*tiny.WORDS[:20], "unbelievably", "北京", "x" * 90, "..."]
    for text, items in split_random_documents(get_task("embed"), words):
        covered = {offset for item in items for offset in range(item.start, item.end)}
        assert covered >= {offset for offset, character in enumerate(text) if character != " "}


def test_passages_fit_max_length(get_task):
    for _, items in split_random_documents(get_task("embed"), [*tiny.WORDS[:20], "北京", "..."]):
        records = get_task("embed").infer([f"the {item.text}" for item in items])
        assert not tiny.get_column(records, "truncated").any()


def test_empty_document_has_one_passage(get_task):
    documents = [search.Document("d", "", "a title")]
    assert list(passages.split_documents(get_task("embed"), documents, "")) == [[(0, 0, "a title")]]


def test_explicit_id_replaces_document(index, get_task, tmp_path):
    counts = search.add_documents(tmp_path / "index", UPDATES, get_task("embed"))
    assert counts == {"added": 1, "replaced": 1, "documents": 6, "passages": 6}
    assert find_ids(tmp_path / "index", "door", "plum", "fig") == [[], ["d0"], ["new"]]


@pytest.mark.parametrize("second_text", ["blue door", "green door"])
def test_files_of_equal_name_both_stay(index_file, tmp_path, second_text):
    index_file("2025/notes.txt", "blue door")
    assert index_file("2026/notes.txt", second_text) == (1, 0, 2)
    assert find_ids(tmp_path / "index", "door") == [["notes.txt", "notes.txt#2"]]


def test_edited_file_replaces_its_own_document(index_file, tmp_path):
    index_file("2025/notes.txt", "blue door")
    index_file("2026/notes.txt", "green door")
    assert index_file("2026/notes.txt", "red fig") == (0, 1, 2)
    assert find_ids(tmp_path / "index", "door", "fig") == [["notes.txt"], ["notes.txt#2"]]


@pytest.mark.parametrize("second_name", ["2025/rows.csv", "2026/rows.csv"])
def test_rows_without_id_never_replace(index_file, tmp_path, second_name):
    index_file("2025/rows.csv", "text\nblue door\n")
    assert index_file(second_name, "text\ngreen door\n") == (1, 0, 2)
    assert find_ids(tmp_path / "index", "door") == [["rows.csv:2", "rows.csv:2#2"]]


def test_shifted_rows_are_not_added_again(index_file):
    assert index_file("data/rows.csv", "text\nblue door\nblue door\n") == (2, 0, 2)
    assert index_file("data/rows.csv", "text\nred fig\nblue door\nblue door\n") == (1, 0, 3)


def test_moved_file_keeps_its_document(index_file, tmp_path):
    index_file("old/notes.txt", "blue door")
    shutil.rmtree(tmp_path / "old")
    assert index_file("new/notes.txt", "blue door") == (0, 0, 1)
    assert index_file("new/notes.txt", "red fig") == (0, 1, 1)


def test_format_v1_index_accepts_documents(tmp_path, monkeypatch):
    for name in ("index", "embedder"):
        shutil.copytree(ROOT / "tests/compatibility/format_v1" / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("kettle")
    counts = search.add_documents("index", search.read_documents("notes.txt"), "embedder")
    assert (counts["added"], counts["documents"]) == (1, 7)
    assert "notes.txt" in find_ids("index", "kettle")[0]


def test_failed_update_leaves_index_unchanged(index, get_task, tmp_path):
    paths_before = set((tmp_path / "index").rglob("*"))
    with pytest.raises(InputError, match="'new' occurs twice"):
        search.add_documents(tmp_path / "index", [*UPDATES, UPDATES[1]], get_task("embed"))
    assert find_ids(tmp_path / "index", "door") == [["d0"]]
    assert set((tmp_path / "index").rglob("*")) == paths_before


def test_open_index_ignores_later_update(index, get_task, tmp_path):
    search.add_documents(tmp_path / "index", UPDATES, get_task("embed"))
    assert get_ids(index.search(["door"], mode="bm25")[0]) == ["d0"]


def test_update_removes_files_of_killed_process(index, get_task, tmp_path):
    directory = tmp_path / "index"
    for name in ("generation-2", ".generation-2.partial-0123abcd"):
        shutil.copytree(directory / "generation-1", directory / name)
    search.add_documents(directory, UPDATES, get_task("embed"))
    assert {path.name for path in directory.iterdir()} == {"generation-2", "index.json"}


def test_second_writer_is_refused(get_task, tmp_path):
    with files.lock_directory(tmp_path), concurrent.futures.ThreadPoolExecutor() as executor:
        future = executor.submit(search.add_documents, tmp_path, DOCUMENTS, get_task("embed"))
        with pytest.raises(InputError, match="Another process is writing"):
            future.result()


def test_changed_prefix_is_refused(index, get_task, tmp_path):
    with pytest.raises(InputError, match="query_prefix='who '"):
        search.add_documents(tmp_path / "index", [], get_task("embed"), query_prefix="")


@pytest.mark.parametrize("name", ["photos", "generation-1"])
def test_directory_with_other_files_is_refused(get_task, tmp_path, name):
    (tmp_path / name).mkdir()
    with pytest.raises(InputError, match="holds other files"):
        search.add_documents(tmp_path, DOCUMENTS, get_task("embed"))
