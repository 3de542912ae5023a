"""What training learns is restored with the weights, or loading refuses."""

import keras
import numpy as np
import pytest

import keras_bert
from keras_bert import Answerer, Classifier, InputError, MultiTask, SpanClassifier, Tagger
from keras_bert.data.labels import MULTI_LABEL, REGRESSION
from tests import tiny

TEXTS, PRICES = ["plum door", "fig river"] * 4, [200.0, 900.0] * 4


@pytest.fixture
def weights_path(tmp_path):
    return str(tmp_path / "model.weights.h5")


@pytest.mark.parametrize("is_multi_task", [False, True])
def test_model_checkpoint_restores_regression(is_multi_task, get_model_directory, weights_path):
    def create_models():
        task = Classifier.from_pretrained(get_model_directory("embed"), problem_type=REGRESSION)
        return task, MultiTask({"price": task}) if is_multi_task else task

    task, model = create_models()
    model.compile(jit_compile=False)
    data = ({"price": TEXTS}, {"price": PRICES}) if is_multi_task else (TEXTS, PRICES)
    callback = keras.callbacks.ModelCheckpoint(weights_path, save_weights_only=True)
    model.fit(*data, epochs=2, verbose=0, callbacks=[callback])
    expected = task(TEXTS).numpy()
    assert expected.min() > 100

    loaded_task, loaded_model = create_models()
    loaded_model.load_weights(weights_path)
    np.testing.assert_allclose(loaded_task.predict(TEXTS), expected, rtol=1e-4)
    copied_task, copied_model = create_models()
    copied_model.set_weights(model.get_weights())
    np.testing.assert_allclose(copied_task(TEXTS), expected, rtol=1e-4)


def test_load_weights_restores_tuned_threshold(get_model_directory, weights_path):
    model = Answerer.from_pretrained(get_model_directory("answer"))
    model.no_answer_threshold = -1.5
    model.save_weights(weights_path)
    loaded = Answerer.from_pretrained(get_model_directory("answer"))
    loaded.load_weights(weights_path)
    assert loaded.no_answer_threshold == -1.5


@pytest.mark.parametrize(
    ("settings", "expected"), [({}, 0.0), ({"no_answer_threshold": 2.0}, 2.0)], ids=["tuned", "set"]
)
def test_fit_drops_only_tuned_threshold(settings, expected, get_model_directory, tmp_path):
    model = Answerer.from_pretrained(get_model_directory("answer"))
    model.no_answer_threshold = -1.5
    model.save_pretrained(tmp_path)
    model = Answerer.from_pretrained(tmp_path, **settings)
    model.compile(jit_compile=False)
    model.fit((["who?"] * 2, TEXTS[:2]), ["plum", ""], epochs=0, verbose=0)
    assert model.no_answer_threshold == expected


def test_load_weights_restores_lora(get_model_directory, weights_path):
    model = keras_bert.load(get_model_directory("classify"))
    model.encoder.enable_lora(2)
    for weight in model.trainable_weights:
        weight.assign_add(np.random.default_rng(0).normal(0, 0.3, weight.shape))
    model.save_weights(weights_path)
    loaded = keras_bert.load(get_model_directory("classify"))
    loaded.load_weights(weights_path)
    np.testing.assert_allclose(loaded(TEXTS), model(TEXTS), atol=1e-6)


def test_load_weights_keeps_head_untrained(get_model_directory, weights_path):
    first, second = (
        Classifier.from_pretrained(get_model_directory("embed"), labels=["a", "b"]) for _ in "12"
    )
    first.save_weights(weights_path)
    second.load_weights(weights_path)
    with pytest.raises(InputError, match="never been trained"):
        second.infer(TEXTS)


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"labels": ["fig", "plum", "date"]}, "labels"),
        ({"labels": ["plum", "fig", "date"], "problem_type": MULTI_LABEL}, "problem_type"),
    ],
)
def test_load_weights_refuses_other_outputs(
    settings, name, get_task, get_model_directory, weights_path
):
    get_task("classify").save_weights(weights_path)
    model = Classifier.from_pretrained(get_model_directory("embed"), **settings)
    with pytest.raises(ValueError, match=f"saved with `{name}`"):
        model.load_weights(weights_path)


def test_load_weights_refuses_other_task_order(get_model_directory, weights_path):
    first = Classifier.from_pretrained(get_model_directory("embed"), labels=["no", "yes"])
    second = Classifier(first.tokenizer, first.encoder, labels=["no", "yes"])
    MultiTask({"spam": first, "urgent": second}).save_weights(weights_path)
    with pytest.raises(ValueError, match="saved with `tasks`"):
        MultiTask({"urgent": second, "spam": first}).load_weights(weights_path)


@pytest.mark.parametrize("task_class", [Classifier, Tagger, SpanClassifier])
def test_shared_labels_keep_their_weights(task_class, get_model_directory, tmp_path):
    labels = ["O", "B-PER", "B-LOC", "B-ORG"]
    stored = task_class.from_pretrained(get_model_directory("embed"), labels=labels)
    stored.head.set_weights([x + np.arange(1, 5) for x in stored.head.get_weights()])
    stored.save_pretrained(tmp_path)
    model = task_class.from_pretrained(tmp_path, labels=["B-ORG", "B-DATE", "O"])
    for actual, expected in zip(model.head.get_weights(), stored.head.get_weights(), strict=True):
        np.testing.assert_array_equal(actual[..., [0, 2]], expected[..., [3, 0]])
    assert np.abs(model.head.kernel[:, 1]).max() < 0.5
    assert model.has_untrained_head()


def test_subset_of_labels_keeps_scores_of_sigmoids(get_model_directory, tmp_path):
    stored = keras_bert.load(get_model_directory("classify"), problem_type=MULTI_LABEL)
    stored.save_pretrained(tmp_path)
    model = Classifier.from_pretrained(tmp_path, labels=["date", "plum"])
    np.testing.assert_allclose(model.predict(TEXTS), stored(TEXTS).numpy()[:, [2, 0]], atol=1e-5)


def test_label_frequencies_initialize_only_new_sigmoids(get_model_directory, get_task):
    model = Classifier.from_pretrained(
        get_model_directory("classify"), labels=["fig", "kiwi"], problem_type=MULTI_LABEL
    )
    model.compile(jit_compile=False)
    model.fit(TEXTS[:4], [[1.0, 1.0], [1.0, 0.0], [1.0, 0.0], [0.0, 0.0]], epochs=0, verbose=0)
    expected = [float(get_task("classify").head.bias[1]), np.log(2 / 4)]
    np.testing.assert_allclose(model.head.bias, expected, rtol=1e-6)


def test_finetune_keeps_classes_that_the_file_has(get_model_directory, tmp_path):
    (tmp_path / "train.csv").write_text("text,label\nblue door,plum\nred door,date\n")
    keras_bert.finetune(
        model=get_model_directory("classify"),
        train_file=tmp_path / "train.csv",
        output_dir=tmp_path / "run",
        learning_rate=0,
        num_train_steps=1,
        xla=False,
    )
    expected = tiny.compute_logits(get_model_directory("classify"), TEXTS)[:, [2, 0]]
    np.testing.assert_allclose(tiny.compute_logits(tmp_path / "run", TEXTS), expected, atol=1e-5)
