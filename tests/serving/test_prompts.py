"""Prompts and `truncate_dim` on a normalizing embedder, against sentence-transformers."""

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import keras_bert
from keras_bert import export, serving
from tests import tiny
from tests.serving.helpers import start_server

PROMPTS = {"query": "where is ", "passage": "the "}
EACH_PROMPT = pytest.mark.parametrize("prompt_name", [None, "query"])


@pytest.fixture(scope="module")
def reference(get_model_directory):
    encoder = modules.Transformer(str(get_model_directory("embed")))
    pipeline = [encoder, modules.Pooling(32), modules.Normalize()]
    return SentenceTransformer(modules=pipeline, prompts=PROMPTS, default_prompt_name="passage")


@pytest.fixture(scope="module")
def endpoint(reference, tmp_path_factory):
    directory = tmp_path_factory.mktemp("prompts")
    reference.save(str(directory), create_model_card=False)
    version_directory = export.save(
        keras_bert.load(directory), directory / "export", runtime="tensorflow"
    )
    with start_server(model_base_path=version_directory, enable_model_warmup=False) as endpoint:
        yield endpoint


@EACH_PROMPT
def test_client_applies_prompt_and_truncate_dim(endpoint, reference, prompt_name):
    options = {"prompt_name": prompt_name, "truncate_dim": 8}
    records = serving.Client(endpoint.address).infer(tiny.TEXTS, **options)
    expected = reference.encode(tiny.TEXTS, **options)
    np.testing.assert_allclose(tiny.get_column(records, "embedding"), expected, atol=1e-4)


def test_client_similarity_matches_reference(endpoint, reference):
    client, expected = serving.Client(endpoint.address), reference.encode(tiny.TEXTS)
    records = client.infer(tiny.TEXTS)
    np.testing.assert_allclose(
        client.similarity(records, records), expected @ expected.T, atol=1e-4
    )


@EACH_PROMPT
def test_embed_route_applies_prompt(endpoint, reference, prompt_name):
    vectors = endpoint.send_http("/embed", {"inputs": tiny.TEXTS, "prompt_name": prompt_name})[1]
    expected = reference.encode(tiny.TEXTS, prompt_name=prompt_name)
    np.testing.assert_allclose(vectors, expected, atol=1e-4)


@pytest.mark.parametrize(("prompt_name", "token_count"), [(None, 5), ("query", 6)])
def test_openai_usage_includes_prompt(endpoint, prompt_name, token_count):
    body = {"input": "blue door", "prompt_name": prompt_name}
    assert endpoint.send_http("/v1/embeddings", body)[1]["usage"]["total_tokens"] == token_count


@pytest.mark.parametrize(
    ("input_type", "prompt_name"),
    [("query", "query"), ("search_query", "query"), ("document", "passage")],
)
def test_openai_input_type_selects_prompt(endpoint, reference, input_type, prompt_name):
    body = {"input": tiny.TEXTS, "input_type": input_type}
    rows = endpoint.send_http("/v1/embeddings", body)[1]["data"]
    expected = reference.encode(tiny.TEXTS, prompt_name=prompt_name)
    np.testing.assert_allclose(tiny.get_column(rows, "embedding"), expected, atol=1e-4)


def test_embed_route_without_normalize_keeps_truncated_vectors(endpoint, reference):
    body = {"inputs": tiny.TEXTS, "dimensions": 8, "normalize": False}
    expected = reference.encode(tiny.TEXTS, truncate_dim=8, normalize_embeddings=False)
    np.testing.assert_allclose(endpoint.send_http("/embed", body)[1], expected, atol=1e-4)


def test_openai_dimensions_keep_unit_length(endpoint, reference):
    rows = endpoint.send_http("/v1/embeddings", {"input": tiny.TEXTS, "dimensions": 8})[1]["data"]
    expected = reference.encode(tiny.TEXTS, truncate_dim=8, normalize_embeddings=True)
    np.testing.assert_allclose(tiny.get_column(rows, "embedding"), expected, atol=1e-4)
