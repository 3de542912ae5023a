import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert
from keras_bert.inference.graph import InferenceGraph
from keras_bert.runtimes.onnx_runtime import OnnxRuntime
from keras_bert.utils import cpu_info
from tests import tiny

TEXTS = tiny.TEXTS * 4  # The fewest rows for which a task builds a runtime.
TEXTS_AFTER_UPDATE = TEXTS * 16


@pytest.fixture(scope="module")
def get_model_directory(tmp_path_factory):
    """Maps a task name to a model whose layers have just over a million parameters."""
    settings = {"hidden_size": 256, "intermediate_size": 512, "initializer_range": 0.05}
    return functools.cache(
        lambda task: tiny.write_model(tmp_path_factory.mktemp(task), task, False, **settings)
    )


@pytest.fixture
def runtime_calls(monkeypatch):
    """Lists the `cls_only` of each call of ONNX Runtime."""
    calls, compute_outputs = [], OnnxRuntime.compute_outputs

    def record_call(runtime, function, *arrays):
        calls.append(function.cls_only)
        return compute_outputs(runtime, function, *arrays)

    monkeypatch.setattr(OnnxRuntime, "compute_outputs", record_call)
    return calls


def test_infer_switches_to_the_runtime_after_16_rows(get_model_directory, runtime_calls):
    directory = get_model_directory("classify")
    task, expected = keras_bert.load(directory), tiny.compute_logits(directory, tiny.TEXTS)
    for expected_calls in ([], [], [], [True], [True, True]):
        logits = tiny.get_column(task.infer(tiny.TEXTS), "logits")
        np.testing.assert_allclose(logits, expected, atol=2e-5)
        assert runtime_calls == expected_calls


def test_infer_keeps_a_small_model_in_tensorflow(tmp_path, runtime_calls):
    task = keras_bert.load(tiny.write_model(tmp_path, "embed"))
    assert len(task.infer(TEXTS_AFTER_UPDATE)) == 256
    assert runtime_calls == []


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
    previous = tiny.get_column(task.infer(TEXTS), "embedding")[:4]
    for update in updates:
        update()
        expected = graph.run(*task.metadata.build_inputs(tiny.TEXTS))["embedding"]
        assert np.abs(expected - previous).max() > 1e-3
        # TensorFlow runs the layers until 256 rows have had the same weights.
        for texts, is_accelerated in ((TEXTS, False), (TEXTS_AFTER_UPDATE, True)):
            runtime_calls.clear()
            actual = tiny.get_column(task.infer(texts), "embedding")[:4]
            np.testing.assert_allclose(actual, expected, atol=1e-4)
            assert bool(runtime_calls) == is_accelerated
        previous = expected


def test_infer_builds_the_runtime_once(get_model_directory, runtime_calls, monkeypatch):
    task = keras_bert.load(get_model_directory("embed"))
    task.infer(TEXTS)
    monkeypatch.setattr(OnnxRuntime, "convert", lambda _: pytest.fail("It was converted again."))
    task.infer(TEXTS)
    assert runtime_calls == [False, False]


def test_infer_gives_all_tokens_to_an_overridden_head(get_model_directory, runtime_calls):
    class SecondTokenClassifier(keras_bert.Classifier):
        def apply_head(self, hidden_states, batch, seed):
            return super().apply_head(tf.roll(hidden_states, -1, 0), batch, seed)

    source = keras_bert.load(get_model_directory("classify"))
    task = SecondTokenClassifier.from_checkpoint(source.to_checkpoint())
    alone, together = task.infer(TEXTS[:1]), task.infer(TEXTS)
    assert runtime_calls == [False]
    tiny.assert_same(together[:1], alone)
    assert together[0]["scores"] != pytest.approx(source.infer(tiny.TEXTS)[0]["scores"], abs=1e-3)
