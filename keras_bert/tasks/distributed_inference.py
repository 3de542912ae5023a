"""Runs a task's encoder and head on the devices of a strategy, in static shapes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert.data.packed_dataset import create_packed_batch, expand_ranges
from keras_bert.inference.graph import InferenceGraph, Tensors
from keras_bert.inference.model_metadata import Arrays, ModelMetadata, Record, Texts
from keras_bert.tasks.base import TaskDefinition
from keras_bert.tokenizers.sequences import Sequences
from keras_bert.training import collectives
from keras_bert.training.config import TrainingConfig
from keras_bert.training.evaluation_step import EvaluationStep
from keras_bert.training.prefetch import StepBatches, stack_batches

_MIN_ROW_LENGTH = 128
_SLOTS_PER_SHARD = 4096
_SEQUENCES_PER_SHARD = 256


class DistributedModel:
    """Returns the records of `task.infer`. Only tokenizing and decoding run on the host.

    Row lengths are powers of two, so XLA compiles few shapes. In a cluster, every worker must
    make the same calls.

    Args:
        task: A task whose `forward` XLA can compile, created in the scope of `strategy`.
        config: Supplies `xla`.
        strategy: The devices.
    """

    def __init__(
        self, task: TaskDefinition, config: TrainingConfig, strategy: tf.distribute.Strategy
    ) -> None:
        self._task, self._replica_count = task, strategy.num_replicas_in_sync
        self._local_replicas = collectives.get_local_replica_ids(strategy)
        self._step = EvaluationStep(self._compute_shard_outputs, config, strategy)
        self._graph = InferenceGraph(task, run_sequences=self._run_sequences)
        self._graph.signatures |= task.get_extra_signatures(self._graph)  # Such as for prompts.

    @property
    def metadata(self) -> ModelMetadata:
        """The task's metadata."""
        return self._task.metadata

    def infer(self, texts: Texts, pairs: Any = None, **inputs: Any) -> list[Record]:
        """Returns the records of `texts`, as `Task.infer` does."""
        return self.metadata.infer(self._run_signature, texts, pairs, **inputs)

    def _run_signature(self, signature_name: str, inputs: Arrays) -> Arrays:
        function, specs = self._graph.signatures[signature_name][:2]
        outputs = function(*(tf.constant(inputs[spec.name], spec.dtype) for spec in specs))
        return {name: values.numpy() for name, values in outputs.items()}

    def _compute_shard_outputs(self, shard: Tensors) -> Tensors:
        # Each replica fills its own slice, so the sum over replicas gathers the outputs.
        is_local = tf.range(self._replica_count)[:, None, None] == shard["replica_id"]
        return {"outputs": tf.where(is_local, self._task.forward(shard), 0.0)}

    def _run_sequences(self, sequences: Sequences, features: Tensors) -> tf.Tensor:
        ids, types, lengths = (values.numpy() for values in sequences)
        row_length = 2 ** math.ceil(math.log2(max(lengths.max(), _MIN_ROW_LENGTH)))
        shape = (max(_SLOTS_PER_SHARD // row_length, 1), row_length)
        bounds, shards = np.pad(lengths.cumsum(), (1, 0)), []
        for first, offsets in _assign_offsets(lengths, shape):
            rows = slice(first, first + len(offsets))
            tokens = slice(bounds[rows.start], bounds[rows.stop])
            shard = Sequences(ids[tokens], types[tokens], lengths[rows])
            batch = create_packed_batch(shard, offsets, shape)
            batch |= {name: values[rows].numpy() for name, values in features.items()}
            shards.append((batch, expand_ranges(offsets, shard.lengths)))

        results = []
        for start in range(0, len(shards), self._replica_count):
            group = shards[start : start + self._replica_count]
            outputs = self._run_step([batch for batch, _ in group], ["cls_indices", *features])
            for (batch, token_indices), rows in zip(group, outputs, strict=False):
                if len(rows) == _SEQUENCES_PER_SHARD:  # Otherwise there is a row for each slot.
                    rows = rows[: len(batch["cls_indices"])]
                batch["token_indices"] = token_indices
                results.append(self._task.select_outputs(tf.constant(rows, tf.float32), batch))
        return tf.concat(results, 0)

    def _run_step(
        self, batches: list[dict[str, np.ndarray]], padded_names: list[str]
    ) -> np.ndarray:
        """Returns the head's outputs for `batches`. Spare replicas repeat the last one."""
        local_batches = []
        for replica in self._local_replicas:
            batch = dict(batches[min(replica, len(batches) - 1)])
            for name in padded_names:
                batch[name] = np.resize(batch[name], (_SEQUENCES_PER_SHARD, *batch[name].shape[1:]))
            batch |= {"replica_id": np.array(replica, np.int32), "seed": np.zeros(2, np.int32)}
            local_batches.append(batch)
        arrays = {name: x[None, :, None] for name, x in stack_batches(local_batches).items()}
        return self._step(StepBatches(range(1), 0, arrays))["outputs"]


def _assign_offsets(
    lengths: np.ndarray, shape: tuple[int, int]
) -> Iterator[tuple[int, np.ndarray]]:
    """Packs `lengths` in order. Yields each shard's first sequence and its offsets."""
    first, end, offsets = 0, 0, list[int]()
    for index, length in enumerate(lengths.tolist()):
        if end % shape[1] + length > shape[1]:
            end += -end % shape[1]
        if end + length > math.prod(shape) or len(offsets) == _SEQUENCES_PER_SHARD:
            yield first, np.array(offsets)
            first, end, offsets = index, 0, []
        offsets.append(end)
        end += length
    yield first, np.array(offsets)
