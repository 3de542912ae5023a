"""The worker side of the inference benchmarks. An engine is a module with two functions:

convert_model(spec, calibration_inputs)  writes the engine's files into `spec.directory`
load_model(spec)                         returns a `PredictFunction`
"""

import dataclasses
import importlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

# Each input is a text or a `[text, pair]`.
Inputs = list[Any]
# Returns a row for each input: an embedding, logits, or a list of `[start, end, entity_type]`.
PredictFunction = Callable[[Inputs], np.ndarray | list[Any]]


@dataclasses.dataclass
class ModelSpec:
    """What an engine converts and runs.

    Attributes:
        name: A Hugging Face name or a model directory.
        task: `embed` for mean-pooled vectors, `classify` for logits, or `tag` for entities.
        precision: `float32`, `bfloat16` or `int8`.
        directory: Holds this engine's files. Its parent is shared by all engines of the model.
    """

    name: str
    task: str
    precision: str
    directory: Path

    def __post_init__(self) -> None:
        self.directory = Path(self.directory)


def convert_model(module: str, spec: dict[str, str], calibration_inputs: Inputs) -> None:
    importlib.import_module(module).convert_model(ModelSpec(**spec), calibration_inputs)


def load_model(module: str, spec: dict[str, str], **options: Any) -> Callable[..., list[Any]]:
    """Returns a request handler that gives the seconds of each batch, or all the outputs."""
    predict = importlib.import_module(module).load_model(ModelSpec(**spec), **options)

    def time_batch(inputs: Inputs) -> float:
        start_time = time.perf_counter()
        predict(inputs)
        return time.perf_counter() - start_time

    def handle_request(batches: list[Inputs], return_outputs: bool = False) -> list[Any]:
        if return_outputs:
            rows = (row for batch in batches for row in predict(batch))
            return [row.tolist() if isinstance(row, np.ndarray) else row for row in rows]
        return [time_batch(batch) for batch in batches]

    return handle_request
