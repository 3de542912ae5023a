"""`ServerConfig`, TF Serving's config files, and the flags that no other module tests."""

import contextlib
import threading

import grpc
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import prediction_service_pb2_grpc

import keras_bert
from keras_bert import InputError, export
from keras_bert.commands import serve
from keras_bert.layers import packing
from keras_bert.serving import Client, ServerConfig, config_files, servable
from tests import tiny
from tests.serving import helpers
from tests.serving.helpers import NO_WARMUP, configure_server, start_server
from tests.tasks import test_early_exit as early_exit


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"port": 70_000}, "--port must be at most 65535"),
        ({"metrics_path": "metrics"}, "--metrics_path must start with a slash"),
        ({"log_level": "loud"}, "--log_level must be one of"),
        ({"prefer_tflite_model": True}, "prefer_tflite_model"),
        ({"model": "a", "model_base_path": "b"}, "--model cannot be combined"),
    ],
    ids=str,
)
def test_serve_command_rejects_invalid_flags(run, flags, message):
    with pytest.raises(InputError, match=message):
        run("serve", **flags)


def test_batching_parameters_file_overrides_fields(tmp_path):
    (tmp_path / "batching").write_text(
        "max_batch_size { value: 2 } batch_timeout_micros { value: 3 } "
        "max_enqueued_batches { value: 4 } num_batch_threads { value: 5 } "
        "pad_variable_length_inputs: true enable_large_batch_splitting { value: true }"
    )
    fields = {"batching_parameters_file": tmp_path / "batching"}
    assert config_files.apply_config_files(ServerConfig(**fields)) == ServerConfig(
        max_batch_size=2,
        batch_timeout_micros=3,
        max_enqueued_batches=4,
        num_batch_threads=5,
        **fields,
    )


def test_config_file_error_names_file_and_line(tmp_path):
    (tmp_path / "batching").write_text("\nunknown_field: 1")
    with pytest.raises(InputError, match=r"batching:2:.*unknown_field"):
        config_files.apply_config_files(
            ServerConfig(batching_parameters_file=tmp_path / "batching")
        )


def test_monitoring_config_file_enables_metrics(base_path, tmp_path):
    (tmp_path / "monitoring").write_text("prometheus_config { enable: true }")
    fields = {"monitoring_config_file": tmp_path / "monitoring"}
    with start_server(model_base_path=base_path, **fields) as endpoint:
        endpoint.predict(x=[1.0])
        text = endpoint.send_http("/monitoring/prometheus/metrics")[1]
    assert ':tensorflow:serving:request_count{model_name="default",status="OK"}' in text


def test_session_parallelism_is_default_of_thread_counts():
    config = ServerConfig(tensorflow_session_parallelism=3, tensorflow_intra_op_parallelism=2)
    session_config = servable._create_session_config(config)
    assert session_config.intra_op_parallelism_threads == 2
    assert session_config.inter_op_parallelism_threads == 3


@pytest.mark.parametrize("field", ["port", "rest_api_port"])
def test_server_rejects_port_in_use(generic_endpoint, base_path, field):
    address = generic_endpoint.address if field == "port" else generic_endpoint.url
    port = int(address.rpartition(":")[2])
    with pytest.raises(InputError, match=f"`{field}`"):
        start_server(model_base_path=base_path, **{field: port}).__enter__()


def test_grpc_socket_path_serves_predict(base_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The path of a UNIX socket is limited to about 100 bytes.
    with (
        start_server(model_base_path=base_path, grpc_socket_path="grpc.sock"),
        grpc.insecure_channel("unix:grpc.sock") as channel,
    ):
        stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
        assert stub.Predict(helpers.build_predict_request(x=[2.0])).outputs["y"].float_val == [4]


@configure_server(grpc_channel_arguments="grpc.max_receive_message_length=100")
def test_grpc_channel_arguments_reach_grpc(generic_endpoint):
    with pytest.raises(grpc.RpcError, match="larger than max"):
        generic_endpoint.predict(x=[1.0] * 100)


@configure_server(enable_serialization_as_tensor_content=True)
def test_serialization_as_tensor_content(generic_endpoint):
    output = generic_endpoint.predict(x=[1.0, 2.0]).outputs["y"]
    assert output.tensor_content == tf.constant([2.0, 4.0]).numpy().tobytes()


@configure_server(model_name="doubler", model_id="team/doubler")
@pytest.mark.parametrize("name", ["doubler", "team/doubler"])
def test_model_answers_to_name_and_id(generic_endpoint, name):
    assert generic_endpoint.predict(name=name, x=[1.0]).model_spec.name == "doubler"
    path = f"/v1/models/{name.replace('/', '%2F')}:predict"
    assert generic_endpoint.send_http(path, {"inputs": [1]}) == (200, {"outputs": [2]})


@pytest.mark.parametrize(
    ("generic_endpoint", "expected"),
    [({}, None), ({"rest_api_enable_cors_support": True}, "*")],
    indirect=["generic_endpoint"],
)
def test_cors_headers_require_flag(generic_endpoint, expected):
    with generic_endpoint.open_http("/v1/models/default") as reply:
        assert reply.headers["Access-Control-Allow-Origin"] == expected


@pytest.mark.parametrize(("max_batch_tokens", "expected"), [(0, 32_768), (100, 100)])
def test_batch_tokens_default_to_device_budget(base_path, monkeypatch, max_batch_tokens, expected):
    monkeypatch.setattr(packing, "TOKENS_PER_MICRO_BATCH", 16_384)
    config = ServerConfig(max_batch_tokens=max_batch_tokens)
    with contextlib.closing(servable.Servable("m", 1, str(base_path / "1"), config)) as version:
        assert version.config.max_batch_tokens == expected


def test_runtime_selects_inference_runtime(get_export_directory):
    config, directory = ServerConfig(runtime="tensorflow"), str(get_export_directory("embed"))
    with contextlib.closing(servable.Servable("m", 1, directory, config)) as version:
        assert version._runner.runtime_name == "tensorflow"


def test_exit_threshold_applies_to_models_with_exit_heads(tmp_path, base_path):
    directory = early_exit.write_model_with_heads(tmp_path, tiny.LABELS["classify"])
    task = keras_bert.load(directory)
    export_directory = export.save(task, tmp_path / "export", runtime="tensorflow")
    config_path = tmp_path / "models.config"
    config_path.write_text(helpers.format_model_config(default=export_directory, other=base_path))
    with start_server(model_config_file=config_path, exit_threshold=1, **NO_WARMUP) as endpoint:
        assert endpoint.predict(name="other", x=[1.0]).outputs["y"].float_val == [2]
        logits = early_exit.get_logits(Client(endpoint.address))
    expected, exits = early_exit.compute_reference_logits(directory, task, 1)
    assert exits == {0}
    np.testing.assert_allclose(logits, expected, atol=1e-3)


def test_exit_threshold_requires_exit_heads(run, base_path, monkeypatch):
    monkeypatch.setattr(serve, "_configure_process", lambda _: threading.Event())
    with pytest.raises(InputError, match="--exit_threshold does not apply"):
        run("serve", model_base_path=base_path, exit_threshold=0.5)


def test_saved_model_tags_select_meta_graph(base_path):
    with pytest.raises(InputError, match="gpu"):
        start_server(model_base_path=base_path, saved_model_tags="serve,gpu").__enter__()
