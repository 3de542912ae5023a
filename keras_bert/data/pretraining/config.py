"""The configuration of pretraining rows. It imports no TensorFlow."""

import dataclasses

from keras_bert.utils.config_fields import Config, define_field

SENTENCE_TASKS = ("next_sentence", "sentence_order", "none")
DEFAULT_ROW_LENGTH = 128
MIN_ROW_LENGTH = 8
DEFAULT_MASKED_LM_PROB = 0.15
DEFAULT_SHORT_SEQ_PROB = 0.1


@dataclasses.dataclass(frozen=True)
class PretrainingDataConfig(Config):
    """How to build rows. `Pretrainer.resolve_data_config` replaces the None defaults."""

    max_seq_length: int | None = define_field(
        None,
        f"Tokens in a row. By default, the prepared corpus's value, or {DEFAULT_ROW_LENGTH}.",
        minimum=MIN_ROW_LENGTH,
    )
    sentence_task: str | None = define_field(
        None, "By default, the one that the model's family uses.", choices=SENTENCE_TASKS
    )
    masked_lm_prob: float = define_field(
        DEFAULT_MASKED_LM_PROB, "Fraction of tokens to predict.", above=0, maximum=1
    )
    max_predictions_per_seq: int | None = define_field(
        None, "Maximum number of tokens to predict in a row.", minimum=1
    )
    do_whole_word_mask: bool = define_field(False, "Mask all pieces of a word together.")
    short_seq_prob: float = define_field(
        DEFAULT_SHORT_SEQ_PROB, "Fraction of examples with a random length.", minimum=0, maximum=1
    )
