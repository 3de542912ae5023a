"""The one training loop. `fit`, `finetune` and `pretrain` differ only in their callbacks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import keras
import numpy as np
import tensorflow as tf

from keras_bert.training import distribution
from keras_bert.training.config import TrainingConfig
from keras_bert.training.objective import Arrays, Objective, ObjectiveMixture, convert_to_mixture
from keras_bert.training.prefetch import StepBatches, prefetch_batches
from keras_bert.training.schedules import LinearSchedule
from keras_bert.training.train_step import TrainStep


class Callback:
    """Observes and steers a `Trainer`. Steps are zero-based, and `steps` is one device call."""

    def is_boundary(self, step_count: int) -> bool:
        """Returns whether a device call must end after `step_count` steps. Any thread may ask."""
        return False

    def on_train_begin(self, trainer: Trainer) -> None:
        """Runs before the first step. It may set `trainer.step` and `trainer.step_count`."""

    def on_steps_begin(self, trainer: Trainer, steps: range) -> None:
        """Runs before `trainer` reads the learning rates of `steps`."""

    def on_steps_end(self, trainer: Trainer, steps: range, results: Arrays) -> None:
        """Receives the `results` of `TrainStep`, and any `learning_rate`, for each of `steps`."""

    def on_train_end(self, trainer: Trainer) -> None:
        """Runs after the last step of `trainer`, unless an exception ended the training."""


class Trainer:
    """Runs training steps, while a background thread builds the next batches.

    Args:
        objective: Its variables must have been created in the scope of `strategy`.
        optimizer: Any Keras optimizer, created in the same scope.
        config: The settings of the step, and `steps_per_execution`.
        strategy: The devices.
        schedule: The rates of a `BertOptimizer`. If None, the optimizer's own rate applies.
        allow_hash_dropout: See `TrainStep`.

    Attributes:
        step: The number of completed steps. It selects the next batch and its dropout masks.
        step_count: The value of `step` at which training ends.
        schedule_start: The value of `step` at which `schedule` starts.
        should_stop: A callback sets it to end the training after the current device call.
    """

    def __init__(
        self,
        objective: Objective | ObjectiveMixture,
        optimizer: keras.optimizers.Optimizer,
        config: TrainingConfig,
        strategy: tf.distribute.Strategy,
        schedule: LinearSchedule | None = None,
        allow_hash_dropout: bool = True,
    ) -> None:
        self.objective, self.optimizer = convert_to_mixture(objective), optimizer
        self.config, self.strategy, self.schedule = config, strategy, schedule
        self.step = self.step_count = self.schedule_start = 0
        self.should_stop = False
        self._train_step = TrainStep(objective, optimizer, config, strategy, allow_hash_dropout)

    def train(self, step_count: int, callbacks: Sequence[Callback] = ()) -> None:
        """Trains until `step_count` steps are complete, or one of `callbacks` stops it."""
        self.step_count, self.should_stop = step_count, False
        for callback in callbacks:
            callback.on_train_begin(self)
        spans = self._split_steps(range(self.step, self.step_count), callbacks)
        for batches in prefetch_batches(self.objective, spans, self.config, self.strategy):
            for callback in callbacks:
                callback.on_steps_begin(self, batches.steps)
            rates = self._get_learning_rates(batches)
            results = self._train_step(batches, rates)
            results |= {"learning_rate": np.array(rates)} if rates else {}
            self.step = batches.steps.stop
            for callback in callbacks:
                callback.on_steps_end(self, batches.steps, results)
            if self.should_stop:
                break
        for callback in callbacks:
            callback.on_train_end(self)

    def _get_learning_rates(self, batches: StepBatches) -> list[float] | None:
        if self.schedule is None:
            return None
        steps = (step - self.schedule_start for step in batches.steps)
        return [self.schedule.get_learning_rate(step, batches.objective_index) for step in steps]

    def _split_steps(self, steps: range, callbacks: Sequence[Callback]) -> Iterator[range]:
        """Splits `steps` by `steps_per_execution`, and at each boundary of `callbacks`."""
        max_length = distribution.resolve_steps_per_execution(self.config, self.strategy)
        start = steps.start
        for stop in range(steps.start + 1, steps.stop + 1):
            is_boundary = any(callback.is_boundary(stop) for callback in callbacks)
            if is_boundary or stop in (start + max_length, steps.stop):
                yield range(start, stop)
                start = stop
