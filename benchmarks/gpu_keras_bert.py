"""keras_bert's side of gpu.py. Training runs the step and the input pipeline of the real loop."""

import collections
import contextlib
import functools
import itertools
import logging
import os
import re
import signal
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import tensorflow as tf
from gpu_workloads import (
    SPECIAL_TOKENS,
    Measure,
    Workload,
    count_tokens,
    measure_throughput,
    serve_workload,
)

import keras_bert
from keras_bert.data.examples import TextExample
from keras_bert.data.packed_dataset import PackedBatchSampler
from keras_bert.data.pretraining.config import PretrainingDataConfig
from keras_bert.data.pretraining.loading import create_dataset
from keras_bert.data.pretraining.prepared_corpus import Shard
from keras_bert.tasks.masked_lm.objective import create_pretraining_objective
from keras_bert.tasks.training_data import create_objective
from keras_bert.training import distribution
from keras_bert.training.config import TrainingConfig
from keras_bert.training.objective import Objective
from keras_bert.training.optimizers import create_optimizer
from keras_bert.training.prefetch import prefetch_batches
from keras_bert.training.train_step import TrainStep


def create_task(task_class: Any, workload: Workload, **settings: Any) -> Any:
    config = keras_bert.EncoderConfig.of_size(workload.model_size, workload.vocab_size)
    encoder = keras_bert.Encoder(config.with_dropout(float(workload.dropout)))
    return task_class(keras_bert.Tokenizer(workload.create_vocabulary()), encoder, **settings)


