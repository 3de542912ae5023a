"""Every request field, flag and config-file field takes effect or is rejected by name."""

import dataclasses
import shutil

import grpc
import numpy as np
import pytest
import scipy.special
from tensorflow_serving.apis import get_model_status_pb2, model_management_pb2

from keras_bert import InputError
from keras_bert.runtimes import layout
from keras_bert.serving import Server, ServerConfig, servable
from tests import tiny
from tests.serving import helpers
from tests.serving.helpers import PREDICT_METHOD, PREDICT_PATH, start_server
from tests.serving.transports import test_grpc_server as rpc

LONG_TEXT = "blue " * 100
CLASSIFY_PATH, REGRESS_PATH = "/v1/models/default:classify", "/v1/models/score:regress"
SIMILARITY_INPUTS = {"source_sentence": "a", "sentences": ["b"]}
VALID_BODIES = {
    "/v1/embeddings": {"input": "a"},
    "/embed": {"inputs": "a"},
    "/": {"inputs": "a"},
    "/similarity": {"inputs": SIMILARITY_INPUTS},
    "/rerank": {"query": "a", "texts": ["b"]},
    "/v1/rerank": {"query": "a", "documents": ["b"]},
    "/v2/rerank": {"query": "a", "documents": ["b"]},
    PREDICT_PATH: {"inputs": ["a"]},
    CLASSIFY_PATH: {"signature_name": "classification", "examples": [{"text": "a"}]},
    REGRESS_PATH: {"signature_name": "regression", "examples": [{"text": "a"}]},
}


def get_rerank_scores(endpoint, **fields):
    results = endpoint.send_http("/v2/rerank", {"query": "a"} | fields)[1]["results"]
    return [result["relevance_score"] for result in sorted(results, key=lambda x: x["index"])]


@pytest.mark.parametrize("path", VALID_BODIES)
def test_unknown_http_field_is_rejected(endpoint, path):
    assert endpoint.send_http(path, VALID_BODIES[path] | {"novel": None})[0] == 200
    for url, fields in [(path, {"novel": 1}), (f"{path}?novel=1", {})]:
        status, reply = endpoint.send_http(url, VALID_BODIES[path] | fields)
        assert status in (400, 422)
        assert "`novel`" in str(reply)


@pytest.mark.parametrize(
    ("path", "fields", "name"),
    [
        ("/v1/embeddings", {"input_type": "clustering"}, "input_type"),
        ("/v1/embeddings", {"input_type": "query", "prompt_name": "query"}, "input_type"),
        ("/v1/embeddings", {"input_type": "query", "input": [2, 3]}, "input_type"),
        ("/embed", {"encoding_format": "base64"}, "encoding_format"),
        ("/similarity", {"parameters": {"novel": 1}}, "novel"),
        ("/similarity", {"inputs": SIMILARITY_INPUTS | {"novel": 1}}, "novel"),
        ("/similarity", {"model": "tag"}, "tag"),
        ("/rerank", {"prompt_name": "query"}, "prompt_name"),
        ("/v2/rerank", {"priority": 5}, "priority"),
        ("/v2/rerank", {"max_tokens_per_doc": 0}, "max_tokens_per_doc"),
        ("/v1/rerank", {"rank_fields": ["title"]}, "title"),
        ("/v1/rerank", {"documents": [LONG_TEXT], "max_chunks_per_doc": 2}, "max_chunks_per_doc"),
        (PREDICT_PATH, {"inputs": {"text": ["a"], "text_pair": ["b"]}}, "text_pair"),
        (CLASSIFY_PATH, {"examples": [{"text": "a", "pair": "b"}]}, "pair"),
        (REGRESS_PATH, {"context": {"query": "b"}}, "query"),
    ],
    ids=str,
)
def test_unsupported_http_value_is_rejected(endpoint, path, fields, name):
    status, reply = endpoint.send_http(path, VALID_BODIES[path] | fields)
    assert 400 <= status < 500
    assert name in str(reply)


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/v1/embeddings", {"user": "ada", "input_type": "passage"}),
        ("/embed", {"encoding_format": "float", "truncate": True, "normalize": False}),
        ("/embed", {"inputs": LONG_TEXT, "truncation_direction": "Right"}),
        ("/v1/rerank", {"max_chunks_per_doc": 10, "rank_fields": ["text"]}),
        ("/v1/rerank", {"max_chunks_per_doc": 1, "documents": [LONG_TEXT]}),
        ("/v2/rerank", {"priority": 0, "max_tokens_per_doc": 4096}),
    ],
    ids=str,
)
def test_default_fields_of_clients_are_accepted(endpoint, path, fields):
    assert endpoint.send_http(path, VALID_BODIES[path] | fields)[0] == 200


