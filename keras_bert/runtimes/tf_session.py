"""The `session` runtime: bfloat16 rows on TensorFlow's oneDNN kernels."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from keras_bert.runtimes.encoder_graph import OUTPUT_NAME, LayerRange
from keras_bert.runtimes.manifest import LayerRangeSpec
from keras_bert.runtimes.row_runtime import RowModel, RowRuntime, Weights
from keras_bert.utils import compat, cpu_info, process_state

logger = logging.getLogger(__name__)

# Waking the thread pool for each op pays off once a matrix product has this many multiplications.
_MIN_MULTITHREADED_PRODUCT_SIZE = 5_000_000
# oneDNN generates code for each new shape, so rows are padded to a few lengths.
_ROW_LENGTH_STEP = 8


class SessionRuntime(RowRuntime):
    """Runs a GraphDef in a single-threaded Session and in a multithreaded one."""

    name, file_extension, precisions = "session", ".pb", ("bfloat16",)

    @classmethod
    def convert(cls, layer_range: LayerRange) -> bytes:
        return layer_range.build_row_graph(fused_layer_norm=True).SerializeToString()

    def count_padding(self, token_count: int, multithreaded: bool) -> int:
        # TensorFlow caches oneDNN primitives by shape, and each keeps the thread count with which
        # it was created. The two Sessions therefore never use the same row length.
        remainder = _ROW_LENGTH_STEP // 2 if multithreaded else 0
        return (remainder - token_count) % _ROW_LENGTH_STEP

    def load_weights(self, weights: Weights) -> None:
        process_state.run_onednn_on_caller_thread()
        if not cpu_info.supports_bfloat16():
            logger.warning(
                "This processor has no bfloat16 instructions: float32 or int8 would be faster."
            )
        super().load_weights(weights)

    def load_model(self, spec: LayerRangeSpec, artifact: bytes, weights: Weights) -> RowModel:
        graph_def = tf.compat.v1.GraphDef.FromString(artifact)
        placeholders = [node.name for node in graph_def.node if node.op == "Placeholder"]
        feeds = [f"{name}:0" for name in placeholders if name not in weights]
        for node in graph_def.node:
            node.device = "/device:CPU:0"
        graph_def = compat.optimize_graph(graph_def, [OUTPUT_NAME, *placeholders])
        _cache_packed_kernels(graph_def)
        run_multithreaded = _create_callable(graph_def, feeds, weights, self.threads_per_row)
        run_single_threaded = _create_callable(graph_def, feeds, weights, thread_count=1)
        kernel_size = max((weights[name].size for name in spec.kernel_names), default=0)

        def run_row(inputs: Sequence[np.ndarray], multithreaded: bool) -> np.ndarray:
            if multithreaded and len(inputs[0]) * kernel_size >= _MIN_MULTITHREADED_PRODUCT_SIZE:
                return run_multithreaded(*inputs)[0]
            return run_single_threaded(*inputs)[0]

        return run_row


def _cache_packed_kernels(graph_def: tf.compat.v1.GraphDef) -> None:
    """Makes oneDNN keep each kernel of `graph_def` in its blocked layout, as for a constant."""
    for node in graph_def.node:
        if node.op == "_FusedMatMul" and compat.is_onednn_enabled():
            node.op = "_MklNativeFusedMatMul"
            node.attr["_kernel"].s = b"MklNameChangeOp"
            node.attr["is_filter_const"].b = True


def _create_callable(
    graph_def: tf.compat.v1.GraphDef, feeds: Sequence[str], weights: Weights, thread_count: int
) -> Callable[..., list[np.ndarray]]:
    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=thread_count,
        inter_op_parallelism_threads=-1,
        device_count={"GPU": 0},
    )
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default() as graph:
        # A variable that is initialized from a fed array uses that array's memory.
        initial_values = {n: tf.compat.v1.placeholder(w.dtype, w.shape) for n, w in weights.items()}
        variables = {name: tf.Variable(value) for name, value in initial_values.items()}
        input_map = {name: variable.value() for name, variable in variables.items()}
        tf.graph_util.import_graph_def(graph_def, input_map, name="")
    session = tf.compat.v1.Session(graph=graph, config=config)
    session.run(
        [variable.initializer for variable in variables.values()],
        {initial_values[name]: weight for name, weight in weights.items()},
    )
    return compat.make_session_callable(session, feeds, [f"{OUTPUT_NAME}:0"])
