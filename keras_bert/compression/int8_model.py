"""Runs and times a task as an int8 export would, without the cost of exporting it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_bert.inference.model_metadata import Arrays, Record, Texts
from keras_bert.runtimes.in_process import InProcessLayers
from keras_bert.tasks import Task

Call = tuple[str, Arrays]  # A signature's name and its inputs.

_TIMED_BATCH_SIZE, _TIMED_TEXT_BYTES, _ROUND_COUNT = 32, 6000, 5


class Int8Model:
    """The records of `task` with all kernels of its layers in int8, on this machine's CPU runtime.

    Attributes:
        metadata: The task's metadata.
        sample_calls: The first rows that `infer` received, in batches for `measure_speedup`.
    """

    def __init__(self, task: Task) -> None:
        self.metadata = task.metadata
        self.sample_calls: list[Call] = []
        self._sample_bytes = 0
        self._layers = InProcessLayers(task.encoder.layer_stack, "int8")
        self._graph = task.create_inference_graph(self._layers, self._layers.tokens_per_micro_batch)

    def infer(self, texts: Texts, pairs: Any = None, **inputs: Any) -> list[Record]:
        """Returns a record for each of `texts`. The arguments are those of `Task.infer`."""
        return self.metadata.infer(self._run_signature, texts, pairs, **inputs)

    def time_calls(self, calls: Sequence[Call]) -> list[float]:
        """Returns the CPU seconds of each of `calls`."""
        times = [time.process_time()]
        for call in calls:
            self._graph.run(*call)
            times.append(time.process_time())
        return np.diff(times).tolist()

    def close(self) -> None:
        """Releases the runtime."""
        self._layers.close()

    def _run_signature(self, signature_name: str, inputs: Arrays) -> Arrays:
        for start in range(0, len(next(iter(inputs.values()))), _TIMED_BATCH_SIZE):
            if self._sample_bytes >= _TIMED_TEXT_BYTES:
                break
            batch = {name: x[start : start + _TIMED_BATCH_SIZE] for name, x in inputs.items()}
            self.sample_calls.append((signature_name, batch))
            texts = (text for x in batch.values() if x.dtype == object for text in x.flat)
            self._sample_bytes += sum(map(len, texts))
        return self._graph.run(signature_name, inputs)


def measure_speedup(model: Int8Model, baseline: Int8Model) -> float:
    """Returns how many times faster `model` runs its `sample_calls` than `baseline` does.

    The two take turns, and each call counts with its fastest round. CPU time bounds the throughput
    of a busy server, and depends less on other processes than wall time does.
    """
    calls = model.sample_calls
    rounds = [[model.time_calls(calls), baseline.time_calls(calls)] for _ in range(_ROUND_COUNT)]
    seconds, baseline_seconds = np.min(rounds, axis=0).sum(axis=1)
    return float(baseline_seconds / seconds)
