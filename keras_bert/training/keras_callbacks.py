"""Reports a `Trainer` and an evaluation to Keras callbacks.

Keras's own loops clip gradients for each replica, draw one dropout mask for all replicas, and fail
with several workers. `fit` and `evaluate` keep its callback protocol and replace the rest.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert.training.config import TrainingConfig
from keras_bert.training.evaluation_step import EvaluationStep, add_sums
from keras_bert.training.objective import (
    Arrays,
    Objective,
    ObjectiveMixture,
    Tensors,
)
from keras_bert.training.prefetch import prefetch_batches
from keras_bert.training.trainer import Callback, Trainer
from keras_bert.utils import compat
from keras_bert.utils.errors import InputError

Logs = dict[str, Any]


class KerasCallbackAdapter(Callback):
    """Divides the steps into epochs. It must be closed after the training.

    The trainer's schedule applies until a callback assigns the optimizer's rate. Meanwhile the
    optimizer holds the next float32 after its initial rate, so that an assignment of the initial
    rate itself is detected too.

    Args:
        model: A compiled model. An objective may update its metrics as a side effect.
        callbacks: The callbacks, including the history and the progress bar.
        epochs: The zero-based epochs. Those that `BackupAndRestore` has recorded are skipped.
        steps_per_epoch: The number of steps in each.
        validate: Returns the validation logs of an epoch, which may be empty.
    """

    def __init__(
        self,
        model: keras.Model,
        callbacks: keras.callbacks.CallbackList,
        epochs: range,
        steps_per_epoch: int,
        validate: Callable[[int], Logs],
    ) -> None:
        self._model, self._callbacks, self._validate = model, callbacks, validate
        self._epochs, self._steps_per_epoch = epochs, steps_per_epoch
        self._read_metrics = _trace_metrics(model)
        self._logs: Logs | None = None
        self._marker: np.float32 | None = None

    def is_boundary(self, step_count: int) -> bool:
        return step_count % self._steps_per_epoch == 0

    def on_train_begin(self, trainer: Trainer) -> None:
        model, optimizer, first_epoch = self._model, self._model.optimizer, self._epochs.start
        if trainer.schedule:
            self._initial_rate = np.float32(optimizer.learning_rate.numpy())
            self._marker = np.nextafter(self._initial_rate, np.float32(np.inf))
            optimizer.learning_rate = self._marker
        model.stop_training = False
        self._callbacks.on_train_begin()
        if restored_epoch := compat.get_restored_epoch(model):
            first_epoch = restored_epoch
            if trainer.schedule and optimizer.learning_rate.numpy() == self._initial_rate:
                optimizer.learning_rate = self._marker
        # A later call continues with a new data order and new dropout masks.
        size = self._steps_per_epoch
        offset = max(int(optimizer.iterations.numpy()) // size - first_epoch, 0) * size
        trainer.step, trainer.schedule_start = offset + first_epoch * size, offset
        trainer.step_count = offset + self._epochs.stop * size

    def on_steps_begin(self, trainer: Trainer, steps: range) -> None:
        self._epoch, index = divmod(steps.start - trainer.schedule_start, self._steps_per_epoch)
        if index == 0:
            self._loss_sum = 0.0
            self._model.reset_metrics()
            self._callbacks.on_epoch_begin(self._epoch)
        self._callbacks.on_train_batch_begin(index)
        if not self._has_marker():
            trainer.schedule = None

    def on_steps_end(self, trainer: Trainer, steps: range, results: Arrays) -> None:
        model, index = self._model, steps[-1] % self._steps_per_epoch
        self._loss_sum += float(results["loss"].sum())
        self._logs = self._read_metrics() | {"loss": self._loss_sum / (index + 1)}
        self._callbacks.on_train_batch_end(index, self._logs)
        if model.stop_training or self.is_boundary(steps.stop):
            if not (np.isfinite(self._loss_sum) or model.stop_training):
                raise InputError(
                    f"The loss is not finite in epoch {self._epoch + 1}: use a lower learning rate."
                )
            validation_logs = self._validate(self._epoch)
            self._logs = self._logs | {f"val_{name}": x for name, x in validation_logs.items()}
            self._callbacks.on_epoch_end(self._epoch, self._logs)
        trainer.should_stop = model.stop_training

    def on_train_end(self, trainer: Trainer) -> None:
        trainer.optimizer.finalize_variable_values(trainer.objective.variables)
        self._callbacks.on_train_end(self._logs)

    def close(self) -> None:
        """Gives the optimizer its initial rate back, unless a callback has set another."""
        if self._has_marker():
            self._model.optimizer.learning_rate = self._initial_rate

    def _has_marker(self) -> bool:
        optimizer = self._model.optimizer
        return self._marker is not None and optimizer.learning_rate.numpy() == self._marker


def create_evaluator(
    model: keras.Model,
    callbacks: keras.callbacks.CallbackList,
    mixture: ObjectiveMixture,
    config: TrainingConfig,
    step_count: int,
) -> Callable[[], Logs]:
    """Returns a function that computes the loss and the compiled metrics of `model`.

    Args:
        model, callbacks: See `KerasCallbackAdapter`.
        mixture: The evaluation data.
        config: Supplies `xla` and `steps_per_execution`.
        step_count: The number of batches to evaluate.
    """
    strategy, read_metrics = model.distribute_strategy, _trace_metrics(model)

    def compute_sums(objective: Objective, batch: Tensors) -> Tensors:
        return {
            name: tf.stack([loss_sum, tf.reduce_sum(batch[f"{name}_weights"])])
            for name, loss_sum in objective.compute_losses(batch, None).items()
        }

    steps = [
        EvaluationStep(functools.partial(compute_sums, x), config, strategy, x.crosses_replicas)
        for x in mixture.objectives
    ]
    groups = itertools.batched(range(step_count), config.steps_per_execution or 1)
    spans = [range(group[0], group[-1] + 1) for group in groups]

    def evaluate() -> Logs:
        model.reset_metrics()
        model.stop_evaluating = False
        callbacks.on_test_begin()
        totals: Arrays = {}
        for batches in prefetch_batches(mixture, spans, config, strategy):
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


def add_regularization(model: keras.Model, objective: Objective) -> Objective:
    """Returns `objective` with the sum of `model.losses`, such as weight regularizers, added."""

    def compute_losses(batch: Tensors, seed: tf.Tensor | None) -> Tensors:
        sums = objective.compute_losses(batch, seed)
        name = next(iter(sums))
        for penalty in model.losses:
            # The step divides this sum by the total of the same weights.
            weight_sum = tf.reduce_sum(batch[f"{name}_weights"])
            sums[name] += tf.reduce_sum(tf.cast(penalty, tf.float32)) * weight_sum
        return sums

    return dataclasses.replace(objective, compute_losses=compute_losses)


def _trace_metrics(model: keras.Model) -> Callable[[], Logs]:
    """Returns a function that reads the metrics of `model` in one call."""
    graph = tf.function(lambda: model.get_metrics_result(), autograph=False).get_concrete_function()
    return lambda: {name: x.numpy() if x.shape.rank else float(x) for name, x in graph().items()}


def create_callback_list(
    model: keras.Model,
    callbacks: Any,
    verbose: int | str,
    epochs: int,
    steps: int,
    add_history: bool = True,
) -> keras.callbacks.CallbackList:
    """Returns `callbacks` of `model` as a list with a progress bar, unless it is one already."""
    if isinstance(callbacks, keras.callbacks.CallbackList):
        return callbacks
    return keras.callbacks.CallbackList(
        callbacks, add_history, verbose != 0, model, verbose=verbose, epochs=epochs, steps=steps
    )
