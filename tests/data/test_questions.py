import json

import pytest

from keras_bert import InputError
from keras_bert.data.config import DataConfig
from keras_bert.data.examples import Answer, Question
from keras_bert.tasks.answering.answer_metrics import compute_answer_scores
from keras_bert.tasks.answering.reader import QuestionReader
from tests.data.samples import format_jsonl, format_parquet

CONTEXT = "The dam opened in 1931."
FLAT_RECORD = {
    "id": "a",
    "question": "When?",
    "context": CONTEXT,
    "answers": {"text": ["1931"], "answer_start": [18]},
}


def format_squad(*offsets):
    questions = [
        {"id": key, "question": "When?", "answers": [{"text": "1931", "answer_start": offset}]}
        for key, offset in zip("abc", offsets, strict=False)
    ]
    return json.dumps(
        {"data": [{"paragraphs": [{"context": CONTEXT, "qas": questions}]}]}, indent=1
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("nested.json", format_squad(18)),
        ("flat.json", json.dumps({"version": 1, "data": [FLAT_RECORD]}, indent=1)),
        ("one_line.json", json.dumps({"data": [FLAT_RECORD]})),
        ("records.jsonl", format_jsonl([FLAT_RECORD])),
        ("records.parquet", format_parquet([FLAT_RECORD])),
    ],
    ids=lambda value: str(value)[:15],
)
def test_question_reader_reads_layout(name, content, write_file):
    expected = Question("When?", CONTEXT, "a", (Answer("1931", 18),))
    assert QuestionReader().read(write_file(name, content)) == [expected]


def test_question_reader_counts_wrong_offsets(write_file):
    message = r"line 20: question b: .* not at offset 0.*2 invalid rows; `skip_invalid"
    with pytest.raises(InputError, match=message):
        QuestionReader().read(write_file("a.json", format_squad(18, 0, 1)))


def test_question_reader_skips_wrong_offsets(write_file):
    reader = QuestionReader(DataConfig(skip_invalid=True))
    assert [q.id for q in reader.read(write_file("a.json", format_squad(18, 0, 18)))] == ["a", "c"]


@pytest.mark.parametrize(
    ("prediction", "accepted_answers", "language", "expected"),
    [
        ("The Dam!", ["a bridge", "dam"], None, (1, 1)),
        ("old dam", ["dam"], None, (0, 2 / 3)),
        ("", [], None, (1, 1)),
        ("dam", [], None, (0, 0)),
        ("“大连”", ["大连"], None, (0, 0)),
        ("“大连”", ["大连"], "zh", (1, 1)),
        ("大连市", ["大连"], "zh-CN", (0, 0.8)),
        ("der Damm", ["Damm"], "de", (1, 1)),
    ],
)
def test_answer_scores_follow_language(prediction, accepted_answers, language, expected):
    assert compute_answer_scores(prediction, accepted_answers, language) == pytest.approx(expected)
