"""Converts between checkpoints and layers. Other packages import these functions from here."""

import keras

from keras_bert.checkpoints import Checkpoint
from keras_bert.models import loading
from keras_bert.models.checkpoint_editing import select_layers
from keras_bert.models.encoder import Encoder
from keras_bert.models.loading import (
    has_layer,
    read_bert_config,
    read_checkpoint,
    read_encoder_config,
    restore_head,
    restore_weights,
)
from keras_bert.models.saving import create_checkpoint

__all__ = [
    "build_encoder",
    "build_task_encoder",
    "create_checkpoint",
    "has_layer",
    "read_bert_config",
    "read_checkpoint",
    "read_encoder_config",
    "restore_head",
    "restore_weights",
    "select_layers",
]

build_encoder = Encoder.from_checkpoint


def build_task_encoder(
    checkpoint: Checkpoint,
    needs_pooler: bool,
    dropout: float | None = None,
    dtype: str | keras.DTypePolicy | None = None,
) -> Encoder:
    """Returns the encoder of `checkpoint` for a task.

    Args:
        checkpoint: The source of the settings and weights.
        needs_pooler: Whether the task's head reads the pooler. If so, a missing one is created.
        dropout: A rate to replace all of the checkpoint's dropout rates, or None.
        dtype: A Keras dtype policy, or None for the global one.
    """
    config = read_encoder_config(checkpoint, pooler=needs_pooler).with_dropout(dropout)
    encoder = build_encoder(checkpoint, config, dtype=dtype)
    if encoder.pooler and not needs_pooler and loading.has_base_pooler_only(checkpoint):
        # It is only carried along, and training checkpoints of format version 1 don't list it.
        encoder.pooler.trainable = False
    return encoder
