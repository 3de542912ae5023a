"""Tensor encodings, against TensorFlow's own."""

import types

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2

from keras_bert.serving import ServerConfig, messages, methods, tensors
from keras_bert.serving.memory_budget import MemoryBudget, Reservation
from keras_bert.serving.request_context import RequestContext

DTYPES = [tf.float32, tf.float64, tf.float16, tf.bfloat16, tf.int8, tf.int32, tf.int64, tf.uint64]
DTYPES += [tf.bool, tf.complex64, tf.string]


def create_array(dtype, shape):
    values = np.random.default_rng(0).integers(0, 100, shape)
    if dtype == tf.string:
        return np.array([b"\xff" * value for value in values.flat], object).reshape(shape)
    return np.asarray(values.astype(dtype.as_numpy_dtype))


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: dtype.name)
def test_read_tensor_inverts_tensorflow_encodings(dtype):
    array = create_array(dtype, (3, 2))
    serialized = tf.io.serialize_tensor(tf.constant(array, dtype)).numpy()
    for tensor in (tf.make_tensor_proto(array), methods.TensorProto.FromString(serialized)):
        np.testing.assert_array_equal(tensors.read_tensor(tensor), array)


def test_read_tensor_repeats_last_value():
    tensor = tf.make_tensor_proto([1.0, 2.0], shape=[2, 2])
    assert tensors.count_implicit_bytes(tensor) == 8
    assert tensors.read_tensor(tensor).tolist() == [[1, 2], [2, 2]]


@pytest.mark.parametrize("use_content", [False, True])
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 3), (2, 20)], ids=str)
def test_chunked_response_parses_as_predict_response(shape, use_content, monkeypatch):
    monkeypatch.setattr(methods, "CHUNK_ELEMENTS", 7)
    outputs = {dtype.name: create_array(dtype, shape) for dtype in DTYPES}
    config = ServerConfig(enable_serialization_as_tensor_content=use_content)
    servable = types.SimpleNamespace(name="model", version=3, config=config)
    context = RequestContext(Reservation(MemoryBudget(1)))
    serialized = methods._serialize_response(servable, "s", outputs, context)
    response = predict_pb2.PredictResponse.FromString(serialized)
    assert response.model_spec.version.value == 3
    assert bool(response.outputs["float32"].tensor_content) == (use_content and 0 not in shape)
    for name, expected in outputs.items():
        np.testing.assert_array_equal(
            tf.make_ndarray(response.outputs[name]), expected, strict=True
        )


@pytest.mark.parametrize("dtype", [d for d in DTYPES if not d.is_complex], ids=lambda d: d.name)
def test_client_request_parses_as_predict_request(dtype):
    request = messages.PredictRequest.pb()(model_spec={"name": "model", "version_label": "stable"})
    tensors.write_tensor(array := create_array(dtype, (2, 3)), request.inputs["x"])
    parsed = predict_pb2.PredictRequest.FromString(request.SerializeToString())
    assert (parsed.model_spec.name, parsed.model_spec.version_label) == ("model", "stable")
    np.testing.assert_array_equal(tf.make_ndarray(parsed.inputs["x"]), array, strict=True)
