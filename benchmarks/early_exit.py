"""Measures accuracy against speed over exit thresholds, beside peers that run all layers.

`--model` is a directory from `finetune --early_exit`. `--data=sst2` scores accuracy on SST-2's
development set. `--data=scifact` scores nDCG@10 of reranking BM25's hits for SciFact's test
queries. `--write_train_file` writes unlabeled inputs of that kind to fit the heads on.
"""

import contextlib
import json
import random
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import engines
import harness
import numpy as np
import processes
from absl import flags
from inference_worker import Inputs

from keras_bert import search
from keras_bert.search import beir, bm25
from keras_bert.search.documents import join_title

BATCH_SIZE, CALIBRATION_COUNT = 32, 64
MAX_SCORE_LOSS = 0.01  # The best peer is the fastest that loses at most this much.
MIN_TRAINING_WORDS = 10  # SST-2's training file is mostly short phrases, unlike its sentences.

MODEL = flags.DEFINE_string("model", None, "A classifier or reranker with exit heads.")
DATA = flags.DEFINE_enum("data", "sst2", ["sst2", "scifact"], "The data set.")
THRESHOLDS = flags.DEFINE_list("thresholds", ["0", "stored", "0.3", "0.5", "0.7"], "To measure.")
SCORED_COUNT = flags.DEFINE_integer("scored", None, "Sentences or queries to score. Default: all.")
TIMED_COUNT = flags.DEFINE_integer("timed", 256, "How many inputs to time, in arrival order.")
RERANK_DEPTH = flags.DEFINE_integer("rerank_depth", 20, "Candidates for each query.")
TRAIN_FILE = flags.DEFINE_string("write_train_file", None, "Write this JSON Lines file, and stop.")
TRAIN_COUNT = flags.DEFINE_integer("train_rows", 6000, "The rows of --write_train_file.")


class Workload(NamedTuple):
    """`compute_score` maps the logits of `inputs` to the value of `metric`."""

    inputs: Inputs
    metric: str
    compute_score: Callable[[np.ndarray], float]


def load_sst2() -> Workload:
    texts, labels = zip(*harness.read_sst2_rows()[: SCORED_COUNT.value], strict=True)
    expected = np.array(labels, int)
    return Workload(list(texts), "Accuracy", lambda logits: np.mean(logits.argmax(1) == expected))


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

    def compute_ndcg(logits: np.ndarray) -> float:
        scores, values = iter(logits[:, 0]), []
        for (_, grades), texts in zip(queries, candidates, strict=True):
            scores_by_id = {document_id: next(scores) for document_id in texts}
            ranking = sorted(scores_by_id, key=scores_by_id.get, reverse=True)
            values.append(beir.compute_ranking_metrics(ranking, grades)["ndcg_at_10"])
        return np.mean(values)

    rows = zip(queries, candidates, strict=True)
    pairs = [[query, text] for (query, _), texts in rows for text in texts.values()]
    return Workload(pairs, "nDCG@10", compute_ndcg)


def write_train_file() -> None:
    """Writes inputs that are disjoint from the scored ones."""
    if DATA.value == "sst2":
        from training_worker import read_labeled_rows

        rows = read_labeled_rows(harness.get_data_path("sst2/train.tsv.gz"))
        records = [{"text": text} for text, _ in rows if len(text.split()) >= MIN_TRAINING_WORDS]
        random.Random(0).shuffle(records)
    else:
        directory = harness.get_data_path("scifact")
        test_queries = {query for query, _ in beir.read_queries(directory, "test")}
        queries = search.read_documents(f"{directory}/queries.jsonl")
        queries = [query.text for query in queries if query.text not in test_queries]
        rows = zip(queries, retrieve_candidates(queries), strict=True)
        records = [{"text": q, "text_pair": text} for q, texts in rows for text in texts.values()]
    lines = (json.dumps(record) + "\n" for record in records[: TRAIN_COUNT.value])
    Path(TRAIN_FILE.value).write_text("".join(lines))


def prepare_quick_model() -> str:
    """Fine-tunes BERT-Tiny for a few steps, with exit heads."""
    directory = str(Path(harness.CACHE_DIR.value, "quick-early-exit"))
    flag_values = {"train_file": harness.get_data_path("sst2/dev.tsv"), "output_dir": directory}
    flag_values |= {"num_train_steps": 20, "early_exit": True, "xla": False}
    processes.run_command("finetune", model=harness.TINY, task="classify", **flag_values)
    return directory


def main() -> None:
    if TRAIN_FILE.value:
        return write_train_file()
    model = MODEL.value or prepare_quick_model()
    workload = load_sst2() if DATA.value == "sst2" else load_scifact()
    configs = engines.select_engines(model, "classify")
    configs = engines.convert_models(configs, workload.inputs[-CALIBRATION_COUNT:])
    if engines.CONVERT_ONLY.value:
        return None
    runs = [
        (config, threshold)
        for config in configs
        for threshold in (THRESHOLDS.value if config.engine == harness.OURS else [""])
    ]
    batches = harness.split_batches(workload.inputs, BATCH_SIZE)
    with contextlib.ExitStack() as stack:
        workers, scores = [], []
        for config, threshold in runs:
            options = {} if threshold in ("", "stored") else {"exit_threshold": float(threshold)}
            workers.append(stack.enter_context(contextlib.closing(config.start_worker(**options))))
            logits = np.array(workers[-1](batches=batches, return_outputs=True))
            scores.append(float(workload.compute_score(logits)))
        timed_batches = harness.split_batches(workload.inputs[: TIMED_COUNT.value], BATCH_SIZE)
        seconds = engines.time_batches(workers, timed_batches).sum(axis=1)
    rates = (sum(map(len, timed_batches)) / seconds).tolist()

    results = list(zip(runs, scores, rates, strict=True))
    full_score = max(score for (_, threshold), score, _ in results if threshold in ("", "0"))
    peer_rate = max(
        (r for (c, _), s, r in results if c.is_peer and s >= full_score - MAX_SCORE_LOSS), default=0
    )
    harness.print_header("Engine", "Threshold", workload.metric, "Inputs/s", "Speedup")
    for (config, threshold), score, rate in results:
        speedup = f"{rate / peer_rate:.2f}x" if peer_rate else ""
        harness.print_row(config, threshold, f"{score:.4f}", rate, speedup)
    return None


if __name__ == "__main__":
    flags.register_multi_flags_validator(
        ["model", "quick", "write_train_file"], lambda v: any(v.values()), "--model is required."
    )
    harness.run_benchmark(
        main,
        engines=["ctranslate2:int8", "keras_bert:int8"],
        thresholds=["0", "1"],
        scored=64,
        timed=32,
        rounds=1,
    )
