"""The training methods of `keras.Model` for a task: `compile`, `fit` and `evaluate` on raw text."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import keras

from keras_bert.tasks import defaults, keras_inputs, keras_objective, round_trip
from keras_bert.tasks.keras_inference import KerasInferenceMixin
from keras_bert.tasks.keras_inputs import BatchLimit
from keras_bert.training import distribution
from keras_bert.training.config import TrainingConfig
from keras_bert.training.keras_loop import EpochData, KerasLoop, Logs
from keras_bert.training.optimizers import BertOptimizer, create_optimizer
from keras_bert.training.schedules import LinearSchedule
from keras_bert.utils.errors import InputError
from keras_bert.utils.forking import check_not_forked

_DEFAULT_OPTIMIZER_NAME = "default_optimizer"
_RATE_CALLBACKS = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)


class KerasTrainingMixin(KerasInferenceMixin):
    """Implements Keras's training methods for `Task`, under any distribution strategy.

    Text is tokenized on the host. Training runs the packed, compiled step of `finetune`.
    """

    def compile(
        self,
        optimizer: Any = None,
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int | None = None,
        jit_compile: bool | str = "auto",
        auto_scale_loss: bool = True,
    ) -> None:
        """Configures training. `fit` and `evaluate` call this with its defaults if nobody has.

        Args:
            optimizer: Any Keras optimizer. By default, a `BertOptimizer` with the learning rate
                that `finetune` would choose.
            loss, metrics, weighted_metrics: For a classifier; they receive its scores. By default,
                the task's own loss and an accuracy or error.
            loss_weights, run_eagerly: Not supported.
            steps_per_execution: Steps in one call to the devices. By default, chosen by device.
            jit_compile: Whether to compile the step with XLA. By default, where that is faster.
            auto_scale_loss: Whether to scale the loss in `mixed_float16`.
        """
        unsupported = {"loss_weights": loss_weights, "run_eagerly": run_eagerly}
        if not self.dense_targets:
            unsupported |= {"loss": loss, "metrics": metrics, "weighted_metrics": weighted_metrics}
        for name, value in unsupported.items():
            if value:
                raise InputError(f"The task {self.task_name} does not support `{name}`.")
        if isinstance(loss, keras.losses.Loss) and loss.reduction in (None, "none", "sum"):
            raise InputError(f"The `reduction` of `loss` must be a mean, not {loss.reduction}.")
        if self.dense_targets and metrics is None and weighted_metrics is None:
            metrics = [keras_objective.DEFAULT_METRICS[self.problem_type]]
        config, strategy = TrainingConfig(), self.distribute_strategy
        with strategy.scope():
            if optimizer is None:
                optimizer = create_optimizer(config, self._get_default_learning_rate())
                optimizer.name = _DEFAULT_OPTIMIZER_NAME
            if isinstance(optimizer, BertOptimizer):
                optimizer.use_loss_scale |= auto_scale_loss and self.compute_dtype == "float16"
                auto_scale_loss = False
            steps = steps_per_execution or distribution.resolve_steps_per_execution(
                config, strategy
            )
            super().compile(
                optimizer,
                loss,
                None,
                metrics,
                weighted_metrics,
                False,
                steps,
                False,
                auto_scale_loss,
            )
        self._use_xla = None if jit_compile == "auto" else bool(jit_compile)

    def get_compile_config(self) -> dict[str, Any]:
        """Returns the arguments of `compile`, for a `.keras` file."""
        config = super().get_compile_config()
        jit_compile = "auto" if self._use_xla is None else self._use_xla
        return config and config | {"jit_compile": jit_compile}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Compiles the model, and creates the optimizer state that a `.keras` file restores."""
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_variables)

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Sequence[int] = 1,
        *,
        gradient_accumulation_steps: int = 1,
        random_seed: int = TrainingConfig.random_seed,
        max_mismatch_rate: float = round_trip.MAX_MISMATCH_RATE,
    ) -> keras.callbacks.History:
        """Trains on raw text. The arguments not listed here are those of `keras.Model.fit`.

        With a `BertOptimizer`, the learning rate warms up and then decays to zero over this call,
        unless the optimizer has a schedule or a callback sets the rate.

        Args:
            x: Texts, or a tuple or dict of columns; or a `tf.data.Dataset`, `PyDataset` or
                iterator of `(x, y)`, which is read into memory.
            y: Label names or indices, numbers, entities or answers, depending on the task.
            batch_size: The number of examples in one update, over all replicas.
            shuffle: Must be True: each batch samples every band of lengths, in a seeded order.
            class_weight: `"balanced"`, or weights by label name or index.
            gradient_accumulation_steps: The number of micro-batches in each batch.
            random_seed: Seeds the order of the examples and the dropout masks.
            max_mismatch_rate: The fraction of targets that may differ from their labels after
                encoding and decoding.

        Returns:
            A `keras.callbacks.History`.
        """
        check_not_forked()
        if not 0 <= validation_split < 1:
            raise InputError(f"`validation_split` must be in [0, 1); received {validation_split}.")
        if not shuffle:
            raise InputError(
                "`shuffle=False` is not supported: each batch samples every band of lengths. "
                "Remove it; `random_seed` fixes the order."
            )
        keras_inputs.check_counts(
            batch_size=batch_size,
            steps_per_epoch=steps_per_epoch,
            validation_steps=validation_steps,
            validation_batch_size=validation_batch_size,
        )
        if validation_data is not None and validation_split:
            raise InputError("Pass only one of `validation_split` and `validation_data`.")
        if validation_data is None and not validation_split:
            for name, is_set in [
                ("validation_steps", validation_steps is not None),
                ("validation_batch_size", validation_batch_size is not None),
                ("validation_freq", validation_freq != 1),
            ]:
                if is_set:
                    raise InputError(f"`{name}` needs `validation_data` or `validation_split`.")
        limit = BatchLimit(steps_per_epoch and steps_per_epoch * epochs, batch_size)
        examples = self.read_fit_data(x, y, sample_weight, limit=limit)
        config = self._create_training_config(
            batch_size or examples.batch_size,
            gradient_accumulation_steps=gradient_accumulation_steps,
            random_seed=random_seed,
        )
        validation_examples = None
        if validation_data is not None:
            parts = validation_data if type(validation_data) in (tuple, list) else [validation_data]
            if len(parts) > 3 or any(isinstance(part, str) for part in parts):
                parts = [validation_data]  # It is `x` alone.
            limit = BatchLimit(validation_steps, validation_batch_size)
            validation_examples = self.read_fit_data(*parts, limit=limit)
            if validation_steps:  # They count the batches of a dataset.
                validation_batch_size = validation_batch_size or validation_examples.batch_size
        elif validation_split:
            examples, validation_examples = examples.split(1 - validation_split)

        options = keras_objective.FitOptions(class_weight, max_mismatch_rate)
        epoch_data = self.create_fit_objective(examples, config, options)
        if steps_per_epoch:
            epoch_data = epoch_data._replace(steps_per_epoch=steps_per_epoch)
        loop = self._create_loop(config, callbacks, verbose, epochs, epoch_data.steps_per_epoch)
        if validation_examples is not None:
            config = self._create_training_config(validation_batch_size or config.train_batch_size)
            evaluate = dataclasses.replace(loop, config=config).create_evaluator(
                self.create_fit_objective(validation_examples, config), validation_steps
            )
        if isinstance(validation_freq, int):
            validation_freq = range(0, epochs + 1, validation_freq)

        def validate(epoch: int) -> Logs:
            is_due = validation_examples is not None and epoch + 1 in validation_freq
            return evaluate() if is_due else {}

        schedule = self._create_schedule(epochs * epoch_data.steps_per_epoch, loop.callbacks)
        loop.train(epoch_data, range(initial_epoch, epochs), schedule, validate)
        return self.history

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """Returns the loss and the compiled metrics. The arguments are as in `fit`."""
        check_not_forked()
        keras_inputs.check_counts(batch_size=batch_size, steps=steps)
        examples = self.read_fit_data(x, y, sample_weight, limit=BatchLimit(steps, batch_size))
        config = self._create_training_config(batch_size or examples.batch_size)
        epoch_data = self.create_fit_objective(examples, config)
        loop = self._create_loop(config, callbacks, verbose, 1, steps or epoch_data.steps_per_epoch)
        logs = loop.create_evaluator(epoch_data, steps)()
        if return_dict:
            return logs
        loss = logs.pop("loss")
        return [loss, *logs.values()] if logs else loss

    def read_fit_data(
        self, x: Any, y: Any = None, sample_weight: Any = None, *, limit: BatchLimit
    ) -> Any:
        """Returns the data arguments of `fit` as `keras_objective.Examples`."""
        data = keras_inputs.read_data(self, x, y, sample_weight, limit)
        return keras_objective.convert_data(self, data)

    def create_fit_objective(
        self,
        examples: Any,
        config: TrainingConfig,
        options: keras_objective.FitOptions | None = None,
    ) -> EpochData:
        """Tokenizes `examples` for training with `options`, or for evaluation without."""
        return keras_objective.create_epoch_data(self, examples, config, options)

    def _get_default_learning_rate(self, step_count: int = 1) -> float:
        is_head_only = defaults.is_encoder_frozen(self, self.trainable_weights)
        return defaults.get_default_learning_rate(self, step_count, is_head_only)

    def _create_training_config(self, batch_size: int | None, **fields: Any) -> TrainingConfig:
        if not self.compiled:
            self.compile()
        return TrainingConfig(
            train_batch_size=batch_size or TrainingConfig.train_batch_size,
            precision=self.compute_dtype,
            xla=self._use_xla,
            **fields,
        )

    def _create_loop(
        self, config: TrainingConfig, callbacks: Any, verbose: int | str, epochs: int, steps: int
    ) -> KerasLoop:
        if not isinstance(callbacks, keras.callbacks.CallbackList):
            callbacks = keras.callbacks.CallbackList(
                callbacks, True, verbose != 0, self, verbose=verbose, epochs=epochs, steps=steps
            )
        return KerasLoop(self, config, callbacks)

    def _create_schedule(
        self, step_count: int, callbacks: keras.callbacks.CallbackList
    ) -> LinearSchedule | None:
        optimizer = self.optimizer
        if (
            not isinstance(optimizer, BertOptimizer)
            or not isinstance(optimizer.learning_rate, keras.Variable)
            or any(isinstance(callback, _RATE_CALLBACKS) for callback in callbacks.callbacks)
        ):
            return None
        peak_rate = float(optimizer.learning_rate.numpy())
        is_unchanged = math.isclose(self._get_default_learning_rate(), peak_rate, rel_tol=1e-6)
        if optimizer.name == _DEFAULT_OPTIMIZER_NAME and is_unchanged:
            peak_rate = self._get_default_learning_rate(step_count)
        return LinearSchedule(peak_rate, step_count, round(defaults.WARMUP_PROPORTION * step_count))
