"""A run's output directory: its checkpoints, its metrics log and, at the end, its model.

    checkpoints/run.json     the `TrainerState`, which names the checkpoint to resume from
    checkpoints/step-N.*     weights and optimizer state
    checkpoints/model-N/     the model directory at step N, until the run finishes
    metrics.jsonl

Replacing `run.json` is the only commit point. Whatever a killed process wrote after its last commit
is ignored, and then removed or written again.
"""

import contextlib
import copy
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert.checkpoints import huggingface
from keras_bert.training import trainer_state
from keras_bert.training.optimizers import BertOptimizer
from keras_bert.training.trainer_state import TrainerState
from keras_bert.utils import files, paths
from keras_bert.utils.errors import InputError, get_first_line
from keras_bert.utils.paths import gfile

ModelWriter = Callable[[str], object]  # Writes a model to a directory that is absent or empty.

METRICS_FILE = "metrics.jsonl"
TENSORBOARD_DIRECTORY = "tensorboard"
_MODEL_MARKER = "config.json"
# Without a run.json, these belong to another run or to another tool's model.
_PROTECTED_FILES = (_MODEL_MARKER, "model.safetensors", "bert_config.json", METRICS_FILE)
# Format version 1 is an object-based checkpoint, keyed by the attributes of its optimizer.
_V1_NAMES = {
    "weights": "weights",
    "first_moments": "means",
    "second_moments": "squares",
    "update_counts": "updates",
    "iterations": "updates",
    "loss_scale": "_float16_scale",
}


