"""Converts between a tokenizer and the tokenizer files of a checkpoint."""

from __future__ import annotations

import json
from typing import Any

from keras_bert.checkpoints import Checkpoint, tokenizer_definition, tokenizer_settings
from keras_bert.checkpoints.tokenizer_classes import GENERIC_CLASS
from keras_bert.checkpoints.tokenizer_definition import Definition, list_steps
from keras_bert.tokenizers.base import BaseTokenizer
from keras_bert.tokenizers.byte_level_bpe import BytePairTokenizer
from keras_bert.tokenizers.unigram import UnigramTokenizer
from keras_bert.tokenizers.wordpiece import Tokenizer


def build_tokenizer(checkpoint: Checkpoint, **overrides: Any) -> BaseTokenizer:
    """Returns the tokenizer of `checkpoint`, which needs no weights.

    Args:
        checkpoint: The model's files.
        **overrides: Constructor arguments that replace those of the checkpoint.

    Raises:
        InputError: If a tokenizer setting is not supported.
    """
    settings = tokenizer_settings.read_settings(
        checkpoint.name, checkpoint.json_files, checkpoint.vocabulary
    )
    definition, limit = settings.definition, checkpoint.max_length
    arguments: dict[str, Any] = settings.options | {
        "max_length": min(settings.max_length or limit, limit)
    }
    model_type = tokenizer_definition.get_model_type(definition)
    if model_type != "WordPiece":
        tokenizer_class = BytePairTokenizer if model_type == "BPE" else UnigramTokenizer
        return tokenizer_class(json.dumps(definition), **arguments | overrides)

    *lower_case_steps, step = list_steps(definition["normalizer"])
    lower_case, strip_accents = step["lowercase"], step["strip_accents"]
    if lower_case_steps and not lower_case:  # A separate `Lowercase` step keeps accents.
        lower_case, strip_accents = True, bool(strip_accents)
    arguments |= {
        "lower_case": lower_case,
        "strip_accents": strip_accents,
        "split_ideographs": step["handle_chinese_chars"],
        "added_tokens": definition["added_tokens"],
    }
    return Tokenizer(checkpoint.vocabulary, **arguments | overrides)


def create_tokenizer_files(tokenizer: BaseTokenizer, model_type: str) -> dict[str, Any]:
    """Returns the JSON files, by name, from which transformers builds an equal tokenizer.

    Args:
        tokenizer: The tokenizer to store.
        model_type: The `model_type` of `config.json`, which limits the usable tokenizer classes.
    """
    definition, special_tokens = tokenizer.create_definition(), tokenizer.special_tokens
    added_tokens = definition["added_tokens"]
    has_types = tokenizer.use_token_type_ids and model_type not in ("distilbert", "modernbert")
    config = {
        **_select_class(tokenizer, definition, model_type),
        "model_max_length": tokenizer.max_length,
        "model_input_names": ["input_ids", *["token_type_ids"] * has_types, "attention_mask"],
        "truncation_side": tokenizer.truncation_side,
        "split_special_tokens": tokenizer.split_special_tokens,
        **{f"{role}_token": token for role, token in special_tokens.items()},
        "additional_special_tokens": [
            token["content"]
            for token in added_tokens
            if token["special"] and token["content"] not in special_tokens.values()
        ],
        "added_tokens_decoder": {
            str(token["id"]): {key: value for key, value in token.items() if key != "id"}
            for token in added_tokens
        },
    }
    if tokenizer.separator_count == 2 or not isinstance(tokenizer, Tokenizer):
        config |= {"bos_token": special_tokens["cls"], "eos_token": special_tokens["sep"]}
    return {"tokenizer_config.json": config, "tokenizer.json": definition}


def _select_class(
    tokenizer: BaseTokenizer, definition: Definition, model_type: str
) -> dict[str, Any]:
    """Returns the `tokenizer_class` that rebuilds `definition`, with that class's arguments."""
    steps, has_two_separators = list_steps(definition["normalizer"]), tokenizer.separator_count == 2
    prefix, arguments = None, dict[str, Any]()
    if isinstance(tokenizer, Tokenizer):
        prefix = "DistilBert" if model_type == "distilbert" else "Bert"
        prefix = "MPNet" if has_two_separators else prefix
        arguments = {
            "do_lower_case": tokenizer.lower_case,
            "strip_accents": tokenizer.strip_accents,
            "tokenize_chinese_chars": tokenizer.split_ideographs,
        }
    elif isinstance(tokenizer, BytePairTokenizer):
        prefix = "Roberta" if has_two_separators and not steps else None
        arguments = {"add_prefix_space": tokenizer.add_prefix_space}
    else:
        steps = [step for step in steps if step["type"] != "Precompiled"]
        keep_accents = {"type": "StripAccents"} not in steps
        albert_steps = tokenizer_definition.create_albert_steps(tokenizer.lower_case, keep_accents)
        if has_two_separators and not steps and model_type == "camembert":
            prefix = "Camembert"
        elif has_two_separators and not steps and tokenizer.unk_id == 3:
            prefix = "XLMRoberta"
        elif not has_two_separators and steps == albert_steps and tokenizer.unk_id == 1:
            prefix = "Albert"
            arguments = {"do_lower_case": tokenizer.lower_case, "keep_accents": keep_accents}
    if prefix is None or model_type == "modernbert":
        return {"tokenizer_class": GENERIC_CLASS}
    return {"tokenizer_class": f"{prefix}Tokenizer", **arguments}
