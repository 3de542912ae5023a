import keras
import numpy as np
import pytest

import keras_bert
from keras_bert import checkpoints, export
from tests import tiny


def compute_logits(model):
    return tiny.get_column(model.infer(tiny.TEXTS), "logits")


def find_changed_keys(directory, source):
    actual, original = checkpoints.read(directory).weights, checkpoints.read(source).weights
    assert actual.keys() == original.keys()
    return {key for key in actual if not np.array_equal(actual[key], original[key])}


@pytest.fixture(scope="module")
def adapted_task(get_model_directory):
    """A classifier whose LoRA updates are not zero."""
    task = keras_bert.load(get_model_directory("classify"))
    task.encoder.enable_lora(2)
    generator = np.random.default_rng(0)
    for variable in task.encoder.layer_stack.trainable_weights:
        variable.assign(generator.normal(0, 0.2, variable.shape))
    return task


def test_enable_lora_leaves_outputs_unchanged(get_model_directory):
    task = keras_bert.load(get_model_directory("classify"))
    task.encoder.enable_lora(4)
    expected = tiny.compute_logits(get_model_directory("classify"), tiny.TEXTS)
    np.testing.assert_allclose(compute_logits(task), expected, atol=1e-5)


def test_saved_directory_has_lora_merged(adapted_task, get_model_directory, tmp_path):
    adapted_task.save_pretrained(tmp_path)
    expected = tiny.compute_logits(tmp_path, tiny.TEXTS)
    np.testing.assert_allclose(compute_logits(adapted_task), expected, atol=2e-5)
    original = tiny.compute_logits(get_model_directory("classify"), tiny.TEXTS)
    assert np.abs(expected - original).max() > 0.01


def test_export_has_lora_merged(adapted_task, tmp_path):
    actual = compute_logits(export.load(export.save(adapted_task, tmp_path)))
    np.testing.assert_allclose(actual, compute_logits(adapted_task), atol=1e-4)


def test_keras_file_keeps_lora_trainable_weights(adapted_task, tmp_path):
    adapted_task.save(tmp_path / "model.keras")
    actual = keras.saving.load_model(tmp_path / "model.keras").trainable_weights
    for pair in zip(actual, adapted_task.trainable_weights, strict=True):
        np.testing.assert_array_equal(*pair)


def test_finetune_with_lora_changes_only_query_value_and_head(get_model_directory, tmp_path):
    source = get_model_directory("classify")
    (tmp_path / "train.csv").write_text("text,label\nblue door,plum\nred film,fig\nthe bank,date\n")
    keras_bert.finetune(
        model=str(source),
        train_file=str(tmp_path / "train.csv"),
        output_dir=str(tmp_path / "output"),
        lora_rank=2,
        num_train_steps=3,
        xla=False,
    )
    adapted = [
        f"bert.encoder.layer.{index}.attention.self.{name}.weight"
        for index in range(2)
        for name in ("query", "value")
    ]
    heads = [f"{n}.{s}" for n in ("bert.pooler.dense", "classifier") for s in ("weight", "bias")]
    assert find_changed_keys(tmp_path / "output", source) == {*adapted, *heads}


@pytest.mark.parametrize("rank", [0, 33, 1.5])
def test_enable_lora_refuses_invalid_rank(get_model_directory, rank):
    with pytest.raises(keras_bert.InputError, match=f"between 1 and 32.*{rank}"):
        keras_bert.Encoder.from_pretrained(get_model_directory("embed")).enable_lora(rank)


def test_enable_lora_refuses_second_call(adapted_task):
    with pytest.raises(keras_bert.InputError, match="already enabled"):
        adapted_task.encoder.enable_lora(2)
