"""Published checkpoints, through Keras, the SavedModel and gRPC, against their own libraries."""

import subprocess
import sys

import numpy as np
import pytest
import sentence_transformers
import transformers

import keras_bert
from keras_bert import export, serving
from tests import tiny
from tests.export.checks import check_export

MPNET, MODERNBERT = "sentence-transformers/all-mpnet-base-v2", "answerdotai/ModernBERT-base"
TEXTS = [
    "Δ Émile paid €5 in Zürich, 학교 and 北京 «fast» 🪴.",
    "",
    "The trophy didn't fit in the suitcase because it was too big. " * 30,
    "fine",
]
# 2,004 tokens for ModernBERT.
LONG_TEXT = " ".join(f"On day {day}, the ferry left the harbour late." for day in range(1, 183))


def mark_slow(*names):
    return [pytest.param(name, marks=pytest.mark.slow) for name in names]


def infer_through_each_interface(task, directory, *inputs):
    """Yields the records from Keras, from an export, and from a server."""
    yield task.infer(*inputs)
    # ModernBERT-base amplifies float32 rounding at single tokens, which `encode` returns.
    tolerance = 1e-2 if task.encoder.config.model_type == "modernbert" else 1e-4
    check_export(export.save(task, directory), tolerance=tolerance)
    yield export.load(directory).infer(*inputs)
    config = serving.ServerConfig(model_base_path=directory, port=0, rest_api_port=-1)
    with serving.Server(config) as server:
        yield serving.Client(server.address, timeout=300).infer(*inputs)


@pytest.mark.parametrize(
    "model",
    [
        pytest.param("sentence-transformers/all-MiniLM-L6-v2", marks=pytest.mark.integration),
        *mark_slow(
            "google/bert_uncased_L-2_H-128_A-2",
            "google-bert/bert-base-uncased",
            "google-bert/bert-base-cased",
            "google-bert/bert-base-multilingual-cased",
            "intfloat/e5-small-v2",
            "distilbert/distilbert-base-uncased",
            "albert/albert-base-v2",
            "FacebookAI/roberta-base",
            "FacebookAI/xlm-roberta-base",
            "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
            MPNET,
            MODERNBERT,
        ),
    ],
)
def test_embeddings_equal_sentence_transformers(model, tmp_path):
    texts = [*TEXTS, LONG_TEXT] if model == MODERNBERT else TEXTS
    expected = sentence_transformers.SentenceTransformer(model).encode(texts, batch_size=1)
    for records in infer_through_each_interface(keras_bert.load(model, "embed"), tmp_path, texts):
        np.testing.assert_allclose(tiny.get_column(records, "embedding"), expected, atol=1e-4)


@pytest.mark.parametrize("model", mark_slow("cross-encoder/ms-marco-MiniLM-L6-v2"))
def test_reranker_logits_equal_transformers(model, tmp_path):
    inputs = (["what didn't fit?"] * 3, [TEXTS[0], *TEXTS[2:]])
    expected = tiny.compute_logits(model, *inputs)
    for records in infer_through_each_interface(keras_bert.load(model), tmp_path, *inputs):
        np.testing.assert_allclose(tiny.get_column(records, "logits"), expected, atol=1e-3)


@pytest.mark.parametrize(
    "model", mark_slow("google-bert/bert-large-uncased-whole-word-masking-finetuned-squad")
)
def test_answer_equals_transformers(model, tmp_path):
    inputs = (["Where did Ada live?"], ["Ada Lovelace lived in London with her family."])
    _, outputs = tiny.run_reference(model, transformers.AutoModelForQuestionAnswering, *inputs)
    starts, ends = outputs.start_logits[0], outputs.end_logits[0]
    margin = pytest.approx(float(starts[0] + ends[0] - starts.max() - ends.max()), abs=1e-3)
    for [record] in infer_through_each_interface(keras_bert.load(model), tmp_path, *inputs):
        assert (record["answer"], record["no_answer_margin"]) == ("London", margin)


@pytest.mark.parametrize("model", mark_slow("google-bert/bert-base-uncased", MODERNBERT))
def test_filled_masks_equal_transformers(model, tmp_path):
    text = "He glanced down at his gold [MASK] and realized he was late."
    expected = [
        {"token": item["token_str"].strip(), "score": pytest.approx(item["score"], abs=1e-4)}
        for item in transformers.pipeline("fill-mask", model)(text)
    ]
    task = keras_bert.load(model, "fill_mask")
    for [record] in infer_through_each_interface(task, tmp_path, [text]):
        assert record["masks"] == [expected]


@pytest.mark.parametrize(
    "model",
    mark_slow(
        "albert/albert-base-v2",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        MPNET,
    ),
)
def test_int8_embeddings_are_close_to_sentence_transformers(model, tmp_path):
    reference = sentence_transformers.SentenceTransformer(model)
    quantized = export.load(export.save(keras_bert.load(model, "embed"), tmp_path, "int8"))
    actual = tiny.get_column(quantized.infer(TEXTS), "embedding").astype(np.float32)
    min_cosine = 0.985 if model == MPNET else 0.99  # MPNet has 0.989 on these edge cases.
    assert reference.similarity_pairwise(actual, reference.encode(TEXTS)).mean() >= min_cosine


@pytest.mark.slow
@pytest.mark.parametrize("is_exported", [False, True])
def test_modernbert_embeds_8192_tokens_in_under_4_gigabytes(is_exported, tmp_path):
    model = f"keras_bert.load({MODERNBERT!r}, 'embed')"
    if is_exported:
        directory = export.save(keras_bert.load(MODERNBERT, "embed"), tmp_path)
        model = f"keras_bert.export.load({directory!r})"
    # `ru_maxrss` would include the memory of this process, which the child inherits at first.
    program = (
        "import sys, keras_bert\n"
        f"model = {model}\n"
        "assert model.metadata.max_length == 8192 and model.infer(sys.argv[1:])[0]['truncated']\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    command = [sys.executable, "-c", program, LONG_TEXT * 5]
    peak_bytes = 1024 * int(subprocess.run(command, capture_output=True, check=True).stdout)
    print(f"Peak resident memory: {peak_bytes / 1e9:.2f} GB")
    assert peak_bytes < 4e9
