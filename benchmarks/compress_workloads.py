"""The data sets on which `compress.py` and `early_exit.py` score and time models."""

import contextlib
import json
import random
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import engines
import harness
import numpy as np
from absl import flags
from inference_worker import Inputs
from scipy import stats

from keras_bert import search
from keras_bert.search import beir, bm25
from keras_bert.search.documents import join_title
from keras_bert.tasks.tagging.reader import TaggedSentenceReader

BATCH_SIZE, CALIBRATION_COUNT = 32, 64
MAX_SCORE_LOSS = 0.01  # The best peer is the fastest that loses at most this much.
MIN_TRAINING_WORDS = 10  # SST-2's training file is mostly short phrases, unlike its sentences.
# The types of WNUT-17 that a model of CoNLL-2003 also has. No others are scored.
CONLL_TYPES = {"person": "PER", "location": "LOC", "corporation": "ORG", "group": "ORG"}

SCORED_COUNT = flags.DEFINE_integer("scored", None, "Sentences or queries to score. Default: all.")
TIMED_COUNT = flags.DEFINE_integer("timed", 256, "How many inputs to time, in arrival order.")
RERANK_DEPTH = flags.DEFINE_integer("rerank_depth", 20, "Candidates for each query.")
TRAIN_COUNT = flags.DEFINE_integer("train_rows", 6000, "The rows of a training file.")


class Workload(NamedTuple):
    """`compute_score` maps an engine's outputs for `inputs` to the value of `metric`."""

    inputs: Inputs
    metric: str
    compute_score: Callable[[list[Any]], float]


class DataSet(NamedTuple):
    """A published `model` of `task`, its scored inputs, and other inputs of the same kind."""

    model: str
    task: str
    load_workload: Callable[[], Workload]
    read_training_inputs: Callable[[], Inputs]


def load_sst2() -> Workload:
    texts, labels = zip(*harness.read_sst2_rows()[: SCORED_COUNT.value], strict=True)
    expected = np.array(labels, int)
    return Workload(
        list(texts), "Accuracy", lambda logits: np.mean(np.argmax(logits, 1) == expected)
    )


def retrieve_candidates(queries: list[str]) -> list[dict[str, str]]:
    """Returns the texts of BM25's first `--rerank_depth` documents for each query, by id."""
    documents = list(search.read_documents(harness.get_data_path("scifact")))
    texts = [join_title(document.title, document.text) for document in documents]
    analyzer = bm25.TextAnalyzer("en")
    with tempfile.TemporaryDirectory() as directory:
        bm25.write_index(Path(directory), texts, analyzer)
        index = bm25.BM25Index(Path(directory))
        return [
            {documents[i].id: texts[i] for i in index.find_documents(terms, RERANK_DEPTH.value)}
            for terms in analyzer.extract_terms(queries)
        ]


def load_scifact() -> Workload:
    queries = beir.read_queries(harness.get_data_path("scifact"), "test")[: SCORED_COUNT.value]
    candidates = retrieve_candidates([query for query, _ in queries])

    def compute_ndcg(logits: list[Any]) -> float:
        scores, values = (row[0] for row in logits), []
        for (_, grades), texts in zip(queries, candidates, strict=True):
            scores_by_id = {document_id: next(scores) for document_id in texts}
            ranking = sorted(scores_by_id, key=scores_by_id.get, reverse=True)
            values.append(beir.compute_ranking_metrics(ranking, grades)["ndcg_at_10"])
        return np.mean(values)

    rows = zip(queries, candidates, strict=True)
    pairs = [[query, text] for (query, _), texts in rows for text in texts.values()]
    return Workload(pairs, "nDCG@10", compute_ndcg)


def read_sst2_training_inputs() -> Inputs:
    from training_worker import read_labeled_rows

    rows = read_labeled_rows(harness.get_data_path("sst2/train.tsv.gz"))
    texts = [text for text, _ in rows if len(text.split()) >= MIN_TRAINING_WORDS]
    return random.Random(0).sample(texts, len(texts))


def read_scifact_training_inputs() -> Inputs:
    directory = harness.get_data_path("scifact")
    test_queries = {query for query, _ in beir.read_queries(directory, "test")}
    documents = search.read_documents(f"{directory}/queries.jsonl")
    queries = [query.text for query in documents if query.text not in test_queries]
    rows = zip(queries, retrieve_candidates(queries), strict=True)
    return [[query, text] for query, texts in rows for text in texts.values()]


