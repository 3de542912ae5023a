"""Writes the README.md of a trained model, in the format of a Hugging Face model card."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from typing import Any

import keras_bert
from keras_bert.checkpoints import Checkpoint, huggingface
from keras_bert.tasks import Task
from keras_bert.training import trainer_state
from keras_bert.training.checkpoint_manager import ModelWriter
from keras_bert.utils.paths import gfile

FILE_NAME = "README.md"
_MAX_TABLE_ROWS = 200


def can_write_model_card(output_directory: str) -> bool:
    """Returns False if `output_directory` has a README.md that its run did not write."""
    state = trainer_state.read_state(output_directory)
    is_own = state is not None and FILE_NAME in state.model_files
    return is_own or not gfile.exists(os.path.join(output_directory, FILE_NAME))


def format_model_card(
    task: Task, base_name: str | None, sections: Mapping[str, Mapping[str, Any]]
) -> str:
    """Returns a model card in Markdown.

    Args:
        task: The trained model.
        base_name: The model from which training started, or None for random weights.
        sections: For each heading, the rows of its table. Values of None are left out.
    """
    header = ["library_name: keras_bert"]
    config = task.encoder.config
    model = {"task": task.task_name, "keras_bert": keras_bert.__version__, "base model": base_name}
    if config.base_model_name:
        header.append(f"base_model: {json.dumps(config.base_model_name)}")
        model |= {"Hugging Face name": config.base_model_name}
        model |= {"revision": config.base_model_revision}
    lines = ["---", *header, "---", "", "# Model card", ""]
    lines.append("Open this directory with `keras_bert.load`, or with transformers.")
    for heading, values in {"Model": model, **sections}.items():
        rows = [(name, value) for name, value in values.items() if value is not None]
        if len(rows) > _MAX_TABLE_ROWS:
            rows[_MAX_TABLE_ROWS:] = [("...", f"{len(rows) - _MAX_TABLE_ROWS} more")]
        if rows:
            lines += ["", f"## {heading}", "", "| Name | Value |", "|---|---|"]
            lines += [f"| {_format_cell(name)} | {_format_cell(value)} |" for name, value in rows]
    return "\n".join(lines) + "\n"


def create_model_writer(checkpoint: Checkpoint, card: str | None) -> ModelWriter:
    """Returns a function that writes `checkpoint`, and any model `card`, to a directory."""

    def write_model(directory: str) -> None:
        huggingface.write(checkpoint, directory, overwrite=True)
        if card is not None:
            with gfile.GFile(os.path.join(directory, FILE_NAME), "w") as file:
                file.write(card)

    return write_model


def _format_cell(value: Any) -> str:
    """Returns `value` as a code span, inside which Markdown and HTML are plain text."""
    if isinstance(value, list | tuple):
        value = ", ".join(map(str, value))
    text = " ".join((f"{value:.4g}" if isinstance(value, float) else str(value)).split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if len(fence) > 1 or not text else ""
    return fence + padding + text.replace("|", r"\|") + padding + fence
