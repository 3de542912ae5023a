"""Runs the layers of a task that is not exported on an export's runtime."""

from __future__ import annotations

import logging
import threading
import weakref
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from keras_bert.inference.graph import InferenceGraph
from keras_bert.inference.model_metadata import Arrays
from keras_bert.layers.weight_monitor import WeightMonitor
from keras_bert.models.encoder import Encoder
from keras_bert.runtimes.base import ConversionError
from keras_bert.runtimes.encoder_graph import StatelessLayerStack
from keras_bert.runtimes.layer_functions import MAX_ROW_LENGTH, LayerCall, split_into_layer_ranges
from keras_bert.runtimes.manifest import LayerFunction, RuntimeManifest
from keras_bert.runtimes.onnx_runtime import OnnxRuntime
from keras_bert.runtimes.row_runtime import compute_micro_batch_size
from keras_bert.utils import cpu_info

logger = logging.getLogger(__name__)

# Building a runtime takes about a second, which fewer rows or a smaller stack do not repay.
_MIN_PARAMETER_COUNT = 1_000_000
_MIN_ROW_COUNT = 16
# Weights that have changed once may change again, as when a training loop evaluates.
_MIN_ROW_COUNT_AFTER_TRAINING = 256
# A call with a longer input may exceed `MAX_ROW_LENGTH` by too much for quadratic attention.
_MAX_ROW_BYTES = 2 * MAX_ROW_LENGTH
# Cores idle at the end of each micro-batch. No other request waits here, unlike in a server, so a
# micro-batch has several rows for each core even if its texts are long.
_ROWS_PER_WORKER = 4


class TaskAccelerator:
    """Runs a task's signatures, with its float32 layers on ONNX Runtime where that is faster.

    The runtime holds a copy of the weights, so each call first checks that they are unchanged.

    Args:
        encoder: The task's encoder.
        max_length: The task's limit on the tokens of a sequence.
        create_graph: Returns the task's `InferenceGraph` for a `layer_stack_fn` and a
            micro-batch size in tokens, or for TensorFlow's kernels if it gets no arguments.
    """

    def __init__(
        self,
        encoder: Encoder,
        max_length: int,
        create_graph: Callable[..., InferenceGraph],
    ) -> None:
        self._layer_stack, self._max_length = encoder.layer_stack, max_length
        token_count = compute_micro_batch_size(cpu_info.get_cpu_count(), _ROWS_PER_WORKER)
        self._plain_graph = create_graph()
        self._graph = create_graph(self._call_layers, token_count)
        self._is_enabled = _can_accelerate(encoder)
        self._monitor = WeightMonitor([weight.value for weight in self._layer_stack.weights])
        self._remaining_row_count = _MIN_ROW_COUNT
        self._calls: list[LayerCall] = []
        self._runtime: OnnxRuntime | None = None
        self._functions: dict[LayerCall, LayerFunction] = {}
        self._lock = threading.Lock()

    def run(self, signature_name: str, inputs: Arrays) -> Arrays:
        """Returns the outputs of the signature `signature_name` for `inputs`."""
        if self._is_enabled and signature_name != "tokenize" and not self._has_long_row(inputs):
            with self._lock:
                if self._prepare_runtime(signature_name, len(next(iter(inputs.values())))):
                    return self._graph.run(signature_name, inputs)
        return self._plain_graph.run(signature_name, inputs)

    def _has_long_row(self, inputs: Arrays) -> bool:
        if self._max_length <= MAX_ROW_LENGTH:
            return False
        texts = (values.ravel() for values in inputs.values() if values.dtype == object)
        return sum(max(map(len, values), default=0) for values in texts) > _MAX_ROW_BYTES

    def _prepare_runtime(self, signature_name: str, row_count: int) -> bool:
        """Returns whether a runtime with the current weights can run the signature."""
        if self._runtime and self._monitor.has_changed():
            self._runtime, self._remaining_row_count = None, _MIN_ROW_COUNT_AFTER_TRAINING
        self._remaining_row_count -= row_count
        if self._remaining_row_count > 0:
            return False
        self._graph.trace_signature(signature_name)
        if self._runtime is None or len(self._functions) < len(self._calls):
            try:
                self._build_runtime()
            except ConversionError as error:
                logger.debug("The layers run in TensorFlow: %s.", error)
                self._is_enabled = False
        return self._is_enabled

    def _build_runtime(self) -> None:
        self._runtime = None
        self._monitor.take_snapshot()
        stack = StatelessLayerStack(self._layer_stack, "float32")
        layer_ranges, range_indices = split_into_layer_ranges([stack], self._calls)
        manifest = RuntimeManifest("float32", MAX_ROW_LENGTH, [s.spec for s in layer_ranges], [])
        artifacts = [OnnxRuntime.convert(layer_range) for layer_range in layer_ranges]
        runtime = OnnxRuntime(manifest, artifacts, cpu_info.get_cpu_count())
        runtime.load_weights({n: w for s in layer_ranges for n, w in s.get_weights().items()})
        stack.weights.clear()  # Traced graphs form cycles, which would delay freeing this copy.
        self._functions = {c: LayerFunction("", i, c.cls_only) for c, i in range_indices.items()}
        self._runtime = runtime

    def _call_layers(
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
        # TensorFlow keeps the callback until the process ends.
        accelerator = weakref.proxy(self)

        def compute_outputs(*arrays: np.ndarray) -> np.ndarray:
            return accelerator._runtime.compute_outputs(accelerator._functions[call], *arrays)

        outputs = tf.numpy_function(compute_outputs, [hidden_states, lengths], tf.float32, False)
        return tf.ensure_shape(outputs, [None, hidden_states.shape[1]])


def _can_accelerate(encoder: Encoder) -> bool:
    stack = encoder.layer_stack
    return (
        type(encoder).call is Encoder.call
        and stack.compute_dtype == "float32"
        and stack.count_params() >= _MIN_PARAMETER_COUNT
        and not any(isinstance(w.value, tf.distribute.DistributedValues) for w in stack.weights)
        and not tf.config.get_visible_devices("GPU")
        and OnnxRuntime.is_supported()
    )
