"""Linear classifiers on the outputs of intermediate layers, for early exit."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from keras_bert.utils import segment_ops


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


class ExitHeads(keras.layers.Layer):
    """A frozen linear head for each transformer layer except the last.

    Args:
        exit_count: The number of heads.
        feature_size: The width of the result of `pool_features`.
        units: The number of logits.
        model_digest: Identifies the classifier whose logits the heads were fitted to.

    Call arguments:
        features: float32 `[sequences, feature_size]`.
        exit_index: The index of the layer that produced `features`.

    Returns:
        Two float32 tensors of shape `[sequences, units]`: the estimate of the classifier's logits,
        and that estimate scaled down by the head's typical error, for measuring confidence.
    """

    def __init__(self, exit_count: int, feature_size: int, units: int, model_digest: str) -> None:
        super().__init__(dtype="float32", name="exit_heads", trainable=False)
        self.exit_count, self.model_digest = exit_count, model_digest
        self.kernels = self.add_weight((exit_count, feature_size, units), "zeros", name="kernels")
        self.biases = self.add_weight((exit_count, units), "zeros", name="biases")
        self.scales = self.add_weight((exit_count,), "ones", name="scales")
        self.built = True

    def call(self, features: tf.Tensor, *, exit_index: int) -> tuple[tf.Tensor, tf.Tensor]:
        logits = tf.matmul(features, self.kernels[exit_index]) + self.biases[exit_index]
        return logits, logits * self.scales[exit_index]

    def get_config(self) -> dict[str, Any]:
        names = ("exit_count", "feature_size", "units")
        return dict(zip(names, self.kernels.shape, strict=True), model_digest=self.model_digest)
