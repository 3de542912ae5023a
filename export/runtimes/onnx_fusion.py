"""Finds the subgraphs of a row graph for which ONNX Runtime has one kernel."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_bert.export.runtimes.onnx_builder import MICROSOFT_DOMAIN, GraphBuilder, get_value_name
from keras_bert.layers.attention_kernels import compute_attention
from keras_bert.layers.attention_layout import SingleRowLayout
from keras_bert.models.config import EncoderConfig


class _Pattern(NamedTuple):
    """A traced subgraph, and the ONNX op that replaces it.

    The placeholder `epsilon` becomes an attribute, and the other `parameter_names` become inputs.
    """

    output: tf.Tensor
    parameter_names: Sequence[str]
    op_type: str
    attributes: dict[str, Any]


def add_fused_node(builder: GraphBuilder, tensor: tf.Tensor, config: EncoderConfig) -> bool:
    """Adds the fused op for `tensor` if it ends a known subgraph, and returns whether it does."""
    for pattern in _trace_patterns(config.num_attention_heads, config.hidden_size):
        bindings: dict[str, tf.Tensor] = {}
        if not _match_pattern(pattern.output, tensor, bindings):
            continue
        attributes = pattern.attributes
        if "epsilon" in bindings:
            weights = [bindings[name] for name in ("gamma", "beta") if name in bindings]
            if any(weight.shape.rank != 1 for weight in weights):  # A residual, not an offset.
                continue
            attributes = {"epsilon": float(tf.get_static_value(bindings.pop("epsilon")))}
        inputs = [get_value_name(bindings[n]) for n in pattern.parameter_names if n in bindings]
        output = get_value_name(tensor)
        if "projections" in bindings:
            _add_row_attention(builder, inputs[0], inputs[1], output, attributes)
        else:
            builder.add_node(pattern.op_type, *inputs, output=output, **attributes)
        return True
    return False


def _add_row_attention(
    builder: GraphBuilder, projections: str, bias: str, output: str, attributes: dict[str, Any]
) -> None:
    """Adds attention on `[tokens, 3 * hidden_size]`, whose heads the op splits and merges."""
    batch_axis = builder.add_constant([0], np.int64)
    parts = [f"{output}_{name}" for name in ("query", "key", "value")]
    builder.add_split(builder.add_node("Unsqueeze", projections, batch_axis), 2, parts)
    outputs = builder.add_node("Attention", *parts, bias, **attributes)
    builder.add_node("Squeeze", outputs, batch_axis, output=output)


def _normalize_rows(x: tf.Tensor, gamma: tf.Tensor, epsilon: tf.Tensor) -> tf.Tensor:
    centered = x - tf.reduce_mean(x, 1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centered), 1, keepdims=True)
    return centered * tf.math.rsqrt(variance + epsilon) * gamma


@functools.cache
def _trace_patterns(num_heads: int, hidden_size: int) -> list[_Pattern]:
    """Returns the patterns. Of two that can end in the same op, the longer is first."""
    head_shape = (1, num_heads, None, hidden_size // num_heads)
    shapes: dict[str, Any] = dict.fromkeys(("query", "key", "value"), head_shape)
    shapes |= dict.fromkeys(("x", "kernel", "projections"), (None, None))

    def trace(function: Callable[..., tf.Tensor], op_type: str, **attributes: Any) -> _Pattern:
        names = list(inspect.signature(function).parameters)
        with tf.Graph().as_default():
            inputs = [tf.compat.v1.placeholder(tf.float32, shapes.get(n), n) for n in names]
            return _Pattern(function(*inputs), names, op_type, attributes)

    def attend(query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        return compute_attention(query, key, value, bias, 0, None)[0]

    def attend_to_row(projections: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        layout = SingleRowLayout(bias, num_heads, hidden_size)
        query, key, value = layout.split_heads(projections)
        return layout.merge_heads(attend(query, key, value, bias))

    return [
        trace(lambda x, kernel, bias: tf.nn.bias_add(tf.matmul(x, kernel), bias), "Gemm"),
        trace(
            lambda x, gamma, beta, epsilon: _normalize_rows(x, gamma, epsilon) + beta,
            "LayerNormalization",
        ),
        trace(_normalize_rows, "LayerNormalization"),
        trace(lambda x: tf.nn.gelu(x), "Gelu", domain=MICROSOFT_DOMAIN),
        trace(lambda x: tf.nn.gelu(x, approximate=True), "FastGelu", domain=MICROSOFT_DOMAIN),
        trace(attend_to_row, "Attention", q_num_heads=num_heads, kv_num_heads=num_heads),
        trace(attend, "Attention"),
    ]


def _match_pattern(pattern: tf.Tensor, tensor: tf.Tensor, bindings: dict[str, tf.Tensor]) -> bool:
    """Returns whether the same ops compute both. `bindings` receives the pattern's placeholders."""
    if pattern.op.type == "Placeholder":
        return bindings.setdefault(pattern.op.name, tensor) is tensor
    if (pattern.op.type, pattern.value_index) != (tensor.op.type, tensor.value_index):
        return False
    if pattern.op.node_def.attr != tensor.op.node_def.attr:
        return False
    input_pairs = zip(pattern.op.inputs, tensor.op.inputs, strict=True)
    return all(_match_pattern(*pair, bindings) for pair in input_pairs)
