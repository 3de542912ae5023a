"""Each flag of `finetune`, `pretrain` and `evaluate` takes effect, or is refused by name."""

import os
import subprocess
import sys

import pytest

import keras_bert
from keras_bert import InputError
from keras_bert.utils.config_fields import list_fields
from keras_bert.workflows import (
    argument_rules,
    evaluate_config,
    finetune,
    finetune_config,
    pretrain_config,
)


def get_first_key(value):
    return next(iter(value)) if isinstance(value, dict) else None


@pytest.mark.parametrize(
    ("config_classes", "table_name"),
    [
        (finetune_config.CONFIG_CLASSES, "FINETUNE_RULES"),
        (pretrain_config.CONFIG_CLASSES, "PRETRAIN_RULES"),
        (evaluate_config.CONFIG_CLASSES, "EVALUATE_RULES"),
    ],
)
def test_every_flag_has_a_rule(config_classes, table_name):
    """For a new flag, state in `argument_rules` when it takes effect."""
    names = {field.name for each in config_classes for field, _, _ in list_fields(each)}
    assert set(getattr(argument_rules, table_name)) == names


@pytest.mark.parametrize(
    ("task", "arguments"),
    [
        ("classify", {"num_train_epochs": 1, "num_train_steps": 1}),
        ("classify", {"language": "zh"}),
        ("classify", {"teacher_weight": 0.8}),
        ("classify", {"labelled": False}),
        ("classify", {"keep_best": True, "eval_file": None}),
        ("classify", {"tpu_zone": "us-central1-b"}),
        ("classify", {"offset_unit": "utf16"}),
        ("classify", {"exit_threshold": 0.0}),
        ("classify", {"lora_rank": 2, "freeze_layers": 2}),
        ("classify", {"init_checkpoint": "other"}),
        ("tag", {"problem_type": "regression"}),
        ("answer", {"labels": "a,b"}),
    ],
    ids=get_first_key,
)
def test_finetune_refuses_flag_without_effect(task, arguments, create_arguments):
    with pytest.raises(InputError, match=f"`{get_first_key(arguments)}`"):
        finetune.create_run(create_arguments(task, **arguments))


@pytest.mark.parametrize(
    "arguments",
    [
        {"revision": "main"},
        {"do_lower_case": False},
        {"problem_type": "multi_label_classification"},
    ],
    ids=get_first_key,
)
def test_distillation_refuses_flag_without_effect(arguments, create_arguments, get_model_directory):
    teacher = get_model_directory("classify")
    with pytest.raises(InputError, match=f"`{get_first_key(arguments)}`"):
        finetune.create_run(create_arguments(model=None, teacher=teacher, **arguments))


@pytest.mark.parametrize("flag", [{"teacher_weight": 0.5}, {"train_batch_size": 32}])
def test_early_exit_on_trained_model_refuses_flag(flag, create_arguments, get_model_directory):
    paths = {name: create_arguments()[name] for name in ("train_file", "output_dir")}
    with pytest.raises(InputError, match=f"`{get_first_key(flag)}` has no effect"):
        keras_bert.finetune(model=get_model_directory("classify"), early_exit=True, **paths, **flag)


@pytest.fixture
def create_multi_task_run(create_arguments, tmp_path):
    """Returns the run of a classifier and a question answerer, with more lines in their tables."""

    def create_multi_task_run(classify="", answer="", **overrides):
        tables = []
        for task, lines in [("classify", classify), ("answer", answer)]:
            arguments = create_arguments(task)
            tables += [f"[my_{task}]", f"task = '{task}'", lines]
            tables += [f"{name} = '{arguments[name]}'" for name in ("train_file", "eval_file")]
        (tmp_path / "tasks.toml").write_text("\n".join(tables))
        shared = {name: arguments[name] for name in ("model", "output_dir")}
        return finetune.create_run(shared | {"tasks_file": tmp_path / "tasks.toml"} | overrides)

    return create_multi_task_run


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("language", {"classify": "language = 'zh'"}),
        ("steps_per_execution", {"classify": "iterations_per_loop = 2"}),
        ("num_train_steps", {"answer": "num_train_steps = 2\nnum_train_epochs = 1"}),
        ("teacher_weight", {"teacher_weight": 0.5}),
        (
            "learning_rate",
            {"learning_rate": 1, "classify": "learning_rate = 2", "answer": "learning_rate = 3"},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_tasks_file_refuses_flag_without_effect(name, arguments, create_multi_task_run):
    with pytest.raises(InputError, match=f"`{name}`"):
        create_multi_task_run(**arguments)


def test_shared_flag_applies_to_tasks_that_take_it(create_multi_task_run):
    run = create_multi_task_run("num_train_epochs = 2", num_train_steps=3, language="zh")
    assert [each.schedule.num_train_steps for each in run.runs.values()] == [2 * 128 // 32, 3]


def test_frozen_encoder_raises_default_learning_rate(create_arguments):
    full, frozen = (
        finetune.create_run(create_arguments(learning_rate=None, freeze_layers=count)).schedule
        for count in (None, 2)
    )
    assert frozen.learning_rate > full.learning_rate


@pytest.mark.parametrize(
    "arguments",
    [
        {"max_eval_steps": 5},
        {"eval_batch_size": 32},
        {"teacher_weight": 0.5},
        {"label_column": "label"},
        {"gcp_project": "project"},
    ],
    ids=get_first_key,
)
def test_pretrain_refuses_flag_without_effect(arguments, base_model, tmp_path):
    (tmp_path / "corpus.txt").write_text("a fine film.\nthe blue door.\n\nada lived.\nin london.\n")
    with pytest.raises(InputError, match=f"`{get_first_key(arguments)}`"):
        keras_bert.pretrain(
            model=base_model,
            input_file=tmp_path / "corpus.txt",
            output_dir=tmp_path / "run",
            num_train_steps=1,
            xla=False,
            **arguments,
        )


@pytest.mark.parametrize(
    "arguments",
    [
        {"split": "test"},
        {"mode": "dense"},
        {"reranker": "reranker"},
        {"rerank_depth": 5},
        {"overwrite": True},
        {"language": "zh"},
        {"per_label": True, "index_dir": "index"},
        {"text_column": "text", "index_dir": "index"},
    ],
    ids=get_first_key,
)
def test_evaluate_refuses_flag_without_effect(arguments, create_arguments, get_task):
    eval_file = create_arguments()["eval_file"]
    with pytest.raises(InputError, match=f"`{get_first_key(arguments)}`"):
        keras_bert.evaluate(model=get_task("classify"), eval_file=eval_file, **arguments)


def test_finetune_finishes_after_its_reader_has_exited(create_arguments):
    arguments = create_arguments(num_train_epochs=1)
    flags = [f"--{name}={value}" for name, value in arguments.items()]
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "keras_bert", "finetune", *flags]
    status = subprocess.run(command, stdout=writer, stderr=writer).returncode
    os.close(writer)
    assert (status, (arguments["output_dir"] / "model.safetensors").exists()) == (0, True)
