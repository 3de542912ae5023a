"""The worker side of training.py, and the batches that the peers train on.

A peer is a module with `build_finetune_step` and `build_pretrain_step`. Each returns a function
that runs one optimizer step and returns its count of examples (fine-tuning) or tokens.
"""

import gzip
import importlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

BATCH_SIZE, SEQUENCE_LENGTH, MASKS_PER_ROW = 32, 128, 19
BATCH_COUNT = 640


def load_trainer(module: str, job: str, **arguments: Any) -> Callable[[int], float]:
    """Returns a request handler that runs `step_count` steps and gives their rate per second."""
    run_step = getattr(importlib.import_module(module), f"build_{job}_step")(**arguments)
    run_step()  # The first step compiles.

    def measure_rate(step_count: int) -> float:
        start_time = time.perf_counter()
        return sum(run_step() for _ in range(step_count)) / (time.perf_counter() - start_time)

    return measure_rate


def read_labeled_rows(path: str) -> list[list[str]]:
    """Returns the `[sentence, label]` rows of SST-2's compressed training file."""
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return [line.rstrip().split("\t") for line in file][1:]


def build_labeled_batches(
    model: str, path: str, length: int | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Returns shuffled `(token_ids, labels)`, padded to `length` or to a batch's longest text."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(model).backend_tokenizer
    tokenizer.enable_padding(length=length)
    tokenizer.enable_truncation(length or SEQUENCE_LENGTH)
    rows, batches = read_labeled_rows(path), []
    order = np.random.default_rng(0).permutation(len(rows))[: BATCH_COUNT * BATCH_SIZE]
    for indices in order.reshape(-1, BATCH_SIZE):
        texts, labels = zip(*(rows[index] for index in indices), strict=True)
        token_ids = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
        batches.append((np.array(token_ids), np.array(labels, int)))
    return iter(batches)


def build_full_batch() -> tuple[np.ndarray, np.ndarray]:
    """Returns token ids with no padding, which is the peers' best case, and masked positions."""
    generator = np.random.default_rng(0)
    positions = generator.random((BATCH_SIZE, SEQUENCE_LENGTH)).argsort()[:, :MASKS_PER_ROW]
    return generator.integers(1000, 30000, (BATCH_SIZE, SEQUENCE_LENGTH)), positions
