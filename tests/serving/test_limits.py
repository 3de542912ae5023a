"""Fairness, memory bounds and timeouts, through both transports."""

import contextlib
import gzip
import json
import random
import socket
import threading
import time
from unittest import mock

import grpc
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import classification_pb2, predict_pb2

from keras_bert import serving
from keras_bert.export.runner import SavedModelRunner
from keras_bert.serving import methods
from keras_bert.serving.transports import grpc_reader, json_reader, json_writer
from tests import tiny
from tests.serving import helpers
from tests.serving.helpers import (
    NO_WARMUP,
    PREDICT_PATH,
    TIMEOUT_SECONDS,
    configure_server,
    start_server,
    wait_until,
)

MEBIBYTE = 1 << 20
LONG_TEXT = "Ada lived in London. " * 5000
# One long row pads a thousand short ones: 12 bytes x 2,002 tokens x 1,000 rows.
PADDED_TOKENIZE_BODY = {"signature_name": "tokenize", "inputs": ["a, " * 1000] + ["a"] * 999}
LARGE_REPLY_BODY = {"signature_name": "zeros", "inputs": [8, MEBIBYTE]}  # 32 MiB of float32.


@pytest.fixture(scope="module")
def tagger_endpoint(get_export_directory):
    fields = {"max_batch_tokens": 512, "max_reply_bytes": 16 * MEBIBYTE} | NO_WARMUP
    with start_server(model_base_path=get_export_directory("tag"), **fields) as endpoint:
        yield endpoint


@pytest.fixture
def gated_micro_batches(monkeypatch):
    """Pauses each long text at its second micro-batch. Yields a log and the releasing event."""
    log, released, run_signature = [], threading.Event(), SavedModelRunner.run

    def run_with_gate(runner, signature, inputs, outputs, before_micro_batch):
        def pause(token_count):
            log.append("micro-batch")
            if len(log) > 1:
                released.wait(TIMEOUT_SECONDS)
            before_micro_batch(token_count)

        try:
            return run_signature(runner, signature, inputs, outputs, before_micro_batch and pause)
        finally:
            if before_micro_batch:
                log.append("end")

    monkeypatch.setattr(SavedModelRunner, "run", run_with_gate)
    yield log, released
    released.set()


def test_short_request_is_answered_between_windows_of_long_texts(
    tagger_endpoint, gated_micro_batches, get_task
):
    log, released = gated_micro_batches
    request = helpers.build_predict_request([LONG_TEXT])
    futures = [tagger_endpoint.prediction_stub.Predict.future(request) for _ in range(4)]
    wait_until(lambda: len(log) >= 3)
    records = serving.Client(tagger_endpoint.address).infer(["Ada lived here"])
    assert not any(future.done() for future in futures)
    released.set()
    tiny.assert_same(records, get_task("tag").infer(["Ada lived here"]))
    [expected] = get_task("tag").infer([LONG_TEXT])
    for future in futures:
        assert future.result().outputs["starts"].int_val == [
            e["start"] for e in expected["entities"]
        ]


@pytest.mark.parametrize("transport", ["grpc", "rest"])
def test_long_text_stops_when_caller_disconnects(tagger_endpoint, gated_micro_batches, transport):
    log, released = gated_micro_batches
    if transport == "grpc":
        request = helpers.build_predict_request([LONG_TEXT])
        disconnect = tagger_endpoint.prediction_stub.Predict.future(request).cancel
    else:
        request = helpers.format_http_request(json.dumps({"inputs": [LONG_TEXT]}).encode())
        disconnect = tagger_endpoint.open_socket(request).close
    wait_until(lambda: len(log) == 2)
    disconnect()
    wait_until(lambda: tagger_endpoint.get_used_bytes() == 0)
    tagger_endpoint.send_http("/health")  # The loop has now delivered the cancellation.
    released.set()
    wait_until(lambda: "end" in log)
    assert log == ["micro-batch", "micro-batch", "end"]


