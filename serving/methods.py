"""TF Serving's Predict and GetModelMetadata methods, with its checks and error messages."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf
from google.protobuf import wrappers_pb2
from grpc import StatusCode
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.core.protobuf.meta_graph_pb2 import TensorInfo
from tensorflow_serving.apis import get_model_metadata_pb2
from tensorflow_serving.apis.model_pb2 import ModelSpec
from tensorflow_serving.apis.predict_pb2 import PredictRequest, PredictResponse

from keras_bert.inference.model_metadata import DEFAULT_SIGNATURE
from keras_bert.serving import tensors
from keras_bert.serving.errors import InvalidArgumentError, LimitExceededError, ServingError
from keras_bert.serving.request_context import RequestContext
from keras_bert.serving.servable import Servable
from keras_bert.serving.tensors import CHUNK_ELEMENTS, Arrays, Output, Outputs

_MAP_KEY_FIELD_NUMBER, _MAP_VALUE_FIELD_NUMBER = 1, 2
_LENGTH_DELIMITED_WIRE_TYPE = 2


async def run_predict(
    servable: Servable, request: PredictRequest, context: RequestContext
) -> bytes:
    """Runs `request` on `servable`, and returns the serialized `PredictResponse`."""
    name = get_signature_name(request.model_spec)
    if name not in servable.signatures:
        message = f'Serving signature key "{name}" not found.'
        raise ServingError(message, StatusCode.FAILED_PRECONDITION)
    signature = servable.signatures[name]
    input_tensors = {**signature.defaults, **request.inputs}
    _check_inputs(input_tensors, signature.inputs)
    await context.offload(_reserve_inputs, servable, input_tensors, context)
    inputs = await context.offload(_read_inputs, input_tensors, signature.inputs)
    output_names: list[str] = []
    for key in request.output_filter:
        if key not in signature.outputs:
            raise InvalidArgumentError(f"output tensor alias not found in signature: {key}")
        if key in output_names:
            raise InvalidArgumentError(f"duplicate output tensor alias: {key}")
        output_names.append(key)

    outputs = await servable.run(context, name, inputs, output_names)
    return await context.offload(_serialize_response, servable, name, outputs, context)


def get_model_metadata(
    servable: Servable, fields: Sequence[str]
) -> get_model_metadata_pb2.GetModelMetadataResponse:
    """Returns the metadata of `servable` for `fields`, a request's `metadata_field` values."""
    if not fields:
        raise InvalidArgumentError(
            "GetModelMetadataRequest must specify at least one metadata_field"
        )
    for field in fields:
        if field != "signature_def":
            raise InvalidArgumentError(f"Metadata field {field} is not supported")
    response = get_model_metadata_pb2.GetModelMetadataResponse()
    set_model_spec(response.model_spec, servable, "")
    signatures = get_model_metadata_pb2.SignatureDefMap(signature_def=servable.signatures)
    response.metadata["signature_def"].Pack(signatures)
    return response


def get_signature_name(model_spec: ModelSpec) -> str:
    """Returns the signature that `model_spec` selects."""
    return model_spec.signature_name or DEFAULT_SIGNATURE


def set_model_spec(model_spec: ModelSpec, servable: Servable, signature: str) -> None:
    """Writes the name and version of `servable`, and `signature`, to `model_spec`."""
    model_spec.name, model_spec.signature_name = servable.name, signature
    model_spec.version.value = servable.version


def _check_inputs(
    input_tensors: Mapping[str, TensorProto], specs: Mapping[str, TensorInfo]
) -> None:
    if len(input_tensors) != len(specs):
        raise InvalidArgumentError(
            f"input size does not match signature: {len(input_tensors)}!={len(specs)}; "
            f"the inputs are {', '.join(sorted(specs))}"
        )
    for key in input_tensors:
        if key not in specs:
            raise InvalidArgumentError(
                f"Signature input alias: {key} is not one of {', '.join(sorted(specs))}"
            )


