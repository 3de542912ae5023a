"""The `tokenizer.json` format: its vocabulary, added tokens, pipeline steps and templates.

A "definition" is a parsed `tokenizer.json`.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from keras_bert.utils.errors import InputError

Definition = dict[str, Any]

MAX_WORD_LENGTH = 100  # WordPiece encodes a word with more characters as the unknown token.
QUOTE_STEPS = tuple(
    {"type": "Replace", "pattern": {"String": quotes}, "content": '"'} for quotes in ("``", "''")
)
SENTENCEPIECE_PRE_TOKENIZER = {
    "type": "Sequence",
    "pretokenizers": [
        {"type": "WhitespaceSplit"},
        {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True},
    ],
}


@dataclasses.dataclass(frozen=True)
class AddedToken:
    """A token that is matched in the text before the subword model runs.

    Attributes:
        content: The text to match.
        single_word: Whether a match next to a letter, digit or underscore is rejected.
        lstrip: Whether the token consumes the whitespace before it.
        rstrip: Whether the token consumes the whitespace after it.
        normalized: Whether it is matched in the normalized text, rather than in the raw text.
        special: Whether it is a special token.
    """

    content: str
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool = True
    special: bool = False

    @classmethod
    def parse(cls, value: str | Mapping[str, Any], special: bool = False) -> AddedToken:
        """Parses a string or a JSON object. `special` applies if `value` has no such key."""
        fields: Mapping[str, Any] = {"content": value} if isinstance(value, str) else value
        special = fields.get("special", special)
        names = (field.name for field in dataclasses.fields(cls))
        values = {name: fields[name] for name in names if name in fields}
        values.setdefault("normalized", not special)
        return cls(**values | {"special": special})


class Template(NamedTuple):
    """The layout `cls A sep` of a text, and `cls A sep [sep] B sep` of a pair."""

    cls_token: str
    sep_token: str
    separator_count: int  # Separators between the texts of a pair.
    use_token_type_ids: bool  # Whether the second text has token type 1.


def get_model_type(definition: Definition) -> str:
    """Returns the subword model's type, which a `definition` from an early release omits."""
    model = definition["model"]
    if "merges" in model:
        return "BPE"
    return model.get("type") or ("Unigram" if isinstance(model["vocab"], list) else "WordPiece")


def get_vocabulary(definition: Definition) -> list[str]:
    """Returns the subword tokens of `definition` by id. An unused id has an empty token."""
    entries = definition["model"]["vocab"]
    if isinstance(entries, list):
        return [token for token, _ in entries]
    tokens = {index: token for token, index in entries.items()}
    return [tokens.get(index, "") for index in range(max(tokens) + 1)]


def append_added_tokens(vocabulary: Sequence[str], tokens: Iterable[AddedToken]) -> list[str]:
    """Returns `vocabulary` followed by the `tokens` that it lacks, which assigns their ids."""
    known = set(vocabulary)
    contents = dict.fromkeys(token.content for token in tokens)
    return [*vocabulary, *(content for content in contents if content not in known)]


def serialize_added_tokens(
    vocabulary: Sequence[str], tokens: Sequence[AddedToken]
) -> list[dict[str, Any]]:
    """Returns the `added_tokens` entry for a subword model with `vocabulary`, ordered by id."""
    ids = {token: index for index, token in enumerate(append_added_tokens(vocabulary, tokens))}
    entries = [{"id": ids[token.content], **dataclasses.asdict(token)} for token in tokens]
    return sorted(entries, key=lambda entry: entry["id"])


def list_steps(section: dict[str, Any] | None) -> list[dict[str, Any]]:
    """Returns the steps of `section`: a `normalizer`, `pre_tokenizer` or `post_processor`."""
    if section is None or section["type"] != "Sequence":
        return [section] if section else []
    keys = ("normalizers", "pretokenizers", "processors")
    return [step for key in keys for child in section.get(key) or [] for step in list_steps(child)]


def join_normalizer_steps(steps: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """Returns the `normalizer` entry that runs `steps` in order."""
    if len(steps) > 1:
        return {"type": "Sequence", "normalizers": list(steps)}
    return steps[0] if steps else None


def create_albert_steps(lower_case: bool, keep_accents: bool) -> list[dict[str, Any]]:
    """Returns `AlbertTokenizer`'s normalizer steps for `lower_case` and `keep_accents`."""
    step_types = ([] if keep_accents else ["NFKD", "StripAccents"]) + ["Lowercase"] * lower_case
    return [*QUOTE_STEPS, *({"type": step_type} for step_type in step_types)]


def create_wordpiece_definition(
    vocabulary: Sequence[str],
    unk_token: str,
    lower_case: bool,
    strip_accents: bool | None,
    split_ideographs: bool,
) -> Definition:
    """Returns BERT's definition for `vocabulary`, without added tokens or a template."""
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": split_ideographs,
            "strip_accents": strip_accents,
            "lowercase": lower_case,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": None,
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": unk_token,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": MAX_WORD_LENGTH,
            "vocab": {token: index for index, token in enumerate(vocabulary)},
        },
    }


