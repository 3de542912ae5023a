"""The losses and metrics of an embedder, for related pairs, triplets and scored pairs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_bert.data import labels as label_parsing
from keras_bert.data.examples import TextExample
from keras_bert.data.prediction import Model
from keras_bert.layers.packing import Batch
from keras_bert.tasks import metrics
from keras_bert.tasks.losses import MASK_VALUE
from keras_bert.utils.errors import InputError

_COSINE_SCALE = 20.0  # Of the contrastive softmax, as in sentence-transformers.
_QUERY_BATCH_SIZE = 1024


def get_texts(example: TextExample) -> list[str]:
    """Returns the anchor, the positive and the negative of `example`, as far as it has them."""
    return [text for text in (example.text, example.pair, example.negative) if text is not None]


def check_scores(scores: np.ndarray, location: str, remedy: str) -> None:
    """Raises `InputError` if `scores` may be the class indices of an NLI data set.

    There, the highest index often means a contradiction, which as a score would mean identical.
    """
    values = np.unique(scores)
    # SNLI marks a pair without a label with -1.
    has_class_range = len(values) == 3 or (set(values) <= {-1, 0, 1, 2} and 2 in values)
    if has_class_range and (values == values.round()).all():
        raise InputError(
            f"{location} has only the labels {', '.join(f'{value:g}' for value in values)}: are "
            f"these similarity scores, where higher is more similar? If so, {remedy}. If they are "
            "classes, such as entailment and contradiction, train a classifier, or give triplets."
        )


def compute_targets(examples: Sequence[TextExample]) -> np.ndarray:
    """Returns the float32 scores of `examples`, scaled to the range from 0 to 1."""
    scores = label_parsing.parse_numeric_labels(examples).astype(np.float32)
    if np.ptp(scores) == 0:
        raise InputError(f"{examples[0].path}: every pair has the same score; drop the column.")
    if label_parsing.are_labels_fractions(examples):
        return scores
    return (scores - scores.min()) / np.ptp(scores)


def compute_loss(batch: Batch, outputs: tf.Tensor) -> tf.Tensor:
    """Returns the squared error of the cosine for scored pairs, else a contrastive loss."""
    targets, size = batch["targets"], tf.size(batch["target_weights"])
    vectors = tf.reshape(tf.math.l2_normalize(outputs, -1), [size, -1, outputs.shape[-1]])
    cosines = tf.reduce_sum(vectors[:, 0] * vectors[:, 1], -1)
    if targets.dtype.is_floating:
        return tf.square(cosines - targets)

    # Each anchor must select its positive among the positives and negatives of all replicas.
    replica = tf.distribute.get_replica_context()
    gathered = [vectors[:, 1:], targets, batch["target_weights"]]
    if replica.num_replicas_in_sync > 1:
        gathered = [replica.all_gather(values, axis=0) for values in gathered]
    candidates, candidate_ids, candidate_weights = gathered
    logits = tf.einsum("id,jcd->ijc", vectors[:, 0], candidates) * _COSINE_SCALE
    anchor_ids, positive_ids = targets[:, 0, None, None], targets[:, 1, None, None]
    is_positive = tf.range(targets.shape[1] - 1) == 0
    is_related = (
        (candidate_ids[:, 1:] == anchor_ids)
        | (candidate_ids[:, 1:] == positive_ids)
        | (is_positive & (candidate_ids[:, :1] == anchor_ids))
    )
    logits = tf.where(is_related | (candidate_weights[:, None] == 0), MASK_VALUE, logits)
    positive_logits = cosines * _COSINE_SCALE
    logits = tf.concat([positive_logits[:, None], tf.reshape(logits, [size, -1])], 1)
    return tf.reduce_logsumexp(logits, 1) - positive_logits


def compute_distillation_loss(
    batch: Batch, outputs: tf.Tensor, teacher_outputs: tf.Tensor
) -> tf.Tensor:
    """Matches the teacher's vectors or, if their size differs, their pairwise cosines."""
    weights = batch["target_weights"]
    student, teacher = (tf.math.l2_normalize(x, -1) for x in (outputs, teacher_outputs))
    if student.shape[-1] == teacher.shape[-1]:
        errors = 1 - tf.reduce_sum(student * teacher, -1)
    else:
        mask = tf.repeat(weights, student.shape[0] // weights.shape[0])
        cosines = [tf.matmul(x, x, transpose_b=True) for x in (student, teacher)]
        errors = tf.reduce_sum(tf.square(cosines[0] - cosines[1]) * mask, -1)
        errors /= tf.reduce_sum(mask + 1e-9)
    return tf.reduce_mean(tf.reshape(errors, [weights.shape[0], -1]), 1)


def evaluate_examples(model: Model, examples: Sequence[TextExample]) -> metrics.EvaluationResult:
    """Correlates cosines with scores. Without scores, each text must retrieve its pair."""
    scores = None if examples[0].label is None else label_parsing.parse_numeric_labels(examples)
    texts = list(dict.fromkeys(text for example in examples for text in get_texts(example)))
    records = metrics.stream_records(model, [TextExample(text) for text in texts])
    vectors = np.array([np.array(record["embedding"]) for record in records])
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    text_ids = {text: index for index, text in enumerate(texts)}
    ids = np.array([[text_ids[text] for text in get_texts(example)] for example in examples])
    cosines = (vectors[ids[:, 0]] * vectors[ids[:, 1]]).sum(axis=1)
    predictions = [
        {"line": e.line, "text": e.text, "text_pair": e.pair, "expected": e.label, "cosine": c}
        for e, c in zip(examples, cosines.tolist(), strict=True)
    ]
    if scores is not None:
        values = metrics.compute_correlations(scores, cosines)
        return metrics.EvaluationResult(values, "spearman", predictions)

    candidates, ranks = np.unique(ids[:, 1:]), np.empty(len(ids))
    for start in range(0, len(ids), _QUERY_BATCH_SIZE):
        rows = slice(start, start + _QUERY_BATCH_SIZE)
        is_ahead = vectors[ids[rows, 0]] @ vectors[candidates].T >= cosines[rows, None]
        is_ahead &= (candidates != ids[rows, :1]) & (candidates != ids[rows, 1:2])
        ranks[rows] = is_ahead.sum(axis=1) + 1
    values = {"accuracy": float(np.mean(ranks == 1)), "mrr": float(np.mean(1 / ranks))}
    return metrics.EvaluationResult(values, "mrr", predictions)
