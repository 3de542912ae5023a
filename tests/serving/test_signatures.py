"""Signatures whose inputs are not one or two string columns, through batching and `Client`."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert
from keras_bert import export, serving
from keras_bert.export.runner import SavedModelRunner
from tests import tiny
from tests.export import checks
from tests.serving import helpers

TEXTS = tiny.TEXTS * 3
INPUTS = {
    "priced": {"price": np.linspace(-2, 7, len(TEXTS)).tolist()},
    "choice": {"choices": [["fig", "a red door", "plum"][: 2 + i % 2] for i in range(len(TEXTS))]},
    "spans": {"spans": [[(0, 1), (2, 4 + i % 3)] for i in range(len(TEXTS))]},
}
EACH_MODEL = pytest.mark.parametrize("name", INPUTS)


def create_priced_model(embedder):
    text, price = keras.Input((), dtype="string", name="text"), keras.Input((1,), name="price")
    vector = embedder.encoder(embedder.tokenizer(text))["pooled_output"]
    score = keras.layers.Dense(2)(keras.layers.Concatenate()([vector, price]))
    return keras.Model([text, price], {"score": score})


@pytest.fixture(scope="module")
def models(get_task, get_model_directory):
    spans = keras_bert.SpanClassifier.from_pretrained(
        get_model_directory("embed"), labels=["a", "b"]
    )
    spans.head.kernel.assign(np.random.default_rng(0).normal(size=spans.head.kernel.shape) / 10)
    priced = create_priced_model(get_task("embed"))
    return {"priced": priced, "choice": get_task("multiple_choice"), "spans": spans}


@pytest.fixture(scope="module")
def expected_records(models):
    prices = tf.constant(INPUTS["priced"]["price"])[:, None]
    scores = models["priced"]([tf.constant(TEXTS), prices])["score"]
    records = {name: models[name].infer(TEXTS, **INPUTS[name]) for name in ("choice", "spans")}
    return records | {"priced": [{"score": row} for row in scores.numpy().tolist()]}


@pytest.fixture(scope="module")
def export_directory(models, get_export_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("signatures")
    (directory / "choice").symlink_to(get_export_directory("multiple_choice").parent)
    for name in ("priced", "spans"):
        export.save(models[name], directory / name, runtime="tensorflow")
    config_text = helpers.format_model_config(**{name: directory / name for name in models})
    (directory / "models.config").write_text(config_text)
    return directory


@pytest.fixture(scope="module")
def endpoint(export_directory):
    with helpers.start_server(
        model_config_file=export_directory / "models.config",
        enable_model_warmup=False,
        max_batch_size=4,
        max_request_texts=50,
        num_batch_threads=1,
    ) as endpoint:
        yield endpoint


@EACH_MODEL
@pytest.mark.parametrize("batch_size", [5, 64])
def test_split_request_returns_model_records(endpoint, expected_records, name, batch_size):
    with serving.Client(endpoint.address, name, batch_size=batch_size) as client:
        tiny.assert_same(client.infer(TEXTS, **INPUTS[name]), expected_records[name])


@EACH_MODEL
def test_merged_requests_return_model_records(endpoint, expected_records, name, monkeypatch):
    client, [(key, values)] = serving.Client(endpoint.address, name), INPUTS[name].items()
    metadata, run_signature = client.metadata, SavedModelRunner.run
    row_counts, released = [], threading.Event()

    def run_when_released(runner, signature, inputs, *arguments):
        row_counts.append(len(inputs["text"]))
        released.wait(helpers.TIMEOUT_SECONDS)
        return run_signature(runner, signature, inputs, *arguments)

    monkeypatch.setattr(serving.Client, "metadata", metadata)  # It is never fetched again.
    monkeypatch.setattr(SavedModelRunner, "run", run_when_released)
    with ThreadPoolExecutor(len(TEXTS)) as executor:
        rows = zip(TEXTS, values, strict=True)
        futures = [executor.submit(client.infer, [text], **{key: [value]}) for text, value in rows]
        helpers.wait_until(lambda: endpoint.server._middleware.request_count == len(TEXTS))
        released.set()
    tiny.assert_same([future.result()[0] for future in futures], expected_records[name])
    assert max(row_counts) > 1


def test_rest_instances_take_numeric_feature(endpoint, expected_records):
    instances = [{"text": TEXTS[0], "price": INPUTS["priced"]["price"][0]}]
    reply = endpoint.send_http("/v1/models/priced:predict", {"instances": instances})[1]
    tiny.assert_same(reply["predictions"], [expected_records["priced"][0]["score"]])


def test_rest_instances_take_choices(endpoint, expected_records):
    body = {"instances": [{"text": TEXTS[0], "choices": INPUTS["choice"]["choices"][0]}]}
    [prediction] = endpoint.send_http("/v1/models/choice:predict", body)[1]["predictions"]
    tiny.assert_same(prediction["scores"], expected_records["choice"][0]["scores"])


def test_predict_sends_marked_spans_to_server(run, models, endpoint):
    flags = {"server": endpoint.address, "model_name": "spans"}
    records = run("predict", "a [[fine]] film ||| the [[bank]]", **flags)
    expected = models["spans"].infer(["a fine film"], ["the bank"], spans=[[(2, 6), (4, 8)]])
    tiny.assert_same(records, expected)


@pytest.mark.slow
def test_exports_pass_tf_serving_checks(export_directory):
    checks.check_export(*(export_directory / name / "1" for name in ("choice", "spans")))


def test_static_dimension_is_checked(endpoint):
    with pytest.raises(grpc.RpcError, match=r"spans must have shape \[-1, 2, 2\]; received"):
        endpoint.predict(["a"], "spans", spans=[[[0, 1]]])


def test_each_choice_counts_as_text(endpoint):
    body = {"instances": [{"text": "a", "choices": ["b"] * 30}] * 2}
    assert "60 texts" in endpoint.send_http("/v1/models/choice:predict", body)[1]["error"]
