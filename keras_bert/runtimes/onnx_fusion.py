"""Finds the subgraphs of a row graph for which ONNX Runtime has one kernel."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_bert.layers.attention_kernels import compute_attention
from keras_bert.layers.attention_layout import SingleRowLayout
from keras_bert.models.config import EncoderConfig
from keras_bert.runtimes.onnx_builder import MICROSOFT_DOMAIN, GraphBuilder, get_value_name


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
    layer_indices = range(config.num_hidden_layers)
    head_counts = frozenset(len(config.get_head_indices(index)) for index in layer_indices) - {0}
    for pattern in _trace_patterns(head_counts, config.head_size):
        bindings: dict[str, tf.Tensor] = {}
        if not _match_pattern(pattern.output, tensor, bindings):
            continue
        attributes = pattern.attributes
        if "projections" in bindings:  # Constants match by value, so the head count is right.
            projections, bias = map(get_value_name, (bindings["projections"], bindings["bias"]))
            _add_row_attention(builder, projections, bias, get_value_name(tensor), attributes)
            return True
        if "epsilon" in bindings:
            weights = [bindings[name] for name in ("gamma", "beta") if name in bindings]
            if any(weight.shape.rank != 1 for weight in weights):  # A residual, not an offset.
                continue
            attributes = {"epsilon": float(tf.get_static_value(bindings.pop("epsilon")))}
        inputs = [get_value_name(bindings[n]) for n in pattern.parameter_names if n in bindings]
        builder.add_node(pattern.op_type, *inputs, output=get_value_name(tensor), **attributes)
        return True
    return False


def _add_row_attention(
    builder: GraphBuilder, projections: str, bias: str, output: str, attributes: dict[str, Any]
) -> None:
    """Adds attention on `[tokens, 3 * heads * head_size]` `projections`, with all heads merged."""
    batch_axis = builder.add_constant([0], np.int64)
    factors = [f"{output}_{name}" for name in ("query", "key", "value")]
    builder.add_split(builder.add_node("Unsqueeze", projections, batch_axis), 2, factors)
    outputs = builder.add_node("Attention", *factors, bias, **attributes)
    builder.add_node("Squeeze", outputs, batch_axis, output=output)


def _normalize_rows(x: tf.Tensor, gamma: tf.Tensor, epsilon: tf.Tensor) -> tf.Tensor:
    centered = x - tf.reduce_mean(x, 1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centered), 1, keepdims=True)
    return centered * tf.math.rsqrt(variance + epsilon) * gamma


@functools.cache
def _trace_patterns(head_counts: frozenset[int], head_size: int) -> list[_Pattern]:
    """Returns the patterns for layers with any of `head_counts` heads of `head_size`.

    Of two patterns that can end in the same op, the longer is first.
    """

    def trace(
        function: Callable[..., tf.Tensor], op_type: str, head_count: int = 1, **attributes: Any
    ) -> _Pattern:
        shapes: dict[str, Any] = {"x": (None, None), "kernel": (None, None)}
        shapes |= dict.fromkeys(("query", "key", "value"), (1, head_count, None, head_size))
        shapes["projections"] = (None, 3 * head_count * head_size)
        names = list(inspect.signature(function).parameters)
        with tf.Graph().as_default():
            inputs = [tf.compat.v1.placeholder(tf.float32, shapes.get(n), n) for n in names]
            return _Pattern(function(*inputs), names, op_type, attributes)

    def attend(query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        return compute_attention(query, key, value, bias, 0, None)[0]

    def attend_to_row(projections: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        layout, head_count = SingleRowLayout(bias), projections.shape[1] // (3 * head_size)
        query, key, value = layout.split_heads(projections, head_count)
        outputs = attend(query, key, value, bias)
        outputs.set_shape(query.shape)  # `bias` has no static shape here.
        return layout.merge_heads(outputs)

    return [
        trace(lambda x, kernel, bias: tf.nn.bias_add(tf.matmul(x, kernel), bias), "Gemm"),
        trace(
            lambda x, gamma, beta, epsilon: _normalize_rows(x, gamma, epsilon) + beta,
            "LayerNormalization",
        ),
        trace(_normalize_rows, "LayerNormalization"),
        trace(lambda x: tf.nn.gelu(x), "Gelu", domain=MICROSOFT_DOMAIN),
        trace(lambda x: tf.nn.gelu(x, approximate=True), "FastGelu", domain=MICROSOFT_DOMAIN),
        *(trace(attend_to_row, "Attention", n, q_num_heads=n, kv_num_heads=n) for n in head_counts),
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
