from unittest import mock

import pytest
import tensorflow as tf

from keras_bert import InputError
from keras_bert.training import distribution
from keras_bert.training.config import TrainingConfig


@pytest.fixture
def tpu_api(monkeypatch):
    api = mock.Mock()
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", api.resolver)
    monkeypatch.setattr(tf.config, "experimental_connect_to_cluster", api.connect)
    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", api.initialize)
    monkeypatch.setattr(tf.distribute, "TPUStrategy", api.strategy)
    return api


def create_mock_strategy(device):
    return mock.Mock(extended=mock.Mock(worker_devices=[device]))


def test_auto_strategy_never_contacts_tpu(tpu_api):
    assert distribution.create_strategy(TrainingConfig()).num_replicas_in_sync == 1
    assert not tpu_api.mock_calls


def test_remote_tpu_does_not_become_default_device(tpu_api):
    config = TrainingConfig(
        "gs://bucket/run", use_tpu=True, tpu_name="pod", tpu_zone="zone", gcp_project="project"
    )
    distribution.create_strategy(config)
    resolver = tpu_api.resolver.return_value
    assert tpu_api.mock_calls == [
        mock.call.resolver("pod", "zone", "project"),
        mock.call.connect(resolver, make_master_device_default=False),
        mock.call.initialize(resolver),
        mock.call.strategy(resolver),
    ]


def test_tpu_step_is_dispatched_on_tpu_host():
    strategy = create_mock_strategy("/job:worker/replica:0/task:0/device:TPU:3")
    with tf.Graph().as_default(), distribution.create_dispatch_scope(strategy):
        assert tf.constant(0).device == "/job:worker/replica:0/task:0/device:CPU:0"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"use_tpu": True, "tpu_name": "pod"}, "cannot reach local_run"),
        ({"use_tpu": True, "strategy": "mirrored"}, "contradicts"),
        ({"strategy": "tpu", "precision": "float16"}, "do not support float16"),
        ({"strategy": "one_device", "num_cpu_devices": 2}, "requires `strategy=mirrored`"),
        ({"strategy": "multi_worker"}, "TF_CONFIG"),
    ],
)
def test_create_strategy_refuses_invalid_settings(settings, message, tpu_api):
    with pytest.raises(InputError, match=message):
        distribution.create_strategy(TrainingConfig("local_run", **settings))
    assert not tpu_api.mock_calls


def test_count_shards_refuses_indivisible_batch_size():
    config = TrainingConfig(train_batch_size=10, gradient_accumulation_steps=4)
    with pytest.raises(InputError, match="`train_batch_size=10` must be a multiple"):
        distribution.count_shards(config, tf.distribute.get_strategy())


@pytest.mark.parametrize(
    ("device", "compute_capability", "expected"),
    [
        ("CPU:0", None, "float32"),
        ("GPU:0", (7, 5), "float32"),
        ("GPU:0", (9, 0), "bfloat16"),
        ("TPU:0", None, "bfloat16"),
    ],
)
def test_default_precision_depends_on_device(device, compute_capability, expected, monkeypatch):
    details = {"compute_capability": compute_capability}
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: [device])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: details)
    strategy = create_mock_strategy(device)
    assert distribution.resolve_precision(TrainingConfig(), strategy) == expected


def test_default_precision_is_that_of_resumed_run(single_device_run):
    config, strategy = TrainingConfig(single_device_run), create_mock_strategy("TPU:0")
    assert distribution.resolve_precision(config, strategy) == "float32"
