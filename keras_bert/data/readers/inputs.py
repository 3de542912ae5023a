"""Streams the unlabeled texts of a file in any format: model inputs and documents."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from keras_bert.data import column_names, field_support, ids
from keras_bert.data.config import DEFAULT_CONFIG, DataConfig, FileFormat
from keras_bert.data.examples import Document, TextExample
from keras_bert.data.formats import conll
from keras_bert.data.formats.detection import PAIR_SEPARATOR
from keras_bert.data.formats.rows import Row
from keras_bert.data.invalid_rows import InvalidRowError
from keras_bert.data.source import DataSource, open_source
from keras_bert.data.table import Table
from keras_bert.utils.paths import StrPath


def read_inputs(
    path: StrPath,
    config: DataConfig = DEFAULT_CONFIG,
    split_pairs: bool = True,
    reads_ids: bool = True,
) -> Iterator[TextExample]:
    """Yields one example for each row, sentence or line of a file. Labels are ignored.

    Args:
        path: The file, or "-" for standard input.
        config: The user's description of the file.
        split_pairs: Whether a line "A ||| B" of plain text is a pair.
        reads_ids: Whether the caller uses the ids. Otherwise, an id column is logged as unused.
    """
    with open_source(path, config, config.get_default_format()) as source:
        field_support.check_formats(config, [source.format])
        source.reads_ids = reads_ids
        yield from source.invalid_rows.stream_and_report(read_text_inputs(source, split_pairs))


def read_text_inputs(source: DataSource, split_pairs: bool) -> Iterator[TextExample]:
    """Implements `read_inputs` for `source`, without reporting its invalid rows."""
    if source.format == FileFormat.TEXT:
        return read_plain_texts(source, split_pairs)
    if source.format == FileFormat.CONLL:
        sentences = conll.parse_conll(source, with_tags=False)
        return (_join_words(source, s.line, s.words, None, s.has_characters) for s in sentences)
    return read_table_inputs(source, Table(source))


def read_table_inputs(source: DataSource, table: Table) -> Iterator[TextExample]:
    """Implements `read_text_inputs` for the `table` of `source`."""
    return table.convert_rows(*_create_row_converter(source, table))


def read_documents(
    path: StrPath,
    config: DataConfig = DEFAULT_CONFIG,
    logged_columns: set[tuple[str, ...]] | None = None,
) -> Iterator[Document]:
    """Yields each row or sentence of a file as a document, or a plain text file as a whole.

    Args:
        path: The file.
        config: The user's description of the file.
        logged_columns: A set that the files of a corpus share, to log equal unused columns once.
    """
    with open_source(path, config) as source:
        if logged_columns is not None:
            source.logged_columns = logged_columns
        if source.format == FileFormat.TEXT:
            text = "".join(text for _, text in source.lines)
            yield Document(None, text, is_row=False, path=source.path, line=1)
        else:
            yield from read_row_documents(source)


def read_row_documents(source: DataSource) -> Iterator[Document]:
    """Yields the documents of `source`, which is not plain text."""
    documents: Iterator[Document]
    if source.format == FileFormat.CONLL:
        examples = read_text_inputs(source, split_pairs=False)
        documents = (Document(None, e.text, path=e.path, line=e.line) for e in examples)
    else:
        documents = _read_table_documents(source)
    return source.invalid_rows.stream_and_report(documents)


def split_pair(line: str) -> tuple[str, str | None]:
    """Splits the `line` "A ||| B" at the last separator, as `extract_features.py` does."""
    first, separator, second = line.rpartition(PAIR_SEPARATOR)
    return (first, second) if separator else (line, None)


def read_plain_texts(source: DataSource, split_pairs: bool) -> Iterator[TextExample]:
    """Yields an example for each line of `source`, blank lines included."""
    for line, text in source.lines:
        text = text.removesuffix("\n")
        first, second = split_pair(text) if split_pairs else (text, None)
        yield TextExample(first, second, path=source.path, line=line)


def get_pair_text(table: Table, row: Row, indices: Sequence[int]) -> str | None:
    """Returns the second text of `row`. A JSON object may omit "text_pair" to be a single text."""
    if not indices:
        return None
    if indices[0] not in row.cells and list(indices) == [table.columns.find_column("textpair")]:
        return None
    return table.get_joined_text(row, indices)


def _join_words(
    source: DataSource,
    line: int,
    words: Sequence[str],
    row_id: Any = None,
    has_characters: bool = False,
) -> TextExample:
    if has_characters or conll.are_characters([words]):
        return TextExample("".join(words), id=row_id, path=source.path, line=line)
    starts = tuple(itertools.accumulate((len(word) + 1 for word in words[:-1]), initial=0))
    return TextExample(" ".join(words), id=row_id, word_starts=starts, path=source.path, line=line)


def _create_row_converter(
    source: DataSource, table: Table
) -> tuple[list[int | None], Callable[[Row], TextExample]]:
    """Returns the text and id columns of `table`, and a function that reads them from a row."""
    word_indices = table.columns.find_columns(column_names.WORD_NAMES)[:1]
    has_text = table.columns.find_columns(column_names.TEXT_NAMES)
    pair_indices: list[int]
    if word_indices and not has_text and not source.config.text_column:
        text_indices = table.columns.record_selection("text_column", word_indices)
        pair_indices = []
    else:
        text_indices, pair_indices = table.columns.select_text_columns()
    id_index = table.select_id_column()

    def convert_row(row: Row) -> TextExample:
        row_id = table.get_id(row, id_index)
        has_list = len(text_indices) == 1 and isinstance(row.cells.get(text_indices[0]), list)
        if text_indices == word_indices or (has_list and not pair_indices):
            return _join_words(source, row.line, table.get_text_list(row, text_indices[0]), row_id)
        text = table.get_joined_text(row, text_indices)
        pair = get_pair_text(table, row, pair_indices)
        return TextExample(text, pair, id=row_id, path=source.path, line=row.line)

    return [*text_indices, *pair_indices, id_index], convert_row


def _read_table_documents(source: DataSource) -> Iterator[Document]:
    table = Table(source)
    indices, convert_to_example = _create_row_converter(source, table)
    title_index = table.columns.find_column("title")

    def convert_row(row: Row) -> Document:
        example = convert_to_example(row)
        document_id = ids.convert_id_to_text(example.id)
        if source.config.id_column is not None and not document_id:
            raise InvalidRowError("the id is empty")
        text = example.text if example.pair is None else f"{example.text}\n{example.pair}"
        title = ""
        if title_index is not None and title_index in row.cells and title_index not in indices[:-1]:
            title = table.get_text(row, title_index)
        return Document(document_id or None, text, title, path=source.path, line=row.line)

    return table.convert_rows([*indices, title_index], convert_row)
