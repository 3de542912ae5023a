"""Every use of a private TensorFlow, Keras or NumPy API, each with a test in `test_compat.py`.

Each function imports what it needs, so a name that a later release removes affects only the
feature that calls it, and never the import of this package.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import keras
    import numpy as np
    import tensorflow as tf


def get_sublayers(layer: keras.layers.Layer, recursive: bool = False) -> list[keras.layers.Layer]:
    """Returns the layers that `layer` tracks, or with `recursive` all of its descendants."""
    return layer._flatten_layers(include_self=False, recursive=recursive)


def allow_non_tensor_inputs(layer: keras.layers.Layer) -> None:
    """Makes `layer.__call__` pass strings and lists to `call` without converting them."""
    layer._convert_input_args = False
    layer._allow_non_tensor_positional_args = True


def get_cpu_features() -> Mapping[str, bool]:
    """Returns NumPy's flags for this processor, such as `AVX512BF16`, or none if it has no list."""
    try:
        from numpy._core._multiarray_umath import (  # type: ignore[import-not-found,unused-ignore]
            __cpu_features__,
        )
    except ImportError:
        return {}
    return __cpu_features__


def is_onednn_enabled() -> bool:
    """Returns whether TensorFlow is known to run its CPU ops on oneDNN."""
    try:
        from tensorflow.python.util import _pywrap_util_port
    except ImportError:
        return False
    return _pywrap_util_port.IsMklEnabled()


def disable_onednn_fusion(config: tf.compat.v1.ConfigProto) -> None:
    """Turns Grappler's remapper off in `config` if TensorFlow runs on oneDNN.

    oneDNN keeps 0.6 MB for each shape of a fused MatMul, and packed token counts vary freely.
    """
    if is_onednn_enabled():
        config.graph_options.rewrite_options.remapping = config.graph_options.rewrite_options.OFF


@contextlib.contextmanager
def call_without_onednn_fusion() -> Iterator[None]:
    """Applies `disable_onednn_fusion` to the `tf.function`s that this thread calls in the block."""
    from tensorflow.core.protobuf import config_pb2
    from tensorflow.python.eager import context

    options = context.context().function_call_options
    config = config_pb2.ConfigProto.FromString(options.config_proto_serialized)
    disable_onednn_fusion(config)
    context.context().function_call_options = context.FunctionCallOptions(
        options.executor_type, config
    )
    try:
        yield
    finally:
        context.context().function_call_options = options


def optimize_graph(
    graph_def: tf.compat.v1.GraphDef, output_names: Sequence[str]
) -> tf.compat.v1.GraphDef:
    """Returns `graph_def` as Grappler optimizes it, or unchanged if Grappler is unavailable.

    Args:
        graph_def: A graph whose nodes are assigned to devices.
        output_names: The nodes to keep.
    """
    import tensorflow as tf

    try:
        from tensorflow.python.grappler import tf_optimizer
    except ImportError:
        return graph_def
    meta_graph = tf.compat.v1.MetaGraphDef(graph_def=graph_def)
    meta_graph.collection_def["train_op"].node_list.value.extend(output_names)
    return tf_optimizer.OptimizeGraph(tf.compat.v1.ConfigProto(), meta_graph)


def make_session_callable(
    session: tf.compat.v1.Session, feeds: Sequence[str], fetches: Sequence[str]
) -> Callable[..., list[np.ndarray]]:
    """Returns a function from arrays for `feeds` to arrays for `fetches`, given as tensor names.

    A call costs less than one through the public `Session.make_callable`.
    """
    from tensorflow.core.protobuf import config_pb2

    options = config_pb2.CallableOptions(feed=feeds, fetch=fetches)
    return session._make_callable_from_options(options)


def create_saved_model_loader(directory: str) -> Any:
    """Returns TensorFlow's `SavedModelLoader`, whose graph can be edited before it is loaded."""
    from tensorflow.python.saved_model import loader_impl

    return loader_impl.SavedModelLoader(directory)


def split_by_whitespace(texts: tf.Tensor, bitmap: bytes) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns the words of string `[texts]`, concatenated, and their int32 byte starts and ends.

    Bit `n % 8` of byte `n // 8` of `bitmap` is set if code point `n` is whitespace. The op's public
    wrapper has a fixed bitmap, and validates the result with 200 further ops.
    """
    from tensorflow_text.python.ops.whitespace_tokenizer import gen_whitespace_tokenizer_v2 as ops

    words, _, starts, ends = ops.tf_text_whitespace_tokenize_with_offsets_v2(texts, bitmap)
    return words, starts, ends


def get_sentencepiece_resource(tokenizer: Any) -> Any:
    """Returns the resource of a `SentencepieceTokenizer`, which a SavedModel must track."""
    return tokenizer._model_resource


def split_by_regex(texts: tf.Tensor, pattern: str) -> list[tf.Tensor]:
    """Splits string `[texts]` into the matches of `pattern`, one group, and the text between them.

    The op's public wrapper validates the result with 200 further ops.

    Returns:
        The non-empty parts, concatenated, and their int32 byte starts, ends and row splits.
    """
    import tensorflow as tf
    from tensorflow_text.python.ops.regex_split_ops import gen_regex_split_ops as ops

    parts, *indices = ops.regex_split_with_offsets(texts, pattern, r"(\C*)")
    return [parts, *(tf.cast(values, tf.int32) for values in indices)]


def get_restored_epoch(model: keras.Model) -> int | None:
    """Returns the epoch at which `keras.callbacks.BackupAndRestore` has told `fit` to resume."""
    return model._initial_epoch


def disable_autocast() -> contextlib.AbstractContextManager[None]:
    """Returns a scope in which weights have their stored dtype, even in a mixed-precision call."""
    from keras.src.backend.common.autocast_scope import AutocastScope

    return AutocastScope(None)
