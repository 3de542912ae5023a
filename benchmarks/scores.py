"""Reproduces docs/scores.md through the commands. Flags that are not shown have their defaults."""

import collections
import functools
import gzip
import itertools
import json
import math
import shutil
import time
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import harness
from absl import flags
from harness import BASE, MINILM, RERANKER, SST2_MODEL, TINY, get_data_path
from processes import run_command

import keras_bert
from keras_bert import export
from keras_bert.data import readers

SQUAD_MODEL = "distilbert/distilbert-base-cased-distilled-squad"
UD_EWT_FILES = ("ud_ewt/en_ewt-ud-dev.conllu.gz", "ud_ewt/en_ewt-ud-test.conllu.gz")
SWAG_FILES = ("swag/train-subset.csv.gz", "swag/val.csv.gz")
PRECISIONS = flags.DEFINE_list("precisions", ["float32", "bfloat16", "int8"], "To evaluate in.")

# The name and the metrics of each run of a job.
Results = Iterator[tuple[str, dict[str, Any]]]


def create_empty_directory(name: str) -> Path:
    directory = Path(harness.CACHE_DIR.value, "scores", name)
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    return directory


def get_superglue_files(name: str) -> tuple[str, str]:
    return f"{name}/train.jsonl", f"{name}/val.jsonl"


def score_published_model(model: str, eval_file: str, **flag_values: str) -> Results:
    flag_values |= {"model": model, "eval_file": get_data_path(eval_file)}
    for precision in harness.filter_precisions(PRECISIONS.value):
        yield precision, run_command("evaluate", precision=precision, **flag_values)


def score_best_epoch(
    model: str, train_file: str, eval_file: str, task: str = "classify", **flag_values: Any
) -> Results:
    paths = {"train_file": get_data_path(train_file), "eval_file": get_data_path(eval_file)}
    paths["output_dir"] = create_empty_directory("run")
    yield model, run_command("finetune", model=model, task=task, **paths, **flag_values)


def score_base_on_superglue(name: str, task: str, epochs: int, batch_size: int) -> Results:
    flag_values = {"num_train_epochs": epochs, "train_batch_size": batch_size}
    return score_best_epoch(BASE, *get_superglue_files(name), task, **flag_values)


def score_last_epoch(model: str, train_file: str, eval_file: str, task: str) -> Results:
    directory, train_path = create_empty_directory("run"), get_data_path(train_file)
    run_command("finetune", model=model, task=task, train_file=train_path, output_dir=directory)
    yield model, run_command("evaluate", model=directory, eval_file=get_data_path(eval_file))


def score_distilled_student() -> Results:
    eval_file, directory = get_data_path("sst2/dev.tsv"), create_empty_directory("student")
    run_command(
        "finetune",
        teacher=SST2_MODEL,
        student_layers=3,
        train_file=get_data_path("sst2/train.tsv.gz"),
        eval_file=eval_file,
        output_dir=directory,
        num_train_epochs=1,
        train_batch_size=64,
        learning_rate=1e-4,
        freeze_layers=0,
        precision=harness.filter_precisions(["float32", "bfloat16"])[-1],
    )
    yield "three layers", run_command("evaluate", model=directory, eval_file=eval_file)
    texts = harness.read_sentences()[:256]
    for name, model in {"teacher's speed": SST2_MODEL, "student's speed": directory}.items():
        result = run_command("export", model=model, output_dir=create_empty_directory("export"))
        infer = functools.partial(export.load(result["export"]).infer, texts)
        yield name, {"texts_per_second": len(texts) / min(timeit.repeat(infer, number=1, repeat=3))}


def subsample_questions(name: str, stride: int, output_directory: Path) -> Path:
    """Writes a copy of the SQuAD file `name` with one question in every `stride`."""
    document, indices = json.loads(Path(get_data_path(name)).read_bytes()), itertools.count()
    for article in document["data"]:
        for paragraph in article["paragraphs"]:
            paragraph["qas"] = [item for item in paragraph["qas"] if next(indices) % stride == 0]
    path = output_directory / Path(name).name
    path.write_text(json.dumps(document))
    return path


def score_zero_shot_xquad() -> Results:
    directory = create_empty_directory("xquad")
    run_command(
        "finetune",
        model="google-bert/bert-base-multilingual-cased",
        task="answer",
        train_file=subsample_questions("squad1/train-v1.1-subset.json", 3, directory),
        output_dir=directory / "model",
        num_train_epochs=1,
        train_batch_size=8,
        learning_rate=7e-5,
        freeze_layers=3,
    )
    run_command("export", model=directory / "model", output_dir=directory / "export")
    for language in ("en", "de", "zh", "ar", "hi"):
        eval_file = subsample_questions(f"xquad/xquad.{language}.json", 4, directory)
        yield language, run_command("evaluate", model=directory / "export", eval_file=eval_file)


