"""Loads and saves a task, as a model directory or as a `.keras` file."""

from __future__ import annotations

import contextlib
import json
import operator
import os
import zipfile
from collections.abc import Callable
from typing import Any

import h5py
import keras
import numpy as np

from keras_bert.checkpoints import Checkpoint, multi_task
from keras_bert.models import conversion, pooler_scaling
from keras_bert.tasks import label_names
from keras_bert.tasks.base import TaskDefinition
from keras_bert.tokenizers.loading import build_tokenizer
from keras_bert.utils.errors import InputError
from keras_bert.utils.format_versions import FORMAT_VERSIONS, check_format_version
from keras_bert.utils.paths import gfile

_CONFIG_KEY = "keras_bert"
_FIRST_LORA_KERNEL = (
    "encoder/layer_stack/blocks/transformer_block/attention/query_key_value/lora/vars/0"
)


def read_checkpoint(
    name: str | os.PathLike[str], task: str | None = None, **kwargs: Any
) -> Checkpoint:
    """Reads a model or, of a multi-task model that has one named `task`, only that task.

    `kwargs` are those of `conversion.read_checkpoint`.
    """
    checkpoint = conversion.read_checkpoint(name, **kwargs)
    if task in multi_task.list_task_names(checkpoint):
        checkpoint = multi_task.extract_task(checkpoint, str(task))
        checkpoint.config[_CONFIG_KEY]["name"] = task
    return checkpoint


def resolve_task_name(checkpoint: Checkpoint, task: str | None) -> str | None:
    """Returns `task`, or the stored task if `task` is None or its name in a multi-task model."""
    if task in (None, checkpoint.config.get(_CONFIG_KEY, {}).get("name")):
        return get_stored_task_name(checkpoint)
    return task


def get_stored_task_name(checkpoint: Checkpoint) -> str | None:
    """Returns the task that saved `checkpoint`, or None if another library saved it."""
    stored = checkpoint.config.get(_CONFIG_KEY, {})
    check_format_version("model_directory", stored.get("format_version", 1), checkpoint.name)
    return stored.get("task")


def read_stored_settings(
    task_class: type[TaskDefinition], checkpoint: Checkpoint
) -> dict[str, Any]:
    """Returns all the constructor arguments that `checkpoint` has for `task_class`."""
    settings = task_class.read_settings(checkpoint) if task_class.has_head(checkpoint) else {}
    if get_stored_task_name(checkpoint) == task_class.task_name:
        settings |= checkpoint.config[_CONFIG_KEY]["settings"]
    return settings


def restore_task[TaskT: TaskDefinition](
    task_class: type[TaskT],
    checkpoint: Checkpoint,
    dropout: float | None,
    dtype: Any,
    settings: dict[str, Any],
) -> TaskT:
    """Implements `task_class.from_checkpoint`, which documents the arguments."""
    keep_head, stored = (
        task_class.has_head(checkpoint),
        read_stored_settings(task_class, checkpoint),
    )
    stored_labels, matches = stored.get("labels", []), None
    if keep_head and "labels" in settings:
        labels = label_names.validate_labels(settings["labels"])
        matches = label_names.match_outputs(checkpoint, stored_labels, labels)
        # One of several outputs is another problem type, which needs training.
        keep_head = len(matches) == len(labels) >= min(len(stored_labels), 2)
        if not keep_head:
            stored = {
                name: stored[name] for name in stored.keys() & set(task_class.stored_settings)
            }

    encoder = settings.pop("encoder", None)
    if encoder is None:
        encoder = conversion.build_task_encoder(checkpoint, task_class.needs_pooler, dropout, dtype)
    task = task_class(build_tokenizer(checkpoint), encoder, **stored | settings)
    task.set_learned_settings({k: v for k, v in stored.items() if k not in settings})
    if matches and (not keep_head or list(matches.values()) != [*range(len(stored_labels))]):
        _restore_outputs(checkpoint, task, len(stored_labels), matches)
    elif task.head is not None:
        conversion.restore_head(checkpoint, task.head, keep_output=keep_head)
    if not keep_head:
        task.untrained_head = task.compute_head_digest()
        if task_class.needs_pooler and _has_unused_pooler(checkpoint):
            pooler_scaling.rescale_small_pooler(encoder)
    elif (
        task_class.needs_pooler
        and encoder.pooler
        and not conversion.has_layer(checkpoint, "pooler")
    ):
        conversion.restore_weights(checkpoint, encoder.pooler)  # Names the missing weight.
    return task


def create_checkpoint(task: TaskDefinition) -> Checkpoint:
    """Returns a copy of the weights and settings of `task`, as transformers stores them."""
    checkpoint = conversion.create_checkpoint(
        task.tokenizer, task.encoder, task.get_heads(), task.architecture
    )
    checkpoint.json_files["tokenizer_config.json"]["model_max_length"] = task.max_length
    settings = {name: getattr(task, name) for name in task.stored_settings}
    if task.has_untrained_head():
        settings["untrained_head"] = task.untrained_head
    checkpoint.config[_CONFIG_KEY] = {
        "format_version": FORMAT_VERSIONS["model_directory"],
        "task": task.task_name,
        "settings": settings,
    }
    task.write_settings(checkpoint)
    return checkpoint


