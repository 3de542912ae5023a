"""Answers queries from an index."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import faiss
import numpy as np

from keras_bert import tasks
from keras_bert.inference.capabilities import ANSWER
from keras_bert.inference.model_metadata import encode_text_batch
from keras_bert.inference.prediction import Model
from keras_bert.search import bm25, vector_index
from keras_bert.search import manifest as layout
from keras_bert.search.config import DEFAULT_TOP_K, RankingConfig
from keras_bert.search.document_store import DocumentStore
from keras_bert.search.documents import join_title
from keras_bert.utils.errors import InputError
from keras_bert.utils.paths import StrPath

_FUSION_DEPTH = 100  # How many documents each of the two rankings contributes to `hybrid`.
# The argument of `load` for each of the stored `model_options` that changes the vectors.
_LOAD_ARGUMENTS = {
    **{name: name for name in ("revision", "pooling", "normalize", "truncate_dim", "long_text")},
    "max_seq_length": "max_length",
    "prompt_name": "default_prompt_name",
}

Hit = dict[str, Any]
Scores = dict[int, float]  # By document index.


class Index:
    """An index that `add_documents` or `keras-bert index` created.

    Args:
        index_dir: The index's directory. Later updates to it do not affect this object.
        model: The embedder that built the index. By default, it is loaded by its stored name when
            a query first needs it.
    """

    def __init__(self, index_dir: StrPath, model: Model | None = None) -> None:
        self.manifest = layout.Manifest.read(index_dir)
        directory = self.manifest.get_generation_directory(index_dir)
        self._bm25_index = bm25.BM25Index(directory / layout.BM25_DIRECTORY)
        self._analyzer = bm25.TextAnalyzer(self.manifest.language)
        self._store = DocumentStore(directory / layout.DATABASE_FILE)
        self._vector_index = faiss.read_index(str(directory / layout.VECTOR_FILE))
        self._document_indices = self._store.read_document_indices()
        if model is not None:
            self.manifest.check_model(model)
            self.model = model

    @functools.cached_property
    def model(self) -> Model:
        """The embedder."""
        if not self.manifest.model:
            raise InputError("The index does not store its model's name: pass `model`.")
        stored = self.manifest.model_options
        options = {new: stored[name] for name, new in _LOAD_ARGUMENTS.items() if name in stored}
        model = tasks.load(self.manifest.model, "embed", **options)
        self.manifest.check_model(model)
        return model

    def search(
        self,
        queries: Sequence[str],
        top_k: int = DEFAULT_TOP_K,
        mode: str = RankingConfig.mode,
        reranker: Model | None = None,
        rerank_depth: int | None = None,
        reader: Model | None = None,
    ) -> list[list[Hit]]:
        """Finds the best documents for each query.

        Args:
            queries: The query texts.
            top_k: The maximum number of hits for each query.
            mode: `hybrid`, `dense` or `bm25`.
            reranker: A pair classifier that reorders the first `rerank_depth` hits.
            rerank_depth: How many hits `reranker` scores. By default, 30.
            reader: A question-answering model, which adds `answer` to the first hit.

        Returns:
            For each query, hits with `id`, `score` and `title`, best first. `text`, `start` and
            `end` give the document's best passage.
        """
        rerank_depth = RankingConfig(mode, rerank_depth).get_rerank_depth(reranker is not None)
        if top_k < 1:
            raise InputError(f"`top_k` must be at least 1; received {top_k}.")
        texts = [text.decode(errors="replace") for text in encode_text_batch(queries, "queries")]
        hit_count = max(top_k, rerank_depth)
        vectors: Iterable[np.ndarray | None] = [None] * len(texts)
        if mode != "bm25" and texts:
            vectors = self.manifest.embed_texts(self.model, texts, "query")
        results = []
        for query, vector in zip(texts, vectors, strict=True):
            hits = self._retrieve_hits(query, vector, mode, hit_count)
            if reranker is not None:
                hits = _rerank_hits(reranker, query, hits[:rerank_depth]) + hits[rerank_depth:]
            if reader is not None and hits:
                hits[0]["answer"] = _extract_answer(reader, query, hits[0]["text"])
            results.append(hits[:top_k])
        return results

    def _retrieve_hits(
        self, query: str, vector: np.ndarray | None, mode: str, count: int
    ) -> list[Hit]:
        [terms] = self._analyzer.extract_terms([query])
        depth = max(count, _FUSION_DEPTH) if mode == "hybrid" else count
        rankings = [] if vector is None else [self._find_nearest_documents(vector, depth)]
        if mode != "dense":
            rankings.append(self._bm25_index.find_documents(terms, depth))
        is_cosine = self.manifest.similarity == "cosine"
        scores = (
            _fuse_scores(rankings[0], rankings[1], is_cosine) if mode == "hybrid" else rankings[0]
        )
        indices = sorted(scores, key=lambda index: -scores[index])[:count]
        return [self._build_hit(index, scores[index], terms, vector) for index in indices]

    def _find_nearest_documents(self, vector: np.ndarray, count: int) -> Scores:
        """Returns the best `count` documents, each with the similarity of its best passage."""
        scores: Scores = {}
        passage_count = 4 * count
        while True:
            limit = min(passage_count, len(self._document_indices))
            ids, similarities = vector_index.find_nearest(self._vector_index, vector, limit)
            for index, similarity in zip(self._document_indices[ids], similarities, strict=True):
                scores.setdefault(int(index), float(similarity))
                if len(scores) == count:
                    return scores
            if len(ids) < passage_count:
                return scores
            passage_count *= 4  # The passages came from fewer than `count` documents.

    def _build_hit(
        self, document_index: int, score: float, terms: list[str], vector: np.ndarray | None
    ) -> Hit:
        document = self._store.read_document(document_index)
        spans, vectors = self._store.read_passages(document_index)
        if len(spans) == 1:
            best = 0
        elif vector is None:
            texts = [document.text[start:end] for start, end in spans]
            term_lists = self._analyzer.extract_terms(texts)
            best = int(np.argmax([len({*terms} & {*term_list}) for term_list in term_lists]))
        else:
            best = vector_index.find_most_similar(vectors, vector, self.manifest.similarity)
        start, end = spans[best]
        passage = {"text": document.text[start:end], "start": start, "end": end}
        return {"id": document.id, "score": score, "title": document.title, **passage}


def _fuse_scores(dense_scores: Scores, bm25_scores: Scores, is_cosine: bool) -> Scores:
    """Returns the mean of `dense_scores` and `bm25_scores`, each scaled to the range 0 to 1."""
    fused: Scores = {}
    for scores, zero_is_unrelated in ((dense_scores, is_cosine), (bm25_scores, True)):
        lowest = min(scores.values(), default=0)
        if zero_is_unrelated and len(scores) < _FUSION_DEPTH:
            lowest = min(lowest, 0)  # The last document of a short ranking is still a match.
        score_range = max(scores.values(), default=0) - lowest or 1
        for index, score in scores.items():
            fused[index] = fused.get(index, 0) + (score - lowest) / score_range / 2
    return fused


def _rerank_hits(reranker: Model, query: str, hits: list[Hit]) -> list[Hit]:
    if (output_count := len(reranker.metadata.labels)) not in (1, 2):
        raise InputError(
            f"`reranker` must be a pair classifier with one or two outputs; it has {output_count}."
        )
    texts = [join_title(hit["title"], hit["text"]) for hit in hits]
    for hit, record in zip(hits, reranker.infer([query] * len(hits), texts), strict=True):
        hit["score"] = record["logits"][-1] - sum(record["logits"][:-1])
    return sorted(hits, key=lambda hit: -hit["score"])


def _extract_answer(reader: Model, query: str, text: str) -> dict[str, Any]:
    reader.metadata.check_capability(ANSWER, "`reader`")
    [record] = reader.infer([query], [text])
    return {"text": record["answer"], **{key: record[key] for key in ("start", "end", "score")}}
