"""The `xla` runtime: packed rows in a few static shapes, for GPUs.

The layers stay in the SavedModel's Session, so hidden states never leave the device. Only the
packing, which needs just the lengths, runs in Python.
"""

from __future__ import annotations

import bisect
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_bert.data.packed_dataset import create_packed_batch, expand_ranges
from keras_bert.runtimes import micro_batch_hook
from keras_bert.runtimes.base import InferenceRuntime
from keras_bert.runtimes.encoder_graph import BATCH_INPUT_NAMES, OUTPUT_NAME, LayerRange
from keras_bert.runtimes.manifest import LayerFunction
from keras_bert.tokenizers.sequences import Sequences
from keras_bert.utils import compat

logger = logging.getLogger(__name__)

_ROW_LENGTHS = (128, 512, 1024)
# The values of `rows * row_length` to compile. The largest keeps a GPU's matrix units busy, and
# needs under 2 GB for BERT-Large.
_GPU_SLOT_COUNTS = (128, 1024, 4096, 16384)
_CPU_SLOT_COUNTS = (128, 1024)


class PackingPlan(NamedTuple):
    """Assigns tokens to the slots of statically shaped chunks. All arrays are int32.

    Attributes:
        chunks: `[chunks, 3]`: each chunk's first slot, row count and row length.
        token_indices: `[slots]`: the token in each slot, or 0 for padding.
        input_mask: `[slots]`: 1 plus the index of the slot's sequence, or 0 for padding.
        position_ids: `[slots]`: the position within that sequence.
        output_slots: The slot of each token, or with `cls_only` of each sequence's first token.
    """

    chunks: np.ndarray
    token_indices: np.ndarray
    input_mask: np.ndarray
    position_ids: np.ndarray
    output_slots: np.ndarray


