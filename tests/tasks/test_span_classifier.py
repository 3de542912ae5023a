import numpy as np
import pytest
import tensorflow as tf
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_bert
from keras_bert import InputError
from tests import tiny

TEXTS = ["Émile lived by the river bank.", "the kettle was red and it was fine"]
PAIRS = ["a bank in london", "it is a green kettle"]
SPANS = [[(25, 29), (0, 5)], [(0, 10), (23, 25)]]
PAIR_SPANS = [[(25, 29), (2, 6)], [(4, 10), (8, 20)]]
WORDS = tiny.VOCABULARY[5:34]  # Each is one token.


@pytest.fixture(scope="module")
def classifier(get_model_directory):
    task = keras_bert.SpanClassifier.from_pretrained(
        get_model_directory("embed"), labels=["no", "yes"]
    )
    task.head.kernel.assign(np.random.default_rng(0).normal(size=task.head.kernel.shape) / 10)
    return task


@pytest.fixture(scope="module")
def model_directory(classifier, tmp_path_factory):
    directory = tmp_path_factory.mktemp("spans")
    classifier.save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def preprocess_short(get_model_directory):
    """Traces the preprocessing of a classifier that reads 12 tokens."""
    directory = get_model_directory("embed")
    task = keras_bert.SpanClassifier.from_pretrained(directory, labels=["a", "b"], max_length=12)

    @tf.function(autograph=False)
    def preprocess(inputs):
        sequences, _, features = task.preprocess(inputs)
        return sequences.ids, features["span_positions"][0]

    return preprocess


@pytest.mark.parametrize(("pairs", "spans"), [(None, SPANS), (PAIRS, PAIR_SPANS)])
def test_span_classifier_pools_reference_vectors(pairs, spans, classifier, model_directory):
    inputs, outputs = tiny.run_reference(model_directory, transformers.AutoModel, TEXTS, pairs)
    rows = []
    for row, row_spans in enumerate(spans):
        vectors = []
        for index, (start, end) in enumerate(row_spans):
            first, last = (
                inputs.char_to_token(row, offset, index if pairs else 0)
                for offset in (start, end - 1)
            )
            vectors.append(outputs.last_hidden_state[row, first : last + 1].mean(0))
        u, v = vectors
        rows.append(torch.cat([outputs.pooler_output[row], u, v, u * v, (u - v).abs()]).numpy())
    expected = np.stack(rows) @ classifier.head.kernel.numpy() + classifier.head.bias.numpy()
    logits = tiny.get_column(classifier.infer(TEXTS, pairs, spans=spans), "logits")
    np.testing.assert_allclose(logits, expected, atol=1e-4)


@settings(max_examples=150)
@given(st.data(), st.booleans())
def test_span_classifier_truncation_keeps_both_spans(preprocess_short, data, is_pair):
    texts = [WORDS[: data.draw(st.integers(1, 29))], WORDS[::-1][: data.draw(st.integers(1, 29))]]
    spans, expected = [], []
    for words in texts if is_pair else texts[:1] * 2:
        first = data.draw(st.integers(0, len(words) - 1))
        span_words = words[first : first + data.draw(st.integers(1, 4))]
        start = sum(len(word) + 1 for word in words[:first])
        spans.append([start, start + len(" ".join(span_words))])
        expected.append(span_words)
    inputs = {"text": [" ".join(texts[0])], "spans": [spans]}
    inputs |= {"text_pair": [" ".join(texts[1])]} if is_pair else {}
    ids, positions = preprocess_short({name: tf.constant(x) for name, x in inputs.items()})
    tokens = [tiny.VOCABULARY[index] for index in ids.numpy()]
    assert len(tokens) == min(12, len(texts[0]) + 2 + is_pair * (len(texts[1]) + 1))
    assert [tokens[start:end] for start, end in positions.numpy()] == expected


def test_span_classifier_reloads_from_model_directory(classifier, model_directory):
    records = keras_bert.load(model_directory).infer(TEXTS, spans=SPANS)
    tiny.assert_same(records, classifier.infer(TEXTS, spans=SPANS))


@pytest.mark.parametrize("span", [(3, 99), (-1, 2), (4, 4)])
def test_span_classifier_rejects_span_outside_text(span, classifier):
    with pytest.raises(InputError, match=r"spans\[1\]"):
        classifier.infer(TEXTS, spans=[SPANS[0], [(0, 3), span]])


def test_span_classifier_graph_accepts_any_offsets(classifier):
    spans = tf.constant([[[-5, 99], [7, 2]], [[50, 60], [0, 0]]])
    outputs = classifier.get_signatures()["serving_default"].function(tf.constant(["a", ""]), spans)
    assert np.isfinite(outputs["scores"]).all()


def test_predict_reads_marked_spans(run, classifier, model_directory):
    records = run("predict", "[[the kettle]] was red and [[it]] was fine", model=model_directory)
    tiny.assert_same(records, classifier.infer(TEXTS[1:], spans=SPANS[1:]))
