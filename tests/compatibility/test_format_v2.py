"""Artifacts that 0.2.0 stored give the outputs that they gave in that release."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert
from keras_bert import export, search
from tests import tiny

FIXTURES = Path(__file__).parent / "format_v2"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
TEXTS, INPUTS = EXPECTED["texts"], EXPECTED["inputs"]


@pytest.fixture(autouse=True)
def _copy_fixtures(tmp_path, monkeypatch):
    """Runs each test in a copy, because training runs and indexes refer to relative paths."""
    ignore_exports = shutil.ignore_patterns("export_*")
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "fixtures", ignore=ignore_exports))


@pytest.mark.parametrize("name", INPUTS)
def test_model_directory_gives_stored_records(name):
    tiny.assert_same(keras_bert.load(name).infer(**INPUTS[name]), EXPECTED[name])


@pytest.mark.parametrize("name", INPUTS)
def test_keras_file_gives_stored_records(name):
    task = keras.saving.load_model(f"{name}.keras")
    tiny.assert_same(task.infer(**INPUTS[name]), EXPECTED[name])


@pytest.mark.parametrize(
    ("name", "load_model"),
    [("early_exit", keras_bert.load), ("early_exit.keras", keras.saving.load_model)],
)
def test_stored_exit_heads_are_dropped_when_encoder_changes(name, load_model):
    """0.2.0 tied the exit heads to the classifier's kernel alone."""
    task = load_model(name)
    weight = task.encoder.weights[0]
    value = weight.numpy()
    weight.assign(value + 1)
    assert task.exit_threshold is None
    weight.assign(value)
    assert task.exit_threshold > 0


def test_weights_file_gives_stored_records():
    task = keras_bert.load("model")
    task.encoder.enable_lora(2)
    task.load_weights("lora.weights.h5")
    tiny.assert_same(task.infer(**INPUTS["lora"]), EXPECTED["lora"])


def test_custom_keras_model_gives_stored_outputs():
    model = keras.saving.load_model("custom.keras")
    np.testing.assert_allclose(model(tf.constant(TEXTS)), EXPECTED["custom"], atol=1e-5)


# These are in float32, int8 and bfloat16. Each processor rounds the last two differently.
@pytest.mark.parametrize(
    ("name", "tolerance"), [("early_exit", 1e-4), ("lora", 2e-2), ("multi_task", 2e-2)]
)
def test_export_gives_stored_records(name, tolerance):
    actual = export.load(FIXTURES / f"export_{name}").infer(**INPUTS[name])
    tiny.assert_same(actual, EXPECTED[f"export_{name}"], tolerance)


def test_index_gives_stored_hits():
    tiny.assert_same(search.Index("index").search(TEXTS, top_k=3), EXPECTED["index"], 1e-3)


# The pretraining run reads the stored prepared corpus.
@pytest.mark.parametrize("name", ["finetune_run", "lora_run", "multi_task_run", "pretrain_run"])
def test_interrupted_run_resumes_to_stored_records(run, name):
    stored = json.loads(Path(name, "checkpoints/run.json").read_text())
    assert (stored["step"], stored["finished"]) == (EXPECTED[name]["step"], False)
    run(*EXPECTED[name]["command"].split(), output_dir=name)
    tiny.assert_same(keras_bert.load(name).infer(TEXTS), EXPECTED[name]["records"], 1e-3)
