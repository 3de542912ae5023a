"""BERT (Devlin et al., 2019). Other families are described by their differences from it."""

from keras_bert.models.families.spec import ModelFamilySpec, map_to_same_keys

EMBEDDING_NAMES = {
    "embeddings/word_embeddings": "embeddings.word_embeddings",
    "embeddings/position_embeddings": "embeddings.position_embeddings",
    "embeddings/token_type_embeddings": "embeddings.token_type_embeddings",
    "embeddings/norm": "embeddings.LayerNorm",
}
TASK_HEAD_NAMES = {
    "classifier": "classifier",
    "tagger": "classifier",
    "multiple_choice": "classifier",
    "span": "qa_outputs",
    "span_classifier": "span_classifier",
}

FAMILY = ModelFamilySpec(
    class_prefix="Bert",
    weight_prefix="bert",
    sentence_task="next_sentence",
    config_keys=map_to_same_keys(
        "vocab_size",
        "hidden_size",
        "num_hidden_layers",
        "num_attention_heads",
        "intermediate_size",
        "hidden_act",
        "hidden_dropout_prob",
        "attention_probs_dropout_prob",
        "max_position_embeddings",
        "type_vocab_size",
        "initializer_range",
        "layer_norm_eps",
        "classifier_dropout",
        "tie_word_embeddings",
    ),
    required_values={"position_embedding_type": "absolute"},
    create_new_model_settings=lambda hidden_size: {},
    encoder_names={
        **EMBEDDING_NAMES,
        "layer_#/attention/query": "encoder.layer.#.attention.self.query",
        "layer_#/attention/key": "encoder.layer.#.attention.self.key",
        "layer_#/attention/value": "encoder.layer.#.attention.self.value",
        "layer_#/attention/projection": "encoder.layer.#.attention.output.dense",
        "layer_#/attention_norm": "encoder.layer.#.attention.output.LayerNorm",
        "layer_#/feed_forward/intermediate_dense": "encoder.layer.#.intermediate.dense",
        "layer_#/feed_forward/output_dense": "encoder.layer.#.output.dense",
        "layer_#/feed_forward_norm": "encoder.layer.#.output.LayerNorm",
        "pooler": "pooler.dense",
    },
    head_names={
        **TASK_HEAD_NAMES,
        "masked_lm": "cls.predictions",
        "masked_lm/transform": "cls.predictions.transform.dense",
        "masked_lm/norm": "cls.predictions.transform.LayerNorm",
        "masked_lm/decoder": "cls.predictions.decoder",
        "next_sentence": "cls.seq_relationship",
    },
    dropout_fields={
        "embeddings": "hidden_dropout_prob",
        "attention_output": "hidden_dropout_prob",
        "feed_forward_output": "hidden_dropout_prob",
        "classifier": "classifier_dropout",
        "tagger": "classifier_dropout",
        "multiple_choice": "classifier_dropout",
    },
)
