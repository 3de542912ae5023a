"""Prunes one model to any number of sizes, from one pass over some text."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_bert.compression.pruning import allocation, ranking, refit, statistics
from keras_bert.compression.pruning.sublayers import list_sublayers
from keras_bert.data.packed_dataset import PackedBatchSampler, TokenizedDataset
from keras_bert.layers.packing import TOKENS_PER_MICRO_BATCH, Batch
from keras_bert.models.layer_stack import LayerStack
from keras_bert.tasks import Task
from keras_bert.tasks.multi_task import MultiTask


class Pruner:
    """Ranks the heads and neurons of a task on construction, and then builds smaller layers.

    Args:
        task: A trained task in float32, without shared layers or LoRA. It does not change.
        datasets: For each of `list_subtasks(task)`, text like its traffic. Targets are not used.
        token_count: The number of tokens to sample from `datasets`.
        seed: Seeds the sample and the gradients.
    """

    def __init__(
        self, task: Task, datasets: Sequence[TokenizedDataset], token_count: int, seed: int
    ) -> None:
        self._layer_stack, config = task.encoder.layer_stack, task.encoder.config
        self._sublayers = list_sublayers(self._layer_stack)
        mean_length = len(datasets[0].ids) / np.count_nonzero(datasets[0].lengths)
        self._time_model = allocation.TimeModel(config, float(mean_length), task.reads_cls_only)
        batches = [
            statistics.CalibrationBatch(subtask, batch, subtask.create_loss(dataset, subtask))
            for subtask, dataset in zip(list_subtasks(task), datasets, strict=True)
            for batch in _sample_batches(dataset, token_count // len(datasets), seed)
        ]
        self._embeddings = [task.encoder.embed(x.batch, skip_padding=True) for x in batches]
        self._statistics = statistics.collect_statistics(batches, seed)
        self._rankings = list(map(ranking.rank_units, self._sublayers, self._statistics))

    def prune_layers(self, speedup: float) -> LayerStack:
        """Returns the most accurate layers with the estimated `speedup` in int8."""
        counts = allocation.allocate_units(
            self._sublayers, self._rankings, self._time_model, speedup
        )
        kept_units = [np.sort(r.units[:n]) for r, n in zip(self._rankings, counts, strict=True)]
        layer_stack = refit.select_units(self._layer_stack, kept_units)
        refit.refit_layers(layer_stack, self._embeddings, self._statistics)
        return layer_stack


def list_subtasks(task: Task) -> list[Task]:
    """Returns the tasks that share the encoder of `task`, which for most is only `task` itself."""
    return list(task.tasks.values()) if isinstance(task, MultiTask) else [task]


def _sample_batches(dataset: TokenizedDataset, token_count: int, seed: int) -> list[Batch]:
    """Returns random batches with about `token_count` tokens in all, or all of `dataset`."""
    item_size = len(dataset.ids) / len(dataset.lengths)
    batch_size = max(round(min(TOKENS_PER_MICRO_BATCH, token_count) / item_size), 1)
    sampler = PackedBatchSampler(dataset, batch_size, seed=seed)
    batch_count = min(max(round(token_count / item_size / batch_size), 1), sampler.steps_per_epoch)
    return [tf.nest.map_structure(tf.constant, sampler.get_batch(i)) for i in range(batch_count)]
