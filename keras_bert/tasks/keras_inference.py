"""The inference methods of `keras.Model` for a task: `call`, `predict` and `export`."""

from __future__ import annotations

from typing import Any, ClassVar, cast

import keras
import numpy as np
import tensorflow as tf

from keras_bert.inference.model_metadata import DEFAULT_SIGNATURE
from keras_bert.layers import packing
from keras_bert.tasks import keras_inputs
from keras_bert.tasks.distributed_inference import DistributedModel
from keras_bert.training import distribution
from keras_bert.training.config import TrainingConfig
from keras_bert.utils import compat
from keras_bert.utils.errors import InputError
from keras_bert.utils.forking import check_not_forked


class KerasInferenceMixin(keras.Model):
    """Makes a `Task` a Keras model whose input is raw text.

    Attributes:
        dense_targets: Whether each example has one row of scores, to which Keras's losses and
            metrics apply.
        has_row_output: Whether calling the model gives one row of numbers for each text.
    """

    dense_targets: ClassVar[bool] = False
    has_row_output: ClassVar[bool] = False

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        compat.allow_non_tensor_inputs(self)
        self.supports_jit = False  # XLA cannot compile the string ops in `call`.
        self._use_xla: bool | None = None

    def activate(self, outputs: tf.Tensor) -> tf.Tensor:
        """Maps the head's outputs to scores."""
        return outputs

    def call(self, inputs: Any, training: bool = False) -> tf.Tensor:
        """Returns a classifier's scores or an embedder's vectors, of shape `[texts, units]`.

        Args:
            inputs: Texts; or pairs, as a tuple, a dict by input name or a `[texts, 2]` tensor.
            training: Whether to apply dropout.
        """
        if isinstance(inputs, dict) and "input_word_ids" in inputs:
            return self.forward(inputs, training)
        if not self.has_row_output:
            raise InputError(f"The task {self.task_name} gives records: call `infer`.")
        inputs = keras_inputs.order_columns(self, inputs)
        columns = [tf.convert_to_tensor(c) for c in (inputs if type(inputs) is tuple else [inputs])]
        if len(columns) == 1 and columns[0].shape[1:] == [2]:
            columns = tf.unstack(columns[0], axis=1)
        names = self.signature_inputs[self.metadata.get_signature_name(len(columns))]
        sequences, context, features = self.preprocess(
            {name: tf.reshape(column, [-1]) for name, column in zip(names, columns, strict=False)}
        )
        batch = packing.pack(sequences) | dict(features)
        outputs = self.select_outputs(self.forward(batch, training), batch)
        return self.postprocess(outputs, context)["scores" if self.dense_targets else "embedding"]

    def compute_output_spec(self, inputs: Any, training: bool = False) -> keras.KerasTensor:
        """Returns the symbolic output of `call`."""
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
        check_not_forked()
        self.check_trained()
        keras_inputs.check_counts(batch_size=batch_size, steps=steps)
        data = keras_inputs.read_data(self, x, limit=keras_inputs.BatchLimit(steps, batch_size))
        example_count = keras_inputs.count_examples(data.x) or 1
        default_size = data.batch_size or keras_inputs.DEFAULT_BATCH_SIZE
        batch_size = batch_size or (default_size if steps else example_count)
        starts = range(0, example_count, batch_size)[:steps]
        model: Any = self
        strategy = self.distribute_strategy
        is_tpu = distribution.get_device_type(strategy) == "TPU"
        # A multi-task model has no single `forward`, and runs on the first local device.
        if (strategy.num_replicas_in_sync > 1 or is_tpu) and not self.metadata.tasks:
            model = DistributedModel(self, TrainingConfig(xla=self._use_xla), strategy)
        if not isinstance(callbacks, keras.callbacks.CallbackList):
            parameters = {"verbose": verbose, "epochs": 1, "steps": len(starts)}
            has_progress_bar = verbose not in (0, "auto")
            callbacks = keras.callbacks.CallbackList(
                callbacks, False, has_progress_bar, self, **parameters
            )
        self.stop_predicting, records = False, []
        callbacks.on_predict_begin()
        for step, start in enumerate(starts):
            callbacks.on_predict_batch_begin(step)
            batch = keras_inputs.slice_examples(data.x, slice(start, start + batch_size))
            texts, inputs = keras_inputs.get_infer_arguments(self, batch)
            batch_records = model.infer(*texts, **inputs)
            records += batch_records
            callbacks.on_predict_batch_end(step, {"outputs": self._convert_records(batch_records)})
            if self.stop_predicting:
                break
        callbacks.on_predict_end()
        return self._convert_records(records)

    def _convert_records(self, records: list[Any]) -> Any:
        if not self.has_row_output:
            return records
        if self.dense_targets:
            return np.array([list(record["scores"].values()) for record in records], np.float32)
        return np.array([record["embedding"] for record in records], np.float32)

    def export(
        self, filepath: Any, format: str = "tf_saved_model", *args: Any, **kwargs: Any
    ) -> None:
        """Writes Keras's own SavedModel. `keras_bert.export.save` has every signature and runtime.

        Its `serve` is `call` if the task has one row of numbers for each text, and otherwise the
        function of the `serving_default` signature.
        """
        self.check_trained()
        if not self.has_row_output:
            if format != "tf_saved_model":
                raise InputError(f"`format` must be tf_saved_model; received {format!r}.")
            signature = cast(Any, self).get_signatures()[DEFAULT_SIGNATURE]
            archive = keras.export.ExportArchive()
            archive.track(self)
            archive.add_endpoint("serve", signature.function, signature.input_specs)
            archive.write_out(filepath, verbose=bool(kwargs.get("verbose")))
            return
        if len(args) < 2 and kwargs.get("input_signature") is None:
            kwargs["input_signature"] = [tf.TensorSpec([None], tf.string, "text")]
        super().export(filepath, format, *args, **kwargs)
