"""TF Serving's REST API, over plain HTTP."""

# ruff: noqa: E501  # The table of errors has one row per line.

import gzip
import json
import math

import numpy as np
import pytest
import scipy.special

from tests import tiny
from tests.serving.helpers import PREDICT_PATH

MODEL_PATH = "/v1/models/default"
TEXTS = ["blue door", "Ada lived in London."]
EXAMPLES = {"examples": [{"text": text} for text in TEXTS], "context": {"text_pair": "fig"}}
ERRORS = [
    (PREDICT_PATH, {}, 400, "Missing 'inputs' or 'instances' key"),
    (PREDICT_PATH, {"inputs": ["a"], "instances": ["a"]}, 400, "Not formatted correctly"),
    (PREDICT_PATH, {"instances": []}, 400, "No values in 'instances' array"),
    (PREDICT_PATH, {"instances": [1]}, 400, "A JSON value of text is not of expected type"),
    (PREDICT_PATH, {"instances": [None]}, 400, "A JSON value of text is not of expected type"),
    (PREDICT_PATH, {"instances": [["a"], ["a", "b"]]}, 400, "The nested lists of text have different lengths"),
    (PREDICT_PATH, {"instances": [{"other": "a"}]}, 400, "Instance 0 must be an object with exactly: text"),
    (PREDICT_PATH, {"instances": [{"b64": "?"}]}, 400, "Unable to base64 decode"),
    (PREDICT_PATH, {"inputs": {"text": ["a"]}, "signature_name": "pair"}, 400, "Missing named input: text_pair"),
    (PREDICT_PATH, {"inputs": ["a"], "signature_name": "s"}, 400, 'Serving signature name: "s" not found'),
    (PREDICT_PATH, b"{", 400, "JSON Parse error"),
    (PREDICT_PATH, b"[]", 400, "JSON Value is not an object"),
    (PREDICT_PATH, b'{"inputs": ' + b"[" * 5000 + b"]" * 5000 + b"}", 400, "JSON Parse error: more than 32 levels"),
    (PREDICT_PATH, None, 400, f"Malformed request: GET {PREDICT_PATH}"),
    (MODEL_PATH, {}, 400, f"Malformed request: POST {MODEL_PATH}"),
    (f"{MODEL_PATH}:classify", {"examples": [], "signature_name": "classification"}, 400, "'examples' must be a list with at least one object"),
    (f"{MODEL_PATH}/versions/9", None, 404, "Could not find version 9 of model default"),
    ("/v1/models/x:predict", {"inputs": ["a"]}, 404, "Servable not found for request: Latest(x)"),
    ("/v1/other", {}, 400, "Malformed request: POST /v1/other"),
]  # fmt: skip


@pytest.mark.parametrize(("path", "body", "status", "message"), ERRORS, ids=[e[3] for e in ERRORS])
def test_invalid_request_gets_tf_serving_error(endpoint, path, body, status, message):
    actual_status, reply = endpoint.send_http(path, body)
    assert actual_status == status
    assert reply["error"].startswith(message)


@pytest.mark.parametrize(
    "instances", [TEXTS, [{"text": text} for text in TEXTS], [{"b64": "Ymx1ZSBkb29y"}, TEXTS[1]]]
)
def test_predict_accepts_rows(endpoint, get_model_directory, instances):
    rows = endpoint.send_http(PREDICT_PATH, {"instances": instances})[1]["predictions"]
    expected = tiny.compute_logits(get_model_directory("classify"), TEXTS)
    np.testing.assert_allclose(tiny.get_column(rows, "logits"), expected, atol=1e-4)


@pytest.mark.parametrize("version_path", ["", "/versions/1", "/labels/stable"])
@pytest.mark.parametrize("inputs", [TEXTS, {"text": TEXTS}])
def test_predict_accepts_columns(endpoint, get_model_directory, version_path, inputs):
    reply = endpoint.send_http(f"{MODEL_PATH}{version_path}:predict", {"inputs": inputs})[1]
    expected = tiny.compute_logits(get_model_directory("classify"), TEXTS)
    np.testing.assert_allclose(reply["outputs"]["logits"], expected, atol=1e-4)


