"""Each task's records, against transformers and on edge-case input."""

import json

import numpy as np
import pytest
import tensorflow as tf
import transformers

import keras_bert
from keras_bert.tasks.distributed_inference import DistributedModel
from keras_bert.training import distribution
from keras_bert.training.config import TrainingConfig
from tests import tiny

EDGE_CASE_TEXTS = [
    *("", " \t\n", b"broken \xff\xfe \xe2\x82", "\ud83d half", "[SEP] [CLS]"),
    *("x" * 100_000, "the river " * 10_000),
]


def test_embedder_matches_transformers(get_task, get_model_directory):
    texts = [*tiny.TEXTS, "the river " * 100]
    records = get_task("embed").infer(texts)
    expected = tiny.compute_mean_vectors(get_model_directory("embed"), texts, max_length=64)
    np.testing.assert_allclose(tiny.get_column(records, "embedding"), expected, atol=1e-5)
    assert tiny.get_column(records, "truncated").tolist() == [False] * 4 + [True]


@pytest.mark.parametrize("pairs", [None, tiny.TEXTS[::-1]])
def test_classifier_matches_transformers(get_task, get_model_directory, pairs):
    records = get_task("classify").infer(tiny.TEXTS, pairs)
    expected = tiny.compute_logits(get_model_directory("classify"), tiny.TEXTS, pairs)
    np.testing.assert_allclose(tiny.get_column(records, "logits"), expected, atol=1e-5)
    assert [r["label"] for r in records] == [tiny.LABELS["classify"][i] for i in expected.argmax(1)]


def test_mask_filler_matches_transformers(get_task, get_model_directory):
    texts = ["no mask", "the [MASK] is [MASK].", "a[MASK]"]
    results = transformers.pipeline("fill-mask", str(get_model_directory("fill_mask")))(texts[1:])
    expected = [
        [[{"token": tiny.VOCABULARY[a["token"]], "score": a["score"]} for a in m] for m in masks]
        for masks in ([], results[0], [results[1]])
    ]
    tiny.assert_same([record["masks"] for record in get_task("fill_mask").infer(texts)], expected)


def test_mask_filler_fills_mask_beyond_max_length(get_task):
    task, padding = get_task("fill_mask"), "the river " * 200
    [record] = task.infer([f"[MASK] {padding}[MASK]"])
    [first_window] = task.infer(["[MASK] " + " ".join(padding.split()[: task.max_length - 3])])
    assert len(record["masks"]) == 2
    tiny.assert_same(record["masks"][0], first_window["masks"][0])


def test_tagger_matches_transformers(get_task, get_model_directory):
    texts = ["Oddvarina Quell flew to Tromsø", *tiny.TEXTS[:3]]
    directory = str(get_model_directory("tag"))
    pipeline = transformers.pipeline("ner", directory, aggregation_strategy="first")
    expected = [
        [
            {
                "text": text[e["start"] : e["end"]],
                "label": e["entity_group"],
                "start": e["start"],
                "end": e["end"],
                "score": float(e["score"]),
            }
            for e in entities
        ]
        for text, entities in zip(texts, pipeline(texts), strict=True)
    ]
    assert any(expected)
    tiny.assert_same([record["entities"] for record in get_task("tag").infer(texts)], expected)


def test_answerer_returns_best_span_of_transformers(get_task, get_model_directory):
    questions, contexts = tiny.get_inputs("answer")
    inputs, outputs = tiny.run_reference(
        get_model_directory("answer"), tiny.CLASSES["answer"], questions, contexts
    )
    for row, record in enumerate(get_task("answer").infer(questions, contexts)):
        tokens = [index for index, part in enumerate(inputs.sequence_ids(row)) if part == 1]
        first, last = max(
            ((a, b) for a in tokens for b in tokens if a <= b < a + 30),
            key=lambda span: outputs.start_logits[row, span[0]] + outputs.end_logits[row, span[1]],
        )
        start, end = inputs[row].offsets[first][0], inputs[row].offsets[last][1]
        assert (record["start"], record["end"]) == (start, end)
        assert record["answer"] == contexts[row][start:end]


@pytest.mark.parametrize("settings", [{"max_length": 24}, {"max_length": 32, "doc_stride": 64}])
def test_answerer_windows_cover_context(get_model_directory, settings):
    task = keras_bert.load(get_model_directory("answer"), **settings)
    inputs = {"question": tf.constant(["who " * 30]), "context": tf.constant(["blue " * 100])}
    spans = task.preprocess(inputs).context.windows.spans
    bounds = zip(spans.starts.numpy(), (spans.starts + spans.lengths).numpy(), strict=True)
    assert {index for start, stop in bounds for index in range(start, stop)} == set(range(100))


def test_answerer_uses_positional_max_length(tmp_path):
    task = keras_bert.load(tiny.write_model(tmp_path, "answer", max_position_embeddings=512))
    longer = keras_bert.Answerer(task.tokenizer, task.encoder, 512)
    assert (task.max_length, longer.max_length) == (384, 512)


def test_infer_uses_setting_changed_after_first_call(get_model_directory):
    task = keras_bert.load(get_model_directory("answer"))
    assert task.infer(["who?"], ["ada"])[0]["answer"] == "ada"
    task.no_answer_threshold = -1e6
    assert task.infer(["who?"], ["ada"])[0]["answer"] == ""


@pytest.mark.parametrize("name", tiny.CLASSES)
def test_infer_returns_no_records_for_no_texts(name, get_task):
    assert get_task(name).infer(*tiny.get_inputs(name, [])) == []


@pytest.mark.parametrize("name", tiny.CLASSES)
def test_infer_isolates_edge_case_texts(name, get_task):
    task, inputs = get_task(name), tiny.get_inputs(name)
    edge_cases = [EDGE_CASE_TEXTS] * len(inputs)
    if name == "multiple_choice":
        edge_cases[1] = [[text, "a"] for text in EDGE_CASE_TEXTS]
    together = task.infer(*([*a, *b] for a, b in zip(edge_cases, inputs, strict=True)))
    json.dumps(together, allow_nan=False)
    single = [task.infer(*([text] for text in row))[0] for row in zip(*inputs, strict=True)]
    tiny.assert_same(together[len(EDGE_CASE_TEXTS) :], single, 1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["a text"], "in a list"), ([[None]], r"texts\[0\]"), ([["a"], ["b"]], "not pairs")],
)
def test_infer_refuses_invalid_arguments(get_task, arguments, message):
    with pytest.raises(keras_bert.InputError, match=message):
        get_task("embed").infer(*arguments)


@pytest.mark.parametrize(
    ("name", "xla"),
    [
        ("classify", False),
        *(pytest.param(x, True, marks=pytest.mark.slow) for x in ("embed", "tag", "answer")),
    ],
)
def test_distributed_model_matches_infer(name, xla, get_task, get_model_directory):
    # Three shards: two that fill up with sequences or with tokens, and a partial one.
    texts = [*tiny.TEXTS * 90, *["the river bank " * 40] * 60]
    config = TrainingConfig(num_cpu_devices=2, xla=xla)
    strategy = distribution.create_strategy(config)
    with distribution.create_model_scope(strategy, config):
        task = keras_bert.load(get_model_directory(name), name)
    inputs = tiny.get_inputs(name, texts)
    actual = DistributedModel(task, config, strategy).infer(*inputs)
    tiny.assert_same(actual, get_task(name).infer(*inputs))
