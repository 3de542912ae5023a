import pytest

from keras_bert import InputError
from keras_bert.data import labels
from keras_bert.data.config import DataConfig
from keras_bert.tasks.classification.reader import LabeledTextReader
from tests.data.samples import format_csv, format_jsonl, read_labeled_rows

NAMES = ("weather", "sport", "money")


def format_labels(values):
    return format_csv([("a", value) for value in values])


@pytest.mark.parametrize("values", [(1, 2, 3), (1, 2), ("1,2,3", "2")])
@pytest.mark.parametrize("skip_invalid", [False, True])
def test_reader_refuses_indices_that_may_count_from_one(values, skip_invalid, write_file):
    path = write_file("a.csv", format_labels(values))
    with pytest.raises(InputError, match=r"may count from 1.*`first_label_index=1`"):
        read_labeled_rows(path, labels=NAMES, skip_invalid=skip_invalid)


@pytest.mark.parametrize(("first_index", "expected"), [(0, NAMES[1:]), (1, NAMES[:2])])
def test_first_label_index_maps_indices_to_names(first_index, expected, write_file):
    path = write_file("a.csv", format_labels((1, 2)))
    rows = read_labeled_rows(path, labels=NAMES, first_label_index=first_index)
    assert tuple(label for _, label in rows) == expected


def test_evaluation_indices_may_count_from_one(write_file):
    path = write_file("a.csv", format_labels((1, 2, 3)))
    with pytest.raises(InputError, match="may count from 1"):
        LabeledTextReader(DataConfig(skip_invalid=True)).read(path, known_labels=NAMES)
    reader = LabeledTextReader(DataConfig(first_label_index=1))
    assert tuple(example.label for example in reader.read(path, known_labels=NAMES)) == NAMES


def test_reader_refuses_label_names_for_regression(write_file):
    reader = LabeledTextReader(DataConfig(labels=NAMES))
    with pytest.raises(InputError, match="`labels` does not apply"):
        reader.read(write_file("a.csv", format_labels((0.5, 2))), labels.REGRESSION)


def test_reader_reads_labels_from_object(write_file):
    objects = [{"a": 1.0, "b": 0.0}, {"a": True, "b": True}, {"a": 0, "b": None}]
    path = write_file("a.jsonl", format_jsonl({"text": "t", "cats": cats} for cats in objects))
    assert [label for _, label in read_labeled_rows(path)] == [("a",), ("a", "b"), ()]


def test_reader_refuses_fraction_in_label_object(write_file):
    path = write_file("a.jsonl", format_jsonl([{"text": "t", "cats": {"a": 0.7, "b": 0.3}}]))
    with pytest.raises(InputError, match=r"line 1: .*'a' is '0\.7'"):
        read_labeled_rows(path)
