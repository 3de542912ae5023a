"""Rewrites a float32 ONNX model to compute its dense layers in int8."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import onnx

from keras_bert.runtimes import quantization
from keras_bert.runtimes.onnx_builder import MICROSOFT_DOMAIN, GraphBuilder
from keras_bert.runtimes.row_runtime import Weights

# AVX2 adds two products of a uint8 and an int8 in 16 bits, which 2 * 255 * 64 does not overflow.
_MAX_KERNEL_VALUE = 64


def quantize_model(model: onnx.ModelProto, weights: Weights, kernel_names: Collection[str]) -> None:
    """Makes the `Gemm` nodes of `kernel_names` compute in int8, and quantizes those `weights`.

    Kernels have a scale for each unit. Activations get a scale and a zero point for each token as
    the model runs, so a text's result does not depend on the other texts of its row.
    """
    builder = GraphBuilder("quantized")
    nodes = [type(node).FromString(node.SerializeToString()) for node in model.graph.node]
    int8_nodes = {
        node.output[0]: node
        for node in nodes
        if node.op_type == "Gemm" and node.input[1] in kernel_names
    }
    quantized_values = {node.input[0] for node in int8_nodes.values()}
    for node in nodes:
        if node.output[0] in int8_nodes:
            _add_int8_dense(builder, node, weights)
            continue
        if node.op_type == "Gelu" and node.output[0] in quantized_values:
            node.op_type = "FastGelu"  # Its error, under 0.0005, is far below the rounding's.
        builder.nodes.append(node)
    del model.graph.node[:]
    model.graph.node.extend(builder.nodes)


def _add_int8_dense(builder: GraphBuilder, node: onnx.NodeProto, weights: Weights) -> None:
    add_node, add_constant = builder.add_node, builder.add_constant
    inputs, kernel, *bias = node.input
    if weights[kernel].dtype != np.int8:  # Layers may share a kernel.
        _quantize_kernel(weights, kernel, *bias)
    column_axis = add_constant([1], np.int64)
    negative_ranges = add_node("Relu", add_node("Neg", add_node("ReduceMin", inputs, column_axis)))
    maxima = add_node("ReduceMax", inputs, column_axis)
    positive_ranges = add_node("Max", maxima, add_constant(1e-20, np.float32))
    scales = add_node(
        "Mul", add_node("Add", positive_ranges, negative_ranges), add_constant(1 / 255, np.float32)
    )
    # A block is one token's row, so the parameters keep their shape `[tokens, 1]`.
    zero_points = add_node("QuantizeLinear", negative_ranges, scales, axis=1, block_size=1)
    quantized = add_node(
        "QuantizeLinear", inputs, scales, zero_points, axis=1, block_size=len(weights[kernel])
    )
    operands = quantized, kernel, scales, f"{kernel}_scales"
    products = add_node("MatMulIntegerToFloat", *operands, domain=MICROSOFT_DOMAIN)
    # The integer product takes only one zero point for all tokens. Instead, a product of rank 2
    # subtracts each token's offset times the kernel's column sums, and adds the bias.
    offsets = add_node("DequantizeLinear", zero_points, scales, axis=1, block_size=1)
    padding = add_constant([0, 0, 0, 1], np.int64), add_constant(1, np.float32)
    factors = add_node("Pad", offsets, *padding)
    add_node("Gemm", factors, f"{kernel}_offsets", products, output=node.output[0])


def _quantize_kernel(weights: Weights, kernel: str, bias: str | None = None) -> None:
    """Replaces `weights[kernel]` by int8 values, and adds its `_scales` and `_offsets`."""
    values, scales = quantization.quantize_rows(weights[kernel].T, _MAX_KERNEL_VALUE)
    column_sums = values.sum(axis=1, dtype=np.float32) * scales.ravel()
    bias_values = weights.pop(bias) if bias else np.zeros_like(column_sums)
    weights[kernel], weights[f"{kernel}_scales"] = values.T, scales.ravel()
    weights[f"{kernel}_offsets"] = np.stack([-column_sums, bias_values])
