"""The arguments of `evaluate`. This module does not import TensorFlow."""

import dataclasses

from keras_bert.data.config import DataConfig
from keras_bert.search.config import RetrievalConfig
from keras_bert.utils.config_fields import REQUIRED, Config, define_field
from keras_bert.workflows.model_config import InferenceConfig


@dataclasses.dataclass(frozen=True)
class EvaluationConfig(Config):
    """The examples to score, and the results to report."""

    eval_file: str = define_field(
        REQUIRED, "Labeled examples: a table, CoNLL or SQuAD.", aliases=("predict_file",)
    )
    predictions_file: str | None = define_field(
        None, "Write each example's expected value and record here, as JSON Lines."
    )
    overwrite: bool = define_field(False, "Replace a --predictions_file that has other content.")
    split: str = define_field("test", "With `index_dir`: the name of the BEIR qrels file.")
    per_label: bool = define_field(False, "Add each label's precision, recall and F1.")
    confusion_matrix: bool = define_field(False, "Add counts by expected and predicted label.")
    language: str | None = define_field(
        None, "answer: score by MLQA's rules for this language code, not by SQuAD's."
    )


# Together, their fields are the arguments of `evaluate`.
CONFIG_CLASSES = (InferenceConfig, EvaluationConfig, DataConfig, RetrievalConfig)
