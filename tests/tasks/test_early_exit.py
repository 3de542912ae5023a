"""Inference with exit heads, compared with the same rule applied to transformers' hidden states."""

import json
import math

import keras
import numpy as np
import pytest
import transformers
from scipy import special, stats

import keras_bert
from keras_bert import InputError, export
from keras_bert.tasks.classification.exit_heads import PARAMETER_NAMES
from tests import tiny
from tests.export import checks

LAYER_COUNT = 3
_GENERATOR = np.random.default_rng(0)
TEXTS, PAIRS = (
    [" ".join(_GENERATOR.choice(tiny.WORDS[:29], _GENERATOR.integers(20))) for _ in range(96)]
    for _ in range(2)
)


def write_model_with_heads(directory, labels):
    """Writes a classifier with random heads, and a threshold at which rows use every exit."""
    task = keras_bert.load(
        tiny.write_model(
            directory / "base", "classify", labels=labels, num_hidden_layers=LAYER_COUNT
        )
    )
    generator, shape = np.random.default_rng(1), (LAYER_COUNT - 1, len(labels))
    kernels = generator.normal(0, 0.2, (shape[0], 64, shape[1]))
    task.early_exit.set_heads(kernels, generator.normal(0, 0.1, shape), [0.8, 1.1])
    task.save_pretrained(directory / "full")
    uncertainties = compute_reference_exits(directory / "full", task.exit_heads, PAIRS)[1]
    task.exit_threshold = float(np.quantile(uncertainties.min(axis=1), 0.7))
    task.save_pretrained(directory / "model")
    return directory / "model"


def compute_reference_exits(directory, heads, pairs):
    """Returns the logits of every exit, `[rows, layers, units]`, and the heads' uncertainties."""
    model_class = transformers.AutoModelForSequenceClassification
    inputs, outputs = tiny.run_reference(
        directory, model_class, TEXTS, pairs, output_hidden_states=True
    )
    mask = (inputs["attention_mask"] * (inputs["token_type_ids"] == 0)).numpy()[..., None]
    states = np.stack(outputs.hidden_states[1:-1])
    features = np.concatenate([states[:, :, 0], (states * mask).sum(2) / mask.sum(1)], axis=-1)
    kernels, biases, scales = (heads.parameters[k].numpy() for k in PARAMETER_NAMES)
    logits = features @ kernels + biases[:, None]
    scaled = logits * scales[:, None, None]
    if logits.shape[-1] == 1:
        scaled = np.concatenate([scaled, 0 * scaled], axis=-1)
    uncertainties = stats.entropy(special.softmax(scaled, -1), axis=-1) / math.log(scaled.shape[-1])
    return np.stack([*logits, outputs.logits], axis=1), uncertainties.T


def compute_reference_logits(directory, task, threshold, pairs=None):
    logits, uncertainties = compute_reference_exits(directory, task.exit_heads, pairs)
    exits = [next((i for i, u in enumerate(row) if u < threshold), -1) for row in uncertainties]
    return logits[np.arange(len(TEXTS)), exits], set(exits)


def get_logits(model, *columns):
    return tiny.get_column(model.infer(*columns or [TEXTS]), "logits")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_model_with_heads(tmp_path_factory.mktemp("exit"), tiny.LABELS["classify"])


@pytest.fixture(scope="module")
def task(directory):
    return keras_bert.load(directory)


@pytest.fixture(scope="module")
def export_directory(task, tmp_path_factory):
    return export.save(task, tmp_path_factory.mktemp("exit-export"), runtime="onnx")


def test_pairs_leave_at_first_confident_head(directory, task):
    expected, exits = compute_reference_logits(directory, task, task.exit_threshold, PAIRS)
    assert exits == {0, 1, -1}
    np.testing.assert_allclose(get_logits(task, TEXTS, PAIRS), expected, atol=1e-3)