def _reserve_inputs(
    servable: Servable, input_tensors: Mapping[str, TensorProto], context: RequestContext
) -> None:
    """Checks the declared sizes of `input_tensors` before any array is allocated."""
    implicit_bytes = 0
    for key, tensor in input_tensors.items():
        try:
            implicit_bytes += tensors.count_implicit_bytes(tensor)
        except ValueError as error:
            raise InvalidArgumentError(f"tensor parsing error: {key} ({error})") from None
        if tensor.dtype == tf.string.as_datatype_enum:
            servable.check_text_count(math.prod(tensors.get_shape(tensor)))
    if implicit_bytes > (limit := servable.config.max_request_bytes):
        raise LimitExceededError(f"The input shapes exceed {limit} bytes (--max_request_bytes).")
    context.reservation.add(implicit_bytes)


def _read_inputs(
    input_tensors: Mapping[str, TensorProto], specs: Mapping[str, TensorInfo]
) -> Arrays:
    inputs = {}
    for index, (key, tensor) in enumerate(sorted(input_tensors.items())):
        try:
            tensors.check_value_fields(tensor)
            inputs[key] = tensors.read_tensor(tensor)
        except (ValueError, OverflowError) as error:
            raise InvalidArgumentError(f"tensor parsing error: {key} ({error})") from None
        if tensor.dtype != specs[key].dtype:
            expected, actual = _get_dtype_name(specs[key].dtype), _get_dtype_name(tensor.dtype)
            raise InvalidArgumentError(
                f"Expects arg[{index}] to be {expected} but {actual} is provided ({key})"
            )
    return inputs


def _get_dtype_name(data_type: int) -> str:
    name = tf.as_dtype(data_type).name
    return {"float32": "float", "float64": "double"}.get(name, name)


def _serialize_response(
    servable: Servable, signature: str, outputs: Outputs, context: RequestContext
) -> bytes:
    """Serializes `outputs` as a `PredictResponse`, in chunks.

    `SerializeToString` holds the GIL throughout, which takes seconds for a large response.
    Concatenated messages parse as one whose repeated fields are concatenated, so each chunk of
    values is serialized separately, and only the enclosing length prefixes are written here.
    """
    response = PredictResponse()
    set_model_spec(response.model_spec, servable, signature)
    buffers = [response.SerializeToString()]
    for name, output in outputs.items():
        use_content = servable.config.enable_serialization_as_tensor_content
        use_content &= output.dtype != object
        value_buffers = []
        for values in _iterate_chunks(output):
            context.reservation.check_open()
            value_buffers.append(values.tobytes() if use_content else _serialize_values(values))
        if use_content:
            value_buffers = _frame_field(TensorProto.TENSOR_CONTENT_FIELD_NUMBER, value_buffers)
        header = TensorProto()
        tensors.write_header(output, header)
        map_entry = _frame_field(_MAP_KEY_FIELD_NUMBER, [name.encode()])
        map_entry += _frame_field(
            _MAP_VALUE_FIELD_NUMBER, [header.SerializeToString(), *value_buffers]
        )
        buffers += _frame_field(PredictResponse.OUTPUTS_FIELD_NUMBER, map_entry)
    return b"".join(buffers)  # This releases the GIL while it copies a large result.


def _iterate_chunks(output: Output) -> Iterator[np.ndarray]:
    """Yields the elements of `output` in row-major order, at most `CHUNK_ELEMENTS` at a time."""
    if isinstance(output, np.ndarray):
        output = output.reshape(-1)
    row_step = max(CHUNK_ELEMENTS // (math.prod(output.shape[1:]) or 1), 1)
    for row in range(0, len(output), row_step):
        values = output[row : row + row_step].ravel()
        for start in range(0, len(values), CHUNK_ELEMENTS):
            yield values[start : start + CHUNK_ELEMENTS]


def _serialize_values(values: np.ndarray) -> bytes:
    tensor = TensorProto()
    tensors.append_values(values, tensor)
    return tensor.SerializeToString()


def _frame_field(field_number: int, buffers: list[bytes]) -> list[bytes]:
    """Prepends the tag of `field_number` and the length to the field's content, `buffers`."""
    # A serialized wrapper is a one-byte tag and a varint, or empty for the value 0.
    wrapper = wrappers_pb2.UInt64Value(value=sum(map(len, buffers))).SerializeToString()
    tag = bytes([field_number << 3 | _LENGTH_DELIMITED_WIRE_TYPE])
    return [tag + (wrapper[1:] or b"\0"), *buffers]