def score_pretraining() -> Results:
    directory = create_empty_directory("pretraining")
    corpus = f"{get_data_path('wikitext2/wiki.test.raw')},{get_data_path('wikipedia')}"
    eval_file, vocab_file = get_data_path("wikitext2/wiki.valid.raw"), directory / "vocab.txt"
    run_command("vocab", input_file=corpus, output_file=vocab_file, vocab_size=4000)
    options = {"model_size": "tiny", "max_seq_length": 64, "num_train_steps": 4000, "dropout": 0}
    paths = {"input_file": corpus, "eval_file": eval_file, "vocab_file": vocab_file}
    yield "BERT-Tiny", run_command("pretrain", output_dir=directory / "model", **paths, **options)

    # The lowest loss without context is the entropy of the held-out text's token frequencies.
    tokenizer = keras_bert.Tokenizer.from_vocab_file(vocab_file)
    token_ids = tokenizer.encode([Path(eval_file).read_text("utf-8")]).values.numpy().tolist()
    frequencies = [count / len(token_ids) for count in collections.Counter(token_ids).values()]
    yield "unigram baseline", {"masked_lm_loss": -sum(p * math.log(p) for p in frequencies)}


def score_continued_pretraining() -> Results:
    directory = create_empty_directory("continued")
    with gzip.open(get_data_path("scifact/corpus.jsonl.gz"), "rb") as file:
        lines = file.readlines()
    train_file, eval_file = directory / "train.jsonl", directory / "held_out.jsonl"
    train_file.write_bytes(b"".join(lines[300:]))
    eval_file.write_bytes(b"".join(lines[:300]))
    yield "before", run_command("evaluate", model=TINY, task="fill_mask", eval_file=eval_file)
    paths = {"input_file": train_file, "eval_file": eval_file, "output_dir": directory / "model"}
    yield "after 200 steps", run_command("pretrain", model=TINY, num_train_steps=200, **paths)


def compare_entities() -> Results:
    import transformers

    model = "dslim/bert-base-NER"
    texts = [e.text for e in readers.read_inputs(get_data_path("wnut17/emerging.test.annotated"))]
    pipeline = transformers.pipeline("ner", model, aggregation_strategy="first")
    differences = []
    for text, record in zip(texts, keras_bert.load(model).infer(texts), strict=True):
        expected = [(e["start"], e["end"], e["entity_group"]) for e in pipeline(text)]
        actual = [(e["start"], e["end"], e["label"]) for e in record["entities"]]
        if actual != expected:
            differences.append({"text": text, "keras_bert": actual, "transformers": expected})
    yield model, {"agreement": 1 - len(differences) / len(texts), "differences": differences}


def score_scifact() -> Results:
    index_dir, data_directory = create_empty_directory("index"), get_data_path("scifact")
    yield (
        "index",
        run_command("index", model=MINILM, input_file=data_directory, index_dir=index_dir),
    )
    evaluate = functools.partial(
        run_command, "evaluate", index_dir=index_dir, eval_file=data_directory
    )
    for mode in ("dense", "bm25", "hybrid"):
        yield mode, evaluate(mode=mode)
    yield "reranked", evaluate(reranker=RERANKER, rerank_depth=10)


JOBS = {
    "sst2": lambda: score_published_model(SST2_MODEL, "sst2/dev.tsv"),
    "stsb": lambda: score_published_model(MINILM, "stsb/sts-test.csv"),
    "tiny_stsb": lambda: score_published_model(TINY, "stsb/sts-test.csv", task="embed"),
    "squad": lambda: score_published_model(SQUAD_MODEL, "squad1/dev-v1.1.json.gz"),
    "squad_part": lambda: score_published_model(SQUAD_MODEL, "xquad/xquad.en.json"),
    "entities": compare_entities,
    "tiny_sst2": lambda: score_best_epoch(TINY, "sst2/train.tsv.gz", "sst2/dev.tsv"),
    "base_mrpc": lambda: score_best_epoch(BASE, "mrpc/train.tsv", "mrpc/dev.tsv"),
    "tiny_pos": lambda: score_last_epoch(TINY, *UD_EWT_FILES, "tag"),
    "tiny_swag": lambda: score_last_epoch(TINY, *SWAG_FILES, "multiple_choice"),
    "tiny_wic": lambda: score_last_epoch(TINY, *get_superglue_files("wic"), "classify_spans"),
    "tiny_wsc": lambda: score_last_epoch(TINY, *get_superglue_files("wsc"), "classify_spans"),
    "base_wic": lambda: score_base_on_superglue("wic", "classify_spans", 1, 32),
    "base_cb": lambda: score_base_on_superglue("cb", "classify", 5, 16),
    "base_copa": lambda: score_base_on_superglue("copa", "multiple_choice", 4, 16),
    "student": score_distilled_student,
    "xquad": score_zero_shot_xquad,
    "pretraining": score_pretraining,
    "continued": score_continued_pretraining,
    "scifact": score_scifact,
}
SELECTED_JOBS = flags.DEFINE_list("jobs", list(JOBS), f"Any of {', '.join(JOBS)}.")


def main() -> None:
    harness.check_choices(SELECTED_JOBS, JOBS)
    for job in SELECTED_JOBS.value:
        start_time = time.perf_counter()
        for name, metrics in JOBS[job]():
            seconds, start_time = round(time.perf_counter() - start_time), time.perf_counter()
            print(json.dumps({"job": job, "run": name, "seconds": seconds, **metrics}), flush=True)


if __name__ == "__main__":
    harness.run_benchmark(main, jobs=["tiny_stsb"], precisions=["float32"])
