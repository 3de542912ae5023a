"""The losses of an embedder, on the batches of `tokenization`."""

from __future__ import annotations

import tensorflow as tf

from keras_bert.data.packed_dataset import TokenizedDataset
from keras_bert.layers.packing import Batch
from keras_bert.tasks.embedding.tokenization import (
    COSINE_MARGIN_SCALE,
    HAS_DOT_MARGINS,
    IS_PRESENT,
    SHARED_POSITIVE_RANGE,
    SHARED_POSITIVES,
)
from keras_bert.tasks.losses import MASK_VALUE, Loss

_COSINE_SCALE = 20.0  # Of the contrastive softmax, as in sentence-transformers.


class EmbeddingLoss(Loss):
    """Matches a teacher's vectors or, if their size differs, their pairwise cosines.

    Args:
        truncate_dim: The number of leading dimensions to train, or None for all.
        distills_whole_batch: Whether the pairwise cosines include the other replicas' texts.
    """

    def __init__(self, truncate_dim: int | None, distills_whole_batch: bool = False) -> None:
        self._truncate_dim, self.distills_whole_batch = truncate_dim, distills_whole_batch

    def compute_distillation(
        self, batch: Batch, outputs: tf.Tensor, teacher_outputs: tf.Tensor
    ) -> tf.Tensor:
        weights = batch["target_weights"]
        student, teacher = (
            tf.math.l2_normalize(x[:, : self._truncate_dim], -1) for x in (outputs, teacher_outputs)
        )
        if student.shape[-1] == teacher.shape[-1]:
            errors = 1 - tf.reduce_sum(student * teacher, -1)
        else:
            mask = tf.repeat(weights, student.shape[0] // weights.shape[0])
            columns = [student, teacher, mask * batch.get(IS_PRESENT, 1.0)]
            *others, mask = _gather_replicas(columns) if self.distills_whole_batch else columns
            cosines = tf.matmul(student, others[0], transpose_b=True)
            cosines -= tf.matmul(teacher, others[1], transpose_b=True)
            errors = tf.reduce_sum(tf.square(cosines) * mask, -1) / tf.reduce_sum(mask + 1e-9)
        return _average_over_present(batch, tf.reshape(errors, [weights.shape[0], -1]))

    def _group_by_item(self, batch: Batch, outputs: tf.Tensor) -> tf.Tensor:
        """Returns `outputs` as `[items, texts, size]`, for the dot products of the loss."""
        outputs = outputs[:, : self._truncate_dim]
        if HAS_DOT_MARGINS not in batch:
            outputs = tf.math.l2_normalize(outputs, -1)
        return tf.reshape(outputs, [tf.size(batch["target_weights"]), -1, outputs.shape[-1]])


class CosineLoss(EmbeddingLoss):
    """The squared error of each pair's cosine."""

    def compute(self, batch: Batch, outputs: tf.Tensor, step: tf.Tensor | None) -> tf.Tensor:
        vectors = self._group_by_item(batch, outputs)
        return tf.square(tf.reduce_sum(vectors[:, 0] * vectors[:, 1], -1) - batch["targets"])


class MarginLoss(EmbeddingLoss):
    """The squared error of the margin between the positive and each negative."""

    def compute(self, batch: Batch, outputs: tf.Tensor, step: tf.Tensor | None) -> tf.Tensor:
        vectors = self._group_by_item(batch, outputs)
        scores = tf.reduce_sum(vectors[:, :1] * vectors[:, 1:], -1)
        margins = (scores[:, :1] - scores[:, 1:]) * batch.get(COSINE_MARGIN_SCALE, 1.0)
        return _average_over_present(batch, tf.square(margins - batch["targets"]), first_index=2)


class ContrastiveLoss(EmbeddingLoss):
    """Each query must select its positive among the positives and negatives of all replicas."""

    needs_whole_batch = True

    def compute(self, batch: Batch, outputs: tf.Tensor, step: tf.Tensor | None) -> tf.Tensor:
        text_ids, vectors = batch["targets"], self._group_by_item(batch, outputs)
        columns = [vectors[:, 1:], text_ids, batch["target_weights"]]
        candidates, all_ids, weights = _gather_replicas(columns)
        logits = tf.einsum("id,jcd->ijc", vectors[:, 0], candidates) * _COSINE_SCALE

        candidate_ids, query_ids = all_ids[:, 1:], text_ids[:, :1]
        # A positive that occurs with only one query is recognized by that query.
        is_positive = tf.range(text_ids.shape[1] - 1) == 0
        is_excluded = is_positive & (all_ids[:, :1] == query_ids[:, None])
        related_ids = tf.concat([text_ids[:, :2], *_find_shared_positives(batch, query_ids)], 1)
        is_excluded |= tf.reduce_any(candidate_ids[..., None] == related_ids[:, None, None], -1)
        is_excluded |= (candidate_ids < 0) | (weights[:, None] == 0)

        logits = tf.reshape(tf.where(is_excluded, MASK_VALUE, logits), [tf.shape(vectors)[0], -1])
        positive_logits = tf.reduce_sum(vectors[:, 0] * vectors[:, 1], -1) * _COSINE_SCALE
        logits = tf.concat([positive_logits[:, None], logits], 1)
        return tf.reduce_logsumexp(logits, 1) - positive_logits


def select_loss_class(dataset: TokenizedDataset) -> type[EmbeddingLoss]:
    """Returns the loss for the targets of `dataset`: scores, margins or the ids of texts."""
    if dataset.targets.dtype.kind != "f":
        return ContrastiveLoss
    return CosineLoss if dataset.targets.ndim == 1 else MarginLoss


def _gather_replicas(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    replica = tf.distribute.get_replica_context()
    if replica.num_replicas_in_sync == 1:
        return tensors
    return [replica.all_gather(tensor, axis=0) for tensor in tensors]


def _find_shared_positives(batch: Batch, query_ids: tf.Tensor) -> list[tf.Tensor]:
    """Returns the shared positives of `query_ids`, padded with -1, if `batch` has any."""
    if SHARED_POSITIVES not in batch:
        return []
    pairs = batch[SHARED_POSITIVES]
    starts = tf.reduce_sum(tf.cast(pairs[:, 0] < query_ids, tf.int32), 1, keepdims=True)
    indices = tf.minimum(starts + batch[SHARED_POSITIVE_RANGE], tf.shape(pairs)[0] - 1)
    rows = tf.gather(pairs, indices)
    return [tf.where(rows[..., 0] == query_ids, rows[..., 1], -1)]


def _average_over_present(batch: Batch, values: tf.Tensor, first_index: int = 0) -> tf.Tensor:
    """Averages `values`, which have a column for each item's sequences from `first_index` on."""
    if IS_PRESENT not in batch:
        return tf.reduce_mean(values, 1)
    mask = tf.reshape(batch[IS_PRESENT], [tf.shape(values)[0], -1])[:, first_index:]
    return tf.reduce_sum(tf.where(mask > 0, values, 0.0), 1) / tf.reduce_sum(mask, 1)
