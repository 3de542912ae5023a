"""Conversions between the flat tokens of dense layers and the rows of attention."""

import functools

import tensorflow as tf

from keras_bert.layers.attention_mask import compute_mask_bias
from keras_bert.utils import segment_ops


class PaddedLayout:
    """Treats every column of every row as a token, so shapes stay static for XLA and TPUs.

    Args:
        input_mask: `int32[rows, length]`. Padding is 0, and the tokens of one text are equal.
        dtype: The dtype of attention scores.
    """

    def __init__(self, input_mask: tf.Tensor, dtype: str) -> None:
        self.row_count, self.row_length = (
            tf.shape(input_mask)[axis] if size is None else size
            for axis, size in enumerate(input_mask.shape)
        )
        self.input_mask, self.dtype = input_mask, dtype

    @functools.cached_property
    def attention_bias(self) -> tf.Tensor:
        """The `[rows, 1, length, length]` bias that keeps attention within each text."""
        sequence_ids = self.input_mask[:, None]
        return compute_mask_bias(sequence_ids[..., None], sequence_ids[:, :, None], self.dtype)

    def flatten(self, values: tf.Tensor) -> tf.Tensor:
        """Maps `values` from `[rows, length]` to `[tokens]`."""
        return tf.reshape(values, [-1])

    def unflatten(self, values: tf.Tensor) -> tf.Tensor:
        """Maps `values` from `[tokens, size]` to `[rows, length, size]`."""
        return tf.reshape(values, [self.row_count, self.row_length, values.shape[1]])

    def get_token_indices(self, flat_indices: tf.Tensor) -> tf.Tensor:
        """Maps `flat_indices`, each `row * length + column`, to indices into `[tokens]`."""
        return flat_indices

    def split_heads(self, values: tf.Tensor, head_count: int) -> list[tf.Tensor]:
        """Splits `values`, `[tokens, 3 * head_count * head_size]`, into queries, keys and values.

        Each has the shape `[rows, head_count, length, head_size]`.
        """
        head_size = values.shape[1] // (3 * head_count)
        shape = [self.row_count, self.row_length, 3 * head_count, head_size]
        return tf.split(tf.transpose(tf.reshape(values, shape), [0, 2, 1, 3]), 3, axis=1)

    def merge_heads(self, values: tf.Tensor) -> tf.Tensor:
        """Maps `values`, `[rows, heads, length, head_size]`, to `[tokens, heads * head_size]`."""
        size = values.shape[1] * values.shape[3]
        return tf.reshape(tf.transpose(values, [0, 2, 1, 3]), [-1, size])


class UnpaddedLayout(PaddedLayout):
    """Leaves padding out of the flat tokens, and gathers where `PaddedLayout` transposes."""

    def __init__(self, input_mask: tf.Tensor, dtype: str) -> None:
        super().__init__(input_mask, dtype)
        is_token = tf.reshape(input_mask != 0, [-1])
        self._flat_indices = segment_ops.find_true_indices(is_token)
        # Padding repeats the preceding token, which has no effect because it is masked.
        token_indices = tf.maximum(tf.cumsum(tf.cast(is_token, tf.int32)) - 1, 0)
        self._token_indices = tf.reshape(token_indices, [self.row_count, self.row_length])
        self._get_head_indices = functools.cache(self._compute_head_indices)

    def flatten(self, values: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.reshape(values, [-1]), self._flat_indices)

    def unflatten(self, values: tf.Tensor) -> tf.Tensor:
        return tf.gather(values, self._token_indices)

    def get_token_indices(self, flat_indices: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.reshape(self._token_indices, [-1]), flat_indices)

    def split_heads(self, values: tf.Tensor, head_count: int) -> list[tf.Tensor]:
        heads = tf.reshape(values, [-1, values.shape[1] // (3 * head_count)])
        return tf.unstack(tf.gather(heads, self._get_head_indices(head_count)[0]), 3)

    def merge_heads(self, values: tf.Tensor) -> tf.Tensor:
        _, head_count, _, head_size = values.shape
        indices = self._get_head_indices(head_count)[1]
        merged = tf.gather(tf.reshape(values, [-1, head_size]), indices)
        return tf.reshape(merged, [-1, head_count * head_size])

    def _compute_head_indices(self, head_count: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the indices that `split_heads` and `merge_heads` gather for `head_count`."""
        head_offsets = tf.reshape(tf.range(3 * head_count), [3, 1, head_count, 1])
        split_indices = self._token_indices[:, None, :] * (3 * head_count) + head_offsets
        rows = self._flat_indices[:, None] // self.row_length
        columns = self._flat_indices[:, None] % self.row_length
        merge_indices = (rows * head_count + tf.range(head_count)) * self.row_length + columns
        return split_indices, merge_indices


class SingleRowLayout(PaddedLayout):
    """One row of any length, for inference runtimes. Its graph has no `Shape` op.

    Args:
        attention_bias: `[1, 1, length, length]`, in the dtype of attention scores.
    """

    def __init__(self, attention_bias: tf.Tensor) -> None:
        self.row_count, self.row_length, self.attention_bias = 1, -1, attention_bias
