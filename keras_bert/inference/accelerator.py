"""Runs the layers of a task that is not exported on an export's runtime."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable

import tensorflow as tf

from keras_bert.inference.graph import InferenceGraph
from keras_bert.inference.model_metadata import Arrays
from keras_bert.layers.weight_monitor import WeightMonitor
from keras_bert.models.encoder import Encoder
from keras_bert.runtimes.base import ConversionError
from keras_bert.runtimes.in_process import InProcessLayers
from keras_bert.runtimes.layer_functions import MAX_ROW_LENGTH
from keras_bert.runtimes.onnx_runtime import OnnxRuntime

logger = logging.getLogger(__name__)

# Building a runtime takes about a second, which fewer rows or a smaller stack do not repay.
_MIN_PARAMETER_COUNT = 1_000_000
_MIN_ROW_COUNT = 16
# Weights that have changed once may change again, as when a training loop evaluates.
_MIN_ROW_COUNT_AFTER_TRAINING = 256
# A call with a longer input may exceed `MAX_ROW_LENGTH` by too much for quadratic attention.
_MAX_ROW_BYTES = 2 * MAX_ROW_LENGTH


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
        self._max_length, self._layers = max_length, InProcessLayers(encoder.layer_stack)
        self._plain_graph = create_graph()
        self._graph = create_graph(self._layers, self._layers.tokens_per_micro_batch)
        self._is_enabled, self._has_snapshot = _can_accelerate(encoder), False
        self._monitor = WeightMonitor([weight.value for weight in encoder.layer_stack.weights])
        self._remaining_row_count = _MIN_ROW_COUNT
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
        """Returns whether a runtime with the current weights can run `signature_name`."""
        if self._has_snapshot and self._monitor.has_changed():
            self._layers.close()
            self._has_snapshot, self._remaining_row_count = False, _MIN_ROW_COUNT_AFTER_TRAINING
        self._remaining_row_count -= row_count
        if self._remaining_row_count > 0:
            return False
        self._graph.trace_signature(signature_name)
        if not self._has_snapshot:
            self._monitor.take_snapshot()
            self._has_snapshot = True
        try:
            self._layers.ensure_runtime()
        except ConversionError as error:
            logger.debug("The layers run in TensorFlow: %s.", error)
            self._is_enabled = False
        return self._is_enabled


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
