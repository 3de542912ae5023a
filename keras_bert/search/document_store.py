"""The SQLite database of an index: its documents, their passages and the passages' vectors."""

import itertools
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from keras_bert.search.documents import Document, join_title
from keras_bert.search.passages import Passage
from keras_bert.utils.paths import gfile

# `number` counts from 1 without gaps, so a document's index is `number - 1`. Format version 1 had
# no `sources`.
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS documents
        (number INTEGER PRIMARY KEY, id TEXT UNIQUE, title TEXT, text TEXT);
    CREATE TABLE IF NOT EXISTS passages (document INTEGER, start INTEGER, end INTEGER, vector BLOB);
    CREATE INDEX IF NOT EXISTS passages_of_document ON passages (document);
    CREATE TABLE IF NOT EXISTS sources
        (id TEXT PRIMARY KEY, path TEXT, row_key TEXT, UNIQUE (path, row_key));
"""
_VECTOR_BATCH_SIZE = 20_000


class DocumentStore:
    """Reads or writes the database at `path`.

    Args:
        path: The database file.
        writable: Whether to create or modify it. A read-only store may be shared by threads.
    """

    def __init__(self, path: Path, writable: bool = False) -> None:
        uri = path.absolute().as_uri() + ("" if writable else "?immutable=1")
        self._connection = sqlite3.connect(uri, uri=True, check_same_thread=False)
        self._execute = self._connection.execute
        if writable:
            self._connection.executescript(_SCHEMA)

    def close(self) -> None:
        """Commits any changes and closes the database."""
        self._connection.commit()
        self._connection.close()

    def count_rows(self) -> dict[str, int]:
        """Returns the numbers of `documents` and `passages`."""
        tables = ("documents", "passages")
        return {
            name: self._execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in tables
        }

    def find_content(self, document_id: str) -> tuple[str, str] | None:
        """Returns the title and text that are stored under `document_id`, if any."""
        query = "SELECT title, text FROM documents WHERE id = ?"
        return self._execute(query, (document_id,)).fetchone()

    def assign_id(self, document: Document) -> str:
        """Returns the id to store `document` under, such that no other source loses its document.

        A proposed id that belongs to another document gets the suffix `#2`, `#3` and so on.
        """
        if not document.source_path:
            self._execute("DELETE FROM sources WHERE id = ?", (document.id,))
            return document.id
        source = document.source_path, document.row_key
        query = "SELECT id FROM sources WHERE path = ? AND row_key = ?"
        if row := self._execute(query, source).fetchone():
            return row[0]
        suffixed_ids = (f"{document.id}#{number}" for number in itertools.count(2))
        candidates = itertools.chain([document.id], suffixed_ids)
        document_id = next(item for item in candidates if self._is_id_available(item, document))
        self._execute("INSERT OR REPLACE INTO sources VALUES (?, ?, ?)", (document_id, *source))
        return document_id

    def _is_id_available(self, document_id: str, document: Document) -> bool:
        """Returns whether the id is unused, or holds `document` from a file that has moved."""
        content = self.find_content(document_id)
        if content != (document.title, document.text):
            return content is None
        row = self._execute("SELECT path FROM sources WHERE id = ?", (document_id,)).fetchone()
        return row is None or not gfile.exists(row[0])

    def write_document(self, document: Document) -> int:
        """Stores `document` without passages, instead of one with its id. Returns its index."""
        [(number,)] = self._execute(
            "INSERT INTO documents (id, title, text) VALUES (?, ?, ?) ON CONFLICT (id) "
            "DO UPDATE SET title = excluded.title, text = excluded.text RETURNING number",
            (document.id, document.title, document.text),
        )
        self._execute("DELETE FROM passages WHERE document = ?", (number,))
        return number - 1

    def write_passages(
        self, document_index: int, passages: Iterable[Passage], vectors: Iterable[np.ndarray]
    ) -> None:
        rows = (
            (document_index + 1, passage.start, passage.end, vector.tobytes())
            for passage, vector in zip(passages, vectors, strict=True)
        )
        self._connection.executemany("INSERT INTO passages VALUES (?, ?, ?, ?)", rows)

    def read_document(self, document_index: int) -> Document:
        query = "SELECT id, text, title FROM documents WHERE number = ?"
        return Document(*self._execute(query, (document_index + 1,)).fetchone())

    def read_passages(self, document_index: int) -> tuple[list[tuple[int, int]], np.ndarray]:
        """Returns the character spans and the vectors of the passages of `document_index`."""
        query = "SELECT start, end, vector FROM passages WHERE document = ?"
        rows = self._execute(query, (document_index + 1,)).fetchall()
        return [row[:2] for row in rows], _stack_vectors(rows)

    def read_texts(self) -> Iterator[str]:
        """Yields each document's title and text as one string, in the order of their indices."""
        rows = self._execute("SELECT title, text FROM documents ORDER BY number")
        return itertools.starmap(join_title, rows)

    def read_vector_batches(self) -> Iterator[np.ndarray]:
        """Yields all passage vectors, in the order of `read_document_indices`."""
        cursor = self._execute("SELECT vector FROM passages ORDER BY document, rowid")
        while rows := cursor.fetchmany(_VECTOR_BATCH_SIZE):
            yield _stack_vectors(rows)

    def read_document_indices(self) -> np.ndarray:
        """Returns the index of each passage's document."""
        rows = self._execute("SELECT document - 1 FROM passages ORDER BY document")
        return np.fromiter((row[0] for row in rows), np.int64)


def _stack_vectors(rows: list[tuple]) -> np.ndarray:
    """Returns the blobs in the last column of `rows` as a float32 matrix."""
    return np.frombuffer(b"".join(row[-1] for row in rows), np.float32).reshape(len(rows), -1)
