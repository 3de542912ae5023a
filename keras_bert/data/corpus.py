"""Streams raw text for pretraining as documents: plain text, WikiText, WikiExtractor, tables."""

from __future__ import annotations

import html
import itertools
import re
from collections.abc import Iterable, Iterator

import sentencex

from keras_bert.data.config import DEFAULT_CONFIG, DataConfig, FileFormat
from keras_bert.data.readers import inputs
from keras_bert.data.source import DataSource, open_source

Document = list[str]  # The non-blank lines of a document: sentences or paragraphs.

# Longer documents are split, which bounds the memory for a corpus without blank lines.
MAX_DOCUMENT_LENGTH = 64_000
# Longer lines are split too, because the sentence splitter matches quotes across any distance.
_MAX_PARAGRAPH_LENGTH = 8_000
_PARAGRAPH = re.compile(
    # The rest of the line if it fits, else up to the last sentence end, else the last space.
    r"(?s).{1,N}$|.{1,N}[.!?](?=\s)|.{1,N}[。！？\s]|.{N}".replace("N", str(_MAX_PARAGRAPH_LENGTH))
)
_WIKITEXT_TITLE = re.compile(r" = [^=].* = $")
_WIKIEXTRACTOR_START = re.compile(r"<doc id=.*>$")
# The line generators below yield this between documents.
_DOCUMENT_BREAK = None


def read_documents(
    path: str,
    config: DataConfig = DEFAULT_CONFIG,
    logged_columns: set[tuple[str, ...]] | None = None,
) -> Iterator[Document]:
    """Yields the documents of a file. In plain text, blank lines separate them.

    Args:
        path: The file. Each row of a table is one document.
        config: The user's description of the file.
        logged_columns: A set that the files of a corpus share, to log equal unused columns once.
    """
    with open_source(path, config) as source:
        source.reads_ids = False
        if logged_columns is not None:
            source.logged_columns = logged_columns
        yield from _group_documents(_read_lines(source))


def split_document(text: str) -> Iterator[Document]:
    """Yields `text` as one document, or as several if it exceeds `MAX_DOCUMENT_LENGTH`."""
    return _group_documents(text.splitlines())


def split_sentences(document: Document, language: str = "en") -> list[str]:
    """Splits a document into sentences. `language`, such as "de", selects the abbreviations."""
    return [sentence for line in document for sentence in sentencex.segment(language, line)]


def batch_documents(documents: Iterable[Document], length: int) -> Iterator[list[Document]]:
    """Groups consecutive documents into batches of about `length` characters."""
    batch, character_count = [], 0
    for document in documents:
        batch.append(document)
        character_count += sum(map(len, document))
        if character_count >= length:
            yield batch
            batch, character_count = [], 0
    if batch:
        yield batch


def _read_lines(source: DataSource) -> Iterator[str | None]:
    if source.format not in (FileFormat.PARQUET, FileFormat.XLSX):
        lines = itertools.dropwhile(lambda line: not line[1].strip(), source.lines)
        if (first_line := next(lines, None)) is None:
            return iter(())  # An empty shard is not an error in a corpus.
        source.lines = itertools.chain([first_line], lines)
    if source.format != FileFormat.TEXT:
        return _read_rows(source)
    assert first_line
    texts = (text for _, text in source.lines)
    if _WIKIEXTRACTOR_START.match(first_line[1]):
        return _read_wikiextractor(texts)
    if _WIKITEXT_TITLE.match(first_line[1]):
        return _read_wikitext(texts)
    return (text if text.strip() else _DOCUMENT_BREAK for text in texts)


def _read_rows(source: DataSource) -> Iterator[str | None]:
    for document in inputs.read_row_documents(source):
        if document.text.strip():
            yield from (document.title, *document.text.split("\n"), _DOCUMENT_BREAK)


def _read_wikiextractor(lines: Iterable[str]) -> Iterator[str | None]:
    text_lines = (line for line in lines if line.strip() and not _WIKIEXTRACTOR_START.match(line))
    for is_end, page in itertools.groupby(text_lines, key=lambda line: line.strip() == "</doc>"):
        first_lines = list(itertools.islice(page, 2))
        if not is_end and len(first_lines) == 2:  # A page with only its title is a redirect.
            yield from map(html.unescape, itertools.chain(first_lines, page))  # noqa: B031
            yield _DOCUMENT_BREAK


def _read_wikitext(lines: Iterable[str]) -> Iterator[str | None]:
    # Blank lines surround every section heading, so only a title starts a new article.
    for line in lines:
        if _WIKITEXT_TITLE.match(line):
            yield _DOCUMENT_BREAK
        yield line


def _group_documents(lines: Iterable[str | None]) -> Iterator[Document]:
    document: Document = []
    length = 0
    for line in itertools.chain(lines, [_DOCUMENT_BREAK]):
        for paragraph in [_DOCUMENT_BREAK] if line is _DOCUMENT_BREAK else _split_paragraphs(line):
            if document and (
                paragraph is _DOCUMENT_BREAK or length + len(paragraph) > MAX_DOCUMENT_LENGTH
            ):
                yield document
                document, length = [], 0
            if paragraph:
                document.append(paragraph)
                length += len(paragraph)


def _split_paragraphs(line: str) -> Iterable[str]:
    if len(line) <= _MAX_PARAGRAPH_LENGTH:
        return [line.strip()]
    return (match[0].strip() for match in _PARAGRAPH.finditer(line))
