"""Scores a model or an export on a file."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from keras_bert import search, tasks
from keras_bert.data import field_support
from keras_bert.data.config import DataConfig
from keras_bert.inference.capabilities import FILL_MASK
from keras_bert.inference.model_metadata import Record
from keras_bert.inference.prediction import Model
from keras_bert.utils import files
from keras_bert.utils.config_fields import build_configs, select_specified
from keras_bert.utils.errors import InputError
from keras_bert.workflows import finetune_data, model_loading, pretrain, retrieval
from keras_bert.workflows.argument_rules import EVALUATE_RULES, Context, check_arguments
from keras_bert.workflows.evaluate_config import CONFIG_CLASSES, EvaluationConfig
from keras_bert.workflows.model_config import InferenceConfig


def evaluate(**arguments: Any) -> dict[str, Any]:
    """Scores a model on labeled examples, or a masked language model on plain text.

    Args:
        **arguments: The flags of `keras-bert evaluate`, by name. The main ones are `model` and
            `eval_file`. `model` may also be a task, a loaded export or a `serving.Client`.

    Returns:
        The task's metrics by name, and the number of `examples`.

    Raises:
        InputError: If an argument or a file is invalid.
    """
    is_loaded = not isinstance(arguments.get("model") or "", str | os.PathLike)
    model = arguments.pop("model") if is_loaded else None
    model_config, config, data_config, retrieval_config = build_configs(arguments, *CONFIG_CLASSES)
    if is_loaded and (fields := model_config.get_specified_fields()):
        raise InputError(f"`{next(iter(fields))}` cannot change a model that is already loaded.")
    specified = select_specified(arguments, *CONFIG_CLASSES)
    if retrieval_config.index_dir:
        check_arguments(EVALUATE_RULES, Context(specified))
        index, options = retrieval.open_index(retrieval_config, model_config, model)
        return search.evaluate_index(index, config.eval_file, config.split, **options)
    if config.predictions_file:
        files.check_output_file(config.predictions_file, **_get_output_options(config))
    if model is None:
        model = model_loading.open_model(model_config)
    if model.metadata.tasks:
        raise InputError(f"Choose the `task` to evaluate: {', '.join(model.metadata.tasks)}.")
    is_corpus = FILL_MASK in model.metadata.capabilities
    has_raw_text = not is_corpus or pretrain.is_raw_text(config.eval_file)
    context = Context(specified, tasks.TASKS.get(model.metadata.task), has_raw_text=has_raw_text)
    check_arguments(EVALUATE_RULES, context)
    if is_corpus:
        return _evaluate_masked_lm(model, model_config, config, data_config)
    return _evaluate_labeled_file(model, config, data_config, context)


def _evaluate_labeled_file(
    model: Model, config: EvaluationConfig, data_config: DataConfig, context: Context
) -> dict[str, Any]:
    metadata = model.metadata
    if metadata.task not in tasks.TASKS:
        raise InputError(f"A model of the task {metadata.task} has no metrics.")
    task_class = tasks.TASKS[metadata.task]
    reader = finetune_data.create_reader(task_class, data_config)
    field_support.check_fields_apply(data_config, [config.eval_file], reader.default_format)
    examples = reader.read(config.eval_file, metadata.settings.get("problem_type"), metadata.labels)
    check_arguments(
        EVALUATE_RULES, dataclasses.replace(context, metadata=metadata, examples=examples)
    )
    result = task_class.evaluate_examples(model, examples, config.language)
    metrics = {"examples": len(examples), **result.metrics}
    for name in ("per_label", "confusion_matrix"):
        if getattr(config, name):
            if getattr(result, name) is None:
                raise InputError(f"`{name}` does not apply to this model's outputs.")
            metrics[name] = getattr(result, name)
    if config.predictions_file:
        with files.open_output_file(config.predictions_file, **_get_output_options(config)) as file:
            for prediction in _add_ids(result.predictions, examples):
                file.write(json.dumps(prediction, ensure_ascii=False, default=str) + "\n")
    return metrics


def _add_ids(predictions: Iterable[Record], examples: Sequence[Any]) -> Iterator[Record]:
    """Yields `predictions`, which are in the order of `examples`, with the ids that those have."""
    for prediction, example in zip(predictions, examples, strict=False):
        has_id = getattr(example, "id", None) not in (None, "")
        is_same_row = prediction.get("line") == getattr(example, "line", None)
        yield {"id": example.id} | prediction if has_id and is_same_row else prediction


def _get_output_options(config: EvaluationConfig) -> dict[str, Any]:
    inputs = [config.eval_file]
    return {"content_type": "evaluation", "overwrite": config.overwrite, "input_paths": inputs}


def _evaluate_masked_lm(
    model: Model, model_config: InferenceConfig, config: EvaluationConfig, data_config: DataConfig
) -> dict[str, Any]:
    """Returns what `pretrain` reports for `config.eval_file`."""
    if not isinstance(model, tasks.Task):
        raise InputError("The masked loss needs the model itself in float32, not an export.")
    is_loaded = not model_config.model
    checkpoint = model.to_checkpoint() if is_loaded else model_loading.read_checkpoint(model_config)
    return pretrain.evaluate_masked_lm(
        checkpoint,
        config.eval_file,
        data_config,
        model_config.max_seq_length,
        config.language or "en",
    )
