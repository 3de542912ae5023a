import logging
import uuid

import pytest

from keras_bert import InputError
from keras_bert.data import corpus, streams
from keras_bert.data.pretraining.preprocessing import TextSource
from keras_bert.utils.paths import gfile
from tests.data.samples import format_parquet, read_input_texts, read_labeled_rows

FILES = {
    "label=a%2Fb/part-0.parquet": format_parquet([{"text": "one"}, {"text": "two"}]),
    "label=a%2Fb/.part-0.parquet.crc": b"crc",
    "label=07/part-0.parquet": format_parquet([{"note": 1, "text": "zero"}]),
    "_temporary/0/part-1.parquet": format_parquet([{"text": "unfinished"}]),
    "_common_metadata": b"PAR1\x15",
    "_SUCCESS": b"",
}
EXPECTED = [("zero", "07"), ("one", "a/b"), ("two", "a/b")]


def write_files(directory, files):
    for name, content in files.items():
        gfile.makedirs(f"{directory}/{name}".rpartition("/")[0])
        with gfile.GFile(f"{directory}/{name}", "wb") as file:
            file.write(content)
    return str(directory)


@pytest.fixture(params=["local", "bucket"])
def dataset(request, tmp_path):
    return write_files(tmp_path if request.param == "local" else f"ram://{uuid.uuid4().hex}", FILES)


@pytest.mark.parametrize("suffix", ["", "/", "/*", "/label=*/*.parquet"])
def test_reader_reads_partitioned_dataset(dataset, suffix):
    assert read_labeled_rows(dataset + suffix) == EXPECTED


def test_corpus_reads_partitioned_dataset(dataset, caplog):
    caplog.set_level(logging.INFO, "keras_bert")
    documents = TextSource(streams.find_files(dataset) * 2).read_documents()
    assert list(documents) == [["zero"], ["one"], ["two"]] * 2
    assert [message.rpartition(": ")[2] for message in caplog.messages] == [
        "'note', 'label'.",
        "'label'.",
    ]


def test_corpus_keeps_underscore_names_without_parquet(tmp_path):
    [path] = streams.find_files(write_files(tmp_path, {"_index.md": b"a"}))
    assert list(corpus.read_documents(path)) == [["a"]]


def test_dataset_error_names_file_and_row(tmp_path):
    files = FILES | {"label=c/part-0.parquet": format_parquet([{"body": "three"}])}
    with pytest.raises(InputError, match=r"label=c/part-0\.parquet, row 1: column 'text' is miss"):
        read_input_texts(write_files(tmp_path, files))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (FILES | {"more.csv": b"text\na\n"}, r"more\.csv is not a readable Parquet file"),
        (FILES | {"_delta_log/0.json": b"{}"}, "Delta Lake"),
        ({"_SUCCESS": b""}, "_SUCCESS is not a readable Parquet file"),
        ({}, "no files"),
    ],
)
def test_dataset_error_names_cause(files, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_input_texts(write_files(tmp_path, files))
