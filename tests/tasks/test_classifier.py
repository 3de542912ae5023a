import json
import logging
import tracemalloc

import keras
import numpy as np
import pytest
import sentence_transformers
import tensorflow as tf
from scipy import sparse

import keras_bert
from keras_bert import InputError
from keras_bert.data.examples import TextExample
from keras_bert.data.labels import MULTI_LABEL, REGRESSION
from keras_bert.data.packed_dataset import TokenizedDataset
from keras_bert.tasks import class_weights
from tests import tiny

QUERY = "where did ada live?"
IDENTITY, SIGMOID = "torch.nn.modules.linear.Identity", "torch.nn.modules.activation.Sigmoid"
CROSS_ENCODER_CONFIGS = {
    "default": {},
    "legacy_identity": {"sbert_ce_default_activation_function": IDENTITY},
    "both_keys": {
        "sbert_ce_default_activation_function": IDENTITY,
        "sentence_transformers": {"activation_fn": SIGMOID},
    },
    "regression_sigmoid": {
        "problem_type": REGRESSION,
        "sentence_transformers": {"activation_fn": SIGMOID},
    },
    "tanh": {"sentence_transformers": {"activation_fn": "torch.nn.Tanh"}},
}


def write_cross_encoder(directory, **config):
    tiny.write_model(directory, "classify", labels=["LABEL_0"])
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    return directory


def rank_with_reference(directory):
    results = sentence_transformers.CrossEncoder(str(directory)).rank(QUERY, tiny.TEXTS)
    return [{"index": int(r["corpus_id"]), "score": float(r["score"])} for r in results]


def create_scored_examples(scores):
    return [TextExample(t, label=str(x)) for t, x in zip(tiny.TEXTS, scores, strict=True)]


def predict_values(task):
    return tiny.get_column(task.infer(tiny.TEXTS), "logits")[:, 0]


@pytest.mark.parametrize("name", CROSS_ENCODER_CONFIGS)
def test_rerank_matches_cross_encoder(name, tmp_path):
    directory = write_cross_encoder(tmp_path, **CROSS_ENCODER_CONFIGS[name])
    actual = keras_bert.load(directory).rerank(QUERY, tiny.TEXTS)
    tiny.assert_same(actual, rank_with_reference(directory))


@pytest.mark.parametrize("name", CROSS_ENCODER_CONFIGS)
def test_save_pretrained_keeps_cross_encoder_scores(name, tmp_path):
    directory = write_cross_encoder(tmp_path / "original", **CROSS_ENCODER_CONFIGS[name])
    keras_bert.load(directory).save_pretrained(tmp_path / "saved")
    tiny.assert_same(rank_with_reference(tmp_path / "saved"), rank_with_reference(directory))


def test_load_refuses_unknown_activation(tmp_path):
    write_cross_encoder(tmp_path, sentence_transformers={"activation_fn": "torch.nn.ReLU"})
    with pytest.raises(InputError, match="activation_fn"):
        keras_bert.load(tmp_path)


def test_rerank_refuses_several_labels(get_task):
    with pytest.raises(InputError, match="3 labels"):
        get_task("classify").rerank(QUERY, tiny.TEXTS)


@pytest.mark.parametrize("problem_type", [REGRESSION, MULTI_LABEL])
def test_infer_settings_keeps_stored_problem_type(problem_type):
    stored = {"labels": ["score"], "problem_type": problem_type}
    examples = create_scored_examples([0, 0.2, 0.7, 1])
    assert keras_bert.Classifier.infer_settings(examples, stored)["problem_type"] == problem_type


def test_from_pretrained_logs_replaced_head(get_model_directory, caplog):
    with caplog.at_level(logging.INFO, "keras_bert"):
        keras_bert.Classifier.from_pretrained(get_model_directory("classify"), labels=list("abcde"))
    assert ["head is replaced" in message for message in caplog.messages].count(True) == 1


@pytest.fixture
def regression(tmp_path):
    return keras_bert.load(write_cross_encoder(tmp_path / "model", problem_type=REGRESSION))


def test_adapt_to_examples_keeps_accurate_predictions(regression):
    expected = predict_values(regression)
    regression.adapt_to_examples(create_scored_examples(expected + expected.std() * 0.1))
    np.testing.assert_allclose(predict_values(regression), expected, atol=1e-5)


