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


def are_same_labels(first: Sequence[str], second: Sequence[str]) -> bool:
    """Returns whether `first` equals `second`. Placeholders such as LABEL_0 match any names."""
    if len(first) != len(second):
        return False
    lists = list(first), list(second)
    return lists[0] == lists[1] or _create_placeholders(len(first)) in lists


def match_outputs(
    checkpoint: Checkpoint, stored: Sequence[str], labels: Sequence[object]
) -> dict[int, int]:
    """Returns the index in `stored` of each of `labels` that it has, by the index in `labels`.

    Stored placeholders such as LABEL_0 match any names. Labels that differ are logged, with the
    name of `checkpoint`.
    """
    names = validate_labels(labels)
    if list(stored) in (names, _create_placeholders(len(names))):
        return {index: index for index in range(len(names))}
    indices = {name: index for index, name in enumerate(stored)}
    matches = {index: indices[name] for index, name in enumerate(names) if name in indices}
    outcome = "its head is replaced by a new one"
    if matches:
        outcome = f"only the {len(matches)} that both have keep their weights"
    logger.info(
        f"The {len(stored)} labels of {checkpoint.name} differ from the {len(names)} requested, "
        f"so {outcome}."
    )
    return matches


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
