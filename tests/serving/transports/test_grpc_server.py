"""TF Serving's gRPC protocol, through the stock stubs."""

# ruff: noqa: E501  # The table of errors has one row per line.

import json
import shutil
import subprocess

import grpc
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    inference_pb2,
    model_management_pb2,
    predict_pb2,
    regression_pb2,
)

from tests import tiny
from tests.serving.helpers import PREDICT_METHOD, format_model_config

REQUEST_CLASSES = {
    "Predict": predict_pb2.PredictRequest,
    "Classify": classification_pb2.ClassificationRequest,
    "Regress": regression_pb2.RegressionRequest,
    "MultiInference": inference_pb2.MultiInferenceRequest,
    "GetModelMetadata": get_model_metadata_pb2.GetModelMetadataRequest,
    "GetModelStatus": get_model_status_pb2.GetModelStatusRequest,
    "HandleReloadConfigRequest": model_management_pb2.ReloadConfigRequest,
}


def call_method(endpoint, method, text):
    stub = endpoint.model_stub if hasattr(endpoint.model_stub, method) else endpoint.prediction_stub
    return getattr(stub, method)(text_format.Parse(text, REQUEST_CLASSES[method]()), timeout=120)


def format_spec(signature="", name="default", extra_fields=""):
    return f'model_spec {{ name: "{name}" signature_name: "{signature}" {extra_fields} }} '


def format_input(key="text", values='dtype: DT_STRING string_val: "a"'):
    return f'inputs {{ key: "{key}" value {{ tensor_shape {{ dim {{ size: 1 }} }} {values} }} }} '


def format_task(signature, name="default", method="tensorflow/serving/classify"):
    return f'tasks {{ {format_spec(signature, name)} method_name: "{method}" }} '


def format_reload(text):
    return f"config {{ {text} }}"


TEXT = format_input()
EXAMPLE = """input { example_list { examples { features {
    feature { key: "text" value { bytes_list { value: "blue door" } } } } } } }"""
