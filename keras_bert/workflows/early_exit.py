"""`finetune --early_exit`: adds exit heads to a fine-tuned classifier, and stores them."""

from __future__ import annotations

import logging
from typing import Any

from keras_bert import tasks
from keras_bert.checkpoints import huggingface
from keras_bert.compression.early_exit.fitting import add_exit_heads
from keras_bert.data.config import DataConfig
from keras_bert.data.labels import REGRESSION
from keras_bert.inference.exit_threshold import EXIT_THRESHOLD
from keras_bert.tasks.classification import class_targets
from keras_bert.tasks.classification.reader import LabeledTextReader
from keras_bert.tasks.classification.task import Classifier
from keras_bert.training.config import TrainingConfig
from keras_bert.utils import files
from keras_bert.utils.errors import InputError
from keras_bert.workflows import finetune_data, model_loading
from keras_bert.workflows.finetune_config import FinetuningConfig
from keras_bert.workflows.model_config import TaskConfig

logger = logging.getLogger(__name__)


def check_task_supported(task: tasks.Task) -> None:
    """Raises `InputError` unless exit heads can measure the confidence of `task`."""
    _check_task_class(type(task))
    if task.get_settings()["problem_type"] == REGRESSION:
        raise InputError("`early_exit` does not apply to a regression, which has no confidence.")
    if task.encoder.config.num_hidden_layers < 2:
        raise InputError("`early_exit` requires a model with at least two layers.")


def load_finetuned_model(
    task_config: TaskConfig, config: FinetuningConfig, data_config: DataConfig
) -> Classifier | None:
    """Returns `task_config.model` if it is a trained classifier with the labels of `train_file`."""
    if not config.train_file:
        raise InputError("`train_file` is required.")
    checkpoint = model_loading.read_checkpoint(task_config)
    task_class = tasks.get_task_class(checkpoint, task_config.task)
    _check_task_class(task_class)
    if not Classifier.has_head(checkpoint):
        return None
    arguments = model_loading.get_task_arguments(task_config, Classifier)
    task = Classifier.from_checkpoint(checkpoint, **arguments)
    reader = LabeledTextReader(data_config)
    if config.labelled is not False and reader.has_labels(config.train_file):
        examples = reader.read(config.train_file, config.problem_type)
        try:
            class_targets.encode_targets(task.metadata, examples)
        except InputError:
            return None
    return None if task.has_untrained_head() else task


def extend_finetuned_model(
    task: Classifier,
    config: FinetuningConfig,
    training_config: TrainingConfig,
    data_config: DataConfig,
    threshold: float | None,
) -> dict[str, Any]:
    """Writes `task` with exit heads to `output_dir`, and returns the result of `add_exit_heads`."""
    check_task_supported(task)
    for name, is_new in [
        ("problem_type", config.problem_type not in (None, task.problem_type)),
        ("labels", not set(data_config.load_label_names()) <= set(task.labels)),
    ]:
        if is_new:
            raise InputError(
                f"`{name}` cannot change a model that is already fine-tuned, of which `early_exit` "
                "fits only the exit heads: remove it."
            )
    logger.info(
        "The model is already fine-tuned, so `early_exit` keeps its weights and fits only the "
        "exit heads."
    )
    eval_fraction = config.eval_fraction
    if config.eval_file:
        eval_fraction = finetune_data.get_eval_fraction(config, labeled=False)
    directory, reader = training_config.get_output_directory(), LabeledTextReader(data_config)
    with files.lock_directory(directory):
        has_model = huggingface.contains_model(directory)
        if has_model:
            _check_same_model(directory, task)
        examples, eval_examples = reader.read_unlabeled(str(config.train_file)), []
        if config.eval_file and reader.has_labels(config.eval_file):
            eval_examples = reader.read(config.eval_file, task.problem_type, task.labels)
        elif config.eval_file:
            eval_examples = reader.read_unlabeled(config.eval_file)
        seed = training_config.random_seed
        metrics = add_exit_heads(task, examples, eval_examples, eval_fraction, seed, threshold)
        if has_model:
            huggingface.write_module(
                task.to_checkpoint(), directory, huggingface.EXIT_HEADS_DIRECTORY
            )
        else:
            task.save_pretrained(directory)
    return metrics


def extend_saved_model(directory: str, *arguments: Any) -> dict[str, Any]:
    """Calls `add_exit_heads(task, *arguments)` on the model in `directory`, and stores them."""
    with files.lock_directory(directory):
        task = Classifier.from_pretrained(directory)
        metrics = add_exit_heads(task, *arguments)
        huggingface.write_module(task.to_checkpoint(), directory, huggingface.EXIT_HEADS_DIRECTORY)
    return metrics


def _check_task_class(task_class: type[tasks.Task]) -> None:
    if not task_class.supports_early_exit:
        raise InputError(f"`early_exit` requires `task=classify`; received {task_class.task_name}.")


def _check_same_model(directory: str, task: Classifier) -> None:
    """Raises `InputError` unless `directory` serves texts as `task` does, apart from exits."""
    stored_task = Classifier.from_pretrained(directory)
    if stored_task.early_exit.compute_model_digest() != task.early_exit.compute_model_digest():
        raise InputError(f"{directory} holds another model: choose another `output_dir`.")
    stored, expected = (
        model.get_settings() | {"max_length": model.max_length, EXIT_THRESHOLD: None}
        for model in (stored_task, task)
    )
    if names := [name for name in stored | expected if stored.get(name) != expected.get(name)]:
        raise InputError(
            f"{directory} holds this model with other settings ({', '.join(names)}): choose "
            "another `output_dir`."
        )
