"""Converts between `EncoderConfig` and the `config.json` of transformers."""

import dataclasses
from typing import Any

from keras_bert.checkpoints import Checkpoint
from keras_bert.models import families
from keras_bert.models.config import DROPOUT_FIELDS, LAYER_SHAPE_FIELDS, EncoderConfig
from keras_bert.utils.errors import InputError

# Keys that change the outputs of any family, with the only value that is implemented.
_REQUIRED_VALUES = {
    "is_decoder": False,
    "is_encoder_decoder": False,
    "is_causal": False,
    "add_cross_attention": False,
    "pruned_heads": {},
    "quantization_config": None,
    "configuration_files": None,
    "transformers_weights": "model.safetensors",
}
_SOURCE_FIELDS = ("base_model_name", "base_model_revision")
# Keys about the source's files, head or tokenizer, which would be false for a saved model.
_DISCARDED_KEYS = (
    "_name_or_path",
    "_num_labels",
    "architectures",
    "auto_map",
    "custom_pipelines",
    "dtype",
    "finetuning_task",
    "id2label",
    "keras_bert",
    "label2id",
    "num_labels",
    "problem_type",
    "sbert_ce_default_activation_function",
    "sentence_transformers",
    "sliding_window",
    "tokenizer_class",
    "torch_dtype",
    "transformers_version",
)


def parse_config(checkpoint: Checkpoint) -> EncoderConfig:
    """Returns the configuration in the `config.json` of `checkpoint`, without a pooler.

    Raises:
        InputError: If a key has a value that is invalid or not implemented.
    """
    try:
        return EncoderConfig(**_parse_fields(checkpoint))
    except InputError as error:
        raise InputError(f"{checkpoint.name}: {error}") from None


def _parse_fields(checkpoint: Checkpoint) -> dict[str, Any]:
    config, family = checkpoint.config, families.get_family(checkpoint.model_type)
    for key, required_value in {**_REQUIRED_VALUES, **family.required_values}.items():
        # For a flag or a collection, null is the default. For a string, it can be another setting.
        allowed_values = [required_value] if required_value else [required_value, None]
        if config.get(key, required_value) not in allowed_values:
            raise InputError(f"{key}={config[key]!r} in config.json is not supported.")
    fields = dict(family.default_settings)
    fields |= {name: config[key] for name, key in family.config_keys.items() if key in config}
    fields |= family.parse_config(config) if family.parse_config else {}
    fields |= {name: config.get(name) for name in _SOURCE_FIELDS}
    if checkpoint.revision:
        fields |= {"base_model_name": checkpoint.name, "base_model_revision": checkpoint.revision}
    layer_count = fields.get("num_hidden_layers", EncoderConfig.num_hidden_layers)
    for name in LAYER_SHAPE_FIELDS:
        # These only locate zeros, and another library keeps them when it removes layers.
        is_current = isinstance(config.get(name), list) and len(config[name]) == layer_count
        fields[name] = config[name] if is_current else None
    known_keys = {"model_type", *family.config_keys.values(), *fields, *_DISCARDED_KEYS}
    return fields | {
        "model_type": checkpoint.model_type,
        "pooler_act": None,
        "position_offset": checkpoint.position_offset,
        "extra_settings": {key: value for key, value in config.items() if key not in known_keys},
    }


def format_layer_shapes(config: EncoderConfig) -> dict[str, list[Any]]:
    """Returns the keys of `config.json` that list the remaining units of a pruned `config`."""
    return {
        name: [list(entry) if isinstance(entry, tuple) else entry for entry in entries]
        for name in LAYER_SHAPE_FIELDS
        if (entries := getattr(config, name)) is not None
    }


def format_config(config: EncoderConfig, pad_token_id: int) -> dict[str, Any]:
    """Returns the `config.json` for `config`.

    Args:
        config: The configuration.
        pad_token_id: The tokenizer's padding id.

    Raises:
        InputError: If transformers would build a different encoder from the result.
    """
    family, fields = config.family, dataclasses.asdict(config)
    if config.layer_types is not None:
        fields["layer_types"] = list(config.layer_types)
    keys = {**family.config_keys, **{name: name for name in _SOURCE_FIELDS}}
    config_json = fields["extra_settings"] | {
        "model_type": config.model_type,
        "pad_token_id": config.position_offset - 1 if config.position_offset else pad_token_id,
        **{key: fields[name] for name, key in keys.items() if fields[name] is not None},
        **(family.format_config(fields) if family.format_config else {}),
        **format_layer_shapes(config),
    }
    reloaded = parse_config(Checkpoint("The model", {"config.json": config_json}, [], {}))
    reloaded = dataclasses.replace(
        reloaded, pooler_act=config.pooler_act and family.pooler_activation
    )
    for field in dataclasses.fields(config):
        value, expected = getattr(config, field.name), getattr(reloaded, field.name)
        if field.compare and field.name not in DROPOUT_FIELDS and value != expected:
            raise InputError(
                f"A {config.model_type} model directory can't store {field.name}={value!r}; "
                f"expected {expected!r}. Save the model as a .keras file."
            )
    return config_json
