"""Every key of the configs that sentence-transformers saves, and what this library does with it.

A key that is neither honoured nor inert is refused, so a key of a later release is never ignored.
A test compares these tables with the installed sentence-transformers.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from keras_bert.checkpoints.tokenizer_definition import make_unsupported_error

# The release of sentence-transformers from which the tables were made.
CHECKED_VERSION = (6, 4)
SIMILARITY_FUNCTIONS = ("cosine", "dot", "euclidean", "manhattan")
# In the order in which sentence-transformers concatenates the modes that these keys enable.
POOLING_KEYS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
# A key whose value is an object of only these changes how weights load, and not the outputs.
_LOADING_OPTIONS = {"trust_remote_code", "attn_implementation", "use_safetensors", "weights_only"}
_MODEL_KEYS = ("model_type", "prompts", "default_prompt_name")
_FEATURE_KEYS = ("module_input_name", "module_output_name")


class ConfigKeys(NamedTuple):
    """The keys of one config.

    Attributes:
        honored: The keys whose reader implements each value, or refuses it.
        inert: The keys that change no float32 output.
        refused: The known keys that are refused unless their value is empty.
    """

    honored: tuple[str, ...]
    inert: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()


# By the name of the class that saves the config.
CONFIG_KEYS = {
    "SentenceTransformer": ConfigKeys(
        (*_MODEL_KEYS, "similarity_fn_name", "truncate_dim"), ("__version__",)
    ),
    "CrossEncoder": ConfigKeys(
        (*_MODEL_KEYS, "activation_fn"), ("__version__", "keep_in_fp32_modules")
    ),
    "Transformer": ConfigKeys(
        honored=(
            *("max_seq_length", "do_lower_case", "processor_kwargs", "processing_kwargs"),
            *("modality_config", "module_output_name", "transformer_task"),
        ),
        inert=("unpad_inputs", "trust_remote_code"),
        refused=("query_length", "document_length", "query_expansion"),
    ),
    "Pooling": ConfigKeys(
        ("pooling_mode", "include_prompt", *POOLING_KEYS.values(), *_FEATURE_KEYS),
        ("embedding_dimension", "word_embedding_dimension"),
    ),
    "Dense": ConfigKeys(
        ("out_features", "bias", "activation_function", "use_residual", *_FEATURE_KEYS),
        ("in_features",),
    ),
    "Normalize": ConfigKeys(_FEATURE_KEYS),
}


def check_keys(class_name: str, path: str, config: dict[str, Any]) -> None:
    """Raises `InputError` if `config`, which `class_name` saved as `path`, has a refused key."""
    keys = CONFIG_KEYS[class_name]
    for key, value in config.items():
        is_loading_option = isinstance(value, dict) and set(value) <= _LOADING_OPTIONS
        if value and key not in (*keys.honored, *keys.inert) and not is_loading_option:
            raise make_unsupported_error(path, key, value)


def check_model_keys(class_name: str, path: str, config: dict[str, Any]) -> None:
    """Applies `check_keys` to a model's `config`, if a release after `CHECKED_VERSION` saved it.

    Earlier releases ignore the unknown keys of this file, where authors keep notes of their own.
    `class_name` and `path` are as in `check_keys`.
    """
    versions = config.get("__version__")
    version = versions.get("sentence_transformers") if isinstance(versions, dict) else None
    if tuple(map(int, re.findall(r"\d+", str(version))[:2])) > CHECKED_VERSION:
        check_keys(class_name, path, config)
