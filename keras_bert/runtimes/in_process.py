"""Runs a live layer stack on a CPU runtime, without an export."""

from __future__ import annotations

import threading
import weakref

import numpy as np
import tensorflow as tf

from keras_bert.models.layer_stack import LayerStack
from keras_bert.runtimes import registry
from keras_bert.runtimes.encoder_graph import StatelessLayerStack
from keras_bert.runtimes.layer_functions import MAX_ROW_LENGTH, LayerCall, split_into_layer_ranges
from keras_bert.runtimes.manifest import LayerFunction, RuntimeManifest
from keras_bert.runtimes.onnx_runtime import OnnxRuntime
from keras_bert.runtimes.row_runtime import RowRuntime, compute_micro_batch_size
from keras_bert.utils import cpu_info

# Cores idle at the end of each micro-batch. No other request waits here, unlike in a server, so a
# micro-batch has several rows for each core even if its texts are long.
_ROWS_PER_WORKER = 4


class InProcessLayers:
    """A `layer_stack_fn` whose runtime copies the weights at its first use after `close`.

    Args:
        layer_stack: The layers.
        precision: `float32`, on ONNX Runtime, or `int8`, for all kernels and on the runtime that
            an export would use on this machine.

    Attributes:
        tokens_per_micro_batch: The token count at which one call is efficient.
    """

    def __init__(self, layer_stack: LayerStack, precision: str = "float32") -> None:
        self._layer_stack, self._precision = layer_stack, precision
        self._thread_count = cpu_info.get_cpu_count()
        self.tokens_per_micro_batch = compute_micro_batch_size(self._thread_count, _ROWS_PER_WORKER)
        self._calls: list[LayerCall] = []
        self._functions: dict[LayerCall, LayerFunction] = {}
        self._runtime: RowRuntime | None = None
        self._lock = threading.Lock()

    def __call__(
        self,
        hidden_states: tf.Tensor,
        lengths: tf.Tensor,
        start_layer: int = 0,
        stop_layer: int | None = None,
        cls_only: bool = False,
    ) -> tf.Tensor:
        layer_bounds = start_layer, stop_layer or self._layer_stack.config.num_hidden_layers
        if (call := LayerCall(0, layer_bounds, cls_only)) not in self._calls:
            self._calls.append(call)
        layers = weakref.proxy(self)  # TensorFlow keeps the callback until the process ends.

        def compute_outputs(*arrays: np.ndarray) -> np.ndarray:
            return layers.ensure_runtime().compute_outputs(layers._functions[call], *arrays)

        outputs = tf.numpy_function(compute_outputs, [hidden_states, lengths], tf.float32, False)
        return tf.ensure_shape(outputs, [None, hidden_states.shape[1]])

    def ensure_runtime(self) -> RowRuntime:
        """Returns a runtime for all the calls traced so far, or raises `ConversionError`."""
        with self._lock:
            if self._runtime is None or len(self._functions) < len(self._calls):
                self.close()
                self._runtime = self._build_runtime()
            return self._runtime

    def close(self) -> None:
        """Releases the runtime."""
        if self._runtime:
            self._runtime.close()
        self._runtime = None

    def _build_runtime(self) -> RowRuntime:
        stack = StatelessLayerStack(self._layer_stack, "float32")
        layer_ranges, range_indices = split_into_layer_ranges([stack], self._calls)
        specs = [layer_range.spec for layer_range in layer_ranges]
        manifest = RuntimeManifest(self._precision, MAX_ROW_LENGTH, specs, [])
        runtime_class: type[RowRuntime] = OnnxRuntime
        int8_names = []
        if self._precision == "int8":
            runtime_class = registry.select_cpu_runtime(manifest)
            int8_names = [name for spec in specs for name in spec.kernel_names]
        artifacts = [runtime_class.convert(layer_range) for layer_range in layer_ranges]
        runtime = runtime_class(manifest, artifacts, self._thread_count, int8_names)
        runtime.load_weights({n: w for r in layer_ranges for n, w in r.get_weights().items()})
        stack.weights.clear()  # Traced graphs form cycles, which would delay freeing this copy.
        self._functions = {c: LayerFunction("", i, c.cls_only) for c, i in range_indices.items()}
        return runtime
