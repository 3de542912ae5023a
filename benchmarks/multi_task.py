"""Compares a multi-task model with separate models, in scores and in inference speed.

Every run has default flags and scores its last epoch. A finished run in `--cache_dir` is reused.
"""

import gzip
import json
import random
import tempfile
import timeit
from pathlib import Path
from typing import Any

import harness
from absl import flags

import keras_bert
from keras_bert import export

# The task, the training file, the validation file and the metric of each data set.
DATA_SETS = {
    "sst2": ("classify", "sst2/train.tsv.gz", "sst2/dev.tsv", "accuracy"),
    "wnut": ("tag", "wnut17/wnut17train.conll", "wnut17/emerging.dev.conll", "f1"),
    "pos": (
        "tag",
        "ud_ewt/en_ewt-ud-dev.conllu.gz",
        "ud_ewt/en_ewt-ud-test.conllu.gz",
        "accuracy",
    ),
    "mrpc": ("classify", "mrpc/train.tsv", "mrpc/dev.tsv", "accuracy"),
    "cb": ("classify", "cb/train.jsonl", "cb/val.jsonl", "accuracy"),
}
MIXTURES = {"single_text": ("sst2", "wnut", "pos"), "small_tasks": ("sst2", "mrpc", "cb")}

SECTIONS = flags.DEFINE_list("sections", [*MIXTURES, "speed"], "The mixtures to train, and speed.")
SST2_ROWS = flags.DEFINE_integer("sst2_rows", 20_000, "The size of a random subset of SST-2.")
STEP_COUNT = flags.DEFINE_integer("num_train_steps", None, "For each task. Default: `finetune`'s.")
SPEED_MODELS = flags.DEFINE_list("speed_models", [harness.TINY, harness.MINILM], "Their encoders.")


def get_arguments(name: str, directory: Path) -> dict[str, str]:
    """Returns the arguments of `finetune` for one data set."""
    task, *files, _ = DATA_SETS[name]
    train_file, eval_file = map(harness.get_data_path, files)
    if name == "sst2":
        header, *rows = gzip.decompress(Path(train_file).read_bytes()).splitlines(keepends=True)
        train_file = str(directory / "sst2.tsv")
        subset = random.Random(0).sample(rows, min(SST2_ROWS.value, len(rows)))
        Path(train_file).write_bytes(b"".join([header, *subset]))
    return {"task": task, "train_file": train_file, "eval_file": eval_file}


def train_model(output_directory: Path, **arguments: Any) -> dict[str, Any]:
    arguments |= {"num_train_steps": STEP_COUNT.value, "keep_best": False}
    return keras_bert.finetune(model=harness.TINY, output_dir=output_directory, **arguments)


def compare_scores(mixture: str) -> None:
    directory = Path(harness.CACHE_DIR.value, f"multi_task_{SST2_ROWS.value}_{STEP_COUNT.value}")
    directory.mkdir(parents=True, exist_ok=True)
    tables = {name: get_arguments(name, directory) for name in MIXTURES[mixture]}
    lines = []
    for name, table in tables.items():
        lines += [f"[{name}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
    (tasks_file := directory / f"{mixture}.toml").write_text("\n".join(lines))
    joint_metrics = train_model(directory / mixture, tasks_file=tasks_file)
    harness.print_header("Data", "Metric", "Alone", mixture)
    for name, table in tables.items():
        metric = DATA_SETS[name][-1]
        separate_metrics = train_model(directory / name, **table)
        harness.print_row(name, metric, separate_metrics[metric], joint_metrics[name][metric])


def compare_speed(model: str) -> None:
    """Times exports of a classifier and two taggers with random heads, in calls of 32 texts."""
    encoder = keras_bert.Encoder.from_pretrained(model)
    parts = (keras_bert.Tokenizer.from_pretrained(model), encoder)
    tasks = {
        "sst2": keras_bert.Classifier(*parts, labels=["0", "1"]),
        "wnut": keras_bert.Tagger(*parts, labels=["O", "B-X", "I-X"]),
        "pos": keras_bert.Tagger(*parts, labels=[f"TAG{index}" for index in range(17)]),
    }
    batches = harness.split_batches(harness.read_sentences()[:256], 32)
    with tempfile.TemporaryDirectory() as directory:
        exports = [
            export.load(export.save(task, directory))
            for task in (*tasks.values(), keras_bert.MultiTask(tasks))
        ]
        rounds = [
            [timeit.timeit(lambda e=e: list(map(e.infer, batches)), number=1) for e in exports]
            for _ in range(5)
        ]
    *separate_seconds, joint_seconds = map(min, zip(*rounds, strict=True))
    rates = (256 / sum(separate_seconds), 256 / joint_seconds)
    harness.print_row(model, *rates, f"{rates[1] / rates[0]:.2f}x")


def main() -> None:
    harness.check_choices(SECTIONS, [*MIXTURES, "speed"])
    for mixture in MIXTURES:
        if mixture in SECTIONS.value:
            compare_scores(mixture)
    if "speed" in SECTIONS.value:
        harness.print_header("Encoder", "Three exports, texts/s", "One export", "Speedup")
        for model in SPEED_MODELS.value:
            compare_speed(model)


if __name__ == "__main__":
    harness.run_benchmark(
        main,
        sections=["single_text", "speed"],
        sst2_rows=200,
        num_train_steps=2,
        speed_models=[harness.TINY],
    )
