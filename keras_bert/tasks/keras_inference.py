"""Implements `Task.call` and `Task.predict`, which document the arguments."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert.inference.prediction import Model
from keras_bert.layers import packing
from keras_bert.tasks import keras_inputs
from keras_bert.tasks.base import TaskDefinition
from keras_bert.tasks.distributed_inference import DistributedModel
from keras_bert.training import distribution, keras_callbacks
from keras_bert.training.config import TrainingConfig
from keras_bert.utils.errors import InputError
from keras_bert.utils.forking import check_not_forked


def call_on_texts(task: TaskDefinition, inputs: Any, training: bool) -> tf.Tensor:
    """Returns the `row_output` of `task` for the texts or pairs `inputs`."""
    if task.row_output is None:
        raise InputError(f"The task {task.task_name} gives records: call `infer`.")
    inputs = keras_inputs.order_columns(task, inputs)
    columns = [tf.convert_to_tensor(c) for c in (inputs if type(inputs) is tuple else [inputs])]
    if len(columns) == 1 and columns[0].shape[1:] == [2]:
        columns = tf.unstack(columns[0], axis=1)
    names = task.signature_inputs[task.metadata.get_signature_name(len(columns))]
    sequences, context, features = task.preprocess(
        {name: tf.reshape(column, [-1]) for name, column in zip(names, columns, strict=False)}
    )
    batch = packing.pack(sequences) | dict(features)
    outputs = task.select_outputs(task.forward(batch, training), batch)
    return task.postprocess(outputs, context)[task.row_output]


def predict(
    task: TaskDefinition,
    config: TrainingConfig,
    x: Any,
    batch_size: int | None,
    verbose: int | str,
    steps: int | None,
    callbacks: Any,
) -> Any:
    """Runs `task` on `x`, on the devices of its strategy. `config` supplies `xla`."""
    check_not_forked()
    task.check_trained()
    keras_inputs.check_counts(batch_size=batch_size, steps=steps)
    data = keras_inputs.read_data(task, x, limit=keras_inputs.BatchLimit(steps, batch_size))
    example_count = keras_inputs.count_examples(data.x) or 1
    default_size = data.batch_size or keras_inputs.DEFAULT_BATCH_SIZE
    batch_size = batch_size or (default_size if steps else example_count)
    starts = range(0, example_count, batch_size)[:steps]
    model: Model = task
    strategy = task.distribute_strategy
    is_tpu = distribution.get_device_type(strategy) == "TPU"
    # A multi-task model has no single `forward`, and runs on the first local device.
    if (strategy.num_replicas_in_sync > 1 or is_tpu) and not task.metadata.tasks:
        model = DistributedModel(task, config, strategy)
    verbose = 0 if verbose == "auto" else verbose
    callbacks = keras_callbacks.create_callback_list(
        task, callbacks, verbose, 1, len(starts), False
    )
    task.stop_predicting, records = False, []
    callbacks.on_predict_begin()
    for step, start in enumerate(starts):
        callbacks.on_predict_batch_begin(step)
        batch = keras_inputs.slice_examples(data.x, slice(start, start + batch_size))
        texts, inputs = keras_inputs.get_infer_arguments(task, batch)
        batch_records = model.infer(*texts, **inputs)
        records += batch_records
        callbacks.on_predict_batch_end(step, {"outputs": _convert_records(task, batch_records)})
        if task.stop_predicting:
            break
    callbacks.on_predict_end()
    return _convert_records(task, records)


def _convert_records(task: TaskDefinition, records: list[Any]) -> Any:
    if task.row_output is None:
        return records
    rows = (record[task.row_output] for record in records)
    return np.array([[*x.values()] if isinstance(x, dict) else x for x in rows], np.float32)
