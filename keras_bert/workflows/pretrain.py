"""Pretrains a model on a corpus, from scratch or from a checkpoint."""

import dataclasses
import logging
import math
import os
from typing import Any

import tensorflow as tf

from keras_bert.checkpoints import Checkpoint
from keras_bert.data import field_support, streams
from keras_bert.data.config import DataConfig, FileFormat
from keras_bert.data.pretraining import loading, prepared_corpus
from keras_bert.data.pretraining.config import PretrainingDataConfig
from keras_bert.data.pretraining.tfrecord_dataset import (
    TFRecordPretrainingDataset,
    is_tfrecord_file,
)
from keras_bert.models import conversion
from keras_bert.tasks.masked_lm.objective import (
    EVALUATION_SEED,
    PretrainingEvaluator,
    create_pretraining_objective,
)
from keras_bert.tasks.masked_lm.pretrainer import Pretrainer
from keras_bert.training import distribution, resumable_run
from keras_bert.training.checkpoint_manager import ModelWriter
from keras_bert.training.config import TrainingConfig
from keras_bert.training.schedules import LinearSchedule
from keras_bert.utils.config_fields import build_configs, select_specified
from keras_bert.workflows import argument_rules, model_card
from keras_bert.workflows.pretrain_config import (
    CONFIG_CLASSES,
    DEFAULT_TRAIN_STEPS,
    MAX_DEFAULT_WARMUP_STEPS,
    PretrainingArguments,
)
from keras_bert.workflows.pretrain_models import create_models

logger = logging.getLogger(__name__)


def pretrain(**arguments: Any) -> dict[str, Any]:
    """Pretrains a model and writes it to `output_dir`, resuming the run there if there is one.

    Args:
        **arguments: The flags of `keras-bert pretrain`, by name. `input_file` and `output_dir`
            are required, with `model` to continue from or `model_size` to start from scratch.

    Returns:
        The last line of `metrics.jsonl`.

    Example:
        ```python
        keras_bert.pretrain(input_file="corpus", model_size="tiny", output_dir="tiny")
        ```
    """
    configs = PretrainingArguments(*build_configs(arguments, *CONFIG_CLASSES))
    config, training_config = configs.pretraining, configs.training
    output_directory = training_config.get_output_directory()
    text_paths = [x for x in (config.input_file, config.eval_file) if x and is_raw_text(x)]
    specified = select_specified(arguments, *CONFIG_CLASSES)
    context = argument_rules.Context(specified, has_raw_text=bool(text_paths))
    argument_rules.check_arguments(argument_rules.PRETRAIN_RULES, context)
    field_support.check_fields_apply(configs.data, text_paths, FileFormat.TEXT)
    strategy = distribution.create_strategy(training_config)
    shard_count = distribution.count_shards(training_config, strategy)
    manifest = {}
    if prepared_corpus.is_prepared_corpus(config.input_file):
        manifest = prepared_corpus.read_manifest(config.input_file)
    with distribution.create_model_scope(strategy, training_config):
        model, teacher = create_models(configs, manifest)

    row_config = model.resolve_data_config(configs.rows, manifest.get("max_seq_length"))
    dataset = _load_rows(config.input_file, model, row_config, training_config.random_seed, configs)
    schedule = _create_schedule(configs, model, dataset.rows_per_epoch)
    evaluation = {}
    if config.eval_file:
        held_out = _load_rows(config.eval_file, model, row_config, EVALUATION_SEED, configs)
        evaluation = _configure_evaluation(configs, model, held_out, schedule, strategy)
    batch_size = training_config.train_batch_size
    logger.info(
        f"{model.count_params():,} parameters, {dataset.rows_per_epoch:,} rows of "
        f"{dataset.row_length} tokens, {schedule.num_train_steps:,} steps "
        f"({schedule.num_train_steps * batch_size / dataset.rows_per_epoch:,.1f} epochs), "
        f"learning rate {schedule.learning_rate:g}."
    )
    writes_card = model_card.can_write_model_card(output_directory)

    def snapshot_model(metrics: dict[str, Any]) -> ModelWriter:
        sections = {
            "Data": {
                "input_file": os.path.basename(config.input_file.rstrip("/")),
                "rows in an epoch": dataset.rows_per_epoch,
            },
            "Settings": schedule.get_resume_config()
            | training_config.get_resume_config()
            | dataclasses.asdict(row_config)
            | {"teacher": configs.distillation.teacher},
            "Scores": metrics,
        }
        base_name = configs.checkpoint.model or configs.distillation.teacher
        card = model_card.format_model_card(
            model, None if configs.is_from_scratch else base_name, sections
        )
        return model_card.create_model_writer(model.to_checkpoint(), card if writes_card else None)

    teacher_weight = configs.distillation.teacher_weight
    return resumable_run.train(
        create_pretraining_objective(
            model, dataset, batch_size, shard_count, teacher, teacher_weight
        ),
        training_config,
        strategy,
        schedule,
        snapshot_model=snapshot_model,
        resume_config=dataclasses.asdict(row_config)
        | dataclasses.asdict(configs.distillation)
        | {name: getattr(config, name) for name in ("model_size", "model_type")}
        | {name: getattr(configs.checkpoint, name) for name in ("model", "bert_config_file")}
        | {"revision": configs.checkpoint.revision, "input_file": _describe_data(dataset)},
        **evaluation,
    )


