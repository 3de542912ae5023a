"""Reads and writes the settings of sentence-transformers' `CrossEncoder`."""

from __future__ import annotations

from typing import Any

from keras_bert.checkpoints import sentence_transformers
from keras_bert.checkpoints.checkpoint import Checkpoint
from keras_bert.utils.errors import InputError

_TORCH_CLASSES = {
    "identity": sentence_transformers.ACTIVATION_CLASSES["linear"],
    "sigmoid": sentence_transformers.ACTIVATION_CLASSES["sigmoid"],
    "tanh": sentence_transformers.ACTIVATION_CLASSES["tanh"],
}
_LEGACY_KEY = "sbert_ce_default_activation_function"


def read_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    """Returns the `Classifier` arguments `prompt` and `max_length`, if `checkpoint` stores them."""
    settings = sentence_transformers.read_cross_encoder_settings(
        checkpoint.name, checkpoint.json_files
    )
    if "max_length" in settings:
        settings["max_length"] = min(settings["max_length"], checkpoint.max_length)
    return settings


def write_prompt(checkpoint: Checkpoint, prompt: str) -> None:
    """Stores `prompt`, unless it is empty, as the default prompt of `checkpoint`."""
    if prompt:
        checkpoint.json_files |= sentence_transformers.create_cross_encoder_files(prompt)


def read_activation(checkpoint: Checkpoint) -> str | None:
    """Returns `identity`, `sigmoid` or `tanh`, or None if `checkpoint` names no activation."""
    path = (
        checkpoint.json_files.get(sentence_transformers.MODEL_FILE, {}).get("activation_fn")
        or checkpoint.config.get("sentence_transformers", {}).get("activation_fn")
        or checkpoint.config.get(_LEGACY_KEY)
    )
    if not path:
        return None
    activation = path.rpartition(".")[2].lower()
    if activation not in _TORCH_CLASSES or not path.startswith("torch."):
        raise InputError(f"{checkpoint.name}: activation_fn={path!r} is not supported.")
    return activation


def write_activation(checkpoint: Checkpoint, activation: str) -> None:
    """Stores `activation`. For `softmax`, `CrossEncoder` keeps its default and returns logits."""
    checkpoint.config.pop(_LEGACY_KEY, None)
    if activation in _TORCH_CLASSES:
        checkpoint.config["sentence_transformers"] = {"activation_fn": _TORCH_CLASSES[activation]}
