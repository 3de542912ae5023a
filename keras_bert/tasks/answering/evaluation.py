"""The metrics of an answerer, and the threshold that maximizes them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from keras_bert.data.examples import Question, TextExample
from keras_bert.inference.prediction import Model
from keras_bert.tasks import metrics
from keras_bert.tasks.answering.answer_metrics import compute_answer_scores


def evaluate_examples(
    model: Model, examples: Sequence[Question], language: str | None = None
) -> metrics.EvaluationResult:
    """Scores `model` on `examples`, by the rules of `language`.

    With unanswerable questions, `best_f1` is the F1 at the optimal `best_threshold`.
    """
    pairs = [TextExample(example.question, example.context) for example in examples]
    records = list(metrics.stream_records(model, pairs))
    predictions = [
        {"id": e.id, "question": e.question, "expected": [a.text for a in e.answers], **record}
        for e, record in zip(examples, records, strict=True)
    ]

    def score_field(field: str | None) -> np.ndarray:
        rows = ((p[field] if field else "", p["expected"]) for p in predictions)
        return np.array([compute_answer_scores(*row, language) for row in rows])

    names = ("exact_match", "f1")
    values = dict(zip(names, score_field("answer").mean(0).tolist(), strict=True))
    if all(example.answers for example in examples):
        return metrics.EvaluationResult(values, "f1", predictions)

    # Raising the threshold past a question's margin replaces "no answer" by its best span.
    empty_scores = score_field(None)
    gains = score_field("best_answer") - empty_scores
    margins, groups = np.unique([r["no_answer_margin"] for r in records], return_inverse=True)
    best = np.cumsum([0, *np.bincount(groups, gains[:, 1])]).argmax()
    thresholds = [margins[0] - 1, *((margins[:-1] + margins[1:]) / 2), margins[-1] + 1]
    best_scores = (empty_scores + gains * (groups < best)[:, None]).mean(0).tolist()
    values |= {"best_f1": best_scores[1], "best_threshold": float(thresholds[best])}
    tuned = dict(zip(names, best_scores, strict=True))
    return metrics.EvaluationResult(values, "f1", predictions, tuned_metrics=tuned)
