"""Opens a checkpoint as a task."""

from __future__ import annotations

import functools
import os
from typing import Any

from keras_bert.checkpoints import Checkpoint, multi_task
from keras_bert.tasks import serialization
from keras_bert.tasks.keras_facade import Task
from keras_bert.tasks.multi_task import MultiTask
from keras_bert.tasks.registry import HEADLESS_TASK, TASKS, register_task
from keras_bert.utils.errors import InputError

register_task(MultiTask)  # It looks its tasks up in the registry.


def get_task_class(checkpoint: Checkpoint, task: str | None = None) -> type[Task]:
    """Returns the class registered as `task` or, if that is None, the checkpoint's own task."""
    task = serialization.resolve_task_name(checkpoint, task)
    if task is not None:
        if task not in TASKS:
            names = multi_task.list_task_names(checkpoint) or sorted(TASKS)
            raise InputError(f"There is no task {task!r}: choose from {', '.join(names)}.")
        return TASKS[task]
    # A sentence-transformers model may still have the heads that it was pretrained with.
    ignores_pretraining = "modules.json" in checkpoint.json_files
    for task_class in TASKS.values():
        is_ignored = ignores_pretraining and task_class.example_reader is None
        if task_class.head_name and not is_ignored and task_class.has_head(checkpoint):
            return task_class
    return HEADLESS_TASK


def load(
    name: str | os.PathLike[str],
    task: str | None = None,
    *,
    revision: str | None = None,
    **settings: Any,
) -> Task:
    """Opens a trained model for `infer`.

    Args:
        name: A Hugging Face name or directory, a Google release or checkpoint, or a `.keras` file.
        task: A task name, such as `embed` or `classify`, or the name of one task of a multi-task
            model. By default, the model's own task.
        revision: The commit, tag or branch of a Hugging Face name.
        **settings: Arguments of the task's class that override the model's.

    Returns:
        A `Task`.

    Raises:
        InputError: If the model cannot be read, or has no trained head for `task`.
    """
    validate = functools.partial(check_headless_settings, task=task)
    checkpoint = serialization.read_checkpoint(name, task, revision=revision, validate=validate)
    return load_checkpoint(checkpoint, task, **settings)


def check_headless_settings(checkpoint: Checkpoint, task: str | None) -> None:
    """Refuses the unsupported settings of `checkpoint` early, if `task` has no head to look for."""
    task = task or serialization.get_stored_task_name(checkpoint)
    has_head = checkpoint.architecture.endswith(("Classification", "Answering", "Choice"))
    task_class = HEADLESS_TASK if task is None and not has_head else TASKS.get(str(task))
    if task_class and not task_class.head_name:
        task_class.read_settings(checkpoint)


def load_checkpoint(checkpoint: Checkpoint, task: str | None, **settings: Any) -> Task:
    """Does what `load` does, for a `checkpoint` in memory."""
    task_class = get_task_class(checkpoint, task)
    if not task_class.has_head(checkpoint):
        raise InputError(
            f"{checkpoint.name} has no trained head for {task_class.task_name}: fine-tune it "
            "first, or choose another `task`."
        )
    return task_class.from_checkpoint(checkpoint, **settings)
