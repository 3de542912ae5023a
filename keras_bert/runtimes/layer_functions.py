"""Puts each call of a layer stack in a named graph function, which a runtime can replace."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from keras_bert.models.encoder import LayerStackFn
from keras_bert.models.layer_stack import LayerStack
from keras_bert.runtimes import layout
from keras_bert.runtimes.encoder_graph import LayerRange, StatelessLayerStack
from keras_bert.runtimes.manifest import LayerFunction, RuntimeManifest

# A runtime computes a row's whole attention matrix. Longer sequences stay in the graph, where
# local attention takes linear time.
MAX_ROW_LENGTH = 1024


class LayerCall(NamedTuple):
    """One way in which a model calls a layer stack."""

    stack_index: int
    layer_bounds: tuple[int, int]
    cls_only: bool


class _TracedCall(NamedTuple):
    function: tf.types.experimental.ConcreteFunction
    name: str
    fallback: tf.types.experimental.ConcreteFunction = None
    fallback_name: str | None = None


class EncoderGraphBuilder:
    """Supplies the `layer_stack_fn`s with which an export's signatures are traced.

    Args:
        layer_stacks: The model's stacks.
        precision: The export's precision. For int8, the graph and its variables are float32.
    """

    def __init__(self, layer_stacks: Sequence[LayerStack], precision: str) -> None:
        self._precision = precision
        self._calls: dict[LayerCall, _TracedCall] = {}
        dtype = "bfloat16" if precision == "bfloat16" else "float32"
        self._stacks = [StatelessLayerStack(s, dtype, i) for i, s in enumerate(layer_stacks)]
        self._variables = {
            name: tf.Variable(value, name=name)
            for stack in self._stacks
            for name, value in stack.weights.items()
        }

    def get_layer_stack_fns(
        self, replacement: Callable[[str, tf.Tensor, tf.Tensor], tf.Tensor] | None = None
    ) -> list[LayerStackFn]:
        """Returns a `layer_stack_fn` for each stack.

        Args:
            replacement: Runs instead of each layer function, as a runtime does in a loaded export.
                It gets the `LayerFunction.name`, the hidden states and the lengths.
        """
        indices = range(len(self._stacks))
        return [functools.partial(self._call_layers, replacement, index) for index in indices]

    def get_variable_handles(self) -> dict[str, tf.Tensor]:
        """Returns the resource of each variable of the layers, by name."""
        return {name: variable.handle for name, variable in self._variables.items()}

    def build_manifest(self) -> tuple[RuntimeManifest, list[LayerRange]]:
        """Returns the manifest, without runtimes, and the layer ranges of the traced calls."""
        layer_ranges, range_indices = split_into_layer_ranges(self._stacks, list(self._calls))
        variable_names = {id(handle): name for name, handle in self.get_variable_handles().items()}
        functions = [
            LayerFunction(
                traced.name,
                range_indices[call],
                call.cls_only,
                [variable_names[id(handle)] for handle in traced.function.captured_inputs],
                traced.fallback_name,
            )
            for call, traced in self._calls.items()
        ]
        max_length = max((stack.config.max_length for stack in self._stacks), default=0)
        specs = [layer_range.spec for layer_range in layer_ranges]
        manifest = RuntimeManifest(
            self._precision, min(max_length, MAX_ROW_LENGTH), specs, functions
        )
        return manifest, layer_ranges

    def _call_layers(
        self,
        replacement: Callable[..., tf.Tensor] | None,
        stack_index: int,
        hidden_states: tf.Tensor,
        lengths: tf.Tensor,
        start_layer: int = 0,
        stop_layer: int | None = None,
        cls_only: bool = False,
    ) -> tf.Tensor:
        layer_count = self._stacks[stack_index].config.num_hidden_layers
        call = LayerCall(stack_index, (start_layer, stop_layer or layer_count), cls_only)
        if call not in self._calls:
            with tf.init_scope():
                self._calls[call] = self._trace_call(call)
        traced, inputs = self._calls[call], (tf.cast(hidden_states, tf.float32), lengths)
        function = functools.partial(replacement, traced.name) if replacement else traced.function
        if traced.fallback is None:
            outputs = function(*inputs)
        else:
            outputs = tf.cond(
                tf.reduce_max(lengths) <= MAX_ROW_LENGTH,
                lambda: function(*inputs),
                lambda: traced.fallback(*inputs),
            )
        return tf.cast(outputs, hidden_states.dtype)

    def _trace_call(self, call: LayerCall) -> _TracedCall:
        stack = self._stacks[call.stack_index]

        def trace_function(
            name: str, compute_outputs: LayerStackFn
        ) -> tf.types.experimental.ConcreteFunction:
            def function(hidden_states: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
                return compute_outputs(hidden_states, lengths)

            function.__name__ = name
            return tf.function(function, autograph=False).get_concrete_function(
                tf.TensorSpec([None, stack.config.hidden_size]), tf.TensorSpec([None], tf.int32)
            )

        apply_layers = functools.partial(
            stack.apply_to_sequences,
            self._variables,
            layer_bounds=call.layer_bounds,
            cls_only=call.cls_only,
        )
        name = f"{layout.LAYER_FUNCTION_PREFIX}_{len(self._calls)}"
        if stack.config.max_length <= MAX_ROW_LENGTH:
            return _TracedCall(trace_function(name, apply_layers), name)
        fallback = trace_function(f"long_{name}", apply_layers)
        return _TracedCall(trace_function(name, fallback), name, fallback, f"long_{name}")


def split_into_layer_ranges(
    stacks: Sequence[StatelessLayerStack], calls: Sequence[LayerCall]
) -> tuple[list[LayerRange], dict[LayerCall, list[int]]]:
    """Splits each called stack at every layer where one of `calls` starts or stops.

    Returns:
        The layer ranges in order, and the indices of those that each call runs.
    """
    layer_ranges: list[LayerRange] = []
    range_indices: dict[LayerCall, list[int]] = {call: [] for call in calls}
    for stack in stacks:
        stack_calls = [call for call in calls if call.stack_index == stack.index]
        boundaries = sorted({layer for call in stack_calls for layer in call.layer_bounds})
        for start, stop in itertools.pairwise(boundaries):
            for call in stack_calls:
                if start in range(*call.layer_bounds):
                    range_indices[call].append(len(layer_ranges))
            cls_only = any(call.cls_only and call.layer_bounds[1] == stop for call in stack_calls)
            layer_ranges.append(LayerRange(stack, (start, stop), cls_only))
    return layer_ranges, range_indices