def test_predict_scores_pair_instances(endpoint, reranker_directory):
    body = {"signature_name": "pair", "instances": [{"text": TEXTS[0], "text_pair": TEXTS[1]}]}
    [row] = endpoint.send_http("/v1/models/score:predict", body)[1]["predictions"]
    expected = tiny.compute_logits(reranker_directory, TEXTS[:1], TEXTS[1:])[0]
    np.testing.assert_allclose(row["logits"], expected, atol=1e-4)


def test_predict_pads_variable_length_outputs(endpoint, get_task):
    rows = endpoint.send_http("/v1/models/tag:predict", {"instances": TEXTS})[1]["predictions"]
    for row, record in zip(rows, get_task("tag").infer(TEXTS), strict=True):
        assert row["entities"][: row["count"]] == [entity["text"] for entity in record["entities"]]


def test_predict_passes_non_finite_floats(generic_endpoint):
    outputs = generic_endpoint.send_http(PREDICT_PATH, b'{"inputs": [NaN, -Infinity, 1]}')[1][
        "outputs"
    ]
    assert math.isnan(outputs[0])
    assert outputs[1:] == [-math.inf, 2]


def test_predict_writes_bytes_outputs_as_base64(generic_endpoint):
    body = {"signature_name": "echo", "inputs": [{"b64": "/w=="}]}
    reply = generic_endpoint.send_http(PREDICT_PATH, body)[1]
    assert reply == {"outputs": {"size": 1, "y_bytes": [{"b64": "/w=="}]}}


def test_predict_rejects_rows_for_scalar_output(generic_endpoint):
    body = {"signature_name": "echo", "instances": ["a"]}
    assert "columnar" in generic_endpoint.send_http(PREDICT_PATH, body)[1]["error"]


def test_gzip_body_is_decompressed(generic_endpoint):
    body = gzip.compress(json.dumps({"inputs": [1]}).encode())
    assert generic_endpoint.send_http(PREDICT_PATH, body, Content_Encoding="gzip")[1] == {
        "outputs": [2]
    }


def test_corrupt_gzip_body_is_rejected(endpoint):
    assert endpoint.send_http(PREDICT_PATH, b"not gzip", Content_Encoding="gzip")[0] == 400


def test_classify_merges_context_into_examples(endpoint, get_model_directory):
    body = EXAMPLES | {"signature_name": "classification"}
    results = endpoint.send_http(f"{MODEL_PATH}:classify", body)[1]["results"]
    labels, scores = zip(*results[1], strict=True)
    logits = tiny.compute_logits(get_model_directory("classify"), TEXTS, ["fig"] * 2)[1]
    assert list(labels) == tiny.LABELS["classify"]
    np.testing.assert_allclose(scores, scipy.special.softmax(logits), atol=1e-4)


def test_regress_returns_values(endpoint, reranker_directory):
    body = EXAMPLES | {"signature_name": "regression"}
    results = endpoint.send_http("/v1/models/score:regress", body)[1]["results"]
    expected = tiny.compute_logits(reranker_directory, TEXTS, ["fig"] * 2)[:, 0]
    np.testing.assert_allclose(results, expected, atol=1e-4)


def test_status_lists_versions(endpoint):
    status = {
        "version": "1",
        "state": "AVAILABLE",
        "status": {"error_code": "OK", "error_message": ""},
    }
    assert endpoint.send_http(MODEL_PATH) == (200, {"model_version_status": [status]})


def test_metadata_describes_signatures(endpoint):
    metadata = endpoint.send_http(f"{MODEL_PATH}/metadata")[1]["metadata"]
    text = metadata["signature_def"]["signature_def"]["serving_default"]["inputs"]["text"]
    assert (text["dtype"], text["tensor_shape"]["dim"][0]["size"]) == ("DT_STRING", "-1")


@pytest.mark.parametrize(("headers", "status"), [({"Origin": "http://localhost"}, 200), ({}, 400)])
def test_preflight_requires_origin(endpoint, headers, status):
    assert endpoint.send_http(PREDICT_PATH, method="OPTIONS", **headers)[0] == status


def test_unknown_path_gets_plain_404(endpoint):
    assert endpoint.send_http("/elsewhere") == (404, "Not Found")
