"""MPNet (Song et al., 2020): RoBERTa's heads, no token types, and a relative position bias."""

import dataclasses

from keras_bert.models.families import roberta
from keras_bert.models.families.spec import omit_keys

FAMILY = dataclasses.replace(
    roberta.FAMILY,
    class_prefix="MPNet",
    weight_prefix="mpnet",
    config_keys=omit_keys(roberta.FAMILY.config_keys, "type_vocab_size", "classifier_dropout"),
    default_settings={"vocab_size": 30527, "type_vocab_size": 0},
    required_values={"relative_attention_num_buckets": 32},
    has_relative_bias=True,
    encoder_names={
        **roberta.FAMILY.encoder_names,
        "relative_bias/bucket_embeddings": "encoder.relative_attention_bias",
        "layer_#/attention/query": "encoder.layer.#.attention.attn.q",
        "layer_#/attention/key": "encoder.layer.#.attention.attn.k",
        "layer_#/attention/value": "encoder.layer.#.attention.attn.v",
        "layer_#/attention/projection": "encoder.layer.#.attention.attn.o",
        "layer_#/attention_norm": "encoder.layer.#.attention.LayerNorm",
    },
)
