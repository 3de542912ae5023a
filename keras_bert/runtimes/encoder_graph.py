"""Traces a `LayerStack` to the graphs from which the runtimes' artifacts are converted."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert.layers.attention_context import AttentionContext
from keras_bert.layers.attention_layout import PaddedLayout
from keras_bert.layers.named_weights import get_named_weights
from keras_bert.models.layer_stack import LayerStack
from keras_bert.runtimes import layout
from keras_bert.runtimes.manifest import LayerRangeSpec, WeightSpec

# Node names in a layer range's graphs.
OUTPUT_NAME = "result"
OUTPUT_INDICES_INPUT = "output_indices"
BATCH_INPUT_NAMES = ("hidden_states", "input_mask", "position_ids")


class StatelessLayerStack:
    """A `LayerStack` as a function of its weights, from float32 to float32 hidden states.

    Args:
        layer_stack: The stack. LoRA factors are merged into its kernels.
        dtype: The type of the weights and of the computation.
        index: The position of the stack among those of its model.

    Attributes:
        weight_specs: Each weight's name, role and variable name.
        weights: The current values, by variable name.
    """

    def __init__(self, layer_stack: LayerStack, dtype: str, index: int = 0) -> None:
        self.config, self.dtype, self.index = layer_stack.config, dtype, index
        named_weights = get_named_weights(layer_stack)
        self.weight_specs = [
            WeightSpec(weight.name, weight.role, f"{layout.LAYER_VARIABLE_PREFIX}{index}_{number}")
            for number, weight in enumerate(named_weights)
        ]
        self.weights = {
            spec.variable_name: tf.cast(weight.get_value(), dtype)
            for spec, weight in zip(self.weight_specs, named_weights, strict=True)
        }
        has_lora = len(named_weights) != len(layer_stack.weights)
        if has_lora or {layer_stack.compute_dtype, layer_stack.variable_dtype} != {dtype}:
            layer_stack = type(layer_stack)(self.config, zero_initialize=True, dtype=dtype)
        self.layer_stack = layer_stack

    def bind_weights(self, weights: Mapping[str, Any]) -> keras.StatelessScope:
        """Returns a scope in which `layer_stack` reads `weights`, keyed by variable name."""
        pairs = zip(get_named_weights(self.layer_stack), self.weight_specs, strict=True)
        return keras.StatelessScope([(w.variable, weights[s.variable_name]) for w, s in pairs])

    def apply_to_sequences(
        self,
        weights: Mapping[str, Any],
        hidden_states: tf.Tensor,
        lengths: tf.Tensor,
        layer_bounds: tuple[int, int],
        cls_only: bool = False,
    ) -> tf.Tensor:
        """Runs `LayerStack.apply_to_sequences` on the layers in `layer_bounds`, with `weights`."""
        start, stop = layer_bounds
        with self.bind_weights(weights):
            outputs = self.layer_stack.apply_to_sequences(
                tf.cast(hidden_states, self.dtype),
                lengths,
                cls_only,
                start_layer=start,
                stop_layer=stop,
            )
        return tf.cast(outputs, tf.float32)


class LayerRange:
    """Consecutive layers of a stack: the unit that an `InferenceRuntime` converts.

    Each of its graphs has a placeholder for each input and for each weight of `spec`, and computes
    the node `OUTPUT_NAME`.

    Args:
        stack: The layer stack.
        layer_bounds: The first layer, and the one after the last.
        cls_only: Whether a row has the input `output_indices`, which selects the tokens that the
            last layer computes.
    """

    def __init__(
        self, stack: StatelessLayerStack, layer_bounds: tuple[int, int], cls_only: bool = False
    ) -> None:
        self.stack, self.layer_bounds = stack, layer_bounds
        self.row_spec = stack.layer_stack.get_row_spec(cls_only=cls_only)

    @functools.cached_property
    def row_graph(self) -> tf.compat.v1.GraphDef:
        """The result of `build_row_graph()`."""
        return self.build_row_graph()

    @functools.cached_property
    def spec(self) -> LayerRangeSpec:
        """Its entry in the manifest."""
        node_names = {node.name for node in self.row_graph.node}
        weights = [spec for spec in self.stack.weight_specs if spec.variable_name in node_names]
        hidden_size = self.stack.config.hidden_size
        return LayerRangeSpec(hidden_size, weights, dataclasses.asdict(self.row_spec))

    def get_weights(self) -> dict[str, np.ndarray]:
        """Returns read-only views of the weights of `spec`, by variable name."""
        names = (weight.variable_name for weight in self.spec.weights)
        return {name: np.asarray(self.stack.weights[name]) for name in names}

    def get_input_specs(self) -> list[tf.TensorSpec]:
        """Returns the named inputs of a row: `hidden_states`, then those of `row_spec`."""
        return [
            tf.TensorSpec([None, self.stack.config.hidden_size], name=BATCH_INPUT_NAMES[0]),
            *(tf.TensorSpec.from_spec(s, n) for n, s in self.row_spec.get_tensor_specs().items()),
        ]

    def build_row_graph(self, fused_layer_norm: bool = False) -> tf.compat.v1.GraphDef:
        """Returns the graph for one row. `fused_layer_norm` selects TensorFlow's fused op."""
        create_context = self.stack.layer_stack.create_row_context
        return self._build_graph(
            self.get_input_specs(), lambda inputs: create_context(inputs, fused_layer_norm)
        )

    def build_batch_graph(self) -> tf.compat.v1.GraphDef:
        """Returns the graph for several rows, which XLA can compile for any static shape.

        Its inputs are `hidden_states` `[slots, hidden_size]`, `input_mask` `[rows, length]` and
        `position_ids` `[slots]`.
        """

        def create_context(inputs: dict[str, tf.Tensor]) -> AttentionContext:
            rows = PaddedLayout(inputs["input_mask"], self.stack.dtype)
            # Rows are short enough for one product of all queries and keys.
            return AttentionContext(rows, inputs["position_ids"], output_attentions=True)

        input_specs = [
            self.get_input_specs()[0],
            tf.TensorSpec([None, None], tf.int32, "input_mask"),
            tf.TensorSpec([None], tf.int32, "position_ids"),
        ]
        return self._build_graph(input_specs, create_context)

    def _build_graph(
        self,
        input_specs: Sequence[tf.TensorSpec],
        create_context: Callable[[dict[str, tf.Tensor]], AttentionContext],
    ) -> tf.compat.v1.GraphDef:
        weight_specs = [tf.TensorSpec(w.shape, w.dtype, n) for n, w in self.stack.weights.items()]
        names = [spec.name for spec in input_specs]

        def run_layers(hidden_states: tf.Tensor, *tensors: tf.Tensor) -> None:
            inputs = dict(zip(names[1:], tensors, strict=False))
            weights = dict(zip(self.stack.weights, tensors[len(inputs) :], strict=True))
            with self.stack.bind_weights(weights):
                outputs = self.stack.layer_stack(
                    tf.cast(hidden_states, self.stack.dtype),
                    context=create_context(inputs),
                    start_layer=self.layer_bounds[0],
                    stop_layer=self.layer_bounds[1],
                )
            tf.identity(tf.cast(outputs, tf.float32), OUTPUT_NAME)

        # In a plain `tf.Graph`, unlike a function's, `==` would compare the identity of tensors.
        function = tf.function(run_layers, autograph=False)
        graph = function.get_concrete_function(*input_specs, *weight_specs).graph
        return _prune_graph(graph, [OUTPUT_NAME, *names])


def _prune_graph(graph: tf.Graph, root_names: Sequence[str]) -> tf.compat.v1.GraphDef:
    """Returns the nodes on which `root_names` depend, in their order of creation."""
    graph_def, required_names, nodes = graph.as_graph_def(), set(root_names), []
    for node in reversed(graph_def.node):
        if node.name in required_names:
            required_names.update(name.lstrip("^").partition(":")[0] for name in node.input)
            nodes.append(node)
    return tf.compat.v1.GraphDef(
        node=nodes[::-1], library=graph_def.library, versions=graph_def.versions
    )
