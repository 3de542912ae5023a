"""Learns or extends a WordPiece vocabulary."""

import os
from typing import Any

from keras_bert.checkpoints import huggingface, tokenizer_files
from keras_bert.data import corpus, streams
from keras_bert.data.config import DataConfig
from keras_bert.tokenizers import vocabulary
from keras_bert.tokenizers.wordpiece import Tokenizer
from keras_bert.utils import files
from keras_bert.utils.config_fields import build_configs
from keras_bert.utils.errors import InputError
from keras_bert.utils.progress import track_progress
from keras_bert.workflows.model_config import CheckpointConfig
from keras_bert.workflows.prepare import check_model_fields, load_tokenizer, open_text_source
from keras_bert.workflows.pretrain_config import VocabularyConfig

_DEFAULT_SIZE, _DEFAULT_ADDED_COUNT = 30_522, 1000
_CHARACTERS_PER_BATCH = 1_000_000


def write_vocabulary(**arguments: Any) -> dict[str, Any]:
    """Writes a `vocab.txt` for a corpus.

    Args:
        **arguments: The flags of `keras-bert vocab`, by name.

    Returns:
        The `vocab_file` and its `vocab_size`.
    """
    config, data_config, checkpoint_config = build_configs(
        arguments, VocabularyConfig, DataConfig, CheckpointConfig
    )
    if "language" in arguments:
        raise InputError("`language` has no effect on a vocabulary, which ignores sentence bounds.")
    check_model_fields(checkpoint_config)
    input_paths = [*streams.find_files(config.input_file), checkpoint_config.vocab_file]
    if model := checkpoint_config.model:
        input_paths += [
            model,
            *(os.path.join(model, f) for f in huggingface.list_model_files(model)),
        ]
    output_options = {"overwrite": config.overwrite, "input_paths": input_paths}
    files.check_output_file(config.output_file, **output_options)

    documents = open_text_source(config, data_config).read_documents()
    batches = track_progress(corpus.batch_documents(documents, _CHARACTERS_PER_BATCH), unit="MB")
    texts = ([line for document in batch for line in document] for batch in batches)
    if checkpoint_config.model or checkpoint_config.vocab_file:
        tokenizer = load_tokenizer(checkpoint_config)
        if not isinstance(tokenizer, Tokenizer):
            raise InputError(f"{model} has no WordPiece vocabulary to extend.")
        old_size = tokenizer.vocabulary_size
        added_count = config.vocab_size - old_size if config.vocab_size else _DEFAULT_ADDED_COUNT
        if added_count < 1:
            raise InputError(
                f"`vocab_size` must exceed the current {old_size}; received {config.vocab_size}."
            )
        counts = vocabulary.count_words(
            texts, tokenizer.lower_case, tokenizer.strip_accents, tokenizer.split_ideographs
        )
        tokens = vocabulary.extend_vocabulary(tokenizer, counts, added_count)
    else:
        counts = vocabulary.count_words(texts, checkpoint_config.do_lower_case is not False)
        tokens = vocabulary.learn_vocabulary(counts, config.vocab_size or _DEFAULT_SIZE)
    with files.open_output_file(config.output_file, "wb", **output_options) as file:
        file.write(tokenizer_files.serialize_vocabulary(tokens))
    return {"vocab_file": config.output_file, "vocab_size": len(tokens)}
