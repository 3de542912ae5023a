"""ALBERT (Lan et al., 2020): factorized embeddings, and one block shared by all layers."""

from keras_bert.models.families import bert
from keras_bert.models.families.spec import ModelFamilySpec, omit_keys

_BLOCK = "encoder.albert_layer_groups.#.albert_layers.0"

FAMILY = ModelFamilySpec(
    class_prefix="Albert",
    weight_prefix="albert",
    sentence_task="sentence_order",
    config_keys={
        **bert.FAMILY.config_keys,
        "embedding_size": "embedding_size",
        "classifier_dropout": "classifier_dropout_prob",
    },
    default_settings={
        "vocab_size": 30000,
        "embedding_size": 128,
        "hidden_size": 4096,
        "num_attention_heads": 64,
        "intermediate_size": 16384,
        "hidden_act": "gelu_new",
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
        "classifier_dropout": 0.1,
        "shared_layers": True,
    },
    required_values={**bert.FAMILY.required_values, "num_hidden_groups": 1, "inner_group_num": 1},
    create_new_model_settings=lambda hidden_size: {},
    encoder_names={
        **bert.EMBEDDING_NAMES,
        "embeddings/projection": "encoder.embedding_hidden_mapping_in",
        "layer_#/attention/query": f"{_BLOCK}.attention.query",
        "layer_#/attention/key": f"{_BLOCK}.attention.key",
        "layer_#/attention/value": f"{_BLOCK}.attention.value",
        "layer_#/attention/projection": f"{_BLOCK}.attention.dense",
        "layer_#/attention_norm": f"{_BLOCK}.attention.LayerNorm",
        "layer_#/feed_forward/intermediate_dense": f"{_BLOCK}.ffn",
        "layer_#/feed_forward/output_dense": f"{_BLOCK}.ffn_output",
        "layer_#/feed_forward_norm": f"{_BLOCK}.full_layer_layer_norm",
        "pooler": "pooler",
    },
    head_names={
        **bert.TASK_HEAD_NAMES,
        "masked_lm": "predictions",
        "masked_lm/transform": "predictions.dense",
        "masked_lm/norm": "predictions.LayerNorm",
        "masked_lm/decoder": "predictions.decoder",
        "next_sentence": "sop_classifier.classifier",
    },
    dropout_fields=omit_keys(bert.FAMILY.dropout_fields, "feed_forward_output"),
)
