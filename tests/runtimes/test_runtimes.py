import collections
import json
import shutil
from concurrent import futures
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import keras_bert
from keras_bert import export
from keras_bert.export.runner import SavedModelRunner
from keras_bert.runtimes import cpu_executor, layer_functions, layout, registry, runtime_names, xla
from keras_bert.runtimes.manifest import LayerRangeSpec, RuntimeManifest, RuntimeSpec
from keras_bert.utils import cpu_info
from tests import tiny

TEXTS = [*tiny.TEXTS * 3, "", "blue door " * 200]
RUNTIME_NAMES = ["litert", "onnx", "xla", "tensorflow"]


@pytest.fixture(scope="module", params=RUNTIME_NAMES)
def embedder(request, get_export_directory):
    model = export.load(get_export_directory("embed"), request.param)
    assert model.runner.runtime_name == request.param
    return model


def test_runtime_matches_transformers(embedder, get_model_directory):
    expected = tiny.compute_mean_vectors(get_model_directory("embed"), TEXTS * 20, max_length=64)
    actual = tiny.get_column(embedder.infer(TEXTS * 20), "embedding")
    np.testing.assert_allclose(actual, expected, atol=2e-5)


def test_runtime_handles_concurrent_single_texts(embedder, get_model_directory):
    expected = tiny.compute_mean_vectors(get_model_directory("embed"), TEXTS, max_length=64)
    with futures.ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda text: embedder.infer([text])[0]["embedding"], TEXTS))
    np.testing.assert_allclose(actual, expected, atol=2e-5)


def test_runtime_handles_no_rows(embedder):
    inputs = dict.fromkeys(
        ["input_word_ids", "input_mask", "input_type_ids"], np.zeros((0, 4), np.int32)
    )
    assert embedder.runner.run("encode", inputs)["pooled_output"].shape == (0, 32)


def test_runtime_calls_the_hook_for_every_token(embedder):
    inputs, token_counts = {"text": np.array([b"the blue door"] * 900, object)}, []
    embedder.runner.run("serving_default", inputs, before_micro_batch=token_counts.append)
    assert len(token_counts) > 1
    assert sum(token_counts) == 5 * 900


@pytest.mark.slow
@pytest.mark.parametrize("task", [task for task in tiny.CLASSES if task != "embed"])
def test_tensorflow_runtime_keeps_the_task_records(task, get_task, get_export_directory):
    inputs = tiny.get_inputs(task, TEXTS)
    model = export.load(get_export_directory(task), "tensorflow")
    tiny.assert_same(model.infer(*inputs), get_task(task).infer(*inputs))


@pytest.mark.parametrize("runtime", ["litert", "onnx", "xla"])
def test_runtime_runs_a_classifier(runtime, get_model_directory, get_export_directory, run):
    records = run("predict", *tiny.TEXTS, model=get_export_directory("classify"), runtime=runtime)
    expected = tf.nn.softmax(tiny.compute_logits(get_model_directory("classify"), tiny.TEXTS))
    np.testing.assert_allclose([list(r["scores"].values()) for r in records], expected, atol=1e-5)


def test_long_sequences_fall_back_to_the_graph(
    get_task, get_model_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr(layer_functions, "MAX_ROW_LENGTH", 16)
    model = export.load(export.save(get_task("embed"), tmp_path, runtime="onnx"))
    for texts in (tiny.TEXTS[:1], TEXTS):
        token_counts = []
        signature, inputs = model.metadata.build_inputs(texts)
        actual = model.runner.run(signature, inputs, before_micro_batch=token_counts.append)
        expected = tiny.compute_mean_vectors(get_model_directory("embed"), texts, max_length=64)
        np.testing.assert_allclose(actual["embedding"], expected, atol=2e-5)
        assert len(token_counts) == 1


def test_micro_batch_size_grows_with_the_thread_count(get_export_directory):
    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=16)
    runner, token_counts = SavedModelRunner(str(get_export_directory("embed")), config=config), []
    inputs = {"text": np.array([b"the blue door"] * 4000, object)}
    runner.run("serving_default", inputs, before_micro_batch=token_counts.append)
    assert runner.tokens_per_micro_batch == 8192
    assert 8192 <= max(token_counts) < 20000


