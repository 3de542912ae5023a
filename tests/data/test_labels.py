import logging
import tracemalloc

import numpy as np
import pytest

from keras_bert import InputError
from keras_bert.data import labels
from keras_bert.data.config import DataConfig
from keras_bert.data.examples import TextExample
from keras_bert.data.labels import MULTI_LABEL, REGRESSION, SINGLE_LABEL, LabelEncoder
from keras_bert.tasks.classification.reader import LabeledTextReader
from tests.data.samples import format_csv, read_labeled_rows


@pytest.fixture
def write_labels(write_file):
    return lambda *values: write_file("a.csv", format_csv(("x", value) for value in values))


def create_examples(*values):
    return [TextExample("x", label=value) for value in values]


@pytest.mark.parametrize(
    ("values", "problem_type"),
    [
        ("b a b", SINGLE_LABEL),
        ("0 1.0 1", SINGLE_LABEL),
        ("0.5 1.25 3", REGRESSION),
        ("4 4,27 2,5,27", MULTI_LABEL),
    ],
)
def test_infer_label_encoder_infers_problem_type(values, problem_type):
    assert labels.infer_label_encoder(create_examples(*values.split())).problem_type == problem_type


@pytest.mark.parametrize("values", ["1 2 3 4 5", "4 4,27", "a a;b", "1,234,567 5", "1 2 0 x"])
def test_infer_label_encoder_rejects_ambiguous_labels(values):
    with pytest.raises(InputError, match="`problem_type`"):
        labels.infer_label_encoder(create_examples(*values.split()))


@pytest.mark.parametrize("value", ["NaN", "nan", "#N/A", "N/A", "NULL", "None", "<NA>", "?", "-"])
def test_reader_reports_missing_value_label(value, write_labels):
    with pytest.raises(InputError, match=r"a.csv, line 4: .* missing value"):
        read_labeled_rows(write_labels("good", "bad", value))


@pytest.mark.parametrize("values", [("none", "spam"), ("+", "-")])
def test_reader_accepts_class_that_resembles_missing_value(values, write_labels):
    assert tuple(label for _, label in read_labeled_rows(write_labels(*values))) == values


def test_labels_field_declares_missing_value_marker_as_class(write_labels):
    assert read_labeled_rows(write_labels("NA", "EU"), labels="NA,EU")[0] == ("x", "NA")


@pytest.mark.parametrize(
    "variant", ["very  good", "Very good", "very\u00a0good", "very good\u200b"]
)
def test_reader_reports_rarer_spelling(variant, write_labels):
    with pytest.raises(InputError, match=r"line 2: .* spelling of 'very good'"):
        read_labeled_rows(write_labels(variant, "very good", "very good", "bad"))


def test_reader_counts_all_invalid_rows(write_file):
    path = write_file("a.csv", "text,label\na,x\nb,NaN\nc,d,e\nf,\ng,X\nh,x\ni,y\n")
    with pytest.raises(InputError, match=r"line 3.*line 4.*line 5.*4 invalid rows; `skip_invalid"):
        read_labeled_rows(path)


def test_skip_invalid_keeps_valid_rows(write_labels):
    rows = read_labeled_rows(write_labels("a", "NaN", "", "b"), skip_invalid=True)
    assert rows == [("x", "a"), ("x", "b")]


def test_skip_invalid_logs_skipped_rows(write_labels, caplog):
    with caplog.at_level(logging.WARNING):
        read_labeled_rows(write_labels("a", "NaN", "", "b"), skip_invalid=True)
    assert "Skipped 2 invalid rows" in caplog.text


def test_reader_reports_label_unknown_to_model(write_labels):
    with pytest.raises(InputError, match=r"line 3: unknown label 'c' \(the model has a, b\)"):
        LabeledTextReader().read(write_labels("A", "c"), SINGLE_LABEL, ["a", "b"])


def test_reader_reports_non_numeric_regression_label(write_labels):
    with pytest.raises(InputError, match="line 3: the label 'n/a' is not a number"):
        LabeledTextReader().read(write_labels("1.5", "n/a"), REGRESSION)


