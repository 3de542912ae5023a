"""Opens an index together with its embedder, reranker and reader, each a task or an export."""

from __future__ import annotations

import dataclasses
from typing import Any

from keras_bert import export, search, tasks
from keras_bert.inference.capabilities import EMBED
from keras_bert.inference.prediction import LocalModel, Model
from keras_bert.search.config import RetrievalConfig
from keras_bert.tasks.embedding.config import EmbedderSettings
from keras_bert.utils.errors import InputError
from keras_bert.workflows import model_loading
from keras_bert.workflows.model_config import InferenceConfig

# The settings that apply only to long texts, so the probe vectors of an index don't reveal them.
_LENGTH_SETTINGS = ("max_seq_length", "long_text")


def resolve_embedder(
    index_dir: str, config: InferenceConfig, is_update: bool = False
) -> InferenceConfig:
    """Returns `config` for the task `embed`, completed by what an existing index stores.

    Args:
        index_dir: The index's directory, which need not exist.
        config: The user's flags. If they name no model, the index's own is used.
        is_update: Whether documents will be added. They must be read as the stored ones were.
    """
    task_class = tasks.TASKS.get(config.task or "embed")
    if task_class is None or EMBED not in task_class.capabilities:
        raise InputError(f"An index requires `task=embed`; received {config.task!r}.")
    if search.index_exists(index_dir):
        manifest = search.Manifest.read(index_dir)
        _check_settings(manifest, config, is_update)
        fields = {"model": manifest.model, "precision": manifest.precision} | manifest.model_options
        if export.is_export(config.model or manifest.model):  # It has its settings built in.
            fields = {name: fields[name] for name in ("model", "precision")}
        if config.model:  # Only the settings carry over to another copy of the model.
            fields = {name: x for name, x in fields.items() if hasattr(EmbedderSettings, name)}
        config = InferenceConfig(**fields | config.get_specified_fields())
    return dataclasses.replace(config, task=task_class.task_name)


def open_index(
    config: RetrievalConfig, model_config: InferenceConfig, embedder: Model | None = None
) -> tuple[search.Index, dict[str, Any]]:
    """Returns an index, and the arguments of its `search` method.

    Args:
        config: Selects the index and the ranking.
        model_config: Selects the embedder. By default, it is the index's own.
        embedder: A loaded embedder, instead of `model_config`.
    """
    if not config.index_dir:
        raise InputError("`index_dir` is required.")
    # These fail before a model is loaded.
    manifest = search.Manifest.read(config.index_dir)
    config.get_rerank_depth(bool(config.reranker))
    if config.mode == "bm25":
        for name in model_config.get_specified_fields():
            raise InputError(f"`{name}` does not apply to `mode=bm25`, which uses no embedder.")
    elif embedder is None:
        embedder = model_loading.open_model(resolve_embedder(config.index_dir, model_config))
        manifest.check_model_options(embedder, model_config.get_specified_fields())
    reranker = load_auxiliary_model(config.reranker, "classify")
    arguments = {"mode": config.mode, "reranker": reranker, "rerank_depth": config.rerank_depth}
    return search.Index(config.index_dir, embedder), arguments


def load_auxiliary_model(name: str | None, task: str) -> LocalModel | None:
    """Opens the model or export `name` for `task`. Returns None if there is no `name`."""
    return model_loading.open_model(InferenceConfig(model=name, task=task)) if name else None


def _check_settings(manifest: search.Manifest, config: InferenceConfig, is_update: bool) -> None:
    """Refuses the changes in `config` that `Manifest.check_model` cannot detect."""
    names = [*(_LENGTH_SETTINGS if is_update else ())]
    if manifest.similarity != "cosine":  # The probe vectors have length 1.
        names.append("normalize")
    for name in names:
        if getattr(config, name) not in (None, stored := manifest.model_options.get(name)):
            setting = f"no `{name}`" if stored is None else f"`{name}={stored}`"
            raise InputError(f"The index was built with {setting}: omit it, or create a new index.")
