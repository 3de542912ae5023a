"""Low-rank adaptation (LoRA; Hu et al., 2021) of a dense kernel."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

_SCALE = 2.0  # alpha / rank, as in the paper's RoBERTa configuration


class LoRAAdapter(keras.layers.Layer):
    """A trainable low-rank update of a kernel that concatenates several projections.

    Args:
        input_size: The kernel's row count.
        projection_size: The column count of each projection.
        is_adapted: For each projection, whether it gets an update.
        rank: The rank of each projection's update.
    """

    def __init__(
        self,
        input_size: int,
        projection_size: int,
        is_adapted: Sequence[bool],
        rank: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.is_adapted = tuple(is_adapted)
        total_rank, limit = rank * sum(is_adapted), input_size**-0.5
        initializer = keras.initializers.RandomUniform(-limit, limit)
        self.kernel_a = self.add_weight((input_size, total_rank), initializer, name="kernel_a")
        self.kernel_b = self.add_weight((total_rank, projection_size), "zeros", name="kernel_b")
        self.built = True

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        """Returns the update of the outputs for `inputs` of shape `[tokens, input_size]`."""
        return tf.matmul(tf.matmul(inputs, self.kernel_a), self._expand_kernel_b())

    def compute_kernel_update(self) -> tf.Tensor:
        """Returns the matrix to add to the kernel in order to merge this adapter into it."""
        return tf.matmul(self.kernel_a, self._expand_kernel_b())

    def _expand_kernel_b(self) -> tf.Tensor:
        """Returns `kernel_b` with each projection's rows moved to that projection's columns."""
        indices = [index for index, is_adapted in enumerate(self.is_adapted) if is_adapted]
        size, last_index = self.kernel_b.shape[1], len(self.is_adapted) - 1
        blocks = tf.split(self.kernel_b * _SCALE, len(indices))
        rows = [
            tf.pad(block, [[0, 0], [index * size, (last_index - index) * size]])
            for index, block in zip(indices, blocks, strict=True)
        ]
        return tf.concat(rows, 0)