def test_idle_server_never_rejects_sequential_client(get_export_directory):
    generator = random.Random(0)
    fields = {"max_batch_tokens": 256, "max_enqueued_batches": 1, "max_inflight_bytes": 1024}
    fields |= NO_WARMUP
    with start_server(model_base_path=get_export_directory("embed"), **fields) as endpoint:
        for _ in range(15):
            row_count, word_count = (
                generator.choice([1, 2, 16, 100]),
                generator.choice([1, 30, 300]),
            )
            texts = ["blue " * generator.randint(1, word_count) for _ in range(row_count)]
            status, reply = endpoint.send_http("/v1/embeddings", {"input": texts})
            assert (status, len(reply.get("data", ()))) == (200, row_count)
            wait_until(lambda: endpoint.get_used_bytes() == 0)
            assert len(tf.make_ndarray(endpoint.predict(texts).outputs["embedding"])) == row_count
            wait_until(lambda: endpoint.get_used_bytes() == 0)


def test_oversized_padded_reply_is_rejected_after_first_batch(tagger_endpoint, monkeypatch):
    run_signature = mock.create_autospec(SavedModelRunner.run, side_effect=SavedModelRunner.run)
    monkeypatch.setattr(SavedModelRunner, "run", run_signature)
    status, reply = tagger_endpoint.send_http(PREDICT_PATH, PADDED_TOKENIZE_BODY)
    assert status == 400
    assert "--max_reply_bytes" in reply["error"]
    assert run_signature.call_count == 1


def test_streamed_padded_reply_equals_grpc_reply(tagger_endpoint, get_task):
    texts = ["a"] * 150 + ["blue, " * 400] + ["door"] * 149
    expected = get_task("tag").tokenize(texts)
    body = {"signature_name": "tokenize", "instances": texts}
    rows = tagger_endpoint.send_http(PREDICT_PATH, body)[1]["predictions"]
    outputs = tagger_endpoint.predict(texts, signature="tokenize").outputs
    for name, array in expected.items():
        np.testing.assert_array_equal(tiny.get_column(rows, name), array)
        np.testing.assert_array_equal(tf.make_ndarray(outputs[name]), array)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        (json_reader, "parse_document"),
        (json_writer, "serialize_value"),
        (grpc_reader, "_finish_read"),
        (methods, "_read_inputs"),
        (methods, "_serialize_response"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_large_message_is_converted_off_event_loop(generic_endpoint, monkeypatch, module, name):
    thread_names, function = set(), getattr(module, name)

    def record_thread(*arguments):
        thread_names.add(threading.current_thread().name)
        return function(*arguments)

    def upload_slowly():
        wait_until(lambda: generic_endpoint.server._middleware.request_count)
        time.sleep(0.5)
        yield helpers.build_predict_request(x=[1.0] * 70_000).SerializeToString()

    monkeypatch.setattr(module, name, record_thread)
    if module in (json_reader, json_writer):
        values = generic_endpoint.send_http(PREDICT_PATH, {"inputs": [1.0] * 70_000})[1]["outputs"]
    else:
        reply = generic_endpoint.channel.stream_unary(helpers.PREDICT_METHOD)(upload_slowly())
        values = predict_pb2.PredictResponse.FromString(reply).outputs["y"].float_val
    assert values == [2] * 70_000
    assert thread_names and "serving" not in thread_names


@configure_server(max_inflight_bytes=48 * MEBIBYTE)
def test_unread_reply_counts_against_bytes_in_flight(generic_endpoint):
    with generic_endpoint.open_http(PREDICT_PATH, LARGE_REPLY_BODY):
        status, reply = generic_endpoint.send_http(PREDICT_PATH, LARGE_REPLY_BODY)
        assert status == 503
        assert "--max_inflight_bytes" in reply["error"]
        with pytest.raises(grpc.RpcError, match="--max_inflight_bytes"):
            generic_endpoint.predict(signature="zeros", x=np.array([8, MEBIBYTE]))
        assert generic_endpoint.send_http(PREDICT_PATH, {"inputs": [1]})[0] == 200
    wait_until(lambda: generic_endpoint.get_used_bytes() == 0)


@configure_server(io_timeout_seconds=0.2)
def test_unread_reply_times_out(generic_endpoint):
    with generic_endpoint.open_http(PREDICT_PATH, LARGE_REPLY_BODY) as reply:
        assert reply.status == 200
        wait_until(lambda: generic_endpoint.get_used_bytes() == 0)


@configure_server(io_timeout_seconds=0.2, rest_api_timeout_in_ms=0)
def test_stalled_http_body_times_out(generic_endpoint):
    request = helpers.format_http_request(b"{", content_length=100)
    with generic_endpoint.open_socket(request) as connection:
        assert connection.recv(1024).startswith(b"HTTP/1.1 504")


@configure_server(io_timeout_seconds=0.2)
@pytest.mark.parametrize("request_count", [0, 1])
def test_stalled_http_headers_time_out(generic_endpoint, request_count):
    requests = helpers.format_http_request(b'{"inputs": [1]}') * request_count
    with generic_endpoint.open_socket(requests + b"POST / HTTP/1.1\r\n") as connection:
        connection.settimeout(20)
        assert connection.makefile("rb").read().count(b"200 OK") == request_count


@configure_server(io_timeout_seconds=0.2)
def test_stalled_grpc_handshake_times_out(generic_endpoint):
    with socket.create_connection(generic_endpoint.address.split(":"), 20) as connection:
        connection.sendall(b"PRI * HTTP/2.0\r\n")
        with contextlib.suppress(ConnectionResetError):
            connection.makefile("rb").read()  # The server's settings, up to the end of the stream.
        assert connection.recv(1) == b""


@pytest.mark.parametrize("generic_endpoint", [{"io_timeout_seconds": 1}], indirect=True)
def test_stalled_grpc_upload_holds_request_size_until_timeout(generic_endpoint, monkeypatch):
    monkeypatch.setattr(grpc_reader, "_SLOW_UPLOAD_SECONDS", 0.01)
    finished = threading.Event()
    stalled_messages = iter(lambda: finished.wait(TIMEOUT_SECONDS), True)
    future = generic_endpoint.channel.stream_unary(helpers.PREDICT_METHOD).future(stalled_messages)
    wait_until(lambda: generic_endpoint.get_used_bytes() == 64 * MEBIBYTE)
    assert "--io_timeout_seconds" in future.details()
    finished.set()


@pytest.mark.parametrize(
    "error", [MemoryError(), tf.errors.ResourceExhaustedError(None, None, "OOM")], ids=repr
)
def test_out_of_memory_is_retried_by_client(tagger_endpoint, monkeypatch, error):
    def raise_once(*_):
        monkeypatch.undo()
        raise error

    monkeypatch.setattr(SavedModelRunner, "run", raise_once)
    assert len(serving.Client(tagger_endpoint.address, retries=1).infer(["a"])) == 1


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["a"] * 101, "--max_request_texts"),
        (["a" * 5001], "--max_text_characters"),
        (["a" * MEBIBYTE], "larger than max"),
    ],
    ids=["texts", "characters", "bytes"],
)
def test_grpc_request_above_limit_is_rejected(endpoint, texts, message):
    with pytest.raises(grpc.RpcError, match=message):
        endpoint.predict(texts)


