"""The epoch loops of Keras's `fit` and `evaluate`, on the steps that `finetune` uses.

Keras's own loops clip gradients for each replica, draw one dropout mask for all replicas, and fail
with several workers. These loops keep its callback protocol and replace the rest.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_bert.training import allocator
from keras_bert.training.config import TrainingConfig
from keras_bert.training.evaluation_step import EvaluationStep, add_sums
from keras_bert.training.objective import Objective, ObjectiveMixture, Tensors, convert_to_mixture
from keras_bert.training.prefetch import StepBatches, prefetch_batches
from keras_bert.training.schedules import LinearSchedule
from keras_bert.training.train_step import TrainStep
from keras_bert.utils import compat
from keras_bert.utils.errors import InputError

Logs = dict[str, Any]


class EpochData(NamedTuple):
    """An objective, and the number of its steps that cover the data once."""

    objective: Objective | ObjectiveMixture
    steps_per_epoch: int


@dataclasses.dataclass
class KerasLoop:
    """Trains or evaluates a compiled model, and reports to Keras callbacks.

    Attributes:
        model: A compiled model. An objective may update its metrics as a side effect.
        config: The step's settings.
        callbacks: The callbacks, including the history and the progress bar.
    """

    model: keras.Model
    config: TrainingConfig
    callbacks: keras.callbacks.CallbackList

    @allocator.retain_freed_memory()
    def train(
        self,
        data: EpochData,
        epochs: range,
        schedule: LinearSchedule | None,
        validate: Callable[[int], Logs],
    ) -> None:
        """Runs `epochs`, or those of them that `BackupAndRestore` has not recorded.

        Args:
            data: The training data.
            epochs: The zero-based epochs.
            schedule: The learning rate of each step, until a callback sets the optimizer's. If
                None, the optimizer's own applies.
            validate: Returns the validation logs of an epoch, which may be empty.
        """
        with contextlib.closing(_DefaultSchedule(self.model.optimizer, schedule)) as default:
            self._run_epochs(data, epochs, default, validate)

    def _run_epochs(
        self,
        data: EpochData,
        epochs: range,
        schedule: _DefaultSchedule,
        validate: Callable[[int], Logs],
    ) -> None:
        model, callbacks, step_count = self.model, self.callbacks, data.steps_per_epoch
        objective = _add_regularization(model, data.objective)
        train_step = TrainStep(objective, model.optimizer, self.config, model.distribute_strategy)
        read_metrics = _trace_metrics(model)
        model.stop_training, logs = False, None
        callbacks.on_train_begin()
        if restored_epoch := compat.get_restored_epoch(model):
            epochs = range(restored_epoch, epochs.stop)
            schedule.mark_initial_rate()
        # A later call continues with a new data order and new dropout masks.
        epoch_offset = max(int(model.optimizer.iterations.numpy()) // step_count - epochs.start, 0)
        for epoch in epochs:
            model.reset_metrics()
            callbacks.on_epoch_begin(epoch)
            first_step, loss_sum = (epoch + epoch_offset) * step_count, 0.0
            for batches in self._prefetch(objective, first_step, step_count):
                indices = [step - first_step for step in batches.steps]
                callbacks.on_train_batch_begin(indices[0])
                rates = schedule.get_rates(epoch * step_count + index for index in indices)
                loss_sum += float(train_step(batches, rates)["loss"].sum())
                logs = read_metrics() | {"loss": loss_sum / (indices[-1] + 1)}
                callbacks.on_train_batch_end(indices[-1], logs)
                if model.stop_training:
                    break
            if not (np.isfinite(loss_sum) or model.stop_training):
                raise InputError(
                    f"The loss is not finite in epoch {epoch + 1}: use a lower learning rate."
                )
            logs = (logs or {}) | {f"val_{name}": value for name, value in validate(epoch).items()}
            callbacks.on_epoch_end(epoch, logs)
            if model.stop_training:
                break
        model.optimizer.finalize_variable_values(objective.variables)
        callbacks.on_train_end(logs)

    def create_evaluator(self, data: EpochData, step_count: int | None) -> Callable[[], Logs]:
        """Returns a function that computes the loss and the metrics on `step_count` batches."""
        model, callbacks = self.model, self.callbacks
        objective = _add_regularization(model, data.objective)
        step_count = min(step_count or data.steps_per_epoch, data.steps_per_epoch)

        steps = [self._create_evaluation_step(each) for each in objective.objectives]
        read_metrics = _trace_metrics(model)

        def evaluate() -> Logs:
            model.reset_metrics()
            model.stop_evaluating = False
            callbacks.on_test_begin()
            totals: dict[str, np.ndarray] = {}
            for batches in self._prefetch(objective, 0, step_count):
                callbacks.on_test_batch_begin(batches.steps[0])
                totals = add_sums([totals, steps[batches.objective_index](batches)])
                loss = sum(total / (weight or 1) for total, weight in totals.values())
                logs = read_metrics() | {"loss": float(loss)}
                callbacks.on_test_batch_end(batches.steps[-1], logs)
                if model.stop_evaluating:
                    break
            callbacks.on_test_end(logs)
            return logs

        return evaluate

    def _create_evaluation_step(self, objective: Objective) -> EvaluationStep:
        def compute_sums(batch: Tensors) -> Tensors:
            return {
                name: tf.stack([loss_sum, tf.reduce_sum(batch[f"{name}_weights"])])
                for name, loss_sum in objective.compute_losses(batch, None).items()
            }

        strategy = self.model.distribute_strategy
        return EvaluationStep(compute_sums, self.config, strategy, objective.crosses_replicas)

    def _prefetch(
        self, objective: ObjectiveMixture, first_step: int, step_count: int
    ) -> Iterator[StepBatches]:
        steps = range(first_step, first_step + step_count)
        groups = itertools.batched(steps, self.model.steps_per_execution)
        spans = (range(group[0], group[-1] + 1) for group in groups)
        return prefetch_batches(objective, spans, self.config, self.model.distribute_strategy)


class _DefaultSchedule:
    """Supplies the rates of `schedule` until a callback assigns the rate of `optimizer`.

    The optimizer holds the next float32 after its initial rate meanwhile, so that an assignment of
    the initial rate itself is detected too.
    """

    def __init__(self, optimizer: Any, schedule: LinearSchedule | None) -> None:
        self._optimizer, self._schedule = optimizer, schedule
        self._initial_rate = np.float32(optimizer.learning_rate.numpy() if schedule else 0)
        self._marker = np.nextafter(self._initial_rate, np.float32(np.inf))
        self.mark_initial_rate()

    def mark_initial_rate(self) -> None:
        """Replaces the initial rate by the marker, also after a backup has restored the former."""
        if self._has_rate(self._initial_rate):
            self._optimizer.learning_rate = self._marker

    def get_rates(self, steps: Iterable[int]) -> list[float] | None:
        """Returns the rate of each of `steps`, or None if the optimizer's own applies."""
        if self._schedule is None or not self._has_rate(self._marker):
            return None
        return list(map(self._schedule.get_learning_rate, steps))

    def close(self) -> None:
        """Gives the optimizer its initial rate back, unless a callback has set another."""
        if self._has_rate(self._marker):
            self._optimizer.learning_rate = self._initial_rate

    def _has_rate(self, rate: np.float32) -> bool:
        return self._schedule is not None and self._optimizer.learning_rate.numpy() == rate


def _add_regularization(
    model: keras.Model, objective: Objective | ObjectiveMixture
) -> ObjectiveMixture:
    """Returns `objective` with the sum of `model.losses`, such as weight regularizers, added."""

    def compute_losses(original: Objective, batch: Tensors, seed: tf.Tensor | None) -> Tensors:
        sums = original.compute_losses(batch, seed)
        name = next(iter(sums))
        for penalty in model.losses:
            # The step divides this sum by the total of the same weights.
            weight_sum = tf.reduce_sum(batch[f"{name}_weights"])
            sums[name] += tf.reduce_sum(tf.cast(penalty, tf.float32)) * weight_sum
        return sums

    mixture = convert_to_mixture(objective)
    objectives = [
        dataclasses.replace(each, compute_losses=functools.partial(compute_losses, each))
        for each in mixture.objectives
    ]
    return dataclasses.replace(mixture, objectives=objectives)


def _trace_metrics(model: keras.Model) -> Callable[[], Logs]:
    """Returns a function that reads the model's metrics in one call."""
    graph = tf.function(lambda: model.get_metrics_result(), autograph=False).get_concrete_function()
    return lambda: {name: x.numpy() if x.shape.rank else float(x) for name, x in graph().items()}
