"""Prepares the model, data and schedule of a fine-tuning run."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_bert import tasks
from keras_bert.checkpoints import Checkpoint
from keras_bert.compression import distillation
from keras_bert.data import field_support
from keras_bert.data.config import DataConfig
from keras_bert.inference.exit_threshold import EXIT_THRESHOLD
from keras_bert.models.encoder import Encoder
from keras_bert.tasks import Task, defaults, serialization, training_data
from keras_bert.training import distribution, trainer_state
from keras_bert.training.config import TrainingConfig
from keras_bert.training.objective import Objective
from keras_bert.training.schedules import LinearSchedule
from keras_bert.utils.errors import InputError
from keras_bert.workflows import argument_rules, finetune_data, model_loading
from keras_bert.workflows.finetune_config import FinetuningConfig
from keras_bert.workflows.finetune_evaluation import Validator
from keras_bert.workflows.model_config import DistillationConfig, TaskConfig

# The fields of `FinetuningConfig` that a resumed run must share. Digests stand for the files.
RESUME_FIELDS = (
    *("num_train_epochs", "warmup_proportion", "freeze_layers", "lora_rank", "class_weight"),
    *("early_stopping_patience", "keep_best", "eval_fraction"),
)


class FinetuningRun:
    """The model, data and schedule of one run. The constructor does all but the training.

    Args:
        task_config, config, training_config, data_config, distillation_config: The arguments.
        strategy: The devices. By default, those that `training_config` names.
        encoder: An encoder to share with other runs, instead of the checkpoint's.
        stored_config: The stored `get_resume_config()` of the run being resumed; empty for a new
            run. By default, it is read from `output_dir`.
        specified: The arguments that the user specified. One without an effect is refused.
        shared_names: The names in `specified` that need only take effect in another run.

    Attributes:
        task: The task to train.
        examples, eval_examples: The training and the validation examples.
        summary: Counts of the examples.
        reader, target_report: The reader of the files, and the round trip of their labels.
        ineffective: An error message for each of `shared_names` that has no effect on this run.
        sampler, schedule: The batch and the learning rate of each step.
        validator: Scores the validation examples. None if there are none.
    """

    def __init__(
        self,
        task_config: TaskConfig,
        config: FinetuningConfig,
        training_config: TrainingConfig,
        data_config: DataConfig,
        distillation_config: DistillationConfig,
        *,
        strategy: tf.distribute.Strategy | None = None,
        encoder: Encoder | None = None,
        stored_config: dict[str, Any] | None = None,
        specified: Mapping[str, Any] | None = None,
        shared_names: Collection[str] = (),
    ) -> None:
        self._task_config, self.config = task_config, config
        self.training_config, self.distillation_config = training_config, distillation_config
        if not config.train_file:
            raise InputError("`train_file` is required.")
        if stored_config is None:
            state = trainer_state.read_state(training_config.get_output_directory())
            stored_config = state.resume_config if state and state.step else {}
        self._stored_config = stored_config
        self.strategy = strategy or distribution.create_strategy(training_config)
        distribution.count_shards(training_config, self.strategy)  # Fails before any reading.

        teacher = model_loading.read_teacher_checkpoint(distillation_config, task_config)
        student = model_loading.read_student_checkpoint(distillation_config, task_config, teacher)
        self.base_name = student.name
        task_class = tasks.get_task_class(teacher or student, task_config.task)
        is_legacy_run = not stored_config.get("checks_targets", not stored_config)
        self.reader = reader = finetune_data.create_reader(task_class, data_config, is_legacy_run)
        self._labeled = teacher is None or (
            reader.has_labels(config.train_file) if config.labelled is None else config.labelled
        )
        context = argument_rules.Context(specified or {}, task_class, self._labeled)
        self._check_arguments(context, shared_names)
        default_format = reader.default_format if self._labeled else None
        field_support.check_fields_apply(
            data_config, [config.train_file, config.eval_file], default_format
        )
        eval_fraction = finetune_data.get_eval_fraction(config, self._labeled)
        if self._labeled:
            examples = reader.read(config.train_file, config.problem_type)
        else:
            examples = reader.read_unlabeled(config.train_file)
        with distribution.create_model_scope(self.strategy, training_config):
            self._create_models(task_class, student, teacher, examples, data_config, encoder)

        task, seed, eval_examples = self.task, training_config.random_seed, []
        problem_type = task.get_settings().get("problem_type")
        if config.eval_file:
            eval_examples = reader.read(config.eval_file, problem_type, list(task.labels))
        elif eval_fraction:
            examples, eval_examples = finetune_data.split_examples(
                examples, eval_fraction, seed, problem_type
            )
        context = dataclasses.replace(context, metadata=task.metadata, examples=examples)
        if not reader.is_legacy_run:
            self._check_arguments(context, shared_names)
        # A run of format version 1 trained on unscaled targets, and must continue on them.
        self._adapts = stored_config.get("adapts_to_examples", not stored_config)
        task.is_legacy_run = reader.is_legacy_run
        dataset, self.sampler, self._loss, self.target_report = training_data.prepare_training_data(
            task,
            examples,
            training_config,
            self.strategy,
            labeled=self._labeled,
            teacher=self._teacher,
            adapts=self._adapts,
            class_weight=config.class_weight,
            max_mismatch_rate=config.max_mismatch_rate,
        )
        task.untrained_head = None  # A first step at a learning rate of 0 is evaluated too.
        self._digest = dataset.compute_digest()
        self.summary = finetune_data.summarize_data(
            task, examples, dataset, len(eval_examples), self._labeled
        )
        self.steps_per_epoch = self.sampler.steps_per_epoch
        self.schedule = self._create_schedule()
        self._tunes_settings = task.tuned_settings.keys().isdisjoint(self._task_arguments)
        self.validator = self.create_validator(eval_examples) if eval_examples else None
        self.examples, self.eval_examples = examples, eval_examples

    def create_objective(self) -> Objective:
        """Returns the weights, batches and loss to train."""
        loss = self._loss
        if self._teacher is not None:
            weight = self.distillation_config.teacher_weight if self._labeled else 1.0
            loss = distillation.DistillationLoss(loss, self._teacher, weight)
        variables = get_trainable_weights(self.task, self.config.freeze_layers)
        return training_data.create_objective(self.task, self.sampler, loss, variables)

    @contextlib.contextmanager
    def use_tuned_settings(self, metrics: dict[str, Any]) -> Iterator[None]:
        """Gives the task the settings that are tuned in `metrics`, such as a threshold."""
        previous = {name: getattr(self.task, name) for name in self.task.tuned_settings}
        for name, metric_name in self.task.tuned_settings.items():
            if self._tunes_settings and metric_name in metrics:
                setattr(self.task, name, metrics[metric_name])
        try:
            yield
        finally:  # A lasting change would make the next validation trace the task again.
            for name, value in previous.items():
                setattr(self.task, name, value)

    def create_validator(self, examples: Sequence[Any]) -> Validator:
        """Returns a validator that scores the task on labeled `examples`."""
        settings = (self.config, self.training_config, self.strategy, self._tunes_settings)
        return Validator(self.task, examples, *settings)

    def get_resume_config(self) -> dict[str, Any]:
        """Returns the settings that a resumed run must share, by flag name."""
        return {
            "train_file": self._digest,
            "task_name": self.task.task_name,
            "adapts_to_examples": self._adapts,
            "checks_targets": not self.task.is_legacy_run,
            **self.task.get_settings(),
            **{k: getattr(self._task_config, k) for k in ("model", "revision", "max_seq_length")},
            **{name: getattr(self.config, name) for name in RESUME_FIELDS},
            **dataclasses.asdict(self.distillation_config),
        }

    def _check_arguments(
        self, context: argument_rules.Context, shared_names: Collection[str]
    ) -> None:
        self.ineffective = argument_rules.find_ineffective(argument_rules.FINETUNE_RULES, context)
        for name, message in self.ineffective.items():
            if name not in shared_names:
                raise InputError(message)

    def _create_models(
        self,
        task_class: type[Task],
        student: Checkpoint,
        teacher: Checkpoint | None,
        examples: Sequence[Any],
        data_config: DataConfig,
        encoder: Encoder | None,
    ) -> None:
        self._task_arguments = model_loading.get_task_arguments(self._task_config, task_class)
        arguments = self._task_arguments | ({} if encoder is None else {"encoder": encoder})
        self._teacher = tasks.load_checkpoint(teacher, task_class.task_name) if teacher else None
        if self._teacher is not None:
            settings = self._teacher.get_settings()
            settings.pop(EXIT_THRESHOLD, None)  # The student has no exit heads.
            expected = settings.get("problem_type")
            if expected and self.config.problem_type not in (None, expected):
                raise InputError(f"`problem_type` contradicts the `teacher`'s {expected}.")
        else:
            stored = serialization.read_stored_settings(task_class, student)
            labels = data_config.load_label_names()
            settings = task_class.infer_settings(examples, stored, self.config.problem_type, labels)
        dropout = self.training_config.dropout
        self.task = task_class.from_checkpoint(student, dropout=dropout, **settings | arguments)
        if self._teacher is not None:
            distillation.check_same_vocabulary(self.task, self._teacher)
        layer_count = len(self.task.encoder.layer_stack.blocks)
        if self.config.lora_rank and self.config.freeze_layers == layer_count:
            raise InputError("`lora_rank` has no effect if `freeze_layers` freezes every layer.")
        if self.config.lora_rank and not self.task.encoder.lora_rank:
            self.task.encoder.enable_lora(self.config.lora_rank)

    def _create_schedule(self) -> LinearSchedule:
        config, steps_per_epoch = self.config, self.sampler.steps_per_epoch
        # A resumed run keeps the defaults that it started with, whichever release chose them.
        stored = (
            self._stored_config if self._stored_config.get("train_file") == self._digest else {}
        )
        step_count = config.num_train_steps
        if step_count is None and config.num_train_epochs is None:
            epochs = defaults.get_default_epochs(self.task, steps_per_epoch)
            step_count = stored.get("num_train_steps", epochs * steps_per_epoch)
        elif step_count is None:
            step_count = math.ceil((config.num_train_epochs or 1) * steps_per_epoch)
        learning_rate = self.training_config.learning_rate
        if learning_rate is None:
            weights = get_trainable_weights(self.task, config.freeze_layers)
            learning_rate = defaults.get_default_learning_rate(self.task, step_count, weights)
            learning_rate = stored.get("learning_rate", learning_rate)
        return LinearSchedule(
            learning_rate, step_count, round(config.warmup_proportion * step_count)
        )


def get_trainable_weights(task: Task, freeze_layers: int | None) -> list[keras.Variable]:
    """Returns the trainable weights, less the embeddings and the first `freeze_layers` layers."""
    if freeze_layers is None:
        return task.trainable_weights
    blocks = task.encoder.layer_stack.blocks
    if freeze_layers > len(blocks):
        raise InputError(
            f"`freeze_layers` must be at most this model's {len(blocks)}; received {freeze_layers}."
        )
    layers: list[keras.Layer] = [task.encoder.embeddings, *blocks[:freeze_layers]]
    frozen = {id(weight) for layer in layers for weight in layer.weights}
    return [weight for weight in task.trainable_weights if id(weight) not in frozen]
