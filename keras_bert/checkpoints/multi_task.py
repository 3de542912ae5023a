"""Stores several tasks that share an encoder as one checkpoint, and extracts each again.

The directory is that of the bare encoder, so transformers opens it. A task's own weights have the
prefix `tasks.NAME.`, and `config.json` has those of its JSON files that differ from the encoder's.
"""

from __future__ import annotations

import copy
import dataclasses

import numpy as np

from keras_bert.checkpoints.checkpoint import Checkpoint

_CONFIG_KEY = "keras_bert_tasks"
_MODULE_SEPARATOR = "/"


def list_task_names(checkpoint: Checkpoint) -> list[str]:
    """Returns the task names in `checkpoint`, which has none unless it is multi-task."""
    return list(checkpoint.config.get(_CONFIG_KEY, ()))


def add_task(checkpoint: Checkpoint, name: str, task: Checkpoint) -> None:
    """Adds to the encoder's `checkpoint` all that differs in `task`, a task on that encoder."""
    for key, value in task.weights.items():
        # With a head, the encoder's keys have the family's prefix.
        shared = checkpoint.weights.get(key, checkpoint.weights.get(key.partition(".")[2]))
        if shared is None or not np.array_equal(shared, value):
            checkpoint.weights[f"tasks.{name}.{key}"] = value
    for module, weights in task.module_weights.items():
        for key, value in weights.items():
            checkpoint.weights[f"tasks.{name}.{module}{_MODULE_SEPARATOR}{key}"] = value
    checkpoint.config.setdefault(_CONFIG_KEY, {})[name] = {
        path: document
        for path, document in task.json_files.items()
        if document != checkpoint.json_files.get(path)
    }


def extract_task(checkpoint: Checkpoint, name: str) -> Checkpoint:
    """Returns the task `name` as an ordinary checkpoint, which shares the encoder's arrays."""
    weights = {key: x for key, x in checkpoint.weights.items() if not key.startswith("tasks.")}
    module_weights: dict[str, dict[str, np.ndarray]] = {}
    for key, value in checkpoint.weights.items():
        if key.startswith(prefix := f"tasks.{name}."):
            module, _, key = key.removeprefix(prefix).rpartition(_MODULE_SEPARATOR)
            (module_weights.setdefault(module, {}) if module else weights)[key] = value
    json_files = checkpoint.json_files | copy.deepcopy(checkpoint.config[_CONFIG_KEY][name])
    return dataclasses.replace(
        checkpoint, json_files=json_files, weights=weights, module_weights=module_weights
    )
