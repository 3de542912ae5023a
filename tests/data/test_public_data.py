"""Reads the public data sets, with no column flags, and compares with their published sizes."""

import pytest

from keras_bert.data import corpus, labels, readers
from keras_bert.tasks.answering.reader import QuestionReader
from keras_bert.tasks.classification.reader import LabeledTextReader
from keras_bert.tasks.embedding.reader import RelatedTextReader
from keras_bert.tasks.multiple_choice.reader import ChoiceReader
from keras_bert.tasks.span_classification.reader import SpanReader
from keras_bert.tasks.tagging.reader import TaggedSentenceReader

PUBLISHED_SIZES = [
    ("sst2/train.tsv.gz", LabeledTextReader, 67349),
    ("sst2/dev.tsv", LabeledTextReader, 872),
    ("mrpc/train.tsv", LabeledTextReader, 3668),
    ("mrpc/dev.tsv", LabeledTextReader, 408),
    ("stsb/sts-train.csv", RelatedTextReader, 5749),
    ("stsb/sts-dev.csv", RelatedTextReader, 1500),
    ("stsb/sts-test.csv", RelatedTextReader, 1379),
    ("stsb/glue/train.tsv", LabeledTextReader, 5749),
    ("stsb/glue/dev.tsv", RelatedTextReader, 1500),
    ("goemotions/train.tsv.gz", LabeledTextReader, 43410),
    ("goemotions/dev.tsv", LabeledTextReader, 5426),
    ("goemotions/test.tsv", LabeledTextReader, 5427),
    ("boolq/val.jsonl.gz", LabeledTextReader, 3270),
    ("cb/train.jsonl", LabeledTextReader, 250),
    ("wnut17/wnut17train.conll", TaggedSentenceReader, 3394),
    ("wnut17/emerging.dev.conll", TaggedSentenceReader, 1009),
    ("wnut17/emerging.test.annotated", TaggedSentenceReader, 1287),
    ("ud_ewt/en_ewt-ud-dev.conllu.gz", TaggedSentenceReader, 2001),
    ("ud_ewt/en_ewt-ud-test.conllu.gz", TaggedSentenceReader, 2077),
    ("squad1/dev-v1.1.json.gz", QuestionReader, 10570),
    ("squad1/train-v1.1-subset.json", QuestionReader, 3807),
    ("squad2/dev-v2.0-subset.json.gz", QuestionReader, 6078),
    ("squad2/train-v2.0-subset.json", QuestionReader, 4719),
    *(
        (f"xquad/xquad.{code}.json", QuestionReader, 1190)
        for code in ("en", "de", "zh", "ar", "hi")
    ),
]


@pytest.mark.parametrize(("name", "reader_class", "row_count"), PUBLISHED_SIZES)
def test_reader_gives_published_size(name, reader_class, row_count, data_dir):
    assert len(reader_class().read(data_dir / name)) == row_count


@pytest.mark.parametrize(("name", "reader_class", "row_count"), PUBLISHED_SIZES)
def test_read_inputs_gives_published_size(name, reader_class, row_count, data_dir):
    assert sum(1 for _ in readers.read_inputs(data_dir / name)) == row_count


@pytest.mark.parametrize(("name", "count"), [("train.tsv.gz", 7102), ("dev.tsv", 878)])
def test_goemotions_has_published_multi_label_rows(name, count, data_dir):
    examples = LabeledTextReader().read(data_dir / "goemotions" / name)
    targets = labels.infer_label_encoder(examples).encode_examples(examples)
    assert (targets.shape[1], (targets.sum(axis=1) > 1).sum()) == (28, count)


def test_ud_ewt_has_published_word_count(data_dir):
    sentences = TaggedSentenceReader().read(data_dir / "ud_ewt/en_ewt-ud-test.conllu.gz")
    assert sum(len(sentence.entities) for sentence in sentences) == 25094


def test_corpus_reads_each_scifact_abstract(data_dir):
    assert len(list(corpus.read_documents(str(data_dir / "scifact/corpus.jsonl.gz")))) == 5183


def test_corpus_drops_wikiextractor_markup(data_dir):
    paths = (data_dir / "wikipedia").iterdir()
    pages = [page for path in paths for page in corpus.read_documents(str(path))]
    assert len(pages) >= 6833 - 4716  # 4,716 pages have only a title, and long pages are split.
    assert not any(line.startswith(("<doc", "</doc")) for page in pages for line in page)


@pytest.mark.parametrize(
    ("name", "reader_class", "row_count", "label", "label_count"),
    [
        ("swag/train-subset.csv.gz", ChoiceReader, 10000, 4, 0),
        ("copa/train.jsonl", ChoiceReader, 400, 1, 205),
        ("wic/train.jsonl", SpanReader, 5428, "true", 2714),
        ("wsc/train.jsonl", SpanReader, 554, "true", 259),
        ("wsc/val.jsonl", SpanReader, 104, "true", 38),
    ],
)
def test_reader_gives_published_label_count(
    name, reader_class, row_count, label, label_count, data_dir
):
    file_labels = [example.label for example in reader_class().read(data_dir / name)]
    assert (len(file_labels), file_labels.count(label)) == (row_count, label_count)
