"""Targets, metrics and `tf.Example` signatures for tasks whose records have `scores` by label."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert.data import labels as label_parsing
from keras_bert.data.examples import TextExample
from keras_bert.data.labels import MULTI_LABEL, REGRESSION
from keras_bert.inference.graph import InferenceGraph, Signature, Tensors
from keras_bert.inference.model_metadata import Arrays, ModelMetadata, Record, encode_utf8
from keras_bert.inference.prediction import Model
from keras_bert.tasks import metrics
from keras_bert.tasks.text_inputs import create_text_tensor
from keras_bert.utils.errors import InputError


def create_inputs(examples: Sequence[TextExample]) -> Tensors:
    """Returns the inputs of a classifier's `preprocess` for `examples`."""
    return {
        "text": create_text_tensor([example.text for example in examples]),
        "text_pair": create_text_tensor([example.pair or "" for example in examples]),
        "is_pair": tf.constant([example.pair is not None for example in examples]),
    }


def encode_targets(metadata: ModelMetadata, examples: Sequence[TextExample]) -> Any:
    """Validates the labels of `examples` against a model, and returns the targets of its loss.

    Returns:
        float32 `[examples, 1]` for a model with one output, a sparse `[examples, labels]` matrix
        for several labels, and otherwise int32 class indices `[examples]`.
    """
    problem_type = metadata.settings["problem_type"]
    if len(metadata.labels) == 1:
        return label_parsing.parse_numeric_labels(examples).astype(np.float32)[:, None]
    if problem_type == REGRESSION:
        raise InputError(
            f"This regression model has {len(metadata.labels)} outputs, but a labeled file has "
            "one number for each example: only `predict` and `infer` support it."
        )
    return label_parsing.LabelEncoder(problem_type, metadata.labels).encode_examples(examples)


def check_probabilities(examples: Sequence[TextExample], targets: Any) -> None:
    """Raises `InputError` if one of the `[examples, 1]` targets of a sigmoid is outside 0 to 1."""
    for index in np.flatnonzero((targets < 0) | (targets > 1))[:1]:
        raise InputError(
            f"{examples[index].location}: the label {examples[index].label} is outside 0 to 1; "
            "for such scores, set `problem_type=regression`."
        )


def predict_first_logit(model: Model, examples: Sequence[TextExample]) -> np.ndarray:
    """Returns the first of the `logits` that `model` gives for each example."""
    return np.array([record["logits"][0] for record in metrics.stream_records(model, examples)])


def fit_linear_correction(predicted: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    """Returns the least-squares slope and intercept, or (1, 0) if `predicted` beats the mean."""
    if np.mean(np.square(predicted - targets)) <= targets.var():
        return 1.0, 0.0
    centered = predicted - predicted.mean()
    slope = float(centered @ (targets - targets.mean()) / (centered @ centered or 1.0))
    return slope, float(targets.mean() - slope * predicted.mean())


def evaluate_classifier(model: Model, examples: Sequence[TextExample]) -> metrics.EvaluationResult:
    """Scores a classifier's or a regression's records. Memory does not grow with rows x labels."""
    from scipy import sparse

    metadata = model.metadata
    labels, problem_type = metadata.labels, metadata.settings["problem_type"]
    expected, records = encode_targets(metadata, examples), metrics.stream_records(model, examples)
    predictions = _generate_predictions(model, examples)
    if len(labels) == 1:
        logits, scores = np.array([(r["logits"][0], r["scores"][labels[0]]) for r in records]).T
        expected = expected[:, 0]
        if problem_type == REGRESSION or not np.isin(expected, (0, 1)).all():
            values = metrics.compute_correlations(expected, scores)
            values["mean_squared_error"] = float(np.square(expected - scores).mean())
            return metrics.EvaluationResult(values, "spearman", predictions)
        # One sigmoid chooses between two classes.
        labels, expected, predicted = ["0", "1"], expected.astype(int), (logits > 0).astype(int)
    elif problem_type == MULTI_LABEL:
        rows = [np.flatnonzero(np.array(record["logits"]) > 0) for record in records]
        indices, offsets = np.concatenate(rows), np.cumsum([0, *map(len, rows)])
        predicted = sparse.csr_array((np.ones(len(indices)), indices, offsets), expected.shape)
    else:
        predicted = np.array([np.argmax(record["logits"]) for record in records])
    return metrics.evaluate_classes(expected, predicted, labels, predictions)


def _generate_predictions(model: Model, examples: Sequence[TextExample]) -> Iterator[Record]:
    for example, record in zip(examples, metrics.stream_records(model, examples), strict=True):
        pair = {} if example.pair is None else {"text_pair": example.pair}
        source = {"line": example.line, "text": example.text, **pair}
        yield source | {"expected": example.label, **record}


def create_example_signatures(graph: InferenceGraph, labels: list[str]) -> dict[str, Signature]:
    """Returns TF Serving's Classify and Regress, on `tf.Example`s with `text` and `text_pair`."""

    def compute_scores(examples: tf.Tensor) -> tf.Tensor:
        features = {
            "text": tf.io.FixedLenFeature([], tf.string),
            "text_pair": tf.io.RaggedFeature(tf.string),
        }
        inputs = tf.io.parse_example(examples, features)
        inputs["is_pair"] = inputs["text_pair"].row_lengths() > 0
        inputs["text_pair"] = tf.strings.reduce_join(inputs["text_pair"], axis=1, separator=" ")
        return graph.predict(inputs)["scores"]

    def classify(inputs: tf.Tensor) -> Tensors:
        classes = tf.tile([labels], [tf.size(inputs), 1])
        return {"classes": classes, "scores": compute_scores(inputs)}

    def regress(inputs: tf.Tensor) -> Tensors:
        return {"outputs": compute_scores(inputs)}

    inputs = ([tf.TensorSpec([None], tf.string, "inputs")], _serialize_examples)
    signatures = {
        "classification": Signature(classify, *inputs, tf.saved_model.CLASSIFY_METHOD_NAME)
    }
    if len(labels) == 1:
        signatures["regression"] = Signature(regress, *inputs, tf.saved_model.REGRESS_METHOD_NAME)
    return signatures


def _serialize_examples(texts: Sequence[str]) -> Arrays:
    examples = [tf.train.Example() for _ in texts]
    for example, text in zip(examples, texts, strict=True):
        example.features.feature["text"].bytes_list.value.append(encode_utf8(text))
    return {"inputs": np.array([example.SerializeToString() for example in examples], object)}
