"""What a model can do besides `infer`. Its task declares this, and its metadata carries it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Protocol, cast

from keras_bert.utils.errors import InputError

EMBED, RERANK, ANSWER, FILL_MASK = "embed", "rerank", "answer", "fill_mask"
NAMED_INPUTS = "named_inputs"  # Each input is read from the table column of its name.

# The model that each capability implies, for error messages.
MODEL_DESCRIPTIONS = {
    EMBED: "an embedder",
    RERANK: "a cross-encoder, which is a `classify` model with one output",
}


class MissingCapabilityError(InputError, AttributeError):
    """A model lacks a capability. For `hasattr`, it then lacks the capability's methods."""


class _Metadata(Protocol):
    @property
    def settings(self) -> Mapping[str, object]: ...

    def check_capability(self, capability: str, feature: str) -> None: ...


class DescribedModel(Protocol):
    """A model with a `ModelMetadata`."""

    @property
    def metadata(self) -> _Metadata: ...


class _CapabilityMethod:
    def __init__(self, capability: str, method: Callable[..., object]) -> None:
        self._capability, self._method = capability, method

    def __get__(self, model: DescribedModel | None, model_class: type) -> Callable[..., object]:
        if model is not None:
            model.metadata.check_capability(self._capability, f"{self._method.__name__}()")
        return self._method.__get__(model, model_class)


def requires_capability[F: Callable[..., object]](capability: str) -> Callable[[F], F]:
    """Returns a decorator for a method that only a model with `capability` has."""
    return cast(Callable[[F], F], functools.partial(_CapabilityMethod, capability))
