"""The loop gives equal results however the work is divided or interrupted."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from keras_bert import InputError
from keras_bert.training import metrics_logger, resumable_run
from tests.training import toy


def start_worker(directory, mode, **environment):
    command = [sys.executable, "-m", "tests.training.worker", str(directory), mode]
    return subprocess.Popen(command, cwd=Path(__file__).parents[2], env=os.environ | environment)


def assert_same_weights(directory, expected_directory, tolerance=0.0):
    expected = toy.load_weights(expected_directory)
    np.testing.assert_allclose(toy.load_weights(directory), expected, rtol=0, atol=tolerance)


def get_logged(directory, name):
    return [line[name] for line in toy.read_metrics(directory)]


@pytest.fixture(scope="module")
def dropout_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dropout_run")
    toy.train_model(toy.create_config(directory, dropout=0.2))
    return directory


@pytest.mark.parametrize(
    "changes",
    [
        {"num_cpu_devices": 2},
        {"gradient_accumulation_steps": 4},
        {"num_cpu_devices": 2, "gradient_accumulation_steps": 2, "steps_per_execution": 3}
        | {"xla": True},
    ],
)
def test_train_is_independent_of_sharding(changes, single_device_run, tmp_path):
    toy.train_model(toy.create_config(tmp_path, **changes))
    assert_same_weights(tmp_path, single_device_run, 1e-5)
    expected_losses = get_logged(single_device_run, "loss")
    np.testing.assert_allclose(get_logged(tmp_path, "loss"), expected_losses, rtol=1e-4)


@pytest.mark.integration
def test_train_on_two_workers_equals_one_device(single_device_run, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]}
    configs = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in (0, 1)]
    workers = [start_worker(tmp_path, "multi_worker", TF_CONFIG=json.dumps(c)) for c in configs]
    try:
        assert [worker.wait(300) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    assert_same_weights(tmp_path, single_device_run, 1e-5)


@pytest.mark.integration
@pytest.mark.parametrize("killed_after", ["checkpoints/step-10", "vocab.txt"])
def test_train_resumes_exactly_after_sigkill(killed_after, dropout_run, tmp_path):
    assert start_worker(tmp_path, f"SIGKILL:{killed_after}").wait(300) == -signal.SIGKILL
    toy.train_model(toy.create_config(tmp_path, dropout=0.2))
    assert_same_weights(tmp_path, dropout_run)
    assert get_logged(tmp_path, "step") == [5, 10, 15, 20]
    assert not list(tmp_path.rglob(".*"))


def test_train_resumes_exactly_after_sigterm(dropout_run, tmp_path, monkeypatch):
    config = toy.create_config(tmp_path, dropout=0.2)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=str(128 + signal.SIGTERM)):
        patch.setattr(
            metrics_logger.MetricsLogger,
            "write_summaries",
            lambda *_: signal.raise_signal(signal.SIGTERM),
        )
        toy.train_model(config)
    toy.train_model(config)
    assert_same_weights(tmp_path, dropout_run)
    assert get_logged(tmp_path, "step") == [5, 6, 10, 15, 20]


def test_train_keeps_last_checkpoint_after_non_finite_loss(single_device_run, tmp_path):
    def create_corrupt_batch(step):
        batch = toy.create_global_batch(step)
        return batch | {"row_weights": batch["row_weights"] * (np.nan if step == 12 else 1)}

    with pytest.raises(InputError, match="not finite at step 13"):
        toy.train_model(toy.create_config(tmp_path), create_batch=create_corrupt_batch)
    assert np.isfinite(toy.load_weights(tmp_path / "checkpoints/model-10")).all()
    toy.train_model(toy.create_config(tmp_path))
    assert_same_weights(tmp_path, single_device_run)


def test_train_continues_while_checkpoint_is_written(tmp_path):
    reached_step_9, timeouts = threading.Event(), []

    def create_batch(step):
        if step == 9:
            reached_step_9.set()
        return toy.create_global_batch(step)

    def write_model(directory):
        timeouts.append(not reached_step_9.wait(20))
        Path(directory).mkdir(exist_ok=True)

    config = toy.create_config(tmp_path)
    toy.train_model(config, create_batch=create_batch, snapshot_model=lambda _: write_model)
    assert timeouts == [False] * 4


def test_train_raises_error_of_background_write(tmp_path):
    def write_model(directory):
        if "model-5" in directory:
            raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        toy.train_model(toy.create_config(tmp_path), snapshot_model=lambda _: write_model)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_train_in_half_precision_reaches_float32_loss(precision, single_device_run, tmp_path):
    metrics = toy.train_model(toy.create_config(tmp_path, precision=precision, num_cpu_devices=2))
    assert metrics["loss"] == pytest.approx(get_logged(single_device_run, "loss")[-1], rel=0.15)


def test_train_saves_best_weights_after_early_stop(tmp_path):
    def evaluate(step, state):
        return resumable_run.Evaluation(
            {"score": 1.0 / step}, is_best=step == 5, should_stop=step == 15
        )

    config = toy.create_config(tmp_path)
    metrics = toy.train_model(config, evaluate=evaluate, evaluation_steps=[5, 10, 15, 20])
    assert (metrics["step"], get_logged(tmp_path, "step")[-1]) == (5, 15)
    expected = tf.train.load_variable(str(tmp_path / "checkpoints/step-5"), "weights/0").ravel()
    np.testing.assert_array_equal(toy.load_weights(tmp_path)[: expected.size], expected)


def test_train_logs_every_log_steps_with_scheduled_rate(tmp_path):
    toy.train_model(toy.create_config(tmp_path, log_steps=2, save_checkpoints_steps=1000))
    assert get_logged(tmp_path, "step") == list(range(2, 21, 2))
    expected = np.interp(range(1, 20, 2), [0, 3, 20], [0, 0.02, 0])
    np.testing.assert_allclose(get_logged(tmp_path, "learning_rate"), expected)
