"""A tokenized corpus as three flat arrays, for random access."""

import tempfile
from collections.abc import Iterable
from typing import IO

import numpy as np

from keras_bert.data.pretraining.prepared_corpus import Shard, compute_list_digest
from keras_bert.utils.errors import InputError


class TokenizedCorpus:
    """Concatenates shards into memory-mapped temporary files, one shard in memory at a time.

    The files have no names, so the operating system removes them even after SIGKILL.

    Args:
        shards: The shards, in order.
        vocabulary_size: Determines the dtype of `ids`.
        max_sentence_length: Longer sentences are split. Otherwise no row would reach their ends.

    Attributes:
        ids: All token ids.
        sentence_starts: The int64 token offset of each sentence, followed by `len(ids)`.
        document_starts: The same for documents.
        document_count: The number of documents.
        fingerprint: A digest of the shards.
    """

    def __init__(
        self, shards: Iterable[Shard], vocabulary_size: int, max_sentence_length: int
    ) -> None:
        id_dtype = np.uint16 if vocabulary_size <= 2**16 else np.uint32
        digests, token_count = [], 0
        with (
            tempfile.TemporaryFile() as id_file,
            tempfile.TemporaryFile() as sentence_file,
            tempfile.TemporaryFile() as document_file,
        ):
            for file in (sentence_file, document_file):
                file.write(np.zeros(1, np.int64).data)
            for shard in shards:
                sentence_starts = _split_long_sentences(shard.sentence_starts, max_sentence_length)
                id_file.write(shard.ids.astype(id_dtype).data)
                sentence_file.write((sentence_starts[1:] + token_count).data)
                document_file.write((shard.document_starts[1:] + token_count).data)
                digests.append(shard.compute_digest())
                token_count += len(shard.ids)
            if not token_count:
                raise InputError("The corpus contains no text.")
            self.ids = _map_file(id_file, id_dtype)
            self.sentence_starts = _map_file(sentence_file, np.int64)
            self.document_starts = _map_file(document_file, np.int64)
        self.document_count = len(self.document_starts) - 1
        self.fingerprint = compute_list_digest(digests)


def _map_file(file: IO[bytes], dtype: type) -> np.ndarray:
    file.flush()
    return np.asarray(np.memmap(file, dtype, "r"))


def _split_long_sentences(starts: np.ndarray, max_length: int) -> np.ndarray:
    long_sentences = np.flatnonzero(np.diff(starts) > max_length)
    splits = [np.arange(starts[i], starts[i + 1], max_length // 2) for i in long_sentences]
    return np.union1d(starts, np.concatenate(splits)) if splits else starts
