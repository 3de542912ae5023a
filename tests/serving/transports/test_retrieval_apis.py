"""The OpenAI, text-embeddings-inference and Cohere APIs, with their own clients where possible."""

import huggingface_hub
import numpy as np
import openai
import pytest
import scipy.special
import sentence_transformers
import torch
import transformers

import keras_bert
from keras_bert.serving import errors
from keras_bert.serving.transports import tei_api
from tests import tiny
from tests.serving.helpers import NO_WARMUP, start_server

MODEL_ID = "team/embedder"
QUERY, TEXTS = "where did ada live?", tiny.TEXTS
LONG_TEXT = "blue " * 100


@pytest.fixture(scope="module")
def embedder_endpoint(get_export_directory):
    with start_server(
        model_base_path=get_export_directory("embed"), model_id=MODEL_ID, **NO_WARMUP
    ) as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def openai_client(embedder_endpoint):
    http_client = openai.DefaultHttpxClient(trust_env=False)
    base_url = f"{embedder_endpoint.url}/v1"
    with openai.OpenAI(base_url=base_url, api_key="none", http_client=http_client) as client:
        yield client


@pytest.fixture
def inference_client(embedder_endpoint, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    return huggingface_hub.InferenceClient(embedder_endpoint.url, token="none")


@pytest.fixture(scope="module")
def expected_vectors(get_model_directory):
    return tiny.compute_mean_vectors(get_model_directory("embed"), TEXTS)


@pytest.fixture(scope="module")
def expected_logits(reranker_directory):
    model = sentence_transformers.CrossEncoder(str(reranker_directory), device="cpu")
    return model.predict([(QUERY, text) for text in TEXTS], activation_fn=torch.nn.Identity())


def normalize_rows(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def get_vectors(response):
    return np.array([row.embedding for row in response.data])


@pytest.mark.parametrize("arguments", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_openai_embeddings_match_reference(openai_client, expected_vectors, arguments):
    response = openai_client.embeddings.create(model="any-name", input=TEXTS, **arguments)
    np.testing.assert_allclose(get_vectors(response), expected_vectors, atol=1e-4)


def test_openai_usage_counts_tokens_after_truncation(openai_client):
    response = openai_client.embeddings.create(model=MODEL_ID, input=["blue door", LONG_TEXT])
    assert response.usage.total_tokens == 4 + 64
    assert [row.truncated for row in response.data] == [False, True]


def test_openai_dimensions_truncate_vectors(openai_client, expected_vectors):
    response = openai_client.embeddings.create(model=MODEL_ID, input=TEXTS, dimensions=8)
    np.testing.assert_allclose(get_vectors(response), expected_vectors[:, :8], atol=1e-4)


def test_openai_token_arrays_match_texts(openai_client, get_model_directory):
    directory, texts = get_model_directory("embed"), [*TEXTS, LONG_TEXT]
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    token_ids = tokenizer(texts)["input_ids"]
    expected = tiny.compute_mean_vectors(directory, texts, max_length=64)
    response = openai_client.embeddings.create(model=MODEL_ID, input=token_ids)
    np.testing.assert_allclose(get_vectors(response), expected, atol=1e-4)
    response = openai_client.embeddings.create(model=MODEL_ID, input=token_ids[0])
    np.testing.assert_allclose(get_vectors(response), expected[:1], atol=1e-4)
    assert response.usage.total_tokens == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input": []}, "must not be empty"),
        ({"input": ["a", 1]}, "all texts or all token ids"),
        ({"input": [[2, 3], [2, 100_257, 3]]}, "Input 1 is not from"),
        ({"input": "a", "extra_body": {"prompt_name": "title"}}, "prompt_name"),
        ({"input": [None]}, r"\$\.input\[0\]"),
        ({"input": "a", "dimensions": 33}, "between 1 and 32"),
        ({"input": "a", "encoding_format": "int8"}, "encoding_format"),
    ],
    ids=str,
)
def test_openai_rejects_invalid_request(openai_client, arguments, message):
    with pytest.raises(openai.BadRequestError, match=message):
        openai_client.embeddings.create(model=MODEL_ID, **arguments)


def test_openai_lists_models(openai_client):
    assert [model.id for model in openai_client.models.list()] == ["default", MODEL_ID]


def test_openai_retrieves_model_by_id(openai_client):
    assert openai_client.models.retrieve(MODEL_ID).id == MODEL_ID


@pytest.mark.parametrize(
    ("model", "status"), [("embed", 200), (None, 200), ("tag", 400), ("absent", 404)]
)
def test_model_field_selects_among_several_models(endpoint, model, status):
    assert endpoint.send_http("/v1/embeddings", {"input": "a", "model": model})[0] == status


@pytest.mark.parametrize("arguments", [{}, {"normalize": False}, {"dimensions": 8}], ids=str)
def test_feature_extraction_matches_reference(inference_client, expected_vectors, arguments):
    expected = expected_vectors[:, : arguments.get("dimensions")]
    expected = normalize_rows(expected) if arguments.get("normalize", True) else expected
    vectors = inference_client.feature_extraction(TEXTS, **arguments)
    np.testing.assert_allclose(vectors, expected, atol=1e-4)


def test_sentence_similarity_matches_reference(inference_client, expected_vectors):
    source, *others = normalize_rows(expected_vectors)
    similarities = inference_client.sentence_similarity(TEXTS[0], TEXTS[1:])
    np.testing.assert_allclose(similarities, others @ source, atol=1e-4)


def test_embed_returns_list_for_single_text(embedder_endpoint, expected_vectors):
    vectors = embedder_endpoint.send_http("/embed", {"inputs": TEXTS[0]})[1]
    np.testing.assert_allclose(vectors, normalize_rows(expected_vectors[:1]), atol=1e-4)


@pytest.mark.parametrize("raw_scores", [False, True])
def test_rerank_matches_cross_encoder(endpoint, expected_logits, raw_scores):
    body = {"query": QUERY, "texts": TEXTS, "raw_scores": raw_scores}
    scores = expected_logits if raw_scores else scipy.special.expit(expected_logits)
    expected = [{"index": int(i), "score": float(scores[i])} for i in np.argsort(-expected_logits)]
    tiny.assert_same(endpoint.send_http("/rerank", body)[1], expected)


def test_rerank_returns_texts_on_request(endpoint):
    results = endpoint.send_http("/rerank", {"query": QUERY, "texts": TEXTS, "return_text": True})[
        1
    ]
    assert {result["index"]: result["text"] for result in results} == dict(enumerate(TEXTS))


@pytest.mark.parametrize(
    ("path", "body", "status", "error_type"),
    [
        ("/embed", {"inputs": []}, 400, "Empty"),
        ("/embed", b"{", 400, "Validation"),
        ("/embed", {"input": "a"}, 422, "Validation"),
        ("/embed", {"inputs": ["a"] * 101}, 413, "Validation"),
        ("/embed", {"inputs": LONG_TEXT, "truncate": False}, 413, "Validation"),
        ("/embed", {"inputs": LONG_TEXT, "truncation_direction": "Left"}, 422, "Validation"),
        ("/embed", {"inputs": "a", "prompt_name": "title"}, 422, "Validation"),
        ("/embed", {"inputs": "a", "model": "score"}, 424, "Backend"),
        ("/rerank", {"query": "a", "texts": []}, 400, "Empty"),
        ("/rerank", {"query": "a", "texts": ["b"], "model": "default"}, 424, "Backend"),
    ],
)
def test_tei_error_has_its_status_and_type(endpoint, path, body, status, error_type):
    actual_status, reply = endpoint.send_http(path, body)
    assert (actual_status, reply["error_type"]) == (status, error_type)


def test_tei_overload_is_429():
    status, reply = tei_api.format_error(errors.OverloadedError("the queue is full"))
    assert (status, reply["error_type"]) == (429, "Overloaded")


def test_info_describes_embedder(embedder_endpoint):
    info = embedder_endpoint.send_http("/info")[1]
    expected = {
        "model_id": MODEL_ID,
        "model_dtype": "float32",
        "model_type": {"embedding": {"pooling": "mean"}},
        "max_input_length": 64,
        "max_client_batch_size": 10_000,
        "version": keras_bert.__version__,
    }
    assert {key: info[key] for key in expected} == expected


def test_info_rejects_other_model(endpoint):
    assert endpoint.send_http("/info?model=tag")[0] == 424


def test_info_describes_reranker(endpoint):
    labels = {"id2label": {"0": "score"}, "label2id": {"score": 0}}
    assert endpoint.send_http("/info?model=score")[1]["model_type"] == {"reranker": labels}


@pytest.mark.parametrize("documents", [TEXTS, [{"text": text} for text in TEXTS]])
def test_cohere_rerank_returns_top_documents(endpoint, expected_logits, documents):
    body = {"model": "score", "query": QUERY, "documents": documents, "top_n": 2}
    scores = scipy.special.expit(expected_logits).tolist()
    expected = [
        {"index": index, "relevance_score": scores[index], "document": {"text": TEXTS[index]}}
        for index in np.argsort(-expected_logits)[:2].tolist()
    ]
    tiny.assert_same(endpoint.send_http("/v1/rerank", body)[1]["results"], expected)


def test_cohere_rerank_joins_rank_fields(endpoint, expected_logits):
    document = {"title": "blue", "body": "door", "year": 1}
    body = {"query": QUERY, "documents": [document], "rank_fields": ["title", "body"]}
    [result] = endpoint.send_http("/v1/rerank", body | {"return_documents": False})[1]["results"]
    score = float(scipy.special.expit(expected_logits[0]))
    tiny.assert_same(result, {"index": 0, "relevance_score": score})


def test_cohere_rerank_counts_tokens_of_largest_request(endpoint):
    reply = endpoint.send_http("/v1/rerank", {"query": "a", "documents": ["blue door"] * 100})[1]
    assert reply["usage"] == {"total_tokens": 6 * 100}


def test_cohere_rerank_names_document_without_text(endpoint):
    status, reply = endpoint.send_http("/v1/rerank", {"query": "a", "documents": ["a", {}]})
    assert (status, reply["message"]) == (400, "documents[1] has no string field 'text'.")
