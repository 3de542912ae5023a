"""Scores a task on its validation examples during fine-tuning."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from keras_bert.inference.prediction import Model
from keras_bert.tasks import Task
from keras_bert.tasks.distributed_inference import DistributedModel
from keras_bert.training import distribution, resumable_run
from keras_bert.training.config import TrainingConfig
from keras_bert.workflows.finetune_config import FinetuningConfig


class Validator:
    """Computes a task's metrics on the training devices.

    Args:
        task: The task in training.
        examples: Labeled validation examples.
        config: Supplies `language`.
        training_config: Supplies `xla`.
        strategy: The strategy in whose scope `task` was created.
        tunes_settings: Whether the saved model adopts tuned settings, such as a threshold.
    """

    def __init__(
        self,
        task: Task,
        examples: Sequence[Any],
        config: FinetuningConfig,
        training_config: TrainingConfig,
        strategy: tf.distribute.Strategy,
        tunes_settings: bool = True,
    ) -> None:
        self._task, self._examples, self._language = task, examples, config.language
        self._tunes_settings = tunes_settings
        dataset = task.tokenize_examples(examples)  # This reports a bad label before training.
        content = repr((dataset.compute_digest(), config.language)).encode()
        self.digest = f"data with the digest {hashlib.sha256(content).hexdigest()[:12]}"
        self._model: Model = task
        # On one CPU, dynamic shapes skip the padding and need no compilation.
        if strategy.num_replicas_in_sync > 1 or distribution.get_device_type(strategy) != "CPU":
            self._model = DistributedModel(task, training_config, strategy)

    def compute_metrics(self) -> tuple[dict[str, Any], float]:
        """Returns the metrics of the model as it would be saved, and the one that ranks models."""
        result = self._task.evaluate_examples(self._model, self._examples, self._language)
        metrics = {"examples": len(self._examples), **result.metrics}
        if self._tunes_settings:
            metrics |= result.tuned_metrics
        if result.never_predicted:
            metrics["never_predicted"] = list(result.never_predicted)
        return metrics, metrics[result.main_metric]


def track_best_score(
    metrics: dict[str, Any], score: float, state: dict[str, Any], config: FinetuningConfig
) -> resumable_run.Evaluation:
    """Records `score` in the loop's evaluation `state`, and decides on early stopping."""
    best_score = state.get("best_score", -math.inf)
    count = 0 if score > best_score else state.get("evaluations_without_improvement", 0) + 1
    state.update(best_score=max(score, best_score), evaluations_without_improvement=count)
    should_stop = count >= (config.early_stopping_patience or math.inf)
    return resumable_run.Evaluation(metrics, score >= best_score and config.keep_best, should_stop)