def test_max_tokens_per_doc_truncates_documents(endpoint, reranker_directory):
    documents = ["blue door " * 50, "door", "北 blue door", "a, a, a"]
    scores = get_rerank_scores(endpoint, documents=documents, max_tokens_per_doc=2)
    logits = tiny.compute_logits(
        reranker_directory, ["a"] * 4, ["blue door", "door", "北 blue", "a,"]
    )
    np.testing.assert_allclose(scores, scipy.special.expit(logits[:, 0]), atol=1e-5)


@pytest.mark.parametrize("path", ["/v1/embeddings", "/embed"])
@pytest.mark.parametrize("token_ids", [[[20, 21]], [20, 21], [[2, 20]], [[20, 3]], [[9906]], [[]]])
def test_token_ids_of_another_tokenizer_are_rejected(endpoint, path, token_ids):
    status, reply = endpoint.send_http(path, dict.fromkeys(VALID_BODIES[path], token_ids))
    assert status in (400, 422)
    assert "check_embedding_ctx_length=False" in str(reply)


PREDICT = rpc.format_spec() + rpc.TEXT
LOGGING_CONFIG = "logging_config { sampling_config { sampling_rate: 1 } }"
PINNED_TASK = rpc.format_task("regression", "score", "tensorflow/serving/regress").replace(
    'name: "score"', 'name: "score" version { value: 9 }'
)


@pytest.mark.parametrize(
    ("method", "text", "name"),
    [
        ("Predict", PREDICT + "predict_streamed_options {}", "predict_streamed_options"),
        ("Predict", PREDICT + "request_options { max_cache_length: 1 }", "max_cache_length"),
        (
            "Predict",
            rpc.format_spec() + rpc.format_input(values="dtype: DT_STRING int_val: 1"),
            "int_val",
        ),
        (
            "MultiInference",
            rpc.format_task("classification", "score") + PINNED_TASK + rpc.EXAMPLE,
            "version",
        ),
        ("GetModelStatus", rpc.format_spec(extra_fields='version_label: "beta"'), "beta"),
        (rpc.RELOAD, 'metric_names: "a"', "metric_names"),
        (
            rpc.RELOAD,
            rpc.format_reload(helpers.format_model_config(LOGGING_CONFIG, new="/nonexistent")),
            "logging_config",
        ),
    ],
    ids=lambda value: value if value.isidentifier() else "",
)
def test_unsupported_grpc_field_is_rejected(endpoint, method, text, name):
    with pytest.raises(grpc.RpcError) as caught:
        rpc.call_method(endpoint, method, text)
    assert caught.value.code().name == "INVALID_ARGUMENT"
    assert name in caught.value.details()


def test_grpc_field_of_newer_client_is_rejected(endpoint):
    request = helpers.build_predict_request(["a"]).SerializeToString() + bytes([15 << 3, 1])
    with pytest.raises(grpc.RpcError, match="field number 15"):
        endpoint.channel.unary_unary(PREDICT_METHOD)(request)


def test_grpc_client_id_is_accepted(endpoint):
    request = PREDICT + 'client_id: "a" request_options { client_id: "a" }'
    assert "label" in rpc.call_method(endpoint, "Predict", request).outputs


def test_reload_applies_new_base_path_and_label(base_path, tmp_path):
    helpers.publish_version(base_path, 2)
    shutil.copytree(base_path, tmp_path / "other")
    (tmp_path / "other/2/saved_model.pb").write_bytes(b"corrupt")

    def reload_config(path, extra_fields="model_version_policy { all {} }"):
        config = helpers.format_model_config(extra_fields, default=path)
        return rpc.call_method(endpoint, rpc.RELOAD, rpc.format_reload(config))

    with start_server(model_base_path=base_path, allow_reload_config=True) as endpoint:
        assert reload_config(tmp_path / "other") == model_management_pb2.ReloadConfigResponse(
            status={}
        )
        assert endpoint.predict(x=[1.0]).model_spec.version.value == 1
        reload_config(tmp_path / "other", 'version_labels { key: "stable" value: 1 }')
        request = get_model_status_pb2.GetModelStatusRequest(
            model_spec={"name": "default", "version_label": "stable"}
        )
        statuses = endpoint.model_stub.GetModelStatus(request).model_version_status
    assert [status.version for status in statuses] == [1]