class XlaRuntime(InferenceRuntime):
    """Compiles every shape at load, so that no request waits for the compiler.

    Attributes:
        row_counts: For each row length, the row counts that are compiled, in ascending order.
        jit_compile: Whether XLA compiles the artifacts. If not, TensorFlow's kernels run them.
    """

    name, file_extension, precisions = "xla", ".pb", ("float32", "bfloat16")
    runs_in_graph = jit_compile = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        has_gpu = bool(tf.config.get_visible_devices("GPU"))
        slot_counts = _GPU_SLOT_COUNTS if has_gpu else _CPU_SLOT_COUNTS
        row_lengths = sorted({min(n, self.manifest.max_row_length) for n in _ROW_LENGTHS})
        self.row_counts = {
            length: sorted({count // length for count in slot_counts} - {0})
            for length in row_lengths
        }
        self.tokens_per_micro_batch = 2 * slot_counts[-1] if has_gpu else slot_counts[-1]
        self._compiled_functions: dict[int, Callable[..., tf.Tensor]] = {}

    @classmethod
    def convert(cls, layer_range: LayerRange) -> bytes:
        return layer_range.build_batch_graph().SerializeToString()

    def run(
        self,
        function: LayerFunction,
        hidden_states: tf.Tensor,
        lengths: tf.Tensor,
        variable_handles: Mapping[str, tf.Tensor],
    ) -> tf.Tensor:
        def create_plan(lengths: np.ndarray) -> PackingPlan:
            micro_batch_hook.call_hook(int(lengths.sum()))
            return create_packing_plan(lengths, self.row_counts, function.cls_only)

        dtypes = [tf.int32] * len(PackingPlan._fields)
        plan = PackingPlan(*tf.numpy_function(create_plan, [lengths], dtypes, stateful=False))
        chunks = tf.ensure_shape(plan.chunks, [None, 3])
        vectors = [tf.ensure_shape(vector, [None]) for vector in plan[1:]]
        weights = {
            name: tf.raw_ops.ReadVariableOp(resource=handle, dtype=self.manifest.precision)
            for name, handle in variable_handles.items()
        }

        def run_chunk(index: tf.Tensor, results: tf.TensorArray) -> tuple[tf.Tensor, ...]:
            first_slot, row_count, row_length = tf.unstack(chunks[index])
            slots = slice(first_slot, first_slot + row_count * row_length)
            token_indices, input_mask, position_ids = (vector[slots] for vector in vectors[:3])
            input_mask = tf.reshape(input_mask, [row_count, row_length])
            outputs = tf.gather(hidden_states, token_indices)
            for range_index in function.range_indices:
                layer_range = self.manifest.layer_ranges[range_index]
                values = [weights[weight.variable_name] for weight in layer_range.weights]
                run_layer_range = self._get_compiled_function(range_index)
                outputs = run_layer_range(outputs, input_mask, position_ids, *values)
            return index + 1, results.write(index, outputs)

        chunk_count = tf.shape(chunks)[0]
        _, results = tf.while_loop(
            lambda index, _: index < chunk_count,
            run_chunk,
            (0, tf.TensorArray(tf.float32, chunk_count + 1, infer_shape=False)),
            parallel_iterations=1,
            name="xla_chunks",
        )
        # The last element gives the result its width when there are no chunks.
        results = results.write(chunk_count, tf.zeros([1, hidden_states.shape[1]]))
        outputs = tf.gather(results.concat(), vectors[3])
        return tf.ensure_shape(outputs, [None, hidden_states.shape[1]])

    def load(self, session: tf.compat.v1.Session, function_names: Mapping[str, str]) -> None:
        shapes = [(n, length) for length, counts in self.row_counts.items() for n in counts]
        logger.info("Compiling the transformer layers with XLA for %d shapes.", len(shapes))
        for function in self.manifest.functions:
            with session.graph.as_default() as graph:
                hidden_size = self.manifest.layer_ranges[function.range_indices[0]].hidden_size
                lengths = tf.compat.v1.placeholder(tf.int32, [None])
                handles = [graph.get_tensor_by_name(f"{n}:0") for n in function.variable_names]
                [outputs] = tf.raw_ops.StatefulPartitionedCall(
                    args=[tf.zeros([tf.reduce_sum(lengths), hidden_size]), lengths, *handles],
                    Tout=[tf.float32],
                    f=function_names[function.name],
                )
                output_sum = tf.reduce_sum(outputs)
            run = compat.make_session_callable(session, [lengths.name], [output_sum.name])
            for row_count, row_length in shapes:
                run(np.full(row_count, row_length, np.int32))

    def _get_compiled_function(self, index: int) -> Callable[..., tf.Tensor]:
        if index not in self._compiled_functions:
            layer_range = self.manifest.layer_ranges[index]
            names = [*BATCH_INPUT_NAMES, *(weight.variable_name for weight in layer_range.weights)]
            graph_def = tf.compat.v1.GraphDef.FromString(self.artifacts[index])
            placeholders = {node.name: node.attr for node in graph_def.node}
            specs = [
                tf.TensorSpec(attributes["shape"].shape, attributes["dtype"].type)
                for attributes in map(placeholders.__getitem__, names)
            ]

            def run_xla_layers(*inputs: tf.Tensor) -> tf.Tensor:
                input_map = dict(zip(names, inputs, strict=True))
                return tf.graph_util.import_graph_def(graph_def, input_map, [f"{OUTPUT_NAME}:0"])[0]

            self._compiled_functions[index] = tf.function(
                run_xla_layers, specs, autograph=False, jit_compile=self.jit_compile
            )
        return self._compiled_functions[index]


def create_packing_plan(
    lengths: np.ndarray, row_counts: Mapping[int, Sequence[int]], cls_only: bool
) -> PackingPlan:
    """Packs sequences of `lengths` into chunks whose shapes are among `row_counts`.

    Args:
        lengths: The token count of each sequence, at most the largest row length.
        row_counts: For each row length, the permitted row counts; both in ascending order.
        cls_only: Whether to output only the first token of each sequence.
    """
    row_lengths, row_indices, columns = _pack_best_fit(lengths.tolist(), list(row_counts))
    row_offsets: list[int] = []
    chunks, slot_count = [], 0
    for row_length, counts in reversed(list(row_counts.items())):
        remaining_count = row_lengths.count(row_length)
        row_offsets += range(slot_count, slot_count + remaining_count * row_length, row_length)
        while remaining_count > 0:
            # The largest chunk that would be more than half full, or else the smallest.
            row_count = max((n for n in counts if n < 2 * remaining_count), default=counts[0])
            chunks.append((slot_count, row_count, row_length))
            slot_count += row_count * row_length
            remaining_count -= row_count

    first_slots = np.array(row_offsets or [0], np.int32)[row_indices] + np.array(columns, np.int32)
    tokens = np.arange(lengths.sum())
    rows = create_packed_batch(Sequences(tokens, tokens, lengths), first_slots, (1, slot_count))
    vectors = (rows[name][0] for name in ("input_word_ids", "input_mask", "position_ids"))
    output_slots = first_slots if cls_only else expand_ranges(first_slots, lengths).astype(np.int32)
    return PackingPlan._make([np.array(chunks, np.int32).reshape(-1, 3), *vectors, output_slots])


def _pack_best_fit(
    lengths: Sequence[int], permitted_lengths: Sequence[int]
) -> tuple[list[int], list[int], list[int]]:
    """Returns the descending row lengths, and the row and the column of each of `lengths`."""
    row_lengths: list[int] = []
    row_indices, columns = [0] * len(lengths), [0] * len(lengths)
    open_rows: list[tuple[int, int]] = []  # (free slots, row index), sorted
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if not (length := lengths[index]):
            break
        if (position := bisect.bisect_left(open_rows, (length, 0))) < len(open_rows):
            free_count, row_index = open_rows.pop(position)
        else:
            free_count = permitted_lengths[bisect.bisect_left(permitted_lengths, length)]
            row_index = len(row_lengths)
            row_lengths.append(free_count)
        row_indices[index], columns[index] = row_index, row_lengths[row_index] - free_count
        bisect.insort(open_rows, (free_count - length, row_index))
    return row_lengths, row_indices, columns
