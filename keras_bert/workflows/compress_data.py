"""Reads the rows of a compression, and scores models on the held-out ones."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_bert.compression.pruning.pruner import list_subtasks
from keras_bert.data import field_support
from keras_bert.data.config import DataConfig
from keras_bert.data.examples import Example
from keras_bert.export import record_comparison
from keras_bert.inference.model_metadata import Record
from keras_bert.inference.prediction import Model
from keras_bert.tasks import Task, metrics
from keras_bert.utils.errors import InputError
from keras_bert.workflows import finetune_data
from keras_bert.workflows.compress_config import CompressionConfig

AGREEMENT = "agreement"
MAX_HELD_OUT_COUNT = 1000
_MAX_HELD_OUT_FRACTION = 0.5
_COMPARISON_SIZE = 1000  # Comparing rankings takes memory that is quadratic in the row count.
_AGREEMENT_METRICS = (record_comparison.DECISION_METRIC, record_comparison.RANKING_METRIC)


class CompressionData:
    """The training rows and the held-out rows of one compression.

    Args:
        task: The original model.
        config, data_config: The arguments of `compress`.

    Attributes:
        examples, eval_examples: The training rows and the held-out rows.
        is_labeled: Whether `eval_examples` are scored by their labels.
    """

    def __init__(self, task: Task, config: CompressionConfig, data_config: DataConfig) -> None:
        self._task = task
        reader = finetune_data.create_reader(type(list_subtasks(task)[0]), data_config)
        problem_type = task.get_settings().get("problem_type")
        scored_file = config.eval_file or config.train_file
        if task.metadata.tasks and config.labelled:
            raise InputError(
                "`labelled` has no effect on several tasks, which are scored by agreement."
            )
        self.is_labeled = bool(config.labelled)
        if config.labelled is None and not task.metadata.tasks:
            self.is_labeled = reader.has_labels(scored_file)
        default_format = reader.default_format if self.is_labeled else None
        paths = [config.train_file, config.eval_file]
        field_support.check_fields_apply(data_config, paths, default_format)
        if self.is_labeled:
            rows = reader.read(scored_file, problem_type, list(task.labels))
        else:
            rows = reader.read_unlabeled(scored_file)
        self.examples: list[Any]
        self.eval_examples: list[Any]
        if config.eval_file:
            self.examples, self.eval_examples = reader.read_unlabeled(config.train_file), rows
        else:
            fraction = min(MAX_HELD_OUT_COUNT / len(rows), _MAX_HELD_OUT_FRACTION)
            try:
                split = finetune_data.split_examples(rows, fraction, config.random_seed)
            except InputError:
                raise InputError(
                    f"{config.train_file} has too few rows to hold some out: add rows to "
                    "`train_file`, or give an `eval_file`."
                ) from None
            self.examples, self.eval_examples = split
        self._original_records: list[Record] | None = None

    def compute_score(self, model: Model) -> tuple[str, float]:
        """Returns the name and the value of the score of `model` on the held-out rows.

        Without labels, it is 1 minus the estimate of the loss by which an export is checked.
        """
        if self.is_labeled:
            result = self._task.evaluate_examples(model, self.eval_examples)
            return result.main_metric, float(result.metrics[result.main_metric])
        if self._original_records is None:
            self._original_records = list(metrics.stream_records(self._task, self.eval_examples))
        if model is self._task:
            return AGREEMENT, 1.0
        records = metrics.stream_records(model, self.eval_examples)
        pairs, losses, row_counts = zip(self._original_records, records, strict=True), [], []
        for chunk in itertools.batched(pairs, _COMPARISON_SIZE):
            expected, actual = zip(*chunk, strict=True)
            deviations = record_comparison.compare_records(model.metadata, expected, actual, False)
            losses.append(np.max([d.value for d in deviations if d.metric in _AGREEMENT_METRICS]))
            row_counts.append(len(chunk))
        return AGREEMENT, 1 - float(np.average(losses, weights=row_counts))


def compute_digest(examples: Sequence[Example]) -> str:
    """Returns a description of `examples` that changes with their content, not their file name."""
    digest = hashlib.sha256()
    for example in examples:
        digest.update(ascii(dataclasses.replace(example, path="", line=0)).encode())
    return f"data with the digest {digest.hexdigest()[:12]}"
