"""`index`, `search` and `evaluate --index_dir`."""

import json

import pytest

from keras_bert.commands.search import format_hits
from tests.search import DOCUMENTS, find_ids


@pytest.fixture
def run_index(run, get_model_directory, tmp_path):
    def run_command(input_file, index_dir=tmp_path / "index", **flags):
        model = get_model_directory("embed")
        return run("index", model=model, input_file=input_file, index_dir=index_dir, **flags)[0]

    return run_command


def test_evaluate_scores_beir_directory(run, run_index, tmp_path):
    data = tmp_path / "beir"
    (data / "qrels").mkdir(parents=True)
    rows = ({"_id": item.id, "title": "", "text": item.text} for item in DOCUMENTS)
    (data / "corpus.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (data / "queries.jsonl").write_text('{"_id": "q", "text": "films"}\n')
    (data / "qrels/test.tsv").write_text("query-id\tcorpus-id\tscore\nq\td1\t1\nq\td3\t1\n")
    assert run_index(data)["documents"] == len(DOCUMENTS)
    [metrics] = run("evaluate", index_dir=tmp_path / "index", eval_file=data, mode="bm25")
    assert (metrics["mrr"], metrics["recall_at_10"]) == (1, 0.5)


def test_search_returns_matching_passage_of_long_file(run, run_index, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/long.txt").write_text("the door was red. " * 100 + "A green kettle.")
    run_index(tmp_path / "notes")
    [hit] = run("search", "kettle", index_dir=tmp_path / "index", mode="bm25")
    assert (hit["id"], hit["text"][-15:]) == ("long.txt", "A green kettle.")


def test_commands_load_stored_model(run, run_index, tmp_path):
    for name in ("first", "second"):
        (tmp_path / f"{name}.csv").write_text(f"id,text\n{name},blue door\n")
    run_index(tmp_path / "first.csv", pooling="cls")
    run("index", input_file=tmp_path / "second.csv", index_dir=tmp_path / "index")
    hits = run("search", "blue door", index_dir=tmp_path / "index", mode="dense")
    assert {hit["id"]: hit["score"] for hit in hits} == pytest.approx({"first": 1, "second": 1})


@pytest.mark.parametrize(
    ("header", "id_column"), [("doc_id", "doc_id"), ("URL", "URL"), ("URL", "url"), ("key", "0")]
)
def test_index_selects_id_column(run_index, tmp_path, header, id_column):
    (tmp_path / "rows.csv").write_text(f"{header},text\n007,blue door\n")
    run_index(tmp_path / "rows.csv", id_column=id_column)
    assert find_ids(tmp_path / "index", "door") == [["007"]]


def test_index_skips_own_directory(run_index, tmp_path):
    (tmp_path / "notes.txt").write_text("blue door")
    run_index(tmp_path)
    assert run_index(tmp_path) == {"added": 0, "replaced": 0, "documents": 1, "passages": 1}


def test_terminal_output_highlights_answer():
    answer = {"text": "blue", "start": 2, "end": 6}
    hit = {"id": "d", "title": "", "score": 1.0, "text": "a blue door", "answer": answer}
    assert "a \x1b[7mblue\x1b[0m door" in format_hits("where", [hit])


def test_terminal_output_drops_control_characters():
    hit = {"id": "d", "title": "\x1b]0;title\x07", "score": 1.0, "text": "\x1b]0;text\x07"}
    assert "\x1b]" not in format_hits("\x1b]0;query\x07", [hit])
