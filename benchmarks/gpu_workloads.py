"""The synthetic workloads of gpu.py, and the protocol of its workers. It imports only NumPy."""

import dataclasses
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
# The number of layers and the hidden size.
MODEL_SIZES = {"tiny": (2, 128), "mini": (4, 256), "base": (12, 768), "large": (24, 1024)}
MASKED_LM_PROB = 0.15

Measure = Callable[[], dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Workload:
    """The settings of one section.

    Attributes:
        job: The name of the function that sets it up, in each engine's module.
        batch_size: Rows in a pretraining step; texts in a fine-tuning step or inference call.
        row_length: The length of a pretraining row, or the maximum length of a text.
        median_length: Texts have log-normal lengths with this median, in tokens.
        hash_dropout: 0 uses TensorFlow's own random generator for dropout.
        caller_count: The number of threads that call keras_bert's `infer`.
        compile: 1 uses XLA and `torch.compile`; 0 uses neither.
        seconds: The minimum duration of a measurement.
        directory: A temporary directory that the section's engines share.
    """

    job: str
    batch_size: int = 32
    row_length: int = 128
    median_length: int = 30
    model_size: str = "base"
    vocab_size: int = 30522
    precision: str = "bfloat16"
    dropout: float | str = 0.1
    hash_dropout: int = 1
    steps_per_execution: int = 20
    caller_count: int = 1
    runtime: str = "auto"
    compile: int = 1
    seconds: float = 3
    profile: bool = False
    directory: str = ""

    def create_vocabulary(self) -> list[str]:
        """Returns a vocabulary in which a sixth of the tokens continue a word."""
        words = range(self.vocab_size - len(SPECIAL_TOKENS))
        return SPECIAL_TOKENS + [f"w{i}" if i % 6 else f"##w{i}" for i in words]

    def create_texts(self, batch_count: int) -> list[str]:
        """Returns `batch_count * batch_size` texts with one token for each word."""
        random = np.random.default_rng(0)
        lengths = random.lognormal(np.log(self.median_length), 0.6, batch_count * self.batch_size)
        words = np.array([token for token in self.create_vocabulary() if token[0] == "w"])
        lengths = lengths.astype(int).clip(3, self.row_length) - 2
        return [" ".join(words[random.integers(len(words), size=n)]) for n in lengths]


WORKLOADS = {
    "pretrain_128": Workload("pretrain", batch_size=128),
    "pretrain_512": Workload("pretrain", batch_size=32, row_length=512),
    "finetune": Workload("finetune"),
    "inference": Workload("infer", batch_size=256, row_length=512, median_length=50),
    "parity": Workload("check_parity", precision="float32"),
    "resume": Workload("check_resume", model_size="tiny"),
    "input": Workload("read_input", batch_size=256, seconds=1),
}
QUICK_CHANGES = {
    "model_size": "tiny",
    "vocab_size": 200,
    "batch_size": 2,
    "precision": "float32",
    "steps_per_execution": 2,
    "compile": 0,
    "seconds": 0.05,
}


def count_tokens(texts: list[str]) -> int:
    """Returns the number of tokens in results of `create_texts`, with `[CLS]` and `[SEP]`."""
    return sum(text.count(" ") + 3 for text in texts)


def measure_throughput(
    run: Callable[[], float], seconds: float, synchronize: Callable[[], None] = lambda: None
) -> int:
    """Returns tokens per second, over at least `seconds` of calls that return their token count."""
    run()
    synchronize()
    start_time, token_count = time.perf_counter(), run()
    while time.perf_counter() - start_time < seconds:
        token_count += run()
    synchronize()
    return round(token_count / (time.perf_counter() - start_time))


def serve_workload(jobs: dict[str, Callable[[Workload], Measure]], device_name: str) -> None:
    """Sets up the workload of the command line, and measures it when a line arrives on stdin."""
    start_time, workload = time.perf_counter(), Workload(**json.loads(sys.argv[1]))
    with os.fdopen(os.dup(1), "w") as results:
        os.dup2(2, 1)  # Whatever a library prints goes to the log.
        measure = jobs[workload.job](workload)
        setup = {"device": device_name, "setup_seconds": round(time.perf_counter() - start_time)}
        print(json.dumps(setup), file=results, flush=True)
        sys.stdin.readline()
        print(json.dumps(measure()), file=results, flush=True)
