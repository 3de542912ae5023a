"""Tokenizes a corpus once, for pretraining."""

from collections.abc import Sequence
from typing import Any

from keras_bert.data import field_support, streams
from keras_bert.data.config import DataConfig, FileFormat
from keras_bert.data.pretraining import preprocessing
from keras_bert.tokenizers.base import BaseTokenizer
from keras_bert.tokenizers.loading import build_tokenizer
from keras_bert.tokenizers.wordpiece import Tokenizer
from keras_bert.utils.config_fields import build_configs
from keras_bert.utils.errors import InputError
from keras_bert.workflows import model_loading
from keras_bert.workflows.model_config import CheckpointConfig
from keras_bert.workflows.pretrain_config import CorpusConfig, PreparationConfig


def prepare(beam_flags: Sequence[str] = (), **arguments: Any) -> dict[str, Any]:
    """Writes a prepared corpus.

    Args:
        beam_flags: Pipeline flags for Apache Beam. They require `runner`.
        **arguments: The flags of `keras-bert prepare`, by name.

    Returns:
        `output_dir`, and the numbers of `documents`, `sentences`, `tokens` and `shards`.
    """
    config, data_config, checkpoint_config = build_configs(
        arguments, PreparationConfig, DataConfig, CheckpointConfig
    )
    if beam_flags and not config.runner:
        raise InputError(f"Unknown flag {beam_flags[0]}: Beam's flags require `runner`.")
    totals = preprocessing.write_prepared_corpus(
        open_text_source(config, data_config),
        load_tokenizer(checkpoint_config),
        config.output_dir,
        config.max_seq_length,
        [f"--runner={config.runner}", *beam_flags] if config.runner else None,
    )
    return {"output_dir": config.output_dir, **totals}


def open_text_source(config: CorpusConfig, data_config: DataConfig) -> preprocessing.TextSource:
    """Returns the raw text files that `config.input_file` names."""
    paths = streams.find_files(config.input_file)
    field_support.check_fields_apply(data_config, paths, FileFormat.TEXT)
    return preprocessing.TextSource(paths, data_config, config.language)


def load_tokenizer(config: CheckpointConfig) -> BaseTokenizer:
    """Returns the tokenizer of `config.model`, or else one for `config.vocab_file`."""
    if config.model:
        return build_tokenizer(model_loading.read_checkpoint(config, weights=False))
    check_model_fields(config)
    if not config.vocab_file:
        raise InputError("Pass `vocab_file`, which `keras-bert vocab` creates, or `model`.")
    return Tokenizer.from_vocab_file(config.vocab_file, config.do_lower_case)


def check_model_fields(config: CheckpointConfig) -> None:
    """Raises `InputError` if `config` has no `model`, but a field that describes one."""
    for name in ("revision", "bert_config_file"):
        if getattr(config, name) and not config.model:
            raise InputError(f"`{name}` needs a `model`.")
