import functools
import json
import os
from pathlib import Path

import filelock
import pytest
import tensorflow as tf

import keras_bert
from keras_bert import commands, export
from keras_bert.checkpoints import hub
from tests import tiny

hub.limit_timeouts()  # For the downloads of transformers and sentence-transformers.

# Two logical CPUs for the distributed tests. They must be configured before TensorFlow runs an op.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)


@pytest.fixture(scope="session", autouse=True)
def _use_temporary_cache(tmp_path_factory):
    """Keeps cached exports out of the user's cache directory, and downloaded models in it."""
    cache_home = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    os.environ.setdefault("HF_HOME", str(cache_home / "huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("KERAS_BERT_DATA"):
        pytest.skip("KERAS_BERT_DATA does not name a directory of public data sets")
    return Path(os.environ["KERAS_BERT_DATA"])


@pytest.fixture(scope="session")
def get_model_directory(tmp_path_factory):
    """Maps a task name to the directory of a tiny model."""
    return functools.cache(lambda task: tiny.write_model(tmp_path_factory.mktemp(task), task))


@pytest.fixture(scope="session")
def get_task(get_model_directory):
    """Maps a task name to a loaded tiny model, which all tests share."""
    return functools.cache(lambda task: keras_bert.load(get_model_directory(task), task))


@pytest.fixture(scope="session")
def get_export_directory(get_task, tmp_path_factory):
    """Maps a task name and a precision to the version directory of a tiny export.

    All tests and pytest-xdist workers share it, so no test may change it.
    """
    root = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        root = root.parent

    def get_export_directory(task, precision="float32"):
        directory = root / f"{task}-{precision}-export"
        with filelock.FileLock(f"{directory}.lock"):
            if not (directory / "1").exists():
                export.save(get_task(task), directory, precision)
        return directory / "1"

    return get_export_directory


@pytest.fixture
def run(capsys):
    """Runs a command in this process and returns its lines of JSON."""

    def run_command(*arguments, **flags):
        capsys.readouterr()
        status = commands.main([*map(str, arguments), *(f"--{k}={v}" for k, v in flags.items())])
        output = capsys.readouterr()
        if status:
            raise keras_bert.InputError(output.err.splitlines()[-1])
        return [json.loads(line) for line in output.out.split("\n") if line]

    return run_command
