"""`Task`: the methods of `keras.Model`, and of loading and saving, for a `TaskDefinition`."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self, cast

import keras
import tensorflow as tf

from keras_bert.checkpoints import Checkpoint, huggingface
from keras_bert.inference.model_metadata import DEFAULT_SIGNATURE
from keras_bert.tasks import keras_fit, keras_inference, keras_inputs, round_trip, serialization
from keras_bert.tasks.base import TaskDefinition
from keras_bert.tasks.keras_fit import FitData
from keras_bert.tasks.keras_inputs import BatchLimit
from keras_bert.training import distribution, keras_callbacks
from keras_bert.training.config import TrainingConfig
from keras_bert.training.optimizers import BertOptimizer
from keras_bert.utils import compat, process_state
from keras_bert.utils.errors import InputError
from keras_bert.utils.forking import check_not_forked

_STATE_KEY = "task_state"


def _pass_token_ids_to_keras[MethodT: Callable[..., Any]](method: MethodT) -> MethodT:
    """Makes `method` run that of `keras.Model` on token ids, in a task that `fits_token_ids`."""

    @functools.wraps(method)
    def dispatch(self: Task, *args: Any, **kwargs: Any) -> Any:
        if self.fits_token_ids and keras_inputs.has_token_ids(args[0] if args else kwargs.get("x")):
            return getattr(keras.Model, method.__name__)(self, *args, **kwargs)
        return method(self, *args, **kwargs)

    return cast(MethodT, dispatch)


class Task(TaskDefinition):
    """A Keras model from raw strings to final answers, under any distribution strategy.

    `TaskDefinition` has the constructor's arguments, and the hooks that a subclass implements.

    Attributes:
        default_metrics: The default of `compile`. None if Keras's losses and metrics do not apply.
        fits_token_ids: Whether `call` and `compute_loss` suit Keras's own loop, on token ids.
    """

    default_metrics: tuple[str, ...] | None = None
    fits_token_ids: ClassVar[bool] = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        compat.allow_non_tensor_inputs(self)
        self.supports_jit = False  # XLA cannot compile the string ops in `call`.
        self._use_xla: bool | None = None

    # Loading and saving.

    @classmethod
    def from_pretrained(
        cls, name: str | os.PathLike[str], *, revision: str | None = None, **settings: Any
    ) -> Self:
        """Opens any model as this task, with a new head if it has no compatible one.

        Of other `labels` than the model's, those that it has too keep their weights.

        Args:
            name: Any model that `keras_bert.load` opens.
            revision: The commit, tag or branch of a Hugging Face name.
            **settings: The class's arguments, a `dropout` rate, and Keras's `dtype`.
        """
        process_state.enable_pooling_allocator()  # In `fit`, which usually follows, it is too late.
        validate = None if cls.head_name else cls.read_settings  # This needs no weights.
        checkpoint = serialization.read_checkpoint(name, revision=revision, validate=validate)
        return cls.from_checkpoint(checkpoint, **settings)

    def save_pretrained(self, directory: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Writes a model directory, which `keras_bert.load` and transformers open.

        Args:
            directory: The output directory.
            overwrite: Whether to replace a model that is already there.
        """
        huggingface.write(self.to_checkpoint(), os.fspath(directory), overwrite)

    @classmethod
    def from_checkpoint(
        cls,
        checkpoint: Checkpoint,
        dropout: float | None = None,
        dtype: Any = None,
        **settings: Any,
    ) -> Self:
        """Does what `from_pretrained` does, for a `checkpoint` in memory.

        An `encoder` among `settings` replaces the checkpoint's, so that tasks can share one.
        """
        return serialization.restore_task(cls, checkpoint, dropout, dtype, settings)

    def to_checkpoint(self) -> Checkpoint:
        """Returns a copy of the weights and settings, as transformers stores them."""
        return serialization.create_checkpoint(self)

    def get_config(self) -> dict[str, Any]:
        return serialization.create_keras_config(self)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return serialization.restore_keras_config(cls._create_from_arguments, config)

    @classmethod
    def _create_from_arguments(cls, **arguments: Any) -> Self:
        return cls(**arguments)

    def load_weights(self, filepath: Any, *args: Any, **kwargs: Any) -> None:
        """Restores the weights, LoRA adapters and learned settings in `filepath`."""
        if not self.encoder.lora_rank and (rank := serialization.find_lora_rank(str(filepath))):
            self.encoder.enable_lora(rank)
        super().load_weights(filepath, *args, **kwargs)

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        store[_STATE_KEY] = serialization.encode_learned_state(self, self._describe_outputs())

    def load_own_variables(self, store: Any) -> None:
        values = {key: store[key] for key in store.keys()}  # noqa: SIM118
        if (state := values.pop(_STATE_KEY, None)) is not None:  # Since format version 3.
            serialization.restore_learned_state(self, self._describe_outputs(), state)
        super().load_own_variables(values)

    def _describe_outputs(self) -> dict[str, Any]:
        """Returns the JSON values that give the head's weights their meaning."""
        return {"labels": list(self.labels)}

    # Inference.

    def call(self, inputs: Any, training: bool = False) -> tf.Tensor:
        """Returns a classifier's scores or an embedder's vectors, of shape `[texts, units]`.

        Args:
            inputs: Texts; or pairs, as a tuple, a dict by input name or a `[texts, 2]` tensor.
            training: Whether to apply dropout.
        """
        if isinstance(inputs, dict) and "input_word_ids" in inputs:
            return self.forward(inputs, training)
        return keras_inference.call_on_texts(self, inputs, training)

    @_pass_token_ids_to_keras
    def compute_output_spec(self, inputs: Any, training: bool = False) -> keras.KerasTensor:
        """Returns the symbolic output of `call` for `inputs`."""
        graph = tf.function(self.call).get_concrete_function(
            keras.tree.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), inputs)
        )
        row_count = keras.tree.flatten(inputs)[0].shape[0]
        return keras.KerasTensor((row_count, graph.outputs[0].shape[-1]), "float32")

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        """Runs the task on raw text.

        Args:
            x: The inputs, as in `fit`.
            batch_size: The number of inputs in one step. By default, all of them in one step, or
                32 with `steps`. Within a step, micro-batches are sized by tokens.
            verbose: 1 or 2 reports the progress, as in Keras. By default, nothing is printed.
            steps: The number of steps to run. By default, as many as `x` has.
            callbacks: Keras callbacks.

        Returns:
            A classifier's scores or an embedder's vectors, as a `[texts, units]` array. For any
            other task, the records of `infer`.
        """
        config = TrainingConfig(xla=self._use_xla)
        return keras_inference.predict(self, config, x, batch_size, verbose, steps, callbacks)

    def export(
        self, filepath: Any, format: str = "tf_saved_model", *args: Any, **kwargs: Any
    ) -> None:
        """Writes Keras's own SavedModel to `filepath`, without the runtimes of `export.save`.

        Its `serve` is `call` if the task has one row of numbers for each text, and otherwise the
        function of the `serving_default` signature.
        """
        self.check_trained()
        if self.row_output is None:
            if format != "tf_saved_model":
                raise InputError(f"`format` must be tf_saved_model; received {format!r}.")
            signature = self.get_signatures()[DEFAULT_SIGNATURE]
            archive = keras.export.ExportArchive()
            archive.track(self)
            archive.add_endpoint("serve", signature.function, signature.input_specs)
            archive.write_out(filepath, verbose=bool(kwargs.get("verbose")))
            return
        if len(args) < 2 and kwargs.get("input_signature") is None:
            kwargs["input_signature"] = [tf.TensorSpec([None], tf.string, "text")]
        super().export(filepath, format, *args, **kwargs)

    # Training.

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
        if self.default_metrics is None:
            unsupported |= {"loss": loss, "metrics": metrics, "weighted_metrics": weighted_metrics}
        for name, value in unsupported.items():
            if value:
                raise InputError(f"The task {self.task_name} does not support `{name}`.")
        if isinstance(loss, keras.losses.Loss) and loss.reduction in (None, "none", "sum"):
            raise InputError(f"The `reduction` of `loss` must be a mean, not {loss.reduction}.")
        if metrics is None and weighted_metrics is None:
            metrics = self.default_metrics and list(self.default_metrics)
        config, strategy = TrainingConfig(), self.distribute_strategy
        with strategy.scope():
            if optimizer is None:
                optimizer = keras_fit.create_default_optimizer(self)
            if isinstance(optimizer, BertOptimizer):
                optimizer.use_loss_scale |= auto_scale_loss and self.compute_dtype == "float16"
                auto_scale_loss = False
            steps = steps_per_execution or distribution.resolve_steps_per_execution(
                config, strategy
            )
            arguments = (optimizer, loss, None, metrics, weighted_metrics, False, steps, False)
            super().compile(*arguments, auto_scale_loss)
        self._use_xla = None if jit_compile == "auto" else bool(jit_compile)

    def get_compile_config(self) -> dict[str, Any]:
        """Returns the arguments of `compile`, for a `.keras` file."""
        config = super().get_compile_config()
        jit_compile = "auto" if self._use_xla is None else self._use_xla
        return config and config | {"jit_compile": jit_compile}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Compiles with `config`, and creates the optimizer state that a `.keras` file restores."""
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_variables)

    @_pass_token_ids_to_keras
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
        keras_inputs.check_counts(batch_size=batch_size, steps_per_epoch=steps_per_epoch)
        if not shuffle:
            raise InputError(
                "`shuffle=False` is not supported: each batch samples every band of lengths. "
                "Remove it; `random_seed` fixes the order."
            )
        validation = keras_fit.Validation(
            validation_split, validation_steps, validation_batch_size, validation_freq
        )
        validation.check(has_data=validation_data is not None)
        limit = BatchLimit(steps_per_epoch and steps_per_epoch * epochs, batch_size)
        data = self._read_fit_data(x, y, sample_weight, class_weight, limit=limit)
        config = self._create_training_config(
            batch_size,
            gradient_accumulation_steps=gradient_accumulation_steps,
            random_seed=random_seed,
        )
        held_out: Sequence[FitData] = ()
        if validation_data is not None:
            limit = BatchLimit(validation_steps, validation_batch_size)
            arguments = keras_inputs.unpack_validation_data(validation_data)
            held_out = self._read_fit_data(*arguments, limit=limit)
        keras_fit.train(
            self,
            data,
            held_out,
            validation,
            config,
            range(initial_epoch, epochs),
            steps_per_epoch,
            max_mismatch_rate,
            callbacks,
            verbose,
        )
        return self.history

    @_pass_token_ids_to_keras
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
        """Returns the loss and the compiled metrics on `x` and `y`, which are as in `fit`."""
        check_not_forked()
        keras_inputs.check_counts(batch_size=batch_size, steps=steps)
        data = self._read_fit_data(x, y, sample_weight, limit=BatchLimit(steps, batch_size))
        config = self._create_training_config(batch_size)
        mixture, step_counts = keras_fit.create_mixture(self, data, config)
        steps = min(steps or sum(step_counts), sum(step_counts))
        callbacks = keras_callbacks.create_callback_list(self, callbacks, verbose, 1, steps)
        logs = keras_callbacks.create_evaluator(self, callbacks, mixture, config, steps)()
        if return_dict:
            return logs
        loss = logs.pop("loss")
        return [loss, *logs.values()] if logs else loss

    def _read_fit_data(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        *,
        limit: BatchLimit,
    ) -> Sequence[FitData]:
        """Returns `x` and the other arguments of `fit` for each task that they train."""
        arrays = keras_inputs.read_data(self, x, y, sample_weight, limit)
        data = self._create_fit_data(arrays)
        if not data.examples:
            raise InputError("`x` has no examples.")
        weights = keras_inputs.convert_sample_weight(arrays.sample_weight)
        batch_size = limit.batch_size or data.batch_size
        return [
            dataclasses.replace(
                data, weights=weights, batch_size=batch_size, class_weight=class_weight
            )
        ]

    def _create_fit_data(self, arrays: keras_inputs.PythonData) -> FitData:
        examples = self.convert_arrays_to_examples(arrays.x, arrays.y)
        return FitData(self, examples, batch_size=arrays.batch_size)

    def _create_training_config(self, batch_size: int | None, **fields: Any) -> TrainingConfig:
        if not self.compiled:
            self.compile()
        return TrainingConfig(
            train_batch_size=batch_size or TrainingConfig.train_batch_size,
            precision=self.compute_dtype,
            xla=self._use_xla,
            steps_per_execution=self.steps_per_execution,
            **fields,
        )
