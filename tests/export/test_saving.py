import logging
import shutil
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf
import transformers

import keras_bert
from keras_bert import export
from keras_bert.export import signatures, validation
from keras_bert.models.layer_stack import LayerStack
from keras_bert.runtimes import layout, registry
from keras_bert.runtimes.base import ConversionError
from keras_bert.utils import files
from tests import tiny
from tests.export.checks import check_export


def compute_embeddings(model, texts=tiny.TEXTS):
    return tiny.get_column(model.infer(texts), "embedding")


def create_embedder(task, encoder_class):
    """Returns an embedder with the weights of `task` and an encoder of `encoder_class`."""
    encoder = encoder_class(task.encoder.config)
    encoder.set_weights(task.encoder.get_weights())
    return keras_bert.Embedder(task.tokenizer, encoder)


@pytest.fixture(scope="module")
def length_model():
    """A model without a tokenizer or an encoder, which exports quickly."""
    text = keras.Input((), dtype="string")
    return keras.Model(text, keras.layers.Lambda(tf.strings.length, output_shape=())(text))


def test_save_meets_the_tf_serving_contract(get_export_directory):
    check_export(*map(get_export_directory, tiny.CLASSES), get_export_directory("embed", "int8"))


@pytest.mark.parametrize("task", tiny.CLASSES)
def test_save_keeps_the_task_records(task, get_task, get_export_directory):
    inputs = tiny.get_inputs(task)
    tiny.assert_same(
        export.load(get_export_directory(task)).infer(*inputs), get_task(task).infer(*inputs)
    )


def test_save_writes_self_contained_encoder_signatures(
    get_model_directory, get_export_directory, tmp_path
):
    directory = shutil.copytree(get_export_directory("embed"), tmp_path / "moved")
    functions = tf.saved_model.load(directory).signatures
    inputs, expected = tiny.run_reference(
        get_model_directory("embed"), transformers.BertModel, tiny.TEXTS
    )
    ids = functions["tokenize"](text=tf.constant(tiny.TEXTS))["token_ids"]
    assert ids.numpy().tolist() == inputs["input_ids"].tolist()
    mask = tf.cast(ids > 0, tf.int32)
    actual = functions["encode"](input_word_ids=ids, input_mask=mask, input_type_ids=0 * ids)
    hidden_states = expected.last_hidden_state * inputs["attention_mask"][..., None]
    np.testing.assert_allclose(actual["sequence_output"], hidden_states, atol=2e-5)
    np.testing.assert_allclose(actual["pooled_output"], expected.pooler_output, atol=2e-5)


def test_save_interrupted_leaves_no_files(length_model, tmp_path, monkeypatch):
    def interrupt(*_):
        assert not layout.list_versions(str(tmp_path))
        raise KeyboardInterrupt

    monkeypatch.setattr(signatures, "write_warmup_requests", interrupt)
    with pytest.raises(KeyboardInterrupt):
        export.save(length_model, tmp_path)
    assert not list(tmp_path.iterdir())


def test_save_follows_the_newest_version_and_removes_partial_ones(length_model, tmp_path):
    (tmp_path / "007").mkdir()
    (tmp_path / ".export.partial-0123abcd").mkdir()
    assert export.save(length_model, tmp_path) == str(tmp_path / "8")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["007", "8"]


def test_save_refuses_a_concurrent_writer(get_task, tmp_path):
    task, errors = get_task("embed"), []

    def save():
        with pytest.raises(keras_bert.InputError, match="Another process") as error:
            export.save(task, tmp_path)
        errors.append(error)

    with files.lock_directory(tmp_path):
        thread = threading.Thread(target=save)
        thread.start()
        thread.join()
    assert errors


def test_save_to_a_bucket_moves_the_graph_last(length_model, tmp_path, monkeypatch):
    targets, rename = [], tf.io.gfile.rename

    def record_rename(source, target, **kwargs):
        targets.append(target)
        rename(source, target, **kwargs)

    monkeypatch.setattr("keras_bert.utils.locks.LEASE_RENEWAL_SECONDS", 0.05)
    monkeypatch.setattr(tf.io.gfile, "rename", record_rename)
    directory = export.save(length_model, f"file://{tmp_path}")
    assert len(targets) > 4
    assert targets[-1] == f"{directory}/{layout.GRAPH_FILE}"


def test_save_refuses_an_encoder_subclass_that_the_export_would_change(get_task, tmp_path):
    class InconsistentEncoder(keras_bert.Encoder):
        def call(self, inputs, **kwargs):
            outputs = super().call(inputs, **kwargs)
            if kwargs.get("layer_stack_fn") is None:
                outputs["sequence_output"] += 1
            return outputs

    with pytest.raises(keras_bert.InputError, match="differs from the model's"):
        export.save(create_embedder(get_task("embed"), InconsistentEncoder), tmp_path)
    assert not list(tmp_path.iterdir())


def test_save_refuses_a_saved_model_that_differs(tmp_path):
    def draw_scores(text):
        return tf.random.uniform(tf.shape(text))

    text = keras.Input((), dtype="string")
    model = keras.Model(text, keras.layers.Lambda(draw_scores, output_shape=())(text))
    with pytest.raises(keras_bert.InputError, match="must be deterministic"):
        export.save(model, tmp_path)
    assert not list(tmp_path.iterdir())


def test_save_keeps_the_layers_of_an_encoder_subclass(get_task, tmp_path):
    class ScaledLayerStack(LayerStack):
        def call(self, hidden_states, **kwargs):
            return super().call(hidden_states * 0.5, **kwargs)

    class ScaledEncoder(keras_bert.Encoder):
        def __init__(self, config):
            super().__init__(config)
            stack = ScaledLayerStack(self.config)
            stack.set_weights(get_task("embed").encoder.layer_stack.get_weights())
            object.__setattr__(self, "layer_stack", stack)

    task = create_embedder(get_task("embed"), ScaledEncoder)
    actual = compute_embeddings(export.load(export.save(task, tmp_path, runtime="onnx")))
    np.testing.assert_allclose(actual, compute_embeddings(task), atol=2e-5)
    assert np.abs(actual - compute_embeddings(get_task("embed"))).max() > 0.01


@pytest.mark.parametrize("runtime", ["auto", "xla"])
def test_save_refuses_an_inaccurate_precision(runtime, get_task, tmp_path, monkeypatch):
    monkeypatch.setitem(validation.MIN_COSINE, "bfloat16", 0.9999999)
    with pytest.raises(keras_bert.InputError, match=r"bfloat16.*0\.9999999"):
        export.save(get_task("embed"), tmp_path, "bfloat16", runtime=runtime)
    assert not list(tmp_path.iterdir())


def test_save_of_mixed_precision_without_converters_runs_float32_in_tensorflow(
    get_model_directory, tmp_path, monkeypatch, caplog
):
    def fail_conversion(*_):
        raise ConversionError("unavailable")

    monkeypatch.delattr(tf.lite, "TFLiteConverter")
    monkeypatch.setattr(registry.RUNTIMES["onnx"], "convert", fail_conversion)
    directory = get_model_directory("embed")
    task = keras_bert.load(directory, dtype=keras.DTypePolicy("mixed_bfloat16"))
    with caplog.at_level(logging.WARNING):
        model = export.load(export.save(task, tmp_path))
    assert "will lack the litert runtime" in caplog.text
    assert model.runner.runtime_name == "tensorflow"
    expected = tiny.compute_mean_vectors(directory, tiny.TEXTS)
    np.testing.assert_allclose(compute_embeddings(model), expected, atol=2e-5)
