import contextlib
from pathlib import Path

import numpy as np
import pytest

import keras_bert
from keras_bert import export
from keras_bert.export import sample, validation
from keras_bert.inference.graph import InferenceGraph
from keras_bert.runtimes import layout
from keras_bert.runtimes.in_process import InProcessLayers
from keras_bert.utils import cpu_info
from tests import tiny
from tests.export.checks import check_export

# For each task, an output whose rows do not depend on a discrete choice.
CONTINUOUS_OUTPUTS = {
    "classify": "scores",
    "fill_mask": "scores",
    "tag": "scores",
    "answer": "score",
}


@pytest.fixture(scope="module")
def expected_vectors(get_model_directory):
    return tiny.compute_mean_vectors(get_model_directory("embed"), tiny.TEXTS)


def compute_mean_cosine(actual, expected):
    norms = np.linalg.norm(actual, axis=1) * np.linalg.norm(expected, axis=1)
    return ((actual * expected).sum(1) / norms).mean()


@pytest.mark.parametrize(
    ("precision", "runtime"), [("bfloat16", "session"), ("int8", "litert"), ("int8", "onnx")]
)
def test_reduced_precision_is_close_to_transformers(
    precision, runtime, expected_vectors, get_export_directory, monkeypatch, caplog
):
    directory = get_export_directory("embed", precision)
    caplog.clear()
    monkeypatch.setattr(cpu_info, "supports_bfloat16", lambda: False)
    model = export.load(directory, runtime)
    assert ("no bfloat16 instructions" in caplog.text) == (precision == "bfloat16")
    actual = tiny.get_column(model.infer(tiny.TEXTS), "embedding")
    assert np.abs(actual - expected_vectors).max() > 1e-4, "It ran in float32."
    assert compute_mean_cosine(actual, expected_vectors) >= validation.MIN_COSINE[precision]
    assert validation.MIN_COSINE[precision] <= model.metadata.precision_metrics["cosine"] < 1


def test_export_command_stores_and_measures_the_named_runtime(
    expected_vectors, get_model_directory, run, tmp_path
):
    (tmp_path / "sample.txt").write_text("\n".join(tiny.TEXTS))
    flags = {"precision": "int8", "runtime": "onnx", "input_file": tmp_path / "sample.txt"}
    [report] = run("export", model=get_model_directory("embed"), output_dir=tmp_path, **flags)
    directory = Path(report["export"], layout.RUNTIME_DIRECTORY)
    assert sorted(path.name for path in directory.iterdir()) == ["manifest.json", "onnx_0.onnx"]
    model = export.load(tmp_path)
    assert model.runner.runtime_name == "onnx"
    actual = tiny.get_column(model.infer(tiny.TEXTS), "embedding")
    cosine = compute_mean_cosine(actual, expected_vectors)
    assert report["cosine"] == pytest.approx(cosine, abs=1e-5)


def test_in_process_layers_compute_in_int8(expected_vectors, get_task):
    task = get_task("embed")
    layers = InProcessLayers(task.encoder.layer_stack, "int8")
    with contextlib.closing(layers):
        graph = InferenceGraph(task, layers, layers.tokens_per_micro_batch)
        actual = graph.run(*task.metadata.build_inputs(tiny.TEXTS))["embedding"]
    assert validation.MIN_COSINE["int8"] <= compute_mean_cosine(actual, expected_vectors) < 0.999999


@pytest.mark.slow
def test_bfloat16_meets_the_tf_serving_contract(get_export_directory):
    check_export(get_export_directory("embed", "bfloat16"), tolerance=0.05)


@pytest.mark.parametrize(
    "task",
    ["classify", *(pytest.param(n, marks=pytest.mark.slow) for n in list(CONTINUOUS_OUTPUTS)[1:])],
)
def test_int8_outputs_are_close_to_float32(task, get_export_directory):
    exact = export.load(get_export_directory(task))
    texts = tiny.get_inputs(task, [*tiny.TEXTS, *sample.SAMPLE_TEXTS, ""])
    signature, inputs = exact.metadata.build_inputs(*texts)

    def compute_top_scores(model):
        scores = model.runner.run(signature, inputs)[CONTINUOUS_OUTPUTS[task]]
        return scores.reshape(len(scores), -1).max(axis=1)

    expected = compute_top_scores(exact)
    for runtime in ("litert", "onnx"):
        errors = (
            compute_top_scores(export.load(get_export_directory(task, "int8"), runtime)) - expected
        )
        # The error is far below the differences between texts, but it is not zero.
        assert 1e-6 < np.abs(errors).mean() < 0.2 * expected.std()


def test_int8_keeps_a_sensitive_kernel_in_float32(get_model_directory, tmp_path):
    task = keras_bert.load(get_model_directory("embed"))
    # One huge activation that the next layer ignores makes all the others round to zero.
    feed_forward = task.encoder.layer_stack.blocks[-1].feed_forward
    feed_forward.intermediate_dense.bias.assign_add(1e4 * np.eye(48, dtype=np.float32)[0])
    feed_forward.output_dense.kernel.assign(
        feed_forward.output_dense.kernel * (1 - np.eye(48)[:, :1])
    )
    metrics = export.describe(export.save(task, tmp_path, "int8")).precision_metrics
    assert metrics["float_kernels"] == 1
    assert metrics["cosine"] > 0.99