def test_text_limit_counts_characters_not_bytes(endpoint):
    assert endpoint.predict(["北" * 5000]).outputs["truncated"].bool_val == [True]


def test_request_limit_covers_repeated_last_value(generic_endpoint):
    request = helpers.build_predict_request()
    request.inputs["x"].MergeFrom(tf.make_tensor_proto(1.0, shape=[10**9]))
    with pytest.raises(grpc.RpcError, match="--max_request_bytes"):
        generic_endpoint.prediction_stub.Predict(request)


def test_request_limit_covers_repeated_example_context(endpoint):
    request = classification_pb2.ClassificationRequest(
        model_spec={"name": "default", "signature_name": "classification"},
        input={"example_list_with_context": {"examples": [{}] * 100}},
    )
    features = request.input.example_list_with_context.context.features
    features.feature["text"].bytes_list.value.append(b"a" * 20_000)
    with pytest.raises(grpc.RpcError, match="--max_request_bytes"):
        endpoint.prediction_stub.Classify(request)


def test_request_limit_applies_after_decompression(endpoint):
    body = gzip.compress(json.dumps({"inputs": ["a" * 2 * MEBIBYTE]}).encode())
    status, reply = endpoint.send_http(PREDICT_PATH, body, Content_Encoding="gzip")
    assert status == 400
    assert "--max_request_bytes" in reply["error"]
