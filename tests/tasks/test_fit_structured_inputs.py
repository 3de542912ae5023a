"""`fit` on choices, on spans and on words with tags, each with one learnable rule."""

import numpy as np
import pytest
import tensorflow as tf

import keras_bert
from keras_bert.training.optimizers import BertOptimizer
from tests import tiny
from tests.workflows.samples import EVAL_ROWS, FRUITS, TRAIN_ROWS


@pytest.fixture(scope="module")
def base_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("base")
    return tiny.write_model(directory, perturb_weights=False, initializer_range=0.1)


def fit_task(task, *data):
    task.compile(BertOptimizer(5e-3), jit_compile=False)
    task.fit(*data, batch_size=16, epochs=5, verbose=0)
    return task


def create_choice_data(rows):
    labels = [index % 2 for index in range(len(rows))]
    choices = [
        ["door", fruit, "the"] if label else [fruit, "good"]
        for (_, fruit), label in zip(rows, labels, strict=True)
    ]
    return ([text for text, _ in rows], choices), labels


def create_span_data(rows):
    text = " ".join(FRUITS)
    spans = [[(text.index(x), text.index(x) + len(x)), (0, len(text))] for _, x in rows]
    return {"text": [text] * len(rows), "spans": spans}, [fruit for _, fruit in rows]


def test_multiple_choice_fit_learns_rule(base_model):
    task = keras_bert.MultipleChoice.from_pretrained(base_model)
    x, y = create_choice_data(EVAL_ROWS)
    records = fit_task(task, *create_choice_data(TRAIN_ROWS)).predict(x)
    assert [record["choice"] for record in records] == y


def test_span_classifier_fit_learns_rule_from_dataset(base_model):
    task = keras_bert.SpanClassifier.from_pretrained(base_model, labels=FRUITS)
    x, y = create_span_data(EVAL_ROWS)
    dataset = tf.data.Dataset.from_tensor_slices(create_span_data(TRAIN_ROWS))
    assert [record["label"] for record in fit_task(task, dataset).predict(x)] == y


def test_tagger_fit_learns_rule_from_words(base_model):
    task = keras_bert.Tagger.from_pretrained(base_model, labels=["NOUN", "X"])
    words = [text.split() for text, _ in TRAIN_ROWS]
    fit_task(task, words, [np.where(np.isin(row, FRUITS), "NOUN", "X") for row in words])
    [record] = task.infer(["a bad fig is good"])
    assert [entity["label"] for entity in record["entities"]] == ["X", "X", "NOUN", "X", "X"]
