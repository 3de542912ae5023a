from concurrent import futures

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert
from keras_bert import export, serving
from tests import tiny
from tests.data.samples import format_csv
from tests.export.checks import check_export
from tests.serving import helpers

PRICES = [1.5, -2.0, 0.0, 7.0]


@pytest.fixture(scope="module")
def priced_model(get_task):
    """A functional model of a text and a number, with two named outputs."""
    task = get_task("embed")
    price = keras.Input((1,), name="price")
    text = keras.Input((), dtype="string", name="review")
    hidden_states = task.encoder(task.tokenizer(text))["sequence_output"]
    vector = keras.layers.GlobalAveragePooling1D()(hidden_states)
    score = keras.layers.Dense(2)(keras.layers.Concatenate()([vector, price]))
    return keras.Model([price, text], {"score": score, "vector": vector})


@pytest.fixture(scope="module")
def expected_outputs(priced_model):
    return priced_model([tf.constant(PRICES)[:, None], tf.constant(tiny.TEXTS)])


@pytest.fixture(scope="module")
def export_directory(priced_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("priced")
    export.save(priced_model, directory)
    return directory


def assert_records_match(records, expected_outputs, tolerance=2e-5):
    assert list(records[0]) == list(expected_outputs)
    for name, expected in expected_outputs.items():
        np.testing.assert_allclose(tiny.get_column(records, name), expected, atol=tolerance)


def test_keras_export_has_a_field_for_each_output(export_directory, expected_outputs):
    model = export.load(export_directory)
    assert model.runner.runtime_name != "tensorflow"
    assert_records_match(model.infer(tiny.TEXTS, price=PRICES), expected_outputs)


def test_predict_reads_table_of_inputs(run, export_directory, expected_outputs, tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(format_csv(zip(PRICES, tiny.TEXTS, strict=True), ["price", "review"]))
    assert_records_match(run("predict", model=export_directory, input_file=path), expected_outputs)


def test_keras_export_answers_concurrent_clients(export_directory, expected_outputs):
    with (
        helpers.start_server(model_base_path=export_directory) as endpoint,
        serving.Client(endpoint.address) as client,
        futures.ThreadPoolExecutor(4) as pool,
    ):
        replies = pool.map(lambda text, p: client.infer([text], price=[p]), tiny.TEXTS, PRICES)
        assert_records_match([record for [record] in replies], expected_outputs)


@pytest.mark.slow
def test_keras_export_takes_mirrored_variables(get_model_directory, tmp_path):
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        task = keras_bert.load(get_model_directory("embed"))
        text = keras.Input((), dtype="string")
        vector = task.encoder(task.tokenizer(text))["pooled_output"]
        model = keras.Model(text, keras.layers.Dense(2, name="score")(vector))
    records = export.load(export.save(model, tmp_path, runtime="onnx")).infer(tiny.TEXTS)
    assert_records_match(records, {"score": model(tf.constant(tiny.TEXTS))})


def test_task_export_method_serves_a_tagger(get_task, tmp_path):
    task = get_task("tag")
    task.export(tmp_path / "tagger")
    exported = tf.saved_model.load(tmp_path / "tagger")
    outputs = exported.serve(tf.constant(tiny.TEXTS))
    records = task.metadata.parse_outputs({name: x.numpy() for name, x in outputs.items()})
    tiny.assert_same(records, task.infer(tiny.TEXTS))


def test_keras_export_names_its_inputs_when_one_is_missing(export_directory):
    with pytest.raises(keras_bert.InputError, match="review, price"):
        export.describe(export_directory).build_inputs(tiny.TEXTS)


@pytest.mark.slow
def test_keras_export_meets_the_tf_serving_contract(export_directory):
    check_export(export_directory / "1")


def test_keras_export_runs_in_int8(priced_model, expected_outputs, tmp_path):
    model = export.load(export.save(priced_model, tmp_path, "int8"))
    records = model.infer(tiny.TEXTS, price=PRICES)
    assert_records_match(records, expected_outputs, tolerance=0.1)
    assert np.abs(tiny.get_column(records, "vector") - expected_outputs["vector"]).max() > 1e-4


@pytest.mark.slow
def test_keras_export_takes_a_subclassed_model_with_two_encoders(get_task, tmp_path):
    class TwoTowerModel(keras.Model):
        def __init__(self):
            super().__init__()
            self.tokenizer = get_task("embed").tokenizer
            self.query_encoder = get_task("embed").encoder
            self.item_encoder = keras_bert.Encoder(self.query_encoder.config)
            self.categories = keras.layers.StringLookup(vocabulary=["blue door"])

        def call(self, inputs):
            query = self.query_encoder(self.tokenizer(inputs["query"]))["pooled_output"]
            item = self.item_encoder(self.tokenizer(inputs["item"]))["pooled_output"]
            category = tf.cast(self.categories(inputs["item"]), tf.float32)
            return tf.reduce_sum(query * item, axis=1) + category

    model, spec = TwoTowerModel(), tf.TensorSpec([None], tf.string)
    expected = model({"query": tf.constant(tiny.TEXTS), "item": tf.constant(tiny.TEXTS[::-1])})
    directory = export.save(model, tmp_path, input_signature={"query": spec, "item": spec})
    records = export.load(directory).infer(tiny.TEXTS, tiny.TEXTS[::-1])
    assert_records_match(records, {"output": expected})


def test_keras_export_refuses_a_model_without_text(tmp_path):
    model = keras.Sequential([keras.Input((3,), name="features"), keras.layers.Dense(1)])
    with pytest.raises(keras_bert.InputError, match=r"string input.*features"):
        export.save(model, tmp_path)
