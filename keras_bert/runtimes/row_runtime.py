"""The base class of the CPU runtimes, which run one packed row at a time outside the graph."""

from __future__ import annotations

import abc
import collections
import functools
import itertools
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert.layers import packing
from keras_bert.layers.row_inputs import RowSpec
from keras_bert.runtimes import micro_batch_hook
from keras_bert.runtimes.base import InferenceRuntime
from keras_bert.runtimes.cpu_executor import ParallelExecutor
from keras_bert.runtimes.encoder_graph import OUTPUT_INDICES_INPUT
from keras_bert.runtimes.manifest import LayerFunction, LayerRangeSpec

# Takes `hidden_states` and the inputs of a `RowSpec` in order, and whether to use several threads.
RowModel = Callable[[Sequence[np.ndarray], bool], np.ndarray]
Weights = MutableMapping[str, np.ndarray]

# Each row holds the GIL briefly, which limits how many workers a process can keep busy.
_MAX_WORKER_COUNT = 32
# The matrix products of one row are too small to divide among more threads.
_MAX_THREADS_PER_ROW = 8
_WORKERS_PER_CONCURRENT_CALL = 8
_FULL_ROW_LENGTH, _MAX_MICRO_BATCH_TOKENS = 512, 32768


def compute_micro_batch_size(thread_count: int, rows_per_worker: int = 1) -> int:
    """Returns the token count that gives each worker `rows_per_worker` sequences of 512 tokens.

    Args:
        thread_count: The number of CPU threads.
        rows_per_worker: More rows leave workers idle less often, and make other calls wait longer.
    """
    token_count = min(thread_count, _MAX_WORKER_COUNT) * rows_per_worker * _FULL_ROW_LENGTH
    return min(max(token_count, packing.TOKENS_PER_MICRO_BATCH), _MAX_MICRO_BATCH_TOKENS)


class RowRuntime(InferenceRuntime):
    """Runs rows of whole sequences on a `ParallelExecutor`.

    Attributes:
        row_length: The preferred number of tokens in a row.
        worker_count: The number of rows that run at once, each on one thread.
        threads_per_row: The number of threads for a row that runs alone.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.worker_count = min(self.thread_count, _MAX_WORKER_COUNT)
        self.threads_per_row = min(self.thread_count, _MAX_THREADS_PER_ROW)
        self.tokens_per_micro_batch = compute_micro_batch_size(self.thread_count)
        self.concurrency = max(2, self.worker_count // _WORKERS_PER_CONCURRENT_CALL)
        # Attention's share of the time grows with the row length, relative to the hidden size.
        self.row_length = min(max(self.manifest.layer_ranges[0].hidden_size // 4, 64), 128)
        self._executor = ParallelExecutor(self.worker_count, self.threads_per_row)
        self._row_specs = [RowSpec(**spec.row_spec) for spec in self.manifest.layer_ranges]
        self._models: list[RowModel] = []

    @abc.abstractmethod
    def load_model(self, spec: LayerRangeSpec, artifact: bytes, weights: Weights) -> RowModel:
        """Returns the thread-safe model of `spec`. It may pop `weights` to free them."""

    def count_padding(self, token_count: int, multithreaded: bool) -> int:
        """Returns the number of padding tokens to append to a row of `token_count` tokens."""
        return 0

    def load(self, session: tf.compat.v1.Session, function_names: Mapping[str, str]) -> None:
        names = {w.variable_name for spec in self.manifest.layer_ranges for w in spec.weights}
        self.load_weights(_read_variables(session, sorted(names), destroy=self.owns_weights))

    def load_weights(self, weights: Weights) -> None:
        """Builds the models from `weights`, which are keyed by variable name, and empties it."""
        layer_ranges = self.manifest.layer_ranges
        use_counts = collections.Counter(w.variable_name for s in layer_ranges for w in s.weights)
        for spec, artifact in zip(layer_ranges, self.artifacts, strict=True):
            model_weights = {}
            for name in (weight.variable_name for weight in spec.weights):
                use_counts[name] -= 1
                model_weights[name] = weights[name] if use_counts[name] else weights.pop(name)
            self._models.append(self.load_model(spec, artifact, model_weights))

    def run(
        self,
        function: LayerFunction,
        hidden_states: tf.Tensor,
        lengths: tf.Tensor,
        variable_handles: Mapping[str, tf.Tensor],
    ) -> tf.Tensor:
        callback = functools.partial(self.compute_outputs, function)
        outputs = tf.numpy_function(callback, [hidden_states, lengths], tf.float32, stateful=False)
        return tf.ensure_shape(outputs, [None, hidden_states.shape[1]])

    def compute_outputs(
        self, function: LayerFunction, hidden_states: np.ndarray, lengths: np.ndarray
    ) -> np.ndarray:
        """Returns the result of `run` for the arrays `hidden_states` and `lengths`."""
        micro_batch_hook.call_hook(len(hidden_states))
        counts = lengths.tolist()
        bounds = itertools.pairwise(itertools.accumulate(counts, initial=0))
        spans = [slice(start, stop) for start, stop in bounds]
        output_count = len(counts if function.cls_only else hidden_states)
        outputs = np.zeros((output_count, hidden_states.shape[1]), np.float32)

        def run_row(sequence_indices: list[int], multithreaded: bool) -> None:
            row_lengths = [counts[index] for index in sequence_indices]
            sequences = [hidden_states[spans[index]] for index in sequence_indices]
            if padding_count := self.count_padding(sum(row_lengths), multithreaded):
                sequences.append(sequences[0][:1].repeat(padding_count, axis=0))
            row = self._run_models(function, np.concatenate(sequences), row_lengths, multithreaded)
            if function.cls_only:
                outputs[sequence_indices] = row
                return
            for index in sequence_indices:
                outputs[spans[index]], row = row[: counts[index]], row[counts[index] :]

        self._executor.map_rows(run_row, counts, self.row_length)
        return outputs

    def close(self) -> None:
        self._models.clear()
        self._executor.close()

    def _run_models(
        self, function: LayerFunction, row: np.ndarray, lengths: list[int], multithreaded: bool
    ) -> np.ndarray:
        for index in function.range_indices:
            inputs = self._row_specs[index].create_inputs(lengths, len(row))
            selects_cls = function.cls_only and index == function.range_indices[-1]
            if OUTPUT_INDICES_INPUT in inputs and not selects_cls:
                inputs[OUTPUT_INDICES_INPUT] = np.arange(len(row), dtype=np.int32)
            row = self._models[index]([row, *inputs.values()], multithreaded)
        return row


def _read_variables(session: tf.compat.v1.Session, names: Sequence[str], destroy: bool) -> Weights:
    """Returns the variables `names`. With `destroy`, the arrays take over their memory."""
    with session.graph.as_default() as graph:
        values, destroy_ops = [], []
        for handle in (graph.get_tensor_by_name(f"{name}:0") for name in names):
            dtype = handle.op.get_attr("dtype")
            values.append(tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype))
            if destroy:
                with tf.control_dependencies(values[-1:]):
                    destroy_ops.append(tf.raw_ops.DestroyResourceOp(resource=handle))
    return dict(zip(names, session.run([values, destroy_ops])[0], strict=True))
