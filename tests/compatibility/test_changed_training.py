"""Artifacts of 0.2.0 whose training or storage has since changed are restored or refused."""

import json
import shutil
from pathlib import Path

import keras
import pytest

import keras_bert
from tests import tiny

DIRECTORY = Path(__file__).parent
FIXTURES = DIRECTORY / "format_v2"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())


def test_interrupted_embedder_run_resumes_to_stored_records(run, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DIRECTORY / "embedder_run", tmp_path / "copy"))
    shutil.copytree(FIXTURES / "embedder", "embedder")
    expected = json.loads(Path("expected.json").read_text())
    run(*expected["command"].split(), output_dir="run")
    tiny.assert_same(keras_bert.load("run").infer(expected["texts"]), expected["records"], 1e-3)


@pytest.mark.parametrize("name", ["lora.weights.h5", "lora.keras"])
def test_load_weights_restores_adapters(name):
    task = keras_bert.load(FIXTURES / "model")
    task.load_weights(FIXTURES / name)
    tiny.assert_same(task.infer(**EXPECTED["inputs"]["lora"]), EXPECTED["lora"])


def test_load_weights_requires_scale_of_regression():
    path = FIXTURES / "regression.keras"
    with pytest.raises(ValueError, match="lacks the scale of the regression"):
        keras_bert.load(FIXTURES / "regression").load_weights(path)
    task = keras_bert.load(FIXTURES / "regression", target_mean=500.0, target_scale=300.0)
    task.load_weights(path)
    for actual, expected in zip(task.weights, keras.saving.load_model(path).weights, strict=True):
        assert (actual.numpy() == expected.numpy()).all()
