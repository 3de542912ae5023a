"""Translates a row graph to ONNX, op by op, so that the encoder is defined only once."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from onnx import helper, numpy_helper

from keras_bert.models.config import EncoderConfig
from keras_bert.runtimes.base import ConversionError
from keras_bert.runtimes.onnx_builder import MICROSOFT_DOMAIN, GraphBuilder, get_value_name
from keras_bert.runtimes.onnx_fusion import add_fused_node

_OPSETS = {"": 23, MICROSOFT_DOMAIN: 1}
_IR_VERSION = 11

# TensorFlow ops with an ONNX op of the same inputs and no attributes.
_DIRECT_OPS = {
    **{name: name for name in ("Abs", "Cos", "Erf", "Identity", "Mul", "Neg", "Pow", "Relu")},
    **{name: name for name in ("Sigmoid", "Sin", "Softmax", "Sqrt", "Sub", "Tanh")},
    "AddV2": "Add",
    "BiasAdd": "Add",
    "Maximum": "Max",
    "Minimum": "Min",
    "RealDiv": "Div",
}


def convert_graph(
    graph_def: tf.compat.v1.GraphDef, output_name: str, config: EncoderConfig
) -> onnx.ModelProto:
    """Returns a model with an input for each placeholder of `graph_def`, in the same order.

    Each dense layer becomes one `Gemm` whose second input is its kernel.

    Args:
        graph_def: A layer range's row graph.
        output_name: Its last node.
        config: The configuration of its layers.

    Raises:
        ConversionError: If an op has no translation.
    """
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(graph_def, name="")
    builder, inputs = GraphBuilder("converted"), []
    for op in (graph.get_operation_by_name(node.name) for node in graph_def.node):
        if op.type == "Placeholder":
            inputs.append(_create_value_info(op.outputs[0]))
        elif not add_fused_node(builder, op.outputs[0], config):
            _convert_op(builder, op)

    required_names, nodes = {output_name}, []
    for node in reversed(builder.nodes):  # A fused node leaves the ops that it replaces unused.
        if required_names.intersection(node.output):
            required_names.update(node.input)
            nodes.append(node)
    output = _create_value_info(graph.get_tensor_by_name(f"{output_name}:0"))
    return helper.make_model(
        helper.make_graph(nodes[::-1], "transformer_layers", inputs, [output]),
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
    )


def _get_onnx_type(tensor: tf.Tensor) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype.as_numpy_dtype))


def _create_value_info(tensor: tf.Tensor) -> onnx.ValueInfoProto:
    shape = tensor.shape.as_list()
    return helper.make_tensor_value_info(get_value_name(tensor), _get_onnx_type(tensor), shape)


def _convert_op(builder: GraphBuilder, op: tf.Operation) -> None:
    inputs, outputs = (
        [get_value_name(t) for t in op.inputs],
        [get_value_name(t) for t in op.outputs],
    )
    add_output = functools.partial(builder.add_node, output=outputs[0])

    def get_constant(index: int) -> Any:
        if (value := tf.get_static_value(op.inputs[index])) is None:
            raise ConversionError(f"the op {op.name} has an argument that is not constant")
        return value.tolist()

    def add_indices(index: int) -> str:
        return builder.add_constant(np.ravel(get_constant(index)), np.int64)

    def transpose_matrix(name: str, index: int, is_transposed: bool) -> str:
        *batch_axes, row_axis, column_axis = range(op.inputs[index].shape.rank)
        permutation = [*batch_axes, column_axis, row_axis]
        return builder.add_node("Transpose", name, perm=permutation) if is_transposed else name

    match op.type:
        case op_type if op_type in _DIRECT_OPS:
            add_output(_DIRECT_OPS[op_type], *inputs)
        case "IdentityN":
            for name, output in zip(inputs, outputs, strict=True):
                builder.add_node("Identity", name, output=output)
        case "Const":
            add_output(
                "Constant", value=numpy_helper.from_array(tf.get_static_value(op.outputs[0]))
            )
        case "Cast":
            add_output("Cast", *inputs, to=_get_onnx_type(op.outputs[0]))
        case "Square":
            add_output("Mul", inputs[0], inputs[0])
        case "Rsqrt":
            add_output("Reciprocal", builder.add_node("Sqrt", *inputs))
        case "Erfc":
            add_output("Sub", builder.add_constant(1, np.float32), builder.add_node("Erf", *inputs))
        case "Mean":
            add_output("ReduceMean", inputs[0], add_indices(1), keepdims=op.get_attr("keep_dims"))
        case "MatMul" if not (op.get_attr("transpose_a") or op.get_attr("transpose_b")):
            add_output("Gemm", *inputs)
        case "BatchMatMulV2":
            flags = [op.get_attr("adj_x"), op.get_attr("adj_y")]
            add_output("MatMul", *map(transpose_matrix, inputs, (0, 1), flags))
        case "Reshape":
            add_output("Reshape", inputs[0], add_indices(1))
        case "ExpandDims":
            add_output("Unsqueeze", inputs[0], add_indices(1))
        case "Transpose":
            add_output("Transpose", inputs[0], perm=get_constant(1))
        case "GatherV2" if not op.get_attr("batch_dims"):
            add_output("Gather", *inputs[:2], axis=get_constant(2))
        case "ConcatV2":
            add_output("Concat", *inputs[:-1], axis=get_constant(-1))
        case "Split":
            builder.add_split(inputs[1], get_constant(0), outputs)
        case _:
            raise ConversionError(f"the op {op.type} has no ONNX translation")
