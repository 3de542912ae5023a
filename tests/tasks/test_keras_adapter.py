import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import keras_bert
from keras_bert import InputError
from keras_bert.tasks import keras_inputs
from keras_bert.tasks.classification import fit_data
from keras_bert.training.optimizers import BertOptimizer
from tests import tiny
from tests.workflows.samples import FRUITS, TRAIN_ROWS

LABELS = tiny.LABELS["classify"]
TEXTS = [f"{label} {'blue ' * count}door" for count in range(7) for label in LABELS]
NAMES = LABELS * 7


def create_mirrored_strategy():
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"], tf.distribute.ReductionToOneDevice())


@pytest.fixture
def load_task(get_model_directory):
    """Loads a new task without dropout, compiled without XLA."""

    def load_task(task="classify", settings=None, **arguments):
        model = keras_bert.load(get_model_directory(task), task, dropout=0, **settings or {})
        model.compile(jit_compile=False, **arguments)
        return model

    return load_task


def assert_same_weights(first, second, tolerance=2e-4):
    for actual, expected in zip(first.weights, second.weights, strict=True):
        np.testing.assert_allclose(actual, expected, atol=tolerance, err_msg=actual.path)


def compute_reference_losses(directory):
    logits = torch.tensor(tiny.compute_logits(directory, TEXTS))
    targets = torch.tensor([LABELS.index(name) for name in NAMES])
    losses = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
    return losses.numpy(), (logits.argmax(1) == targets).numpy()


def test_fit_matches_finetune_on_one_and_two_devices(get_model_directory, load_task, tmp_path):
    rows = map(",".join, zip(["text", *TEXTS], ["label", *NAMES], strict=True))
    (tmp_path / "train.csv").write_text("\n".join(rows))
    keras_bert.finetune(
        model=get_model_directory("classify"),
        train_file=tmp_path / "train.csv",
        output_dir=tmp_path / "run",
        train_batch_size=8,
        num_train_epochs=2,
        dropout=0,
        xla=False,
    )
    expected = keras_bert.load(tmp_path / "run")
    assert np.abs(expected.head.kernel - load_task().head.kernel).max() > 1e-3
    for strategy in (tf.distribute.get_strategy(), create_mirrored_strategy()):
        with strategy.scope():
            model = load_task()
            model.fit(TEXTS, NAMES, 8, 2, 0)
        assert_same_weights(model, expected)


def test_evaluate_matches_reference_on_two_devices(get_model_directory, load_task):
    losses, matches = compute_reference_losses(get_model_directory("classify"))
    with create_mirrored_strategy().scope():
        actual = load_task().evaluate(TEXTS, NAMES, 8, verbose=0)
    assert actual == pytest.approx([losses.mean(), matches.mean()], abs=1e-4)


def test_predict_matches_reference_on_two_devices(get_model_directory, load_task):
    logits = torch.tensor(tiny.compute_logits(get_model_directory("classify"), TEXTS))
    with create_mirrored_strategy().scope():
        np.testing.assert_allclose(load_task().predict(TEXTS), logits.softmax(1), atol=1e-4)


def test_fit_weights_classes_by_name(get_model_directory, load_task):
    losses, _ = compute_reference_losses(get_model_directory("classify"))
    history = load_task().fit(TEXTS, NAMES, class_weight={"fig": 5}, verbose=0).history
    expected = np.average(losses, weights=[5 if name == "fig" else 1 for name in NAMES])
    assert history["loss"] == pytest.approx([expected], abs=1e-4)


def test_fit_uses_compiled_loss_and_metrics(get_model_directory, load_task):
    scores = torch.tensor(tiny.compute_logits(get_model_directory("classify"), TEXTS)).softmax(1)
    targets = np.eye(3)[[LABELS.index(name) for name in NAMES]]
    model = load_task(optimizer="sgd", loss="mean_squared_error", metrics=["mae"])
    errors = scores.numpy() - targets
    expected = {"loss": [np.square(errors).mean()], "mae": [np.abs(errors).mean()]}
    history = model.fit(TEXTS, targets, verbose=0).history
    assert history == {name: pytest.approx(x, abs=1e-4) for name, x in expected.items()}


