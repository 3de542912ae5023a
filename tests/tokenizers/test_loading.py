"""One tokenizer setting at a time: it gives transformers' ids after load and save, or an error."""

import json

import pytest
import transformers

from keras_bert import InputError, Tokenizer
from keras_bert.checkpoints import tokenizer_files
from keras_bert.tokenizers import loading
from tests.tokenizers import tiny_tokenizers
from tests.tokenizers.tiny_tokenizers import MODEL_TYPES, update_json

CONFIG, DEFINITION, TOKEN_MAP = "tokenizer_config.json", "tokenizer.json", "special_tokens_map.json"
GENERIC = {CONFIG: {"tokenizer_class": "PreTrainedTokenizerFast"}}
TEXTS = [
    "  The QUICK café in Zu\u0308rich,  ``so'' 北京東京 ＡＢ ",
    "[E1]Covid[/E1] is  over [E2] covid",
    " ".join("abcdefghijklmnopqrstuvwxyz0123456789" * 2),
]
MARKER = {"content": "[E1]", "special": True, "normalized": False, "lstrip": True}
SUPPORTED = [
    *((model_type, {}) for model_type in MODEL_TYPES),
    *((model_type, GENERIC) for model_type in ("bert", "mpnet", "roberta", "xlm-roberta")),
    ("bert", {CONFIG: {"do_lower_case": False}}),
    ("bert", {CONFIG: {"strip_accents": False}}),
    ("bert", {CONFIG: {"do_lower_case": False, "strip_accents": True}}),
    ("bert", {CONFIG: {"tokenize_chinese_chars": False}}),
    ("bert", {CONFIG: {"truncation_side": "left"}}),
    ("bert", {CONFIG: {"model_max_length": ..., "max_len": 20}}),
    ("bert", {CONFIG: {"model_input_names": ["input_ids", "attention_mask"]}}),
    ("bert", {CONFIG: {"tokenizer_class": "DistilBertTokenizerFast"}}),
    ("bert", {CONFIG: {"tokenizer_class": "ElectraTokenizer"}}),
    ("bert", {CONFIG: {"cls_token": "<start>", "sep_token": "<end>"}}),
    ("bert", {CONFIG: {"additional_special_tokens": ["[E1]", "[/E1]"]}}),
    ("bert", {CONFIG: {"extra_special_tokens": {"marker_token": "[E1]"}}}),
    ("bert", {CONFIG: {"marker_token": "[E2]"}}),
    ("bert", {CONFIG: {"extra_special_tokens": ["[E1]"], "split_special_tokens": True}}),
    ("bert", {CONFIG: {"added_tokens_decoder": {"900": MARKER, "901": {"content": "Covid"}}}}),
    ("bert", {TOKEN_MAP: {"additional_special_tokens": ["[E1]"]}}),
    ("bert", {TOKEN_MAP: {"sep_token": {"content": "the"}}}),
    ("bert", {"added_tokens.json": {"[E2]": 901, "[E1]": 900}}),
    ("bert", {DEFINITION: {"model.vocab.quick": ..., "model.vocab.Covid": 900}}),
    ("bert", {DEFINITION: {"normalizer.lowercase": False, "normalizer.clean_text": False}}),
    ("bert", GENERIC | {DEFINITION: {"normalizer.lowercase": False}}),
    ("bert", GENERIC | {DEFINITION: {"normalizer.handle_chinese_chars": False}}),
    ("bert", {CONFIG: GENERIC[CONFIG] | {"model_input_names": ["input_ids", "token_type_ids"]}}),
    (
        "bert",
        {
            CONFIG: {"tokenizer_class": ...},
            "config.json": {"tokenizer_class": "PreTrainedTokenizerFast"},
            DEFINITION: {"normalizer.lowercase": False},
        },
    ),
    (
        "bert",
        {
            DEFINITION: {
                "truncation": {
                    "direction": "Left",
                    "max_length": 8,
                    "strategy": "LongestFirst",
                    "stride": 0,
                }
            }
        },
    ),
    ("roberta", {CONFIG: {"add_prefix_space": True}}),
    ("roberta", {CONFIG: {"add_prefix_space": True, "extra_special_tokens": ["[E1]"]}}),
    ("roberta", {CONFIG: GENERIC[CONFIG] | {"add_prefix_space": True}}),
    ("roberta", {DEFINITION: {"normalizer": {"type": "Lowercase"}}}),
    ("roberta", GENERIC | {DEFINITION: {"normalizer": {"type": "Lowercase"}}}),
    ("roberta", GENERIC | {DEFINITION: {"normalizer": {"type": "NFKC"}}}),
    ("modernbert", {DEFINITION: {"pre_tokenizer.add_prefix_space": True}}),
    ("modernbert", {CONFIG: {"tokenizer_class": "BertTokenizer"}}),
    ("albert", {CONFIG: {"do_lower_case": False}}),
    ("albert", {CONFIG: {"keep_accents": True}}),
    ("xlm-roberta", {CONFIG: {"bos_token": "<mask>"}}),
    ("xlm-roberta", {DEFINITION: {"normalizer": None}}),
]
REFUSED = [
    ("bert", {CONFIG: {"tokenizer_class": "BertJapaneseTokenizer"}}, "BertJapaneseTokenizer"),
    (
        "bert",
        {CONFIG: {"tokenizer_class": ...}, "config.json": {"tokenizer_class": "PhobertTokenizer"}},
        "PhobertTokenizer. in config.json",
    ),
    ("bert", {CONFIG: {"padding_side": "left"}}, "padding_side"),
    ("bert", {CONFIG: {"auto_map": {"AutoTokenizer": ["custom.Tokenizer", None]}}}, "auto_map"),
    ("bert", {CONFIG: {"fast_tokenizer_files": ["tokenizer.4.0.json"]}}, "fast_tokenizer_files"),
    ("bert", {CONFIG: {"mask_token": None}}, "mask_token"),
    ("bert", {DEFINITION: {"normalizer": {"type": "NFKC"}}}, "NFKC"),
    ("bert", GENERIC | {DEFINITION: {"normalizer": None}}, "normalizer"),
    ("bert", GENERIC | {DEFINITION: {"normalizer.clean_text": False}}, "clean_text"),
    ("bert", GENERIC | {DEFINITION: {"pre_tokenizer": {"type": "Whitespace"}}}, "Whitespace"),
    ("bert", GENERIC | {DEFINITION: {"post_processor": None}}, "post_processor"),
    ("bert", GENERIC | {DEFINITION: {"model.type": "WordLevel"}}, "WordLevel"),
    ("bert", GENERIC | {DEFINITION: {"model.continuing_subword_prefix": "@@"}}, "prefix"),
    ("bert", GENERIC | {DEFINITION: {"model.continuing_subword_prefix": ""}}, "prefix"),
    ("bert", GENERIC | {DEFINITION: {"model.max_input_chars_per_word": 20}}, "max_input_chars"),
    ("bert", {CONFIG: {"added_tokens_decoder": {"900": {}}}}, "malformed"),
    ("modernbert", {DEFINITION: {"model.dropout": 0.1}}, "dropout"),
    ("modernbert", {DEFINITION: {"model.ignore_merges": True}}, "ignore_merges"),
    ("modernbert", {DEFINITION: {"pre_tokenizer.use_regex": False}}, "use_regex"),
    ("xlm-roberta", {CONFIG: {"add_prefix_space": False}}, "add_prefix_space"),
    ("xlm-roberta", GENERIC | {DEFINITION: {"model.byte_fallback": True}}, "byte_fallback"),
    ("xlm-roberta", GENERIC | {DEFINITION: {"pre_tokenizer": {"type": "Metaspace"}}}, "Metaspace"),
]


