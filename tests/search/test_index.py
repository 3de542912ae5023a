"""Ranking, reranking and answer extraction."""

import json
import random
import shutil

import numpy as np
import pytest
import pytrec_eval
import sentence_transformers

import keras_bert
from keras_bert import InputError, search
from keras_bert.search import beir, vector_index
from tests import tiny
from tests.project import ROOT
from tests.search import DOCUMENTS, TEXTS, get_ids

PROMPTS = {"query": "where is ", "document": "the "}


def test_dense_scores_equal_reference_cosines(index, get_model_directory):
    vectors = tiny.compute_mean_vectors(get_model_directory("embed"), ["who red kettle", *TEXTS])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = vectors[1:] @ vectors[0]
    [hits] = index.search(["red kettle"], mode="dense")
    assert get_ids(hits) == [f"d{position}" for position in np.argsort(-cosines)]
    np.testing.assert_allclose(tiny.get_column(hits, "score"), -np.sort(-cosines), atol=1e-4)


@pytest.mark.parametrize("similarity", ["dot", "euclidean", "manhattan"])
def test_dense_scores_use_prompts_and_similarity_of_model(
    get_model_directory, tmp_path, similarity
):
    reference = sentence_transformers.SentenceTransformer(
        str(get_model_directory("embed")), prompts=PROMPTS, similarity_fn_name=similarity
    )
    reference.save(str(tmp_path / "model"))
    vectors = reference.encode_query(["red kettle"]), reference.encode_document(TEXTS)
    expected = reference.similarity(*vectors)[0].numpy()
    search.add_documents(tmp_path / "index", DOCUMENTS, str(tmp_path / "model"))
    [hits] = search.Index(tmp_path / "index").search(["red kettle"], mode="dense")
    assert get_ids(hits) == [f"d{position}" for position in np.argsort(-expected)]
    np.testing.assert_allclose(tiny.get_column(hits, "score"), -np.sort(-expected), atol=1e-3)


def test_prefix_replaces_default_prompt(index, get_model_directory, tmp_path):
    settings = {"prompts": PROMPTS, "default_prompt_name": "query"}
    model = keras_bert.load(get_model_directory("embed"), **settings)
    prefixes = {"query_prefix": "who ", "passage_prefix": ""}
    search.add_documents(tmp_path / "other", DOCUMENTS, model, **prefixes)
    actual = search.Index(tmp_path / "other", model).search(["red kettle"])
    tiny.assert_same(actual, index.search(["red kettle"]))


def test_format_v1_index_ignores_prompts_and_truncate_dim_of_model(tmp_path, monkeypatch):
    fixtures = ROOT / "tests/compatibility/format_v1"
    for name in ("index", "embedder"):
        shutil.copytree(fixtures / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    settings = {"prompts": PROMPTS, "default_prompt_name": "query", "truncate_dim": 4}
    (tmp_path / "embedder/config_sentence_transformers.json").write_text(json.dumps(settings))
    expected = json.loads((fixtures / "expected.json").read_text())
    tiny.assert_same(search.Index("index").search(expected["texts"], 3), expected["index"], 1e-3)


@pytest.mark.parametrize(
    ("query", "expected"), [("Living", ["d2"]), ("北京", ["d4"]), ("the", []), ("", [])]
)
def test_bm25_matches_stemmed_terms(index, query, expected):
    assert get_ids(index.search([query], mode="bm25")[0]) == expected


def test_hybrid_ranks_keyword_match_first(index):
    assert get_ids(index.search(["Living"])[0])[0] == "d2"


@pytest.mark.parametrize("arguments", [{"mode": "exact"}, {"top_k": 0}, {"rerank_depth": 0}])
def test_search_names_invalid_argument(index, arguments):
    with pytest.raises(InputError, match=f"`{min(arguments)}` must be"):
        index.search(["door"], **arguments)


def test_reranker_orders_hits_by_reference_logits(index, tmp_path):
    directory = tiny.write_model(tmp_path / "reranker", "classify", labels=["score"])
    logits = tiny.compute_logits(directory, ["where"] * len(TEXTS), TEXTS)[:, 0]
    [hits] = index.search(["where"], 3, reranker=keras_bert.load(directory))
    assert get_ids(hits) == [f"d{position}" for position in np.argsort(-logits)[:3]]


def test_reader_answer_is_span_of_first_hit(index, get_task):
    [[hit]] = index.search(["where"], 1, reader=get_task("answer"))
    answer = hit["answer"]
    assert answer["text"] == hit["text"][answer["start"] : answer["end"]] != ""


def test_index_refuses_other_model(index, tmp_path):
    other = keras_bert.load(tiny.write_model(tmp_path / "other", "embed", perturb_weights=False))
    with pytest.raises(InputError, match="gives different vectors"):
        search.Index(tmp_path / "index", other)


@pytest.mark.parametrize(
    ("content", "message"), [('{"format_version": 99}', "upgrade keras_bert"), ("[]", "damaged")]
)
def test_index_names_unreadable_manifest(tmp_path, content, message):
    (tmp_path / "index.json").write_text(content)
    with pytest.raises(InputError, match=message):
        search.Index(tmp_path)


def test_approximate_index_finds_nearest_neighbors(monkeypatch):
    monkeypatch.setattr(vector_index, "MAX_EXACT_VECTORS", 1000)
    generator = np.random.default_rng(0)
    points = generator.normal(size=(200, 16)).repeat(50, 0) + generator.normal(0, 0.3, (10_000, 16))
    points = vector_index.stack_embeddings(({"embedding": point} for point in points), "cosine")
    index = vector_index.build_index(lambda: np.split(points, 4), len(points), 16, "cosine")
    expected = np.argsort(-points[::100] @ points.T)[:, :10]
    actual = index.search(points[::100], 10)[1]
    assert index.nprobe < index.nlist
    assert np.mean([np.isin(*pair).mean() for pair in zip(expected, actual, strict=True)]) >= 0.95


def test_ranking_metrics_equal_trec_eval():
    generator, ids = random.Random(0), [str(number) for number in range(40)]
    measures = ["ndcg_cut_10", "recip_rank", "P_10", "recall_10", "recall_100"]
    for _ in range(30):
        relevant_ids = generator.sample(ids, generator.randint(1, 15))
        grades = {document_id: generator.randint(1, 3) for document_id in relevant_ids}
        ranking = generator.sample(ids, generator.randint(1, 30))
        run = {"q": {document_id: -float(rank) for rank, document_id in enumerate(ranking)}}
        expected = pytrec_eval.RelevanceEvaluator({"q": grades}, measures).evaluate(run)["q"]
        actual = list(beir.compute_ranking_metrics(ranking, grades).values())
        assert actual == pytest.approx([expected[name] for name in measures])
