"""Files of annotation tools and public data sets, for the readers of tags, spans and answers."""

import json

import pytest

from keras_bert import InputError
from keras_bert.data.config import DataConfig
from keras_bert.tasks.answering.reader import QuestionReader
from keras_bert.tasks.span_classification.reader import SpanReader
from keras_bert.tasks.tagging.reader import TaggedSentenceReader
from tests.data.samples import format_jsonl

EMOJI_TEXT = "🚀🚀 Zoë flew to Turin today"
# The offsets of "Zoë" and "Turin" in each unit.
SPANS = {
    "characters": [(3, 6), (15, 20)],
    "utf16": [(5, 8), (17, 22)],
    "utf8": [(9, 13), (22, 27)],
    "words": [(1, 2), (4, 5)],
    "words_inclusive": [(1, 1), (4, 4)],
}
CITY = {"start": 3, "end": 8, "label": "CITY"}
KOREAN_TEXT, KOREAN_TAGS = "진아가 부산에", ["B-PS", "I-PS", "O", "O", "B-LC", "I-LC", "O"]
RELATION = {"token": ["Ed", "left", "La", "Paz", "."], "relation": "left"}


def read_sentences(path, **fields):
    sentences = TaggedSentenceReader(DataConfig(**fields)).read(path)
    return [(s.text, [(s.text[a:b], label) for a, b, label in s.entities]) for s in sentences]


def read_span_texts(path, **fields):
    examples = SpanReader(DataConfig(**fields)).read(path)
    return [[example.text[start:end] for start, end in example.spans] for example in examples]


def format_emoji_row(reader, unit, with_text=True):
    spans = [
        {"start": start, "end": end, "label": "X"} | ({"text": text} if with_text else {})
        for (start, end), text in zip(SPANS[unit], ["Zoë", "Turin"], strict=True)
    ]
    answers = [{"text": "Turin", "answer_start": SPANS[unit][1][0]}]
    question = {"question": "Where?", "context": EMOJI_TEXT, "answers": answers}
    record = {"text": EMOJI_TEXT, "spans": spans, "label": "trip"}
    return format_jsonl([question if reader is QuestionReader else record])


def format_relations(*offset_rows):
    names = ("subj_start", "subj_end", "obj_start", "obj_end")
    return json.dumps([RELATION | dict(zip(names, row, strict=True)) for row in offset_rows])


@pytest.mark.parametrize("unit", SPANS)
def test_offset_unit_applies_to_entities_spans_and_answers(unit, write_file):
    path = write_file("a.jsonl", format_emoji_row(SpanReader, unit))
    assert read_sentences(path, offset_unit=unit) == [(EMOJI_TEXT, [("Zoë", "X"), ("Turin", "X")])]
    assert read_span_texts(path, offset_unit=unit) == [["Zoë", "Turin"]]
    path = write_file("b.jsonl", format_emoji_row(QuestionReader, unit))
    [question] = QuestionReader(DataConfig(offset_unit=unit)).read(path)
    assert question.answers == (("Turin", 15),)


@pytest.mark.parametrize("unit", ["utf16", "utf8"])
@pytest.mark.parametrize("with_text", [True, False])
@pytest.mark.parametrize("reader", [TaggedSentenceReader, SpanReader, QuestionReader])
def test_offsets_in_another_unit_are_refused(reader, with_text, unit, write_file):
    with pytest.raises(InputError, match=f"line 1: .*`offset_unit={unit}`"):
        reader().read(write_file("a.jsonl", format_emoji_row(reader, unit, with_text)))


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"spans": [CITY | {"end": 7, "text": "Turin"}]}, "'Turin' is not at .* has 'Turi'"),
        ({"spans": [CITY | {"start": 3.5}]}, "integer"),
        ({"spans": [{"start": 3, "end": 8, "labels": ["A", "B"]}]}, "one label"),
        ({"spans": [[1, 2, "CITY"]], "tokens": ["in", "Turin"]}, "`offset_unit`"),
    ],
)
def test_invalid_entity_is_refused(record, message, write_file):
    with pytest.raises(InputError, match=message):
        read_sentences(write_file("a.jsonl", format_jsonl([{"text": "in Turin"} | record])))


@pytest.mark.parametrize(
    "tags", ["PER-B PER-I O LOC-B", "PER_B PER_I - LOC_B", "PER-B PER-E O LOC-S"]
)
def test_tags_can_have_position_as_suffix(tags, write_file):
    content = "".join(map("{}\t{}\n".format, ["Ed", "Roe", "in", "Turin"], tags.split()))
    [(_, entities)] = read_sentences(write_file("a.conll", content))
    assert entities == [("Ed Roe", "PER"), ("Turin", "LOC")]


def test_rejected_rows_and_spans_are_not_examples(write_file):
    spans = [CITY, {"start": 0, "end": 2, "label": "CITY", "answer": "reject"}]
    rows = [{"text": "in Turin", "spans": spans, "answer": "accept"}]
    rows += [{"text": "in March", "spans": [CITY], "answer": x} for x in ("reject", "ignore")]
    path = write_file("a.jsonl", format_jsonl(rows))
    assert read_sentences(path) == [("in Turin", [("Turin", "CITY")])]


