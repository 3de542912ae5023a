"""Compares the defaults of `finetune` with a grid of learning rates and epochs.

    python benchmarks/defaults.py --data_dir=DATA [--jobs=A,B] [--models=tiny] [--workers=N]

Each cell trains with `finetune`'s own data pipeline and train step, and scores the last epoch. The
cells of a job share one compilation, and the model's vocabulary is reduced to the tokens that the
job's texts have, which changes no gradient. Cells that `--results_file` has are not run again.
"""

import collections
import concurrent.futures
import csv
import dataclasses
import gzip
import itertools
import json
import multiprocessing
import random
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import harness
from absl import flags

Rows = list[dict[str, Any]]
_MAX_EVAL_ROWS = 2000
_RESERVED_TOKEN_COUNT = 104  # BERT's special tokens have lower ids.
_MODELS = {"tiny": harness.TINY, "minilm": harness.MINILM}
_RATES = {"tiny": (1e-4, 3e-4, 1e-3), "minilm": (3e-5, 1e-4, 3e-4)}


def read_table(path: Path, quoting: int = csv.QUOTE_NONE) -> list[list[str]]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        return list(csv.reader(file, delimiter="\t", quoting=quoting))


def read_glue(data: Path, train_name: str, **columns: int) -> tuple[Rows, Rows]:
    paths = (data / train_name, (data / train_name).with_name("dev.tsv"))
    train, dev = (
        [{name: row[index] for name, index in columns.items()} for row in read_table(path)[1:]]
        for path in paths
    )
    return train, dev


def read_emotions(data: Path, multi_label: bool = False) -> tuple[Rows, Rows]:
    """Returns GoEmotions, or its rows with one label."""
    names = (data / "goemotions/labels.txt").read_text().split()

    def read_split(name: str) -> Rows:
        table = read_table(data / "goemotions" / name, csv.QUOTE_MINIMAL)
        rows = [(text, [names[int(i)] for i in ids.split(",")]) for text, ids, _ in table]
        if multi_label:
            return [{"text": text, "labels": labels} for text, labels in rows]
        return [{"text": text, "label": labels[0]} for text, labels in rows if len(labels) == 1]

    return read_split("train.tsv.gz"), read_split("dev.tsv")