def write_variant(directory, model_type, changes):
    tiny_tokenizers.write_tokenizer(directory, model_type)
    update_json(directory / CONFIG, {"model_max_length": 48})
    for file_name, file_changes in changes.items():
        update_json(directory / file_name, file_changes)
    return directory


def save_tokenizer(tokenizer, directory, model_type):
    transformers.AutoConfig.for_model(model_type).save_pretrained(directory)
    for name, document in loading.create_tokenizer_files(tokenizer, model_type).items():
        (directory / name).write_text(json.dumps(document))
    return directory


def encode_with_reference(directory, model_type):
    reference, rows = transformers.AutoTokenizer.from_pretrained(directory), []
    for columns in ([TEXTS], [TEXTS, TEXTS[::-1]]):
        types = {"return_token_type_ids": True} if model_type == "albert" else {}
        inputs = reference(*columns, padding=True, truncation=True, **types)
        zeros = [[0] * len(ids) for ids in inputs["input_ids"]]
        rows += [inputs["input_ids"], inputs.get("token_type_ids", zeros)]
    return rows


def encode(tokenizer):
    outputs = tokenizer(TEXTS), tokenizer(TEXTS, TEXTS[::-1])
    return [
        x[key].numpy().tolist() for x in outputs for key in ("input_word_ids", "input_type_ids")
    ]


@pytest.mark.parametrize(("model_type", "changes"), SUPPORTED, ids=str)
def test_setting_survives_load_and_save(tmp_path, model_type, changes):
    source = write_variant(tmp_path / "source", model_type, changes)
    expected, tokenizer = (
        encode_with_reference(source, model_type),
        Tokenizer.from_pretrained(source),
    )
    assert encode(tokenizer) == expected
    copy = save_tokenizer(tokenizer, tmp_path / "copy", model_type)
    assert encode_with_reference(copy, model_type) == expected
    assert encode(Tokenizer.from_pretrained(copy)) == expected


@pytest.mark.parametrize(("model_type", "changes", "message"), REFUSED, ids=str)
def test_unsupported_setting_is_refused_by_name(tmp_path, model_type, changes, message):
    with pytest.raises(InputError, match=message):
        Tokenizer.from_pretrained(write_variant(tmp_path, model_type, changes))


def test_load_vocabulary_prefers_tokenizer_json(tmp_path):
    (write_variant(tmp_path, "bert", {}) / "vocab.txt").write_text("[PAD]\n[UNK]\nstale\n")
    assert encode(Tokenizer.from_pretrained(tmp_path)) == encode_with_reference(tmp_path, "bert")


def test_added_tokens_follow_vocab_txt(tmp_path):
    vocabulary = Tokenizer.from_pretrained(write_variant(tmp_path, "bert", {})).vocabulary
    (tmp_path / DEFINITION).unlink()
    (tmp_path / "vocab.txt").write_bytes(tokenizer_files.serialize_vocabulary(vocabulary))
    update_json(tmp_path / "added_tokens.json", {"[E1]": len(vocabulary)})
    assert encode(Tokenizer.from_pretrained(tmp_path)) == encode_with_reference(tmp_path, "bert")


def test_wordpiece_tokenizer_saves_for_modernbert(tmp_path):
    tokenizer = Tokenizer.from_pretrained(write_variant(tmp_path / "source", "bert", {}))
    copy = save_tokenizer(tokenizer, tmp_path / "copy", "modernbert")
    assert encode_with_reference(copy, "modernbert")[::2] == encode(tokenizer)[::2]
