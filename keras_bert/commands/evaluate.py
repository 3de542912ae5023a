"""keras-bert evaluate --model=MODEL --eval_file=FILE

Scores a model or an export on labeled examples, and prints the metrics. A fill_mask model is
scored on plain text. With --index_dir, it scores that index on a BEIR directory.
"""

from absl import flags

from keras_bert.commands import console, flag_definitions
from keras_bert.workflows.evaluate_config import CONFIG_CLASSES


def define_flags(flag_values: flags.FlagValues) -> None:
    for config_class in CONFIG_CLASSES:  # The number of predicted tokens changes no loss or metric.
        flag_definitions.define_flags(flag_values, config_class, exclude=["top_k"])


def run(options: flags.FlagValues, _: list[str]) -> None:
    from keras_bert.workflows.evaluate import evaluate

    console.emit(evaluate(**flag_definitions.get_specified_flags(options, *CONFIG_CLASSES)))
