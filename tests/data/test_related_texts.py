"""The files on which an embedder trains."""

import json

import pytest

from keras_bert import InputError
from keras_bert.data.config import DataConfig
from keras_bert.tasks.embedding.reader import RelatedTextReader

TRIPLET = {"query": "q", "positive": "p", "negative": "n"}
LISTS = {"query": "q", "pos": ["p", "r"], "neg": ["n", "m"]}


@pytest.fixture
def read_rows(write_file):
    def read(*rows, **fields):
        path = write_file("a.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
        return RelatedTextReader(DataConfig(**fields)).read(path)

    return read


@pytest.mark.parametrize(
    "content",
    [
        "query,pos,neg\nq,\"['p', 'r']\",\"['n', 'm']\"\n",
        "Anchor;Positive 1;Positive 2;Hard Negative 1;Hard Negative 2\nq;p;r;n;m\n",
        "query,positive,negative_1,negative_2,negative_3\nq,p,n,m,\nq,r,,n,m\n",
    ],
)
def test_each_positive_gets_all_negatives(write_file, content):
    examples = RelatedTextReader().read(write_file("a.csv", content))
    assert [e.get_texts() for e in examples] == [["q", "p", "n", "m"], ["q", "r", "n", "m"]]


def test_text_in_brackets_is_no_list(read_rows):
    row = {"query": "q", "positive": "[1] See also [2]", "negative": "[1, 2]"}
    assert read_rows(row)[0].get_texts() == list(row.values())


def test_row_may_omit_negatives(read_rows):
    examples = read_rows(TRIPLET, {"query": "q", "positive": "p"}, TRIPLET | {"negative": None})
    assert [example.negatives for example in examples] == [("n",), (), ()]


def test_title_precedes_document_as_in_index(read_rows):
    assert read_rows({"query": "q", "title": "Figs", "text": "ripen"})[0].pair == "Figs ripen"


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (TRIPLET | {"label": 6.5}, [(6.5,)]),
        (TRIPLET | {"margin": "-2"}, [(-2,)]),
        (TRIPLET | {"scores": [7, 3]}, [(4,)]),
        (LISTS | {"pos": ["p"], "label": [1, 2]}, [(1, 2)]),
        (LISTS | {"pos_scores": [9, 8], "neg_scores": [1, 2]}, [(8, 7), (7, 6)]),
    ],
)
def test_numbers_beside_negatives_are_margins(read_rows, row, expected):
    assert [(e.label, e.margins) for e in read_rows(row)] == [(None, x) for x in expected]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (TRIPLET | {"negative_passage": "m"}, "'negative_passage'.*`negative_column`"),
        (TRIPLET | {"label": "high"}, "line 1.*'high'"),
        (TRIPLET | {"label": [1, 2, 3]}, "line 1.*3 numbers for 1 negatives"),
        (LISTS | {"label": [1, 2]}, "line 1.*2 positives"),
        (LISTS | {"pos": []}, "line 1.*empty"),
        (LISTS | {"pos_scores": [9, 8]}, "pos_scores.*neg_scores"),
        (LISTS | {"pos_scores": [9], "neg_scores": [1, 2]}, "line 1.*one score for each text"),
        ({"query": "q", "positive": "p", "margin": 2.5}, "'margin'.*`negative_column`"),
    ],
)
def test_ambiguous_or_invalid_row_is_refused(read_rows, row, message):
    with pytest.raises(InputError, match=message):
        read_rows(row)
