"""RoBERTa (Liu et al., 2019): BERT's encoder, with positions counted from `pad_token_id + 1`."""

from keras_bert.models.families import bert
from keras_bert.models.families.spec import ModelFamilySpec

FAMILY = ModelFamilySpec(
    class_prefix="Roberta",
    weight_prefix="roberta",
    config_keys=bert.FAMILY.config_keys,
    default_settings={"vocab_size": 50265},
    required_values=bert.FAMILY.required_values,
    masked_lm_activation="gelu",
    encoder_names=bert.FAMILY.encoder_names,
    pooler_names={"ForSequenceClassification": "classifier.dense"},
    head_names={
        **bert.TASK_HEAD_NAMES,
        "classifier": "classifier.out_proj",
        "masked_lm": "lm_head",
        "masked_lm/transform": "lm_head.dense",
        "masked_lm/norm": "lm_head.layer_norm",
        "masked_lm/decoder": "lm_head.decoder",
    },
    dropout_fields={
        **bert.FAMILY.dropout_fields,
        "classifier_pooler": "classifier_dropout",
        "multiple_choice": "hidden_dropout_prob",
    },
)
