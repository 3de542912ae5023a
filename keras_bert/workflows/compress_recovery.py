"""Distills a pruned model from its original, as a training run that can resume."""

from __future__ import annotations

import math
from collections.abc import Sequence

from keras_bert import tasks
from keras_bert.checkpoints import Checkpoint
from keras_bert.compression.distillation import DistillationLoss
from keras_bert.compression.pruning.pruner import list_subtasks
from keras_bert.data.packed_dataset import PackedBatchSampler, TokenizedDataset
from keras_bert.models.checkpoint_editing import replace_layers
from keras_bert.tasks import defaults, training_data
from keras_bert.training import distribution, resumable_run
from keras_bert.training.checkpoint_manager import ModelWriter
from keras_bert.training.config import TrainingConfig
from keras_bert.training.objective import mix_objectives
from keras_bert.training.schedules import LinearSchedule
from keras_bert.workflows import model_card
from keras_bert.workflows.compress_config import RecoveryConfig

_TOKENS_PER_STEP, _DEFAULT_TOKEN_COUNT, _MAX_DEFAULT_EPOCHS = 512, 50_000, 3


def distill_layers(
    pruned: Checkpoint,
    original: Checkpoint,
    datasets: Sequence[TokenizedDataset],
    config: RecoveryConfig,
    directory: str,
    seed: int,
) -> None:
    """Trains the transformer layers of `pruned` on the outputs of `original`.

    The embeddings and the head stay as they are. Dropout is off, as there are no labels to overfit.

    Args:
        pruned, original: The student and the teacher.
        datasets: The training text of each of their subtasks.
        config: The user's settings.
        directory: The output directory of the run, which then has the trained model.
        seed: Seeds the order of `datasets`.
    """
    item_size = len(datasets[0].ids) / len(datasets[0].lengths)
    strategy = distribution.create_strategy(TrainingConfig())
    replica_count = strategy.num_replicas_in_sync
    batch_size = config.train_batch_size or replica_count * math.ceil(_TOKENS_PER_STEP / item_size)
    training_config = TrainingConfig(
        output_dir=directory,
        train_batch_size=batch_size,
        random_seed=seed,
        save_checkpoints_steps=config.save_checkpoints_steps,
        xla=config.xla,
    )
    with distribution.create_model_scope(strategy, training_config):
        student = tasks.load_checkpoint(pruned, None, dropout=0.0)
        teacher = tasks.load_checkpoint(original, None)
    shard_count = distribution.count_shards(training_config, strategy)
    layer_stack, objectives, epoch_lengths = student.encoder.layer_stack, [], []
    for subtask, subtask_teacher, dataset in zip(
        list_subtasks(student), list_subtasks(teacher), datasets, strict=True
    ):
        sampler = PackedBatchSampler(dataset, batch_size, shard_count, seed)
        loss = DistillationLoss(subtask.create_loss(dataset, subtask_teacher), subtask_teacher)
        variables = layer_stack.trainable_weights
        objectives.append(training_data.create_objective(subtask, sampler, loss, variables))
        epoch_lengths.append(sampler.steps_per_epoch)
    step_count = config.num_train_steps or min(
        math.ceil(_DEFAULT_TOKEN_COUNT / (batch_size * item_size)),
        _MAX_DEFAULT_EPOCHS * sum(epoch_lengths),
    )
    learning_rate = config.learning_rate or defaults.get_default_learning_rate(student, step_count)
    warmup_step_count = round(defaults.WARMUP_PROPORTION * step_count)

    def snapshot_model(_: object) -> ModelWriter:
        return model_card.create_model_writer(replace_layers(original, layer_stack), None)

    resumable_run.train(
        mix_objectives(objectives, epoch_lengths, seed),
        training_config,
        strategy,
        LinearSchedule(learning_rate, step_count, warmup_step_count),
        snapshot_model=snapshot_model,
    )