@pytest.mark.parametrize(
    ("precision", "hidden_size", "has_vnni", "has_gpu", "expected_name"),
    [
        ("int8", 768, True, False, "litert"),
        ("int8", 768, False, True, "onnx"),
        ("float32", 384, True, False, "litert"),
        ("float32", 384, False, False, "onnx"),
        ("float32", 768, False, False, "litert"),
        ("float32", 384, False, True, "xla"),
        ("float32", 384, True, True, "xla"),
        ("bfloat16", 384, True, False, "session"),
        ("bfloat16", 384, False, False, "session"),
        ("bfloat16", 768, True, True, "xla"),
    ],
)
def test_select_runtime_follows_the_machine(
    precision, hidden_size, has_vnni, has_gpu, expected_name, monkeypatch
):
    monkeypatch.setattr(cpu_info, "supports_int8_dot_product", lambda: has_vnni)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: ["GPU:0"] * has_gpu)
    runtimes = {r.name: RuntimeSpec([]) for r in registry.list_runtimes_to_store("auto", precision)}
    manifest = RuntimeManifest(precision, 512, [LayerRangeSpec(hidden_size, [], {})], [], runtimes)
    assert registry.select_runtime("auto", manifest).name == expected_name


@pytest.mark.parametrize(("default_runtime", "expected"), [("auto", None), ("xla", xla.XlaRuntime)])
def test_select_runtime_uses_xla_on_a_cpu_only_by_request(default_runtime, expected):
    manifest = RuntimeManifest("float32", 512, [], [], {"xla": RuntimeSpec([])}, default_runtime)
    assert registry.select_runtime("auto", manifest) is expected


def test_runtime_names_list_the_registry():
    assert set(runtime_names.RUNTIME_NAMES) == {"auto", "tensorflow", *registry.RUNTIMES}


def test_load_names_the_available_runtimes(get_export_directory):
    with pytest.raises(keras_bert.InputError, match=r"session is not available.*litert, onnx, xla"):
        export.load(get_export_directory("embed"), "session")


def test_load_refuses_a_newer_manifest(get_export_directory, tmp_path):
    path = shutil.copytree(get_export_directory("embed"), tmp_path / "1") / layout.MANIFEST_FILE
    path.write_text(json.dumps({"format_version": 99}))
    with pytest.raises(keras_bert.InputError, match="upgrade keras_bert"):
        export.load(tmp_path)


def test_manifest_keeps_its_stored_keys(get_export_directory):
    values = json.loads((get_export_directory("embed") / layout.MANIFEST_FILE).read_text())
    assert len(values["segments"]) == 1
    assert values["functions"][0]["segment_indices"] == [0]


def test_onnx_conversion_fuses_each_sublayer(get_export_directory):
    model = onnx.load(Path(get_export_directory("embed"), layout.RUNTIME_DIRECTORY, "onnx_0.onnx"))
    counts = collections.Counter(node.op_type for node in model.graph.node)
    names = ("Gemm", "LayerNormalization", "Gelu", "Attention", "Transpose")
    assert [counts[name] for name in names] == [8, 4, 2, 2, 0]


def test_signature_gets_layer_variables_only_if_the_graph_reads_them(embedder):
    runner, is_expected = embedder.runner, embedder.runner.runtime_name in ("xla", "tensorflow")
    output = runner.signatures["serving_default"].outputs["embedding"]
    call = runner._session.graph.get_tensor_by_name(output.name).op
    names = [tensor.name for tensor in call.inputs]
    assert any(name.startswith(layout.LAYER_VARIABLE_PREFIX) for name in names) == is_expected


@given(st.lists(st.integers(0, 300), max_size=60), st.integers(1, 64))
def test_partition_sequences_assigns_each_non_empty_sequence_once(lengths, worker_count):
    rows = cpu_executor.partition_sequences(lengths, 64, worker_count)
    assert sorted(index for row in rows for index in row) == np.flatnonzero(lengths).tolist()
    assert all(rows)


@given(st.lists(st.integers(0, 32), max_size=60))
def test_create_packing_plan_keeps_sequences_whole_in_permitted_shapes(lengths):
    row_counts = {8: [1, 4, 16], 32: [2, 8]}
    plan = xla.create_packing_plan(np.array(lengths, np.int32), row_counts, cls_only=False)
    rows = []
    for first_slot, row_count, row_length in plan.chunks:
        assert row_count in row_counts[row_length]
        rows += list(plan.input_mask[first_slot:][: row_count * row_length].reshape(row_count, -1))
    assert sum(len(set(row) - {0}) for row in rows) == np.count_nonzero(lengths)
    assert plan.token_indices[plan.output_slots].tolist() == list(range(sum(lengths)))
    assert plan.position_ids[plan.output_slots].tolist() == [p for n in lengths for p in range(n)]
