"""Protocol buffer messages that cannot be imported from tensorflow-serving-api.

That package's modules import TensorFlow, so the client uses wire-compatible subsets of the Predict
messages. The package does not include the messages of three config files. `Class.pb()` is the
underlying protobuf class.
"""

import proto
from google.protobuf.wrappers_pb2 import BoolValue, Int64Value, StringValue

__protobuf__ = proto.module(package="keras_bert.serving")


class Dimension(proto.Message):
    size = proto.Field(proto.INT64, number=1)


class TensorShape(proto.Message):
    dim = proto.RepeatedField(Dimension, number=2)


class Tensor(proto.Message):
    dtype = proto.Field(proto.INT32, number=1)
    tensor_shape = proto.Field(TensorShape, number=2)
    tensor_content = proto.Field(proto.BYTES, number=4)
    float_val = proto.RepeatedField(proto.FLOAT, number=5)
    double_val = proto.RepeatedField(proto.DOUBLE, number=6)
    int_val = proto.RepeatedField(proto.INT32, number=7)
    string_val = proto.RepeatedField(proto.BYTES, number=8)
    int64_val = proto.RepeatedField(proto.INT64, number=10)
    bool_val = proto.RepeatedField(proto.BOOL, number=11)
    half_val = proto.RepeatedField(proto.INT32, number=13)
    uint32_val = proto.RepeatedField(proto.UINT32, number=16)
    uint64_val = proto.RepeatedField(proto.UINT64, number=17)


class ModelSpec(proto.Message):
    name = proto.Field(proto.STRING, number=1)
    version = proto.Field(Int64Value, number=2)
    signature_name = proto.Field(proto.STRING, number=3)
    version_label = proto.Field(proto.STRING, number=4)


class PredictRequest(proto.Message):
    model_spec = proto.Field(ModelSpec, number=1)
    inputs = proto.MapField(proto.STRING, proto.MESSAGE, number=2, message=Tensor)


class PredictResponse(proto.Message):
    outputs = proto.MapField(proto.STRING, proto.MESSAGE, number=1, message=Tensor)
    model_spec = proto.Field(ModelSpec, number=2)


# The config files are in text format, so only the field names below must match TF Serving's.


class BatchingParameters(proto.Message):
    max_batch_size = proto.Field(Int64Value, number=1)
    batch_timeout_micros = proto.Field(Int64Value, number=2)
    max_enqueued_batches = proto.Field(Int64Value, number=3)
    num_batch_threads = proto.Field(Int64Value, number=4)
    thread_pool_name = proto.Field(StringValue, number=5)
    allowed_batch_sizes = proto.RepeatedField(proto.INT64, number=6)
    pad_variable_length_inputs = proto.Field(proto.BOOL, number=7)
    enable_large_batch_splitting = proto.Field(BoolValue, number=8)
    max_execution_batch_size = proto.Field(Int64Value, number=9)


class PrometheusConfig(proto.Message):
    enable = proto.Field(proto.BOOL, number=1)
    path = proto.Field(proto.STRING, number=2)


class MonitoringConfig(proto.Message):
    prometheus_config = proto.Field(PrometheusConfig, number=1)


class SSLConfig(proto.Message):
    server_key = proto.Field(proto.STRING, number=1)
    server_cert = proto.Field(proto.STRING, number=2)
    custom_ca = proto.Field(proto.STRING, number=3)
    client_verify = proto.Field(proto.BOOL, number=4)
