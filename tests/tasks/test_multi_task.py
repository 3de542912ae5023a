import keras
import numpy as np
import pytest
import tensorflow as tf
import transformers

import keras_bert
from keras_bert import InputError, export, serving
from keras_bert.inference.graph import InferenceGraph
from keras_bert.tasks.defaults import get_default_learning_rate
from keras_bert.training.objective import mix_objectives
from keras_bert.training.schedules import LinearSchedule
from keras_bert.training.trainer import Trainer
from tests import tiny
from tests.tokenizers.tiny_tokenizers import write_tokenizer

TASK_NAMES = {"fruit": "classify", "names": "tag", "vectors": "embed", "reader": "answer"}
# The last text is longer than the model's limit: two tasks truncate it, and one reads windows.
TEXTS = [*tiny.TEXTS, tiny.TEXTS[0], "", "ada lived in london " * 30]


def create_model(directory):
    """Returns a multi-task model on the encoder in `directory`, with random heads."""
    keras.utils.set_random_seed(0)
    first = keras_bert.Classifier.from_pretrained(directory, labels=tiny.LABELS["classify"])
    first.untrained_head, parts = None, (first.tokenizer, first.encoder)
    tasks = [
        first,
        keras_bert.Tagger(*parts, labels=tiny.LABELS["tag"]),
        keras_bert.Embedder(*parts, pooling="max"),
        keras_bert.Answerer(*parts),
    ]
    for head in filter(None, (task.head for task in tasks)):
        head.kernel.assign(np.random.normal(size=head.kernel.shape))
    return keras_bert.MultiTask(dict(zip(TASK_NAMES, tasks, strict=True)))


@pytest.fixture(scope="module")
def model(get_model_directory):
    return create_model(get_model_directory("embed"))


@pytest.fixture(scope="module")
def expected_records(model):
    """The records of each single-text task, run by itself."""
    columns = {name: model.tasks[name].infer(TEXTS) for name in ("fruit", "names", "vectors")}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@pytest.fixture(scope="module")
def model_directory(model, tmp_path_factory):
    model.save_pretrained(directory := tmp_path_factory.mktemp("multi_task"))
    return directory


@pytest.fixture(scope="module")
def export_directory(model_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    export.save(keras_bert.load(model_directory), directory, runtime="onnx")
    return directory


def test_default_signature_encodes_each_short_text_once(model):
    token_counts = []

    def count_tokens(hidden_states, lengths):
        token_counts.append(int(hidden_states.shape[0]))
        return hidden_states

    graph = InferenceGraph(model, count_tokens)
    inputs = {"text": keras.ops.convert_to_tensor(["blue door", "a fine film"])}
    sequences, _, features = model.preprocess(inputs)
    graph._run_micro_batches(sequences, features)
    assert token_counts == [4 + 5]


def test_export_gives_records_of_separate_tasks(export_directory, expected_records):
    tiny.assert_same(export.load(export_directory).infer(TEXTS), expected_records)


def test_export_stores_encoder_once(model, export_directory):
    stored_bytes = next(export_directory.glob("1/variables/*.data-*")).stat().st_size
    assert stored_bytes < 1.5 * 4 * model.encoder.count_params()


def test_server_runs_all_tasks_or_one(model, export_directory, expected_records):
    config = serving.ServerConfig(model_base_path=export_directory, port=0)
    questions = ["where did ada live?"] * len(TEXTS)
    with serving.Server(config) as server:
        client = serving.Client(server.address)
        tiny.assert_same(client.infer(TEXTS), expected_records)
        actual = client.infer(questions, TEXTS, task="reader")
    tiny.assert_same(actual, model.tasks["reader"].infer(questions, TEXTS))


def test_predict_selects_task_of_export(export_directory, expected_records, run):
    actual = run("predict", TEXTS[1], model=export_directory, task="names")
    tiny.assert_same(actual, [expected_records[1]["names"]])


def test_infer_of_pairs_asks_for_task(model):
    with pytest.raises(InputError, match="choose a `task`: fruit, names, vectors, reader"):
        model.infer(["a"], ["b"])


def test_one_task_saves_as_transformers_model(model_directory, expected_records, tmp_path):
    keras_bert.load(model_directory, "fruit").save_pretrained(tmp_path)
    expected = [record["fruit"]["logits"] for record in expected_records[:4]]
    np.testing.assert_allclose(tiny.compute_logits(tmp_path, TEXTS[:4]), expected, atol=1e-3)


def test_directory_opens_in_transformers_as_encoder(model_directory, get_model_directory):
    expected = tiny.compute_mean_vectors(get_model_directory("embed"), tiny.TEXTS)
    np.testing.assert_allclose(tiny.compute_mean_vectors(model_directory, tiny.TEXTS), expected)


@pytest.mark.parametrize("model_type", ["distilbert", "roberta", "modernbert"])
def test_directory_keeps_weights_of_family(model_type, tmp_path):
    write_tokenizer(tmp_path / "base", model_type.replace("distilbert", "bert"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "base")
    shape = tiny.SHAPE | {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    config = transformers.AutoConfig.for_model(model_type, **shape)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path / "base")
    model = create_model(tmp_path / "base")
    model.save_pretrained(tmp_path / "saved")
    for actual, expected in zip(
        keras_bert.load(tmp_path / "saved").weights, model.weights, strict=True
    ):
        np.testing.assert_array_equal(actual, expected, err_msg=actual.path)


def test_keras_file_keeps_shared_encoder(model, tmp_path):
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for actual, expected in zip(loaded.weights, model.weights, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_fit_updates_only_heads_with_data(get_model_directory):
    model = create_model(get_model_directory("embed"))
    model.compile(jit_compile=False)
    before = {name: model.tasks[name].head.kernel.numpy() for name in ("fruit", "names", "reader")}
    x = {"fruit": ["a plum", "a fig"], "names": ["ada lived"]}
    model.fit(x, {"fruit": ["plum", "fig"], "names": [[(0, 3, "PER")]]}, epochs=2, verbose=0)
    changed = [
        name for name in before if (model.tasks[name].head.kernel.numpy() != before[name]).any()
    ]
    assert changed == ["fruit", "names"]


def test_fit_gives_each_task_its_default_rate_and_batch_size(get_model_directory, monkeypatch):
    trainers = []
    monkeypatch.setattr(Trainer, "train", lambda self, *_: trainers.append(self))
    model = create_model(get_model_directory("embed"))
    fruit = tf.data.Dataset.from_tensor_slices((["a plum"] * 6, ["plum"] * 6)).batch(2)
    model.fit({"fruit": fruit, "names": ["ada"]}, {"names": [[(0, 3, "PER")]]}, epochs=2000)
    schedule = trainers[0].schedule
    assert schedule.num_train_steps == (3 + 1) * 2000
    assert schedule.objective_rates == [
        get_default_learning_rate(model.tasks[name], step_count)
        for name, step_count in [("fruit", 6000), ("names", 2000)]
    ]
    assert len(set(schedule.objective_rates)) == 2


def test_mixture_has_each_step_of_each_objective_once():
    mixture = mix_objectives([None, None], [5, 2], seed=0)
    expected = [(0, step) for step in range(10)] + [(1, step) for step in range(4)]
    assert sorted(map(mixture.select, range(14))) == expected


def test_mixture_schedule_uses_peak_rate_of_each_steps_objective():
    schedules = [LinearSchedule(1.0, 2), LinearSchedule(4.0, 2)]
    schedule = LinearSchedule.combine(schedules)
    assert list(map(schedule.get_learning_rate, range(4), [0, 1, 0, 1])) == [1.0, 3.0, 0.5, 1.0]