@pytest.mark.parametrize(
    "fields",
    [
        {"model_config_file_poll_wait_seconds": 5},
        {"allow_version_labels_for_unavailable_models": True},
        {"model_base_path": "a", "model_config_file": "b"},
        {"model_name": "a", "model_config_file": "b"},
        {"metrics_path": "/metrics"},
        {"rest_api_enable_cors_support": True},
        {"batch_timeout_micros": 5, "enable_batching": False},
        {"num_request_iterations_for_warmup": 2, "enable_model_warmup": False},
        {"max_num_load_retries": 2, "file_system_poll_wait_seconds": 0},
        {"grpc_channel_arguments": "grpc.so_reuseport"},
    ],
    ids=str,
)
def test_flag_without_effect_is_rejected(fields):
    with pytest.raises(InputError, match=f"`{next(iter(fields))}`"):
        ServerConfig(**fields)


@pytest.mark.parametrize("name", ["grpc_max_threads", "rest_api_num_threads", "num_load_threads"])
def test_thread_pool_flag_of_tf_serving_is_rejected(run, name):
    with pytest.raises(InputError, match=name):
        run("serve", **{name: 4})


@pytest.mark.parametrize(
    "fields", [{"runtime": "onnx"}, {"max_request_texts": 5}, {"max_batch_size": 5}], ids=str
)
def test_flag_that_applies_to_no_model_is_rejected(base_path, fields):
    with (
        pytest.raises(InputError, match=f"`{next(iter(fields))}` does not apply"),
        start_server(model_base_path=base_path, **fields),
    ):
        pass


def test_task_of_multi_task_export_is_rejected(run, base_path, get_task):
    metadata = get_task("embed").metadata
    metadata = dataclasses.replace(metadata, task="multi_task", tasks={"vectors": metadata})
    (base_path / "1/assets.extra").mkdir()
    (base_path / "1" / layout.METADATA_FILE).write_text(metadata.to_json())
    with pytest.raises(InputError, match="--task"):
        run("serve", model=base_path, task="vectors", port=0)


def test_inter_op_parallelism_limits_concurrent_batches(get_export_directory):
    config = ServerConfig(tensorflow_inter_op_parallelism=3, runtime="tensorflow")
    version = servable.Servable("m", 1, str(get_export_directory("embed")), config)
    version.close()
    assert version.config.num_batch_threads == 3


def test_health_service_can_be_disabled(base_path):
    with (
        start_server(model_base_path=base_path, enable_grpc_healthcheck_service=False) as endpoint,
        pytest.raises(grpc.RpcError, match="UNIMPLEMENTED"),
    ):
        endpoint.channel.unary_unary("/grpc.health.v1.Health/Check")(b"")


@pytest.mark.parametrize(
    ("field", "text", "name"),
    [
        ("batching_parameters_file", "allowed_batch_sizes: 8", "allowed_batch_sizes"),
        ("batching_parameters_file", 'thread_pool_name { value: "a" }', "thread_pool_name"),
        ("batching_parameters_file", "enable_large_batch_splitting {}", "large_batch_splitting"),
        ("batching_parameters_file", "max_batch_size { value: 8 }", "max_batch_size"),
        ("monitoring_config_file", "prometheus_config { enable: true }", "metrics_path"),
        ("monitoring_config_file", 'prometheus_config { path: "/a" }', "enable"),
        ("ssl_config_file", 'custom_ca: "a"', "`custom_ca` requires"),
        (
            "model_config_file",
            helpers.format_model_config(LOGGING_CONFIG, a="/a"),
            "logging_config",
        ),
    ],
    ids=lambda value: value[:24],
)
def test_config_file_field_without_effect_is_rejected(tmp_path, field, text, name):
    (tmp_path / "config").write_text(text)
    fields = {"port": 0, "rest_api_port": -1, "max_batch_size": 4, "metrics_path": "/metrics"}
    with (
        pytest.raises(InputError, match=name),
        Server(ServerConfig(**fields, **{field: tmp_path / "config"})),
    ):
        pass