def read_topics(data: Path, class_count: int, rows_per_class: int) -> tuple[Rows, Rows]:
    """Returns short sentences of WikiText-2, labeled with the title of their article."""
    text = "".join(path.read_text("utf-8") for path in sorted((data / "wikitext2").glob("*.raw")))
    parts = re.split(r"^ = ([^=\n]+) = $", text, flags=re.MULTILINE)[1:]
    articles = [
        [
            {"text": " ".join(s.split()[:16]), "label": title}
            for s in re.findall(r"[^.\n=]{50,}", body)
        ]
        for title, body in zip(parts[::2], parts[1::2], strict=True)
    ]
    train, dev = [], []
    for rows in sorted(articles, key=len, reverse=True)[:class_count]:
        random.Random(0).shuffle(rows)
        count = min(len(rows) // 4, _MAX_EVAL_ROWS // class_count)
        dev += rows[:count]
        train += rows[count : count + rows_per_class]
    return train, dev


def read_commitments(data: Path) -> tuple[Rows, Rows]:
    train, dev = (
        [
            {"text": row["premise"], "text_pair": row["hypothesis"], "label": row["label"]}
            for row in map(json.loads, (data / "cb" / name).read_text("utf-8").splitlines())
        ]
        for name in ("train.jsonl", "val.jsonl")
    )
    return train, dev


def read_entities(data: Path) -> tuple[Rows, Rows]:
    def read_split(name: str) -> Rows:
        lines = [row if any(row) else [] for row in read_table(data / "wnut17" / name)]
        sentences = (list(rows) for is_word, rows in itertools.groupby(lines, bool) if is_word)
        return [
            {"tokens": [r[0] for r in rows], "tags": [r[1] for r in rows]} for rows in sentences
        ]

    return read_split("wnut17train.conll"), read_split("emerging.dev.conll")


def read_sst2(data: Path) -> tuple[Rows, Rows]:
    return read_glue(data, "sst2/train.tsv.gz", text=0, label=1)


@dataclasses.dataclass(frozen=True)
class Job:
    """A data set, the epochs of its grid, and a limit on its training rows."""

    read: Callable[[Path], tuple[Rows, Rows]]
    epochs: tuple[int, ...]
    row_count: int | None = None
    task: str = "classify"


JOBS = {
    "sst2_200": Job(read_sst2, (10, 40), 200),
    "sst2_3000": Job(read_sst2, (3, 8), 3000),
    "sst2_60000": Job(read_sst2, (2, 4), 60_000),
    "topics10_400": Job(lambda data: read_topics(data, 10, 40), (10, 40)),
    "topics100": Job(lambda data: read_topics(data, 100, 60), (5, 15)),
    "emotions_1000": Job(read_emotions, (10, 30), 1000),
    "emotions_8000": Job(read_emotions, (3, 8), 8000),
    "emotions": Job(read_emotions, (2, 4)),
    "multi_emotions_3000": Job(lambda data: read_emotions(data, True), (8, 24), 3000),
    "multi_emotions": Job(lambda data: read_emotions(data, True), (2, 4)),
    "cb": Job(read_commitments, (10, 30)),
    "mrpc": Job(lambda d: read_glue(d, "mrpc/train.tsv", text=3, text_pair=4, label=0), (3, 8)),
    "stsb": Job(
        lambda d: read_glue(d, "stsb/glue/train.tsv", text=7, text_pair=8, label=9), (3, 8)
    ),
    "wnut": Job(read_entities, (3, 10), task="tag"),
}

JOB_NAMES = flags.DEFINE_list("jobs", list(JOBS), "The jobs to run.")
MODEL_NAMES = flags.DEFINE_list("models", list(_MODELS), "tiny, minilm, or NAME=DIRECTORY for one.")
CELLS = flags.DEFINE_list("cells", ["default", "grid"], "default, grid, or RATExEPOCHS.")
RESULTS_FILE = flags.DEFINE_string("results_file", None, "Default: defaults.jsonl in --cache_dir.")
WORKERS = flags.DEFINE_integer("workers", 1, "The number of jobs to run at once.")


def write_inputs(job: Job, data: Path, model: str, directory: Path, max_rows: int | None) -> None:
    """Writes the job's files, and a copy of `model` with only the tokens that they have."""
    from keras_bert.checkpoints import huggingface
    from keras_bert.tasks import serialization
    from keras_bert.tokenizers.loading import build_tokenizer

    texts = []
    limits = (max_rows or job.row_count, _MAX_EVAL_ROWS)
    for name, rows, limit in zip(("train", "dev"), job.read(data), limits, strict=True):
        random.Random(0).shuffle(rows)
        (directory / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows[:limit])))
        for row in rows[:limit]:
            texts += [row.get("text") or " ".join(row["tokens"]), row.get("text_pair", "")]
    checkpoint = serialization.read_checkpoint(model)
    used_ids = build_tokenizer(checkpoint).encode(texts).values.numpy().tolist()
    ids = sorted({*used_ids, *range(_RESERVED_TOKEN_COUNT)})
    weights = {
        name: values[ids] if len(values) == len(checkpoint.vocabulary) else values
        for name, values in checkpoint.weights.items()
    }
    json_files = {"config.json": checkpoint.config | {"vocab_size": len(ids)}}
    vocabulary = [checkpoint.vocabulary[index] for index in ids]
    reduced = dataclasses.replace(
        checkpoint, json_files=json_files, vocabulary=vocabulary, weights=weights
    )
    huggingface.write(reduced, str(directory / "model"), overwrite=False)


