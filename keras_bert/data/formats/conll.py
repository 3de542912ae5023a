"""Parses CoNLL and CoNLL-U: one word on each line, and a blank line after each sentence."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from keras_bert.data import tags
from keras_bert.data.column_names import normalize_name
from keras_bert.data.column_selection import ColumnSelector
from keras_bert.data.formats import conll_syntax
from keras_bert.data.invalid_rows import InvalidRowError
from keras_bert.data.source import DataSource
from keras_bert.data.streams import Line, format_location
from keras_bert.utils.errors import InputError

_SAMPLE_LINES = 200
_METADATA_COMMENT = re.compile(r"#\s+[\w. ]+ = ")
_WORD_NAMES = (("form", "word", "token", "words", "tokens"),)
_TAG_NAMES = (("upos",), ("tag", "tags", "label", "labels", "ner", "nertag", "nertags"))


class WordSequence(NamedTuple):
    """The words of a sentence, with each word's tag and line; `line` is where it starts."""

    line: int
    words: Sequence[str]
    tags: Sequence[str]
    word_lines: Sequence[int]


class _Block(NamedTuple):
    line: int
    rows: list[tuple[int, list[str]]]


def parse_conll(source: DataSource, with_tags: bool = True) -> Iterator[WordSequence]:
    """Yields the sentences of a CoNLL file.

    Args:
        source: The file. By default, the words are in the first column and the tags in the last;
            in CoNLL-U, they are in FORM and UPOS.
        with_tags: Whether to read the tags. Otherwise, they are empty and need not be in the file.
    """
    sample = list(itertools.islice(source.lines, _SAMPLE_LINES))
    rows = conll_syntax.split_token_lines(text for _, text in sample)
    column_count = conll_syntax.count_columns(rows)
    is_conllu = bool(rows) and conll_syntax.is_conllu_row(rows[0])
    names: Sequence[str] = conll_syntax.CONLLU_NAMES if is_conllu else [""] * column_count
    if rows and not is_conllu and _is_header(rows[0]):
        names = rows[0]
    columns = ColumnSelector(source, names)
    word_index = columns.select_column("text_column", _WORD_NAMES)
    tag_index = columns.select_column("label_column", _TAG_NAMES) if with_tags else None
    if word_index is None and column_count > 2 and _is_numbered(rows):
        raise InputError(
            f"{format_location(source.path, 1)}: the first column numbers the words; "
            "pass `text_column` and `label_column` by position from 0."
        )
    word_index = word_index or 0
    min_field_count = 1 + max(word_index, tag_index or 0, with_tags)

    def convert_block(block: _Block) -> WordSequence:
        for line, fields in block.rows:
            if len(fields) < min_field_count or not fields[word_index]:
                raise InvalidRowError(
                    "expected a word and its tag, separated by a tab or a space; "
                    f"received {' '.join(fields)[:60]!r}",
                    line,
                )
        lines, field_lists = zip(*block.rows, strict=True)
        words = [fields[word_index] for fields in field_lists]
        index = -1 if tag_index is None else tag_index
        word_tags = [fields[index] for fields in field_lists] if with_tags else []
        return WordSequence(block.line, words, word_tags, lines)

    blocks = _split_blocks(itertools.chain(sample, source.lines), names, is_conllu)
    return source.invalid_rows.convert_rows(blocks, convert_block)


def _split_blocks(lines: Iterator[Line], names: Sequence[str], is_conllu: bool) -> Iterator[_Block]:
    for is_blank, block_lines in itertools.groupby(lines, key=lambda line: not line[1].strip()):
        rows: list[tuple[int, list[str]]] = []
        for line, text in () if is_blank else block_lines:
            fields = conll_syntax.split_fields(text)
            if is_conllu:
                # A multiword token ("3-4") and an empty node ("8.1") are not words.
                is_skipped = text.startswith("#") or bool(re.fullmatch(r"\d+[-.]\d+", fields[0]))
            else:
                is_skipped = fields[0] == conll_syntax.DOCUMENT_START or fields == names
                is_skipped |= _is_comment(text, fields, len(names), is_first_line=not rows)
            if not is_skipped:
                rows.append((line, fields))
        if rows:
            yield _Block(rows[0][0], rows)


def _is_comment(text: str, fields: list[str], column_count: int, is_first_line: bool) -> bool:
    """Distinguishes a comment from a word that starts with "#"."""
    if not text.startswith("#") or any(map(tags.is_entity_tag, fields[1:])):
        return False
    if _METADATA_COMMENT.match(text):
        return True
    if "\t" in text:
        return False
    return len(fields) != column_count or (is_first_line and fields[0] == "#")


def _is_header(fields: Sequence[str]) -> bool:
    keys = set(map(normalize_name, fields))
    return bool(keys & set(_WORD_NAMES[0]) and keys & set(_TAG_NAMES[1]))


def _is_numbered(rows: Sequence[Sequence[str]]) -> bool:
    return len(rows) > 4 and all(row[0].isdecimal() for row in rows)
