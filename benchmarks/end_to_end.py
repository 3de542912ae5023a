"""Times start-up, each interface, the tokenizer and `prepare`, and watches a server's memory."""

import concurrent.futures
import functools
import json
import random
import subprocess
import tempfile
import time
import timeit
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

import harness
import processes
import tensorflow as tf
import transformers
from absl import flags
from harness import BASE, MINILM, TINY
from heads import HEAD_CLASSES, write_random_head

import keras_bert
from keras_bert import export, serving

STARTUP_MODELS = flags.DEFINE_list(
    "startup_models", [f"{MINILM}:float32", f"{BASE}:float32", f"{BASE}:int8"], "MODEL:PRECISION."
)
MODEL = flags.DEFINE_string("model", MINILM, "The encoder of `interfaces`.")
TASKS = flags.DEFINE_list("tasks", list(HEAD_CLASSES), "The tasks of `interfaces`.")
CORPUS_MEGABYTES = flags.DEFINE_list("corpus_megabytes", ["20", "200"], "Inputs of `prepare`.")
LINE_COUNTS = flags.DEFINE_list("line_counts", ["10000", "1000000"], "Inputs of `predict`.")
SOAK_REQUEST_COUNT = flags.DEFINE_integer("soak_requests", 100_000, "Requests in `soak`.")


def time_fastest_call(function: Callable[..., object], *arguments: Any, runs: int = 3) -> float:
    """Returns the seconds of the fastest of `runs` calls."""
    return min(timeit.repeat(functools.partial(function, *arguments), number=1, repeat=runs))


def measure_command(name: str, *arguments: str, **flag_values: Any) -> tuple[float, int]:
    """Runs a `keras-bert` command. Returns its seconds and its peak resident megabytes."""
    command = processes.build_command(name, *arguments, **flag_values)
    start_time, peak_megabytes = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak_megabytes = max(peak_megabytes, processes.get_resident_megabytes(process.pid))
            time.sleep(0.1)
    if process.returncode:
        raise SystemExit(process.returncode)
    return time.perf_counter() - start_time, peak_megabytes


def read_paragraphs(language: str) -> list[str]:
    articles = json.loads(Path(harness.get_data_path(f"xquad/xquad.{language}.json")).read_bytes())
    return [item["context"] for article in articles["data"] for item in article["paragraphs"]]


def measure_startup(scratch: Path) -> None:
    harness.print_header("Model", "Precision", "`export`, s", "`predict`, s", "`serve`, s", "MB")
    for model, precision in (item.split(":") for item in STARTUP_MODELS.value):
        directory = scratch / model / precision
        export_seconds, _ = measure_command(
            "export", model=model, task="embed", precision=precision, output_dir=directory
        )
        predict_seconds, _ = measure_command(
            "predict", "a", model=model if precision == "float32" else directory, task="embed"
        )
        start_time = time.perf_counter()
        with processes.start_server(model_base_path=directory) as server:
            client = serving.Client(server["grpc"])
            client.infer(["a"])
            seconds = export_seconds, predict_seconds, time.perf_counter() - start_time
            client.infer(harness.read_sentences()[:64] + read_paragraphs("en")[:8])
            megabytes = processes.get_resident_megabytes(server["pid"])
        harness.print_row(model, precision, *seconds, megabytes)


def build_interface_workloads() -> dict[str, dict[str, list[list[str]]]]:
    """Returns the arguments of `infer` by task and workload name."""
    sentences = (harness.read_sentences() * 2)[:1024]
    batch, document = sentences[:32], " ".join(read_paragraphs("en")[:40])
    return {
        "embed": {
            "1 sentence": [batch[:1]],
            "32 sentences": [batch],
            "1,024 sentences": [sentences],
            "16 Chinese paragraphs": [read_paragraphs("zh")[:16]],
        },
        "classify": {"32 pairs": [batch, sentences[32:64]]},
        "fill_mask": {"32 sentences": [[f"{sentence} [MASK]" for sentence in batch]]},
        "tag": {"32 sentences": [batch], "a document": [[document]]},
        "answer": {"a document": [["Who won?"], [document]]},
    }


def call_rest_api(url: str, model: export.ExportedModel, *columns: list[str]) -> object:
    signature, arrays = model.metadata.build_inputs(*columns)
    inputs = dict(zip(arrays, columns, strict=True))
    body = json.dumps({"signature_name": signature, "inputs": inputs}).encode()
    with urllib.request.urlopen(f"{url}/v1/models/default:predict", body) as response:
        return json.load(response)