def load_wnut17() -> Workload:
    path = harness.get_data_path("wnut17/emerging.dev.conll")
    sentences = TaggedSentenceReader().read(path)[: SCORED_COUNT.value]
    expected = {
        (index, start, end, CONLL_TYPES[label])
        for index, sentence in enumerate(sentences)
        for start, end, label in sentence.entities
        if label in CONLL_TYPES
    }

    def compute_f1(outputs: list[Any]) -> float:
        predicted = {(index, *entity) for index, row in enumerate(outputs) for entity in row}
        predicted = {entity for entity in predicted if entity[-1] in CONLL_TYPES.values()}
        return 2 * len(predicted & expected) / (len(predicted) + len(expected))

    return Workload([sentence.text for sentence in sentences], "F1", compute_f1)


def read_wnut17_training_inputs() -> Inputs:
    path = harness.get_data_path("wnut17/wnut17train.conll")
    return [sentence.text for sentence in TaggedSentenceReader().read(path)]


def read_stsb_rows(split: str) -> list[list[str]]:
    """Returns the score and the two sentences of each pair of STS-B's `split`."""
    text = Path(harness.get_data_path(f"stsb/sts-{split}.csv")).read_text(encoding="utf-8")
    return [line.split("\t")[4:7] for line in text.rstrip("\n").split("\n")]


def load_stsb() -> Workload:
    rows = read_stsb_rows("test")[: SCORED_COUNT.value]

    def compute_spearman(outputs: list[Any]) -> float:
        vectors = outputs / np.linalg.norm(outputs, axis=1, keepdims=True)
        cosines = (vectors[::2] * vectors[1::2]).sum(axis=1)
        return stats.spearmanr(cosines, [float(row[0]) for row in rows]).statistic

    return Workload([text for row in rows for text in row[1:]], "Spearman", compute_spearman)


def read_stsb_training_inputs() -> Inputs:
    texts, test_texts = (
        {t for row in read_stsb_rows(s) for t in row[1:]} for s in ("train", "test")
    )
    candidates = sorted(texts - test_texts)
    return random.Random(0).sample(candidates, len(candidates))


DATA_SETS = {
    "sst2": DataSet(harness.SST2_MODEL, "classify", load_sst2, read_sst2_training_inputs),
    "wnut17": DataSet("dslim/bert-base-NER", "tag", load_wnut17, read_wnut17_training_inputs),
    "stsb": DataSet(harness.MINILM, "embed", load_stsb, read_stsb_training_inputs),
    "scifact": DataSet(harness.RERANKER, "classify", load_scifact, read_scifact_training_inputs),
}


def write_train_file(data_name: str, path: Path) -> None:
    """Writes `--train_rows` unlabeled inputs of the data set `data_name` to `path`."""
    inputs = DATA_SETS[data_name].read_training_inputs()[: TRAIN_COUNT.value]
    rows = ([row] if isinstance(row, str) else row for row in inputs)
    records = (dict(zip(("text", "text_pair"), row, strict=False)) for row in rows)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


class Run(NamedTuple):
    """An engine, the `options` of its `load_model`, and the `label` of its row in the table."""

    config: engines.EngineConfig
    label: str
    options: dict[str, Any]


def compare_runs(runs: list[Run], workload: Workload, label_heading: str) -> None:
    """Scores and times `runs` in turn on `workload`, and prints a table with `label_heading`."""
    batches = harness.split_batches(workload.inputs, BATCH_SIZE)
    timed_batches = harness.split_batches(workload.inputs[: TIMED_COUNT.value], BATCH_SIZE)
    with contextlib.ExitStack() as stack:
        workers, scores = [], []
        for config, _, options in runs:
            workers.append(stack.enter_context(contextlib.closing(config.start_worker(**options))))
            outputs = workers[-1](batches=batches, return_outputs=True)
            scores.append(float(workload.compute_score(outputs)))
        seconds = engines.time_batches(workers, timed_batches).sum(axis=1)
    rates = (sum(map(len, timed_batches)) / seconds).tolist()

    results = list(zip(runs, scores, rates, strict=True))
    peer_results = [(score, rate) for run, score, rate in results if run.config.is_peer]
    # The first run of each engine has the complete model.
    complete_scores = {str(run.config): score for run, score, _ in reversed(results)}
    min_score = max(complete_scores.values()) - MAX_SCORE_LOSS
    peer_rate = max((rate for score, rate in peer_results if score >= min_score), default=0)
    harness.print_header("Engine", label_heading, workload.metric, "Inputs/s", "Speedup")
    for run, score, rate in results:
        speedup = f"{rate / peer_rate:.2f}x" if peer_rate else ""
        harness.print_row(run.config, run.label, f"{score:.4f}", rate, speedup)
