"""Quantizes kernels to int8, and finds those that quantization harms most."""

from __future__ import annotations

import collections
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_bert.runtimes.encoder_graph import OUTPUT_INDICES_INPUT, OUTPUT_NAME, LayerRange


def quantize_rows(matrix: np.ndarray, max_value: int = 127) -> tuple[np.ndarray, np.ndarray]:
    """Returns int8 values within `max_value` of zero, and the `[rows, 1]` scales for `matrix`."""
    scales = np.maximum(np.abs(matrix).max(axis=1, keepdims=True), 1e-20) / max_value
    return np.rint(matrix / scales).astype(np.int8), scales


def measure_quantization_errors(
    layer_ranges: Sequence[LayerRange], hidden_states: np.ndarray
) -> dict[str, float]:
    """Returns each kernel's squared error in int8, relative to its median squared output.

    Args:
        layer_ranges: The consecutive float32 layer ranges of one stack.
        hidden_states: The `[tokens, hidden_size]` input of the first for one sequence.

    Returns:
        The errors, by variable name.
    """
    errors: dict[str, float] = collections.defaultdict(float)
    for layer_range in layer_ranges:
        weights, token_count = layer_range.get_weights(), len(hidden_states)
        inputs = layer_range.row_spec.create_inputs([token_count], token_count)
        if OUTPUT_INDICES_INPUT in inputs:
            inputs[OUTPUT_INDICES_INPUT] = np.arange(token_count, dtype=np.int32)
        feeds = {layer_range.get_input_specs()[0].name: hidden_states, **inputs, **weights}
        with tf.Graph().as_default() as graph:
            tf.graph_util.import_graph_def(layer_range.row_graph, name="")
        products = [
            (name, op.inputs[0])
            for name in layer_range.spec.kernel_names
            for op in graph.get_tensor_by_name(f"{name}:0").consumers()
        ]
        with tf.compat.v1.Session(graph=graph) as session:
            hidden_states, activations = session.run(
                [f"{OUTPUT_NAME}:0", [tensor for _, tensor in products]],
                {f"{name}:0": value for name, value in feeds.items()},
            )
        for (name, _), activation in zip(products, activations, strict=True):
            errors[name] += _compute_product_error(activation, weights[name])
    return errors


def _compute_product_error(activations: np.ndarray, kernel: np.ndarray) -> float:
    exact = activations @ kernel
    rounded = np.multiply(*quantize_rows(activations)) @ np.multiply(*quantize_rows(kernel.T)).T
    return float(np.square(rounded - exact).mean() / (np.median(np.square(exact)) + 1e-20))
