"""keras-bert compress --model=MODEL --train_file=FILE --output_dir=DIRECTORY

Writes a smaller and faster copy of a trained model, and prints its score and its speedup. The text
needs no labels. Running the same command again resumes.
"""

from absl import flags

from keras_bert.commands import console, flag_definitions
from keras_bert.data.config import DataConfig
from keras_bert.workflows.compress_config import CONFIG_CLASSES, UNUSED_FIELDS


def define_flags(flag_values: flags.FlagValues) -> None:
    """Defines the command's flags in `flag_values`."""
    flag_definitions.define_flags(flag_values, DataConfig, "Data files", exclude=UNUSED_FIELDS)
    for config_class in CONFIG_CLASSES:
        flag_definitions.define_flags(flag_values, config_class, exclude=UNUSED_FIELDS)


def run(options: flags.FlagValues, _: list[str]) -> None:
    """Compresses the model that `options` names, and prints the result."""
    from keras_bert.workflows.compress import compress

    console.emit(compress(**flag_definitions.get_specified_flags(options, *CONFIG_CLASSES)))
