"""The `prepare` command, and reading what it writes."""

import gzip
import itertools
import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import transformers

from keras_bert import InputError, Tokenizer
from keras_bert.data.pretraining import loading, prepared_corpus, preprocessing
from keras_bert.data.pretraining.config import PretrainingDataConfig
from keras_bert.utils import cpu_info, files
from tests import tiny


@pytest.fixture(autouse=True)
def _use_small_shards(monkeypatch):
    monkeypatch.setattr(preprocessing, "SHARD_CHARACTERS", 2000)


@pytest.fixture
def prepare(run, corpus_file, get_model_directory):
    def run_prepare(output_dir, input_file=corpus_file, **flags):
        model = get_model_directory("embed")
        return run("prepare", input_file=input_file, model=model, output_dir=output_dir, **flags)[0]

    return run_prepare


@pytest.fixture
def expected_documents(corpus_file, get_model_directory):
    reference = transformers.AutoTokenizer.from_pretrained(get_model_directory("embed"))
    documents = corpus_file.read_text().split("\n\n")
    return [reference(d.splitlines(), add_special_tokens=False)["input_ids"] for d in documents]


def read_documents(directory, tokenizer):
    documents = []
    for shard in prepared_corpus.read_shards(str(directory), tokenizer):
        sentences = [ids.tolist() for ids in np.split(shard.ids, shard.sentence_starts[1:-1])]
        bounds = shard.sentence_starts.searchsorted(shard.document_starts)
        documents += [sentences[start:stop] for start, stop in itertools.pairwise(bounds)]
    return documents


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_prepare_writes_reference_ids(prepare, expected_documents, tokenizer, tmp_path):
    totals = prepare(tmp_path / "corpus")
    assert totals["shards"] > 2 and totals["documents"] == 40
    assert read_documents(tmp_path / "corpus", tokenizer) == expected_documents


def test_prepare_reads_text_column(prepare, corpus_file, expected_documents, tokenizer, tmp_path):
    documents = corpus_file.read_text().split("\n\n")
    lines = "".join(json.dumps({"text": "other", "body": text}) + "\n" for text in documents)
    (tmp_path / "corpus.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    prepare(tmp_path / "corpus", tmp_path / "*.gz", text_column="body")
    assert read_documents(tmp_path / "corpus", tokenizer) == expected_documents


def test_prepare_splits_sentences_by_language(prepare, tmp_path):
    (tmp_path / "de.txt").write_text("Das kostet ca. Tausend Euro bzw. Dollar.")
    totals = [prepare(tmp_path / code, tmp_path / "de.txt", language=code) for code in ("de", "en")]
    assert totals[0]["sentences"] == 1 < totals[1]["sentences"]


def test_prepare_writes_to_bucket(prepare, corpus_file, expected_documents, tokenizer, tmp_path):
    prepare(f"file://{tmp_path}/bucket", f"file://{corpus_file}")
    assert read_documents(f"file://{tmp_path}/bucket", tokenizer) == expected_documents


def test_prepare_refuses_non_empty_directory(prepare, tmp_path):
    (tmp_path / "vocab.txt").write_text("user's content")
    with pytest.raises(InputError, match="already exists"):
        prepare(tmp_path)
    assert read_files(tmp_path) == {"vocab.txt": b"user's content"}


def test_prepare_refuses_directory_in_use(prepare, tmp_path):
    with files.lock_directory(tmp_path), ThreadPoolExecutor() as executor:
        with pytest.raises(InputError, match="another"):
            executor.submit(prepare, tmp_path).result()
        assert list(read_files(tmp_path)) == [files.LOCK_FILE]


@pytest.mark.integration
def test_prepare_on_beam_writes_identical_files(prepare, tmp_path):
    prepare(tmp_path / "threads")
    prepare(tmp_path / "beam", runner="DirectRunner", direct_num_workers=1)
    assert read_files(tmp_path / "beam") == read_files(tmp_path / "threads")


def test_prepare_refuses_beam_flag_without_runner(prepare, tmp_path):
    with pytest.raises(InputError, match="direct_num_workers"):
        prepare(tmp_path, direct_num_workers=1)


def test_prepared_corpus_gives_rows_of_raw_text(prepare, corpus_file, tokenizer, tmp_path):
    prepare(tmp_path)
    config = PretrainingDataConfig(32, "next_sentence")
    first, second = (
        loading.load_dataset(str(p), tokenizer, config, 0) for p in (tmp_path, corpus_file)
    )
    np.testing.assert_equal(
        (first.fingerprint, first.get_rows(0, 50)), (second.fingerprint, second.get_rows(0, 50))
    )


def test_read_shards_refuses_other_vocabulary(prepare, tmp_path):
    prepare(tmp_path)
    with pytest.raises(InputError, match="another vocabulary"):
        read_documents(tmp_path, Tokenizer([*tiny.VOCABULARY, "more"]))


def test_read_shards_refuses_damaged_shard(prepare, tokenizer, tmp_path):
    prepare(tmp_path)
    path = tmp_path / "shard-00000-00001.safetensors"
    path.write_bytes(path.read_bytes()[:-2] + b"\xff\xff")
    with pytest.raises(InputError, match=f"{path} is damaged"):
        read_documents(tmp_path, tokenizer)


def test_tokenizing_threads_follow_cpu_quota(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(cpu_info, "get_cpu_count", lambda: 3)
    items = iter(range(100))
    next(preprocessing._map_in_threads(str, items))
    assert next(items) == 4  # One item for each thread has been read, and one more.
