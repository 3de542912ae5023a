"""Prepares a task's examples for a `Trainer`, for `fit` and `finetune` alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_bert.data.packed_dataset import PackedBatchSampler, TokenizedDataset
from keras_bert.tasks import class_weights, round_trip
from keras_bert.tasks.base import TaskDefinition
from keras_bert.tasks.losses import Loss
from keras_bert.training import distribution
from keras_bert.training.config import TrainingConfig
from keras_bert.training.objective import Arrays, Objective, Tensors
from keras_bert.utils.errors import InputError


class TrainingData(NamedTuple):
    """The tokenized examples, their batches, their loss and the round trip of their labels."""

    dataset: TokenizedDataset
    sampler: PackedBatchSampler
    loss: Loss
    report: round_trip.TargetReport


def prepare_training_data(
    task: TaskDefinition,
    examples: Sequence[Any],
    config: TrainingConfig,
    strategy: tf.distribute.Strategy,
    *,
    labeled: bool = True,
    teacher: TaskDefinition | None = None,
    adapts: bool = True,
    class_weight: Any = None,
    max_mismatch_rate: float = round_trip.MAX_MISMATCH_RATE,
    edit_dataset: Callable[[TokenizedDataset], TokenizedDataset] | None = None,
) -> TrainingData:
    """Adapts `task` to `examples`, tokenizes them and checks their targets.

    Args:
        task: The task to train.
        examples: Its training examples.
        config: Supplies the batch size, the number of micro-batches and the seed.
        strategy: The devices.
        labeled: Whether to encode the labels of `examples`.
        teacher: The task to distill from, if any.
        adapts: Whether to call `task.adapt_to_examples`, and to check the targets.
        class_weight: See `class_weights.apply_class_weights`.
        max_mismatch_rate: See `round_trip.check_targets`.
        edit_dataset: Gives the tokenized examples other weights or, unless `labeled`, targets.
    """
    shard_count = distribution.count_shards(config, strategy)
    if adapts:
        task.adapt_to_examples(examples, None if labeled else teacher)
    dataset, report = task.tokenize_examples(examples, labeled), round_trip.TargetReport()
    if labeled and adapts and not task.is_legacy_run:
        comparisons = task.compare_targets(examples, dataset)
        report = round_trip.check_targets(comparisons, max_mismatch_rate)
    if edit_dataset:
        dataset = edit_dataset(dataset)
    if not (labeled or edit_dataset):
        if class_weight is not None:
            raise InputError("`class_weight` needs labels, which `train_file` lacks.")
    elif class_weight is None:
        task.initialize_output_bias(dataset)
    else:  # Class weights replace the label priors.
        problem_type = task.get_settings().get("problem_type")
        dataset = class_weights.apply_class_weights(
            dataset, task.labels, class_weight, problem_type
        )
    is_cpu = distribution.get_device_type(strategy) == "CPU"
    sampler = PackedBatchSampler(
        dataset, config.train_batch_size, shard_count, config.random_seed, allow_second_shape=is_cpu
    )
    return TrainingData(dataset, sampler, task.create_loss(dataset, teacher), report)


def create_objective(
    task: TaskDefinition,
    sampler: PackedBatchSampler,
    loss: Loss | None = None,
    variables: Sequence[keras.Variable] | None = None,
) -> Objective:
    """Returns the objective that trains or evaluates `task` on the batches of `sampler`.

    Args:
        task, sampler: The model and its data.
        loss: By default, the one that `task` selects.
        variables: The weights to update. By default, `task.trainable_weights`.
    """
    loss = loss or task.create_loss(sampler.dataset)

    def get_batch(step: int, shard: int) -> Arrays:
        return sampler.get_batch(step, shard) | {"step": np.array(step, np.int32)}

    def compute_losses(batch: Tensors, seed: tf.Tensor | None) -> Tensors:
        outputs = task.forward(batch, training=seed is not None, seed=seed)
        losses = loss.compute(batch, outputs, None if seed is None else batch["step"])
        return {"target": tf.reduce_sum(losses * batch["target_weights"])}

    return Objective(
        task.trainable_weights if variables is None else variables,
        get_batch,
        compute_losses,
        crosses_replicas=loss.needs_whole_batch,
        allows_accumulation=task.is_legacy_run or not loss.needs_whole_batch,
    )
