import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert
from keras_bert.inference import accelerator
from keras_bert.inference.graph import InferenceGraph
from keras_bert.runtimes.onnx_runtime import OnnxRuntime
from keras_bert.utils import cpu_info
from tests import tiny


@pytest.fixture
def runtime_calls(monkeypatch):
    """Accelerates even a tiny task, and lists the `cls_only` of each call of its runtime."""
    for name in ("_MIN_PARAMETER_COUNT", "_MIN_ROW_COUNT", "_MIN_ROW_COUNT_AFTER_TRAINING"):
        monkeypatch.setattr(accelerator, name, 0)
    calls, compute_outputs = [], OnnxRuntime.compute_outputs

    def record_call(runtime, function, *arrays):
        calls.append(function.cls_only)
        return compute_outputs(runtime, function, *arrays)

    monkeypatch.setattr(OnnxRuntime, "compute_outputs", record_call)
    return calls


def test_infer_runs_only_cls_rows_on_the_runtime(get_model_directory, runtime_calls):
    directory = get_model_directory("classify")
    records = keras_bert.load(directory).infer(tiny.TEXTS)
    expected = tf.nn.softmax(tiny.compute_logits(directory, tiny.TEXTS))
    np.testing.assert_allclose([list(r["scores"].values()) for r in records], expected, atol=1e-5)
    assert runtime_calls == [True]


@pytest.mark.parametrize(("core_count", "call_count"), [(1, 4), (4, 1)])
def test_micro_batch_size_follows_the_core_count(
    core_count, call_count, get_model_directory, runtime_calls, monkeypatch
):
    monkeypatch.setattr(cpu_info, "get_cpu_count", lambda: core_count)
    keras_bert.load(get_model_directory("embed")).infer(["blue door " * 4] * 900)  # 9,000 tokens.
    assert len(runtime_calls) == call_count


def test_infer_follows_every_kind_of_weight_update(get_model_directory, runtime_calls):
    task = keras_bert.load(get_model_directory("embed"))
    graph = InferenceGraph(task)
    kernel = task.encoder.layer_stack.blocks[0].attention.projection.kernel
    gradient = tf.random.stateless_normal(kernel.shape, [1, 2])
    updates = [
        lambda: kernel.assign(gradient * 0.1),
        lambda: keras.optimizers.SGD(0.1).apply([gradient], [kernel]),
        tf.function(lambda: kernel.value.assign_add(gradient * 0.3), jit_compile=True),
        lambda: kernel.value.scatter_add(tf.IndexedSlices(gradient[:1] * 5, [0])),
    ]
    previous = tiny.get_column(task.infer(tiny.TEXTS), "embedding")
    for update in updates:
        update()
        actual = tiny.get_column(task.infer(tiny.TEXTS), "embedding")
        expected = graph.run(*task.metadata.build_inputs(tiny.TEXTS))["embedding"]
        np.testing.assert_allclose(actual, expected, atol=2e-5)
        assert np.abs(actual - previous).max() > 1e-3
        previous = actual
    assert len(runtime_calls) == 1 + len(updates)


def test_infer_builds_the_runtime_once(get_model_directory, runtime_calls, monkeypatch):
    task = keras_bert.load(get_model_directory("embed"))
    task.infer(tiny.TEXTS)
    monkeypatch.setattr(OnnxRuntime, "convert", lambda _: pytest.fail("It was converted again."))
    task.infer(tiny.TEXTS)
    assert runtime_calls == [False, False]


def test_infer_gives_all_tokens_to_an_overridden_head(get_task):
    class SecondTokenClassifier(keras_bert.Classifier):
        def apply_head(self, hidden_states, batch, seed):
            return super().apply_head(tf.roll(hidden_states, -1, 0), batch, seed)

    source = get_task("classify")
    task = SecondTokenClassifier.from_checkpoint(source.to_checkpoint())
    together, alone = task.infer(tiny.TEXTS), task.infer(tiny.TEXTS[:1])
    tiny.assert_same(together[:1], alone)
    assert together[0]["scores"] != pytest.approx(source.infer(tiny.TEXTS)[0]["scores"], abs=1e-3)