INVALID, NOT_FOUND = "INVALID_ARGUMENT", "NOT_FOUND"
RELOAD = "HandleReloadConfigRequest"
# The status codes and message prefixes of TF Serving.
ERRORS = [
    ("Predict", TEXT, INVALID, "Missing ModelSpec"),
    ("Predict", format_spec(name="") + TEXT, INVALID, "ModelSpec has no name specified."),
    ("Predict", format_spec(name="x") + TEXT, NOT_FOUND, "Servable not found for request: Latest(x)"),
    ("Predict", format_spec(extra_fields="version { value: 9 }"), NOT_FOUND, "Servable not found for request: Specific(default, 9)"),
    ("Predict", format_spec(name="x", extra_fields='version_label: "l"'), INVALID, "Unrecognized servable version label: l"),
    ("Predict", format_spec("s") + TEXT, "FAILED_PRECONDITION", 'Serving signature key "s" not found.'),
    ("Classify", format_spec("s") + EXAMPLE, INVALID, "No signature was found with the name: s"),
    ("Regress", format_spec("s") + EXAMPLE, INVALID, "No signature was found with the name: s"),
    ("Predict", format_spec() + TEXT + format_input("b"), INVALID, "input size does not match signature: 2!=1"),
    ("Predict", format_spec() + format_input("b"), INVALID, "Signature input alias: b"),
    ("Predict", format_spec() + format_input(values='dtype: DT_FLOAT tensor_content: "x"'), INVALID, "tensor parsing error: text"),
    ("Predict", format_spec() + format_input(values="dtype: DT_INT32 int_val: 1"), INVALID, "Expects arg[0] to be string but int32 is provided"),
    ("Predict", format_spec() + TEXT + 'output_filter: "k"', INVALID, "output tensor alias not found in signature: k"),
    ("Predict", format_spec() + TEXT + 'output_filter: ["label", "label"]', INVALID, "duplicate output tensor alias: label"),
    ("Classify", format_spec("classification"), INVALID, "Input is empty."),
    ("Classify", format_spec("pair") + EXAMPLE, INVALID, "Expected one input Tensor."),
    ("Classify", format_spec() + EXAMPLE, INVALID, "Expected one or two output Tensors"),
    ("Classify", format_spec(name="embed") + EXAMPLE, INVALID, "No classification inputs found"),
    ("Regress", format_spec("pair") + EXAMPLE, INVALID, "Expected one input Tensor."),
    ("Regress", format_spec() + EXAMPLE, INVALID, "Expected one output Tensor."),
    ("Regress", format_spec("describe") + EXAMPLE, INVALID, "No regression inputs found"),
    ("MultiInference", format_task("classification") + format_task("a", "embed") + EXAMPLE, INVALID, "All ModelSpecs in a MultiInferenceRequest"),
    ("MultiInference", format_task("classification") * 2 + EXAMPLE, INVALID, "Duplicate evaluation of signature"),
    ("MultiInference", EXAMPLE, INVALID, "Missing ModelSpec"),
    ("MultiInference", format_task("s") + EXAMPLE, INVALID, "Requested signature not found in model graph"),
    ("MultiInference", format_task("pair", method="x") + EXAMPLE, "UNIMPLEMENTED", "Unsupported signature method_name: x"),
    ("GetModelMetadata", format_spec(), INVALID, "GetModelMetadataRequest must specify at least one metadata_field"),
    ("GetModelMetadata", format_spec() + 'metadata_field: "f"', INVALID, "Metadata field f is not supported"),
    ("GetModelStatus", format_spec(name="x"), NOT_FOUND, "Could not find any versions of model x"),
    ("GetModelStatus", format_spec(extra_fields="version { value: 9 }"), NOT_FOUND, "Could not find version 9 of model default"),
    (RELOAD, "", INVALID, "ServerModelConfig type not supported"),
    (RELOAD, format_reload(format_model_config(a="/a", b="/b").replace('"b"', '"a"')), INVALID, "Illegal to list model a multiple times"),
    (RELOAD, format_reload(format_model_config(a="here")), INVALID, "Expected model a to have an absolute path or URI"),
    (RELOAD, format_reload(format_model_config('version_labels { key: "stable" value: 2 }', default="/a")), "FAILED_PRECONDITION", "Request to assign label to version 2 of model default"),
    (RELOAD, format_reload(format_model_config(new="/nonexistent/model")), "UNKNOWN", "1 model(s) did not become available"),
]  # fmt: skip


@pytest.mark.parametrize(("method", "text", "code", "message"), ERRORS, ids=[e[3] for e in ERRORS])
def test_invalid_request_gets_tf_serving_error(endpoint, method, text, code, message):
    with pytest.raises(grpc.RpcError) as caught:
        call_method(endpoint, method, text)
    assert caught.value.code().name == code
    assert caught.value.details().startswith(message)


def test_undecodable_message_is_rejected(endpoint):
    with pytest.raises(grpc.RpcError, match="cannot be parsed"):
        endpoint.channel.unary_unary(PREDICT_METHOD)(b"\xff")


def test_predict_resolves_version_label(endpoint):
    request = format_spec(extra_fields='version_label: "stable"') + TEXT
    model_spec = call_method(endpoint, "Predict", request).model_spec
    assert (model_spec.version.value, model_spec.signature_name) == (1, "serving_default")


def test_predict_applies_output_filter(endpoint, get_model_directory):
    response = call_method(endpoint, "Predict", format_spec() + TEXT + 'output_filter: "logits"')
    assert list(response.outputs) == ["logits"]
    expected = tiny.compute_logits(get_model_directory("classify"), ["a"])[0]
    np.testing.assert_allclose(response.outputs["logits"].float_val, expected, atol=1e-4)


