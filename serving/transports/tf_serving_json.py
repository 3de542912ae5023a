"""Converts the JSON of TF Serving's REST API to and from arrays and `tf.Example` messages."""

import base64
import math

import numpy as np
import tensorflow as tf
from grpc import StatusCode
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef
from tensorflow_serving.apis.input_pb2 import Input

from keras_bert.serving.errors import InvalidArgumentError, ServingError
from keras_bert.serving.tensors import CHUNK_ELEMENTS, Arrays, Output, Outputs
from keras_bert.serving.transports.json_writer import LazyList

# The JSON types that each kind of NumPy dtype accepts.
_JSON_TYPES: dict[str, set[type]] = {"f": {int, float}, "i": {int}, "u": {int}, "b": {bool}}


def read_inputs(instances: object, inputs: object, signature: SignatureDef) -> Arrays:
    """Returns the inputs of `signature`, given as rows (`instances`) or columns (`inputs`)."""
    specs = signature.inputs
    if instances is not None and inputs is not None:
        raise InvalidArgumentError(
            "Not formatted correctly: only one of 'inputs' and 'instances' may be given."
        )
    if instances is not None:
        columns = _transpose_instances(instances, sorted(specs))
    elif inputs is None:
        raise InvalidArgumentError("Missing 'inputs' or 'instances' key")
    elif isinstance(inputs, dict) and _has_named_inputs(inputs):
        columns = inputs
    elif len(specs) == 1:
        columns = dict.fromkeys(specs, inputs)
    else:
        raise InvalidArgumentError(
            f"inputs is a plain value; expected an object with {', '.join(sorted(specs))}."
        )
    if missing_names := sorted(name for name in specs if name not in columns):
        raise InvalidArgumentError(f"Missing named input: {missing_names[0]} in 'inputs' object.")
    for name in columns:
        if name not in specs:
            raise InvalidArgumentError(
                f"The input {name} is not one of {', '.join(sorted(specs))}; see 'signature_name'."
            )
    return {
        name: _convert_to_array(columns[name], name, tf.as_dtype(spec.dtype))
        for name, spec in specs.items()
    }


def format_outputs(outputs: Outputs, use_rows: bool) -> dict[str, object]:
    """Returns the predict reply for `outputs`, as rows if `use_rows` and else as columns."""
    row_counts = {output.shape[:1] for output in outputs.values()}
    if use_rows and (len(row_counts) != 1 or () in row_counts):
        raise InvalidArgumentError(
            "Tensors have different first dimensions; use the columnar form ('inputs')."
        )
    columns = {name: _format_column(name, output) for name, output in outputs.items()}
    key = "predictions" if use_rows else "outputs"
    if len(columns) == 1:
        return {key: columns.popitem()[1]}
    if not use_rows:
        return {key: columns}

    def build_row(index: int) -> dict[str, object]:
        return {name: column[index : index + 1][0] for name, column in columns.items()}

    row_size = sum(math.prod(output.shape[1:]) for output in outputs.values())
    return {key: LazyList(row_counts.pop()[0], row_size, build_row)}


def read_examples(examples: object, context: object, input_message: Input) -> None:
    """Writes a classify or regress request's `examples` and `context` to `input_message`."""
    if not isinstance(examples, list) or not examples:
        raise InvalidArgumentError("'examples' must be a list with at least one object.")
    example_list = input_message.example_list
    if context is not None:
        example_list = input_message.example_list_with_context
        _write_example(context, example_list.context)
    for example in examples:
        _write_example(example, example_list.examples.add())


def _has_named_inputs(value: object) -> bool:
    return isinstance(value, dict) and value.keys() != {"b64"}


def _transpose_instances(instances: object, names: list[str]) -> dict[str, object]:
    if not isinstance(instances, list) or not instances:
        raise InvalidArgumentError("No values in 'instances' array")
    if len(names) == 1 and not _has_named_inputs(instances[0]):
        return {names[0]: instances}
    for index, instance in enumerate(instances):
        if not isinstance(instance, dict) or instance.keys() != set(names):
            raise InvalidArgumentError(
                f"Instance {index} must be an object with exactly: {', '.join(names)}."
            )
    return {name: [instance[name] for instance in instances] for name in names}


def _convert_to_array(value: object, name: str, dtype: tf.DType) -> np.ndarray:
    if dtype in (tf.bfloat16, tf.float16) or dtype.is_complex:
        message = f"REST does not support {dtype.name} ({name})."
        raise ServingError(message, StatusCode.UNIMPLEMENTED)
    shape, items = [], [value]
    while items and isinstance(items[0], list):
        shape.append(len(items[0]))
        rows = [item for item in items if isinstance(item, list) and len(item) == shape[-1]]
        if len(rows) < len(items):
            raise InvalidArgumentError(f"The nested lists of {name} have different lengths.")
        items = [child for row in rows for child in row]
    type_message = f"A JSON value of {name} is not of expected type: {dtype.name}"
    array = np.empty(len(items), dtype.as_numpy_dtype)
    for start in range(0, len(items), CHUNK_ELEMENTS):
        chunk = items[start : start + CHUNK_ELEMENTS]
        if dtype == tf.string:
            chunk = [_convert_to_bytes(item, type_message) for item in chunk]
        elif not set(map(type, chunk)) <= _JSON_TYPES[array.dtype.kind]:
            raise InvalidArgumentError(type_message)
        try:
            array[start : start + CHUNK_ELEMENTS] = chunk
        except OverflowError:
            raise InvalidArgumentError(type_message) from None
    return array.reshape(shape)


def _convert_to_bytes(value: object, type_message: str) -> bytes:
    if isinstance(value, str):
        return value.encode()
    if not isinstance(value, dict) or not isinstance(value.get("b64"), str) or len(value) > 1:
        raise InvalidArgumentError(type_message)
    try:
        return base64.b64decode(value["b64"], validate=True)
    except ValueError:
        raise InvalidArgumentError("Unable to base64 decode a value.") from None


def _format_column(name: str, output: Output) -> Output | LazyList:
    if output.dtype != object:
        if output.dtype.kind not in _JSON_TYPES or output.dtype == np.float16:
            raise InvalidArgumentError(
                f"Failed to write JSON value for tensor type: {output.dtype}"
            )
        return output
    if not name.endswith("_bytes"):
        return output
    encode = np.frompyfunc(lambda value: {"b64": base64.b64encode(value).decode()}, 1, 1)
    if not output.ndim:
        return encode(output)
    row_size = math.prod(output.shape[1:])
    return LazyList(len(output), row_size, lambda index: encode(output[index : index + 1])[0])


def _write_example(features: object, example: tf.train.Example) -> None:
    if not isinstance(features, dict):
        raise InvalidArgumentError("An example must be a JSON object.")
    example.SetInParent()
    for name, value in features.items():
        values = value if isinstance(value, list) else [value]
        value_types, feature = set(map(type, values)), example.features.feature[name]
        type_message = f"The feature {name} is not of expected type: strings or numbers."
        if value_types <= {str, dict}:
            feature.bytes_list.value.extend(_convert_to_bytes(v, type_message) for v in values)
        elif value_types <= {int, bool} and all(abs(item) < 2**63 for item in values):
            feature.int64_list.value.extend(int(item) for item in values)
        elif value_types in ({float}, {int, float}):
            feature.float_list.value.extend(values)
        else:
            raise InvalidArgumentError(type_message)
