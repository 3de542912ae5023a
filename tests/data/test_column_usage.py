import logging

import pytest

from keras_bert import InputError
from keras_bert.data import corpus, readers
from keras_bert.data.config import DataConfig
from keras_bert.tasks.classification.reader import LabeledTextReader
from tests.data import samples
from tests.data.samples import RECORDS_BY_READER, format_jsonl, format_records

RECORDS = [{"text": "a", "label": "x"}, {"text": "b", "label": "y"}, {"text": "c", "label": "x"}]


def add_column(name, values):
    return [record | {name: value} for record, value in zip(RECORDS, values, strict=True)]


@pytest.fixture(autouse=True)
def _capture_info(caplog):
    caplog.set_level(logging.INFO, "keras_bert")


@pytest.mark.parametrize("reader_class", RECORDS_BY_READER)
def test_reader_accounts_for_keys_and_verdicts(reader_class, write_file, caplog):
    record = RECORDS_BY_READER[reader_class]
    records = [record | {"answer": answer} for answer in ("accept", "reject", "ignore", "reject")]
    path = write_file("a.jsonl", format_jsonl([*records, *[record] * 1000, record | {"late": 1}]))
    reader = reader_class()
    assert len(reader.read(path)) == 1002
    assert reader.reports[path].unused_columns == ("late",)
    assert reader.reports[path].excluded_rows == {"answer=reject": 2, "answer=ignore": 1}
    assert "'late'" in caplog.text
    assert "2 with answer=reject" in caplog.text


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet", "a.xlsx"])
@pytest.mark.parametrize(
    ("column", "values"),
    [("Answer", ["accept", "Reject", None]), ("was_cancelled", [False, True, False])],
)
def test_reader_excludes_rejected_rows(name, column, values, write_file):
    path = write_file(name, format_records(name, add_column(column, values)))
    assert samples.read_labeled_rows(path) == [("a", "x"), ("c", "x")]
    assert samples.read_input_texts(path) == ["a", "b", "c"]
    assert len(samples.read_labeled_rows(path, ignore_columns=column)) == 3


def test_reader_keeps_rows_if_answer_is_no_verdict(write_file):
    path = write_file("a.jsonl", format_jsonl(add_column("answer", ["pay", "accept", "call"])))
    assert len(samples.read_labeled_rows(path)) == 3


def test_reader_refuses_rejection_among_other_answers(write_file):
    path = write_file("a.jsonl", format_jsonl(add_column("answer", ["pay", "ignore", "call"])))
    with pytest.raises(InputError, match="`ignore_columns=answer`"):
        samples.read_labeled_rows(path, skip_invalid=True)


def test_reader_refuses_unknown_verdict(write_file):
    path = write_file("a.jsonl", format_jsonl(add_column("answer", ["accept", "reject", "maybe"])))
    with pytest.raises(InputError, match=r"line 3: .*'maybe'"):
        samples.read_labeled_rows(path)


def test_reader_reads_verdict_as_selected_label(write_file):
    path = write_file("a.jsonl", format_jsonl(add_column("answer", ["accept", "reject", "accept"])))
    assert samples.read_labeled_rows(path, label_column="answer")[1] == ("b", "reject")


def test_reader_refuses_verdict_as_default_text(write_file):
    path = write_file("a.csv", "question,answer,label\na,accept,x\nb,reject,y\n")
    with pytest.raises(InputError, match=r"verdicts.*`text_column`"):
        samples.read_labeled_rows(path)
    assert samples.read_labeled_rows(path, text_column="question") == [("a", "x")]


def test_reader_reports_file_with_only_rejected_rows(write_file):
    path = write_file("a.jsonl", format_jsonl(add_column("answer", ["reject"] * 3)))
    with pytest.raises(InputError, match="3 with answer=reject"):
        samples.read_labeled_rows(path)


@pytest.mark.parametrize(
    ("column", "values"), [("sample_weight", [1, 0, 2.5]), ("split", ["train", "test", "train"])]
)
def test_reader_refuses_column_that_changes_meaning(column, values, write_file):
    path = write_file("a.jsonl", format_jsonl(add_column(column, values)))
    with pytest.raises(InputError, match=f"`ignore_columns={column}`"):
        samples.read_labeled_rows(path, skip_invalid=True)
    assert len(samples.read_labeled_rows(path, ignore_columns=column)) == 3
    constant_path = write_file("b.jsonl", format_jsonl(add_column(column, values[:1] * 3)))
    assert len(samples.read_labeled_rows(constant_path)) == 3


def test_ignore_columns_hides_column_from_defaults(write_file):
    path = write_file("a.csv", "question,answer\na,b\n")
    [example] = readers.read_inputs(path, DataConfig(ignore_columns="answer"))
    assert (example.text, example.pair) == ("a", None)
    with pytest.raises(InputError, match="`ignore_columns`"):
        samples.read_input_texts(path, text_column="answer", ignore_columns="answer")


def test_reader_names_unused_positions_without_header(write_file):
    path = write_file("a.tsv", "a\tx\tp\nb\ty\tq\tr\n")
    reader = LabeledTextReader(DataConfig(text_column="0", label_column="1", header=False))
    reader.read(path)
    assert reader.reports[path].unused_columns == ("2", "3")


@pytest.mark.parametrize(
    ("read", "expected"),
    [
        (
            readers.read_inputs,
            "'title', 'url' (`text_column=title,text` adds the title, as `index` does)",
        ),
        (readers.read_documents, "'url'"),
        (corpus.read_documents, "'id', 'url'"),
    ],
)
def test_streaming_reader_logs_unused_columns(read, expected, write_file, caplog):
    path = write_file("a.csv", "id,title,text,url\n1,a,b,c\n")
    list(read(path))
    assert caplog.messages == [f"{path}: unused columns: {expected}."]


def test_read_documents_refuses_title_that_is_not_text(write_file):
    path = write_file("a.jsonl", format_jsonl([{"title": {"en": "a"}, "text": "b"}]))
    with pytest.raises(InputError, match="'title' is not text"):
        list(readers.read_documents(path))


def test_read_documents_keeps_ids_of_any_type(write_file):
    path = write_file("a.parquet", samples.format_parquet([{"id": b"\xc8\xc8", "text": "a"}]))
    assert [document.id for document in readers.read_documents(path)] == ["yMg="]
    path = write_file("a.jsonl", format_jsonl([{"_id": {"$oid": "5f"}, "text": "a"}]))
    assert [document.id for document in readers.read_documents(path)] == ['{"$oid": "5f"}']
