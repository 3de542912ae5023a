"""The description of a model family."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

Settings = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class ModelFamilySpec:
    """One `model_type` of transformers: its structure, and its names for settings and weights.

    Attributes:
        class_prefix: The prefix of its transformers classes, such as `Bert`.
        weight_prefix: The prefix of the encoder's weights in a checkpoint that has a head.
        config_keys: The `config.json` key of each `EncoderConfig` field that the family stores.
        default_settings: The fields whose value, if no key gives one, is not `EncoderConfig`'s.
        required_values: `config.json` keys for which only the given value is implemented.
        parse_config: Returns the fields of a `config.json` that need more than `config_keys`.
        format_config: The inverse of `parse_config`: maps fields to further `config.json` keys.
        create_new_model_settings: Returns the fields of a randomly initialized model that has the
            given hidden size. None if the family can't be pretrained from scratch.
        encoder_names: The checkpoint name of each encoder layer, without `weight_prefix`. `#`
            stands for a layer index.
        head_names: The checkpoint name of each layer outside the encoder.
        pooler_names: By architecture, the name outside the encoder under which that class of
            transformers stores the dense layer between `[CLS]` and its output layer.
        dropout_fields: The field that holds the rate at each location that has dropout.
        pooler_activation: The pooler's activation, or None if the family has no pooler.
        masked_lm_activation: The masked language model's activation if it is not `hidden_act`.
        sentence_task: The pretraining task on two segments.
        has_rotary_embeddings: Whether rotary embeddings replace the position table.
        has_relative_bias: Whether attention scores get a learned relative position bias.
        has_pre_norm: Whether each sublayer normalizes its input, and a final norm ends the stack.
        has_gated_feed_forward: Whether the feed-forward network is a gated linear unit.
        has_head_transform: Whether every head starts with the masked language model's transform.
    """

    class_prefix: str
    weight_prefix: str
    config_keys: Mapping[str, str]
    encoder_names: Mapping[str, str]
    head_names: Mapping[str, str]
    dropout_fields: Mapping[str, str]
    default_settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    required_values: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    parse_config: Callable[[Settings], Settings] | None = None
    format_config: Callable[[Settings], Settings] | None = None
    create_new_model_settings: Callable[[int], Settings] | None = None
    pooler_names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    pooler_activation: str | None = "tanh"
    masked_lm_activation: str | None = None
    sentence_task: str = "none"
    has_rotary_embeddings: bool = False
    has_relative_bias: bool = False
    has_pre_norm: bool = False
    has_gated_feed_forward: bool = False
    has_head_transform: bool = False

    def has_layer(self, name: str) -> bool:
        """Returns whether the family defines the layer `name`, such as `next_sentence`."""
        return name in self.head_names or name in self.encoder_names


def map_to_same_keys(*field_names: str) -> dict[str, str]:
    """Returns the `config_keys` entries of fields whose key is the field's name."""
    return {name: name for name in field_names}


def omit_keys(mapping: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    """Returns a copy of `mapping` without `keys`."""
    return {key: value for key, value in mapping.items() if key not in keys}
