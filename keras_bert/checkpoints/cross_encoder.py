"""Reads and writes the activation that sentence-transformers' `CrossEncoder` applies to logits."""

from __future__ import annotations

from keras_bert.checkpoints.checkpoint import Checkpoint
from keras_bert.utils.errors import InputError

_TORCH_CLASSES = {
    "identity": "torch.nn.modules.linear.Identity",
    "sigmoid": "torch.nn.modules.activation.Sigmoid",
    "tanh": "torch.nn.modules.activation.Tanh",
}
_MODEL_FILE = "config_sentence_transformers.json"
_LEGACY_KEY = "sbert_ce_default_activation_function"


def read_activation(checkpoint: Checkpoint) -> str | None:
    """Returns `identity`, `sigmoid` or `tanh`, or None if `checkpoint` names no activation."""
    path = (
        checkpoint.json_files.get(_MODEL_FILE, {}).get("activation_fn")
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
