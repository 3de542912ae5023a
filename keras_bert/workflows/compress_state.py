"""The output directory of a compression, from which an interrupted run resumes.

    checkpoints/compress.json      the settings, each finished candidate's scores, and the result
    checkpoints/candidates/NAME/   a candidate's model directory or training run, until the end

A candidate counts only once `compress.json` lists it. Any other is built again.
"""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Mapping
from typing import Any

from keras_bert.checkpoints import huggingface
from keras_bert.training.trainer_state import CHECKPOINT_DIRECTORY
from keras_bert.utils import files, paths
from keras_bert.utils.errors import InputError
from keras_bert.utils.format_versions import FORMAT_VERSIONS, check_format_version
from keras_bert.utils.paths import gfile
from keras_bert.workflows import model_card

_STATE_FILE = f"{CHECKPOINT_DIRECTORY}/compress.json"
_CANDIDATE_DIRECTORY = f"{CHECKPOINT_DIRECTORY}/candidates"


@dataclasses.dataclass(frozen=True)
class Candidate:
    """One point of the curve of score against speed.

    Attributes:
        name: Describes the model, and names its directory.
        estimated_speedup: The size to which it was pruned. 1 for the original.
        score: Its score on the held-out rows in int8.
        speedup: Its measured speed in int8, relative to the original's in int8.
        parameters: The number of weights in its layers.
    """

    name: str
    estimated_speedup: float
    score: float
    speedup: float
    parameters: int


class CompressionState:
    """Reads and writes the state in `directory`, which the caller has locked.

    Args:
        directory: The output directory.
        resume_config: The settings that a resumed run must share, by flag name.

    Attributes:
        metric, original_score: The original's score in float32, once `metric` is not empty.
        candidates: The finished candidates, by name.
        result: The return value of `compress`, or None until the model is written.

    Raises:
        InputError: If `directory` has another run or another model.
    """

    def __init__(self, directory: str, resume_config: Mapping[str, Any]) -> None:
        self._directory, self._path = directory, os.path.join(directory, _STATE_FILE)
        self._resume_config = json.loads(json.dumps(resume_config))  # Tuples become lists.
        self.metric, self.original_score = "", 0.0
        self.candidates: dict[str, Candidate] = {}
        self.result: dict[str, Any] | None = None
        if gfile.exists(self._path):
            self._read_state()
            return
        names = [*huggingface.list_model_files(directory), model_card.FILE_NAME]
        for name in [*names, f"{CHECKPOINT_DIRECTORY}/run.json", _CANDIDATE_DIRECTORY]:
            if gfile.exists(os.path.join(directory, name)):
                raise InputError(
                    f"{directory} contains {name} but no compression to resume: choose a new "
                    "`output_dir`."
                )

    def get_candidate_directory(self, name: str) -> str:
        """Returns the directory of the candidate `name`."""
        return os.path.join(self._directory, _CANDIDATE_DIRECTORY, name)

    def set_original_score(self, metric: str, score: float) -> None:
        """Stores the original's `score`, a value of `metric`."""
        self.metric, self.original_score = metric, score
        self._write_state()

    def add_candidate(self, candidate: Candidate) -> None:
        """Stores `candidate`, whose directory must be complete."""
        self.candidates[candidate.name] = candidate
        self._write_state()

    def finish_run(self, result: dict[str, Any]) -> None:
        """Stores `result`, whose model is written, and removes the candidates' directories."""
        self.result = result
        self._write_state()
        paths.remove_path(os.path.join(self._directory, _CANDIDATE_DIRECTORY))

    def _read_state(self) -> None:
        state = huggingface.read_json(self._path)
        try:
            check_format_version("training_checkpoint", state["version"], self._path)
            stored_config, self.result = dict(state["resume_config"]), state["result"]
            self.metric, self.original_score = state["metric"], state["original_score"]
            self.candidates = {row["name"]: Candidate(**row) for row in state["candidates"]}
        except (KeyError, TypeError) as error:
            raise InputError(f"{self._path} is damaged: {error!r}.") from None
        if changes := [
            f"`{name}` was {stored_config[name]} and is now {value}"
            for name, value in self._resume_config.items()
            if value != stored_config.get(name, value)
        ]:
            raise InputError(
                f"Cannot resume the compression in {self._directory}: {'; '.join(changes)}. "
                "Revert that, or choose a new `output_dir`."
            )
        if self.result is not None and not huggingface.contains_model(self._directory):
            self.candidates, self.result = {}, None  # The user has removed the model.

    def _write_state(self) -> None:
        state = {
            "version": FORMAT_VERSIONS["training_checkpoint"],
            "resume_config": self._resume_config,
            "metric": self.metric,
            "original_score": self.original_score,
            "candidates": list(map(dataclasses.asdict, self.candidates.values())),
            "result": self.result,
        }
        with files.write_file_atomically(self._path) as file:
            file.write(json.dumps(state, indent=2))
