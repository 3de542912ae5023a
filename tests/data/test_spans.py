import pytest

from keras_bert import InputError
from keras_bert.data.config import DataConfig
from keras_bert.tasks.span_classification.reader import SpanReader
from tests.data.samples import format_jsonl

TEXT = "The cup fell, and it broke."


def read_span_texts(path, **fields):
    [example] = SpanReader(DataConfig(**fields)).read(path)
    texts = (example.text, example.pair or example.text)
    return [text[start:end] for text, (start, end) in zip(texts, example.spans, strict=True)]


@pytest.mark.parametrize(
    ("record", "fields"),
    [
        ({"text": TEXT, "spans": [[4, 7], [18, 20]]}, {}),
        ({"text": TEXT, "a": 4, "b": 7, "c": 18, "d": 20}, {"span_columns": "a,b,c,d"}),
        ({"text": "The [[cup]] fell, and [[it]] broke."}, {}),
        ({"text": "Once <e2>it</e2> fell, the <e1>cup</e1> broke."}, {}),
        ({"text": "A [[cup]]", "text_pair": "So [[it]] is"}, {}),
        (
            {
                "sentence1": "A cup",
                "sentence2": "it",
                "start1": 2,
                "end1": 5,
                "start2": 0,
                "end2": 2,
            },
            {},
        ),
        (
            {
                "text": 'The "cup", I dropped it.',
                "target": {
                    "span1_text": "Cup",
                    "span1_index": 1,
                    "span2_text": "it",
                    "span2_index": 4,
                },
            },
            {},
        ),
    ],
)
def test_span_reader_reads_layout(record, fields, write_file):
    path = write_file("a.jsonl", format_jsonl([record | {"label": True}]))
    assert read_span_texts(path, **fields) == ["cup", "it"]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"text": TEXT, "spans": [[4, 7], [18, 99]]}, "outside its text"),
        ({"text": TEXT, "spans": [[4, 7]]}, "expected two spans"),
        ({"text": TEXT, "spans": [[4, 7], [1.5, 3]]}, "integer offsets"),
        ({"text": "Only [[one]] span"}, "`span_columns`"),
    ],
)
def test_span_reader_reports_invalid_row(record, message, write_file):
    with pytest.raises(InputError, match=message):
        read_span_texts(write_file("a.jsonl", format_jsonl([record | {"label": True}])))
