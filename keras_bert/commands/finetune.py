"""keras-bert finetune --model=MODEL --task=TASK --train_file=FILE --output_dir=DIRECTORY

Trains on labeled examples, and writes a model directory. With --eval_file or --eval_fraction it
keeps the best epoch. Running the same command again resumes.
"""

from absl import flags

from keras_bert.commands import console, flag_definitions
from keras_bert.data.config import DataConfig
from keras_bert.workflows.finetune_config import CONFIG_CLASSES


def define_flags(flag_values: flags.FlagValues) -> None:
    flag_definitions.define_flags(flag_values, DataConfig, "Data files")
    for config_class in CONFIG_CLASSES:  # The number of predicted tokens changes no loss or metric.
        flag_definitions.define_flags(flag_values, config_class, exclude=["top_k"])


def run(options: flags.FlagValues, _: list[str]) -> None:
    from keras_bert.workflows.finetune import run_finetuning

    arguments = flag_definitions.get_specified_flags(options, *CONFIG_CLASSES)
    metrics, is_chief = run_finetuning(arguments)
    if is_chief:
        console.emit(metrics)
