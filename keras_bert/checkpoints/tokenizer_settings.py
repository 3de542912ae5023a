"""Resolves a model's tokenizer files into the tokenizer that transformers builds from them.

transformers has two cases. A generic class runs `tokenizer.json` as it is. A class such as
`BertTokenizer` takes only the vocabulary from that file, and builds the rest of the pipeline from
`tokenizer_config.json` and its own defaults.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from keras_bert.checkpoints import sentence_transformers, tokenizer_definition
from keras_bert.checkpoints.tokenizer_classes import (
    BERT_TOKENS,
    CONFIG_FILE,
    GENERIC_CLASS,
    ROBERTA_TOKENS,
    ROLES,
    build_class_definition,
    find_class_spec,
    get_default_tokens,
    get_token,
)
from keras_bert.checkpoints.tokenizer_definition import (
    AddedToken,
    Definition,
    Template,
    list_steps,
    make_unsupported_error,
)
from keras_bert.utils.errors import InputError

# The order in which transformers assigns ids to special tokens that the vocabulary lacks.
_SPECIAL_TOKEN_KEYS = [f"{role}_token" for role in "bos eos unk sep pad cls mask".split()]  # noqa: SIM905


@dataclasses.dataclass(frozen=True)
class TokenizerSettings:
    """All that determines a model's token ids.

    Attributes:
        definition: The effective `tokenizer.json`, with every added token.
        options: The keyword arguments that all tokenizer classes share, except `max_length`.
        max_length: The length limit in the tokenizer's files, if they have one.
    """

    definition: Definition
    options: dict[str, Any]
    max_length: int | None


def read_settings(
    name: str, json_files: dict[str, Any], vocabulary: Sequence[str]
) -> TokenizerSettings:
    """Returns the tokenizer settings of a model.

    Args:
        name: The model's name, for error messages.
        json_files: The model's parsed JSON files, by path.
        vocabulary: The subword model's tokens, ordered by id.

    Raises:
        InputError: If a setting changes the token ids and is not implemented.
    """
    try:
        return _resolve_settings(json_files, vocabulary)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{name} has malformed tokenizer files: {error!r}.") from error


def _resolve_settings(json_files: dict[str, Any], vocabulary: Sequence[str]) -> TokenizerSettings:
    model_config, config = json_files["config.json"], _merge_configs(json_files)
    definition = json_files.get("tokenizer.json")
    spec = find_class_spec(model_config, config)
    _check_config(config, definition or {})

    if spec is None:
        if definition is None:
            raise InputError(f"tokenizer.json is missing, which {GENERIC_CLASS} requires.")
        template, template_ids = tokenizer_definition.read_template(definition)
        special_tokens = _find_generic_special_tokens(config, definition, vocabulary, template)
        uses_types = template.use_token_type_ids and "token_type_ids" in config.get(
            "model_input_names", ()
        )
        _check_generic_definition(definition)
    else:
        config = get_default_tokens(spec) | config
        keys = dict(zip(("cls", "sep"), spec.template_roles, strict=True))
        special_tokens = {role: get_token(config, keys.get(role, role)) for role in ROLES}
        template = Template(
            special_tokens["cls"],
            special_tokens["sep"],
            spec.separator_count,
            use_token_type_ids=spec.separator_count == 1,
        )
        template_ids = None
        default_names = ["token_type_ids"] * spec.use_token_type_ids
        uses_types = "token_type_ids" in config.get("model_input_names", default_names)
        definition = build_class_definition(spec, json_files, config, vocabulary)

    if sentence_transformers.get_transformer_config(json_files).get("do_lower_case"):
        steps = list_steps(definition.get("normalizer"))
        if {"type": "Lowercase"} not in steps:
            steps.insert(0, {"type": "Lowercase"})
        definition = definition | {"normalizer": tokenizer_definition.join_normalizer_steps(steps)}
    tokenizer_definition.check_steps(definition)

    added_tokens = _collect_added_tokens(json_files, config, vocabulary, is_generic=spec is None)
    if template_ids is not None:
        tokens = tokenizer_definition.append_added_tokens(vocabulary, added_tokens)
        if [token for i in template_ids for token in tokens[i : i + 1]] != list(template[:2]):
            raise make_unsupported_error("tokenizer.json", "post_processor ids", template_ids)
    # DistilBERT ignores token types, so its tokenizer keeps them for use with other encoders.
    uses_types = uses_types or model_config.get("model_type") == "distilbert"
    options = {
        "special_tokens": special_tokens,
        "separator_count": template.separator_count,
        "use_token_type_ids": (
            uses_types and template.use_token_type_ids and model_config.get("type_vocab_size") != 1
        ),
        "truncation_side": config.get("truncation_side")
        or (json_files.get("tokenizer.json", {}).get("truncation") or {})
        .get("direction", "right")
        .lower(),
        "split_special_tokens": bool(config.get("split_special_tokens")),
    }
    entries = tokenizer_definition.serialize_added_tokens(vocabulary, added_tokens)
    max_length = config.get("model_max_length", config.get("max_len"))
    return TokenizerSettings(
        definition | {"added_tokens": entries}, options, int(max_length) if max_length else None
    )


def _merge_configs(json_files: dict[str, Any]) -> dict[str, Any]:
    """Returns `tokenizer_config.json`, updated from the `json_files` that override it."""
    config = dict(json_files.get(CONFIG_FILE, {}))
    if "additional_special_tokens" in config and not config.get("extra_special_tokens"):
        config["extra_special_tokens"] = config.pop("additional_special_tokens")
    if "added_tokens_decoder" not in config:
        token_map = dict(json_files.get("special_tokens_map.json", {}))
        if isinstance(extra := token_map.get("extra_special_tokens"), list):
            configured = config.get("extra_special_tokens") or ()
            token_map["extra_special_tokens"] = [*configured, *extra]
        config |= token_map
    overrides = sentence_transformers.get_transformer_config(json_files).get("processor_kwargs")
    return config | (overrides or {})


def _check_config(config: dict[str, Any], definition: Definition) -> None:
    for key in ("auto_map", "fast_tokenizer_files", "init_inputs"):
        if config.get(key):
            raise make_unsupported_error(CONFIG_FILE, key, config[key])
    # With left padding, the reference's positions depend on the other texts of the batch.
    if config.get("padding_side", "right") != "right":
        raise make_unsupported_error(CONFIG_FILE, "padding_side", config["padding_side"])
    direction = (definition.get("padding") or {}).get("direction", "Right")
    if "padding_side" not in config and direction != "Right":
        raise make_unsupported_error("tokenizer.json", "padding.direction", direction)


def _check_generic_definition(definition: Definition) -> None:
    """Refuses a `definition` that is supported only where a tokenizer class replaces it."""
    model_type = tokenizer_definition.get_model_type(definition)
    steps = list_steps(definition.get("normalizer"))
    pre_tokenizer = definition.get("pre_tokenizer")
    if model_type == "Unigram" and len(list_steps(pre_tokenizer)) == 1:
        # Without `WhitespaceSplit`, repeated and trailing spaces become tokens unless removed.
        collapses = any(step.get("pattern") == {"Regex": " {2,}"} for step in steps)
        if not (collapses and any(step.get("strip_right") for step in steps)):
            raise make_unsupported_error("tokenizer.json", "pre_tokenizer", pre_tokenizer)
    if model_type == "WordPiece" and "BertNormalizer" not in [step["type"] for step in steps]:
        raise make_unsupported_error("tokenizer.json", "normalizer", definition.get("normalizer"))


def _find_generic_special_tokens(
    config: dict[str, Any], definition: Definition, vocabulary: Sequence[str], template: Template
) -> dict[str, str]:
    """Returns the token of each role. One that no file names is searched in `vocabulary`."""
    model = definition["model"]
    tokens = {"cls": template.cls_token, "sep": template.sep_token}
    if model.get("unk_id") is not None:
        tokens["unk"] = vocabulary[model["unk_id"]]
    elif model.get("unk_token"):
        tokens["unk"] = model["unk_token"]
    known = {*vocabulary, *(token["content"] for token in definition.get("added_tokens", []))}
    for role in set(ROLES) - set(tokens):
        candidates = [t for t in (BERT_TOKENS[role], ROBERTA_TOKENS[role]) if t in known]
        is_named = config.get(f"{role}_token") or not candidates
        tokens[role] = get_token(config, role) if is_named else candidates[0]
    return {role: tokens[role] for role in ROLES}


def _collect_added_tokens(
    json_files: dict[str, Any], config: dict[str, Any], vocabulary: Sequence[str], is_generic: bool
) -> list[AddedToken]:
    """Returns the added tokens of all `json_files`, in the order in which they receive ids."""
    extra = config.get("extra_special_tokens")
    named = [config.get(key) for key in _SPECIAL_TOKEN_KEYS]
    named += [
        value
        for key, value in config.items()
        if key.endswith("_token") and isinstance(value, str | dict)
    ]
    named += extra.values() if isinstance(extra, dict) else extra or []
    special_contents = {AddedToken.parse(value).content for value in named if value}
    if "extra_special_tokens" not in config:
        named += config.get("additional_special_tokens") or []

    stored = json_files.get("tokenizer.json", {}).get("added_tokens", [])
    if "added_tokens_decoder" in config:
        entries = {int(index): entry for index, entry in config["added_tokens_decoder"].items()}
    else:
        entries = {
            index: {"content": content, "special": content in special_contents}
            for content, index in json_files.get("added_tokens.json", {}).items()
        } | {entry["id"]: entry for entry in stored}
    ordered = [*(stored if is_generic else []), *(entries[index] for index in sorted(entries))]
    tokens = {entry["content"]: AddedToken.parse(entry) for entry in ordered}
    for token in (AddedToken.parse(value, special=True) for value in named if value):
        tokens.setdefault(token.content, token)
    tokens.pop("", None)

    # Published files name tokens that have no embedding row and that no template uses.
    unused = {AddedToken.parse(config[k]).content for k in _SPECIAL_TOKEN_KEYS[:2] if config.get(k)}
    contents = tokenizer_definition.append_added_tokens(vocabulary, tokens.values())
    row_count = max(json_files["config.json"].get("vocab_size", len(contents)), len(vocabulary))
    for content in {*unused, "<unk>NOTUSED"}.intersection(contents[row_count:]):
        del tokens[content]
    return list(tokens.values())
