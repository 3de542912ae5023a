import collections
import json
import tracemalloc

import pytest

from keras_bert import InputError
from keras_bert.data import corpus, readers, streams
from keras_bert.data.config import DataConfig
from keras_bert.inference import writers
from keras_bert.tasks.answering.reader import QuestionReader
from keras_bert.tasks.classification.reader import LabeledTextReader
from keras_bert.tasks.embedding.reader import RelatedTextReader
from keras_bert.tasks.tagging.reader import TaggedSentenceReader
from tests.data.samples import format_jsonl, format_parquet, format_xlsx, read_input_texts

CONLL = "# source: news\nAda\tB-PER\nsings\tO\n\nHello\tO\n"
TEXTS = ["Ada sings", "Hello"]
MISNAMED_FILES = {
    "test.annotated": CONLL,
    "conll.tsv": CONLL,
    "parts_of_speech.txt": "Ada PROPN\nsings VERB\n\nHello INTJ\n",
    "table.txt": "text,label\nAda sings,a\nHello,b\n",
    "records.txt": format_jsonl({"text": text, "label": 1} for text in TEXTS),
    "words.jsonl": format_jsonl({"tokens": text.split(), "ner_tags": []} for text in TEXTS),
    "fasttext.txt": "__label__a Ada sings\n__label__b Hello\n",
}


@pytest.mark.parametrize("name", MISNAMED_FILES)
def test_read_inputs_detects_format_from_content(name, write_file):
    assert read_input_texts(write_file(name, MISNAMED_FILES[name])) == TEXTS


@pytest.mark.parametrize("name", MISNAMED_FILES)
def test_read_documents_detects_same_format(name, write_file):
    documents = readers.read_documents(write_file(name, MISNAMED_FILES[name]))
    assert [document.text for document in documents] == TEXTS


@pytest.mark.parametrize("name", MISNAMED_FILES)
def test_corpus_detects_same_format(name, write_file):
    documents = corpus.read_documents(write_file(name, MISNAMED_FILES[name]))
    assert list(documents) == [[text] for text in TEXTS]


@pytest.mark.parametrize(
    "content",
    [
        "Question, if I may.\nWell, go on.\n",
        "\tIndented once.\n\tIndented again.\n",
        "vitamin B-12\nvitamin B-6\n",
        '{"braces" are not JSON\n\nnor is this\n',
        "[MASK] is here\n[1] A footnote\n",
        "PAR1 is a receptor\n",
        "padded\0\0\0\nfixed width\0\n",
    ],
)
def test_read_inputs_keeps_plain_text_lines(content, write_file):
    assert read_input_texts(write_file("a.txt", content)) == content.splitlines()


def test_input_format_overrides_detection(write_file):
    path = write_file("a.jsonl", '{"text": "a"}\n')
    assert read_input_texts(path, input_format="text") == ['{"text": "a"}']


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'text\ncold soup\n""\nwarm bread\n'),
        ("a.csv", "id,text\n1,cold soup\n2,\n3,warm bread\n"),
        ("a.jsonl", format_jsonl({"text": t} for t in ("cold soup", None, "warm bread"))),
        ("a.parquet", format_parquet([{"text": t} for t in ("cold soup", None, "warm bread")])),
        ("a.xlsx", format_xlsx(a=[("id", "text"), (1, "cold soup"), (2,), (3, "warm bread")])),
    ],
    ids=lambda value: str(value)[:12],
)
def test_read_inputs_yields_row_with_missing_text(name, content, write_file):
    assert read_input_texts(write_file(name, content)) == ["cold soup", "", "warm bread"]


def test_read_inputs_yields_nothing_after_invalid_row(write_file):
    examples = readers.read_inputs(write_file("a.csv", "id,text\n1,a\n2,b,c\n3,d\n4,e,f\n"))
    assert next(examples).text == "a"
    with pytest.raises(InputError, match="2 invalid rows"):
        next(examples)


def test_read_inputs_pairs_squad_question_with_context(write_file):
    paragraph = {"context": "It is blue.", "qas": [{"id": "q1", "question": "Colour?"}]}
    path = write_file("a.json", json.dumps({"data": [{"paragraphs": [paragraph]}]}))
    assert [(e.id, e.text, e.pair) for e in readers.read_inputs(path)] == [
        ("q1", "Colour?", "It is blue.")
    ]


@pytest.mark.parametrize(
    ("reader_class", "name", "content", "expected"),
    [
        (TaggedSentenceReader, "a.txt", CONLL, True),
        (TaggedSentenceReader, "a.txt", "Ada sings\nHello there\n", False),
        (TaggedSentenceReader, "a.csv", "text,label\nAda sings,good\n", False),
        (LabeledTextReader, "a.txt", "text,label\nAda sings,good\n", True),
        (LabeledTextReader, "a.csv", "text\nAda sings\n", False),
        (RelatedTextReader, "a.txt", "a ||| b\n", True),
        (RelatedTextReader, "a.txt", "a\nb\n", False),
        (QuestionReader, "a.jsonl", '{"question": "a", "context": "b"}', False),
    ],
)
def test_has_labels_uses_detected_format(reader_class, name, content, expected, write_file):
    assert reader_class().has_labels(write_file(name, content)) is expected


def test_read_documents_yields_plain_text_file_whole(write_file):
    [document] = readers.read_documents(write_file("a.txt", "a\n\nb\n"), DataConfig(text_column=0))
    assert (document.id, document.text, document.is_row) == (None, "a\n\nb\n", False)


def test_corpus_splits_plain_text_at_blank_lines(write_file):
    assert list(corpus.read_documents(write_file("a.txt", "\na\nb\n\nc\n"))) == [["a", "b"], ["c"]]


def test_corpus_accepts_empty_shard(write_file):
    assert list(corpus.read_documents(write_file("a.jsonl", "\n"))) == []


def test_split_document_bounds_document_length():
    documents = list(corpus.split_document("A short sentence. " * 5000))
    assert [sum(map(len, d)) <= corpus.MAX_DOCUMENT_LENGTH for d in documents] == [True, True]


def test_find_files_skips_excluded_directory(tmp_path):
    (tmp_path / "index").mkdir()
    for name in ("a.txt", "index/index.json", "~$open.xlsx"):
        (tmp_path / name).write_text("a")
    assert streams.find_files(tmp_path, exclude=[tmp_path / "index"]) == [str(tmp_path / "a.txt")]


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl"])
def test_read_inputs_streams_in_bounded_memory(name, write_file):
    texts = ["word " * 100] * 20_000
    content = (
        format_jsonl({"text": t} for t in texts) if "json" in name else "\n".join(["text", *texts])
    )
    path = write_file(name, content)
    tracemalloc.start()
    collections.deque(readers.read_inputs(path), maxlen=0)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < len(content) / 2


def test_parquet_round_trips_through_remote_file_system(tmp_path):
    path = f"ram://{tmp_path.name}/a.parquet"
    writers.RecordWriter(path).write_records([{"text": "a"}, {"text": "b"}])
    assert read_input_texts(path) == ["a", "b"]


def test_read_inputs_joins_characters_without_spaces(write_file):
    assert read_input_texts(write_file("a.conll", "진\tO\n \tO\n아\tO\n")) == ["진 아"]