def evaluate_masked_lm(
    checkpoint: Checkpoint,
    eval_file: str,
    data_config: DataConfig,
    max_seq_length: int | None = None,
    language: str = "en",
) -> dict[str, Any]:
    """Returns the metrics that `pretrain` reports for `eval_file`, over one whole epoch.

    Args:
        checkpoint: A model with a masked language head, and optionally a sentence head.
        eval_file: Raw text, a prepared corpus or TFRecord files.
        data_config: How to read raw text.
        max_seq_length: The row length, or None for the default.
        language: The language code that selects the rules for splitting sentences.
    """
    field_support.check_fields_apply(data_config, [eval_file], FileFormat.TEXT)
    has_sentence_head = conversion.has_layer(checkpoint, "next_sentence")
    model = Pretrainer.from_checkpoint(checkpoint, sentence_head=has_sentence_head)
    row_config = model.resolve_data_config(PretrainingDataConfig(max_seq_length))
    dataset = loading.load_dataset(
        eval_file, model.tokenizer, row_config, EVALUATION_SEED, data_config, language
    )
    strategy = tf.distribute.get_strategy()
    return PretrainingEvaluator(model, dataset, TrainingConfig(), strategy).compute_metrics()


def is_raw_text(path: str) -> bool:
    """Returns whether the corpus `path` is neither a prepared corpus nor TFRecord files."""
    if prepared_corpus.is_prepared_corpus(path):
        return False
    return not is_tfrecord_file(streams.find_files(path)[0])


def _load_rows(
    path: str,
    model: Pretrainer,
    row_config: PretrainingDataConfig,
    seed: int,
    configs: PretrainingArguments,
) -> loading.Dataset:
    language = configs.pretraining.language
    dataset = loading.load_dataset(path, model.tokenizer, row_config, seed, configs.data, language)
    if isinstance(dataset, TFRecordPretrainingDataset):
        dataset.check_config(configs.rows, model.encoder.config.max_length)
    return dataset


def _create_schedule(
    configs: PretrainingArguments, model: Pretrainer, rows_per_epoch: int
) -> LinearSchedule:
    config, learning_rate = configs.pretraining, configs.training.learning_rate
    step_count = config.num_train_steps or DEFAULT_TRAIN_STEPS
    if config.num_train_epochs:
        row_count = config.num_train_epochs * rows_per_epoch
        step_count = math.ceil(row_count / configs.training.train_batch_size)
    warmup_steps = config.num_warmup_steps
    if warmup_steps is None:
        warmup_steps = min(step_count // 10, MAX_DEFAULT_WARMUP_STEPS)
    if learning_rate is None:
        learning_rate = model.compute_default_learning_rate()
    return LinearSchedule(learning_rate, step_count, warmup_steps)


def _configure_evaluation(
    configs: PretrainingArguments,
    model: Pretrainer,
    dataset: loading.Dataset,
    schedule: LinearSchedule,
    strategy: tf.distribute.Strategy,
) -> dict[str, Any]:
    """Returns the arguments with which `resumable_run.train` evaluates `dataset`."""
    batch_size, max_steps = configs.pretraining.eval_batch_size, configs.pretraining.max_eval_steps
    evaluator = PretrainingEvaluator(
        model, dataset, configs.training, strategy, batch_size, max_steps
    )
    last_step = schedule.num_train_steps
    return {
        "evaluate": lambda *_: resumable_run.Evaluation(evaluator.compute_metrics()),
        "evaluation_steps": {
            *range(0, last_step, configs.training.save_checkpoints_steps),
            last_step,
        },
        "evaluation_digest": f"{batch_size * max_steps} rows of {_describe_data(dataset)}",
    }


def _describe_data(dataset: loading.Dataset) -> str:
    return f"data with the digest {dataset.fingerprint[:12]}"
