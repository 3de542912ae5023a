"""keras-bert prepare --input_file=CORPUS --vocab_file=vocab.txt --output_dir=DIRECTORY

Tokenizes a corpus once, for pretraining. With --runner it runs on Apache Beam, which receives every
flag that is not listed here.
"""

from absl import flags

from keras_bert.commands import console, corpus_flags, flag_definitions
from keras_bert.data.config import DataConfig
from keras_bert.workflows.model_config import CheckpointConfig
from keras_bert.workflows.pretrain_config import PreparationConfig

PASSES_FLAGS_ON = True


def define_flags(flag_values: flags.FlagValues) -> None:
    corpus_flags.define_corpus_flags(flag_values, PreparationConfig)


def run(options: flags.FlagValues, beam_flags: list[str]) -> None:
    from keras_bert.workflows.prepare import prepare

    arguments = flag_definitions.get_specified_flags(
        options, PreparationConfig, CheckpointConfig, DataConfig
    )
    console.emit(prepare(beam_flags, **arguments))
