"""Prepares a fine-tuning run of the several tasks that a TOML file lists."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import statistics
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

from keras_bert.checkpoints import Checkpoint, multi_task
from keras_bert.data.config import DataConfig
from keras_bert.inference.model_metadata import DEFAULT_SIGNATURE, select_prefixed
from keras_bert.models import conversion
from keras_bert.tasks import serialization
from keras_bert.tasks.multi_task import MultiTask, check_task_name
from keras_bert.training import distribution, trainer_state
from keras_bert.training.objective import ObjectiveMixture, mix_objectives
from keras_bert.training.schedules import LinearSchedule
from keras_bert.utils.config_fields import (
    build_configs,
    list_fields,
    resolve_aliases,
    select_specified,
)
from keras_bert.utils.errors import InputError
from keras_bert.utils.paths import gfile
from keras_bert.workflows import model_loading
from keras_bert.workflows.finetune_config import CONFIG_CLASSES
from keras_bert.workflows.finetune_evaluation import Validator
from keras_bert.workflows.finetune_run import FinetuningRun
from keras_bert.workflows.model_config import CheckpointConfig, TaskConfig

logger = logging.getLogger(__name__)

# The arguments that may differ between tasks, besides the task settings and the data options.
_PER_TASK_ARGUMENTS = (
    *("train_file", "eval_file", "eval_fraction", "problem_type", "class_weight", "language"),
    *("num_train_epochs", "num_train_steps", "train_batch_size", "learning_rate"),
    *("teacher", "teacher_weight", "labelled", "max_mismatch_rate"),
)
# A table's value for one of these overrides the shared value of both.
_LENGTH_ARGUMENTS = {"num_train_epochs", "num_train_steps"}


class MultiTaskRun:
    """Trains one encoder with a head for each task. It has the interface of `FinetuningRun`.

    Each step trains one task. A task gets the number of steps and the peak learning rate that it
    would get alone. With one `num_train_epochs` for all, tasks are sampled by size as in MT-DNN.

    Args:
        arguments: The arguments of `finetune`, which each table of `tasks_file` overrides.

    Attributes:
        runs: The `FinetuningRun` of each task, by name.
        steps_per_epoch: The number of steps between validations: those that have one epoch of the
            task with the most steps.
    """

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        arguments = select_specified(arguments, *CONFIG_CLASSES)
        task_config, self.config, self.training_config, *_ = build_configs(
            arguments, *CONFIG_CLASSES
        )
        path, training_config = self.config.tasks_file, self.training_config
        for name in ("task", "train_file", "eval_file"):
            if arguments.get(name):
                raise InputError(f"With `tasks_file`, `{name}` belongs in each task's table.")
        tables = read_tasks_file(path)
        state = trainer_state.read_state(training_config.get_output_directory())
        stored = state.resume_config if state and state.step else {}
        self.strategy = distribution.create_strategy(training_config)
        checkpoint = model_loading.read_checkpoint(task_config)
        self.base_name, self.runs = checkpoint.name, {}
        with distribution.create_model_scope(self.strategy, training_config):
            encoder = conversion.build_task_encoder(checkpoint, True, training_config.dropout)
        # An error message for each shared argument, until it takes effect in some task.
        unused = {x: f"`{x}` has no effect: every table of {path} overrides it." for x in arguments}
        for name, table in tables.items():
            overridden = {*table, *(_LENGTH_ARGUMENTS if _LENGTH_ARGUMENTS & {*table} else ())}
            shared = {key: value for key, value in arguments.items() if key not in overridden}
            values = arguments | table
            if "num_train_epochs" in table:
                values["num_train_steps"] = table.get("num_train_steps")
            try:
                if name in multi_task.list_task_names(checkpoint):
                    _check_same_task(checkpoint, name, table["task"])
                    values["task"] = name  # It continues with its trained head.
                self.runs[name] = FinetuningRun(
                    *build_configs(values, *CONFIG_CLASSES),
                    strategy=self.strategy,
                    encoder=encoder,
                    stored_config=select_prefixed(stored, name),
                    specified=select_specified(shared | table, *CONFIG_CLASSES),
                    shared_names=shared,
                )
            except InputError as error:
                raise InputError(f"{path}, [{name}]: {error}") from error
            messages = self.runs[name].ineffective
            unused = {k: x for k, x in unused.items() if k in messages or k not in shared}
            unused |= {key: messages[key] for key in unused.keys() & messages.keys()}
        for message in unused.values():
            raise InputError(message)

        runs = self.runs.values()
        with self.strategy.scope():
            self.task = MultiTask(
                {name: run.task for name, run in self.runs.items()},
                [name for name, run in self.runs.items() if _has_single_texts(run)],
            )
        step_count = sum(run.schedule.num_train_steps for run in runs)
        longest = max(runs, key=lambda run: run.schedule.num_train_steps)
        self.steps_per_epoch = -(
            -step_count * longest.steps_per_epoch // longest.schedule.num_train_steps
        )
        self._mixture = mix_objectives(
            [run.create_objective() for run in runs],
            [run.schedule.num_train_steps for run in runs],
            training_config.random_seed,
        )
        self.schedule = LinearSchedule.combine([run.schedule for run in runs])
        validators = {name: run.validator for name, run in self.runs.items() if run.validator}
        self.validator = _MultiTaskValidator(validators) if validators else None

    def create_objective(self) -> ObjectiveMixture:
        """Returns the objectives of all tasks, with the order of their steps."""
        return self._mixture

    @contextlib.contextmanager
    def use_tuned_settings(self, metrics: dict[str, Any]) -> Iterator[None]:
        """Gives each task the settings that are tuned in its `metrics`, for saving."""
        with contextlib.ExitStack() as stack:
            for name, run in self.runs.items():
                stack.enter_context(run.use_tuned_settings(metrics.get(name, {})))
            yield

    def get_resume_config(self) -> dict[str, Any]:
        """Returns the settings that a resumed run must share, as `TASK.NAME`."""
        config: dict[str, Any] = {"tasks_file": list(self.runs)}
        for name, run in self.runs.items():
            values = run.get_resume_config() | run.schedule.get_resume_config()
            values["train_batch_size"] = run.training_config.train_batch_size
            config |= {f"{name}.{key}": value for key, value in values.items()}
        return config


class _MultiTaskValidator:
    """Scores each task that has validation examples. The mean of the main metrics ranks models."""

    def __init__(self, validators: Mapping[str, Validator]) -> None:
        self._validators = validators
        content = repr({name: validator.digest for name, validator in validators.items()})
        self.digest = f"data with the digest {hashlib.sha256(content.encode()).hexdigest()[:12]}"

    def compute_metrics(self) -> tuple[dict[str, Any], float]:
        results = {name: x.compute_metrics() for name, x in self._validators.items()}
        logger.info(", ".join(f"{name} {score:.4f}" for name, (_, score) in results.items()))
        mean_score = statistics.fmean(score for _, score in results.values())
        metrics = {name: task_metrics for name, (task_metrics, _) in results.items()}
        return metrics | {"mean_score": mean_score}, mean_score


def read_tasks_file(path: str) -> dict[str, dict[str, Any]]:
    """Returns the validated tables of the TOML file `path`, by task name."""
    if not gfile.exists(path):
        raise InputError(f"There is no file {path}.")
    with gfile.GFile(path, "rb") as file:
        try:
            tables = tomllib.loads(file.read().decode("utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    if not tables:
        raise InputError(f"{path} has no tasks: write a table such as [sentiment] for each.")
    allowed = {*_PER_TASK_ARGUMENTS, *_list_names(TaskConfig), *_list_names(DataConfig)}
    shared = _list_names(CheckpointConfig) | _list_names(*CONFIG_CLASSES) - allowed
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise InputError(f"{path}: {name} is outside a task's table; pass it as an argument.")
        check_task_name(name)
        try:
            tables[name] = table = resolve_aliases(table, *CONFIG_CLASSES)
        except InputError as error:
            raise InputError(f"{path}, [{name}]: {error}") from error
        if keys := table.keys() & shared:
            raise InputError(
                f"{path}, [{name}]: `{min(keys)}` applies to all tasks; pass it as an argument."
            )
        if keys := {"task", "train_file"} - table.keys():
            raise InputError(f"{path}, [{name}]: the key {min(keys)} is required.")
    return tables


def _check_same_task(checkpoint: Checkpoint, name: str, task_name: str) -> None:
    """Raises `InputError` unless the task `name` of `checkpoint` is of the type `task_name`."""
    stored = serialization.get_stored_task_name(multi_task.extract_task(checkpoint, name))
    if task_name not in (stored, name):
        raise InputError(f"`task` is {task_name}, but the model's {name} is {stored}: rename it.")


def _list_names(*config_classes: type) -> set[str]:
    return {field.name for cls in config_classes for field, _, _ in list_fields(cls)}


def _has_single_texts(run: FinetuningRun) -> bool:
    """Returns whether `run.task` takes one text. An embedder trains on pairs, yet takes one."""
    if run.task.metadata.signatures[DEFAULT_SIGNATURE] != ["text"]:
        return False
    return not (
        "pair" in run.task.signature_inputs and any(example.pair for example in run.examples)
    )
