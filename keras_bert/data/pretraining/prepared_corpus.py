"""The stored format of a prepared corpus, which `keras-bert prepare` writes.

    manifest.json          the format version, the vocabulary's digest, and the list of shards
    vocab.txt              for WordPiece, so that `pretrain` needs no other flag
    shard-*.safetensors    token ids, and the start of each sentence and document

No pairs or masks are stored, so one corpus serves every row length and objective.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from keras_bert.checkpoints import tokenizer_files
from keras_bert.tokenizers.base import BaseTokenizer
from keras_bert.tokenizers.wordpiece import Tokenizer
from keras_bert.utils import files
from keras_bert.utils.errors import InputError
from keras_bert.utils.format_versions import FORMAT_VERSIONS, check_format_version
from keras_bert.utils.paths import gfile

MANIFEST_FILE = "manifest.json"


class Shard(NamedTuple):
    """Tokenized documents. Both arrays of starts are token offsets, and end with `len(ids)`."""

    ids: np.ndarray
    sentence_starts: np.ndarray
    document_starts: np.ndarray

    def serialize(self) -> bytes:
        """Returns the content of the shard's file."""
        first_sentences = self.sentence_starts.searchsorted(self.document_starts)
        return safetensors.numpy.save(
            {
                "ids": self.ids.astype(np.uint16 if self.ids.max(initial=0) < 2**16 else np.uint32),
                "sentence_starts": self.sentence_starts.astype(np.uint32),
                "first_sentences": first_sentences.astype(np.uint32),
            }
        )

    def compute_digest(self) -> str:
        """Returns the SHA-256 digest of the shard's file."""
        return hashlib.sha256(self.serialize()).hexdigest()


@dataclasses.dataclass(frozen=True, order=True)
class ShardEntry:
    """A shard's file name, counts and digest. The field names are stored in the manifest."""

    name: str
    documents: int
    sentences: int
    tokens: int
    sha256: str


def write_shard(path: str, shard: Shard) -> ShardEntry:
    """Writes `shard` to `path`, and returns its entry for the manifest."""
    with files.write_file_atomically(path, "wb") as file:
        file.write(shard.serialize())
    counts = len(shard.document_starts) - 1, len(shard.sentence_starts) - 1, len(shard.ids)
    return ShardEntry(os.path.basename(path), *counts, shard.compute_digest())


def write_manifest(
    directory: str,
    entries: Iterable[ShardEntry],
    tokenizer: BaseTokenizer,
    max_seq_length: int | None,
) -> dict[str, int]:
    """Completes a directory of shards.

    Args:
        directory: The directory that contains the shards.
        entries: The results of `write_shard`, in any order.
        tokenizer: The tokenizer of the shards.
        max_seq_length: The default row length for `pretrain`, or None.

    Returns:
        The numbers of `documents`, `sentences`, `tokens` and `shards`.
    """
    entries = sorted(entries)
    totals = {
        name: sum(getattr(entry, name) for entry in entries)
        for name in ("documents", "sentences", "tokens")
    }
    if not totals["tokens"]:
        raise InputError("The corpus contains no text.")
    if isinstance(tokenizer, Tokenizer):
        path = os.path.join(directory, tokenizer_files.VOCABULARY_FILE)
        with files.write_file_atomically(path, "wb") as file:
            file.write(tokenizer_files.serialize_vocabulary(tokenizer.vocabulary))
    manifest = {
        "format_version": FORMAT_VERSIONS["prepared_corpus"],
        "vocabulary_sha256": compute_list_digest(tokenizer.vocabulary),
        "do_lower_case": tokenizer.lower_case,
        "max_seq_length": max_seq_length,
        **totals,
        "shards": [dataclasses.asdict(entry) for entry in entries],
    }
    with files.write_file_atomically(os.path.join(directory, MANIFEST_FILE)) as file:
        file.write(json.dumps(manifest, indent=2) + "\n")
    return totals | {"shards": len(entries)}


def is_prepared_corpus(path: str) -> bool:
    """Returns whether `path` is a directory with a manifest."""
    return gfile.isdir(path) and gfile.exists(os.path.join(path, MANIFEST_FILE))


def read_manifest(directory: str) -> dict[str, Any]:
    """Returns the manifest in `directory`, after checking its format version."""
    path = os.path.join(directory, MANIFEST_FILE)
    try:
        with gfile.GFile(path, "rb") as file:
            manifest = json.loads(file.read())
        version = manifest["format_version"]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged, or not written by `keras-bert prepare`.") from None
    check_format_version("prepared_corpus", version, directory)
    return manifest


def read_shards(directory: str, tokenizer: BaseTokenizer) -> Iterator[Shard]:
    """Yields the shards of a prepared corpus in order.

    Raises:
        InputError: If the corpus was not prepared with `tokenizer`, or a shard is damaged.
    """
    manifest = read_manifest(directory)
    expected = compute_list_digest(tokenizer.vocabulary), tokenizer.lower_case
    if (manifest["vocabulary_sha256"], manifest["do_lower_case"]) != expected:
        raise InputError(
            f"{directory} was prepared with another vocabulary or casing than this model's: "
            "run `keras-bert prepare` again with its `vocab_file` or `model`."
        )
    for entry in manifest["shards"]:
        path = os.path.join(directory, entry["name"])
        with gfile.GFile(path, "rb") as file:
            content = file.read()
        if hashlib.sha256(content).hexdigest() != entry["sha256"]:
            raise InputError(f"{path} is damaged: its SHA-256 digest differs from the manifest's.")
        arrays = safetensors.numpy.load(content)
        sentence_starts = arrays["sentence_starts"].astype(np.int64)
        yield Shard(arrays["ids"], sentence_starts, sentence_starts[arrays["first_sentences"]])


def compute_list_digest(strings: list[str]) -> str:
    """Returns the SHA-256 digest of `strings`."""
    return hashlib.sha256(json.dumps(strings).encode()).hexdigest()