def test_reranker_leaves_by_binary_entropy(tmp_path):
    directory = write_model_with_heads(tmp_path, ["score"])
    task = keras_bert.load(directory)
    expected, exits = compute_reference_logits(directory, task, task.exit_threshold, PAIRS)
    assert len(exits) > 1
    np.testing.assert_allclose(get_logits(task, TEXTS, PAIRS), expected, atol=1e-3)


def test_empty_batch_gives_no_records(task):
    assert task.infer([]) == []


def test_zero_threshold_gives_logits_of_transformers(directory):
    actual = get_logits(keras_bert.load(directory, exit_threshold=0))
    np.testing.assert_allclose(actual, tiny.compute_logits(directory, TEXTS), atol=1e-3)


def test_transformers_opens_directory_as_full_model(directory):
    model_class = transformers.AutoModelForSequenceClassification
    _, report = model_class.from_pretrained(directory, output_loading_info=True)
    assert not any(report.values())


@pytest.mark.parametrize("runtime", ["onnx", "tensorflow"])
def test_export_gives_reference_logits(directory, task, export_directory, runtime):
    expected, _ = compute_reference_logits(directory, task, task.exit_threshold, PAIRS)
    actual = get_logits(export.load(export_directory, runtime), TEXTS, PAIRS)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_export_meets_tf_serving_contract(export_directory):
    checks.check_export(export_directory, tolerance=1e-4)


def test_predict_overrides_threshold_of_export(run, directory, task, export_directory):
    records = run("predict", *TEXTS[:8], model=export_directory, exit_threshold=1)
    expected, exits = compute_reference_logits(directory, task, 1)
    assert exits == {0}
    np.testing.assert_allclose(tiny.get_column(records, "logits"), expected[:8], atol=1e-3)


def test_int8_export_exits_early(directory, task, tmp_path):
    model = export.load(export.save(task, tmp_path, "int8", TEXTS), exit_threshold=1)
    expected, _ = compute_reference_logits(directory, task, 1)
    np.testing.assert_allclose(get_logits(model), expected, atol=0.15)


def test_keras_file_keeps_heads_and_threshold(task, tmp_path):
    task.save(tmp_path / "model.keras")
    restored = keras.saving.load_model(tmp_path / "model.keras")
    assert restored.exit_threshold == task.exit_threshold
    np.testing.assert_allclose(get_logits(restored), get_logits(task), atol=1e-5)


def test_training_disables_heads(directory, tmp_path):
    task = keras_bert.load(directory)
    task.head.kernel.assign(task.head.kernel * 2)
    task.save_pretrained(tmp_path)
    assert not (tmp_path / "early_exit").exists()
    np.testing.assert_allclose(get_logits(task), tiny.compute_logits(tmp_path, TEXTS), atol=1e-3)


def test_overwriting_model_removes_heads(task, get_task, tmp_path):
    task.save_pretrained(tmp_path)
    get_task("classify").save_pretrained(tmp_path, overwrite=True)
    assert not list(tmp_path.glob("early_exit/*"))


def test_damaged_heads_are_reported(task, tmp_path):
    task.save_pretrained(tmp_path)
    (tmp_path / "early_exit/config.json").write_text(json.dumps({"format_version": 1}))
    with pytest.raises(InputError, match="early_exit is damaged"):
        keras_bert.load(tmp_path)


@pytest.mark.parametrize("fixture_name", ["get_model_directory", "get_export_directory"])
def test_threshold_without_heads_is_refused(run, request, fixture_name):
    model = request.getfixturevalue(fixture_name)("classify")
    with pytest.raises(InputError, match="--exit_threshold"):
        run("predict", "door", model=model, exit_threshold=0.1)


@pytest.mark.parametrize("threshold", [-0.1, 1.5, math.nan])
def test_threshold_outside_range_is_refused(task, export_directory, threshold):
    with pytest.raises(InputError, match="`exit_threshold` must be"):
        task.exit_threshold = threshold
    with pytest.raises(InputError, match="`exit_threshold` must be"):
        export.load(export_directory, exit_threshold=threshold)
