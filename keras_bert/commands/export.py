"""keras-bert export --model=MODEL --output_dir=DIRECTORY

Writes the next version under --output_dir: a SavedModel from raw text to the task's outputs.
"""

from absl import flags

from keras_bert.commands import console
from keras_bert.commands.flag_definitions import define_flags as define_config_flags
from keras_bert.commands.flag_definitions import read_config
from keras_bert.data.config import CORPUS_FIELDS, DataConfig
from keras_bert.export.config import ExportConfig
from keras_bert.workflows.model_config import InferenceConfig

# The check reads only the texts and pairs of --input_file.
_SAMPLE_FIELDS = (*CORPUS_FIELDS, "text_pair_column")


def define_flags(flag_values: flags.FlagValues) -> None:
    define_config_flags(flag_values, InferenceConfig)
    define_config_flags(flag_values, ExportConfig)
    define_config_flags(flag_values, DataConfig, include=_SAMPLE_FIELDS)


def run(options: flags.FlagValues, _: list[str]) -> None:
    from keras_bert.workflows.export import export_model

    model_config, data_config = (
        read_config(options, InferenceConfig),
        read_config(options, DataConfig),
    )
    console.emit(export_model(model_config, read_config(options, ExportConfig), data_config))
