"""Rules that only read an export's files. Each yields the violations that it finds."""

import collections
import hashlib
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tests.export.contract.sessions import TAG

TEXT_OPS = set(Path(__file__).with_name("text_ops.txt").read_text().splitlines()[1:])
PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
JSON_DTYPES = {
    *(tf.float32, tf.float64, tf.bool, tf.string),
    *(tf.int8, tf.int16, tf.int32, tf.int64, tf.uint8, tf.uint32, tf.uint64),
}
# The outputs that the Classify and Regress methods accept. Both take one input, "inputs".
EXAMPLE_METHODS = {
    tf.saved_model.CLASSIFY_METHOD_NAME: {"classes", "scores"},
    tf.saved_model.REGRESS_METHOD_NAME: {"outputs"},
}
# Below this many different values, two tensors may well be equal by chance (zeros, ones).
MIN_DISTINCT_VALUES = 8


def read_meta_graph(directory):
    model = saved_model_pb2.SavedModel.FromString(Path(directory, "saved_model.pb").read_bytes())
    for meta_graph in model.meta_graphs:
        if list(meta_graph.meta_info_def.tags) == [TAG]:
            return meta_graph
    raise RuntimeError(f"no graph is tagged {TAG!r}")


def iterate_nodes(meta_graph):
    yield from meta_graph.graph_def.node
    for function in meta_graph.graph_def.library.function:
        yield from function.node_def


def iterate_stored_floats(meta_graph, directory):
    """Yields the name and value of each float variable and each float constant."""
    variables = tf.train.load_checkpoint(f"{directory}/variables/variables")
    for name, dtype in variables.get_variable_to_dtype_map().items():
        if dtype.is_floating:
            yield name, np.asarray(variables.get_tensor(name))
    for node in iterate_nodes(meta_graph):
        if node.op == "Const" and tf.as_dtype(node.attr["dtype"].type).is_floating:
            yield node.name, tf.make_ndarray(node.attr["value"].tensor)


def check_ops(meta_graph, core_ops):
    functions = meta_graph.graph_def.library.function
    linked = (core_ops - PYTHON_OPS) | TEXT_OPS | {each.signature.name for each in functions}
    for op in {node.op for node in iterate_nodes(meta_graph)} - linked:
        yield f"the server has no op {op}"
    attributes = [each.attr for each in (*iterate_nodes(meta_graph), *functions)]
    if any("_XlaMustCompile" in attr and attr["_XlaMustCompile"].b for attr in attributes):
        yield "a function needs XLA, which the server turns off"


def check_signatures(by_name):
    if "serving_default" not in by_name:
        yield "there is no serving_default signature"
    for name, signature in by_name.items():
        for key, info in (*signature.inputs.items(), *signature.outputs.items()):
            if info.WhichOneof("encoding") != "name":
                yield f"{name}: {key} is not one dense tensor"
            elif tf.as_dtype(info.dtype) not in JSON_DTYPES:
                yield f"{name}: REST can't carry {key}, a {tf.as_dtype(info.dtype).name}"
            elif [dim.size for dim in info.tensor_shape.dim][:1] != [-1]:
                yield f"{name}: {key} has no free batch dimension"
        accepted = EXAMPLE_METHODS.get(signature.method_name)
        if accepted and (set(signature.inputs) != {"inputs"} or set(signature.outputs) - accepted):
            yield f"{name}: the tensors' names don't fit {signature.method_name}"


def check_weights(meta_graph, directory):
    names_by_content = collections.defaultdict(list)
    for name, value in iterate_stored_floats(meta_graph, directory):
        if len(np.unique(value.ravel()[:1000])) >= MIN_DISTINCT_VALUES:
            names_by_content[hashlib.sha256(value.tobytes()).digest()].append(name)
    for names in names_by_content.values():
        if len(names) > 1:
            yield f"one weight is stored {len(names)} times: {', '.join(names)}"
