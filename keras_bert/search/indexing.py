"""Creates an index and adds documents to it."""

import collections
import contextlib
import dataclasses
import itertools
import os
import re
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_bert import tasks
from keras_bert.inference import embedding_options
from keras_bert.inference.model_metadata import encode_utf8
from keras_bert.inference.prediction import LocalModel
from keras_bert.search import bm25, vector_index
from keras_bert.search import manifest as layout
from keras_bert.search.config import IndexConfig
from keras_bert.search.document_store import DocumentStore
from keras_bert.search.documents import Document
from keras_bert.search.manifest import Manifest
from keras_bert.search.passages import split_documents
from keras_bert.utils import config_fields, files, paths
from keras_bert.utils.batching import batch_by_size
from keras_bert.utils.errors import InputError, get_first_line
from keras_bert.utils.progress import track_progress

_MAX_BATCH_DOCUMENTS, _MAX_BATCH_CHARACTERS = 256, 100_000
# What Python, SQLite and `gfile` raise for a full disk, a quota, or a limit on the file size.
_WRITE_ERRORS = (
    OSError,
    sqlite3.OperationalError,
    tf.errors.ResourceExhaustedError,
    tf.errors.OutOfRangeError,
)


def add_documents(
    index_dir: paths.StrPath,
    documents: Iterable[Document],
    model: LocalModel | str,
    model_name: str = "",
    model_options: dict[str, Any] | None = None,
    **settings: str,
) -> dict[str, int]:
    """Creates an index, or adds to an existing one. On any error, the index stays as it was.

    Args:
        index_dir: A local directory that is absent, empty or an index.
        documents: The documents. One replaces a stored document with the same explicit id or the
            same source. Unchanged documents are not embedded again.
        model: An embedder, or its name.
        model_name: The name that loads `model` again, if `model` is not a name.
        model_options: The flags with which `keras-bert search` loads `model_name`.
        **settings: The fields of `IndexConfig`. They cannot change once the index exists.

    Returns:
        How many documents were `added` and `replaced`, and the totals of `documents` and
        `passages`.
    """
    [config] = config_fields.build_configs(settings, IndexConfig)
    if paths.is_remote(index_dir):
        raise InputError(f"`index_dir` must be a local directory; received {index_dir}.")
    with files.lock_directory(index_dir):
        if isinstance(model, str):
            model_name, model = model, tasks.load(model, "embed")
        manifest = _open_manifest(Path(index_dir), model, model_name, config)
        manifest.check_model_options(model, model_options or {})
        if not manifest.generation:
            manifest.model_options = model_options or {}
        previous_directory = manifest.get_generation_directory(index_dir)
        _remove_generations(Path(index_dir), keep=previous_directory)
        manifest.generation += 1
        directory = manifest.get_generation_directory(index_dir)
        try:
            with files.temporary_directory(directory) as staging_directory:
                if manifest.generation > 1:
                    shutil.copy(previous_directory / layout.DATABASE_FILE, staging_directory)
                counts = _write_generation(Path(staging_directory), documents, model, manifest)
                files.move_directory(staging_directory, str(directory), layout.VECTOR_FILE)
            manifest.write(index_dir)
        except _WRITE_ERRORS as error:
            if not layout.index_exists(index_dir) or Manifest.read(index_dir) != manifest:
                shutil.rmtree(directory, ignore_errors=True)
            raise InputError(
                f"Can't update {index_dir}: {get_first_line(error)}. The index is unchanged."
            ) from error
        _remove_generations(Path(index_dir), keep=directory)
    return counts


