"""Each argument of `compile`, `fit`, `evaluate` and `predict` takes effect or is refused."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import keras_bert
from keras_bert import BertOptimizer, Classifier, InputError, MultiTask
from keras_bert.data.labels import MULTI_LABEL, REGRESSION
from tests import tiny

LABELS = tiny.LABELS["classify"]
TEXTS = [f"{label} {'blue ' * count}door" for count in (0, 3, 20) for label in LABELS]
INDICES = [0, 1, 2, 1, 2, 0, 0, 0, 1]
NAMES, ONE_HOT = [LABELS[index] for index in INDICES], np.eye(3, dtype=np.float32)[INDICES]
WINDOWS = {"long_text": "windows", "max_length": 10}


@pytest.fixture
def load_classifier(get_model_directory):
    def load_classifier(settings=None, **arguments):
        model = keras_bert.load(get_model_directory("classify"), dropout=0, **settings or {})
        model.compile(jit_compile=False, **arguments)
        return model

    return load_classifier


@pytest.mark.parametrize("name", ["compile", "fit", "evaluate", "predict"])
def test_methods_name_every_argument_of_keras(name):
    """An argument that a later Keras adds needs a decision, and `**kwargs` would hide it."""
    expected = [
        x for x in inspect.signature(getattr(keras.Model, name)).parameters if x != "kwargs"
    ]
    actual = list(inspect.signature(getattr(Classifier, name)).parameters)
    assert actual[: len(expected)] == expected
    assert "kwargs" not in actual


@pytest.mark.parametrize(
    "arguments",
    [
        {"shuffle": False},
        {"validation_steps": 1},
        {"validation_batch_size": 4},
        {"validation_freq": 2},
        {"validation_split": 0.5, "validation_data": (TEXTS, NAMES)},
        {"sample_weight": [-1.0] * len(TEXTS)},
    ],
    ids=lambda arguments: next(iter(arguments)),
)
def test_fit_refuses_argument_without_effect(arguments, load_classifier):
    with pytest.raises(InputError, match=f"`{next(iter(arguments))}"):
        load_classifier().fit(TEXTS, NAMES, epochs=0, verbose=0, **arguments)


@pytest.mark.parametrize("name", ["y", "sample_weight", "class_weight"])
def test_multi_task_fit_refuses_unknown_task(name, load_classifier):
    arguments = {"y": {"fruit": NAMES}}
    arguments[name] = arguments.get(name, {}) | {"friut": None}
    model = MultiTask({"fruit": load_classifier()})
    with pytest.raises(InputError, match=f"`{name}`.*friut"):
        model.fit({"fruit": TEXTS}, epochs=0, verbose=0, **arguments)


def test_compile_refuses_reduction_of_loss(load_classifier):
    with pytest.raises(InputError, match="`reduction`"):
        load_classifier(loss=keras.losses.MeanSquaredError(reduction="sum"))


def test_fit_refuses_model_without_trainable_weights(get_model_directory):
    model = keras_bert.load(get_model_directory("embed"))
    model.encoder.embeddings.trainable = model.encoder.layer_stack.trainable = False
    model.compile(jit_compile=False)
    with pytest.raises(InputError, match="frozen"):
        model.fit((TEXTS, NAMES), verbose=0)


def test_predict_takes_batch_size_steps_callbacks_and_verbose(get_task, capsys):
    class Recorder(keras.callbacks.Callback):
        def on_predict_batch_end(self, batch, logs=None):
            sizes.append(len(logs["outputs"]))

    model, sizes = get_task("classify"), []
    actual = model.predict(TEXTS, batch_size=4, verbose=2, steps=2, callbacks=[Recorder()])
    np.testing.assert_allclose(actual, model.predict(TEXTS)[:8], atol=1e-5)
    assert sizes == [4, 4]
    assert "2/2" in capsys.readouterr().out


def test_steps_count_the_batches_of_a_dataset(get_task):
    rows = tf.data.Dataset.from_tensor_slices(TEXTS).repeat()
    assert len(get_task("classify").predict(rows.batch(50), steps=1)) == 50
    assert len(get_task("classify").predict(rows, batch_size=40, steps=2)) == 80


@pytest.mark.parametrize("rate", [0.0, 1e-3], ids=["other rate", "initial rate"])
def test_fit_uses_rate_that_callback_sets(rate, load_classifier):
    class RateSetter(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            self.model.optimizer.learning_rate.assign(rate)

    optimizer = BertOptimizer(1e-3, weight_decay=0, global_clipnorm=None)
    model = load_classifier(optimizer=optimizer)
    initial_bias = model.head.bias.numpy()
    model.fit(TEXTS[:1], NAMES[:1], epochs=2, verbose=0, callbacks=[RateSetter()])
    # Adam moves a weight by the rate in each step, while its gradient is nearly constant.
    np.testing.assert_allclose(np.abs(model.head.bias - initial_bias), 2 * rate, rtol=0.05)


METRICS = keras.metrics


@pytest.mark.parametrize(
    ("problem_type", "y", "create_metrics"),
    [
        (None, NAMES, lambda: [METRICS.F1Score(), METRICS.AUC(multi_label=True, name="auc")]),
        (
            MULTI_LABEL,
            ONE_HOT,
            lambda: [METRICS.F1Score("macro"), METRICS.AUC(multi_label=True, name="auc")],
        ),
        (REGRESSION, ONE_HOT, lambda: [METRICS.R2Score()]),
    ],
    ids=["names", "multi_label", "regression"],
)
def test_metrics_have_the_values_of_keras(problem_type, y, create_metrics, load_classifier):
    settings = {"problem_type": problem_type}
    model = load_classifier(settings, optimizer=BertOptimizer(0.0), metrics=create_metrics())
    history = model.fit(TEXTS, y, batch_size=4, validation_data=(TEXTS, y), verbose=1).history
    for metric in create_metrics():
        expected = metric(ONE_HOT, model(TEXTS))
        for name in (metric.name, f"val_{metric.name}"):
            np.testing.assert_allclose(history[name][0], expected, rtol=1e-4)


def test_metric_with_lazy_variables_works_on_two_devices(load_classifier):
    devices = ["CPU:0", "CPU:1"]
    with tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice()).scope():
        model = load_classifier(metrics=[METRICS.F1Score("macro")])
        actual = model.evaluate(TEXTS, ONE_HOT, 4, verbose=0)[1]
    assert actual == pytest.approx(float(METRICS.F1Score("macro")(ONE_HOT, model(TEXTS))), 1e-4)


def test_windows_take_label_matrix_and_weights(load_classifier):
    model = load_classifier(WINDOWS, optimizer=BertOptimizer(0.0))
    weights = np.array([5.0 if name == "fig" else 1.0 for name in NAMES])
    losses = [
        model.fit(TEXTS, y, verbose=0, **arguments).history["loss"][0]
        for y, arguments in [
            (NAMES, {"class_weight": {"fig": 5}}),
            (ONE_HOT, {"sample_weight": weights}),
            (ONE_HOT, {"class_weight": {"fig": 5}}),
        ]
    ]
    assert losses == pytest.approx([losses[0]] * 3, 1e-5)


def test_evaluate_scores_texts_and_not_windows(load_classifier):
    model = load_classifier(WINDOWS)
    logits = torch.tensor(tiny.get_column(model.infer(TEXTS), "logits"))
    targets = torch.tensor(INDICES)
    loss = torch.nn.functional.cross_entropy(logits, targets)
    expected = [float(loss), float((logits.argmax(1) == targets).float().mean())]
    assert model.evaluate(TEXTS, NAMES, 4, verbose=0) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("long_text", ["head_tail", "windows"])
def test_fit_and_multi_task_run_match_finetune(
    long_text, get_model_directory, load_classifier, tmp_path
):
    path = tmp_path / "train.csv"
    rows = (f"the film,{text},{name}" for text, name in zip(TEXTS, NAMES, strict=True))
    path.write_text("\n".join(["title,body,label", *rows]))
    table = {"task": "classify", "train_file": str(path), "text_column": "title,body"}
    table |= {"long_text": long_text, "max_seq_length": 10}
    lines = (f"{name} = {value!r}" for name, value in table.items())
    (tmp_path / "tasks.toml").write_text("\n".join(["[fruit]", *lines]))
    shared = {"model": get_model_directory("classify"), "dropout": 0, "xla": False}
    shared |= {"num_train_epochs": 2, "train_batch_size": 4}
    keras_bert.finetune(output_dir=tmp_path / "single", **shared, **table)
    keras_bert.finetune(output_dir=tmp_path / "multi", tasks_file=tmp_path / "tasks.toml", **shared)
    texts = [f"the film {text}" for text in TEXTS]
    model = load_classifier(WINDOWS | {"long_text": long_text})
    model.fit(texts, NAMES, 4, 2, verbose=0)

    expected = keras_bert.load(tmp_path / "single").infer(texts)
    tiny.assert_same(model.infer(texts), expected, 1e-3)
    records = keras_bert.load(tmp_path / "multi").infer(texts)
    tiny.assert_same([record["fruit"] for record in records], expected, 1e-3)


def test_tensorboard_callback_writes_metrics(load_classifier, tmp_path):
    callbacks = [keras.callbacks.TensorBoard(tmp_path, histogram_freq=1, update_freq="batch")]
    history = load_classifier().fit(
        TEXTS, NAMES, verbose=0, callbacks=callbacks, validation_data=(TEXTS, NAMES)
    )
    for directory, name in [("train", "loss"), ("validation", "val_loss")]:
        records = tf.data.TFRecordDataset([str(x) for x in (tmp_path / directory).glob("events*")])
        events = (tf.compat.v1.Event.FromString(record.numpy()) for record in records)
        values = [x for event in events for x in event.summary.value if x.tag == "epoch_loss"]
        assert [tf.make_ndarray(x.tensor) for x in values] == pytest.approx(history.history[name])
