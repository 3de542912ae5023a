"""The server's life cycle, logs and metrics."""

import contextlib
import json
import logging
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from keras_bert import serving
from keras_bert.export.runner import SavedModelRunner
from tests import tiny
from tests.serving import helpers
from tests.serving.helpers import PREDICT_PATH, TIMEOUT_SECONDS, get_metric, wait_until

STALLED_UPLOAD = helpers.format_http_request(b'{"inputs": [', content_length=100)


@pytest.fixture
def blocked_model(monkeypatch):
    """Blocks every model call. Yields the list of calls, and the event that releases them."""
    calls, released, run_signature = [], threading.Event(), SavedModelRunner.run

    def run_when_released(*arguments):
        calls.append(arguments)
        released.wait(TIMEOUT_SECONDS)
        return run_signature(*arguments)

    monkeypatch.setattr(SavedModelRunner, "run", run_when_released)
    yield calls, released
    released.set()


def test_version_swaps_and_drain_lose_no_request(base_path):
    versions = set()

    def send_until_rejected(value):
        while True:
            try:
                response = endpoint.predict(x=[float(value)])
            except grpc.RpcError as error:
                return error.code().name, is_stopping
            assert response.outputs["y"].float_val == [2 * value]
            versions.add(response.model_spec.version.value)
            time.sleep(0.02)

    is_stopping, fields = False, {"file_system_poll_wait_seconds": 0.02}
    with (
        ThreadPoolExecutor(16) as executor,
        helpers.start_server(model_base_path=base_path, **fields) as endpoint,
    ):
        futures = [executor.submit(send_until_rejected, value) for value in range(16)]
        for version in range(2, 6):
            helpers.publish_version(base_path, version)
            wait_until(lambda version=version: version in versions)
        is_stopping = True
        endpoint.server.stop()
        # A call that arrives as the port closes is CANCELLED, and was never accepted.
        assert {f.result() for f in futures} <= {("UNAVAILABLE", True), ("CANCELLED", True)}


def test_unloading_waits_for_request_in_progress(base_path, blocked_model):
    calls, released = blocked_model
    fields = {"file_system_poll_wait_seconds": 0.02}
    with helpers.start_server(model_base_path=base_path, **fields) as endpoint:
        future = endpoint.prediction_stub.Predict.future(helpers.build_predict_request(x=[1.0]))
        wait_until(lambda: calls)
        for version in (2, 3):  # The request does not delay later swaps.
            helpers.publish_version(base_path, version)
            wait_until(lambda v=version: endpoint.get_version_states().get(v) == "AVAILABLE")
        assert endpoint.get_version_states()[1] == "UNLOADING"
        released.set()
        assert future.result().model_spec.version.value == 1
        wait_until(lambda: endpoint.get_version_states()[1] == "END")


def test_drain_finishes_accepted_request_and_rejects_new_ones(generic_endpoint, blocked_model):
    calls, released = blocked_model
    with ThreadPoolExecutor() as executor:
        accepted = executor.submit(generic_endpoint.send_http, PREDICT_PATH, {"inputs": [1]})
        wait_until(lambda: calls)
        executor.submit(generic_endpoint.server.stop)
        wait_until(lambda: generic_endpoint.send_http("/health")[0] == 503)
        assert generic_endpoint.send_http(PREDICT_PATH, {"inputs": [1]})[0] == 503
        released.set()
        assert accepted.result() == (200, {"outputs": [2]})


@pytest.mark.parametrize("generic_endpoint", [{"drain_timeout_seconds": 1}], indirect=True)
def test_stop_abandons_stalled_upload_and_running_op(generic_endpoint, blocked_model):
    request = helpers.build_predict_request(x=[1.0])
    future = generic_endpoint.prediction_stub.Predict.future(request)
    with generic_endpoint.open_socket(STALLED_UPLOAD):
        wait_until(lambda: generic_endpoint.server._middleware.request_count == 2)
        start_time = time.monotonic()
        generic_endpoint.server.stop()
        assert time.monotonic() - start_time < 10
    assert future.code().name in ("UNAVAILABLE", "CANCELLED")


@pytest.mark.parametrize("generic_endpoint", [{"rest_api_timeout_in_ms": 50}], indirect=True)
def test_http_request_expires_at_timeout(generic_endpoint, blocked_model):
    status, reply = generic_endpoint.send_http(PREDICT_PATH, {"inputs": [1]})
    assert (status, reply) == (504, {"error": "Deadline exceeded."})


def test_start_returns_when_cancelled_while_waiting_for_version(tmp_path):
    server = serving.Server(serving.ServerConfig(model_base_path=tmp_path, port=0))
    cancel_event = threading.Event()
    cancel_event.set()
    assert server.start(cancel_event) is False