def test_fit_resumes_from_backup_with_same_schedule(load_task, tmp_path):
    class Interruption(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if int(self.model.optimizer.iterations) == 5:
                raise KeyboardInterrupt

    expected, model = load_task(), load_task()
    expected.fit(TEXTS, NAMES, 8, 3, 0)
    with pytest.raises(KeyboardInterrupt):
        model.fit(
            TEXTS, NAMES, 8, 3, 0, [keras.callbacks.BackupAndRestore(tmp_path), Interruption()]
        )
    model.fit(TEXTS, NAMES, 8, 3, 0, [keras.callbacks.BackupAndRestore(tmp_path)])
    assert_same_weights(model, expected, 1e-6)


def test_fit_stops_early_on_validation_metric(load_task):
    stopping = keras.callbacks.EarlyStopping("val_accuracy", min_delta=2, patience=1)
    dataset = tf.data.Dataset.from_tensor_slices((TEXTS, NAMES))
    history = (
        load_task().fit(dataset, None, None, 9, 0, [stopping], validation_data=dataset).history
    )
    assert {name: len(values) for name, values in history.items()} == dict.fromkeys(
        ["loss", "accuracy", "val_loss", "val_accuracy"], 2
    )


def test_fit_of_embedder_matches_on_two_devices(load_task):
    histories = []
    for strategy in (tf.distribute.get_strategy(), create_mirrored_strategy()):
        with strategy.scope():
            pairs = (TEXTS, [text.replace("door", "bank") for text in TEXTS])
            model = load_task("embed")
            histories.append(model.fit(pairs, None, 8, verbose=0, validation_split=0.2).history)
    tiny.assert_same(*histories, 1e-3)


def test_evaluate_adds_regularizer_of_tagger(load_task):
    model, data = load_task("tag"), (["ada lived in london"], [[(0, 3, "PER")]])
    plain_loss = model.evaluate(*data, verbose=0)
    model.head.kernel.regularizer = keras.regularizers.L2(1.0)
    penalty = np.square(model.head.kernel).sum()
    assert model.evaluate(*data, verbose=0) == pytest.approx(plain_loss + penalty, rel=1e-5)


@pytest.mark.parametrize("task", ["embed", "tag", "answer"])
def test_compile_refuses_loss_that_would_be_ignored(task, get_task):
    with pytest.raises(InputError, match="does not support `loss`"):
        get_task(task).compile(loss="mse")


def test_call_takes_dict_by_name(get_model_directory, get_task):
    logits = tiny.compute_logits(get_model_directory("classify"), ["who lived"], ["ada"])
    actual = get_task("classify")({"question": ["who lived"], "context": ["ada"]})
    np.testing.assert_allclose(actual, torch.tensor(logits).softmax(1), atol=1e-4)


def test_read_data_orders_dataset_columns_by_name(get_task):
    dataset = tf.data.Dataset.from_tensor_slices(({"question": ["q"], "context": ["c"]}, ["c"]))
    assert keras_inputs.read_data(get_task("answer"), dataset)[:2] == ((["q"], ["c"]), ["c"])


@pytest.mark.parametrize("as_dataset", [False, True])
@pytest.mark.parametrize(
    ("labels", "expected"), [(["1", "2", "3"], ["1", "2"]), (LABELS, ["fig", "date"])]
)
def test_integer_labels_mean_the_same_in_lists_and_datasets(
    labels, expected, as_dataset, get_model_directory
):
    task = keras_bert.Classifier.from_pretrained(get_model_directory("embed"), labels=labels)
    arguments = (["a", "b"], [1, 2])
    data = keras_inputs.read_data(
        task, *([tf.data.Dataset.from_tensor_slices(arguments)] if as_dataset else arguments)
    )
    examples, _ = fit_data.convert_arrays(task, data.x, data.y)
    assert [labels[index] for index in task.tokenize_examples(examples).targets] == expected


def test_keras_file_keeps_optimizer_state(load_task, tmp_path):
    model = load_task()
    model.fit(TEXTS, NAMES, 8, verbose=0)
    model.save(tmp_path / "model.keras")
    assert_same_weights(model, loaded := keras.saving.load_model(tmp_path / "model.keras"), 0)
    for actual, expected in zip(loaded.optimizer.variables, model.optimizer.variables, strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("get_part", [lambda x: x, lambda x: x.encoder, lambda x: x.head])
def test_keras_file_keeps_frozen_layers(get_part, get_model_directory, tmp_path):
    model = keras_bert.load(get_model_directory("classify"))
    get_part(model).trainable = False
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert [w.trainable for w in loaded.weights] == [w.trainable for w in model.weights]
    assert len(loaded.trainable_weights) < len(loaded.weights)


def test_model_export_writes_saved_model_from_strings(get_model_directory, load_task, tmp_path):
    load_task().export(tmp_path / "exported", verbose=False)
    exported = tf.saved_model.load(tmp_path / "exported")
    actual = exported.serve(tf.constant(TEXTS))
    logits = torch.tensor(tiny.compute_logits(get_model_directory("classify"), TEXTS))
    np.testing.assert_allclose(actual, logits.softmax(1), atol=1e-4)


@pytest.mark.parametrize("task", ["classify", "tag", "answer", "embed"])
def test_fit_lowers_loss_of_new_head(task, tmp_path):
    texts, names = map(list, zip(*TRAIN_ROWS, strict=True))
    spans = [[(text.index(name), text.index(name) + len(name), "F")] for text, name in TRAIN_ROWS]
    task_class, settings, x, y = {
        "classify": (keras_bert.Classifier, {"labels": FRUITS}, texts, names),
        "tag": (keras_bert.Tagger, {"labels": ["O", "B-F", "I-F"]}, texts, spans),
        "answer": (keras_bert.Answerer, {}, (["who?"] * len(texts), texts), names),
        "embed": (keras_bert.Embedder, {}, (texts, names), None),
    }[task]
    directory = tiny.write_model(tmp_path, perturb_weights=False, initializer_range=0.1)
    model = task_class.from_pretrained(directory, **settings)
    model.compile(BertOptimizer(5e-3), jit_compile=False)
    history = model.fit(x, y, epochs=8, verbose=0, validation_data=(x, y)).history
    assert history["val_loss"][-1] < 0.7 * history["loss"][0]


def test_predict_of_tagger_takes_lists_of_words(get_task):
    tagger = get_task("tag")
    expected = tagger.infer(["ada lived", "in london"])
    tiny.assert_same(tagger.predict([["ada", "lived"], ["in", "london"]]), expected)


def test_custom_model_trains_equally_on_one_and_two_devices(get_model_directory):
    directory = get_model_directory("embed")
    tokenizer = keras_bert.Tokenizer.from_pretrained(directory)
    rows = tf.data.Dataset.from_tensor_slices((TEXTS[:16], np.arange(16.0))).batch(8)
    models = []
    for strategy in (tf.distribute.get_strategy(), create_mirrored_strategy()):
        with strategy.scope():
            tokens = {key: keras.Input((None,), dtype="int32") for key in tokenizer(["a"])}
            encoder = keras_bert.load(directory, dropout=0).encoder
            output = keras.layers.Dense(1, kernel_initializer="ones")
            models.append(keras.Model(tokens, output(encoder(tokens)["pooled_output"])))
            models[-1].compile(BertOptimizer(1e-3), "mse", jit_compile=False)
        models[-1].fit(rows.map(lambda text, y: (tokenizer(text), y)), verbose=0)
    assert np.abs(models[0].layers[-1].kernel - 1).max() > 1e-3
    assert_same_weights(*models)
