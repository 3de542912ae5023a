"""Runs any SavedModel in a Session, as TF Serving does.

That loads faster than `tf.saved_model.load`, and a call costs less.
"""

from __future__ import annotations

import copy
import logging
import threading
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf
import tensorflow_text  # noqa: F401  # Registers the tokenizer's ops.
from tensorflow.core.protobuf import meta_graph_pb2

from keras_bert.inference.model_metadata import ModelMetadata
from keras_bert.layers import packing
from keras_bert.runtimes import argument_pruning, layout, micro_batch_hook, registry
from keras_bert.runtimes.base import InferenceRuntime
from keras_bert.runtimes.graph_rewrite import RuntimeOverride
from keras_bert.runtimes.manifest import RuntimeManifest, read_manifest
from keras_bert.runtimes.runtime_names import AUTO_RUNTIME, TENSORFLOW_RUNTIME
from keras_bert.utils import compat, cpu_info, process_state
from keras_bert.utils.errors import InputError
from keras_bert.utils.forking import check_not_forked

logger = logging.getLogger(__name__)


class SavedModelRunner:
    """One loaded version of a SavedModel. `run` may be called from several threads.

    Args:
        directory: The version directory.
        tags: The tags of the graph to load.
        config: The Session's configuration. Its intra-op thread count also sizes the runtime.
        runtime: One of `RUNTIME_NAMES`. It has no effect on a SavedModel of another origin.
        variable_overrides: New values for variables of the SavedModel, by name.

    Attributes:
        signatures: The `SignatureDef`s, by name.
        metadata: The `ModelMetadata`, or None if keras_bert did not write the SavedModel.
        runtime_name: The runtime that runs the transformer layers.
        concurrency: The number of concurrent calls that keep the device busy.
        tokens_per_micro_batch: The token count at which one call is efficient.
    """

    def __init__(
        self,
        directory: str,
        tags: Sequence[str] = ("serve",),
        config: tf.compat.v1.ConfigProto | None = None,
        runtime: str = AUTO_RUNTIME,
        variable_overrides: Mapping[str, float] | None = None,
    ) -> None:
        check_not_forked()
        self.runtime_name, self.concurrency = TENSORFLOW_RUNTIME, 2
        self.tokens_per_micro_batch = packing.TOKENS_PER_MICRO_BATCH
        self._callables: dict[tuple[object, ...], Callable[..., list[np.ndarray]]] = {}
        self._lock = threading.Lock()

        session_config = copy.deepcopy(config or tf.compat.v1.ConfigProto())
        session_config.intra_op_parallelism_threads = (
            session_config.intra_op_parallelism_threads or cpu_info.get_cpu_count()
        )
        loader = compat.create_saved_model_loader(directory)
        meta_graph = loader.get_meta_graph_def_from_tags(list(tags))
        self._runtime = None
        if manifest := read_manifest(directory, meta_graph.graph_def):
            self._runtime = self._create_runtime(directory, manifest, runtime, session_config)
            self._override = RuntimeOverride(meta_graph.graph_def, manifest, self._runtime)
            if self._runtime and self._runtime.owns_weights:
                _remove_layer_variables(meta_graph, manifest)
            process_state.disable_tensor_float_32()
        self._session = tf.compat.v1.Session(graph=tf.Graph(), config=session_config)
        loader.load(self._session, list(tags))
        self._assign_variables(variable_overrides or {})
        if self._runtime:
            self._runtime.load(self._session, self._override.function_names)

        # These are copies, since a part of a message would keep the whole graph in memory.
        self.signatures = {name: copy.deepcopy(x) for name, x in meta_graph.signature_def.items()}
        self.metadata = None
        if "description" in getattr(self.signatures.get("describe"), "outputs", ()):
            outputs = self.run("describe", {"text": np.array([b""], object)})
            self.metadata = ModelMetadata.from_json(outputs["description"][0])

    def run(
        self,
        signature: str,
        inputs: Mapping[str, np.ndarray],
        outputs: Sequence[str] | None = None,
        before_micro_batch: micro_batch_hook.MicroBatchHook | None = None,
    ) -> dict[str, np.ndarray]:
        """Runs one signature.

        Args:
            signature: A key of `signatures`.
            inputs: Its inputs, by name.
            outputs: The names of the outputs to compute. By default, all.
            before_micro_batch: Called on the caller's thread with the token count before each
                micro-batch enters the layer stack. It may block. An exception from it aborts the
                call and is raised unchanged.

        Returns:
            The outputs, by name.
        """
        check_not_forked()
        if signature not in self.signatures:
            raise InputError(f"This export has no signature {signature}: export the model again.")
        definition = self.signatures[signature]
        input_names, output_names = sorted(inputs), sorted(outputs or definition.outputs)
        feeds = tuple(definition.inputs[name].name for name in input_names)
        fetches = tuple(definition.outputs[name].name for name in output_names)
        with micro_batch_hook.install_hook(before_micro_batch):
            results = self._get_callable(feeds, fetches)(*(inputs[name] for name in input_names))
        return dict(zip(output_names, results, strict=True))

    def close(self) -> None:
        """Releases the Session and the runtime."""
        self._callables.clear()
        self._session.close()
        if self._runtime:
            self._runtime.close()

    def _create_runtime(
        self, directory: str, manifest: RuntimeManifest, name: str, config: tf.compat.v1.ConfigProto
    ) -> InferenceRuntime | None:
        """Returns the runtime for `name`, and adapts `config` and this runner's limits to it."""
        # All ops run on the caller's thread, which is fastest for small ops and calls the hook.
        config.inter_op_parallelism_threads = -1
        compat.disable_onednn_fusion(config)
        runtime_class = registry.select_runtime(name, manifest)
        if runtime_class is None:
            if manifest.precision == "int8" and name == AUTO_RUNTIME:
                logger.warning(
                    "No int8 runtime is available for %s: it runs in float32.", directory
                )
            return None
        spec = manifest.runtimes[runtime_class.name]
        artifacts = [layout.read_file(directory, file_name) for file_name in spec.files]
        thread_count = config.intra_op_parallelism_threads
        runtime = runtime_class(manifest, artifacts, thread_count, spec.int8_kernel_names)
        if runtime.owns_weights:
            config.intra_op_parallelism_threads = 1
        self.runtime_name, self.concurrency = runtime.name, runtime.concurrency
        self.tokens_per_micro_batch = runtime.tokens_per_micro_batch
        return runtime

    def _assign_variables(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            with self._session.graph.as_default() as graph:
                try:
                    handle = graph.get_tensor_by_name(f"{name}:0")
                except KeyError:
                    raise InputError(f"`{name}` does not apply to this export.") from None
                constant = tf.constant(value, handle.op.get_attr("dtype"))
                self._session.run(tf.raw_ops.AssignVariableOp(resource=handle, value=constant))

    def _get_callable(
        self, feeds: tuple[str, ...], fetches: tuple[str, ...]
    ) -> Callable[..., list[np.ndarray]]:
        key = feeds, fetches
        if key not in self._callables:
            with self._lock:
                if key not in self._callables:
                    self._callables[key] = compat.make_session_callable(self._session, *key)
        return self._callables[key]


def _remove_layer_variables(
    meta_graph: meta_graph_pb2.MetaGraphDef, manifest: RuntimeManifest
) -> None:
    """Stops the signatures of `meta_graph` from passing on the weights of `manifest`."""
    outputs = (
        x for signature in meta_graph.signature_def.values() for x in signature.outputs.values()
    )
    argument_pruning.remove_arguments(
        meta_graph.graph_def,
        {output.name.partition(":")[0] for output in outputs},
        {
            weight.variable_name
            for layer_range in manifest.layer_ranges
            for weight in layer_range.weights
        },
    )
