"""Each test fails if a release of TensorFlow, Keras or NumPy changes the private API in use."""

import platform
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_text
from sentencepiece import sentencepiece_model_pb2

from keras_bert.utils import compat


def create_graph():
    with tf.Graph().as_default() as graph, tf.device("/device:CPU:0"):
        values = tf.compat.v1.placeholder(tf.float32, [2], "values")
        tf.add(values, tf.constant(1.0) + tf.constant(2.0), "result")
    return graph


def test_get_sublayers_descends_only_if_recursive():
    dense = keras.layers.Dense(1)
    inner = keras.layers.TimeDistributed(dense)
    outer = keras.layers.TimeDistributed(inner)
    assert compat.get_sublayers(outer) == [inner]
    assert compat.get_sublayers(outer, recursive=True) == [inner, dense]


def test_allow_non_tensor_inputs_passes_list_unchanged():
    class TypeName(keras.layers.Layer):
        def call(self, inputs):
            return tf.constant(type(inputs[0]).__name__)

    layer = TypeName()
    compat.allow_non_tensor_inputs(layer)
    assert layer(["text"]).numpy() == b"str"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="The flags are those of x86.")
def test_get_cpu_features_lists_instruction_sets():
    assert compat.get_cpu_features()["SSE2"]


@pytest.mark.skipif(not compat.get_cpu_features().get("AVX512BF16"), reason="oneDNN may be off.")
def test_is_onednn_enabled_on_recent_processor():
    assert compat.is_onednn_enabled()


def test_optimize_graph_folds_constants():
    optimized = compat.optimize_graph(create_graph().as_graph_def(), ["result"])
    assert [node.op for node in optimized.node].count("AddV2") == 1


def test_optimize_graph_keeps_graph_without_grappler(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow.python.grappler", None)
    graph_def = create_graph().as_graph_def()
    assert compat.optimize_graph(graph_def, ["result"]) is graph_def


def test_make_session_callable_runs_graph():
    with tf.compat.v1.Session(graph=create_graph()) as session:
        function = compat.make_session_callable(session, ["values:0"], ["result:0"])
        assert function(np.float32([1, 2]))[0].tolist() == [4, 5]


def test_saved_model_loader_loads_edited_graph(tmp_path):
    module = tf.Module()
    module.function = tf.function(lambda x: tf.abs(x), [tf.TensorSpec([], tf.float32)])
    tf.saved_model.save(module, tmp_path, module.function)
    loader = compat.create_saved_model_loader(str(tmp_path))
    loader.get_meta_graph_def_from_tags(["serve"]).graph_def.node.add(name="added", op="NoOp")
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        loader.load(session, ["serve"])
        assert session.graph.get_operation_by_name("added").type == "NoOp"


def test_split_by_whitespace_uses_bitmap():
    bitmap = (1 << ord(",")).to_bytes(6, "little")
    words, starts, ends = compat.split_by_whitespace(tf.constant(["a b,,c"]), bitmap)
    assert words.numpy().tolist() == [b"a b", b"c"]
    assert (starts.numpy().tolist(), ends.numpy().tolist()) == ([0, 5], [3, 6])


def test_get_sentencepiece_resource_is_trackable():
    model = sentencepiece_model_pb2.ModelProto()
    model.pieces.add(piece="<unk>", type=model.SentencePiece.UNKNOWN)
    model.pieces.add(piece="a")
    tokenizer = tensorflow_text.SentencepieceTokenizer(model.SerializeToString())
    resource = compat.get_sentencepiece_resource(tokenizer)
    assert isinstance(resource, tf.saved_model.experimental.TrackableResource)


def test_split_by_regex_keeps_matches():
    outputs = compat.split_by_regex(tf.constant(["a12b", "3"]), r"(\d+)")
    assert [values.numpy().tolist() for values in outputs] == [
        [b"a", b"12", b"b", b"3"],
        [0, 1, 3, 0],
        [1, 3, 4, 1],
        [0, 3, 4],
    ]


def test_get_restored_epoch_follows_backup(tmp_path):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    callback = keras.callbacks.BackupAndRestore(tmp_path)
    callback.set_model(model)
    callback.on_epoch_end(2)
    callback.on_train_begin()
    assert compat.get_restored_epoch(model) == 3


def test_disable_autocast_gives_stored_dtype():
    class Probe(keras.layers.Dense):
        def call(self, inputs):
            with compat.disable_autocast():
                stored_kernel = self.kernel.value
            return self.kernel.value, stored_kernel

    kernels = Probe(1, dtype="mixed_bfloat16")(tf.ones([1, 1]))
    assert [kernel.dtype for kernel in kernels] == [tf.bfloat16, tf.float32]


def test_call_without_onednn_fusion_applies_only_to_the_block(monkeypatch):
    from tensorflow.python.eager import context

    def is_fused():
        function = tf.function(lambda x, bias: tf.nn.relu(tf.nn.bias_add(x @ x, bias)))
        with context.collect_graphs(optimized=True) as graphs:
            function(tf.ones([4, 4]), tf.ones([4]))
        return any("FusedMatMul" in node.op for graph in graphs for node in graph.node)

    monkeypatch.setattr(compat, "is_onednn_enabled", lambda: True)
    with compat.call_without_onednn_fusion():
        assert not is_fused()
    assert is_fused()