def test_predict_above_batch_size_keeps_row_order(endpoint, get_model_directory):
    texts = [f"door {index} " * (index % 7) for index in range(70)]
    logits = tf.make_ndarray(endpoint.predict(texts).outputs["logits"])
    expected = tiny.compute_logits(get_model_directory("classify"), texts)
    np.testing.assert_allclose(logits, expected, atol=1e-4)


def test_predict_accepts_zero_rows(endpoint):
    assert tf.make_ndarray(endpoint.predict([]).outputs["logits"]).shape == (0, 3)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"text": [["a"]], "text_pair": ["b"]}, r"text must have shape \[-1\]; received \[1, 1\]"),
        ({"text": ["a"], "text_pair": ["b", "c"]}, "same number of rows"),
    ],
)
def test_predict_rejects_mismatched_shapes(endpoint, inputs, message):
    with pytest.raises(grpc.RpcError, match=message):
        endpoint.predict(signature="pair", **inputs)


def test_classify_returns_labels_and_scores(endpoint, get_model_directory):
    logits = tiny.compute_logits(get_model_directory("classify"), ["blue door"])
    response = call_method(endpoint, "Classify", format_spec("classification") + EXAMPLE)
    [row] = response.result.classifications
    assert [entry.label for entry in row.classes] == tiny.LABELS["classify"]
    scores = [entry.score for entry in row.classes]
    np.testing.assert_allclose(scores, tf.nn.softmax(logits)[0], atol=1e-4)


def test_regress_returns_values(endpoint, reranker_directory):
    response = call_method(endpoint, "Regress", format_spec("regression", "score") + EXAMPLE)
    expected = tiny.compute_logits(reranker_directory, ["blue door"])[0, 0]
    assert response.result.regressions[0].value == pytest.approx(expected, abs=1e-4)


def test_multi_inference_returns_results_in_task_order(endpoint, reranker_directory):
    tasks = format_task("classification", "score")
    tasks += format_task("regression", "score", "tensorflow/serving/regress")
    first, second = call_method(endpoint, "MultiInference", tasks + EXAMPLE).results
    expected = pytest.approx(tiny.compute_logits(reranker_directory, ["blue door"])[0, 0], abs=1e-4)
    assert first.classification_result.classifications[0].classes[0].score == expected
    assert second.regression_result.regressions[0].value == expected


def test_get_model_metadata_returns_signatures(endpoint):
    request = format_spec() + 'metadata_field: "signature_def"'
    signatures = get_model_metadata_pb2.SignatureDefMap()
    call_method(endpoint, "GetModelMetadata", request).metadata["signature_def"].Unpack(signatures)
    assert set(signatures.signature_def["pair"].inputs) == {"text", "text_pair"}


def test_get_model_status_returns_versions(endpoint):
    [status] = call_method(endpoint, "GetModelStatus", format_spec()).model_version_status
    assert (status.version, status.state) == (1, status.AVAILABLE)


@pytest.mark.parametrize("service", ["", "PredictionService", "tensorflow.serving.ModelService"])
def test_health_service_reports_serving(endpoint, service):
    request = health_pb2.HealthCheckRequest(service=service)
    response = health_pb2_grpc.HealthStub(endpoint.channel).Check(request)
    assert response.status == response.SERVING


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="requires grpcurl")
def test_grpcurl_calls_predict_through_reflection(endpoint, get_task):
    text = {"dtype": "DT_STRING", "tensor_shape": {"dim": [{"size": 1}]}, "string_val": ["YQ=="]}
    request = json.dumps({"model_spec": {"name": "default"}, "inputs": {"text": text}})
    command = ["grpcurl", "-plaintext", "-d", request, endpoint.address, PREDICT_METHOD[1:]]
    reply = json.loads(subprocess.check_output(command, timeout=60))
    expected = get_task("classify").infer(["a"])[0]["logits"]
    assert reply["outputs"]["logits"]["float_val"] == pytest.approx(expected, abs=1e-5)
