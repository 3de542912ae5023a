"""ModernBERT (Warner et al., 2024): pre-norm, GeGLU, rotary embeddings and local attention."""

from keras_bert.models.families.spec import ModelFamilySpec, Settings, map_to_same_keys
from keras_bert.utils.errors import InputError

GLOBAL_LAYER, LOCAL_LAYER = "full_attention", "sliding_attention"
_THETA_FIELDS = {GLOBAL_LAYER: "global_rope_theta", LOCAL_LAYER: "local_rope_theta"}
_HEADS = ("classifier", "tagger", "multiple_choice", "span")
_DEFAULT_SETTINGS: Settings = {
    "vocab_size": 50368,
    "hidden_size": 768,
    "num_hidden_layers": 22,
    "num_attention_heads": 12,
    "intermediate_size": 1152,
    "max_position_embeddings": 8192,
    "type_vocab_size": 0,
    "layer_norm_eps": 1e-5,
    "attention_probs_dropout_prob": 0.0,
    "embedding_dropout": 0.0,
    "mlp_dropout": 0.0,
    "classifier_dropout": 0.0,
    "classifier_activation": "gelu",
    "attention_bias": False,
    "mlp_bias": False,
    "norm_bias": False,
    "classifier_bias": False,
    "global_attn_every_n_layers": 3,
}


def _parse_config(config: Settings) -> Settings:
    """Reads the keys of transformers 5, which take precedence over those of transformers 4."""
    config, fields = _DEFAULT_SETTINGS | config, {}
    for layer_type, field_name in _THETA_FIELDS.items():
        parameters = (config.get("rope_parameters") or {}).get(layer_type) or {}
        rope_type = parameters.get("rope_type", parameters.get("type", "default"))
        if rope_type != "default":
            raise InputError(f"rope_parameters with rope_type={rope_type!r} is not supported.")
        if "rope_theta" in parameters:
            fields[field_name] = parameters["rope_theta"]
    if config.get("head_dim") not in (None, config["hidden_size"] // config["num_attention_heads"]):
        raise InputError(f"head_dim={config['head_dim']!r} is not supported.")
    if config.get("sliding_window") is not None:
        fields["local_attention"] = 2 * config["sliding_window"]
    return fields


def _format_config(fields: Settings) -> Settings:
    parameters = {
        layer_type: {"rope_type": "default", "rope_theta": fields[field_name]}
        for layer_type, field_name in _THETA_FIELDS.items()
    }
    return {"rope_parameters": parameters}


FAMILY = ModelFamilySpec(
    class_prefix="ModernBert",
    weight_prefix="model",
    config_keys={
        **map_to_same_keys(
            "vocab_size",
            "hidden_size",
            "num_hidden_layers",
            "num_attention_heads",
            "intermediate_size",
            "max_position_embeddings",
            "initializer_range",
            "tie_word_embeddings",
            "embedding_dropout",
            "mlp_dropout",
            "classifier_dropout",
            "classifier_activation",
            "classifier_pooling",
            "attention_bias",
            "mlp_bias",
            "norm_bias",
            "classifier_bias",
            "decoder_bias",
            "layer_types",
            "global_attn_every_n_layers",
            "local_attention",
            *_THETA_FIELDS.values(),
        ),
        "hidden_act": "hidden_activation",
        "layer_norm_eps": "norm_eps",
        "attention_probs_dropout_prob": "attention_dropout",
    },
    default_settings=_DEFAULT_SETTINGS,
    required_values={"rope_scaling": None},
    parse_config=_parse_config,
    format_config=_format_config,
    create_new_model_settings=lambda hidden_size: {"intermediate_size": hidden_size * 3 // 2},
    pooler_activation=None,
    has_rotary_embeddings=True,
    has_pre_norm=True,
    has_gated_feed_forward=True,
    has_head_transform=True,
    encoder_names={
        "embeddings/word_embeddings": "embeddings.tok_embeddings",
        "embeddings/norm": "embeddings.norm",
        "layer_#/attention/query_key_value": "layers.#.attn.Wqkv",
        "layer_#/attention/projection": "layers.#.attn.Wo",
        "layer_#/attention_norm": "layers.#.attn_norm",
        "layer_#/feed_forward/intermediate_dense": "layers.#.mlp.Wi",
        "layer_#/feed_forward/output_dense": "layers.#.mlp.Wo",
        "layer_#/feed_forward_norm": "layers.#.mlp_norm",
        "final_norm": "final_norm",
    },
    head_names={
        **dict.fromkeys(_HEADS, "classifier"),
        **{f"{head}/transform": "head.dense" for head in (*_HEADS, "masked_lm")},
        **{f"{head}/norm": "head.norm" for head in (*_HEADS, "masked_lm")},
        "span_classifier": "span_classifier",
        "masked_lm": "decoder",
        "masked_lm/decoder": "decoder",
    },
    dropout_fields={
        "embeddings": "embedding_dropout",
        "attention_output": "attention_probs_dropout_prob",
        "feed_forward_intermediate": "mlp_dropout",
        **dict.fromkeys(_HEADS, "classifier_dropout"),
    },
)
