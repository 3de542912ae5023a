"""Opens each kind of pretraining input as a dataset."""

from collections.abc import Iterable

from keras_bert.data import streams
from keras_bert.data.config import DataConfig
from keras_bert.data.pretraining import prepared_corpus, preprocessing, tfrecord_dataset
from keras_bert.data.pretraining.config import PretrainingDataConfig
from keras_bert.data.pretraining.dataset import PretrainingDataset, get_window_length
from keras_bert.data.pretraining.tfrecord_dataset import TFRecordPretrainingDataset
from keras_bert.data.pretraining.tokenized_corpus import TokenizedCorpus
from keras_bert.tokenizers.base import BaseTokenizer

Dataset = PretrainingDataset | TFRecordPretrainingDataset


def load_dataset(
    input_file: str,
    tokenizer: BaseTokenizer,
    config: PretrainingDataConfig,
    seed: int,
    data_config: DataConfig | None = None,
    language: str = "en",
) -> Dataset:
    """Returns the rows of a prepared corpus, Google's TFRecord files, or raw text.

    Args:
        input_file: A prepared corpus; or comma-separated files, directories and patterns.
        tokenizer: The model's tokenizer.
        config: How to build rows. TFRecord files use only its `sentence_task`.
        seed: Determines all rows.
        data_config: How to read raw text.
        language: The language code that selects the rules for splitting raw text into sentences.
    """
    if prepared_corpus.is_prepared_corpus(input_file):
        shards = prepared_corpus.read_shards(input_file, tokenizer)
        return create_dataset(shards, tokenizer, config, seed)
    paths = streams.find_files(input_file)
    if tfrecord_dataset.is_tfrecord_file(paths[0]):
        has_sentence_task = config.sentence_task != "none"
        return TFRecordPretrainingDataset(paths, len(tokenizer.vocabulary), has_sentence_task, seed)
    source = preprocessing.TextSource(paths, data_config or DataConfig(), language)
    return create_dataset(preprocessing.tokenize_source(source, tokenizer), tokenizer, config, seed)


def create_dataset(
    shards: Iterable[prepared_corpus.Shard],
    tokenizer: BaseTokenizer,
    config: PretrainingDataConfig,
    seed: int,
    thread_count: int | None = None,
) -> PretrainingDataset:
    """Returns the rows of `shards`. `PretrainingDataset` documents the other arguments."""
    corpus = TokenizedCorpus(shards, len(tokenizer.vocabulary), get_window_length(config))
    return PretrainingDataset(corpus, tokenizer, config, seed, thread_count)
