"""Opens an index together with its embedder, reranker and reader, each a task or an export."""

from __future__ import annotations

import dataclasses
from typing import Any

from keras_bert import export, search
from keras_bert.data.prediction import LocalModel, Model
from keras_bert.search.config import RetrievalConfig
from keras_bert.utils.errors import InputError
from keras_bert.workflows import model_loading
from keras_bert.workflows.model_config import InferenceConfig


def resolve_embedder(index_dir: str, config: InferenceConfig) -> InferenceConfig:
    """Returns `config` for the task `embed`, with the index's own model if it names none."""
    if config.task not in (None, "embed"):
        raise InputError(f"An index requires `task=embed`; received {config.task!r}.")
    if not config.model and search.index_exists(index_dir):
        manifest = search.Manifest.read(index_dir)
        stored = {"model": manifest.model, "precision": manifest.precision}
        if not export.is_export(manifest.model):
            stored |= manifest.model_options
        config = InferenceConfig(**stored | config.get_specified_fields())
    return dataclasses.replace(config, task="embed")


def open_index(
    config: RetrievalConfig, model_config: InferenceConfig, embedder: Model | None = None
) -> tuple[search.Index, dict[str, Any]]:
    """Returns the index, and the arguments of its `search` method that `config` sets."""
    if not config.index_dir:
        raise InputError("`index_dir` is required.")
    search.Manifest.read(config.index_dir)  # Fails before a model is loaded.
    if embedder is None and (config.mode != "bm25" or model_config.model):
        embedder = model_loading.open_model(resolve_embedder(config.index_dir, model_config))
    reranker = load_auxiliary_model(config.reranker, "classify")
    arguments = {"mode": config.mode, "reranker": reranker, "rerank_depth": config.rerank_depth}
    return search.Index(config.index_dir, embedder), arguments


def load_auxiliary_model(name: str | None, task: str) -> LocalModel | None:
    """Opens the model or export `name` for `task`. Returns None if there is no `name`."""
    return model_loading.open_model(InferenceConfig(model=name, task=task)) if name else None