@pytest.mark.parametrize("cell", ["['a', 'b']", '["a","b"]', "['a' 'b']"])
def test_reader_parses_list_in_cell(cell, write_labels):
    assert read_labeled_rows(write_labels(cell, "[]")) == [("x", ("a", "b")), ("x", ())]


def test_labels_file_names_integer_labels(write_labels, write_file):
    names_path = write_file("names.txt", "joy\nfear\nanger\n")
    rows = read_labeled_rows(write_labels("2", "0,1"), labels=names_path)
    assert rows == [("x", ("anger",)), ("x", ("joy", "fear"))]


def test_label_column_list_reads_indicator_columns(write_file):
    path = write_file("a.csv", "text,red,blue\nx,1,0\ny,1,TRUE\n")
    rows = read_labeled_rows(path, label_column="red,blue")
    assert rows == [("x", ("red",)), ("y", ("red", "blue"))]


def test_data_config_rejects_missing_labels_file():
    with pytest.raises(InputError, match="`labels`"):
        DataConfig(labels="absent.txt").load_label_names()


@pytest.mark.parametrize(
    "values", [[1, 2], np.array([1, 2]), [b"1", b"2"], ["1", "2.0"], [[1, 0, 0], [0, 1, 0]]]
)
def test_label_encoder_encodes_every_container_alike(values):
    assert LabelEncoder(SINGLE_LABEL, ["1", "2", "3"]).encode_values(values).tolist() == [0, 1]


def test_label_encoder_never_reads_numeric_names_as_indices():
    with pytest.raises(InputError, match=r"y\[0\]: unknown label '0'"):
        LabelEncoder(SINGLE_LABEL, ["1", "2", "3"]).encode_values([0, 1, 2])


@pytest.mark.parametrize("values", [[1, 0], [[1], [0]], [["b"], ["a"]], [True, False]])
def test_label_encoder_reads_indices_and_columns(values):
    assert LabelEncoder(SINGLE_LABEL, "ab").encode_values(values).tolist() == [1, 0]


@pytest.mark.parametrize("values", [[["c", "a"], []], [[0, 2], []], [[1, 0, 1], [0, 0, 0]]])
def test_label_encoder_encodes_multi_label_values(values):
    targets = LabelEncoder(MULTI_LABEL, "abc").encode_values(values)
    assert targets.toarray().tolist() == [[1, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    ("problem_type", "values"),
    [(SINGLE_LABEL, ["a", "c"]), (SINGLE_LABEL, [0, 2]), (REGRESSION, [1.0, float("nan")])],
)
def test_label_encoder_names_invalid_value(problem_type, values):
    with pytest.raises(InputError, match=r"y\[1\]"):
        LabelEncoder(problem_type, "ab").encode_values(values)


def test_label_encoder_memory_grows_with_labels_present():
    examples = create_examples(*((f"a{i % 5000}", f"b{i % 4999}") for i in range(10_000)))
    encoder = labels.infer_label_encoder(examples)
    encoder.encode_examples(examples[:1])  # Imports SciPy.
    tracemalloc.start()
    targets = encoder.encode_examples(examples)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (targets.shape, targets.nnz) == ((10_000, 9999), 20_000)
    assert peak_bytes < 20e6  # The dense matrix has 400 MB.


def test_reader_reports_row_of_totals(write_labels):
    with pytest.raises(InputError, match="line 5: this is a row of totals"):
        read_labeled_rows(write_labels("1.5", "2", "4.25", "7.75"))


def test_reader_keeps_class_index_that_equals_sum(write_labels):
    assert len(read_labeled_rows(write_labels("0", "1", "1", "2"))) == 4


def test_reader_reads_decimal_commas_for_regression(write_labels):
    examples = LabeledTextReader().read(write_labels("4,5", "1,250", "3"), REGRESSION)
    assert labels.parse_numeric_labels(examples).tolist() == [4.5, 1.25, 3]


def test_reader_rejects_possible_thousands_separator(write_labels):
    with pytest.raises(InputError, match="'1,250' is not a number"):
        LabeledTextReader().read(write_labels("900", "1,250"), REGRESSION)
