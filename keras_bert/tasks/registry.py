"""Maps task names to classes, and opens a checkpoint as a task."""

from __future__ import annotations

import functools
import os
from typing import Any

from keras_bert.checkpoints import Checkpoint, multi_task
from keras_bert.tasks import serialization
from keras_bert.tasks.answering.task import Answerer
from keras_bert.tasks.base import Task
from keras_bert.tasks.classification.next_sentence import NextSentence
from keras_bert.tasks.classification.task import Classifier
from keras_bert.tasks.embedding.task import Embedder
from keras_bert.tasks.masked_lm.task import MaskFiller
from keras_bert.tasks.multi_task import MultiTask
from keras_bert.tasks.multiple_choice.task import MultipleChoice
from keras_bert.tasks.span_classification.task import SpanClassifier
from keras_bert.tasks.tagging.task import Tagger
from keras_bert.utils.errors import InputError

TASKS: dict[str, type[Task]] = serialization.TASKS


def register_task(task_class: type[Task]) -> type[Task]:
    """Makes `task_class` available under its `task_name`, and returns it."""
    TASKS[task_class.task_name] = task_class
    return task_class


# A checkpoint that stores no task gets the first one whose head it has.
register_task(Answerer)
register_task(Tagger)
register_task(MultipleChoice)
register_task(SpanClassifier)
register_task(Classifier)
register_task(MaskFiller)
register_task(NextSentence)
register_task(Embedder)
register_task(MultiTask)


def get_task_class(checkpoint: Checkpoint, task: str | None = None) -> type[Task]:
    """Returns the class registered as `task` or, if that is None, the checkpoint's own task."""
    task = serialization.resolve_task_name(checkpoint, task)
    if task is not None:
        if task not in TASKS:
            names = multi_task.list_task_names(checkpoint) or sorted(TASKS)
            raise InputError(f"There is no task {task!r}: choose from {', '.join(names)}.")
        return TASKS[task]
    # A sentence-transformers model may still have the heads that it was pretrained with.
    ignored = (MaskFiller, NextSentence) if "modules.json" in checkpoint.json_files else ()
    for task_class in TASKS.values():
        if task_class.head_name and task_class not in ignored and task_class.has_head(checkpoint):
            return task_class
    return Embedder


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
    validate = functools.partial(check_embedder_settings, task=task)
    checkpoint = serialization.read_checkpoint(name, task, revision=revision, validate=validate)
    return load_checkpoint(checkpoint, task, **settings)


def check_embedder_settings(checkpoint: Checkpoint, task: str | None) -> None:
    """Refuses unsupported sentence-transformers settings if they apply. This needs no weights."""
    task = task or serialization.get_stored_task_name(checkpoint)
    has_head = checkpoint.architecture.endswith(("Classification", "Answering", "Choice"))
    if task == Embedder.task_name or (task is None and not has_head):
        Embedder.read_settings(checkpoint)


def load_checkpoint(checkpoint: Checkpoint, task: str | None, **settings: Any) -> Task:
    """Does what `load` does, for a checkpoint in memory."""
    task_class = get_task_class(checkpoint, task)
    if not task_class.has_head(checkpoint):
        raise InputError(
            f"{checkpoint.name} has no trained head for {task_class.task_name}: fine-tune it "
            "first, or choose another `task`."
        )
    return task_class.from_checkpoint(checkpoint, **settings)
