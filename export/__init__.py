"""Writes a model as a SavedModel that takes raw text, and runs one in this process.

TensorFlow is imported at the first use of one of these names.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keras_bert.export.loading import ExportedModel, describe, is_export, load
    from keras_bert.export.saving import save

__all__ = ["ExportedModel", "describe", "is_export", "load", "save"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module_name = "saving" if name == "save" else "loading"
    return getattr(importlib.import_module(f"{__name__}.{module_name}"), name)
