"""BERT on TensorFlow and Keras 3, from raw corpus to gRPC endpoint.

Importing this package is instant: TensorFlow is imported only when one of its names is used.
"""

import importlib
from types import ModuleType
from typing import Any

import wrapt

from keras_bert.utils import process_state

__version__ = "0.3.0"

process_state.allow_session_thread_pools()

_PUBLIC = {
    "load": "tasks",
    "finetune": "workflows.finetune",
    "pretrain": "workflows.pretrain",
    "evaluate": "workflows.evaluate",
    "compress": "workflows.compress",
    "Answerer": "tasks.answering.task",
    "Classifier": "tasks.classification.task",
    "Embedder": "tasks.embedding.task",
    "MaskFiller": "tasks.masked_lm.task",
    "MultipleChoice": "tasks.multiple_choice.task",
    "MultiTask": "tasks.multi_task",
    "NextSentence": "tasks.classification.next_sentence",
    "Pretrainer": "tasks.masked_lm.pretrainer",
    "SpanClassifier": "tasks.span_classification.task",
    "Tagger": "tasks.tagging.task",
    "Encoder": "models.encoder",
    "EncoderConfig": "models.config",
    "Tokenizer": "tokenizers.wordpiece",
    "BytePairTokenizer": "tokenizers.byte_level_bpe",
    "UnigramTokenizer": "tokenizers.unigram",
    "BertOptimizer": "training.optimizers",
    "InputError": "utils.errors",
}
_SUBPACKAGES = ("export", "inspection", "search", "serving")
__all__ = [*_PUBLIC]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _PUBLIC:
        return getattr(importlib.import_module(f"{__name__}.{_PUBLIC[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


class _Deferred:
    """Stands for one of our classes in Keras's registry until that class is imported."""

    def __init__(self, name: str) -> None:
        self._name = name

    def from_config(self, config: dict[str, Any]) -> Any:
        return __getattr__(self._name).from_config(config)


def _register(keras: ModuleType) -> None:
    # Keras imports no module that a file names, so it must know our classes beforehand.
    for name in _PUBLIC:
        keras.saving.get_custom_objects().setdefault(f"{__name__}>{name}", _Deferred(name))


wrapt.register_post_import_hook(_register, "keras")
