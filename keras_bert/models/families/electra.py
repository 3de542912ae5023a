"""ELECTRA (Clark et al., 2020): BERT's encoder, with an optional projection of the embeddings."""

from keras_bert.models.families import bert
from keras_bert.models.families.spec import ModelFamilySpec, Settings, map_to_same_keys, omit_keys

_DEFAULT_SETTINGS = {
    "embedding_size": 128,
    "hidden_size": 256,
    "num_attention_heads": 4,
    "intermediate_size": 1024,
    "summary_last_dropout": 0.1,
}


def _parse_config(config: Settings) -> Settings:
    """The projection exists only if `embedding_size` differs from `hidden_size`."""
    config = _DEFAULT_SETTINGS | config
    return {"embedding_size": None} if config["embedding_size"] == config["hidden_size"] else {}


def _format_config(fields: Settings) -> Settings:
    return {"embedding_size": fields["embedding_size"] or fields["hidden_size"]}


FAMILY = ModelFamilySpec(
    class_prefix="Electra",
    weight_prefix="electra",
    config_keys={
        **bert.FAMILY.config_keys,
        **map_to_same_keys("embedding_size", "summary_last_dropout"),
    },
    default_settings=_DEFAULT_SETTINGS,
    required_values={
        **bert.FAMILY.required_values,
        "summary_type": "first",
        "summary_use_proj": True,
        "summary_activation": "gelu",
        "summary_proj_to_labels": False,
        "summary_first_dropout": 0,
    },
    parse_config=_parse_config,
    format_config=_format_config,
    pooler_activation="gelu",
    masked_lm_activation="gelu",
    encoder_names={
        **omit_keys(bert.FAMILY.encoder_names, "pooler"),
        "embeddings/projection": "embeddings_project",
    },
    pooler_names={"ForMultipleChoice": "sequence_summary.summary"},
    head_names={
        **bert.TASK_HEAD_NAMES,
        "pooler": "classifier.dense",
        "classifier": "classifier.out_proj",
        "masked_lm": "generator_lm_head",
        "masked_lm/transform": "generator_predictions.dense",
        "masked_lm/norm": "generator_predictions.LayerNorm",
        "masked_lm/decoder": "generator_lm_head",
    },
    dropout_fields={
        **bert.FAMILY.dropout_fields,
        "classifier_pooler": "classifier_dropout",
        "multiple_choice": "summary_last_dropout",
    },
)