def test_rejected_rows_are_not_span_examples(write_file):
    row = {"text": "in Turin", "spans": [[0, 2], [3, 8]], "label": "a"}
    path = write_file("a.jsonl", format_jsonl([row | {"answer": x} for x in ("accept", "reject")]))
    assert read_span_texts(path) == [["in", "Turin"]]


def test_prodigy_rows_have_token_objects_and_can_lack_spans(write_file):
    tokens = [{"text": "in", "start": 0, "end": 2}, {"text": "Turin", "start": 3, "end": 8}]
    rows = [
        {"text": "in", "tokens": tokens[:1]},
        {"text": "in Turin", "tokens": tokens, "spans": [CITY]},
    ]
    path = write_file("a.jsonl", format_jsonl(rows))
    assert read_sentences(path) == [("in", []), ("in Turin", [("Turin", "CITY")])]


def test_row_with_entities_under_another_key_is_refused(write_file):
    rows = [{"text": "in Turin", key: [CITY]} for key in ("entities", "spans")]
    with pytest.raises(InputError, match="line 2: column 'entities' is missing"):
        read_sentences(write_file("a.jsonl", format_jsonl(rows)))


def test_label_studio_span_has_list_of_labels(write_file):
    span = {"start": 3, "end": 8, "text": "Turin", "labels": ["CITY"]}
    rows = [{"id": 1, "text": "in Turin", "label": [span]}, {"id": 2, "text": "no"}]
    path = write_file("a.json", json.dumps(rows, indent=1))
    assert read_sentences(path) == [("in Turin", [("Turin", "CITY")]), ("no", [])]


@pytest.mark.parametrize(
    ("name", "content", "fields"),
    [
        ("a.csv", "sentence_id,words,labels\n7,Ed,B-PER\n7,[1],O\n8,Turin,B-LOC\n", {}),
        ("a.tsv", "sentence_id\twords\tlabels\n7\tEd\tB-PER\n7\t[1]\tO\n8\tTurin\tB-LOC\n", {}),
        ("a.csv", "Sentence #,Word,Tag\nS1,Ed,B-PER\n,[1],O\nS2,Turin,B-LOC\n", {}),
        ("a.csv", "n,token,tag\n7,Ed,B-PER\n7,[1],O\n8,Turin,B-LOC\n", {"sentence_column": "n"}),
    ],
)
def test_table_can_have_one_word_in_each_row(name, content, fields, write_file):
    assert read_sentences(write_file(name, content), **fields) == [
        ("Ed [1]", [("Ed", "PER")]),
        ("Turin", [("Turin", "LOC")]),
    ]


@pytest.mark.parametrize(
    "content",
    ["words,labels\nEd,B-PER\n", "sentence_id,words,labels\n1,Ed,B-PER\n2,a,O\n1,ran,O\n"],
)
def test_unclear_sentence_bounds_are_refused(content, write_file):
    with pytest.raises(InputError, match="`sentence_column`"):
        read_sentences(write_file("a.csv", content))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.tsv",
            "## id-1\t<진아:PS>가\n" + "".join(map("{}\t{}\n".format, KOREAN_TEXT, KOREAN_TAGS)),
        ),
        ("a.jsonl", json.dumps({"tokens": list(KOREAN_TEXT), "tags": KOREAN_TAGS})),
    ],
)
def test_characters_with_spaces_are_concatenated(name, content, write_file):
    path = write_file(name, content)
    assert read_sentences(path) == [("진아가 부산에", [("진아", "PS"), ("부산", "LC")])]


@pytest.mark.parametrize(
    ("offsets", "fields"), [((0, 0, 2, 3), {}), ((0, 1, 2, 4), {"offset_unit": "words"})]
)
def test_relation_has_word_indices(offsets, fields, write_file):
    path = write_file("a.json", format_relations(offsets))
    assert read_span_texts(path, **fields) == [["Ed", "La Paz"]]


def test_relation_ends_that_may_be_exclusive_are_refused(write_file):
    with pytest.raises(InputError, match="`offset_unit=words_inclusive`"):
        read_span_texts(write_file("a.json", format_relations((0, 1, 2, 4))))


def test_integer_tags_that_may_count_from_one_are_refused(write_file):
    path, labels = write_file("a.conll", "Ed 2\nran 1\n"), ["O", "B-PER", "I-PER"]
    with pytest.raises(InputError, match="`first_label_index=1`"):
        read_sentences(path, labels=labels)
    assert read_sentences(path, labels=labels, first_label_index=1)[0][1] == [("Ed", "PER")]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.conll", "Ed NNP B-PER\n", ("1",)),
        ("a.csv", "sentence_id,word,pos,tag\n1,Ed,NNP,B-PER\n", ("pos",)),
        ("a.jsonl", '{"sentence_id": 1, "tokens": ["Ed"], "tags": ["B-PER"]}', ("sentence_id",)),
        ("a.jsonl", '{"text": "Ed", "tokens": [{}], "spans": [[0, 2, "PER"]]}', ("tokens",)),
    ],
)
def test_report_names_unused_columns(name, content, expected, write_file):
    reader, path = TaggedSentenceReader(), write_file(name, content)
    reader.read(path)
    assert reader.reports[path].unused_columns == expected
