"""Saves of sentence-transformers and PEFT: each setting is honoured, or refused by name."""

import inspect
import json
import re
import shutil

import numpy as np
import pytest
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import keras_bert
from keras_bert import InputError
from keras_bert.checkpoints.sentence_transformers_keys import CONFIG_KEYS
from tests import tiny
from tests.tokenizers.tiny_tokenizers import update_json

MODEL, TRANSFORMER = "config_sentence_transformers.json", "sentence_bert_config.json"
QUERY, PASSAGES = "who lived in london", [*tiny.TEXTS, "the red kettle " * 30]
DEFAULT_PROMPT = {"prompts": {"web": "the river : "}, "default_prompt_name": "web"}


@pytest.fixture(scope="module")
def reranker_directory(tmp_path_factory):
    source = tiny.write_model(tmp_path_factory.mktemp("source"), "classify", labels=["score"])
    directory = tmp_path_factory.mktemp("reranker")
    CrossEncoder(str(source)).save(str(directory), create_model_card=False)
    return directory


def write_variant(source, directory, file_name, changes):
    update_json(shutil.copytree(source, directory) / file_name, changes)
    return directory


def get_scores(reranker):
    results = sorted(reranker.rerank(QUERY, PASSAGES), key=lambda result: result["index"])
    return [result["score"] for result in results]


@pytest.mark.parametrize(
    ("file_name", "changes"),
    [
        (MODEL, DEFAULT_PROMPT),
        (TRANSFORMER, {"processing_kwargs": {"text": {"max_length": 12}}}),
        (TRANSFORMER, {"max_seq_length": 14}),
    ],
    ids=str,
)
def test_cross_encoder_setting_survives_load_and_save(
    reranker_directory, tmp_path, file_name, changes
):
    source = write_variant(reranker_directory, tmp_path / "source", file_name, changes)
    pairs = [(QUERY, passage) for passage in PASSAGES]
    expected = CrossEncoder(str(source)).predict(pairs)
    reranker = keras_bert.load(source)
    np.testing.assert_allclose(get_scores(reranker), expected, atol=1e-5)
    reranker.save_pretrained(tmp_path / "copy")
    assert keras_bert.load(tmp_path / "copy").metadata == reranker.metadata
    actual = CrossEncoder(str(tmp_path / "copy")).predict(pairs)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("file_name", "changes", "message"),
    [
        (TRANSFORMER, {"processing_kwargs": {"text": {"truncation": "only_second"}}}, "truncation"),
        (TRANSFORMER, {"config_kwargs": {"num_hidden_layers": 1}}, "config_kwargs"),
        (TRANSFORMER, {"transformer_task": "text-generation"}, "transformer_task"),
        (MODEL, {"default_prompt_name": "absent"}, "default_prompt_name"),
        (MODEL, {"__version__": {"sentence_transformers": "99.0.0"}, "suffix": "!"}, "suffix"),
    ],
    ids=str,
)
def test_unsupported_cross_encoder_setting_is_refused(
    reranker_directory, tmp_path, file_name, changes, message
):
    with pytest.raises(InputError, match=message):
        keras_bert.load(write_variant(reranker_directory, tmp_path / "source", file_name, changes))


@pytest.mark.parametrize("task", [None, "classify"])
def test_cross_encoder_with_dense_head_is_refused(get_model_directory, tmp_path, task):
    pipeline = [
        modules.Transformer(str(get_model_directory("embed"))),
        modules.Pooling(32, "cls"),
        modules.Dense(32, 1, module_output_name="scores"),
    ]
    CrossEncoder(modules=pipeline).save(str(tmp_path), create_model_card=False)
    with pytest.raises(InputError, match=r"CrossEncoder.*Pooling.*Dense"):
        keras_bert.load(tmp_path, task)


def test_router_is_refused(get_model_directory, tmp_path):
    routes = [
        [modules.Transformer(str(get_model_directory("embed"))), modules.Pooling(32, mode)]
        for mode in ("cls", "mean")
    ]
    router = modules.Router.for_query_document(*routes)
    SentenceTransformer(modules=[router]).save(str(tmp_path / "m"), create_model_card=False)
    with pytest.raises(InputError, match=r"Router.* not supported"):
        keras_bert.load(tmp_path / "m")


def test_adapter_directory_is_refused_with_advice_to_merge(tmp_path):
    (tmp_path / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA"}))
    (tmp_path / "adapter_model.safetensors").touch()
    with pytest.raises(InputError, match="merge_and_unload"):
        keras_bert.load(tmp_path)


def test_unknown_key_of_module_is_refused(get_task, tmp_path):
    get_task("embed").save_pretrained(tmp_path)
    update_json(tmp_path / "1_Pooling/config.json", {"skip_punctuation": True})
    with pytest.raises(InputError, match="skip_punctuation"):
        keras_bert.load(tmp_path)


@pytest.mark.parametrize("name", ["Transformer", "Pooling", "Dense", "Normalize"])
def test_every_module_key_of_installed_reference_is_classified(name):
    module_class = getattr(modules, name)
    keys = {*module_class.config_keys, *module_class.config_key_renames}
    assert keys <= set().union(*CONFIG_KEYS[name])


@pytest.mark.parametrize("model_class", [SentenceTransformer, CrossEncoder])
def test_every_model_key_of_installed_reference_is_classified(model_class):
    source = "".join(
        inspect.getsource(vars(base)["_parse_model_config"])
        for base in model_class.__mro__
        if "_parse_model_config" in vars(base)
    )
    keys = set(re.findall(r'model_config(?:\.get\(|\[)"(\w+)"', source))
    assert "default_prompt_name" in keys
    assert keys <= set().union(*CONFIG_KEYS[model_class.__name__])
