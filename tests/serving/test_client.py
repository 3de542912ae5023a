"""`Client` against real servers, and against a scripted one for its retries."""

import contextlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import sentence_transformers
import torch
from grpc import StatusCode

from keras_bert import InputError, serving
from tests import tiny
from tests.serving.helpers import PREDICT_METHOD


@contextlib.contextmanager
def start_failing_proxy(endpoint, codes, details="failure"):
    """Fails one call with each of `codes`, and then forwards calls. Yields its address and log."""
    calls, forward = [], endpoint.channel.unary_unary(PREDICT_METHOD)

    def handle_call(request, context):
        calls.append(request)
        if len(calls) <= len(codes):
            context.abort(codes[len(calls) - 1], details)
        return forward(request)

    server = grpc.server(ThreadPoolExecutor(1))
    handlers = {"Predict": grpc.unary_unary_rpc_method_handler(handle_call)}
    service_name = PREDICT_METHOD.split("/")[1]
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service_name, handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}", calls
    finally:
        server.stop(0)


def test_client_returns_records_of_infer(endpoint, get_task):
    texts = tiny.TEXTS * 30
    with serving.Client(endpoint.address, "tag", batch_size=8) as client:
        tiny.assert_same(client.infer(texts), get_task("tag").infer(texts))


def test_client_sends_word_offsets(endpoint, get_task):
    texts, word_starts = ["the U.S. river bank", "a fine film"], [[0, 4, 9, 15], [0, 7]]
    records = serving.Client(endpoint.address, "tag").infer(texts, word_starts=word_starts)
    tiny.assert_same(records, get_task("tag").infer(texts, word_starts=word_starts))


@pytest.mark.parametrize("version", [1, "stable"])
def test_client_selects_version(endpoint, get_task, version):
    with serving.Client(endpoint.address, version=version) as client:
        tiny.assert_same(client.infer(["a"], ["b"]), get_task("classify").infer(["a"], ["b"]))


def test_client_rerank_matches_cross_encoder(endpoint, reranker_directory):
    model = sentence_transformers.CrossEncoder(str(reranker_directory), device="cpu")
    ranking = model.rank("who lived?", tiny.TEXTS, activation_fn=torch.nn.Identity())
    expected = [{"index": row["corpus_id"], "score": float(row["score"])} for row in ranking]
    with serving.Client(endpoint.address, "score", batch_size=3) as client:
        tiny.assert_same(client.rerank("who lived?", tiny.TEXTS), expected)


def test_client_reports_unknown_version(endpoint):
    with pytest.raises(InputError, match=r"Specific\(default, 9\)"):
        serving.Client(endpoint.address, version=9).infer(["a"])


@pytest.mark.parametrize("code_name", ["UNAVAILABLE", "CANCELLED", "RESOURCE_EXHAUSTED"])
def test_client_retries_transient_errors(endpoint, code_name):
    with start_failing_proxy(endpoint, [StatusCode[code_name]] * 2) as (address, calls):
        assert serving.Client(address, retries=2).metadata.task == "classify"
    assert len(calls) == 3


@pytest.mark.parametrize(
    ("code_name", "details", "error_class", "call_count"),
    [
        ("UNAVAILABLE", "overloaded", ConnectionError, 2),
        ("RESOURCE_EXHAUSTED", "OOM when allocating tensor", ConnectionError, 2),
        ("RESOURCE_EXHAUSTED", "Received message larger than max", InputError, 1),
        ("INVALID_ARGUMENT", "invalid", InputError, 1),
        ("UNAUTHENTICATED", "no key", PermissionError, 1),
        ("DEADLINE_EXCEEDED", "expired", TimeoutError, 1),
    ],
)
def test_client_raises_error_for_status(endpoint, code_name, details, error_class, call_count):
    with (
        start_failing_proxy(endpoint, [StatusCode[code_name]] * 9, details) as (address, calls),
        pytest.raises(error_class, match=f"{address}: {code_name}: {details}"),
    ):
        serving.Client(address, retries=1).infer(["a"])
    assert len(calls) == call_count


def test_client_stops_retrying_at_timeout(endpoint):
    with (
        start_failing_proxy(endpoint, [StatusCode.UNAVAILABLE] * 50) as (address, calls),
        pytest.raises((ConnectionError, TimeoutError)),
    ):
        serving.Client(address, retries=50, timeout=0.5).infer(["a"])
    assert len(calls) <= 4  # The first four backoffs total at least 0.75 seconds.


def test_client_names_address_of_stopped_server(generic_endpoint):
    generic_endpoint.server.stop()
    with pytest.raises(ConnectionError, match=generic_endpoint.address):
        serving.Client(generic_endpoint.address, retries=1).infer(["a"])


def test_client_does_not_import_tensorflow(endpoint):
    script = (
        "import sys; from keras_bert import serving;"
        f"[record] = serving.Client({endpoint.address!r}).infer(['a']);"
        "print(record['label'], 'tensorflow' in sys.modules)"
    )
    label, has_tensorflow = subprocess.check_output(
        [sys.executable, "-c", script], text=True
    ).split()
    assert label in tiny.LABELS["classify"]
    assert has_tensorflow == "False"
