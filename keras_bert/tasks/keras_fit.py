"""Connects the data arguments of `fit` and `evaluate` to a `Trainer`."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import keras
import numpy as np

from keras_bert.data.packed_dataset import PackedBatchSampler, TokenizedDataset
from keras_bert.tasks import defaults, training_data
from keras_bert.tasks.base import TaskDefinition
from keras_bert.tasks.keras_inputs import check_counts
from keras_bert.tasks.losses import Loss
from keras_bert.training import distribution, keras_callbacks
from keras_bert.training.config import TrainingConfig
from keras_bert.training.objective import Objective, ObjectiveMixture, mix_objectives
from keras_bert.training.optimizers import BertOptimizer, create_optimizer
from keras_bert.training.schedules import LinearSchedule
from keras_bert.training.trainer import Trainer
from keras_bert.utils.errors import InputError

logger = logging.getLogger(__name__)

_DEFAULT_OPTIMIZER_NAME = "default_optimizer"
_RATE_CALLBACKS = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)


class EpochData(NamedTuple):
    """An objective, and the number of its steps that cover the data once."""

    objective: Objective
    step_count: int


@dataclasses.dataclass(frozen=True)
class FitData:
    """One task's examples in a call of `fit` or `evaluate`.

    Attributes:
        task, examples: The task and its examples.
        weights: The weight of each example, or None.
        targets: A `[examples, labels]` matrix that replaces their labels, or None.
        batch_size: The number of examples in a step, or None for the default.
        class_weight: The argument of `fit`.
    """

    task: TaskDefinition
    examples: Sequence[Any]
    weights: np.ndarray | None = None
    targets: np.ndarray | None = None
    batch_size: int | None = None
    class_weight: Any = None

    def split(self, fraction: float) -> tuple[Self, Self]:
        """Returns the first `fraction` of the examples, and the rest."""
        index = int(len(self.examples) * fraction)
        if not 0 < index < len(self.examples):
            raise InputError(f"{len(self.examples)} examples are too few for `validation_split`.")
        return self._select(slice(index)), self._select(slice(index, None))

    def prepare_training(self, config: TrainingConfig, max_mismatch_rate: float) -> EpochData:
        """Returns the objective to train, with the batches of `config`."""
        has_labels = self.targets is None
        data = training_data.prepare_training_data(
            self.task,
            self.examples,
            config,
            self.task.distribute_strategy,
            labeled=has_labels,
            adapts=has_labels,
            class_weight=self.class_weight,
            max_mismatch_rate=max_mismatch_rate,
            edit_dataset=self._edit_dataset,
        )
        if data.report.mismatch_count:
            logger.warning(data.report.describe())
        return self._create_epoch_data(data.sampler, data.loss)

    def prepare_evaluation(self, config: TrainingConfig) -> EpochData:
        """Returns the objective to evaluate, with the batches of `config`."""
        task, batch_size = self.task, config.train_batch_size
        shard_count = distribution.count_shards(config, task.distribute_strategy)
        dataset = self._edit_dataset(task.tokenize_examples(self.examples, self.targets is None))
        sampler = PackedBatchSampler(dataset, batch_size, shard_count, config.random_seed)
        return self._create_epoch_data(sampler, task.create_loss(dataset))

    def _create_epoch_data(self, sampler: PackedBatchSampler, loss: Loss) -> EpochData:
        objective = training_data.create_objective(self.task, sampler, loss)
        return EpochData(objective, sampler.steps_per_epoch)

    def _edit_dataset(self, dataset: TokenizedDataset) -> TokenizedDataset:
        """Gives each item of `dataset` the target and the weight of its example."""
        if self.targets is None and self.weights is None:
            return dataset
        is_aligned = not dataset.per_token and len(dataset.lengths) == len(self.examples)
        rows = slice(None) if is_aligned else self._find_example_indices()
        return dataclasses.replace(dataset, **self._select_arrays(rows))

    def _find_example_indices(self) -> np.ndarray:
        """Returns the example of each item, if some have several items."""
        raise InputError(f"`sample_weight` does not fit the targets of task {self.task.task_name}.")

    def _select(self, rows: slice) -> Self:
        return dataclasses.replace(self, examples=self.examples[rows], **self._select_arrays(rows))

    def _select_arrays(self, rows: slice | np.ndarray) -> dict[str, Any]:
        arrays = {"targets": self.targets, "weights": self.weights}
        return {name: array[rows] for name, array in arrays.items() if array is not None}


class Validation(NamedTuple):
    """The arguments of `fit` whose names start with `validation_`, besides the data."""

    split: float
    steps: int | None
    batch_size: int | None
    freq: int | Sequence[int]

    def check(self, has_data: bool) -> None:
        """Refuses invalid and unused arguments. `has_data` tells of a `validation_data`."""
        if not 0 <= self.split < 1:
            raise InputError(f"`validation_split` must be in [0, 1); received {self.split}.")
        check_counts(validation_steps=self.steps, validation_batch_size=self.batch_size)
        if has_data and self.split:
            raise InputError("Pass only one of `validation_split` and `validation_data`.")
        for name, default in [("steps", None), ("batch_size", None), ("freq", 1)]:
            if getattr(self, name) != default and not (has_data or self.split):
                raise InputError(
                    f"`validation_{name}` needs `validation_data` or `validation_split`."
                )

    def is_due(self, epoch_count: int) -> bool:
        """Returns whether to validate after `epoch_count` epochs."""
        return (
            epoch_count % self.freq == 0 if isinstance(self.freq, int) else epoch_count in self.freq
        )


def train(
    model: TaskDefinition,
    data: Sequence[FitData],
    held_out: Sequence[FitData],
    validation: Validation,
    config: TrainingConfig,
    epochs: range,
    steps_per_epoch: int | None,
    max_mismatch_rate: float,
    callbacks: Any,
    verbose: int | str,
) -> None:
    """Trains the compiled `model` on `data`, and validates it on any `held_out` data.

    `config` has the settings of the step. The other arguments are those of `Task.fit`.
    """
    if validation.split:
        data, held_out = zip(*(x.split(1 - validation.split) for x in data), strict=True)
    mixture, step_counts = create_mixture(model, data, config, max_mismatch_rate)
    steps_per_epoch = steps_per_epoch or sum(step_counts)
    callbacks = keras_callbacks.create_callback_list(
        model, callbacks, verbose, epochs.stop, steps_per_epoch
    )
    if held_out:
        sizes = {id(task_data.task): task_data.batch_size for task_data in data}
        # `validation_steps` count the batches of a validation dataset.
        keeps_size = validation.steps and not validation.split
        held_out = [
            dataclasses.replace(
                x,
                batch_size=validation.batch_size
                or (keeps_size and x.batch_size)
                or sizes.get(id(x.task)),
            )
            for x in held_out
        ]
        eval_config = dataclasses.replace(
            config, gradient_accumulation_steps=1, random_seed=TrainingConfig.random_seed
        )
        eval_mixture, counts = create_mixture(model, held_out, eval_config)
        count = min(validation.steps or sum(counts), sum(counts))
        evaluate = keras_callbacks.create_evaluator(
            model, callbacks, eval_mixture, eval_config, count
        )

    def validate(epoch: int) -> keras_callbacks.Logs:
        return evaluate() if held_out and validation.is_due(epoch + 1) else {}

    step_count = epochs.stop * steps_per_epoch
    schedule = _create_schedule(model, data, step_counts, step_count, callbacks)
    trainer = Trainer(mixture, model.optimizer, config, model.distribute_strategy, schedule)
    adapter = keras_callbacks.KerasCallbackAdapter(
        model, callbacks, epochs, steps_per_epoch, validate
    )
    with contextlib.closing(adapter):
        trainer.train(step_count, [adapter])


def create_mixture(
    model: TaskDefinition,
    data: Sequence[FitData],
    config: TrainingConfig,
    max_mismatch_rate: float | None = None,
) -> tuple[ObjectiveMixture, list[int]]:
    """Shuffles the batches of all tasks into one epoch.

    Args:
        model: The compiled model.
        data: The examples of `model`, or of each of its tasks.
        config: The settings of the step. The `batch_size` in `data` overrides its batch size.
        max_mismatch_rate: The argument of `fit`, or None to evaluate.

    Returns:
        The objectives, and the number of steps of each in an epoch.
    """
    objectives, step_counts = [], []
    for task_data in data:
        batch_size = task_data.batch_size or config.train_batch_size
        task_config = dataclasses.replace(config, train_batch_size=batch_size)
        if max_mismatch_rate is None:
            epoch = task_data.prepare_evaluation(task_config)
        else:
            epoch = task_data.prepare_training(task_config, max_mismatch_rate)
        objectives.append(keras_callbacks.add_regularization(model, epoch.objective))
        step_counts.append(epoch.step_count)
    return mix_objectives(objectives, step_counts, config.random_seed), step_counts


def create_default_optimizer(model: TaskDefinition) -> BertOptimizer:
    """Returns the optimizer of `finetune` for `model`, whose rate `train` may adapt."""
    optimizer = create_optimizer(TrainingConfig(), defaults.get_default_learning_rate(model))
    optimizer.name = _DEFAULT_OPTIMIZER_NAME
    return optimizer


def _create_schedule(
    model: TaskDefinition,
    data: Sequence[FitData],
    step_counts: Sequence[int],
    step_count: int,
    callbacks: keras.callbacks.CallbackList,
) -> LinearSchedule | None:
    """Returns the schedule of a call of `fit`, or None if the optimizer's own rate applies.

    Args:
        model, data, step_counts: See `create_mixture`.
        step_count: The number of steps in all epochs.
        callbacks: The callbacks, which may control the rate.
    """
    optimizer = model.optimizer
    if (
        not isinstance(optimizer, BertOptimizer)
        or not isinstance(optimizer.learning_rate, keras.Variable)
        or any(isinstance(callback, _RATE_CALLBACKS) for callback in callbacks.callbacks)
    ):
        return None
    rates = [float(optimizer.learning_rate.numpy())] * len(data)
    is_unchanged = math.isclose(defaults.get_default_learning_rate(model), rates[0], rel_tol=1e-6)
    if optimizer.name == _DEFAULT_OPTIMIZER_NAME and is_unchanged:
        rates = [
            defaults.get_default_learning_rate(x.task, step_count * count // sum(step_counts))
            for x, count in zip(data, step_counts, strict=True)
        ]
    warmup_steps = round(defaults.WARMUP_PROPORTION * step_count)
    return LinearSchedule(max(rates), step_count, warmup_steps, rates)
