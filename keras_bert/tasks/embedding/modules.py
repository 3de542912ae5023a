"""The Pooling and Dense modules of sentence-transformers, on packed batches."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert.layers.packing import Batch
from keras_bert.tasks.losses import MASK_VALUE
from keras_bert.utils.errors import InputError


def pool_tokens(
    hidden_states: tf.Tensor, batch: Batch, modes: Sequence[str], skipped: tf.Tensor | None = None
) -> tf.Tensor:
    """Reduces the token vectors of each sequence to one vector for each of `modes`.

    Args:
        hidden_states: float32 `[slots, hidden_size]`.
        batch: The packed batch.
        modes: Pooling modes of sentence-transformers.
        skipped: int32 `[sequences]`, the number of leading tokens to leave out of each sequence.

    Returns:
        float32 `[sequences, len(modes) * hidden_size]`.
    """
    first_indices = batch["cls_indices"]
    sequence_count = tf.size(first_indices)
    sequence_ids = tf.reshape(batch["input_mask"], [-1]) - 1  # Segment ops skip padding's -1.
    positions = tf.reshape(batch["position_ids"], [-1])
    last_positions = tf.math.unsorted_segment_max(positions, sequence_ids, sequence_count)
    last_indices = first_indices + tf.maximum(last_positions, 0)
    if skipped is not None:
        is_skipped = positions < tf.gather(skipped, tf.maximum(sequence_ids, 0))
        sequence_ids = tf.where(is_skipped, -1, sequence_ids)
        first_indices += tf.where(skipped <= last_positions, skipped, 0)

    def sum_tokens(values: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(values, sequence_ids, sequence_count)

    def pool(mode: str) -> tf.Tensor:
        if mode in ("cls", "lasttoken"):
            return tf.gather(hidden_states, first_indices if mode == "cls" else last_indices)
        if mode == "max":
            maxima = tf.math.unsorted_segment_max(hidden_states, sequence_ids, sequence_count)
            return tf.maximum(maxima, MASK_VALUE)
        if mode == "weightedmean":
            weights = tf.cast(tf.expand_dims(positions, 1) + 1, tf.float32)
            return sum_tokens(hidden_states * weights) / tf.maximum(sum_tokens(weights), 1)
        ones = tf.ones_like(tf.expand_dims(positions, 1), tf.float32)
        lengths = tf.maximum(sum_tokens(ones), 1)
        return sum_tokens(hidden_states) / (lengths if mode == "mean" else tf.sqrt(lengths))

    return tf.concat([pool(mode) for mode in modes], 1)


class DenseModule(keras.layers.Layer):
    """A float32 dense layer on pooled vectors, with an optional residual connection.

    Args:
        input_size: The size of the input vectors.
        units: The size of the output vectors.
        activation: A key of `sentence_transformers.ACTIVATION_CLASSES`.
        use_bias: Whether the layer has a bias.
        use_residual: Whether to add the input, which is projected if its size is not `units`.
    """

    def __init__(
        self,
        input_size: int,
        units: int,
        activation: str,
        use_bias: bool,
        use_residual: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(dtype="float32", **kwargs)
        self._activation, self._use_residual = keras.activations.get(activation), use_residual
        limit = 1 / math.sqrt(input_size)
        initializer = keras.initializers.RandomUniform(-limit, limit)
        self.kernel = self.add_weight((input_size, units), initializer, name="kernel")
        self.bias = self.add_weight((units,), "zeros", name="bias") if use_bias else None
        self.residual_kernel = None
        if use_residual and input_size != units:
            shape = (input_size, units)
            self.residual_kernel = self.add_weight(shape, initializer, name="residual_kernel")
        self.built = True

    def call(self, vectors: tf.Tensor) -> tf.Tensor:
        """Maps `vectors` from `[sequences, input_size]` to `[sequences, units]`."""
        outputs = tf.matmul(vectors, self.kernel)
        outputs = self._activation(outputs if self.bias is None else outputs + self.bias)
        if self.residual_kernel is not None:
            return outputs + tf.matmul(vectors, self.residual_kernel)
        return outputs + vectors if self._use_residual else outputs

    def export_arrays(self) -> dict[str, np.ndarray]:
        """Returns the weights with the keys and shapes of the module's `model.safetensors`."""
        return {key: weight.numpy().T for key, weight in self._get_weights_by_key().items()}

    def import_arrays(self, arrays: Mapping[str, np.ndarray], location: str) -> None:
        """Assigns the output of `export_arrays`. Errors name the file as `location`."""
        for key, weight in self._get_weights_by_key().items():
            expected = list(weight.shape)[::-1]
            if key not in arrays:
                raise InputError(f"{location} lacks {key}. Pickled weights are never loaded.")
            if list(arrays[key].shape) != expected:
                raise InputError(
                    f"{location}: {key} has shape {list(arrays[key].shape)}, but `pooling` and "
                    f"the module's config imply {expected}."
                )
            weight.assign(arrays[key].T.astype(np.float32))

    def _get_weights_by_key(self) -> dict[str, keras.Variable]:
        weights = {
            "linear.weight": self.kernel,
            "linear.bias": self.bias,
            "residual.weight": self.residual_kernel,
        }
        return {key: weight for key, weight in weights.items() if weight is not None}
