"""The inference engines: selection, cached conversion, and interleaved timing."""

import dataclasses
import hashlib
import shutil
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import harness
import numpy as np
import processes
from absl import flags
from inference_worker import Inputs

# An engine's threads keep spinning after its last call, and would take a core from the next engine.
_SPIN_WAIT_SECONDS = 0.25
ALL_PRECISIONS = ["float32", "bfloat16", "int8"]
# Each engine's module, and the precisions that it supports on a CPU.
ENGINES = {
    "pytorch": ("peers.pytorch", ALL_PRECISIONS),
    "onnxruntime": ("peers.onnx_runtime", ["float32", "int8"]),
    "openvino": ("peers.openvino", ALL_PRECISIONS),
    "ctranslate2": ("peers.ctranslate2", ["float32", "int8"]),
    harness.BASELINE: ("ours.inference", ALL_PRECISIONS),
    harness.OURS: ("ours.inference", ALL_PRECISIONS),
}

SELECTED = flags.DEFINE_list(
    "engines", [], "Engines, precisions or ENGINE:PRECISION pairs to run. By default, all."
)
ROUNDS = flags.DEFINE_integer("rounds", 5, "How many times each engine runs each batch.")
CONVERT_ONLY = flags.DEFINE_bool("convert_only", False, "Fill --cache_dir, and time nothing.")


@dataclasses.dataclass(frozen=True)
class EngineConfig:
    """One engine that runs `model` for `task` in `precision`."""

    engine: str
    precision: str
    model: str
    task: str

    def __str__(self) -> str:
        return f"{self.engine}:{self.precision}"

    @property
    def is_peer(self) -> bool:
        return processes.get_checkout(self.engine) is None

    def get_directory(self) -> Path:
        """Returns the cache directory. For a checkout, its name depends on the source code."""
        name = f"{self.engine}-{self.precision}"
        if checkout := processes.get_checkout(self.engine):
            paths = [*checkout.glob("keras_bert/**/*.py"), *checkout.glob("export/**/*.py")]
            name += f"-{_hash_files(paths)}"
        return get_model_cache(self.model, self.task) / name

    def convert_model(self, calibration_inputs: Inputs) -> None:
        """Converts the model, unless the cache holds the result."""
        directory = self.get_directory()
        if directory.exists():
            return
        for outdated in directory.parent.glob(f"{self.engine}-{self.precision}[-.]*"):
            shutil.rmtree(outdated)
        partial = directory.with_name(f"{directory.name}.partial")
        partial.mkdir(parents=True)
        self._start("convert_model", partial, calibration_inputs=calibration_inputs).close()
        partial.rename(directory)

    def start_worker(self, **options: Any) -> processes.Worker:
        """Loads the converted model. `options` go to the engine's `load_model`."""
        return self._start("load_model", self.get_directory(), **options)

    def _start(self, function: str, directory: Path, **arguments: Any) -> processes.Worker:
        spec = {"name": self.model, "task": self.task, "precision": self.precision}
        return processes.Worker(
            self.engine,
            f"inference_worker:{function}",
            module=ENGINES[self.engine][0],
            spec=spec | {"directory": str(directory)},
            **arguments,
        )


def get_model_cache(model: str, task: str) -> Path:
    """Returns the directory of everything converted from `model`."""
    name = model
    if Path(model).is_dir():
        name = f"local/{Path(model).name}-{_hash_files(Path(model).glob('*.safetensors'))}"
    return Path(harness.CACHE_DIR.value, task, name).resolve()


def select_engines(model: str, task: str) -> list[EngineConfig]:
    """Returns the configurations that `--engines` selects."""
    names = {
        EngineConfig(engine, precision, model, task): (engine, precision, f"{engine}:{precision}")
        for engine, (_, precisions) in ENGINES.items()
        for precision in harness.filter_precisions(precisions)
        if engine != harness.BASELINE or harness.BASELINE_CHECKOUT.value
    }
    harness.check_choices(SELECTED, sorted(set().union(*names.values())))
    return [
        config for config in names if not SELECTED.value or {*names[config]} & {*SELECTED.value}
    ]


def convert_models(configs: list[EngineConfig], calibration_inputs: Inputs) -> list[EngineConfig]:
    """Returns the `configs` whose engine can run the model, and prints why the others cannot."""
    converted = []
    for config in configs:
        try:
            config.convert_model(calibration_inputs)
            converted.append(config)
        except processes.WorkerError as error:
            if config.engine == harness.OURS:
                raise
            print(error, file=sys.stderr)
            print(f"{config} cannot run {config.model}: {str(error).splitlines()[-1][:200]}")
    return converted


def time_batches(workers: Iterable[processes.Worker], batches: list[Inputs]) -> np.ndarray:
    """Returns the fastest of `--rounds` times, in seconds, with shape `[workers, batches]`.

    The workers run in turn within each round, so that machine noise affects all of them alike.
    """

    def time_worker(worker: processes.Worker) -> list[float]:
        time.sleep(_SPIN_WAIT_SECONDS)
        return worker(batches=batches)

    return np.min([list(map(time_worker, workers)) for _ in range(ROUNDS.value)], axis=0)


def _hash_files(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(paths):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]
