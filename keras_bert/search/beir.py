"""Scores an index on a BEIR data set, with trec_eval's definitions of the metrics."""

import collections
import os
from typing import Any

import numpy as np

from keras_bert.data import streams
from keras_bert.search.documents import read_documents
from keras_bert.search.index import Index
from keras_bert.utils.errors import InputError
from keras_bert.utils.progress import track_progress

_RANKING_DEPTH, _CUTOFF = 100, 10


def read_qrels(path: str) -> dict[str, dict[str, int]]:
    """Returns the positive relevance grades in the file `path`, by query id and document id."""
    qrels: dict[str, dict[str, int]] = collections.defaultdict(dict)
    lines = ((number, line) for number, line in streams.read_lines(path) if line.strip())
    for row_index, (line_number, line) in enumerate(lines):
        cells = [cell.strip() for cell in line.strip().split("\t")]
        if len(cells) == 3 and cells[2].removeprefix("-").isdecimal():
            if int(cells[2]) > 0:
                qrels[cells[0]][cells[1]] = int(cells[2])
        elif row_index or len(cells) != 3:  # The first row may be a header.
            location = streams.format_location(path, line_number)
            raise InputError(f"{location}: expected a tab-separated query, document and grade")
    if not qrels:
        raise InputError(f"{path} has no positive relevance grade")
    return qrels


def compute_ranking_metrics(ranking: list[str], grades: dict[str, int]) -> dict[str, float]:
    """Returns the metrics of `ranking`, a list of document ids, given the query's `grades`."""
    gains = np.array([grades.get(document_id, 0) for document_id in ranking] + [0] * _CUTOFF)
    ideal_gains = np.array(sorted(grades.values(), reverse=True) + [0] * _CUTOFF)
    discounts = 1 / np.log2(np.arange(_CUTOFF) + 2)
    ranks = np.flatnonzero(gains) + 1
    return {
        "ndcg_at_10": gains[:_CUTOFF] @ discounts / (ideal_gains[:_CUTOFF] @ discounts),
        "mrr": 1 / ranks[0] if len(ranks) else 0.0,
        "precision_at_10": np.sum(ranks <= _CUTOFF) / _CUTOFF,
        "recall_at_10": np.sum(ranks <= _CUTOFF) / len(grades),
        "recall_at_100": len(ranks) / len(grades),
    }


def read_queries(directory: str, split: str) -> list[tuple[str, dict[str, int]]]:
    """Returns the text and the relevance grades of each query of `split`."""
    qrels = read_qrels(os.path.join(directory, "qrels", f"{split}.tsv"))
    queries = read_documents(os.path.join(directory, "queries.jsonl*"))
    texts = {query.id: query.text for query in queries}
    if missing_ids := qrels.keys() - texts.keys():
        raise InputError(f"{directory}: query {min(missing_ids)} is in qrels, not in queries.jsonl")
    return [(texts[query_id], grades) for query_id, grades in qrels.items()]


def evaluate_index(
    index: Index, directory: str, split: str = "test", **kwargs: Any
) -> dict[str, float]:
    """Scores `index` on the queries of a BEIR data set.

    Args:
        index: An index of the data set's corpus.
        directory: The directory with `queries.jsonl` and `qrels/`.
        split: The name of the qrels file.
        **kwargs: Other arguments of `Index.search`.

    Returns:
        The number of queries as `examples`, and the mean of each metric.
    """
    rows = []
    for query, grades in track_progress(read_queries(directory, split), unit="queries"):
        [hits] = index.search([query], _RANKING_DEPTH, **kwargs)
        rows.append(compute_ranking_metrics([hit["id"] for hit in hits], grades))
    means = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
    return {"examples": len(rows), **means}
