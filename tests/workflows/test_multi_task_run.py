import json
import signal

import numpy as np
import pytest
import safetensors.numpy

import keras_bert
from keras_bert import InputError
from keras_bert.training import metrics_logger
from keras_bert.workflows.multi_task_run import read_tasks_file
from tests import tiny
from tests.workflows.samples import TRAIN_ROWS


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tasks")
    for split, rows in {"train": TRAIN_ROWS[8:], "dev": TRAIN_ROWS[:8]}.items():
        lines = []
        for text, label in rows:
            tags = ["B-F" if word == label else "O" for word in text.split()]
            lines.append({"text": text, "label": label, "tokens": text.split(), "tags": tags})
        for task, keys in {"classify": ("text", "label"), "tag": ("tokens", "tags")}.items():
            content = "".join(json.dumps({k: line[k] for k in keys}) + "\n" for line in lines)
            (directory / f"{task}_{split}.jsonl").write_text(content)
    (directory / "tasks.toml").write_text(
        "".join(
            f"[{name}]\ntask = '{task}'\ntrain_file = '{directory}/{task}_train.jsonl'\n"
            f"eval_file = '{directory}/{task}_dev.jsonl'\n"
            for name, task in {"fruit": "classify", "mentions": "tag"}.items()
        )
    )
    model = tiny.write_model(directory / "model", perturb_weights=False, initializer_range=0.1)
    settings = {"learning_rate": 5e-3, "num_train_epochs": 6, "train_batch_size": 8, "xla": False}
    return {"model": model, "tasks_file": directory / "tasks.toml", **settings}


@pytest.fixture(scope="module")
def finished_run(arguments, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    return directory, keras_bert.finetune(output_dir=directory, **arguments)


def test_finetune_learns_and_scores_each_task(finished_run):
    metrics = finished_run[1]
    assert min(metrics["fruit"]["accuracy"], metrics["mentions"]["f1"]) > 0.85


def test_evaluate_selects_task_of_saved_model(finished_run, arguments):
    directory, metrics = finished_run
    eval_file = arguments["tasks_file"].with_name("tag_dev.jsonl")
    actual = keras_bert.evaluate(model=directory, task="mentions", eval_file=eval_file)
    assert actual["f1"] == metrics["mentions"]["f1"]


def test_finetune_resumes_exactly(finished_run, arguments, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(
            metrics_logger.MetricsLogger,
            "write_summaries",
            lambda *_: signal.raise_signal(signal.SIGTERM),
        )
        keras_bert.finetune(output_dir=tmp_path, **arguments)
    keras_bert.finetune(output_dir=tmp_path, **arguments)
    np.testing.assert_equal(
        *(safetensors.numpy.load_file(d / "model.safetensors") for d in (tmp_path, finished_run[0]))
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no tasks"),
        ("[a", "is not valid TOML"),
        ("model = 'x'", "model is outside a task's table"),
        ("[a]\ntask = 'tag'", r"\[a\]: the key train_file is required"),
        ("[a]\nweight_decay = 1", "`weight_decay` applies to all tasks"),
        ("[a]\nmodel = 'x'", "`model` applies to all tasks"),
        ("[encode]", "The task name 'encode' must"),
    ],
)
def test_read_tasks_file_names_mistake(content, message, tmp_path):
    (tmp_path / "tasks.toml").write_text(content, "utf-8-sig")
    with pytest.raises(InputError, match=message):
        read_tasks_file(str(tmp_path / "tasks.toml"))
