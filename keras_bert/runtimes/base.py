"""The interface of a runtime."""

from __future__ import annotations

import abc
from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar

import tensorflow as tf

from keras_bert.runtimes.encoder_graph import LayerRange
from keras_bert.runtimes.manifest import LayerFunction, RuntimeManifest


class ConversionError(Exception):
    """A runtime cannot represent a layer range, or its converter is unavailable."""


class InferenceRuntime(abc.ABC):
    """One way to run the layer functions of an export.

    At export, `convert` makes an artifact for each layer range. At load, the ops of `run` replace
    the body of each layer function, the SavedModel is restored, and `load` reads its variables.

    Args:
        manifest: The export's manifest.
        artifacts: The result of `convert` for each of `manifest.layer_ranges`.
        thread_count: The number of CPU threads to use.
        int8_kernel_names: The variables to quantize.

    Attributes:
        name: The value of the `runtime` parameter that selects it.
        file_extension: The suffix of its artifacts.
        precisions: The precisions that it computes in.
        runs_in_graph: Whether its ops use the threads and variables of the SavedModel's Session.
        tokens_per_micro_batch: The token count at which one call of `run` is efficient.
        concurrency: The number of concurrent calls that keep the device busy.
    """

    name: ClassVar[str]
    file_extension: ClassVar[str]
    precisions: ClassVar[tuple[str, ...]]
    runs_in_graph: ClassVar[bool] = False
    tokens_per_micro_batch: int
    concurrency: int = 2

    def __init__(
        self,
        manifest: RuntimeManifest,
        artifacts: Sequence[bytes],
        thread_count: int,
        int8_kernel_names: Collection[str] = (),
    ) -> None:
        self.manifest, self.artifacts = manifest, artifacts
        self.thread_count, self.int8_kernel_names = thread_count, frozenset(int8_kernel_names)

    @property
    def owns_weights(self) -> bool:
        """Whether no op of the graph reads the layers' variables once the runtime has loaded."""
        return not self.runs_in_graph and not any(f.fallback_name for f in self.manifest.functions)

    @classmethod
    def is_supported(cls) -> bool:
        """Returns whether this process can run it."""
        return True

    @classmethod
    @abc.abstractmethod
    def convert(cls, layer_range: LayerRange) -> bytes:
        """Returns the artifact for `layer_range`, which holds none of its kernels.

        Raises:
            ConversionError: If it cannot be made.
        """

    @abc.abstractmethod
    def run(
        self,
        function: LayerFunction,
        hidden_states: tf.Tensor,
        lengths: tf.Tensor,
        variable_handles: Mapping[str, tf.Tensor],
    ) -> tf.Tensor:
        """Adds the ops that compute `function` to the current graph.

        They first call `micro_batch_hook.call_hook`, and may run on several threads at once.

        Args:
            function: One of `manifest.functions`.
            hidden_states: float32 `[tokens, hidden_size]`, the sequences end to end.
            lengths: int32 `[sequences]`.
            variable_handles: The resources of `function.variable_names`.

        Returns:
            float32 `[tokens, hidden_size]`, or `[sequences, hidden_size]` if `function.cls_only`.
        """

    @abc.abstractmethod
    def load(self, session: tf.compat.v1.Session, function_names: Mapping[str, str]) -> None:
        """Prepares to run, once the variables have been restored.

        Args:
            session: The SavedModel's Session.
            function_names: For each `LayerFunction.name`, its full name in the graph's library.
        """

    def close(self) -> None:  # noqa: B027
        """Releases memory and threads."""
