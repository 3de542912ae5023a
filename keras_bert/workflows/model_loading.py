"""Opens the checkpoint, task or export that a config selects."""

from __future__ import annotations

import dataclasses
import functools
import io
import logging
import subprocess
import sys
from typing import Any

from keras_bert import checkpoints, export, tasks
from keras_bert.checkpoints import Checkpoint
from keras_bert.compression import distillation
from keras_bert.export import cache
from keras_bert.inference.exit_threshold import EXIT_THRESHOLD
from keras_bert.models import conversion
from keras_bert.runtimes import registry as runtime_registry
from keras_bert.runtimes.runtime_names import AUTO_RUNTIME
from keras_bert.tasks import loading, serialization
from keras_bert.tasks.embedding.task import Embedder
from keras_bert.tasks.flags import AllTaskSettings
from keras_bert.tokenizers.loading import build_tokenizer
from keras_bert.utils.errors import InputError
from keras_bert.workflows.model_config import (
    CheckpointConfig,
    DistillationConfig,
    InferenceConfig,
    TaskConfig,
)

logger = logging.getLogger(__name__)

_EXPORT_ERROR_PREFIX = "keras-bert export: "


def read_checkpoint(config: CheckpointConfig, weights: bool = True) -> Checkpoint:
    """Reads `config.model`, with or without its `weights`."""
    validate, task = None, None
    if isinstance(config, TaskConfig):
        task = config.task
        validate = functools.partial(loading.check_headless_settings, task=config.task)
    checkpoint = serialization.read_checkpoint(
        config.get_model_name(),
        task,
        weights=weights,
        config_file=config.bert_config_file,
        vocab_file=config.vocab_file,
        revision=config.revision,
        validate=validate,
    )
    if config.do_lower_case is not None:
        is_uncased = build_tokenizer(checkpoint).lower_case
        if config.do_lower_case != is_uncased:
            casing = "uncased" if is_uncased else "cased"
            raise InputError(
                f"`do_lower_case` contradicts {config.model}, which is {casing}: remove it."
            )
    return checkpoint


def get_task_arguments(config: TaskConfig, task_class: type[tasks.Task]) -> dict[str, Any]:
    """Returns the constructor arguments that `config` specifies, if `task_class` declares them."""
    settings_class, arguments = task_class.config_class, {}
    for name, value in config.get_specified_fields().items():
        if hasattr(settings_class, name):
            arguments[settings_class.argument_names.get(name, name)] = value
        elif hasattr(AllTaskSettings, name):
            raise InputError(f"`{name}` does not apply to the task {task_class.task_name}.")
    return arguments


def load_task(config: TaskConfig) -> tasks.Task:
    """Opens `config.model` as a trained task in float32."""
    checkpoint = read_checkpoint(config)
    task_class = tasks.get_task_class(checkpoint, config.task)
    arguments = get_task_arguments(config, task_class)
    return tasks.load_checkpoint(checkpoint, task_class.task_name, **arguments)


def load_backbone(config: CheckpointConfig, **settings: Any) -> tasks.Task:
    """Opens the tokenizer and encoder of any model, as an `Embedder` with `settings`."""
    checkpoint = read_checkpoint(config)
    return Embedder(build_tokenizer(checkpoint), conversion.build_encoder(checkpoint), **settings)


def open_model(config: InferenceConfig) -> tasks.Task | export.ExportedModel:
    """Opens an export if `config` names one or needs one, and otherwise a task."""
    name, task = config.get_model_name(), None
    if not export.is_export(name):
        if config.precision in (None, "float32") and not config.runtime:
            return load_task(config)
    elif config.task in export.describe(name).tasks:
        task, config = config.task, dataclasses.replace(config, task=None)
    directory = ensure_export(config)
    model = export.load(directory, config.runtime or AUTO_RUNTIME, config.exit_threshold)
    model.metadata = model.metadata.select_task(task)
    return model


def ensure_export(config: InferenceConfig) -> str:
    """Returns `config.model` if that is an export, or else an export of it in the cache.

    If the cache has none yet, a separate process creates it.
    """
    name, fields = config.get_model_name(), config.get_specified_fields()
    is_export = export.is_export(name)
    runtime = fields.pop("runtime", AUTO_RUNTIME)  # It is chosen when the export is loaded.
    if config.precision or not is_export:
        runtime_registry.list_runtimes_to_store(runtime, config.precision or "float32")
    # So is the threshold, but in reduced precision the check must see the one that is served.
    if is_export or config.precision in (None, "float32"):
        fields.pop(EXIT_THRESHOLD, None)
    if is_export:
        metadata = export.describe(name)
        stored = {"model": name, "task": metadata.task, "precision": metadata.precision}
        for field, value in fields.items():
            if value != stored.get(field):
                raise InputError(f"`{field}` was fixed when {name} was exported: export it again.")
        return name

    if commit := checkpoints.resolve_commit(name, config.revision):  # A branch can move.
        fields["revision"] = commit
    arguments = [f"--{field}={value}" for field, value in fields.items()]
    sources = [name, config.bert_config_file, config.vocab_file]
    directory = cache.get_cache_directory(sources, arguments)
    cache.ensure_export(directory, lambda: _run_export_command(name, directory, arguments))
    return directory


def _run_export_command(name: str, directory: str, arguments: list[str]) -> None:
    """Exports the model `name` to `directory` with the flags `arguments`, and raises its error.

    A separate process returns the memory that exporting needs to the operating system.
    """
    logger.info("Exporting %s to %s, once.", name, directory)
    command = [sys.executable, "-m", "keras_bert", "export", f"--output_dir={directory}"]
    message = None
    with subprocess.Popen(
        [*command, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        assert process.stderr
        # With `newline=""`, a progress bar's carriage returns end lines and stay as they are.
        for line in io.TextIOWrapper(process.stderr, errors="replace", newline=""):
            if line.startswith(_EXPORT_ERROR_PREFIX):
                message = line.removeprefix(_EXPORT_ERROR_PREFIX).strip()
            else:
                print(line, end="", file=sys.stderr, flush=True)
    if status := process.returncode:
        raise InputError(message or f"Exporting {name} failed with exit status {status}.")


def read_teacher_checkpoint(
    config: DistillationConfig, checkpoint_config: CheckpointConfig
) -> Checkpoint | None:
    """Returns the checkpoint of `config.teacher`, or None if there is no teacher."""
    if config.student_layers and (checkpoint_config.model or not config.teacher):
        raise InputError("`student_layers` needs a `teacher`, and replaces `model`.")
    return serialization.read_checkpoint(config.teacher) if config.teacher else None


def read_student_checkpoint(
    config: DistillationConfig,
    checkpoint_config: CheckpointConfig,
    teacher_checkpoint: Checkpoint | None,
) -> Checkpoint:
    """Returns `checkpoint_config.model`, or else some layers of `teacher_checkpoint`."""
    if teacher_checkpoint is None or checkpoint_config.model:
        return read_checkpoint(checkpoint_config)
    return distillation.create_student_checkpoint(teacher_checkpoint, config.student_layers)
