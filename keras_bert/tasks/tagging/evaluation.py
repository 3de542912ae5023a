"""The metrics of a tagger."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_bert.data import tags
from keras_bert.data.examples import TaggedSentence, TextExample
from keras_bert.data.tags import OUTSIDE_TAG
from keras_bert.inference.prediction import Model
from keras_bert.tasks import metrics
from keras_bert.tasks.tagging.word_tags import get_entities, get_word_tags


def evaluate_tagger(model: Model, examples: Sequence[TaggedSentence]) -> metrics.EvaluationResult:
    """Returns the accuracy of `model` for word-level tags, or else seqeval's entity scores."""
    labels = model.metadata.labels
    is_word_level = tags.are_word_level_tags(labels)
    if not is_word_level:
        tags.check_entity_types(examples, labels)
    inputs = [
        TextExample(e.text, word_starts=tuple(start for start, _ in e.words) or None)
        for e in examples
    ]
    expected_rows, predicted_rows, predictions = [], [], []
    records = metrics.stream_records(model, inputs)
    for example, record in zip(examples, records, strict=True):
        entities = get_entities(record)
        starts = [start for start, _ in example.words]
        if not starts:  # With a word at every span boundary, only exact spans match.
            starts = sorted({x for entity in (*example.entities, *entities) for x in entity[:2]})
        expected_rows.append(get_word_tags(starts, example.entities))
        predicted_rows.append(get_word_tags(starts, entities))
        expected = [entity._asdict() for entity in example.entities]
        predictions.append({"line": example.line, "text": example.text, "expected": expected})
        predictions[-1] |= record

    expected_types, predicted_types = (
        [tags.split_tag(tag)[1] for row in rows for tag in row]
        for rows in (expected_rows, predicted_rows)
    )
    if is_word_level:
        classes, indices = np.unique([expected_types, predicted_types], return_inverse=True)
        expected_ids, predicted_ids = indices.reshape(2, -1)
        return metrics.evaluate_classes(expected_ids, predicted_ids, classes.tolist(), predictions)
    names = sorted({*expected_types, *predicted_types} - {OUTSIDE_TAG})
    report = _compute_entity_report(expected_rows, predicted_rows, bool(names))
    values = metrics.get_label_scores(report, ["micro avg"])["micro avg"]
    values["entities"] = values.pop("support")
    return metrics.EvaluationResult(
        values,
        "f1",
        predictions,
        metrics.get_label_scores(report, names),
        metrics.compute_confusion_matrix(expected_types, predicted_types),
        never_predicted=sorted({*expected_types} - {*predicted_types, OUTSIDE_TAG}),
    )


def _compute_entity_report(
    expected_rows: list[list[str]], predicted_rows: list[list[str]], has_entities: bool
) -> dict[str, Any]:
    from seqeval.metrics import classification_report

    if not has_entities:
        return {"micro avg": {"precision": 0, "recall": 0, "f1-score": 0, "support": 0}}
    return classification_report(expected_rows, predicted_rows, output_dict=True, zero_division=0)