def test_adapt_to_examples_rescales_trained_head(regression):
    expected = predict_values(regression) * 300 + 5000
    regression.adapt_to_examples(create_scored_examples(expected))
    np.testing.assert_allclose(predict_values(regression), expected, rtol=1e-5)


def test_initialize_output_bias_starts_sigmoids_at_label_frequencies(get_model_directory):
    task = keras_bert.Classifier.from_pretrained(
        get_model_directory("embed"), labels=["rare", "usual"], problem_type=MULTI_LABEL
    )
    labels = [("usual", "rare") if i < 10 else ("usual",) if i < 150 else () for i in range(200)]
    task.initialize_output_bias(task.tokenize_examples([TextExample("a", label=x) for x in labels]))
    np.testing.assert_allclose(tf.sigmoid(task.head.bias), [0.05, 0.75], atol=0.01)


@pytest.mark.slow
def test_multi_label_memory_is_below_dense_targets(get_model_directory):
    labels, row_count = [f"label{index}" for index in range(5000)], 4000
    task = keras_bert.Classifier.from_pretrained(
        get_model_directory("embed"), labels=labels, problem_type=MULTI_LABEL
    )
    examples = [TextExample("a", label=(labels[i], labels[i + 1])) for i in range(row_count)]
    task.initialize_output_bias(task.tokenize_examples(examples))
    task.untrained_head = None
    task.evaluate_examples(task, examples[:1])  # Tracing and imports are not measured.
    tracemalloc.start()
    try:
        task.tokenize_examples(examples).compute_digest()
        task.evaluate_examples(task, examples[:400])
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < row_count * len(labels) * 4 / 2


def test_keras_file_keeps_target_scale(regression, tmp_path):
    regression.adapt_to_examples(create_scored_examples([200, 500, 800, 1100]))
    regression.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(predict_values(loaded), predict_values(regression), rtol=1e-6)


def test_load_returns_saved_next_sentence_task(get_model_directory, tmp_path):
    keras_bert.load(get_model_directory("fill_mask"), "next_sentence").save_pretrained(tmp_path)
    task = keras_bert.load(tmp_path)
    assert (type(task), task.labels) == (keras_bert.NextSentence, ["is_next", "not_next"])


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("classify", {"max_length": 20, "long_text": "windows", "activation": "sigmoid"}),
        ("fill_mask", {"max_length": 20, "top_k": 2}),
        ("answer", {"max_length": 20, "doc_stride": 3, "no_answer_threshold": -1.5}),
    ],
)
def test_save_pretrained_keeps_settings(name, settings, get_model_directory, tmp_path):
    keras_bert.load(get_model_directory(name), **settings).save_pretrained(tmp_path)
    task = keras_bert.load(tmp_path)
    assert {attribute: getattr(task, attribute) for attribute in settings} == settings


def create_dataset(targets):
    count = targets.shape[0]
    return TokenizedDataset(np.zeros(count), np.zeros(count), np.ones((count, 1), int), targets)


@pytest.mark.parametrize(
    ("class_weight", "expected"),
    [("balanced", [2 / 3, 2 / 3, 2 / 3, 2]), ({"b": 5}, [1, 1, 1, 5]), ({0: 2}, [2, 2, 2, 1])],
)
def test_apply_class_weights_weights_examples(class_weight, expected):
    dataset = create_dataset(np.array([0, 0, 0, 1]))
    weighted = class_weights.apply_class_weights(dataset, ["a", "b"], class_weight)
    np.testing.assert_allclose(weighted.weights, expected, rtol=1e-6)


def test_balanced_multi_label_loss_is_minimal_at_even_odds(get_model_directory):
    targets = np.array([[1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 0, 1]], np.float32)
    task = keras_bert.load(get_model_directory("classify"), problem_type=MULTI_LABEL)
    dataset = create_dataset(sparse.csr_array(targets))
    constants = class_weights.apply_class_weights(dataset, task.labels, "balanced").constants
    logits = tf.Variable(tf.zeros([1, 3]))
    with tf.GradientTape() as tape:
        losses = task.create_loss(dataset).compute(
            {"targets": targets, **constants}, tf.tile(logits, [4, 1]), None
        )
    np.testing.assert_allclose(tape.gradient(losses, logits), 0, atol=1e-6)
