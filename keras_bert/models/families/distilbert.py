"""DistilBERT (Sanh et al., 2019): BERT without token types or a pooler."""

from keras_bert.models.families import bert
from keras_bert.models.families.spec import ModelFamilySpec, Settings, map_to_same_keys

# transformers also accepts BERT's keys for these fields, and gives them precedence.
_ALIASED_FIELDS = ("hidden_size", "num_attention_heads", "num_hidden_layers")


def _parse_config(config: Settings) -> Settings:
    return {name: config[name] for name in _ALIASED_FIELDS if name in config}


FAMILY = ModelFamilySpec(
    class_prefix="DistilBert",
    weight_prefix="distilbert",
    config_keys={
        **map_to_same_keys(
            "vocab_size",
            "max_position_embeddings",
            "initializer_range",
            "qa_dropout",
            "tie_word_embeddings",
        ),
        "hidden_size": "dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "hidden_act": "activation",
        "hidden_dropout_prob": "dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "classifier_dropout": "seq_classif_dropout",
    },
    default_settings={
        "num_hidden_layers": 6,
        "type_vocab_size": 0,
        "classifier_dropout": 0.2,
        "qa_dropout": 0.1,
    },
    parse_config=_parse_config,
    pooler_activation="relu",
    encoder_names={
        **bert.EMBEDDING_NAMES,
        "layer_#/attention/query": "transformer.layer.#.attention.q_lin",
        "layer_#/attention/key": "transformer.layer.#.attention.k_lin",
        "layer_#/attention/value": "transformer.layer.#.attention.v_lin",
        "layer_#/attention/projection": "transformer.layer.#.attention.out_lin",
        "layer_#/attention_norm": "transformer.layer.#.sa_layer_norm",
        "layer_#/feed_forward/intermediate_dense": "transformer.layer.#.ffn.lin1",
        "layer_#/feed_forward/output_dense": "transformer.layer.#.ffn.lin2",
        "layer_#/feed_forward_norm": "transformer.layer.#.output_layer_norm",
    },
    head_names={
        **bert.TASK_HEAD_NAMES,
        "pooler": "pre_classifier",
        "masked_lm": "vocab_projector",
        "masked_lm/transform": "vocab_transform",
        "masked_lm/norm": "vocab_layer_norm",
        "masked_lm/decoder": "vocab_projector",
    },
    dropout_fields={
        "embeddings": "hidden_dropout_prob",
        "feed_forward_output": "hidden_dropout_prob",
        "classifier": "classifier_dropout",
        "tagger": "hidden_dropout_prob",
        "multiple_choice": "classifier_dropout",
        "span": "qa_dropout",
    },
)
