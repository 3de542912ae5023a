"""Linear classifiers on the outputs of intermediate layers, for early exit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert.utils import segment_ops

PARAMETER_NAMES = ("kernels", "biases", "scales")
_DIGEST_KEY = "model_digest"


def pool_features(hidden_states: tf.Tensor, lengths: tf.Tensor, type_ids: tf.Tensor) -> tf.Tensor:
    """Returns the input of an exit head for each sequence.

    Args:
        hidden_states: `[tokens, hidden_size]`, with the sequences in order and no padding.
        lengths: `int32[sequences]`.
        type_ids: `int32[tokens]`, the token types.

    Returns:
        float32 `[sequences, 2 * hidden_size]`: the `[CLS]` vector, and the mean of the tokens of
        type 0. For a reranker, those are the query's.
    """
    hidden_states, sequence_count = tf.cast(hidden_states, tf.float32), tf.size(lengths)
    sequence_ids, _ = segment_ops.compute_segment_ids_and_positions(lengths)
    sequence_ids = tf.where(type_ids == 0, sequence_ids, -1)  # Segment ops skip -1.
    sums = tf.math.unsorted_segment_sum(hidden_states, sequence_ids, sequence_count)
    counts = tf.cast(segment_ops.count_per_segment(sequence_ids, sequence_count), tf.float32)
    cls_vectors = tf.gather(hidden_states, segment_ops.compute_offsets(lengths))
    return tf.concat([cls_vectors, sums / counts[:, None]], axis=1)


def is_head_only_digest(digest: str) -> bool:
    """Returns whether `digest` is release 0.2.0's: the layer count and the head kernel's digest."""
    return "-" in digest


class ExitHeads(keras.layers.Layer):
    """A linear head for each transformer layer except the last, or none until `assign` is called.

    The heads derive from the model's weights and are not among them, so models with and without
    heads exchange weights. A weights file has the heads if they matched the model that wrote it.

    Args:
        has_digest: Returns whether the model's current weights have the given digest.

    Attributes:
        parameters: The variables by name: `kernels`, `[exits, feature_size, units]`; `biases`,
            `[exits, units]`; and `scales`, `[exits]`, which discount each head's typical error.
        model_digest: Identifies the weights whose logits the heads were fitted to.
        threshold: The uncertainty below which a sequence exits.
    """

    def __init__(self, has_digest: Callable[[str], bool]) -> None:
        super().__init__(dtype="float32", name="exit_heads")
        self._has_digest = has_digest
        self.parameters: dict[str, tf.Variable] = {}
        self.model_digest: str | None = None
        self.threshold = 0.0
        self.built = True

    def assign(self, arrays: Sequence[Any], model_digest: str, threshold: float = 0.0) -> None:
        """Replaces the heads. Graphs that were traced with the previous ones use the new ones.

        Args:
            arrays: The values of `parameters`, in the order of `PARAMETER_NAMES`.
            model_digest, threshold: The values of those attributes.
        """
        values = dict(zip(PARAMETER_NAMES, map(np.float32, arrays), strict=True))
        if not self.parameters:
            self.parameters = {k: tf.Variable(v, False, name=k) for k, v in values.items()}
            # An export's loader finds this variable by name, to override it.
            self.threshold_variable = tf.Variable(0.0, False, name="exit_threshold")
        for name, value in values.items():
            self.parameters[name].assign(value)
        self.model_digest = model_digest
        self.set_threshold(threshold)

    def set_threshold(self, threshold: float) -> None:
        """Sets `threshold`, and the variable from which graphs read it."""
        self.threshold = threshold
        self.threshold_variable.assign(threshold)

    def matches_model(self) -> bool:
        """Returns whether there are heads, and the model has the weights they were fitted to."""
        return self.model_digest is not None and self._has_digest(self.model_digest)

    def compute_logits(self, features: tf.Tensor, exit_index: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Applies the head `exit_index` to float32 `features`, `[sequences, feature_size]`.

        Returns:
            Two tensors of shape `[sequences, units]`: the estimate of the model's logits, and that
            estimate scaled down by the head's typical error, for measuring confidence.
        """
        kernel, bias, scale = (self.parameters[name][exit_index] for name in PARAMETER_NAMES)
        logits = tf.matmul(features, kernel) + bias
        return logits, logits * scale

    def save_own_variables(self, store: Any) -> None:
        if self.matches_model():
            for index, name in enumerate(PARAMETER_NAMES):
                store[str(index)] = self.parameters[name].numpy()
            store[_DIGEST_KEY] = np.frombuffer(str(self.model_digest).encode(), np.uint8)
            store["exit_threshold"] = np.array(self.threshold)

    def load_own_variables(self, store: Any) -> None:
        stored = {key: np.array(store[key]) for key in store.keys()}  # noqa: SIM118
        arrays = [stored.get(str(index)) for index in range(len(PARAMETER_NAMES))]
        if _DIGEST_KEY in stored:
            self.assign(
                arrays, stored[_DIGEST_KEY].tobytes().decode(), float(stored["exit_threshold"])
            )
        elif stored and self.model_digest and is_head_only_digest(self.model_digest):
            # A `.keras` file of release 0.2.0 has the digest and the threshold in its config.
            self.assign(arrays, self.model_digest, self.threshold)
