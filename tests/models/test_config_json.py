"""Each `config.json` key that transformers reads is honoured, or refused by name."""

import dataclasses
import json
import shutil

import pytest
import transformers

import keras_bert
from keras_bert import InputError
from keras_bert.checkpoints import Checkpoint
from keras_bert.layers.activations import ACTIVATIONS
from keras_bert.models import config_json, conversion
from keras_bert.models.families import FAMILIES
from tests.models import references

ROPE_PARAMETERS = {
    "full_attention": {"rope_type": "default", "rope_theta": 50.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 7.0},
}
# The model type, the head whose logits show the effect, and the setting.
HONOURED = [
    *(("bert", "masked_lm", "hidden_act", name) for name in ACTIVATIONS),
    *((name, "masked_lm", "tie_word_embeddings", False) for name in FAMILIES),
    *((name, "masked_lm", "hidden_act", "relu") for name in ("roberta", "mpnet", "electra")),
    *((name, "masked_lm", "layer_norm_eps", 0.1) for name in ("bert", "distilbert", "mpnet")),
    ("bert", "classifier", "type_vocab_size", 1),
    ("bert", "classifier", "num_attention_heads", 1),
    ("bert", "classifier", "chunk_size_feed_forward", 1),
    ("distilbert", "masked_lm", "activation", "relu"),
    ("distilbert", "classifier", "sinusoidal_pos_embds", True),
    ("albert", "masked_lm", "embedding_size", 32),
    ("electra", "masked_lm", "embedding_size", 32),
    ("roberta", "classifier", "pad_token_id", 0),
    ("roberta", "tagger", "pad_token_id", int(references.TOKEN_IDS[0, 2])),
    ("modernbert", "masked_lm", "hidden_activation", "silu"),
    ("modernbert", "masked_lm", "norm_eps", 0.1),
    ("modernbert", "masked_lm", "norm_bias", True),
    ("modernbert", "masked_lm", "attention_bias", True),
    ("modernbert", "masked_lm", "mlp_bias", True),
    ("modernbert", "masked_lm", "decoder_bias", False),
    ("modernbert", "masked_lm", "local_attention", 3),
    ("modernbert", "masked_lm", "layer_types", ["sliding_attention"] + ["full_attention"] * 2),
    ("modernbert", "masked_lm", "rope_parameters", ROPE_PARAMETERS),
    ("modernbert", "classifier", "classifier_pooling", "cls"),
    ("modernbert", "classifier", "classifier_bias", True),
    ("modernbert", "classifier", "classifier_activation", "relu"),
]
REFUSED = [
    ("bert", "model_type", "gpt2"),
    ("bert", "is_decoder", True),
    ("bert", "is_causal", True),
    ("bert", "add_cross_attention", True),
    ("bert", "position_embedding_type", "relative_key"),
    ("bert", "pruned_heads", {"0": [1]}),
    ("bert", "quantization_config", {"quant_method": "bitsandbytes"}),
    ("bert", "transformers_weights", "other.safetensors"),
    ("bert", "hidden_act", "mish"),
    ("bert", "hidden_size", "32"),
    ("bert", "num_attention_heads", 5),
    ("bert", "hidden_dropout_prob", 1.5),
    ("albert", "num_hidden_groups", 2),
    ("albert", "inner_group_num", 2),
    ("mpnet", "relative_attention_num_buckets", 16),
    ("electra", "summary_type", "mean"),
    ("electra", "summary_activation", None),
    ("electra", "summary_use_proj", False),
    ("modernbert", "rope_scaling", {"rope_type": "linear", "factor": 2.0}),
    ("modernbert", "rope_parameters", {"full_attention": {"rope_type": "yarn"}}),
    ("modernbert", "head_dim", 4),
    ("modernbert", "layer_types", ["full_attention"]),
    ("modernbert", "classifier_pooling", "max"),
]
# Keys that affect only initialization, generation or the choice of kernels.
INERT_KEYS = {
    *("bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id", "use_cache"),
    *("initializer_cutoff_factor", "deterministic_flash_attn", "sinusoidal_pos_embds"),
    *("sparse_prediction", "sparse_pred_ignore_index"),
}


def copy_with_config(source, target, removed_keys=(), **changes):
    shutil.copytree(source, target)
    config = json.loads((target / "config.json").read_text()) | changes
    config = {key: value for key, value in config.items() if key not in removed_keys}
    (target / "config.json").write_text(json.dumps(config))
    return target


