"""Times raw text to vector through an export, beside PyTorch, ONNX Runtime, OpenVINO, CTranslate2.

docs/performance.md explains the method and holds the figures.
"""

import contextlib
import json

import engines
import harness
import numpy as np
import transformers
from absl import flags
from engines import EngineConfig

# The minimum mean cosine to the reference's vectors, for each accuracy class.
ACCURACY_CLASSES = {"exact": 0.9999, "compact": 0.99}
WORKLOAD_NAMES = ["arrival", "sorted", "full", "single"]
BATCH_SIZE, FULL_BATCH_SIZE, SINGLE_TEXT_COUNT = 32, 4, 16
# Models that truncate at fewer than 512 tokens.
MAX_LENGTHS = {harness.MINILM: 256, "sentence-transformers/all-mpnet-base-v2": 384}

MODEL = flags.DEFINE_string("model", harness.BASE, "A Hugging Face name.")
WORKLOADS = flags.DEFINE_list("workloads", WORKLOAD_NAMES, "The workloads to time.")
TEXT_COUNT = flags.DEFINE_integer("texts", 256, "How many sentences to time.")
CALIBRATION_COUNT = flags.DEFINE_integer("calibration_texts", 128, "For OpenVINO's int8.")
FULL_LENGTH = flags.DEFINE_integer(
    "full_length", None, "Tokens in a text of `full`. By default, the model's limit up to 512."
)

# Each engine's `cosine`, and its texts per second in each workload.
Results = dict[EngineConfig, dict[str, float]]


def build_workloads(texts: list[str]) -> dict[str, list[list[str]]]:
    """Returns the batches of each workload that `--workloads` selects."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL.value).backend_tokenizer
    tokenizer.no_padding()
    tokenizer.no_truncation()
    lengths = {text: len(tokenizer.encode(text)) for text in texts}
    print(f"{MODEL.value}: {len(texts)} texts of {np.mean([*lengths.values()]):.1f} tokens")
    full_length = FULL_LENGTH.value or MAX_LENGTHS.get(MODEL.value, 512)
    document = " ".join(harness.read_sentences())
    _, end = tokenizer.encode(document).offsets[full_length - 2]
    workloads = {
        "arrival": harness.split_batches(texts, BATCH_SIZE),
        "sorted": harness.split_batches(sorted(texts, key=lengths.get), BATCH_SIZE),
        "full": [[document[:end]] * FULL_BATCH_SIZE],
        "single": harness.split_batches(texts[:SINGLE_TEXT_COUNT], 1),
    }
    return {name: workloads[name] for name in WORKLOADS.value}


def load_reference_vectors(texts: list[str]) -> np.ndarray:
    """Returns PyTorch's float32 vectors for `texts`, computed once for each model."""
    reference = EngineConfig("pytorch", "float32", MODEL.value, "embed")
    path = reference.get_directory() / "vectors.npy"
    if not path.exists():
        reference.convert_model([])
        with contextlib.closing(reference.start_worker()) as worker:
            np.save(path, worker(batches=[texts], return_outputs=True))
    return np.load(path)


def compute_mean_cosine(actual: np.ndarray, expected: np.ndarray) -> float:
    norms = np.linalg.norm(actual, axis=1) * np.linalg.norm(expected, axis=1)
    return float(np.mean(np.sum(actual * expected, axis=1) / norms))


def measure_engines(configs: list[EngineConfig], sentences: list[str]) -> Results:
    expected = load_reference_vectors(sentences[:BATCH_SIZE])
    results: Results = {}
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(contextlib.closing(c.start_worker())) for c in configs]
        for config, worker in zip(configs, workers, strict=True):
            actual = np.array(worker(batches=[sentences[:BATCH_SIZE]], return_outputs=True))
            results[config] = {"cosine": compute_mean_cosine(actual, expected)}
        for name, batches in build_workloads(sentences[: TEXT_COUNT.value]).items():
            text_count = sum(map(len, batches))
            for config, seconds in zip(
                configs, engines.time_batches(workers, batches), strict=True
            ):
                rate = 1 / np.median(seconds) if name == "single" else text_count / seconds.sum()
                results[config][name] = float(rate)
    return results


def print_rates(results: Results) -> None:
    names = WORKLOADS.value
    titles = ["Single, ms" if name == "single" else name.title() for name in names]
    harness.print_header("Engine", "Precision", "Cosine", *titles)
    for config, result in results.items():
        cells = [1000 / result[name] if name == "single" else result[name] for name in names]
        harness.print_row(config.engine, config.precision, f"{result['cosine']:.5f}", *cells)


def print_speedups(results: Results) -> None:
    """Compares our fastest precision in each accuracy class with the fastest peer and baseline."""
    harness.print_header("Class", "Workload", "Our best", "Compared with", "Speedup")
    for accuracy_class, min_cosine in ACCURACY_CLASSES.items():
        accurate = [config for config in results if results[config]["cosine"] >= min_cosine]
        for name in WORKLOADS.value:
            fastest = {
                "peer" if config.is_peer else config.engine: config
                for config in sorted(accurate, key=lambda config: results[config][name])
            }
            ours = fastest.pop(harness.OURS, None)
            for _, other in sorted(fastest.items(), reverse=True) if ours else []:
                speedup = f"{results[ours][name] / results[other][name]:.2f}x"
                harness.print_row(accuracy_class, name, ours.precision, other, speedup)


def main() -> None:
    harness.check_choices(WORKLOADS, WORKLOAD_NAMES)
    sentences = harness.read_sentences()
    configs = engines.select_engines(MODEL.value, "embed")
    configs = engines.convert_models(configs, sentences[-CALIBRATION_COUNT.value :])
    if engines.CONVERT_ONLY.value:
        load_reference_vectors(sentences[:BATCH_SIZE])
        return
    results = measure_engines(configs, sentences)
    print_rates(results)
    print_speedups(results)
    saved = {str(config): result for config, result in results.items()}
    (engines.get_model_cache(MODEL.value, "embed") / "results.json").write_text(json.dumps(saved))


if __name__ == "__main__":
    harness.run_benchmark(
        main,
        model=harness.TINY,
        engines=["int8"],
        texts=32,
        calibration_texts=4,
        full_length=64,
        rounds=1,
    )
