import itertools
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from keras_bert import InputError
from keras_bert.data.examples import TextExample
from keras_bert.inference import prediction
from keras_bert.inference.model_metadata import ModelMetadata
from tests import tiny


def test_predict_splits_pairs_in_plain_text(run, get_task, get_export_directory, tmp_path):
    (tmp_path / "a.txt").write_text("a fine film\nplum ||| fig\nblue door")
    infer = get_task("classify").infer
    records = run("predict", model=get_export_directory("classify"), input_file=tmp_path / "a.txt")
    expected = infer(["a fine film"]) + infer(["plum"], ["fig"]) + infer(["blue door"])
    tiny.assert_same(records, expected)


def test_predict_writes_record_for_each_row(run, get_task, get_export_directory, tmp_path):
    (tmp_path / "a.csv").write_text('text\r\na fine film\r\n""\r\n"plum ||| fig"\r\n')
    records = run("predict", model=get_export_directory("classify"), input_file=tmp_path / "a.csv")
    tiny.assert_same(records, get_task("classify").infer(["a fine film", "", "plum ||| fig"]))


@pytest.mark.parametrize("ids", [["007", "08"], [7, 8]])
def test_predict_joins_parquet_output_to_input(ids, run, get_task, get_export_directory, tmp_path):
    paths = {"input_file": tmp_path / "in.parquet", "output_file": tmp_path / "out.parquet"}
    tickets = pa.table({"ticket": ids, "text": tiny.TEXTS[:2]})
    pq.write_table(tickets, paths["input_file"])
    run("predict", model=get_export_directory("classify"), id_column="ticket", **paths)
    joined = tickets.join(
        pq.read_table(paths["output_file"], columns=["id", "label"]), "ticket", "id"
    )
    expected = [record["label"] for record in get_task("classify").infer(tiny.TEXTS[:2])]
    assert joined.sort_by("ticket")["label"].to_pylist() == expected


def test_predict_writes_vectors_to_npy(run, get_model_directory, tmp_path):
    directory = get_model_directory("embed")
    run("predict", *tiny.TEXTS, model=directory, output_file=tmp_path / "a.npy")
    expected = tiny.compute_mean_vectors(directory, tiny.TEXTS)
    np.testing.assert_allclose(np.load(tmp_path / "a.npy"), expected, atol=1e-4)


def test_predict_refuses_npy_without_vectors(run, get_model_directory, tmp_path):
    with pytest.raises(InputError, match="no vectors"):
        run("predict", "a", model=get_model_directory("classify"), output_file=tmp_path / "a.npy")


def test_predict_error_names_flag_for_file(run, get_model_directory, tmp_path):
    (tmp_path / "a.csv").write_bytes("text\ncafé\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"line 2: .*--encoding"):
        run("predict", model=get_model_directory("embed"), input_file=tmp_path / "a.csv")


def test_stream_predictions_yields_before_input_ends(get_task):
    examples = itertools.repeat(TextExample("blue door"))
    assert "embedding" in next(prediction.stream_predictions(get_task("embed"), examples))[1]


def test_stream_predictions_names_row_with_unexpected_pair(get_task):
    with pytest.raises(InputError, match=r"line 3: .*single texts"):
        next(prediction.stream_predictions(get_task("tag"), [TextExample("a", "b", line=3)]))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"do_lower_case": False}, "contradicts"),
        ({"top_k": 3}, "--top_k does not apply"),
        ({"task": "sing"}, "no task 'sing'"),
        ({"colour": "red"}, "colour"),
        ({"model": "./absent"}, "no model at ./absent"),
    ],
)
def test_predict_error_names_cause(run, get_model_directory, flags, message):
    with pytest.raises(InputError, match=message):
        run("predict", "a", **{"model": get_model_directory("embed")} | flags)


@pytest.fixture(scope="module")
def piped_result(get_model_directory):
    model_flag = f"--model={get_model_directory('embed')}"
    command = [sys.executable, "-m", "keras_bert", "predict", model_flag]
    return subprocess.run(command, input="one\n\ntwo\n", capture_output=True, text=True)


def test_predict_reads_each_line_of_standard_input(piped_result):
    assert len(piped_result.stdout.splitlines()) == 3


def test_predict_logs_only_progress(piped_result):
    assert not [line for line in piped_result.stderr.splitlines() if line and " texts" not in line]


def test_help_and_client_import_no_tensorflow():
    program = """
import sys
sys.modules["tensorflow"] = None
from keras_bert import commands
from keras_bert import serving
for name in commands.COMMANDS:
    assert commands.main([name, "--help"]) == 0
assert commands.main(["predict", "--server=localhost:1", "--model=x", "a"]) == 1
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


def test_predict_truncates_vectors_of_export(run, get_task, get_export_directory):
    [record] = run("predict", "a", model=get_export_directory("embed"), truncate_dim=4)
    tiny.assert_same(record["embedding"], get_task("embed").infer(["a"])[0]["embedding"][:4])


def test_stream_predictions_bounds_scores_in_batch():
    metadata = ModelMetadata("classify", {"serving_default": ["text"]}, {}, ["a"] * 10_000, 8, {})
    model = SimpleNamespace(metadata=metadata, infer=lambda texts: [len(texts)] * len(texts))
    results = prediction.stream_predictions(model, [TextExample("a")] * 120)
    assert max(batch_size for _, batch_size in results) == 50


def test_predict_refuses_id_column_without_table(run, get_model_directory):
    with pytest.raises(InputError, match="--id_column needs a table"):
        run("predict", "a", model=get_model_directory("embed"), id_column="id")