def measure_interfaces(scratch: Path) -> None:
    harness.print_header("Task", "Input", "Python, ms", "Export", "gRPC", "REST")
    for name in TASKS.value:
        task = keras_bert.load(write_random_head(MODEL.value, name, scratch / name), name)
        task.max_length = 256
        exported = export.load(export.save(task, scratch / f"{name}-export"))
        with processes.start_server(model_base_path=scratch / f"{name}-export") as server:
            call_grpc = serving.Client(server["grpc"]).infer
            call_rest = functools.partial(call_rest_api, server["rest"], exported)
            for workload, columns in build_interface_workloads()[name].items():
                runs = 2 if len(columns[0]) > 32 else 4
                milliseconds = [
                    1000 * time_fastest_call(function, *columns, runs=runs)
                    for function in (task.infer, exported.infer, call_grpc, call_rest)
                ]
                harness.print_row(name, workload, *milliseconds)


def measure_tokenizer(_: Path) -> None:
    tokenizer = keras_bert.Tokenizer.from_pretrained(TINY)
    reference = transformers.AutoTokenizer.from_pretrained(TINY).backend_tokenizer
    encode = tf.function(tokenizer.encode, [tf.TensorSpec([None], tf.string)])
    harness.print_header("Text", "In the graph, MB/s", "`tokenizers`")
    for language in ("en", "zh", "hi"):
        texts = read_paragraphs(language) * (1 if harness.QUICK.value else 10)
        megabytes = sum(len(text.encode()) for text in texts) / 1e6
        harness.print_row(
            f"XQuAD, {language}",
            megabytes / time_fastest_call(encode, tf.constant(texts), runs=6),
            megabytes / time_fastest_call(reference.encode_batch_fast, texts),
        )


def measure_streaming(scratch: Path) -> None:
    harness.print_header("Command", "Input", "Seconds", "Peak MB")
    text = Path(harness.get_data_path("wikitext2/wiki.test.raw")).read_text("utf-8")
    text, path = text.replace(" . ", " .\n").replace("=", ""), scratch / "corpus.txt"
    for megabytes in CORPUS_MEGABYTES.value:
        path.write_text(text * round(int(megabytes) * 1e6 / len(text)), "utf-8")
        cost = measure_command(
            "prepare", input_file=path, model=TINY, output_dir=scratch / megabytes
        )
        harness.print_row("`prepare`", f"{megabytes} MB, a sentence a line", *cost)
    classifier = write_random_head(TINY, "classify", scratch / "classifier")
    for line_count in map(int, LINE_COUNTS.value):
        path.write_text("fine film\n" * line_count)
        cost = measure_command("predict", model=classifier, input_file=path)
        harness.print_row("`predict`, BERT-Tiny", f"{line_count:,} lines", *cost)


def run_soak_test(scratch: Path) -> None:
    words, generator = " ".join(harness.read_sentences()).split(), random.Random(0)
    processes.run_command("export", model=TINY, task="embed", output_dir=scratch / "soak")
    harness.print_header("Requests of varied shapes to BERT-Tiny", "Server's MB")
    with processes.start_server(model_base_path=scratch / "soak") as server:
        client = serving.Client(server["grpc"])

        def send_request(_: int) -> None:
            text_count = generator.randint(1, 2)
            lengths = (min(int(generator.paretovariate(1) * 3), 500) for _ in range(text_count))
            client.infer([" ".join(generator.choices(words, k=length)) for length in lengths])

        with concurrent.futures.ThreadPoolExecutor(16) as executor:
            for quarter in range(1, 5):
                list(executor.map(send_request, range(SOAK_REQUEST_COUNT.value // 4)))
                megabytes = processes.get_resident_megabytes(server["pid"])
                harness.print_row(f"{SOAK_REQUEST_COUNT.value * quarter // 4:,}", megabytes)


PARTS = {
    "startup": measure_startup,
    "interfaces": measure_interfaces,
    "tokenizer": measure_tokenizer,
    "streaming": measure_streaming,
    "soak": run_soak_test,
}
SELECTED_PARTS = flags.DEFINE_list("parts", list(PARTS), f"Any of {', '.join(PARTS)}.")


def main() -> None:
    harness.check_choices(SELECTED_PARTS, PARTS)
    harness.check_choices(TASKS, HEAD_CLASSES)
    with tempfile.TemporaryDirectory() as scratch:
        for name in SELECTED_PARTS.value:
            PARTS[name](Path(scratch))


if __name__ == "__main__":
    harness.run_benchmark(
        main,
        startup_models=[f"{TINY}:float32"],
        model=TINY,
        tasks=["classify"],
        corpus_megabytes=["1"],
        line_counts=["1000"],
        soak_requests=200,
    )
