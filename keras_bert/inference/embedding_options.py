"""An embedder's prompts, output size and similarity function. This does not import TensorFlow.

Tasks, exports and the client all read them from the `settings` of their `ModelMetadata`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_bert.inference.capabilities import EMBED, DescribedModel, requires_capability
from keras_bert.utils.errors import InputError

TOKEN_ID_SIGNATURE = "embed_token_ids"
_RETRIEVAL_PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}
ROLES = tuple(_RETRIEVAL_PROMPT_NAMES)

Settings = Mapping[str, Any]
Vectors = np.ndarray | Sequence[Any]  # Rows of numbers, or records with an `embedding`.


def get_prompts(settings: Settings) -> dict[str, str]:
    """Returns the prompts in `settings` by name. `query` and `document` always exist."""
    return dict.fromkeys(_RETRIEVAL_PROMPT_NAMES, "") | dict(settings.get("prompts") or {})


def get_prompt(settings: Settings, prompt_name: str | None = None) -> str:
    """Returns the text of `prompt_name`. None selects the default prompt, and "" no prompt."""
    if prompt_name is None:
        prompt_name = settings.get("default_prompt_name") or ""
    if prompt_name == "":
        return ""
    prompts = get_prompts(settings)
    if not isinstance(prompt_name, str) or prompt_name not in prompts:
        raise InputError(
            f"`prompt_name` must be one of {', '.join(prompts)}; received {prompt_name!r}."
        )
    return prompts[prompt_name]


def get_prompt_signature(settings: Settings, prompt_name: str | None) -> str | None:
    """Returns the signature that prepends `prompt_name`, or None if the default one does."""
    prompt = get_prompt(settings, prompt_name)
    if prompt == get_prompt(settings):
        return None
    return f"embed_with_prompt_{prompt_name}" if prompt else "embed_without_prompt"


def get_retrieval_prompt_name(settings: Settings, role: str) -> str | None:
    """Returns the `prompt_name` for the `role` `query` or `document`; None means the default."""
    prompts = settings.get("prompts") or {}
    names = [name for name in _RETRIEVAL_PROMPT_NAMES[role] if name in prompts]
    return next((name for name in names if prompts[name]), names[0] if names else None)


def select_prompt_names(settings: Settings, is_scored: bool) -> tuple[str | None, str | None]:
    """Returns the `prompt_name` of an example's first text and of its other texts.

    Training and evaluation read them as a query and documents, as an index does. The default
    prompt replaces both prompts for scored pairs, which are often symmetric, and if both are empty.

    Args:
        settings: The embedder's settings.
        is_scored: Whether the examples are pairs with a similarity.
    """
    query, document = (get_retrieval_prompt_name(settings, role) for role in ROLES)
    has_default = settings.get("default_prompt_name") is not None
    are_empty = not any(name and get_prompt(settings, name) for name in (query, document))
    return (None, None) if (is_scored and has_default) or are_empty else (query, document)


def fill_retrieval_prompts(settings: Settings) -> dict[str, str]:
    """Returns the prompts of `settings`, with which an index reads texts as training does."""
    prompts = dict(settings.get("prompts") or {})
    for role, name in zip(ROLES, select_prompt_names(settings, is_scored=False), strict=True):
        if (stored_name := get_retrieval_prompt_name(settings, role)) is not None:
            prompts[stored_name] = get_prompt(settings, name)
    return prompts


def check_truncate_dim(truncate_dim: Any, embedding_size: int) -> None:
    """Raises `InputError` unless `truncate_dim` is None or from 1 to `embedding_size`."""
    is_valid = isinstance(truncate_dim, int | np.integer) and 1 <= truncate_dim <= embedding_size
    if truncate_dim is not None and not is_valid:
        raise InputError(
            f"`truncate_dim` must be an integer from 1 to {embedding_size}; "
            f"received {truncate_dim!r}."
        )


def get_similarity_fn_name(settings: Settings) -> str:
    """Returns the similarity function in `settings`, by its sentence-transformers name."""
    return settings.get("similarity_fn_name") or "cosine"


class SimilarityMixin:
    """Adds `similarity` to a model whose `metadata` has the capability `EMBED`."""

    @requires_capability(EMBED)
    def similarity(self: DescribedModel, first: Vectors, second: Vectors) -> np.ndarray:
        """Compares vectors by the model's similarity function. A distance is negated.

        Args:
            first: `[n, size]` vectors, or `n` records from `infer`.
            second: `[m, size]` vectors, or `m` records.

        Returns:
            float32 `[n, m]`.
        """
        rows, columns = _stack_vectors(first), _stack_vectors(second)
        if not rows.size or not columns.size:
            return np.zeros((len(first), len(second)), np.float32)
        if rows.shape[1] != columns.shape[1]:
            raise InputError(
                f"`first` has vectors of size {rows.shape[1]}, but `second` of {columns.shape[1]}."
            )
        return compute_similarities(rows, columns, get_similarity_fn_name(self.metadata.settings))


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Returns `vectors` with each non-zero row scaled to length 1."""
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)


def compute_similarities(rows: np.ndarray, columns: np.ndarray, name: str) -> np.ndarray:
    """Compares `[n, size]` `rows` with `[m, size]` `columns` by the similarity function `name`."""
    if name == "cosine":
        rows, columns = normalize_rows(rows), normalize_rows(columns)
    if name in ("cosine", "dot"):
        return rows @ columns.T
    order = 2 if name == "euclidean" else 1
    return -np.stack([np.linalg.norm(columns - row, order, axis=1) for row in rows])


def _stack_vectors(values: Vectors) -> np.ndarray:
    vectors = [value["embedding"] if isinstance(value, Mapping) else value for value in values]
    return np.atleast_2d(np.asarray(vectors, np.float32))