def run_job(name: str, model_name: str, model: str, options: dict[str, Any]) -> None:
    """Trains and scores each missing cell of one job."""
    import tensorflow as tf

    from keras_bert.training import optimizers, prefetch, schedules, train_step
    from keras_bert.utils.config_fields import build_configs
    from keras_bert.workflows.finetune_config import CONFIG_CLASSES
    from keras_bert.workflows.finetune_run import FinetuningRun

    for device in tf.config.list_physical_devices("GPU"):  # The workers share it.
        tf.config.experimental.set_memory_growth(device, True)
    job, results_file = JOBS[name], Path(options["results_file"])
    with tempfile.TemporaryDirectory() as directory:
        write_inputs(job, Path(options["data"]), model, Path(directory), options["max_rows"])
        paths = {"model": "model", "train_file": "train.jsonl", "eval_file": "dev.jsonl"}
        arguments = {key: Path(directory, x) for key, x in (paths | {"output_dir": "out"}).items()}
        configs = build_configs(arguments | {"task": job.task}, *CONFIG_CLASSES)
        run, config = FinetuningRun(*configs), configs[2]

    steps_per_epoch = run.sampler.steps_per_epoch
    default = (run.schedule.learning_rate, run.schedule.num_train_steps // steps_per_epoch)
    named = {"default": [default], "grid": list(itertools.product(_RATES[model_name], job.epochs))}
    cells = [c for x in options["cells"] for c in named.get(x) or [tuple(map(float, x.split("x")))]]
    objective = run.create_objective()
    with run.strategy.scope():
        optimizer = optimizers.create_optimizer(config, 0.0)
    step = train_step.TrainStep(objective, optimizer, config, run.strategy)
    initial_values = [(v, v.numpy()) for v in (*objective.variables, *optimizer.variables)]
    for rate, epochs in cells:
        cell = {"job": name, "model": model_name, "learning_rate": rate, "epochs": epochs}
        result = next((r for r in read_results(results_file) if cell.items() <= r.items()), None)
        is_default = (rate, epochs) == default
        if result is None:
            start, count = time.process_time(), int(epochs * steps_per_epoch)
            for variable, value in initial_values:
                variable.assign(value)
            schedule = schedules.LinearSchedule(rate, count, round(count / 10))
            spans = (range(i, min(i + 20, count)) for i in range(0, count, 20))
            for batches in prefetch.prefetch_batches(objective, spans, config, run.strategy):
                step(batches, [schedule.get_learning_rate(i) for i in batches.steps])
            metrics, score = run.validator.compute_metrics()
            seconds = round(time.process_time() - start)
            result = cell | {"score": score, "metrics": metrics, "cpu_seconds": seconds}
        elif result["is_default"] or not is_default:
            continue
        with results_file.open("a") as file:
            file.write(json.dumps(result | {"is_default": is_default}) + "\n")


def read_results(path: Path) -> Rows:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def print_table(results: Rows) -> None:
    """Prints each job's latest default cell beside its best cell."""
    groups = collections.defaultdict(list)
    for result in results:
        groups[result["job"], result["model"]].append(result)
    harness.print_header("Job", "Model", "Default", "Score", "Best cell", "Score", "Cells")
    for key, group in groups.items():
        defaults = [result for result in group if result["is_default"]]
        shown = [defaults[-1] if defaults else None, max(group, key=lambda r: r["score"])]
        cells = [
            (f"{r['learning_rate']:.1e} x {r['epochs']:g}", f"{r['score']:.3f}") if r else ("", "")
            for r in shown
        ]
        count = len({(result["learning_rate"], result["epochs"]) for result in group})
        harness.print_row(*key, *cells[0], *cells[1], count)


def main() -> None:
    harness.check_choices(JOB_NAMES, JOBS)
    default_name = "defaults_quick.jsonl" if harness.QUICK.value else "defaults.jsonl"
    results_file = Path(RESULTS_FILE.value or Path(harness.CACHE_DIR.value, default_name))
    results_file.parent.mkdir(parents=True, exist_ok=True)
    options = {"data": harness.DATA_DIR.value, "cells": CELLS.value}
    options |= {"results_file": results_file, "max_rows": 64 if harness.QUICK.value else None}
    models = [value.partition("=") for value in MODEL_NAMES.value]
    calls = [
        (job, name, path or _MODELS[name], options)
        for name, _, path in models
        for job in JOB_NAMES.value
    ]
    if WORKERS.value == 1:
        for call in calls:
            run_job(*call)
    else:
        context = multiprocessing.get_context("spawn")
        with concurrent.futures.ProcessPoolExecutor(
            WORKERS.value, context, max_tasks_per_child=1
        ) as executor:
            list(executor.map(run_job, *zip(*calls, strict=True)))
    print_table(read_results(results_file))


if __name__ == "__main__":
    harness.run_benchmark(main, jobs=["sst2_200"], models=["tiny"], cells=["1e-3x1"])