def create_keras_config(task: TaskDefinition) -> dict[str, Any]:
    """Returns the Keras config of `task`, which includes the vocabulary."""
    return {
        "name": task.name,
        "trainable": task.trainable,
        "frozen_weights": [i for i, weight in enumerate(task.weights) if not weight.trainable],
        "format_version": FORMAT_VERSIONS["keras_file"],
        "tokenizer": keras.saving.serialize_keras_object(task.tokenizer),
        "encoder": keras.saving.serialize_keras_object(task.encoder),
        "max_length": task.max_length,
        "untrained_head": task.untrained_head,
        **task.get_settings(),
    }


def restore_keras_config[TaskT: TaskDefinition](
    create_task: Callable[..., TaskT], config: dict[str, Any]
) -> TaskT:
    """Calls `create_task` with the arguments in `config`, a result of `create_keras_config`."""
    config = dict(config)
    check_format_version("keras_file", config.pop("format_version"), "This model")
    for name in ("tokenizer", "encoder"):
        config[name] = keras.saving.deserialize_keras_object(config[name])
    is_trainable = config.pop("trainable", True)
    frozen_indices = set(config.pop("frozen_weights", ()))
    task = create_task(**config)
    for index, weight in enumerate(task.weights):  # Keras does not store a head's `trainable`.
        weight.trainable = weight.trainable and index not in frozen_indices
    if not is_trainable:
        task.trainable = False  # Unlike the constructor, the setter freezes sublayers.
    return task


def encode_learned_state(task: TaskDefinition, outputs: dict[str, Any]) -> np.ndarray:
    """Returns what a weights file stores of `task` besides variables, with its `outputs`."""
    settings = {name: getattr(task, name) for name in task.learned_settings}
    state = {"outputs": outputs, "settings": settings, "untrained_head": task.untrained_head}
    return np.frombuffer(json.dumps(state).encode(), np.uint8)


def restore_learned_state(task: TaskDefinition, outputs: dict[str, Any], data: np.ndarray) -> None:
    """Applies `data`, the result of `encode_learned_state`, if it has the same `outputs`."""
    state = json.loads(data.tobytes())
    for name, value in outputs.items():
        stored_value = state["outputs"].get(name, value)
        is_same = label_names.are_same_labels if name == "labels" else operator.eq
        if not is_same(stored_value, value):
            raise InputError(
                f"The weights were saved with `{name}` {stored_value!r}, but this model has "
                f"{value!r}: create it with the same `{name}`."
            )
    task.set_learned_settings(state["settings"])
    task.untrained_head = state["untrained_head"]


def find_lora_rank(path: str) -> int | None:
    """Returns the rank of the adapters in the weights or `.keras` file `path`, if it has any.

    Release 0.2.0 did not store the rank, and Keras skips the weights of layers that do not exist.
    """
    if not (path.endswith((".weights.h5", ".keras")) and gfile.exists(path)):
        return None
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(gfile.GFile(path, "rb"))
        if path.endswith(".keras"):
            file = stack.enter_context(zipfile.ZipFile(file)).open("model.weights.h5")
        kernel = stack.enter_context(h5py.File(file)).get(_FIRST_LORA_KERNEL)
        return None if kernel is None else kernel.shape[1] // 2  # For queries and for values.


def _restore_outputs(
    checkpoint: Checkpoint, task: TaskDefinition, stored_count: int, matches: dict[int, int]
) -> None:
    """Restores the outputs of `task.head` that `matches` maps to the `stored_count` stored ones."""
    head, stored_head = task.head, task.head
    if stored_count != len(task.labels):
        stored_head = task.encoder.create_head(
            str(task.head_name), stored_count, head.kernel.shape[0]
        )
    initial_values = head.get_weights()
    conversion.restore_head(checkpoint, stored_head, keep_output=True)
    rows = zip(head.weights, initial_values, stored_head.get_weights(), strict=True)
    for weight, value, stored_value in rows:
        if weight is head.kernel or weight is head.bias:
            value[..., list(matches)] = stored_value[..., list(matches.values())]
        else:  # The transform that all outputs share.
            value = stored_value
        weight.assign(value)


def _has_unused_pooler(checkpoint: Checkpoint) -> bool:
    """Returns whether `checkpoint` has a pooler, and no head that reads it."""
    has_head = any(conversion.has_layer(checkpoint, n) for n in ("classifier", "multiple_choice"))
    is_used = has_head or bool(multi_task.list_task_names(checkpoint))
    return conversion.has_layer(checkpoint, "pooler") and not is_used