def create_post_processor(template: Template, cls_id: int, sep_id: int) -> dict[str, Any]:
    """Returns the `post_processor` entry that applies `template`."""

    def create_item(item_type: str, name: str, type_id: int = 0) -> dict[str, Any]:
        return {item_type: {"id": name, "type_id": type_id}}

    cls_token, sep_token, separator_count, use_token_type_ids = template
    separator = create_item("SpecialToken", sep_token)
    first = [create_item("SpecialToken", cls_token), create_item("Sequence", "A")]
    second = [
        create_item("Sequence", "B", int(use_token_type_ids)),
        create_item("SpecialToken", sep_token, int(use_token_type_ids)),
    ]
    return {
        "type": "TemplateProcessing",
        "single": [*first, separator],
        "pair": [*first, *[separator] * separator_count, *second],
        "special_tokens": {
            token: {"id": token, "ids": [token_id], "tokens": [token]}
            for token, token_id in ((cls_token, cls_id), (sep_token, sep_id))
        },
    }


def read_template(definition: Definition) -> tuple[Template, list[int]]:
    """Returns the template of `definition`, and the ids of its two special tokens.

    Raises:
        InputError: If no `Template` describes the `post_processor`.
    """
    section = definition.get("post_processor")
    match [step for step in list_steps(section) if step["type"] != "ByteLevel"]:
        case [{"type": "BertProcessing", "cls": [cls_token, cls_id], "sep": [sep_token, sep_id]}]:
            return Template(cls_token, sep_token, 1, True), [cls_id, sep_id]
        case [
            {"type": "RobertaProcessing", "cls": [cls_token, cls_id], "sep": [sep_token, sep_id]}
        ]:
            return Template(cls_token, sep_token, 2, False), [cls_id, sep_id]
        case [{"single": [{"SpecialToken": first}, _, {"SpecialToken": last}]} as step]:
            tokens = first["id"], last["id"]
            ids = [index for token in tokens for index in step["special_tokens"][token]["ids"]]
            for layout in ((1, True), (1, False), (2, False)):
                template = Template(*tokens, *layout)
                expected = create_post_processor(template, 0, 0)
                if all(step[key] == expected[key] for key in ("single", "pair")):
                    return template, ids
    raise make_unsupported_error("tokenizer.json", "post_processor", section)


def check_steps(definition: Definition) -> None:
    """Raises an `InputError` that names the first unsupported setting in `definition`."""
    model_type = get_model_type(definition)
    if model_type not in _MODEL_SETTINGS:
        raise make_unsupported_error("tokenizer.json", "model.type", model_type)
    for key, supported in _MODEL_SETTINGS[model_type].items():
        value = definition["model"].get(key, supported)
        if value != supported and (value or supported):
            raise make_unsupported_error("tokenizer.json", f"model.{key}", value)

    steps = list_steps(definition.get("normalizer"))
    for index, step in enumerate(steps):
        if not _is_normalizer_supported(model_type, step, steps[:index]):
            raise make_unsupported_error("tokenizer.json", "normalizer", step)
    steps = list_steps(definition.get("pre_tokenizer"))
    if tuple(step["type"] for step in steps) not in _PRE_TOKENIZERS[model_type]:
        raise make_unsupported_error("tokenizer.json", "pre_tokenizer", steps)
    required = {"use_regex": True, "replacement": "▁", "prepend_scheme": "always"}
    if model_type == "Unigram":
        required["add_prefix_space"] = True
    for key, supported in required.items():
        if (value := steps[-1].get(key, supported)) != supported:
            raise make_unsupported_error("tokenizer.json", f"pre_tokenizer.{key}", value)


def make_unsupported_error(file_name: str, key: str, value: Any) -> InputError:
    """Returns the error for the setting `key` of a model's file."""
    text = json.dumps(value, ensure_ascii=False)
    return InputError(f"{key}={text[:160]} in {file_name} is not supported.")


# The supported value of each key of `model` that changes the ids. None allows any false value.
_MODEL_SETTINGS: dict[str, dict[str, Any]] = {
    "WordPiece": {"continuing_subword_prefix": "##", "max_input_chars_per_word": MAX_WORD_LENGTH},
    "Unigram": {"byte_fallback": False},
    "BPE": dict.fromkeys(
        (
            "dropout",
            "continuing_subword_prefix",
            "end_of_word_suffix",
            "byte_fallback",
            "ignore_merges",
        )
    ),
}
_PRE_TOKENIZERS: dict[str, list[tuple[str, ...]]] = {
    "WordPiece": [("BertPreTokenizer",)],
    "Unigram": [("WhitespaceSplit", "Metaspace"), ("Metaspace",)],
    "BPE": [("ByteLevel",)],
}


def _is_normalizer_supported(
    model_type: str, step: dict[str, Any], previous_steps: Sequence[dict[str, Any]]
) -> bool:
    """Returns whether the graph implements the normalizer `step` after `previous_steps`."""
    step_type, previous_types = step["type"], {previous["type"] for previous in previous_steps}
    if model_type == "BPE":
        return step_type in ("Lowercase", "NFC", "NFKC")
    if model_type == "WordPiece":
        if step_type == "Lowercase":
            return not previous_steps
        is_bert = step_type == "BertNormalizer" and previous_types <= {"Lowercase"}
        return is_bert and step.get("clean_text", True)
    if step_type == "Strip":
        return True
    if step.get("pattern") == {"Regex": " {2,}"}:
        return step["content"] in (" ", "▁")
    # The SentencePiece op applies the character map, so no other replacement can follow it.
    is_replacement = step_type in ("NFKD", "StripAccents", "Lowercase", "Precompiled")
    return (is_replacement or step in QUOTE_STEPS) and "Precompiled" not in previous_types
