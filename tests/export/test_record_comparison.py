"""Near ties pass the comparison of records, and confident changes do not."""

import numpy as np
import pytest
from scipy import special

import keras_bert
from keras_bert.export.record_comparison import compare_records
from keras_bert.inference.model_metadata import ModelMetadata

ROW_COUNT = 200
# A five-point loss: every twentieth row changes.
IS_CHANGED = np.arange(ROW_COUNT) % 20 == 0


def create_metadata(output_schema, **fields):
    return ModelMetadata("any", {}, output_schema, [], 64, {}, **fields)


def list_failures(metadata, expected, actual, is_float32=False):
    deviations = compare_records(metadata, expected, actual, is_float32)
    return {f"{d.field}: {d.metric}" for d in deviations if d.severity > 1}


def create_classifier_record(probability):
    scores = {"a": probability, "b": 1 - probability}
    logits = np.log(list(scores.values())).tolist()
    label = max(scores, key=scores.get)
    return {"label": label, "scores": scores, "logits": logits, "truncated": False}


def create_choice_record(probability):
    record = create_classifier_record(probability)
    return record | {"choice": int(probability < 0.5), "scores": list(record["scores"].values())}


def create_tagger_record(probability):
    entity = {"text": "Ada", "label": "PER" if probability > 0.5 else "LOC", "start": 0, "end": 3}
    return {"entities": [entity | {"score": max(probability, 1 - probability)}]}


def create_answer_record(probability):
    answer, start = ("Ada", 0) if probability > 0.5 else ("Eve", 8)
    record = {"answer": answer, "start": start, "end": start + 3, "best_answer": answer}
    return record | {"score": max(probability, 1 - probability), "no_answer_margin": -4.0}


def create_mask_record(probability):
    scores = sorted([(probability, "red"), (1 - probability, "blue")], reverse=True)
    return {"masks": [[{"token": t, "score": s} for s, t in scores]], "truncated": False}


@pytest.mark.parametrize(
    ("class_name", "create_record", "field"),
    [
        ("Classifier", create_classifier_record, "scores"),
        ("MultipleChoice", create_choice_record, "scores"),
        ("Tagger", create_tagger_record, "entities"),
        ("Answerer", create_answer_record, "answer"),
        ("MaskFiller", create_mask_record, "masks"),
    ],
)
@pytest.mark.parametrize("is_nested", [False, True])
def test_changed_decisions_count_by_their_margin(class_name, create_record, field, is_nested):
    metadata = create_metadata(getattr(keras_bert, class_name).output_schema)

    def compare(probability):
        columns = [np.where(IS_CHANGED, p, 0.9).tolist() for p in (probability, 1 - probability)]
        records = [[create_record(p) for p in column] for column in columns]
        if not is_nested:
            return list_failures(metadata, *records)
        parent = create_metadata({"x": {"task": "x"}}, tasks={"x": metadata})
        return list_failures(parent, *([{"x": r} for r in column] for column in records))

    assert compare(0.52) == set()
    assert f"{'x.' * is_nested}{field}: estimated loss of accuracy" in compare(0.9)


@pytest.mark.parametrize(("noise", "is_refused"), [(0.05, False), (0.6, True)])
@pytest.mark.parametrize(("field", "width"), [("logits", 1), ("embedding", 32)])
def test_rankings_tolerate_only_small_noise(field, width, noise, is_refused):
    generator = np.random.default_rng(0)
    # The shared offset keeps the relative error of a vector small.
    expected = generator.normal(size=(ROW_COUNT, width)) + (4 if width > 1 else 0)
    actual = expected + generator.normal(scale=noise, size=expected.shape)
    records = [[{field: row} for row in values.tolist()] for values in (expected, actual)]
    failures = list_failures(create_metadata({field: field}), *records)
    assert f"{field}: loss of ranking quality" in failures if is_refused else not failures


def test_float32_has_lower_limits():
    logits = np.random.default_rng(0).normal(size=(ROW_COUNT, 3))
    records = [
        [{"output": row} for row in special.softmax(logits * scale, axis=1).tolist()]
        for scale in (1, 1.05)
    ]
    metadata = create_metadata({"output": "output"})
    assert not list_failures(metadata, *records)
    assert list_failures(metadata, *records, True) == {"output: mean error in probability"}


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_one_non_finite_value_fails_unless_the_model_returns_it(value):
    metadata = create_metadata({"price": "price"})
    expected = [{"price": float(index)} for index in range(ROW_COUNT)]
    actual = [{"price": value}, *expected[1:]]
    assert list_failures(metadata, expected, actual)
    assert not list_failures(metadata, actual, actual)