def create_shard(workload: Workload) -> Shard:
    """Returns random documents of 40 sentences, with about 27 tokens in a sentence."""
    random = np.random.default_rng(0)
    starts = np.cumsum([0, *random.integers(5, 50, 10 * workload.vocab_size // 40 * 40)])
    ids = random.integers(len(SPECIAL_TOKENS), workload.vocab_size, starts[-1])
    return Shard(ids, starts, starts[::40])


def set_up_training(build_objective: Callable[[], Objective], workload: Workload) -> Measure:
    config = TrainingConfig(precision=workload.precision, xla=bool(workload.compile))
    strategy = distribution.create_strategy(config)
    with distribution.create_model_scope(strategy, config):
        objective = build_objective()
        optimizer = create_optimizer(config, 1e-4, workload.precision)
    train_step = TrainStep(objective, optimizer, config, strategy, bool(workload.hash_dropout))
    size = workload.steps_per_execution
    spans = (range(step, step + size) for step in itertools.count(step=size))
    batches = prefetch_batches(objective, spans, config, strategy)

    def run_steps() -> float:
        results = train_step(next(batches))
        if not np.isfinite(results["loss"]).all():
            raise FloatingPointError(f"The losses are {results['loss']}.")
        return float(results["tokens"].sum())

    return set_up_measurement(run_steps, workload)


def set_up_measurement(run: Callable[[], float], workload: Workload) -> Measure:
    def measure() -> dict[str, Any]:
        result: dict[str, Any] = {"tokens_per_second": measure_throughput(run, workload.seconds)}
        if tf.config.list_logical_devices("GPU"):
            result["peak_memory_mb"] = tf.config.experimental.get_memory_info("GPU:0")["peak"] >> 20
        return result | (profile_kernels(run) if workload.profile else {})

    run()
    return measure


def profile_kernels(run: Callable[[], float]) -> dict[str, Any]:
    """Returns the total and the largest kernel times of one call, in milliseconds."""
    from tensorflow.tsl.profiler.protobuf import xplane_pb2

    with tempfile.TemporaryDirectory() as directory:
        with tf.profiler.experimental.Profile(directory):
            token_count = run()
        content = next(Path(directory).rglob("*.xplane.pb")).read_bytes()
    planes = xplane_pb2.XSpace.FromString(content).planes
    durations, counts = collections.Counter(), collections.Counter()
    for plane in [plane for plane in planes if "GPU" in plane.name] or planes:
        for event in (event for line in plane.lines for event in line.events):
            name = re.sub(r"[._\d]+$", "", plane.event_metadata[event.metadata_id].name)[:48]
            durations[name] += event.duration_ps / 1e9
            counts[name] += 1
    return {
        "profiled_tokens": token_count,
        "kernel_ms": round(durations.total(), 1),
        "kernels": [
            f"{ms:.1f} ms {counts[name]}x {name}" for name, ms in durations.most_common(16)
        ],
    }


def pretrain(workload: Workload) -> Measure:
    def build_objective() -> Objective:
        model = create_task(keras_bert.Pretrainer, workload)
        config = PretrainingDataConfig(workload.row_length, "next_sentence")
        dataset = create_dataset([create_shard(workload)], model.tokenizer, config, seed=0)
        return create_pretraining_objective(model, dataset, workload.batch_size)

    return set_up_training(build_objective, workload)


def finetune(workload: Workload) -> Measure:
    def build_objective() -> Objective:
        task = create_task(keras_bert.Classifier, workload, labels=["0", "1"])
        examples = [TextExample(t, label=str(len(t) % 2)) for t in workload.create_texts(100)]
        sampler = PackedBatchSampler(task.tokenize_examples(examples), workload.batch_size)
        return create_objective(task, sampler)

    return set_up_training(build_objective, workload)


def infer(workload: Workload) -> Measure:
    model = load_export(create_task(keras_bert.Classifier, workload, labels=["0", "1"]), workload)
    texts, size = workload.create_texts(20), workload.batch_size
    batches = itertools.cycle(texts[start : start + size] for start in range(0, len(texts), size))

    executor = ThreadPoolExecutor(workload.caller_count)

    def run_batches() -> int:
        requests = list(itertools.islice(batches, 2 * workload.caller_count))
        list(executor.map(model.infer, requests))
        return sum(map(count_tokens, requests))

    return set_up_measurement(run_batches, workload)


def load_export(task: Any, workload: Workload) -> Any:
    from keras_bert import export

    # A machine without a GPU would choose another runtime than the one to be measured.
    runtime = "xla" if workload.runtime == "auto" and workload.compile else workload.runtime
    directory = tempfile.mkdtemp(dir=workload.directory)
    return export.load(export.save(task, directory, workload.precision, runtime=runtime), runtime)


def check_parity(workload: Workload) -> Measure:
    """Saves a model and its vectors, which the PyTorch worker compares with its own."""
    task = create_task(keras_bert.Embedder, workload, pooling="mean", normalize=False)
    task.save_pretrained(Path(workload.directory, "model"))
    texts = workload.create_texts(1)
    vectors = {}
    for name, get_model in {
        "infer": lambda: task,
        "export": lambda: load_export(task, workload),
    }.items():
        vectors[name] = [record["embedding"] for record in get_model().infer(texts)]
    for name, is_enabled in {"keras_without_tf32": False, "keras_with_tf32": True}.items():
        tf.config.experimental.enable_tensor_float_32_execution(is_enabled)
        vectors[name] = task(tf.constant(texts)).numpy()
    np.savez(Path(workload.directory, "vectors.npz"), **vectors)
    return dict


class InterruptingHandler(logging.Handler):
    """Sends SIGTERM to this process at the first evaluation after step 0."""

    def emit(self, record: logging.LogRecord) -> None:
        if re.match(r"Step [1-9]", record.getMessage()):
            logging.getLogger("keras_bert").removeHandler(self)
            signal.raise_signal(signal.SIGTERM)


def check_resume(workload: Workload) -> Measure:
    """Compares a run that is interrupted and resumed with one that is not."""
    directory = Path(tempfile.mkdtemp(dir=workload.directory))
    (directory / "vocab.txt").write_text("\n".join(workload.create_vocabulary()))
    separators = itertools.cycle(["\n"] * 9 + ["\n\n"])
    texts = workload.create_texts(50)
    (directory / "corpus.txt").write_text("".join(text + next(separators) for text in texts))
    run_pretraining = functools.partial(
        keras_bert.pretrain,
        input_file=directory / "corpus.txt",
        eval_file=directory / "corpus.txt",
        vocab_file=directory / "vocab.txt",
        model_size=workload.model_size,
        train_batch_size=workload.batch_size,
        num_train_steps=4 * workload.steps_per_execution,
        save_checkpoints_steps=workload.steps_per_execution,
        max_eval_steps=1,
        xla=bool(workload.compile),
    )
    expected = run_pretraining(output_dir=directory / "uninterrupted")
    logging.getLogger("keras_bert").setLevel(logging.INFO)
    logging.getLogger("keras_bert").addHandler(InterruptingHandler())
    with contextlib.suppress(SystemExit):
        run_pretraining(output_dir=directory / "resumed")
        raise RuntimeError("The run was not interrupted.")
    actual = run_pretraining(output_dir=directory / "resumed")
    first, second = (
        safetensors.numpy.load_file(directory / name / "model.safetensors")
        for name in ("uninterrupted", "resumed")
    )
    return lambda: {
        "eval_losses": [expected["eval_loss"], actual["eval_loss"]],
        "max_weight_difference": max(float(abs(first[n] - second[n]).max()) for n in first),
    }


def read_input(workload: Workload) -> Measure:
    """Times the building of pretraining rows, by the number of cores that the process may use."""
    tokenizer, shard = keras_bert.Tokenizer(workload.create_vocabulary()), create_shard(workload)
    cores, size = sorted(os.sched_getaffinity(0)), workload.batch_size

    def measure_cores(whole_words: bool, core_count: int) -> int:
        os.sched_setaffinity(0, cores[:core_count])  # The dataset's threads inherit this.
        config = PretrainingDataConfig(
            workload.row_length, "next_sentence", do_whole_word_mask=whole_words
        )
        dataset = create_dataset([shard], tokenizer, config, 0, core_count)
        starts = itertools.count(step=size)
        return measure_throughput(
            lambda: np.count_nonzero(dataset.get_rows(next(starts), size)["input_mask"]),
            workload.seconds,
        )

    return lambda: {
        f"tokens_per_second, {name}, {count} cores": measure_cores(name == "whole words", count)
        for name in ("tokens", "whole words")
        for count in (1, 2, 8)
        if count <= len(cores)
    }


if __name__ == "__main__":
    details = map(tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU"))
    jobs = (pretrain, finetune, infer, check_parity, check_resume, read_input)
    serve_workload({job.__name__: job for job in jobs}, next(details, {}).get("device_name", "CPU"))
