"""Removes unused variable handles from the function calls of a graph.

TensorFlow runs three ops in each request to pass one handle into a loop, and Grappler keeps them
even if nothing reads the variable. For BERT-Base, those are more than half of a request's ops.
"""

from __future__ import annotations

import bisect
import re
from collections.abc import Collection, Iterable, Mapping, MutableSequence, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef

_Functions = dict[str, FunctionDef]


def remove_arguments(
    graph_def: tf.compat.v1.GraphDef, call_names: Collection[str], handle_names: Collection[str]
) -> None:
    """Stops passing handles to some calls, and from there to the functions that those call.

    Args:
        graph_def: The graph, which is modified.
        call_names: The nodes of the calls, such as the outputs of the signatures.
        handle_names: The nodes of the handles. Those functions must only pass them on.
    """
    unvisited = {function.signature.name: function for function in graph_def.library.function}
    for node in graph_def.node:
        if node.name in call_names:
            _prune_call(node, handle_names, unvisited)


def _prune_call(
    node: tf.compat.v1.NodeDef, names: Collection[str], unvisited: _Functions
) -> list[int]:
    """Removes the inputs `names` from a call, `If` or `While`; returns their argument indices."""
    input_indices = [index for index, name in enumerate(node.input) if name in names]
    if not input_indices:
        return []
    is_loop = "body" in node.attr
    types = node.attr["T" if is_loop else "Tin"].list.type
    # The condition of an `If` precedes its arguments.
    offset = sum(not name.startswith("^") for name in node.input) - len(types)
    indices = [index - offset for index in input_indices]
    _delete_items(node.input, input_indices)
    _delete_items(types, indices)
    node.attr.pop("_read_only_resource_inputs", None)
    if is_loop:  # Each argument is also an output.
        for attribute in {"output_shapes", "_output_shapes"}.intersection(node.attr):
            _delete_items(node.attr[attribute].list.shape, indices)
        node.attr.pop("_num_original_outputs", None)
    for attribute in node.attr.values():
        for reference in (attribute.func, *attribute.list.func):
            if function := unvisited.pop(reference.name, None):
                _prune_function(function, indices, unvisited)
    return indices


def _prune_function(function: FunctionDef, indices: Sequence[int], unvisited: _Functions) -> None:
    signature = function.signature
    names = {signature.input_arg[index].name for index in indices}
    _delete_items(signature.input_arg, indices)
    if "_input_shapes" in function.attr:
        _delete_items(function.attr["_input_shapes"].list.shape, indices)
    _delete_keys(function.arg_attr, indices)
    function.ClearField("resource_arg_unique_id")
    outputs = [i for i, arg in enumerate(signature.output_arg) if function.ret[arg.name] in names]
    for index in outputs:
        del function.ret[signature.output_arg[index].name]
    _delete_items(signature.output_arg, outputs)
    for node in function.node_def:
        if (removed := _prune_call(node, names, unvisited)) and "body" in node.attr:
            _renumber_outputs(function, node.name, removed)


def _renumber_outputs(
    function: FunctionDef, node_name: str, removed_indices: Sequence[int]
) -> None:
    def rename(tensor_name: str) -> str:
        if not (match := re.fullmatch(f"({re.escape(node_name)}:output:)([0-9]+)", tensor_name)):
            return tensor_name
        return f"{match[1]}{int(match[2]) - bisect.bisect(removed_indices, int(match[2]))}"

    for node in function.node_def:
        node.input[:] = map(rename, list(node.input))
    function.ret.update({key: rename(name) for key, name in function.ret.items()})


def _delete_items(items: MutableSequence[object], indices: Iterable[int]) -> None:
    for index in sorted(indices, reverse=True):
        del items[index : index + 1]


def _delete_keys(messages: Any, indices: Sequence[int]) -> None:
    """Deletes `indices` from a map of messages by argument index, and shifts the later keys."""
    kept: Mapping[int, bytes] = {
        key - bisect.bisect(indices, key): message.SerializeToString()
        for key, message in messages.items()
        if key not in indices
    }
    messages.clear()
    for key, content in kept.items():
        messages[key].ParseFromString(content)
