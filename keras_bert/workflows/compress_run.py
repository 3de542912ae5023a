"""Builds, scores and stores the candidates of a compression, each at most once."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import json
import logging
import math
import random

from keras_bert import tasks
from keras_bert.checkpoints import Checkpoint
from keras_bert.compression.early_exit.fitting import add_exit_heads
from keras_bert.compression.int8_model import Int8Model, measure_speedup
from keras_bert.compression.pruning.pruner import Pruner, list_subtasks
from keras_bert.data.packed_dataset import TokenizedDataset
from keras_bert.models.checkpoint_editing import replace_layers
from keras_bert.tasks import Task, serialization
from keras_bert.workflows import compress_data, compress_recovery
from keras_bert.workflows.compress_config import CompressionConfig, RecoveryConfig
from keras_bert.workflows.compress_state import Candidate, CompressionState

logger = logging.getLogger(__name__)

_ORIGINAL = "original"
# Exit heads split the layers into separate calls, and a smaller gain may be timing noise.
_MIN_EXIT_SPEEDUP = 1.05
_EXIT_THRESHOLD_FACTORS = (1, 0.5, 0.25)


class CompressionRun:
    """The original model and its candidates. The constructor scores the original.

    Args:
        task: The original, without exit heads.
        checkpoint: The checkpoint from which `task` was loaded.
        data: The training and the held-out rows.
        config, recovery_config: The arguments of `compress`.

    Attributes:
        task, data: See above.
        state: The stored progress.
    """

    def __init__(
        self,
        task: Task,
        checkpoint: Checkpoint,
        data: compress_data.CompressionData,
        config: CompressionConfig,
        recovery_config: RecoveryConfig,
    ) -> None:
        self.task, self._checkpoint, self.data = task, checkpoint, data
        self._config, self._recovery_config = config, recovery_config
        resume_config = dataclasses.asdict(config) | dataclasses.asdict(recovery_config)
        for name in ("output_dir", "save_checkpoints_steps", "xla"):
            del resume_config[name]
        resume_config |= {
            "model": _compute_model_digest(checkpoint),
            "train_file": compress_data.compute_digest(data.examples),
            "eval_file": compress_data.compute_digest(data.eval_examples),
        }
        self.state = CompressionState(config.output_dir, resume_config)
        if not self.state.metric:
            self.state.set_original_score(*data.compute_score(task))

    def compute_loss(self, candidate: Candidate) -> float:
        """Returns how much lower `candidate` scores in int8 than the original does in float32."""
        return round(self.state.original_score - candidate.score, 9)

    def load_candidate(self, name: str) -> Task:
        """Returns a new copy of the finished candidate `name`."""
        return tasks.load_checkpoint(self._read_candidate(name), None)

    def measure_original(self) -> Candidate:
        """Returns the original as a candidate, which is scored in int8."""
        return self.state.candidates.get(_ORIGINAL) or self._add_candidate(self.task, _ORIGINAL, 1)

    def prune(self, speedup: float) -> Candidate:
        """Returns the original, pruned to the estimated `speedup` and refitted."""
        name = f"pruned_{speedup}x"
        if name not in self.state.candidates:
            checkpoint = replace_layers(self._checkpoint, self._pruner.prune_layers(speedup))
            self._add_candidate(tasks.load_checkpoint(checkpoint, None), name, speedup)
        return self.state.candidates[name]

    def distill(self, speedup: float) -> Candidate:
        """Returns the result of `prune(speedup)`, distilled from the original."""
        name = f"distilled_{speedup}x"
        if name not in self.state.candidates:
            compress_recovery.distill_layers(
                self._read_candidate(self.prune(speedup).name),
                self._checkpoint,
                self._datasets,
                self._recovery_config,
                self.state.get_candidate_directory(name),
                self._config.random_seed,
            )
            self._add_candidate(self.load_candidate(name), name, speedup)
        return self.state.candidates[name]

    def add_exit_heads(self, candidate: Candidate, max_loss: float | None) -> Candidate:
        """Returns `candidate` with exit heads if they are faster within `max_loss`, or as it is."""
        task, config = self.load_candidate(candidate.name), self._config
        item_size = len(self._datasets[0].ids) / len(self.data.examples)
        row_count = min(math.ceil(config.calibration_tokens / item_size), len(self.data.examples))
        examples = random.Random(config.random_seed).sample(self.data.examples, row_count)
        held_out = [dataclasses.replace(row, label=None) for row in self.data.eval_examples]
        logger.info("Fitting exit heads.")
        add_exit_heads(task, examples, held_out, seed=config.random_seed)
        # The calibrated threshold may lose more than pruning has left of `max_loss`.
        for threshold in [task.exit_threshold * factor for factor in _EXIT_THRESHOLD_FACTORS]:
            if not threshold:
                break
            task.exit_threshold = threshold
            name = f"{candidate.name}_exit_{threshold:.3g}"
            result = self._add_candidate(task, name, candidate.estimated_speedup)
            if result.speedup < _MIN_EXIT_SPEEDUP * candidate.speedup:
                break
            if max_loss is None or self.compute_loss(result) <= max_loss:
                return result
        return candidate

    @functools.cached_property
    def _datasets(self) -> list[TokenizedDataset]:
        subtasks = list_subtasks(self.task)
        return [task.tokenize_examples(self.data.examples, labeled=False) for task in subtasks]

    @functools.cached_property
    def _pruner(self) -> Pruner:
        logger.info("Ranking the heads and neurons.")
        config = self._config
        return Pruner(self.task, self._datasets, config.calibration_tokens, config.random_seed)

    @functools.cached_property
    def _baseline(self) -> Int8Model:
        return Int8Model(self.task)

    def _read_candidate(self, name: str) -> Checkpoint:
        return serialization.read_checkpoint(self.state.get_candidate_directory(name))

    def _add_candidate(self, task: Task, name: str, estimated_speedup: float) -> Candidate:
        task.save_pretrained(self.state.get_candidate_directory(name), overwrite=True)
        with contextlib.closing(Int8Model(task)) as model:
            _, score = self.data.compute_score(model)
            speedup = 1.0 if task is self.task else measure_speedup(model, self._baseline)
        logger.info(f"{name}: {self.state.metric} {score:.4f}, {speedup:.2f} times as fast.")
        parameter_count = task.encoder.layer_stack.count_params()
        candidate = Candidate(name, estimated_speedup, score, speedup, parameter_count)
        self.state.add_candidate(candidate)
        return candidate


def _compute_model_digest(checkpoint: Checkpoint) -> str:
    """Returns a description that changes with the weights or the settings of `checkpoint`."""
    digest = hashlib.sha256(json.dumps(checkpoint.json_files, sort_keys=True).encode())
    for weights in (checkpoint.weights, *checkpoint.module_weights.values()):
        for _, value in sorted(weights.items()):
            digest.update(value.tobytes())
    return f"weights and settings with the digest {digest.hexdigest()[:12]}"