def save_and_read_config(source, target):
    keras_bert.Encoder.from_pretrained(source).save_pretrained(target)
    return json.loads((target / "config.json").read_text())


@pytest.mark.parametrize(("model_type", "head_name", "key", "value"), HONOURED, ids=str)
def test_setting_is_honoured_through_load_and_save(tmp_path, model_type, head_name, key, value):
    source = references.write_model(tmp_path / "source", model_type, head_name, **{key: value})
    references.assert_round_trip(source, head_name, tmp_path / "saved")


@pytest.mark.parametrize(("model_type", "key", "value"), REFUSED, ids=str)
def test_setting_is_refused_before_weights_are_read(
    get_family_directory, tmp_path, model_type, key, value
):
    directory = copy_with_config(get_family_directory(model_type), tmp_path / "m", **{key: value})
    (directory / "model.safetensors").unlink()
    with pytest.raises(InputError, match=f"/m: {key}"):
        keras_bert.load(directory)


@pytest.mark.parametrize("model_type", FAMILIES)
def test_family_handles_every_key_of_its_transformers_config(model_type):
    family = FAMILIES[model_type]
    keys = {field.name for field in dataclasses.fields(transformers.CONFIG_MAPPING[model_type])}
    keys -= {field.name for field in dataclasses.fields(transformers.PreTrainedConfig)}
    keys -= {*family.config_keys.values(), *family.required_values, *INERT_KEYS}
    assert keys <= {key for *_, key, _ in HONOURED + REFUSED}


@pytest.mark.parametrize("model_type", FAMILIES)
def test_missing_keys_get_the_defaults_of_transformers(model_type):
    checkpoint = Checkpoint("m", {"config.json": {"model_type": model_type}}, [], {})
    actual = config_json.format_config(config_json.parse_config(checkpoint), 0)
    expected = transformers.AutoConfig.for_model(model_type).to_dict()
    shared_keys = actual.keys() & expected.keys() - {"pad_token_id"}
    assert {key: actual[key] for key in shared_keys} == {key: expected[key] for key in shared_keys}


def test_modernbert_reads_the_keys_of_transformers_4(get_family_directory, tmp_path):
    source = copy_with_config(
        get_family_directory("modernbert", "masked_lm"),
        tmp_path / "source",
        removed_keys=("layer_types", "rope_parameters"),
        global_attn_every_n_layers=3,
        global_rope_theta=50.0,
        local_rope_theta=7.0,
    )
    references.assert_round_trip(source, "masked_lm", tmp_path / "saved")


def test_stored_decoder_that_differs_from_embeddings_stays_untied(tmp_path):
    untied = references.write_model(
        tmp_path / "a", "electra", "masked_lm", tie_word_embeddings=False
    )
    source = copy_with_config(untied, tmp_path / "b", tie_word_embeddings=True)
    references.assert_round_trip(source, "masked_lm", tmp_path / "saved")


@pytest.mark.parametrize(
    ("key", "value"), [("classifier_dropout", 0.3), ("eos_token_id", 3), ("team", {"id": [7]})]
)
def test_key_survives_load_and_save(get_family_directory, tmp_path, key, value):
    source = copy_with_config(get_family_directory("bert"), tmp_path / "source", **{key: value})
    assert save_and_read_config(source, tmp_path / "saved")[key] == value


def test_saved_config_omits_the_dtype_of_the_source(get_family_directory, tmp_path):
    """The saved weights are float32, and transformers would round them to the stated dtype."""
    source = copy_with_config(get_family_directory("bert"), tmp_path / "source", dtype="float16")
    assert "dtype" not in save_and_read_config(source, tmp_path / "saved")


@pytest.mark.parametrize(
    "fields",
    [{"shared_layers": True}, {"position_offset": 2}, {"pooler_act": "relu"}, {"mlp_bias": False}],
    ids=str,
)
def test_format_config_refuses_what_transformers_would_misread(fields):
    with pytest.raises(InputError, match=f"can't store {next(iter(fields))}"):
        config_json.format_config(keras_bert.EncoderConfig(**fields), 0)


def test_read_checkpoint_refuses_peft_adapter(get_family_directory, tmp_path):
    directory = copy_with_config(get_family_directory("bert"), tmp_path / "m")
    (directory / "adapter_config.json").write_text("{}")
    with pytest.raises(InputError, match="adapter_config"):
        conversion.read_checkpoint(directory)
