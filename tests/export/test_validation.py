"""`save` refuses a model whose records change, although its encoder's vectors do not."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert
from keras_bert import export
from keras_bert.export import sample, validation
from keras_bert.runtimes import registry
from keras_bert.runtimes.onnx_runtime import OnnxRuntime
from keras_bert.workflows import model_loading
from keras_bert.workflows.model_config import InferenceConfig


def load_sensitive_classifier(directory):
    """Returns a classifier whose pooler amplifies rounding, which no token vector shows."""
    task = keras_bert.load(directory)
    kernel = task.encoder.pooler.weights[0]
    # One output feature is `1 + 0.001 * x`, from which the pooler recovers `x`.
    norm = task.encoder.layer_stack.blocks[-1].weights[-2:]
    for weight, value in zip(norm, (0.001, 1), strict=True):
        weight.assign(np.concatenate([[value], weight.numpy()[1:]]))
    kernel.assign(np.eye(32, dtype=np.float32)[:, :1] * kernel.numpy()[0] * 1e4)
    task.encoder.pooler.weights[1].assign(-kernel.numpy()[0])
    return task


@pytest.mark.parametrize("field", ["scores", "features"])
def test_save_refuses_changed_records(field, get_model_directory, tmp_path, monkeypatch):
    # Without bfloat16 instructions, any tiny model is close to the default limit.
    monkeypatch.setitem(validation.MIN_COSINE, "bfloat16", 0.99)
    model = load_sensitive_classifier(get_model_directory("classify"))
    if field == "features":
        text = keras.Input((), dtype="string", name="text")
        model = keras.Model(text, {field: model.encoder(model.tokenizer(text))["pooled_output"]})
    with pytest.raises(keras_bert.InputError, match=f"field {field} .* `precision` to float32"):
        export.save(model, tmp_path, "bfloat16", runtime="session")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_cached_export_raises_the_error_of_the_check(get_model_directory, tmp_path):
    load_sensitive_classifier(get_model_directory("classify")).save_pretrained(tmp_path)
    config = InferenceConfig(model=str(tmp_path), precision="bfloat16")
    with pytest.raises(keras_bert.InputError, match=r"differs from .* Set --precision to float32"):
        model_loading.open_model(config)


def test_save_leaves_out_each_runtime_whose_records_differ(get_task, tmp_path, monkeypatch, caplog):
    for name in ("onnx", "xla"):
        run = registry.RUNTIMES[name].run
        monkeypatch.setattr(
            registry.RUNTIMES[name], "run", lambda *args, run=run: tf.roll(run(*args), 1, 0)
        )
    directory = export.save(get_task("tag"), tmp_path)
    assert re.search("lack the onnx runtime: .* of the field entities", caplog.text)
    with pytest.raises(keras_bert.InputError, match="one of litert, tensorflow"):
        export.load(directory, "xla")


def test_save_compares_the_windows_of_long_texts(get_model_directory, tmp_path, monkeypatch):
    task = keras_bert.load(get_model_directory("embed"), long_text="windows")
    run, sequence_counts = OnnxRuntime.run, []

    def count_sequences(runtime, function, hidden_states, lengths, handles):
        sequence_counts.append(int(np.sum(lengths.numpy() == task.max_length)))
        return run(runtime, function, hidden_states, lengths, handles)

    monkeypatch.setattr(OnnxRuntime, "run", count_sequences)
    export.save(task, tmp_path, sample=[f"a {index}" for index in range(16)], runtime="onnx")
    assert sum(sequence_counts) >= 2


def test_create_sample_adds_built_in_rows_to_those_of_the_user():
    rows = sample.create_sample(["one", " ", ("two", "three"), "x" * 1000])
    assert rows.cosine_texts == rows.texts[:4] == ["one", "two", "three", "x" * 600]
    assert rows.pairs[0] == ("two", "three")
    assert (len(set(rows.texts)), len(set(rows.pairs))) == (256, 128)


@pytest.mark.parametrize("rows", ["a string", [], [" "], [3]])
def test_create_sample_refuses_rows_without_text(rows):
    with pytest.raises(keras_bert.InputError, match="sample"):
        sample.create_sample(rows)
