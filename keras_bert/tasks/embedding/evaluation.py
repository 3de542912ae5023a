"""The metrics of an embedder, with the prompts of training and the similarity of search."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence

import numpy as np

from keras_bert.data import labels as label_parsing
from keras_bert.data.examples import TextExample
from keras_bert.inference import embedding_options, prediction
from keras_bert.inference.embedding_options import compute_similarities
from keras_bert.inference.prediction import Model
from keras_bert.tasks import metrics
from keras_bert.tasks.embedding.reader import RelatedTextExample
from keras_bert.utils.progress import track_progress

_QUERY_BATCH_SIZE = 1024

Vectors = dict[str, np.ndarray]  # By text.


def evaluate_examples(
    model: Model, examples: Sequence[RelatedTextExample]
) -> metrics.EvaluationResult:
    """Scores the embedder `model` on `examples`.

    Scored pairs give the correlations of their cosines. Otherwise each query must retrieve one of
    its positives from all positives and negatives, and any margins give correlations as well.
    """
    settings, is_scored = model.metadata.settings, examples[0].label is not None
    query_name, document_name = embedding_options.select_prompt_names(settings, is_scored)
    queries = _embed_texts(model, (example.text for example in examples), query_name)
    documents = _embed_texts(
        model,
        (text for example in examples for text in example.get_texts()[1:]),
        document_name,
        queries if query_name == document_name else {},
    )

    def compare_texts(example: RelatedTextExample, similarity: str) -> np.ndarray:
        vectors = np.array([documents[text] for text in example.get_texts()[1:]])
        return compute_similarities(queries[example.text][None], vectors, similarity)[0]

    cosines = np.array([compare_texts(example, "cosine")[0] for example in examples])
    predictions = [
        {"line": e.line, "text": e.text, "text_pair": e.pair, "expected": e.label, "cosine": c}
        for e, c in zip(examples, cosines.tolist(), strict=True)
    ]
    if is_scored:
        values = metrics.compute_correlations(label_parsing.parse_numeric_labels(examples), cosines)
        return metrics.EvaluationResult(values, "spearman", predictions)

    similarity = embedding_options.get_similarity_fn_name(settings)
    ranks = _rank_positives(examples, queries, documents, similarity)
    values = {"accuracy": float(np.mean(ranks == 1)), "mrr": float(np.mean(1 / ranks))}
    if examples[0].margins:
        rows = (compare_texts(example, similarity) for example in examples)
        values |= metrics.compute_correlations(
            np.concatenate([example.margins for example in examples]),
            np.concatenate([row[0] - row[1:] for row in rows]),
        )
    return metrics.EvaluationResult(values, "mrr", predictions)


def _embed_texts(
    model: Model, texts: Iterable[str], prompt_name: str | None, known: Vectors | None = None
) -> Vectors:
    """Returns the vector of each distinct text. Those in `known` are not computed again."""
    texts, vectors = list(dict.fromkeys(texts)), dict(known or {})
    examples = [TextExample(text) for text in texts if text not in vectors]
    options = {} if prompt_name is None else {"prompt_name": prompt_name}
    results = prediction.stream_predictions(model, examples, prediction.MAX_BATCH_SIZE, **options)
    for example, record in track_progress(results, len(examples)):
        vectors[example.text] = np.array(record["embedding"], np.float64)
    return {text: vectors[text] for text in texts}


def _rank_positives(
    examples: Sequence[RelatedTextExample], queries: Vectors, documents: Vectors, similarity: str
) -> np.ndarray:
    """Returns the rank of each query's best positive. Other `documents` win a tie."""
    indices = {text: index for index, text in enumerate(documents)}
    positive_indices = collections.defaultdict(list)
    for example in examples:
        positive_indices[example.text].append(indices[str(example.pair)])
    texts, matrix, ranks = list(queries), np.array(list(documents.values())), []
    for start in range(0, len(texts), _QUERY_BATCH_SIZE):
        batch = texts[start : start + _QUERY_BATCH_SIZE]
        rows = compute_similarities(np.array([queries[text] for text in batch]), matrix, similarity)
        for text, scores in zip(batch, rows, strict=True):
            is_ahead = scores >= scores[positive_indices[text]].max()
            is_ahead[positive_indices[text]] = False
            if text in indices:  # A query does not compete with itself.
                is_ahead[indices[text]] = False
            ranks.append(is_ahead.sum() + 1)
    return np.array(ranks)