@pytest.mark.parametrize(
    "generic_endpoint",
    [{"max_batch_tokens": 1, "max_enqueued_batches": 1, "num_batch_threads": 1}],
    indirect=True,
)
def test_overload_is_logged_at_bounded_rate(generic_endpoint, blocked_model, caplog):
    calls, released = blocked_model
    request = helpers.build_predict_request(x=[1.0])
    running = generic_endpoint.prediction_stub.Predict.future(request)
    wait_until(lambda: calls)
    futures = [generic_endpoint.prediction_stub.Predict.future(request) for _ in range(10)]
    wait_until(lambda: sum(future.done() for future in futures) == 9)
    released.set()
    assert sorted(f.code().name for f in [running, *futures]) == ["OK"] * 2 + ["UNAVAILABLE"] * 9
    assert caplog.text.count("Overloaded: rejected") == 1


@pytest.mark.parametrize(
    ("generic_endpoint", "line_count"),
    [({}, 0), ({"access_log": True}, 4)],
    indirect=["generic_endpoint"],
)
def test_access_log_omits_request_text(generic_endpoint, line_count, caplog):
    caplog.set_level(logging.DEBUG, "keras_bert")
    generic_endpoint.predict(signature="echo", x=["confidential"])
    generic_endpoint.send_http(PREDICT_PATH, {"inputs": ["confidential"]})
    generic_endpoint.send_http("/v1/models/confidential")
    generic_endpoint.send_http("/v1/models?q=confidential")
    lines = [r.message for r in caplog.records if r.name == "keras_bert.serving.access"]
    expected = [
        "transport=GRPC api=Predict model=default status=OK",
        "transport=REST api=predict model=default status=INVALID_ARGUMENT",
        "transport=REST api=status model=unknown status=NOT_FOUND",
        "transport=REST api=models model=unknown status=INVALID_ARGUMENT",
    ]
    pattern = r"peer=\S*127\.0\.0\.1\S* (.*) duration_ms=[\d.]+"
    assert [re.fullmatch(pattern, line)[1] for line in lines] == expected[:line_count]
    assert "confidential" not in caplog.text


def test_internal_error_hides_its_message(generic_endpoint, monkeypatch, caplog):
    monkeypatch.setattr(SavedModelRunner, "run", lambda *_: {}["confidential"])
    status, reply = generic_endpoint.send_http(PREDICT_PATH, {"inputs": [1]})
    assert (status, reply) == (500, {"error": "Internal error; see the server's log."})
    assert "KeyError" in caplog.text
    assert "confidential" not in caplog.text


def test_runtime_latency_covers_inference_only(base_path):
    path = "/v1/models/timed"
    with helpers.start_server(model_base_path=base_path, model_name="timed") as endpoint:
        endpoint.predict(name="timed", x=[1.0])
        body = b'{"inputs": [1]}'
        request = helpers.format_http_request(body, f"{path}:predict")
        with endpoint.open_socket(request[:-1]) as connection:
            wait_until(lambda: endpoint.get_used_bytes() == len(body) - 1)
            time.sleep(0.2)
            connection.sendall(request[-1:])
            assert b" 200 " in connection.recv(1024)
        endpoint.send_http(path)
        endpoint.send_http(f"{path}/metadata")
    assert get_metric("request_count", model_name="timed", status="OK") == 4
    assert get_metric("runtime_latency_count", model_name="timed") == 2
    assert get_metric("runtime_latency_count", model_name="timed", API="Predict") == 2
    request_time = get_metric("request_latency_sum", model_name="timed")
    assert request_time - get_metric("runtime_latency_sum", model_name="timed") > 200_000


@pytest.mark.integration
def test_serve_command_logs_and_exits_within_drain_timeout(get_export_directory, get_task, run):
    model = str(get_export_directory("tag"))
    flags = ["--port=0", "--rest_api_port=-1", "--access_log", "--drain_timeout_seconds=3"]
    command = [sys.executable, "-m", "keras_bert", "serve", f"--model={model}", *flags]
    with contextlib.ExitStack() as stack:
        process = stack.enter_context(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        )
        stack.callback(process.kill)
        endpoint = helpers.Endpoint(*json.loads(process.stdout.readline()).values())
        stack.enter_context(endpoint.open_socket(STALLED_UPLOAD))
        records = run(
            "predict", "Ada's confidential words", server=endpoint.address, model_name=model
        )
        process.terminate()
        log = process.communicate(timeout=15)[1]
    tiny.assert_same(records, get_task("tag").infer(["Ada's confidential words"]))
    assert process.returncode == 0
    assert "confidential" not in log
    assert "WARNING Cancelling 1 request(s) to exit within --drain_timeout_seconds" in log
    assert re.search(r"(?m)^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[+-]\d{4} INFO peer=.* status=OK", log)
