"""The metrics of a model whose records have `scores` by label."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from keras_bert.data.examples import TextExample
from keras_bert.data.labels import MULTI_LABEL, REGRESSION
from keras_bert.inference.model_metadata import Record
from keras_bert.inference.prediction import Model
from keras_bert.tasks import metrics
from keras_bert.tasks.classification.class_targets import encode_targets


def evaluate_classifier(model: Model, examples: Sequence[TextExample]) -> metrics.EvaluationResult:
    """Scores the records of `model` for `examples`. Memory does not grow with rows x labels."""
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
