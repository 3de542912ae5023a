"""Exit heads apply only to the weights that they were fitted to, and are stored with them."""

import keras
import numpy as np
import pytest

import keras_bert
from keras_bert import InputError
from tests import tiny
from tests.workflows import samples

TEXTS, LABELS = map(list, zip(*samples.TRAIN_ROWS[:32], strict=True))


@pytest.fixture
def task(heads_only_run):
    """A model whose every text exits at the first head, and that has traced that graph."""
    task = keras_bert.load(heads_only_run[0]["output_dir"], exit_threshold=1)
    assert not runs_every_layer(task)
    return task


@pytest.fixture
def task_without_heads(heads_only_run):
    return keras_bert.load(heads_only_run[0]["model"])


def infer_scores(task):
    return np.array([list(record["scores"].values()) for record in task.infer(TEXTS)])


def runs_every_layer(task):
    return np.allclose(infer_scores(task), task(TEXTS), atol=1e-5)


def change_one_value(weight):
    value = weight.numpy()
    value.flat[-1] += 0.01
    weight.assign(value)


def fit_with_frozen_head(task, _):
    task.head.trainable = False
    task.compile(jit_compile=False)
    task.fit(TEXTS, LABELS, batch_size=16, verbose=0)


def set_other_weights(task, _):
    first, *others = task.get_weights()
    task.set_weights([first + 0.01, *others])


def load_other_weights(task, directory):
    task.save_pretrained(directory / "copy")
    other = keras_bert.load(directory / "copy")
    change_one_value(other.encoder.weights[-1])
    other.save_weights(directory / "other.weights.h5")
    task.load_weights(directory / "other.weights.h5")


def update_lora_adapter(task, _):
    task.encoder.enable_lora(2)
    assert task.exit_threshold == 1  # New adapters are zero.
    change_one_value(next(w for w in task.encoder.weights if w.name == "kernel_b"))


@pytest.mark.parametrize(
    "change_weights",
    [fit_with_frozen_head, set_other_weights, load_other_weights, update_lora_adapter],
)
def test_changed_weights_drop_heads(task, change_weights, tmp_path):
    change_weights(task, tmp_path)
    assert task.exit_threshold is None
    assert runs_every_layer(task)
    with pytest.raises(InputError, match="`exit_threshold` requires"):
        task.exit_threshold = 0.5
    task.save_pretrained(tmp_path / "model")
    assert not (tmp_path / "model/early_exit").exists()
    task.save(tmp_path / "model.keras")
    assert keras.saving.load_model(tmp_path / "model.keras").exit_threshold is None


def test_heads_depend_on_every_weight(task):
    for weight in (*task.encoder.weights, *task.head.weights):
        value = weight.numpy()
        change_one_value(weight)
        assert task.exit_threshold is None, weight.path
        weight.assign(value)
        assert task.exit_threshold == 1, weight.path


def test_directory_with_replaced_weights_drops_heads(task, task_without_heads, tmp_path):
    task.save_pretrained(tmp_path / "model")
    change_one_value(task_without_heads.encoder.weights[0])
    task_without_heads.save_pretrained(tmp_path / "other")
    (tmp_path / "other/model.safetensors").replace(tmp_path / "model/model.safetensors")
    assert keras_bert.load(tmp_path / "model").exit_threshold is None


def test_weights_file_restores_heads(task, task_without_heads, tmp_path):
    task.save_weights(tmp_path / "model.weights.h5")
    change_one_value(task_without_heads.encoder.weights[0])
    task_without_heads.load_weights(tmp_path / "model.weights.h5")
    assert task_without_heads.exit_threshold == 1
    tiny.assert_same(task_without_heads.infer(TEXTS), task.infer(TEXTS))


def test_same_weights_without_heads_keep_heads(task, task_without_heads, tmp_path):
    task_without_heads.save_weights(tmp_path / "model.weights.h5")
    task.load_weights(tmp_path / "model.weights.h5")
    task.set_weights(task_without_heads.get_weights())
    assert task.exit_threshold == 1


def test_mixed_precision_call_keeps_heads(heads_only_run):
    task = keras_bert.load(heads_only_run[0]["output_dir"], dtype="mixed_bfloat16")
    task.set_weights(task.get_weights())
    task(TEXTS)
    assert task.exit_threshold == heads_only_run[1]["early_exit"]["exit_threshold"]


def test_keras_predict_runs_every_layer(task, task_without_heads):
    np.testing.assert_allclose(task.predict(TEXTS), infer_scores(task_without_heads), atol=1e-5)
    assert not runs_every_layer(task)
