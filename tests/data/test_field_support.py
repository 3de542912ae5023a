"""Each `DataConfig` field takes effect or is refused, for every reader and file format."""

import dataclasses

import pytest

from keras_bert import InputError
from keras_bert.data import field_support
from keras_bert.data.config import DataConfig, FileFormat
from keras_bert.tasks.answering.reader import QuestionReader
from keras_bert.tasks.classification.reader import LabeledTextReader
from keras_bert.tasks.embedding.reader import RelatedTextReader
from keras_bert.tasks.tagging.reader import TaggedSentenceReader
from tests.data.samples import FIELD_PROBES, RECORDS_BY_READER, format_records

FIELD_NAMES = [field.name for field in dataclasses.fields(DataConfig)]
# These are tested where their effect shows: with invalid rows, and with a task's labels.
CONDITIONAL_FIELDS = {"skip_invalid", "labels"}
FILES = [
    *(
        (reader_class, name, format_records(name, [record] * 2))
        for reader_class, record in RECORDS_BY_READER.items()
        for name in ("a.jsonl", "a.parquet", "a.csv", "a.xlsx")
        if reader_class is not QuestionReader or name in ("a.jsonl", "a.parquet")
    ),
    (LabeledTextReader, "fasttext.txt", "__label__x a\n__label__y b\n"),
    (TaggedSentenceReader, "a.conll", "a B-X\nb O\n"),
    (RelatedTextReader, "pairs.txt", "a ||| b\nc ||| d\n"),
]


def test_every_field_is_accounted_for():
    assert field_support.FORMATS_BY_FIELD.keys() == set(FIELD_NAMES)
    assert FIELD_PROBES.keys() | CONDITIONAL_FIELDS == set(FIELD_NAMES)


@pytest.mark.parametrize(
    ("reader_class", "name", "content"), FILES, ids=[f"{r.__name__}-{n}" for r, n, _ in FILES]
)
def test_field_takes_effect_or_is_refused(reader_class, name, content, write_file):
    path = write_file(name, content)
    expected = reader_class().read(path)
    ignored_fields = []
    for field, value in FIELD_PROBES.items():
        is_same_format = field == "input_format" and name.endswith(value)
        config = DataConfig(**{field: "json" if is_same_format else value})
        try:
            field_support.check_fields_apply(config, [path], reader_class.default_format)
            if reader_class(config).read(path) == expected:
                ignored_fields.append(field)
        except InputError:
            continue
    assert ignored_fields == []


def test_field_may_apply_to_one_of_several_files(write_file):
    paths = [write_file("a.jsonl", '{"text": "a"}\n'), None, write_file("b.csv", "text\na\n")]
    field_support.check_fields_apply(DataConfig(header=True), paths)
    with pytest.raises(InputError, match=r"`sheet` needs the format xlsx.* is csv and json"):
        field_support.check_fields_apply(DataConfig(header=True, sheet="0"), paths)


def test_corpus_of_plain_text_refuses_text_column(write_file):
    path = write_file("a.txt", "One sentence.\n")
    with pytest.raises(InputError, match="`text_column` needs a table"):
        field_support.check_fields_apply(DataConfig(text_column="body"), [path], FileFormat.TEXT)


def test_reader_names_field_of_another_task(write_file):
    reader = LabeledTextReader(DataConfig(choice_columns="a,b"))
    with pytest.raises(InputError, match="`choice_columns` does not apply"):
        reader.read(write_file("a.csv", "text,label,a,b\nt,x,1,2\n"))
