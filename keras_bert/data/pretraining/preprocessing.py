"""Tokenizes raw text into shards, on this machine's cores or on Apache Beam.

Both split the corpus into the same groups of documents, and so write identical shards.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert.data import corpus
from keras_bert.data.config import DataConfig
from keras_bert.data.pretraining import prepared_corpus
from keras_bert.data.pretraining.prepared_corpus import Shard, ShardEntry
from keras_bert.tokenizers.base import BaseTokenizer
from keras_bert.utils import cpu_info, files
from keras_bert.utils.errors import InputError
from keras_bert.utils.paths import gfile
from keras_bert.utils.progress import track_progress

SHARD_CHARACTERS = 4_000_000
_BATCH_CHARACTERS = 250_000  # Tokenizing allocates about 50 bytes for each character.
_PARTITION_BYTES = 256 << 20

_ShardInput = tuple[str, list[corpus.Document]]  # A shard's file name and its documents.


@dataclasses.dataclass(frozen=True)
class TextSource:
    """Raw text files, and how to read them.

    Attributes:
        paths: The files, in order.
        data_config: Their encoding and format, and the text column of a table.
        language: The language code that selects the rules for splitting sentences.
    """

    paths: Sequence[str]
    data_config: DataConfig = dataclasses.field(default_factory=DataConfig)
    language: str = "en"

    def read_documents(self) -> Iterator[corpus.Document]:
        """Yields the documents of all files."""
        logged_columns: set[tuple[str, ...]] = set()
        for path in self.paths:
            yield from corpus.read_documents(path, self.data_config, logged_columns)

    def partition(self) -> list[TextSource]:
        """Groups consecutive files into sources of about 256 MB, one for each Beam task."""
        offsets = itertools.accumulate((gfile.stat(p).length for p in self.paths), initial=0)
        groups = itertools.groupby(
            zip(offsets, self.paths, strict=False), key=lambda item: item[0] // _PARTITION_BYTES
        )
        return [dataclasses.replace(self, paths=[path for _, path in g]) for _, g in groups]


class ShardEncoder:
    """Splits documents into sentences and tokenizes them. It can be pickled, for Beam.

    Args:
        tokenizer: The tokenizer.
        language: The language code that selects the rules for splitting sentences.
    """

    def __init__(self, tokenizer: BaseTokenizer, language: str = "en") -> None:
        self._tokenizer, self._language = tokenizer, language
        signature = [tf.TensorSpec([None], tf.string)]
        self._encode_fn = tf.function(tokenizer.encode, signature, autograph=False)

    def __reduce__(self) -> tuple[Any, ...]:
        config = json.dumps(keras.saving.serialize_keras_object(self._tokenizer))
        return _restore_encoder, (config, self._language)

    def encode_documents(self, documents: Iterable[corpus.Document]) -> Shard:
        """Returns one shard with `documents`, without sentences and documents of no tokens."""
        ids, sentence_lengths, sentence_counts = [], [], [0]
        for batch in corpus.batch_documents(documents, _BATCH_CHARACTERS):
            split = [corpus.split_sentences(document, self._language) for document in batch]
            tokens = self._encode_fn(tf.constant(list(itertools.chain(*split)), tf.string))
            ids.append(tokens.values.numpy())
            sentence_lengths.append(np.diff(tokens.row_splits))
            sentence_counts.extend(map(len, split))
        starts = np.cumsum(np.concatenate([[0], *sentence_lengths]), dtype=np.int64)
        document_starts = starts[np.cumsum(sentence_counts)]
        return Shard(np.concatenate(ids), np.unique(starts), np.unique(document_starts))


def tokenize_source(source: TextSource, tokenizer: BaseTokenizer) -> Iterable[Shard]:
    """Yields the shards that `write_prepared_corpus` would write for `source` and `tokenizer`."""
    encoder = ShardEncoder(tokenizer, source.language)
    return _map_shard_inputs(lambda item: encoder.encode_documents(item[1]), source)


def tokenize_texts(texts: Iterable[str], tokenizer: BaseTokenizer) -> Iterable[Shard]:
    """Yields the shards of `texts`, each of which is one document."""
    documents = (document for text in texts for document in corpus.split_document(text))
    groups = corpus.batch_documents(documents, SHARD_CHARACTERS)
    return _map_in_threads(ShardEncoder(tokenizer).encode_documents, groups)


def write_prepared_corpus(
    source: TextSource,
    tokenizer: BaseTokenizer,
    output_directory: str,
    max_seq_length: int | None = None,
    beam_options: Sequence[str] | None = None,
) -> dict[str, int]:
    """Writes a prepared corpus, whose manifest appears only when it is complete.

    Args:
        source: The raw text.
        tokenizer: The tokenizer.
        output_directory: A directory that is absent or empty.
        max_seq_length: The default row length to store for `pretrain`, or None.
        beam_options: Beam's pipeline flags, including `--runner`. None runs without Beam.

    Returns:
        The numbers of `documents`, `sentences`, `tokens` and `shards`.
    """
    marker = prepared_corpus.MANIFEST_FILE
    with files.create_directory_atomically(output_directory, marker) as directory:
        encoder = ShardEncoder(tokenizer, source.language)
        write_shard = functools.partial(_write_shard, directory, encoder)
        if beam_options is None:
            entries = _map_shard_inputs(write_shard, source)
        else:
            entries = _run_beam_pipeline(write_shard, source, directory, beam_options)
        return prepared_corpus.write_manifest(directory, entries, tokenizer, max_seq_length)


@functools.lru_cache(maxsize=1)
def _restore_encoder(tokenizer_config: str, language: str) -> ShardEncoder:
    tokenizer = keras.saving.deserialize_keras_object(json.loads(tokenizer_config))
    return ShardEncoder(tokenizer, language)


def _write_shard(directory: str, encoder: ShardEncoder, shard_input: _ShardInput) -> ShardEntry:
    name, documents = shard_input
    shard = encoder.encode_documents(documents)
    return prepared_corpus.write_shard(os.path.join(directory, name), shard)


def _read_shard_inputs(partition_index: int, source: TextSource) -> Iterator[_ShardInput]:
    groups = corpus.batch_documents(source.read_documents(), SHARD_CHARACTERS)
    for index, documents in enumerate(groups):
        yield f"shard-{partition_index:05}-{index:05}.safetensors", documents


def _map_shard_inputs[T](function: Callable[[_ShardInput], T], source: TextSource) -> Iterable[T]:
    partitions = itertools.starmap(_read_shard_inputs, enumerate(source.partition()))
    return _map_in_threads(function, itertools.chain.from_iterable(partitions))


def _map_in_threads[S, T](function: Callable[[S], T], items: Iterable[S]) -> Iterator[T]:
    """Maps `function` over `items`, reading one item ahead for each core, and shows progress."""
    thread_count = cpu_info.get_cpu_count()
    with ThreadPoolExecutor(thread_count) as executor:
        futures: collections.deque[Future[T]] = collections.deque()
        for item in track_progress(items, unit="shards"):
            if len(futures) == thread_count:
                yield futures.popleft().result()
            futures.append(executor.submit(function, item))
        yield from (future.result() for future in futures)


def _run_beam_pipeline(
    write_shard: Callable[[_ShardInput], ShardEntry],
    source: TextSource,
    directory: str,
    flags: Sequence[str],
) -> Iterable[ShardEntry]:
    try:
        import apache_beam as beam
    except ImportError:
        raise InputError("`runner` requires Apache Beam: install the extra [beam].") from None
    options = beam.options.pipeline_options.PipelineOptions(list(flags))
    # By default, the direct runner would download a binary to execute the pipeline.
    is_direct = options.get_all_options()["runner"].lower() in ("direct", "directrunner")
    entries_path = os.path.join(directory, "shards.jsonl")
    with beam.Pipeline("FnApiRunner" if is_direct else None, options) as pipeline:
        _ = (
            pipeline
            | beam.Create(list(enumerate(source.partition())))
            | beam.FlatMap(lambda partition: _read_shard_inputs(*partition))
            | beam.Reshuffle()
            | beam.Map(lambda item: json.dumps(dataclasses.asdict(write_shard(item))))
            | beam.io.WriteToText(entries_path, shard_name_template="")
        )
    with gfile.GFile(entries_path) as file:
        entries = [ShardEntry(**json.loads(line)) for line in file]
    gfile.remove(entries_path)
    return entries
