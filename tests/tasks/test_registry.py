"""The task that docs/architecture.md adds works from training to an export."""

import re
from pathlib import Path

import pytest

import keras_bert
from keras_bert import export, tasks
from tests import tiny
from tests.workflows import samples

MANUAL_PAGE = Path(__file__).parents[2] / "docs/architecture.md"


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("detect")
    for name, rows in [("train", samples.TRAIN_ROWS), ("eval", samples.EVAL_ROWS)]:
        labeled_rows = [(text, int(fruit == "fig")) for text, fruit in rows]
        (directory / f"{name}.csv").write_text(samples.format_csv(labeled_rows))
    section = MANUAL_PAGE.read_text().partition("## Adding a task")[2]
    exec(re.search(r"```python\n(.*?)```", section, re.S)[1], {})
    keras_bert.finetune(
        model=tiny.write_model(directory / "base", perturb_weights=False, initializer_range=0.1),
        task="detect",
        train_file=directory / "train.csv",
        output_dir=directory / "model",
        learning_rate=5e-3,
        num_train_steps=48,
        xla=False,
    )
    yield directory
    del tasks.TASKS["detect"]


def test_register_task_enables_finetune_and_evaluate(trained_directory):
    model, eval_file = trained_directory / "model", trained_directory / "eval.csv"
    assert keras_bert.evaluate(model=model, eval_file=eval_file)["accuracy"] > 0.9


@pytest.mark.slow
def test_register_task_enables_export(trained_directory, tmp_path):
    task = keras_bert.load(trained_directory / "model")
    tiny.assert_same(
        export.load(export.save(task, tmp_path, runtime="tensorflow")).infer(tiny.TEXTS),
        task.infer(tiny.TEXTS),
    )


def test_load_refuses_unknown_task(get_model_directory):
    with pytest.raises(keras_bert.InputError, match="choose from answer, classify"):
        keras_bert.load(get_model_directory("embed"), "translate")
