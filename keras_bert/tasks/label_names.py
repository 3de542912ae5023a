"""Validates label names, and reads and writes them in `config.json`."""

import logging
from collections.abc import Iterable, Sequence

from keras_bert.checkpoints import Checkpoint
from keras_bert.utils.errors import InputError

logger = logging.getLogger(__name__)


def validate_labels(labels: Iterable[object] | None) -> list[str]:
    """Returns `labels` as strings. Raises `InputError` if there are none, or duplicates."""
    names = [] if labels is None or isinstance(labels, str) else [str(label) for label in labels]
    if not names:
        raise InputError("A new head needs `labels`: a list of their names.")
    if len(set(names)) < len(names):
        raise InputError(f"The label {max(names, key=names.count)!r} is listed twice.")
    return names


def can_reuse_head(checkpoint: Checkpoint, stored: Sequence[str], labels: Sequence[object]) -> bool:
    """Returns whether a head for the `stored` labels predicts `labels`, and logs if it does not.

    Placeholders such as LABEL_0 match any names.
    """
    if list(stored) in (validate_labels(labels), _create_placeholders(len(labels))):
        return True
    logger.info(
        "The %d labels of %s differ from the %d requested, so its head is replaced by a new one.",
        len(stored),
        checkpoint.name,
        len(labels),
    )
    return False


def read_labels(checkpoint: Checkpoint) -> list[str]:
    """Returns the label names of `checkpoint`, in the order of the outputs."""
    names = checkpoint.config.get("id2label")
    if not names:
        return _create_placeholders(checkpoint.config.get("num_labels", 2))
    return [str(name) for _, name in sorted(names.items(), key=lambda item: int(item[0]))]


def write_labels(checkpoint: Checkpoint, labels: Sequence[str]) -> None:
    """Stores `labels` in the config of `checkpoint`."""
    checkpoint.config["id2label"] = {str(index): label for index, label in enumerate(labels)}
    checkpoint.config["label2id"] = {label: index for index, label in enumerate(labels)}


def _create_placeholders(count: int) -> list[str]:
    return [f"LABEL_{index}" for index in range(count)]
