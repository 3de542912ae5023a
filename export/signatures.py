"""Traces the signatures of an export, and writes them with their warm-up requests."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping, Sequence

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2

from keras_bert.inference.graph import Signature, Tensors
from keras_bert.inference.model_metadata import ModelMetadata, encode_text_batch
from keras_bert.runtimes import layout
from keras_bert.utils.paths import gfile

_WARMUP_TEXT = "A [MASK] sentence, so that the first real request finds everything ready."


def create_describe_signature(metadata: ModelMetadata) -> Signature:
    """Returns the signature that outputs `metadata` as JSON."""
    return Signature(
        # It has a row for each input, so that it also works where TF Serving batches requests.
        lambda text: {"description": tf.fill(tf.shape(text), metadata.to_json())},
        [tf.TensorSpec([None], tf.string, "text")],
        lambda texts: {"text": encode_text_batch(texts, "texts")},
    )


def trace_signature(signature: Signature) -> tf.types.experimental.ConcreteFunction:
    """Returns the concrete function of `signature`, which first checks its inputs' shapes."""
    function, specs = signature.function, signature.input_specs
    if len(specs) > 1:
        function = _add_shape_check(function, specs)
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def write_saved_model(
    directory: str,
    signatures: Mapping[str, Signature],
    functions: Mapping[str, tf.types.experimental.ConcreteFunction],
    resources: Sequence[tf.saved_model.experimental.TrackableResource],
) -> None:
    """Writes a SavedModel.

    Args:
        directory: The unpublished version directory.
        signatures: The signatures, by name.
        functions: The result of `trace_signature` for each.
        resources: The lookup tables and other resources that the functions use.
    """
    # Tracking the Keras model would store its variables twice, or hide them from the C++ loader.
    root = tf.Module()
    root.weights = _list_captured_variables(functions.values())
    root.resources = list(resources)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(root, directory, dict(functions), options)

    # TensorFlow 2 marks every signature as Predict, and MultiInference dispatches on that name.
    if any(s.method_name != tf.saved_model.PREDICT_METHOD_NAME for s in signatures.values()):
        model = saved_model_pb2.SavedModel.FromString(
            layout.read_file(directory, layout.GRAPH_FILE)
        )
        for name, signature in signatures.items():
            model.meta_graphs[0].signature_def[name].method_name = signature.method_name
        layout.write_file(directory, layout.GRAPH_FILE, model.SerializeToString())


def _list_captured_variables(
    functions: Collection[tf.types.experimental.ConcreteFunction],
) -> list[tf.Variable]:
    """Returns the variables that `functions` compute with, each once.

    A function's `variables` also has those that were only read eagerly while it was traced.
    """
    handle_ids = {id(tensor) for function in functions for tensor in function.captured_inputs}
    return [
        variable
        for variable in {id(v): v for function in functions for v in function.variables}.values()
        if isinstance(variable, tf.distribute.DistributedValues)
        or id(variable.handle) in handle_ids
    ]


def write_warmup_requests(directory: str, signatures: Mapping[str, Signature]) -> None:
    """Writes a short and a longer warm-up request for each of `signatures` to `directory`."""
    path = os.path.join(directory, layout.WARMUP_FILE)
    gfile.makedirs(os.path.dirname(path))
    with tf.io.TFRecordWriter(path) as writer:
        for signature_name, signature in signatures.items():
            for repeat_count in (1, 4):
                log = prediction_log_pb2.PredictionLog()
                request = log.predict_log.request
                request.model_spec.signature_name = signature_name
                # One row a request fits any server's `max_batch_size`.
                inputs = signature.create_sample_inputs([_WARMUP_TEXT * repeat_count])
                for spec in signature.input_specs:
                    tensor = tf.make_tensor_proto(inputs[spec.name], spec.dtype)
                    request.inputs[spec.name].CopyFrom(tensor)
                writer.write(log.SerializeToString())


def _add_shape_check(
    function: Callable[..., Tensors], specs: Sequence[tf.TensorSpec]
) -> Callable[..., Tensors]:
    """Makes `function` check its inputs, which TF Serving does not compare with `specs`."""
    # The inputs of `encode` share their length too.
    compare_shapes = all(s.shape == [None, None] and s.dtype == tf.int32 for s in specs)
    names = ", ".join(spec.name for spec in specs)
    message = f"{names} must have the same {'shape' if compare_shapes else 'number of rows'}"

    def call_function(*tensors: tf.Tensor) -> Tensors:
        shapes = [tf.shape(t) if compare_shapes else tf.shape(t)[:1] for t in tensors]
        are_equal = tf.reduce_all([tf.reduce_all(shape == shapes[0]) for shape in shapes[1:]])
        with tf.control_dependencies([tf.raw_ops.Assert(condition=are_equal, data=[message])]):
            return function(*(tf.identity(tensor) for tensor in tensors))

    return call_function
