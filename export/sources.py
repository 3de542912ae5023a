"""What `save` needs to know of a task or of a user's Keras model."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_bert.inference.graph import LayerStackFn, Signature, Tensors
from keras_bert.inference.model_metadata import CUSTOM_TASK_NAME, DEFAULT_SIGNATURE, ModelMetadata
from keras_bert.models.encoder import Encoder, override_layer_stacks
from keras_bert.tasks.keras_facade import Task
from keras_bert.tokenizers.base import BaseTokenizer
from keras_bert.utils import compat
from keras_bert.utils.errors import InputError

_DEFAULT_INPUT_NAME, _DEFAULT_OUTPUT_NAME = "text", "output"

type InputSignature = tf.TensorSpec | list[tf.TensorSpec] | dict[str, tf.TensorSpec] | None


class ExportSource(NamedTuple):
    """A model to export.

    Attributes:
        metadata: Its inputs and records.
        encoders: The encoders whose layer stacks a runtime may run.
        resources: Its lookup tables and other resources, besides variables.
        get_signatures: Returns its signatures, given a `layer_stack_fn` or None for each encoder.
        probe_signature: A signature that runs every encoder when it is called eagerly.
        reads_masks: Whether `[MASK]` in a text is the mask token.
    """

    metadata: ModelMetadata
    encoders: list[Encoder]
    resources: list[tf.saved_model.experimental.TrackableResource]
    get_signatures: Callable[[Sequence[LayerStackFn | None]], dict[str, Signature]]
    probe_signature: str
    reads_masks: bool = False


def create_task_source(task: Task) -> ExportSource:
    """Returns the `ExportSource` of `task`."""
    return ExportSource(
        task.metadata,
        [task.encoder],
        task.tokenizer.get_resources(),
        lambda layer_stack_fns: task.get_signatures(*layer_stack_fns),
        "encode",
        task.reads_masks,
    )


def create_keras_source(model: keras.Model, input_signature: InputSignature = None) -> ExportSource:
    """Returns the `ExportSource` of a Keras model whose inputs include strings.

    Args:
        model: A built model.
        input_signature: As for `export.save`.
    """
    layers = compat.get_sublayers(model, recursive=True)
    encoders = [layer for layer in layers if isinstance(layer, Encoder)]
    tokenizers = [layer for layer in layers if isinstance(layer, BaseTokenizer)]
    structure = _get_input_structure(model, input_signature)
    model_specs = (
        list(structure.values()) if isinstance(structure, dict) else tf.nest.flatten(structure)
    )
    # A scalar for each row may also arrive as `[rows]` where the model takes `[rows, 1]`.
    row_shapes: dict[str, list[int | None]] = {
        s.name: [] if s.shape[1:] == [1] else s.shape[1:].as_list() for s in model_specs
    }
    specs = [tf.TensorSpec([None, *row_shapes[s.name]], s.dtype, s.name) for s in model_specs]
    specs.sort(key=lambda spec: (spec.dtype != tf.string, spec.name != _DEFAULT_INPUT_NAME))
    if specs[0].dtype != tf.string:
        raise InputError(
            "The model must have a string input, which a `Tokenizer` layer reads; its inputs are "
            f"{', '.join(spec.name for spec in specs)}."
        )

    def call_model(*tensors: tf.Tensor) -> Tensors:
        inputs = {spec.name: tensor for spec, tensor in zip(specs, tensors, strict=True)}

        def get_input(spec: tf.TensorSpec) -> tf.Tensor:
            return inputs[spec.name][:, None] if spec.shape[1:] == [1] else inputs[spec.name]

        outputs = model(tf.nest.map_structure(get_input, structure), training=False)
        return _name_outputs(model, outputs)

    def get_signatures(layer_stack_fns: Sequence[LayerStackFn | None]) -> dict[str, Signature]:
        def function(*tensors: tf.Tensor) -> Tensors:
            with override_layer_stacks(encoders, layer_stack_fns):
                return call_model(*tensors)

        create_inputs = functools.partial(metadata.build_sample_inputs, DEFAULT_SIGNATURE)
        return {DEFAULT_SIGNATURE: Signature(function, specs, create_inputs)}

    metadata = ModelMetadata(
        task=CUSTOM_TASK_NAME,
        signatures={DEFAULT_SIGNATURE: [spec.name for spec in specs]},
        output_schema={},
        labels=[],
        max_length=max((tokenizer.max_length for tokenizer in tokenizers), default=0),
        settings={},
        input_schema={
            spec.name: {"dtype": spec.dtype.name, "shape": row_shapes[spec.name]}
            for spec in specs
            if spec.dtype != tf.string or row_shapes[spec.name]
        },
    )
    sample = metadata.build_sample_inputs(DEFAULT_SIGNATURE, ["one text", "and another", "a third"])
    outputs = call_model(*(tf.constant(sample[spec.name], spec.dtype) for spec in specs))
    for name, output in outputs.items():
        if not isinstance(output, tf.Tensor) or output.shape[:1] != [3]:
            raise InputError(f"The output {name} must be a dense tensor with a row for each input.")
    # The capabilities are derived again, now that the outputs are known.
    schema = {name: name for name in outputs}
    metadata = dataclasses.replace(metadata, output_schema=schema, capabilities=frozenset())

    resources = [
        trackable
        for trackable in tf.train.TrackableView(model).descendants()
        if isinstance(trackable, tf.saved_model.experimental.TrackableResource)
    ]
    resources += [resource for tokenizer in tokenizers for resource in tokenizer.get_resources()]
    return ExportSource(metadata, encoders, resources, get_signatures, DEFAULT_SIGNATURE)


def _get_input_structure(model: keras.Model, input_signature: InputSignature) -> InputSignature:
    """Returns the argument of `model`, with a named `TensorSpec` instead of each tensor."""
    if input_signature is None:
        try:
            input_signature = model.inputs if isinstance(model, keras.Sequential) else model.input
        except (AttributeError, ValueError):  # A subclassed model does not declare its inputs.
            input_signature = tf.TensorSpec([None], tf.string)
    if isinstance(input_signature, list) and len(input_signature) == 1:
        [input_signature] = input_signature

    def create_spec(spec: tf.TensorSpec | keras.KerasTensor, name: str | None) -> tf.TensorSpec:
        if name is None:
            raise InputError("Each `TensorSpec` in a list for `input_signature` needs a name.")
        return tf.TensorSpec([None, *spec.shape[1:]], spec.dtype, name)

    if isinstance(input_signature, dict):
        return {name: create_spec(spec, name) for name, spec in input_signature.items()}
    if isinstance(input_signature, list | tuple):
        return [create_spec(spec, spec.name) for spec in input_signature]
    name = input_signature.name
    is_generated = not name or name.startswith(("keras_tensor", "input_layer"))
    return create_spec(input_signature, _DEFAULT_INPUT_NAME if is_generated else name)


def _name_outputs(model: keras.Model, outputs: Any) -> Tensors:
    """Returns `outputs` by key or by layer name, with floats as float32, which REST can carry."""
    if not isinstance(outputs, dict):
        outputs = tf.nest.flatten(outputs)
        names = list(getattr(model, "output_names", None) or [])
        if len(set(names)) != len(outputs):
            suffixes = [f"_{index}" for index in range(len(outputs))] if outputs[1:] else [""]
            names = [_DEFAULT_OUTPUT_NAME + suffix for suffix in suffixes]
        outputs = dict(zip(names, outputs, strict=True))
    return {
        name: tf.cast(output, tf.float32)
        if getattr(output, "dtype", None) in (tf.float16, tf.bfloat16)
        else output
        for name, output in outputs.items()
    }