def _open_manifest(
    index_dir: Path, model: LocalModel, model_name: str, config: IndexConfig
) -> Manifest:
    """Returns a new manifest, or the stored one if it agrees with `model` and `config`."""
    settings = {k: v for k, v in dataclasses.asdict(config).items() if v is not None}
    if layout.index_exists(index_dir):
        manifest = Manifest.read(index_dir)
        manifest.check_model(model)
        for name, value in settings.items():
            stored = getattr(manifest, name)
            if stored is None:
                stored = manifest.get_prefix(
                    model, "query" if name == "query_prefix" else "document"
                )
            if value != stored:
                raise InputError(f"{index_dir} was built with `{name}={stored!r}`, not {value!r}.")
        return manifest
    if any(not (path.name.startswith(".") or _is_generation(path)) for path in index_dir.iterdir()):
        raise InputError(f"{index_dir} holds other files and no index: choose another `index_dir`.")
    model_name = os.path.abspath(model_name) if os.path.exists(model_name) else model_name
    probes = layout.compute_probe_vectors(model).tolist()
    settings["similarity"] = embedding_options.get_similarity_fn_name(model.metadata.settings)
    manifest = Manifest(model_name, model.metadata.precision, probes, **settings)
    manifest.prompts = {role: manifest.get_prefix(model, role) for role in embedding_options.ROLES}
    return manifest


def _is_generation(path: Path) -> bool:
    is_numbered = re.fullmatch(rf"{layout.GENERATION_PREFIX}\d+", path.name)
    return bool(is_numbered) and (path / layout.DATABASE_FILE).exists()


def _remove_generations(index_dir: Path, keep: Path) -> None:
    """Removes all generations but `keep`: those superseded, and those never committed."""
    for path in index_dir.iterdir():
        if _is_generation(path) and path != keep:
            shutil.rmtree(path)


def _write_generation(
    directory: Path, documents: Iterable[Document], model: LocalModel, manifest: Manifest
) -> dict[str, int]:
    analyzer = bm25.TextAnalyzer(manifest.language)
    counts = collections.Counter(added=0, replaced=0)
    with contextlib.closing(DocumentStore(directory / layout.DATABASE_FILE, True)) as store:
        changed = _store_documents(store, track_progress(documents, unit="documents"), counts)
        # A long document is alone, as a batch is padded to its longest text.
        limits = _MAX_BATCH_CHARACTERS, _MAX_BATCH_DOCUMENTS
        for batch in batch_by_size(changed, lambda item: len(item[1].text), *limits):
            _store_passages(store, dict(batch), model, manifest)
        totals = store.count_rows()
        if not totals["documents"]:
            raise InputError("There are no documents to index.")
        bm25.write_index(directory / layout.BM25_DIRECTORY, store.read_texts(), analyzer)
        dimension = len(manifest.probes[0])
        index = vector_index.build_index(
            store.read_vector_batches, totals["passages"], dimension, manifest.similarity
        )
    vector_index.write_index(index, directory / layout.VECTOR_FILE)
    return {**counts, **totals}


def _store_documents(
    store: DocumentStore, documents: Iterable[Document], counts: collections.Counter[str]
) -> Iterator[tuple[int, Document]]:
    """Stores and yields each new or changed document with its index, and updates `counts`."""
    written_ids, explicit_ids = set(), set()
    for original in documents:
        # SQLite rejects lone surrogates, which JSON escapes and file names can hold.
        names = ("id", "text", "title", "source_path", "row_key")
        document = Document(*(encode_utf8(getattr(original, name)).decode() for name in names))
        if not document.source_path:
            if document.id in explicit_ids or document.id in written_ids:
                raise InputError(f"{original.location}: the id {document.id!r} occurs twice")
            explicit_ids.add(document.id)
        document = dataclasses.replace(document, id=store.assign_id(document))
        content = store.find_content(document.id)
        if content != (document.title, document.text):
            counts["replaced" if content else "added"] += 1
            written_ids.add(document.id)
            yield store.write_document(document), document


def _store_passages(
    store: DocumentStore, batch: dict[int, Document], model: LocalModel, manifest: Manifest
) -> None:
    prefix = manifest.get_prefix(model, "document")
    passage_lists = list(split_documents(model, list(batch.values()), prefix))
    texts = [passage.text for passages in passage_lists for passage in passages]
    vectors = iter(manifest.embed_texts(model, texts, "document"))
    for index, passages in zip(batch, passage_lists, strict=True):
        store.write_passages(index, passages, itertools.islice(vectors, len(passages)))
