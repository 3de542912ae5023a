"""The flags that name a raw corpus and its tokenizer, for `vocab`, `prepare` and `pretrain`."""

from __future__ import annotations

from collections.abc import Collection

from absl import flags

from keras_bert.commands import flag_definitions
from keras_bert.data.config import CORPUS_FIELDS, DataConfig
from keras_bert.workflows.model_config import CheckpointConfig
from keras_bert.workflows.pretrain_config import CorpusConfig


def define_corpus_flags(
    flag_values: flags.FlagValues,
    config_class: type[CorpusConfig] = CorpusConfig,
    exclude: Collection[str] = (),
) -> None:
    """Defines the flags of `config_class`, `CheckpointConfig` and `DataConfig`'s corpus fields.

    The fields of `config_class` that `exclude` names get no flag.
    """
    flag_definitions.define_flags(flag_values, config_class, exclude=exclude)
    flag_definitions.define_flags(flag_values, CheckpointConfig)
    flag_definitions.define_flags(flag_values, DataConfig, include=CORPUS_FIELDS)
