"""Search over a corpus: BM25 and vector retrieval, with optional reranking and answer extraction.

It requires the extra `search`. Each model is a task or an export. The names below are imported on
first use, so that the commands can read `search.config` without importing TensorFlow.
"""

import importlib
from typing import Any

from keras_bert.utils.errors import InputError

_MODULES = {
    "evaluate_index": "beir",
    "Document": "documents",
    "read_documents": "documents",
    "Index": "index",
    "add_documents": "indexing",
    "Manifest": "manifest",
    "index_exists": "manifest",
}
__all__ = [*_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    except ModuleNotFoundError as error:
        raise InputError(f"Search requires {error.name}: install the extra 'search'.") from error
