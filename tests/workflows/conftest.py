import functools

import pytest

import keras_bert
from tests import tiny
from tests.workflows import samples

FAST_ARGUMENTS = {
    "learning_rate": 5e-3,
    "train_batch_size": 16,
    "num_train_epochs": 8,
    "xla": False,
}
FORMATS = {
    "classify": ("csv", samples.format_csv),
    "tag": ("conll", samples.format_conll),
    "answer": ("json", samples.format_squad),
    "embed": (
        "csv",
        lambda rows: samples.format_csv([(t, f"{x} river") for t, x in rows], "anchor,positive"),
    ),
}


@pytest.fixture(scope="session")
def base_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("base")
    return tiny.write_model(directory, perturb_weights=False, initializer_range=0.1)


@pytest.fixture(scope="session")
def create_arguments(base_model, tmp_path_factory):
    """Writes a task's training and validation files, and returns arguments for `finetune`."""

    def create_arguments(task="classify", format_rows=None, suffix=None, **overrides):
        directory = tmp_path_factory.mktemp(task)
        arguments = {"model": base_model, "task": task, "output_dir": directory / "output"}
        for name, rows in [("train_file", samples.TRAIN_ROWS), ("eval_file", samples.EVAL_ROWS)]:
            arguments[name] = directory / f"{name}.{suffix or FORMATS[task][0]}"
            arguments[name].write_text((format_rows or FORMATS[task][1])(rows))
        length = {"num_train_epochs": None} if "num_train_steps" in overrides else {}
        arguments |= FAST_ARGUMENTS | length | overrides
        return {name: value for name, value in arguments.items() if value is not None}

    return create_arguments


@pytest.fixture(scope="session")
def get_finished_run(create_arguments):
    """Returns the arguments and the metrics of one shared run for each task."""

    @functools.cache
    def get_finished_run(task):
        arguments = create_arguments(task)
        return arguments, keras_bert.finetune(**arguments)

    return get_finished_run


@pytest.fixture(scope="session")
def heads_only_run(get_finished_run, tmp_path_factory):
    """The arguments and the result of adding heads to a fine-tuned model, without labels."""
    directory = tmp_path_factory.mktemp("exit")
    texts = (text for text, _ in samples.create_rows(800, seed=2))
    (directory / "texts.txt").write_text("\n".join(texts))
    arguments = {
        "model": get_finished_run("classify")[0]["output_dir"],
        "train_file": directory / "texts.txt",
        "output_dir": directory / "model",
        "early_exit": True,
    }
    return arguments, keras_bert.finetune(**arguments)
