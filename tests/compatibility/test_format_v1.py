"""Artifacts of format version 1 give the outputs that they gave in the release that wrote them."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert
from keras_bert import export, search
from keras_bert.data.pretraining.dataset import PretrainingDataset
from keras_bert.training.train_step import TrainStep
from tests import tiny

FIXTURES = Path(__file__).parent / "format_v1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
TEXTS = EXPECTED["texts"]
TASK_NAMES = ["model", "embedder", "mask_filler", "tagger", "answerer"]


@pytest.fixture(autouse=True)
def _copy_fixtures(tmp_path, monkeypatch):
    """Runs each test in a copy, because training runs and indexes refer to relative paths."""
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "fixtures"))


def assert_expected_records(task, name):
    tiny.assert_same(task.infer(*[TEXTS] * (2 if name == "answerer" else 1)), EXPECTED[name])


@pytest.mark.parametrize("name", TASK_NAMES)
def test_model_directory_gives_stored_records(name):
    assert_expected_records(keras_bert.load(name), name)


@pytest.mark.parametrize("name", TASK_NAMES)
def test_task_keras_file_gives_stored_records(name):
    assert_expected_records(keras.saving.load_model(f"{name}.keras"), name)


def test_custom_keras_model_gives_stored_outputs():
    model = keras.saving.load_model("custom.keras")
    np.testing.assert_allclose(model(tf.constant(TEXTS)), EXPECTED["custom"], atol=1e-5)


# int8 kernels round differently on each processor.
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("int8", 2e-2)])
def test_export_gives_stored_records(precision, tolerance):
    name = f"export_{precision}"
    tiny.assert_same(export.load(name).infer(TEXTS), EXPECTED[name], tolerance)


def test_index_gives_stored_hits():
    tiny.assert_same(search.Index("index").search(TEXTS, top_k=3), EXPECTED["index"], 1e-3)


def resume_run(name, run):
    stored = json.loads(Path(name, "checkpoints/run.json").read_text())
    assert (stored["step"], stored["finished"]) == (EXPECTED[name]["step"], False)
    return run(*EXPECTED[name]["command"].split(), output_dir=name)[0]


def test_interrupted_finetuning_resumes_to_stored_records(run):
    resume_run("finetune_run", run)
    actual = keras_bert.load("finetune_run").infer(TEXTS)
    tiny.assert_same(actual, EXPECTED["finetune_run"]["records"], 1e-3)


def test_interrupted_pretraining_restores_stored_state(run, monkeypatch):
    """Format version 1 drew other pairs and masks, so the final weights cannot be compared."""
    reader = tf.train.load_checkpoint("pretrain_run/checkpoints/step-3")
    stored = {
        name.removeprefix("state/").partition("/.ATTRIBUTES")[0]: reader.get_tensor(name)
        for name in reader.get_variable_to_shape_map()
    }
    initial_values, learning_rates, first_rows = {}, [], []
    initialize, run_steps = TrainStep.__init__, TrainStep.__call__
    get_rows = PretrainingDataset.get_rows

    def record_variables(self, objective, optimizer, *args):
        initialize(self, objective, optimizer, *args)
        self.groups = {"weights": objective.variables, "means": optimizer.first_moments}
        self.groups["squares"] = optimizer.second_moments

    def record_step(self, batches, rates):
        if not learning_rates:
            assert (self.optimizer.update_counts.numpy() == stored["updates"]).all()
            for name, variables in self.groups.items():
                initial_values.update({f"{name}/{i}": v.numpy() for i, v in enumerate(variables)})
        learning_rates.extend(rates)
        return run_steps(self, batches, rates)

    def record_rows(self, start, count):
        first_rows.append(start)
        return get_rows(self, start, count)

    monkeypatch.setattr(TrainStep, "__init__", record_variables)
    monkeypatch.setattr(TrainStep, "__call__", record_step)
    monkeypatch.setattr(PretrainingDataset, "get_rows", record_rows)
    assert resume_run("pretrain_run", run)["step"] == 6
    np.testing.assert_equal(initial_values, {k: v for k, v in stored.items() if "/" in k})
    assert learning_rates == pytest.approx([0.006, 0.004, 0.002])
    assert first_rows == [12, 16, 20]
