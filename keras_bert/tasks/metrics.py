"""Evaluation helpers that several tasks share."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from keras_bert.inference import prediction
from keras_bert.inference.model_metadata import Record
from keras_bert.utils.progress import track_progress

# A record has a score for every label, so many labels need small calls to bound the memory.
_MAX_SCORES_PER_CALL = 200_000


@dataclasses.dataclass(frozen=True)
class EvaluationResult:
    """The scores of a model on labeled examples.

    Attributes:
        metrics: Values by name, each from 0 to 1 unless it is a correlation, an error or a count.
        main_metric: The name of the metric by which to select a model. Higher is better.
        predictions: For each example, the expected value and the model's record. It may be a
            generator that runs the model again, so that no one holds all the records.
        per_label: Precision, recall, F1 and support, by label.
        confusion_matrix: Counts by expected label, then by predicted label.
        tuned_metrics: The metrics that change once `Task.apply_metrics` has adopted `metrics`.
        never_predicted: The labels that occur in the examples, but in no prediction.
    """

    metrics: dict[str, Any]
    main_metric: str
    predictions: Iterable[dict[str, Any]]
    per_label: dict[str, dict[str, float]] | None = None
    confusion_matrix: dict[str, dict[str, int]] | None = None
    tuned_metrics: dict[str, Any] = dataclasses.field(default_factory=dict)
    never_predicted: Sequence[str] = ()


def stream_records(model: prediction.Model, examples: Sequence[Any]) -> Iterator[Record]:
    """Yields the record of each of `examples`, with a progress bar."""
    size = min(
        _MAX_SCORES_PER_CALL // max(len(model.metadata.labels), 1), prediction.MAX_BATCH_SIZE
    )
    results = prediction.stream_predictions(model, examples, max(size, 1))
    for _, record in track_progress(results, len(examples)):
        yield record


def compute_correlations(expected: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Returns `pearson` and `spearman`. Both are 0 if `expected` or `predicted` is constant."""
    from scipy import stats

    if np.ptp(expected) == 0 or np.ptp(predicted) == 0:
        return {"pearson": 0.0, "spearman": 0.0}
    return {
        "pearson": float(stats.pearsonr(expected, predicted).statistic),
        "spearman": float(stats.spearmanr(expected, predicted).statistic),
    }


def get_label_scores(report: dict[str, Any], labels: Sequence[str]) -> dict[str, dict[str, float]]:
    """Returns the rows for `labels` of a `classification_report` of scikit-learn or seqeval."""
    report_keys = {"precision": "precision", "recall": "recall", "f1": "f1-score"}
    return {
        label: {name: float(report[label][key]) for name, key in report_keys.items()}
        | {"support": int(report[label]["support"])}
        for label in labels
        if label in report
    }


def compute_confusion_matrix(
    expected: Sequence[str], predicted: Sequence[str]
) -> dict[str, dict[str, int]]:
    """Returns counts by `expected` label, then by `predicted` label."""
    labels = sorted({*expected, *predicted})
    matrix = {label: dict.fromkeys(labels, 0) for label in labels}
    for expected_label, predicted_label in zip(expected, predicted, strict=True):
        matrix[expected_label][predicted_label] += 1
    return matrix


def evaluate_classes(
    expected: np.ndarray, predicted: Any, labels: Sequence[str], predictions: Iterable[Record]
) -> EvaluationResult:
    """Scores a classifier.

    Args:
        expected: Class indices `[examples]`, or a sparse indicator matrix `[examples, labels]`.
        predicted: The predictions, in the same form.
        labels: The name of each class.
        predictions: See `EvaluationResult`.
    """
    from sklearn import metrics

    is_multi_label = expected.ndim == 2
    columns = metrics.precision_recall_fscore_support(
        expected, predicted, labels=np.arange(len(labels)), average=None, zero_division=0
    )
    per_label = {
        label: {"precision": float(p), "recall": float(r), "f1": float(f), "support": int(n)}
        for label, p, r, f, n in zip(labels, *columns, strict=True)
    }
    indices = set((predicted.indices if is_multi_label else predicted).tolist())
    never_predicted = [x for i, x in enumerate(labels) if columns[3][i] and i not in indices]
    values = {"accuracy": float(metrics.accuracy_score(expected, predicted))}
    macro_f1 = float(metrics.f1_score(expected, predicted, average="macro", zero_division=0))
    if is_multi_label:
        micro_f1 = float(metrics.f1_score(expected, predicted, average="micro", zero_division=0))
        values |= {"f1": micro_f1, "macro_f1": macro_f1}
        return EvaluationResult(values, "f1", predictions, per_label, None, {}, never_predicted)
    # As in GLUE, `f1` of two classes is that of the second.
    values["f1"] = per_label[labels[1]]["f1"] if len(labels) == 2 else macro_f1
    values["matthews"] = float(metrics.matthews_corrcoef(expected, predicted))
    matrix = compute_confusion_matrix([labels[i] for i in expected], [labels[i] for i in predicted])
    return EvaluationResult(values, "accuracy", predictions, per_label, matrix, {}, never_predicted)
