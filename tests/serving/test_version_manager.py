"""Version policies, failed loads and config reloads, on a running server."""

import shutil

import grpc
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.apis import model_management_pb2, prediction_log_pb2

from keras_bert import InputError
from tests.serving import helpers
from tests.serving.helpers import publish_version, start_server, wait_until

POLL_SECONDS = 0.02


def get_serving_version(endpoint, name="default"):
    return endpoint.predict(name=name, x=[1.0]).model_spec.version.value


def get_available_versions(endpoint):
    return {v for v, state in endpoint.get_version_states().items() if state == "AVAILABLE"}


def corrupt_version(base_path, version):
    (base_path / str(version) / "saved_model.pb").write_bytes(b"corrupt")


def write_model_config(base_path, extra_fields="", name="default"):
    path = base_path.parent / "models.config"
    partial_path = path.with_suffix(".partial")
    partial_path.write_text(helpers.format_model_config(extra_fields, **{name: base_path}))
    return partial_path.replace(path)


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("", {10}),
        ("latest { num_versions: 2 }", {3, 10}),
        ("all {}", {1, 3, 10}),
        ("specific { versions: 1 versions: 3 versions: 7 }", {1, 3}),
    ],
)
def test_policy_selects_versions(base_path, policy, expected):
    for version in (3, 10):
        publish_version(base_path, version)
    config_path = write_model_config(base_path, f"model_version_policy {{ {policy} }}")
    with start_server(model_config_file=config_path) as endpoint:
        assert get_available_versions(endpoint) == expected
        assert get_serving_version(endpoint) == max(expected)


def test_new_version_replaces_old_version(base_path):
    with start_server(
        model_base_path=base_path, file_system_poll_wait_seconds=POLL_SECONDS
    ) as endpoint:
        publish_version(base_path, 2)
        wait_until(lambda: endpoint.get_version_states() == {2: "AVAILABLE", 1: "END"})
        assert get_serving_version(endpoint) == 2


def test_deleting_newest_version_rolls_back(base_path):
    publish_version(base_path, 2)
    with start_server(
        model_base_path=base_path, file_system_poll_wait_seconds=POLL_SECONDS
    ) as endpoint:
        shutil.rmtree(base_path / "2")
        wait_until(lambda: get_serving_version(endpoint) == 1)


def test_startup_skips_corrupt_newest_version(base_path, caplog):
    publish_version(base_path, 2)
    corrupt_version(base_path, 2)
    with start_server(model_base_path=base_path) as endpoint:
        assert get_serving_version(endpoint) == 1
        assert endpoint.get_version_states() == {2: "END", 1: "AVAILABLE"}
    assert "Version 2 of default cannot be loaded" in caplog.text


def test_startup_fails_without_loadable_version(base_path):
    corrupt_version(base_path, 1)
    with pytest.raises(InputError, match="version 1 of default cannot be loaded"):
        start_server(model_base_path=base_path).__enter__()


def test_startup_fails_without_base_directory(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        start_server(model_base_path=tmp_path / "absent").__enter__()


def test_partial_version_loads_once_complete(base_path):
    with start_server(
        model_base_path=base_path, file_system_poll_wait_seconds=POLL_SECONDS
    ) as endpoint:
        shutil.copytree(base_path / "1", base_path / "2", ignore=shutil.ignore_patterns("*.data-*"))
        wait_until(lambda: endpoint.get_version_states().get(2) == "END")
        assert str(base_path) not in str(endpoint.send_http("/v1/models/default"))
        assert get_serving_version(endpoint) == 1
        shutil.copytree(base_path / "1/variables", base_path / "2/variables", dirs_exist_ok=True)
        wait_until(lambda: get_serving_version(endpoint) == 2)


def test_failed_load_is_retried_up_to_limit(base_path, caplog):
    publish_version(base_path, 2)
    corrupt_version(base_path, 2)
    fields = {"max_num_load_retries": 2, "load_retry_interval_micros": 0}
    with start_server(
        model_base_path=base_path, file_system_poll_wait_seconds=3600, **fields
    ) as endpoint:
        for _ in range(5):
            endpoint.server._registry.update_versions()
    assert caplog.text.count("Version 2 of default cannot be loaded") == 3


@pytest.mark.parametrize(("enable_model_warmup", "expected"), [(True, 1), (False, 2)])
def test_failing_warmup_request_fails_load(base_path, enable_model_warmup, expected):
    publish_version(base_path, 2)
    log = prediction_log_pb2.PredictionLog()
    log.predict_log.request.CopyFrom(helpers.build_predict_request(unknown=[1.0]))
    (base_path / "2/assets.extra").mkdir()
    with tf.io.TFRecordWriter(f"{base_path}/2/assets.extra/tf_serving_warmup_requests") as writer:
        writer.write(log.SerializeToString())
    with start_server(
        model_base_path=base_path, enable_model_warmup=enable_model_warmup
    ) as endpoint:
        assert get_serving_version(endpoint) == expected


def test_polled_config_file_replaces_models(base_path):
    with start_server(
        model_config_file=write_model_config(base_path),
        model_config_file_poll_wait_seconds=POLL_SECONDS,
    ) as endpoint:
        write_model_config(base_path, name="renamed")
        wait_until(lambda: endpoint.get_version_states() == {1: "END"})
        assert get_serving_version(endpoint, "renamed") == 1


def test_reload_config_request_replaces_models(base_path):
    request = model_management_pb2.ReloadConfigRequest()
    text_format.Parse(helpers.format_model_config(renamed=base_path), request.config)
    with start_server(model_base_path=base_path, allow_reload_config=True) as endpoint:
        endpoint.model_stub.HandleReloadConfigRequest(request)
        assert get_serving_version(endpoint, "renamed") == 1
        with pytest.raises(grpc.RpcError, match=r"Latest\(default\)"):
            get_serving_version(endpoint)


def test_label_on_unavailable_version_is_rejected_by_default(base_path):
    config_path = write_model_config(base_path, 'version_labels { key: "stable" value: 1 }')
    with pytest.raises(InputError, match="allow_version_labels_for_unavailable_models"):
        start_server(model_config_file=config_path).__enter__()
