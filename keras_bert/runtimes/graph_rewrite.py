"""Edits an export's graph in memory as it loads. TF Serving runs the graph that the file holds."""

from __future__ import annotations

import re

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef

from keras_bert.runtimes import layout, micro_batch_hook
from keras_bert.runtimes.base import InferenceRuntime
from keras_bert.runtimes.manifest import LayerFunction, RuntimeManifest
from keras_bert.utils.errors import InputError


class RuntimeOverride:
    """Makes the layer functions of `graph_def` call a runtime and the micro-batch hook.

    Create it before the graph is imported, and keep it for as long as the graph runs.

    Args:
        graph_def: The SavedModel's graph, which is modified.
        manifest: The export's manifest.
        runtime: The runtime, or None to keep the layers in the graph.

    Attributes:
        function_names: The argument of that name for `InferenceRuntime.load`.
    """

    def __init__(
        self,
        graph_def: tf.compat.v1.GraphDef,
        manifest: RuntimeManifest,
        runtime: InferenceRuntime | None,
    ) -> None:
        self._library = graph_def.library
        self.function_names: dict[str, str] = {}
        # TensorFlow keeps a `numpy_function` callback for as long as the graph that traced it.
        self._callback_graph = tf.Graph()
        with self._callback_graph.as_default():
            for function in manifest.functions:
                if runtime:
                    hidden_size = manifest.layer_ranges[function.range_indices[0]].hidden_size
                    self._replace_function(function, runtime, hidden_size)
                if function.fallback_name or not runtime:
                    _insert_hook(self._find_function(function.fallback_name or function.name))
        names = {function.signature.name for function in self._library.function}
        for function_def in self._callback_graph.as_graph_def().library.function:
            if function_def.signature.name not in names:
                self._library.function.append(function_def)
        if runtime:
            self._set_micro_batch_size(runtime.tokens_per_micro_batch)
        del self._library  # It would keep the whole graph in memory.

    def _find_function(self, name: str) -> FunctionDef:
        for function_def in self._library.function:
            if re.fullmatch(f"__inference_{name}_[0-9]+", function_def.signature.name):
                return function_def
        raise InputError(f"The export is damaged: {layout.GRAPH_FILE} has no function {name}.")

    def _replace_function(
        self, function: LayerFunction, runtime: InferenceRuntime, hidden_size: int
    ) -> None:
        def run_runtime(
            hidden_states: tf.Tensor, lengths: tf.Tensor, *handles: tf.Tensor
        ) -> tf.Tensor:
            variable_handles = dict(zip(function.variable_names, handles, strict=False))
            return runtime.run(function, hidden_states, lengths, variable_handles)

        function_def = self._find_function(function.name)
        name, handle_count = function_def.signature.name, len(function_def.signature.input_arg) - 2
        replacement = tf.function(run_runtime, autograph=False).get_concrete_function(
            tf.TensorSpec([None, hidden_size]),
            tf.TensorSpec([None], tf.int32),
            *[tf.TensorSpec([], tf.resource)] * handle_count,
        )
        replacement.add_to_graph(self._callback_graph)
        function_def.CopyFrom(replacement.function_def)
        function_def.signature.name = self.function_names[function.name] = name

    def _set_micro_batch_size(self, token_count: int) -> None:
        for function_def in self._library.function:
            for node in function_def.node_def:
                if node.op == "Const" and node.name.endswith(layout.MICRO_BATCH_CONSTANT):
                    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(token_count, tf.int32))


def _insert_hook(function_def: FunctionDef) -> None:
    """Passes the `lengths` of `function_def`, on which all layers depend, through the hook."""
    lengths_name = function_def.signature.input_arg[1].name
    for node in function_def.node_def:
        node.input[:] = ["hook:output:0" if name == lengths_name else name for name in node.input]
    call = tf.numpy_function(_call_hook, [tf.constant([0])], tf.int32, stateful=False).op.node_def
    function_def.node_def.add(name="hook", op=call.op, input=[lengths_name], attr=call.attr)


def _call_hook(lengths: np.ndarray) -> np.ndarray:
    micro_batch_hook.call_hook(int(lengths.sum()))
    return lengths
