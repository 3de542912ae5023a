"""The losses of an embedder, on the batches of `embedding_data`."""

from __future__ import annotations

import tensorflow as tf

from keras_bert.layers.packing import Batch
from keras_bert.tasks.embedding.tokenization import (
    COSINE_MARGIN_SCALE,
    HAS_DOT_MARGINS,
    IS_PRESENT,
    SHARED_POSITIVE_RANGE,
    SHARED_POSITIVES,
)
from keras_bert.tasks.losses import MASK_VALUE

_COSINE_SCALE = 20.0  # Of the contrastive softmax, as in sentence-transformers.


def compute_loss(batch: Batch, outputs: tf.Tensor) -> tf.Tensor:
    """Returns the loss of each item of `batch`, given the `[sequences, size]` vectors `outputs`.

    It is the squared error of the margins or of the cosine if the targets are those, and
    otherwise a contrastive loss.
    """
    targets = batch["targets"]
    if HAS_DOT_MARGINS not in batch:
        outputs = tf.math.l2_normalize(outputs, -1)
    vectors = tf.reshape(outputs, [tf.size(batch["target_weights"]), -1, outputs.shape[-1]])
    if not targets.dtype.is_floating:
        return _compute_contrastive_loss(batch, vectors)
    scores = tf.reduce_sum(vectors[:, :1] * vectors[:, 1:], -1)
    if len(targets.shape) == 1:
        return tf.square(scores[:, 0] - targets)
    margins = (scores[:, :1] - scores[:, 1:]) * batch.get(COSINE_MARGIN_SCALE, 1.0)
    return _average_over_present(batch, tf.square(margins - targets), first_index=2)


def _compute_contrastive_loss(batch: Batch, vectors: tf.Tensor) -> tf.Tensor:
    """Each query must select its positive among the positives and negatives of all replicas."""
    text_ids, replica = batch["targets"], tf.distribute.get_replica_context()
    gathered = [vectors[:, 1:], text_ids, batch["target_weights"]]
    if replica.num_replicas_in_sync > 1:
        gathered = [replica.all_gather(values, axis=0) for values in gathered]
    candidates, all_ids, weights = gathered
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


def _find_shared_positives(batch: Batch, query_ids: tf.Tensor) -> list[tf.Tensor]:
    """Returns the ids of each query's shared positives, padded with -1, if the data has any."""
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


def compute_distillation_loss(
    batch: Batch, outputs: tf.Tensor, teacher_outputs: tf.Tensor
) -> tf.Tensor:
    """Matches the teacher's vectors or, if their size differs, their pairwise cosines."""
    weights = batch["target_weights"]
    student, teacher = (tf.math.l2_normalize(x, -1) for x in (outputs, teacher_outputs))
    if student.shape[-1] == teacher.shape[-1]:
        errors = 1 - tf.reduce_sum(student * teacher, -1)
    else:
        mask = tf.repeat(weights, student.shape[0] // weights.shape[0]) * batch.get(IS_PRESENT, 1.0)
        cosines = [tf.matmul(x, x, transpose_b=True) for x in (student, teacher)]
        errors = tf.reduce_sum(tf.square(cosines[0] - cosines[1]) * mask, -1)
        errors /= tf.reduce_sum(mask + 1e-9)
    return _average_over_present(batch, tf.reshape(errors, [weights.shape[0], -1]))
