"""The tokenizer classes of transformers, and the pipelines that they build from their arguments."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any, NamedTuple

from keras_bert.checkpoints import tokenizer_definition
from keras_bert.checkpoints.tokenizer_definition import (
    AddedToken,
    Definition,
    list_steps,
    make_unsupported_error,
)
from keras_bert.utils.errors import InputError

ROLES = ("pad", "unk", "cls", "sep", "mask")
BERT_TOKENS = dict(zip(ROLES, ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"), strict=True))
ROBERTA_TOKENS = dict(zip(ROLES, ("<pad>", "<unk>", "<s>", "</s>", "<mask>"), strict=True))
ALBERT_TOKENS = BERT_TOKENS | {"pad": "<pad>", "unk": "<unk>"}
GENERIC_CLASS = "PreTrainedTokenizerFast"

CONFIG_FILE = "tokenizer_config.json"


class ClassSpec(NamedTuple):
    """The defaults of a tokenizer class of transformers."""

    subword_model: str
    special_tokens: dict[str, str]
    separator_count: int
    use_token_type_ids: bool
    model_types: tuple[str, ...]  # The model types that use this class by default.
    template_roles: tuple[str, str] = ("cls", "sep")
    mask_lstrip: bool = False


_CLASSES = {
    "Bert": ClassSpec("WordPiece", BERT_TOKENS, 1, True, ("bert", "distilbert", "electra")),
    "Electra": ClassSpec("WordPiece", BERT_TOKENS, 1, True, ()),
    "DistilBert": ClassSpec("WordPiece", BERT_TOKENS, 1, False, ()),
    "MPNet": ClassSpec(
        "WordPiece", ROBERTA_TOKENS | {"unk": "[UNK]"}, 2, False, ("mpnet",), mask_lstrip=True
    ),
    "Roberta": ClassSpec("BPE", ROBERTA_TOKENS, 2, False, ("roberta",)),
    # ALBERT was trained with token types, although transformers 5 omits them by default.
    "Albert": ClassSpec("Unigram", ALBERT_TOKENS, 1, True, ("albert",)),
    "XLMRoberta": ClassSpec("Unigram", ROBERTA_TOKENS, 2, False, ("xlm-roberta",), ("bos", "eos")),
    "Camembert": ClassSpec(
        "Unigram", ROBERTA_TOKENS, 2, False, ("camembert",), ("bos", "eos"), mask_lstrip=True
    ),
}


def is_uncased(vocabulary: Sequence[str]) -> bool:
    """Returns whether `vocabulary` has no capitals. Google's files do not record the casing."""
    return not {*string.ascii_uppercase, "The"} & set(vocabulary)


def find_class_spec(model_config: dict[str, Any], config: dict[str, Any]) -> ClassSpec | None:
    """Returns the class that `AutoTokenizer` selects for `config`, or None for a generic one."""
    model_type = model_config.get("model_type", "bert")
    default = next((spec for spec in _CLASSES.values() if model_type in spec.model_types), None)
    class_name = config.get("tokenizer_class") or model_config.get("tokenizer_class")
    if default is None or not class_name:
        return default
    prefix = class_name.removesuffix("Fast").removesuffix("Tokenizer")
    if prefix in ("PreTrained", "TokenizersBackend"):
        return None
    if prefix not in _CLASSES:
        file_name = CONFIG_FILE if config.get("tokenizer_class") else "config.json"
        raise make_unsupported_error(file_name, "tokenizer_class", class_name)
    return _CLASSES[prefix]


def get_default_tokens(spec: ClassSpec) -> dict[str, Any]:
    """Returns the default special tokens of `spec`, as keys of `tokenizer_config.json`."""
    tokens = spec.special_tokens
    defaults: dict[str, Any] = {f"{role}_token": token for role, token in tokens.items()}
    if spec.template_roles == ("bos", "eos"):
        defaults |= {"bos_token": tokens["cls"], "eos_token": tokens["sep"]}
    return defaults | {"mask_token": {"content": tokens["mask"], "lstrip": spec.mask_lstrip}}


def get_token(config: dict[str, Any], role: str) -> str:
    """Returns the text of the token for `role`, or raises `InputError` if `config` has none."""
    if not config.get(f"{role}_token"):
        raise make_unsupported_error(CONFIG_FILE, f"{role}_token", None)
    return AddedToken.parse(config[f"{role}_token"]).content


def build_class_definition(
    spec: ClassSpec, json_files: dict[str, Any], config: dict[str, Any], vocabulary: Sequence[str]
) -> Definition:
    """Returns the pipeline that the class of `spec` builds from `config`."""
    definition = json_files.get("tokenizer.json", {})
    actual = tokenizer_definition.get_model_type(definition) if definition else "WordPiece"
    if actual != spec.subword_model:
        raise InputError(
            f"tokenizer_class requires a {spec.subword_model} vocabulary; received {actual}."
        )
    steps = list_steps(definition.get("normalizer"))
    if actual == "WordPiece":
        # The model was trained with its own pipeline, which `BertTokenizer` would discard.
        for step in steps:
            if step["type"] != "BertNormalizer" and step != {"type": "Lowercase"}:
                raise make_unsupported_error("tokenizer.json", "normalizer", step)
        stored = steps[-1] if steps else {}
        return tokenizer_definition.create_wordpiece_definition(
            vocabulary,
            get_token(config, "unk"),
            config.get("do_lower_case", stored.get("lowercase", is_uncased(vocabulary))),
            config.get("strip_accents", stored.get("strip_accents")),
            config.get("tokenize_chinese_chars", stored.get("handle_chinese_chars", True)),
        )
    if actual == "BPE":
        pre_tokenizer = {
            "type": "ByteLevel",
            "add_prefix_space": bool(config.get("add_prefix_space")),
            "trim_offsets": True,
            "use_regex": True,
        }
        return definition | {"normalizer": None, "pre_tokenizer": pre_tokenizer}

    if config.get("add_prefix_space") is False:
        raise make_unsupported_error(CONFIG_FILE, "add_prefix_space", False)
    # Release 0.1.0 stored a class name beside any normalizer, and ran that normalizer.
    if "keras_bert" not in json_files["config.json"]:
        steps = [step for step in steps if step["type"] == "Precompiled"][:1]
        if spec is _CLASSES["Albert"]:
            flags = config.get("do_lower_case", True), config.get("keep_accents", False)
            steps[:0] = tokenizer_definition.create_albert_steps(*map(bool, flags))
    return definition | {
        "normalizer": tokenizer_definition.join_normalizer_steps(steps),
        "pre_tokenizer": tokenizer_definition.SENTENCEPIECE_PRE_TOKENIZER,
    }
