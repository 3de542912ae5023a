"""keras-bert pretrain --input_file=CORPUS --output_dir=DIRECTORY --model_size=SIZE

Pretrains a model on raw text, and writes a model directory. With --model it starts from that
model's weights. Running the same command again resumes.
"""

from absl import flags

from keras_bert.commands import console, corpus_flags, flag_definitions
from keras_bert.data.pretraining.config import PretrainingDataConfig
from keras_bert.training.config import TrainingConfig
from keras_bert.workflows.model_config import DistillationConfig
from keras_bert.workflows.pretrain_config import CONFIG_CLASSES, PretrainingConfig

_FLAG_GROUPS = {
    PretrainingDataConfig: "Objective",
    DistillationConfig: "Distillation",
    TrainingConfig: "Optimizer",
}


def define_flags(flag_values: flags.FlagValues) -> None:
    corpus_flags.define_corpus_flags(flag_values, PretrainingConfig)
    for config_class, group in _FLAG_GROUPS.items():
        flag_definitions.define_flags(flag_values, config_class, group)


def run(options: flags.FlagValues, _: list[str]) -> None:
    from keras_bert.workflows.pretrain import pretrain

    arguments = flag_definitions.get_specified_flags(options, *CONFIG_CLASSES)
    console.emit(pretrain(**arguments))