class CheckpointManager:
    """Reads and writes an output directory. Every worker reads it; only the chief changes it.

    Args:
        directory: The output directory, on disk or in a bucket.
        is_chief: Whether this process writes.
    """

    def __init__(self, directory: str, is_chief: bool) -> None:
        self.directory = directory
        self._is_chief = is_chief
        self._checkpoint_directory = os.path.join(directory, trainer_state.CHECKPOINT_DIRECTORY)
        self._metrics_path = os.path.join(directory, METRICS_FILE)
        self._executor = ThreadPoolExecutor(max_workers=1)
        self._pending_write: Future[None] | None = None

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Excludes other writers, and on exit waits for the last checkpoint to be written."""
        with contextlib.ExitStack() as stack:
            if self._is_chief:
                stack.enter_context(files.lock_directory(self.directory))
            stack.enter_context(self._executor)
            stack.callback(self.wait_for_write)
            yield

    def start_run(self, state: TrainerState, get_writer: Callable[[], ModelWriter]) -> None:
        """Commits `state`, and drops the metrics of the steps that are about to be repeated.

        Args:
            state: The state to start from.
            get_writer: Returns a writer of the current model. It is called only if the directory
                has other files, to find out now, not after training, whether one would be lost.
        """
        if not self._is_chief:
            return
        names = {name.rstrip("/") for name in gfile.listdir(self.directory)}
        if not gfile.exists(os.path.join(self.directory, trainer_state.STATE_FILE)):
            for name in sorted(names.intersection(_PROTECTED_FILES)):
                raise InputError(
                    f"{self.directory} contains {name} but no run to resume: "
                    "choose a new `output_dir`."
                )
        run_names = {trainer_state.CHECKPOINT_DIRECTORY, TENSORBOARD_DIRECTORY, METRICS_FILE}
        if any(name[0] != "." for name in names - run_names - set(state.model_files)):
            with files.temporary_directory(os.path.join(self.directory, "model")) as directory:
                get_writer()(directory)
                self._check_no_file_lost(directory, state)
        with files.lock_directory(self._checkpoint_directory):  # Removes stale temporary files.
            self.commit(state)
        if gfile.exists(self._metrics_path):
            with gfile.GFile(self._metrics_path) as file:
                lines = file.readlines()[: state.metrics_line_count]
            with files.write_file_atomically(self._metrics_path) as file:
                file.write("".join(lines))

    def append_metrics(self, state: TrainerState, metrics: dict[str, Any]) -> None:
        """Appends a line to `metrics.jsonl`, and counts it in `state`."""
        state.metrics_line_count += 1
        if self._is_chief:
            with gfile.GFile(self._metrics_path, "a") as file:
                file.write(json.dumps(metrics) + "\n")

    def save(
        self,
        variables: dict[str, keras.Variable],
        state: TrainerState,
        get_writer: Callable[[], ModelWriter] | None,
    ) -> None:
        """Copies `variables` to host memory, then writes and commits them in the background.

        Args:
            variables: The result of `name_variables`.
            state: The state to commit with them.
            get_writer: Returns a writer of the current model, or None to write no model directory.
        """
        if not self._is_chief:
            return
        self.wait_for_write()
        with tf.device("CPU:0"):
            tensors = {name: tf.identity(variable.value) for name, variable in variables.items()}
        write_model = get_writer() if get_writer else None
        self._pending_write = self._executor.submit(
            self._write_checkpoint, tensors, copy.deepcopy(state), write_model
        )

    def wait_for_write(self) -> None:
        """Waits for the background write, and raises its error if it failed."""
        pending_write, self._pending_write = self._pending_write, None
        if pending_write:
            pending_write.result()

    def restore(self, variables: dict[str, keras.Variable], step: int) -> None:
        """Assigns the checkpoint of `step` to the result of `name_variables`."""
        self.wait_for_write()
        prefix = self._get_prefix(step)
        try:
            reader = tf.train.load_checkpoint(prefix)
            is_v1 = reader.has_tensor("_CHECKPOINTABLE_OBJECT_GRAPH")
            weight_count = sum(name.startswith("weights/") for name in variables)
            extra_name = f"weights/{weight_count}"
            if reader.has_tensor(_get_v1_key(extra_name) if is_v1 else extra_name):
                raise ValueError(f"it has more than the model's {weight_count} trainable weights.")
            for name, variable in variables.items():
                value = reader.get_tensor(_get_v1_key(name) if is_v1 else name)
                if is_v1 and name == "update_counts":  # Version 1 has one count for all weights.
                    value = np.full(variable.shape, value)
                variable.assign(value)
        except (tf.errors.OpError, IndexError, RuntimeError, ValueError) as error:
            cause = get_first_line(error)
            raise InputError(f"Cannot resume from {prefix}: {cause}") from error

    def commit(self, state: TrainerState) -> None:
        """Stores `state`, then removes every checkpoint other than its latest and its best."""
        if not self._is_chief:
            return
        trainer_state.write_state(self.directory, state)
        kept_steps: dict[str, list[int | None]] = {
            "step": [state.step, state.best_step],
            "model": [] if state.finished else [state.step],
        }
        for name in gfile.listdir(self._checkpoint_directory):
            match = re.fullmatch(r"(step|model)-(\d+)(\.index.*|\.data-.*|_temp.*)?/?", name)
            if match and int(match[2]) not in kept_steps[match[1]]:
                paths.remove_path(os.path.join(self._checkpoint_directory, name))

    def publish_model(self, state: TrainerState, write_model: ModelWriter) -> None:
        """Moves what `write_model` writes into the directory, and commits `state` as finished."""
        if not self._is_chief:
            return
        self.wait_for_write()
        previous_files = list(state.model_files)
        with files.update_directory(
            self.directory, _MODEL_MARKER, previous_files, overwrite=True
        ) as staging_directory:
            write_model(staging_directory)
            self._check_no_file_lost(staging_directory, state)
            model_files = list(paths.list_files(staging_directory))
            # If the process is killed during the move, the next run may replace these files.
            state.model_files, state.finished = sorted({*previous_files, *model_files}), False
            self.commit(state)
        state.model_files, state.finished = sorted(model_files), True
        self.commit(state)

    def has_complete_model(self, state: TrainerState) -> bool:
        """Returns whether `state` is finished, and all files of its model still exist."""
        model_paths = (os.path.join(self.directory, name) for name in state.model_files)
        return state.finished and all(map(gfile.exists, model_paths))

    def _write_checkpoint(
        self, tensors: dict[str, tf.Tensor], state: TrainerState, write_model: ModelWriter | None
    ) -> None:
        prefix = self._get_prefix(state.step)
        with tf.device("CPU:0"):
            tf.raw_ops.SaveV2(
                prefix=prefix,
                tensor_names=list(tensors),
                shape_and_slices=[""] * len(tensors),
                tensors=list(tensors.values()),
            )
        tensors.clear()
        if write_model:
            write_model(os.path.join(self._checkpoint_directory, f"model-{state.step}"))
        self.commit(state)

    def _check_no_file_lost(self, model_directory: str, state: TrainerState) -> None:
        """Refuses a user's file that `model_directory` would replace, or would be loaded with."""
        new_names = set(paths.list_files(model_directory))
        existing_names = huggingface.list_model_files(self.directory)
        for name in sorted({*new_names, *existing_names} - set(state.model_files)):
            path = os.path.join(self.directory, name)
            if gfile.exists(path) and not (
                name in new_names and files.have_equal_content(f"{model_directory}/{name}", path)
            ):
                raise InputError(
                    f"{path} was not written by this run, and conflicts with the model's files: "
                    "move it, or choose a new `output_dir`."
                )

    def _get_prefix(self, step: int) -> str:
        return os.path.join(self._checkpoint_directory, f"step-{step}")


def name_variables(
    weights: Sequence[keras.Variable], optimizer: BertOptimizer
) -> dict[str, keras.Variable]:
    """Returns the variables of a checkpoint by their stored names.

    Args:
        weights: The trained weights, in the order that `optimizer` was built with.
        optimizer: A built optimizer.
    """
    groups = {
        "weights": weights,
        "first_moments": optimizer.first_moments,
        "second_moments": optimizer.second_moments,
    }
    return {
        f"{name}/{index}": variable
        for name, variables in groups.items()
        for index, variable in enumerate(variables)
    } | {
        "update_counts": optimizer.update_counts,
        "iterations": optimizer.iterations,
        "loss_scale": optimizer.loss_scale,
    }


def _get_v1_key(name: str) -> str:
    group, *index = name.split("/")
    return "/".join(["state", _V1_NAMES[group], *index, ".ATTRIBUTES", "VARIABLE_VALUE"])
