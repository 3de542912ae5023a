"""keras-bert vocab --input_file=CORPUS --output_file=vocab.txt

Learns a WordPiece vocabulary. With --model or --vocab_file it keeps that vocabulary, and appends
the corpus's own words.
"""

from absl import flags

from keras_bert.commands import console, corpus_flags, flag_definitions
from keras_bert.data.config import DataConfig
from keras_bert.workflows.model_config import CheckpointConfig
from keras_bert.workflows.pretrain_config import VocabularyConfig


def define_flags(flag_values: flags.FlagValues) -> None:
    corpus_flags.define_corpus_flags(flag_values, VocabularyConfig, exclude=["language"])


def run(options: flags.FlagValues, _: list[str]) -> None:
    from keras_bert.workflows.vocab import write_vocabulary

    arguments = flag_definitions.get_specified_flags(
        options, VocabularyConfig, CheckpointConfig, DataConfig
    )
    console.emit(write_vocabulary(**arguments))
