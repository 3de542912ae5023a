"""Starts servers on loopback, and calls them with the stock gRPC stubs and plain HTTP."""

import contextlib
import json
import shutil
import socket
import time
import urllib.error
import urllib.parse
import urllib.request

import grpc
import pytest
import tensorflow as tf
from prometheus_client.parser import text_string_to_metric_families
from tensorflow_serving.apis import model_service_pb2_grpc, predict_pb2, prediction_service_pb2_grpc

from keras_bert import serving
from keras_bert.serving import metrics

TIMEOUT_SECONDS = 120
PREDICT_METHOD = "/tensorflow.serving.PredictionService/Predict"
PREDICT_PATH = "/v1/models/default:predict"
# Warm-up optimizes the graph of every signature. The shared `endpoint` fixture covers it.
NO_WARMUP = {"enable_model_warmup": False}


class Endpoint:
    def __init__(self, address, url, server=None):
        self.address, self.url, self.server = address, url, server
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
        self.channel = grpc.insecure_channel(address, options)
        self.prediction_stub = prediction_service_pb2_grpc.PredictionServiceStub(self.channel)
        self.model_stub = model_service_pb2_grpc.ModelServiceStub(self.channel)

    def predict(self, texts=None, name="default", timeout=TIMEOUT_SECONDS, **arguments):
        request = build_predict_request(texts, name, **arguments)
        return self.prediction_stub.Predict(request, timeout=timeout)

    def send_http(self, path, body=None, method=None, ssl_context=None, **headers):
        """Returns the status, and the parsed JSON or the text of the reply."""
        with self.open_http(path, body, method, ssl_context, **headers) as reply:
            is_json = reply.headers.get_content_type() == "application/json"
            return reply.status, json.load(reply) if is_json else reply.read().decode()

    def open_http(self, path, body=None, method=None, ssl_context=None, **headers):
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        handlers = [urllib.request.ProxyHandler({})]
        if ssl_context:
            handlers.append(urllib.request.HTTPSHandler(context=ssl_context))
        try:
            return urllib.request.build_opener(*handlers).open(request, timeout=TIMEOUT_SECONDS)
        except urllib.error.HTTPError as error:
            return error

    def open_socket(self, data=b""):
        """Connects to the HTTP port and sends `data`."""
        url = urllib.parse.urlsplit(self.url)
        connection = socket.create_connection((url.hostname, url.port), TIMEOUT_SECONDS)
        connection.sendall(data)
        return connection

    def get_version_states(self, name="default"):
        statuses = self.send_http(f"/v1/models/{name}")[1]["model_version_status"]
        return {int(status["version"]): status["state"] for status in statuses}

    def get_used_bytes(self):
        return self.server._middleware.memory_budget.used_bytes


@contextlib.contextmanager
def start_server(**fields):
    config = serving.ServerConfig(**{"port": 0, "rest_api_port": -1} | fields)
    with serving.Server(config) as server:
        endpoint = Endpoint(server.address, server.rest_url, server)
        with endpoint.channel:
            yield endpoint


def configure_server(**fields):
    """Marks a test whose `generic_endpoint` gets `fields` of `ServerConfig`."""
    return pytest.mark.parametrize("generic_endpoint", [fields], indirect=True, ids=["server"])


def build_predict_request(texts=None, name="default", signature="", **inputs):
    request = predict_pb2.PredictRequest(model_spec={"name": name, "signature_name": signature})
    if texts is not None:
        inputs["text"] = tf.constant(texts, tf.string)
    for key, values in inputs.items():
        values = values.numpy() if hasattr(values, "numpy") else values
        request.inputs[key].CopyFrom(tf.make_tensor_proto(values))
    return request


def format_http_request(body, path=PREDICT_PATH, content_length=None):
    length = content_length or len(body)
    return f"POST {path} HTTP/1.1\r\nHost: test\r\nContent-Length: {length}\r\n\r\n".encode() + body


def format_model_config(extra_fields="", **base_paths):
    """Returns a `ModelServerConfig` in text format. The first model gets `extra_fields`."""
    entries = [
        f'config {{ name: "{name}" base_path: "{path}" model_platform: "tensorflow" '
        f"{extra_fields if index == 0 else ''} }}"
        for index, (name, path) in enumerate(base_paths.items())
    ]
    return f"model_config_list {{ {' '.join(entries)} }}"


def publish_version(base_path, version):
    """Atomically adds a copy of version 1."""
    shutil.copytree(base_path / "1", base_path / "partial").rename(base_path / str(version))


def wait_until(predicate):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def get_metric(name, **labels):
    """Returns the sum of the samples of a TF Serving metric that have `labels`."""
    return sum(
        sample.value
        for family in text_string_to_metric_families(metrics.format_metrics())
        for sample in family.samples
        if sample.name.removesuffix("_total") == f":tensorflow:serving:{name}"
        and labels.items() <= sample.labels.items()
    )
