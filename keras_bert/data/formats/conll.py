"""Parses CoNLL and CoNLL-U: one word on each line, and a blank line after each sentence."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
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
_SENTENCE_NAMES = (("sentenceid", "sentid", "sentenceidx", "sentenceindex"), ("sentence",))


class WordSequence(NamedTuple):
    """The words of a sentence, with each word's tag and line; `line` is where it starts.

    With `has_characters`, the words are the characters of the text, including its spaces.
    """

    line: int
    words: Sequence[str]
    tags: Sequence[str]
    word_lines: Sequence[int]
    has_characters: bool = False


class WordRow(NamedTuple):
    """A row of a table of words. An empty `sentence_id` continues the previous sentence."""

    line: int
    sentence_id: str
    word: str
    tag: str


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
    key_indices = select_sentence_columns(columns, [word_index, tag_index]) if with_tags else []
    last_index = max(len(names) - 1, 1) if with_tags and tag_index is None else None
    columns.record_usage([word_index, tag_index, last_index, *key_indices])
    min_field_count = 1 + max(word_index, tag_index or 0, with_tags, *key_indices)
    sample_words = [row[word_index] or " " for row in rows if len(row) > word_index]
    has_characters = are_characters([sample_words]) and any(
        text.startswith(" \t") for _, text in sample
    )

    def convert_block(block: _Block) -> list[WordRow]:
        word_rows = []
        for line, fields in block.rows:
            if len(fields) < min_field_count or not (fields[word_index] or has_characters):
                raise InvalidRowError(
                    "expected a word and its tag, separated by a tab or a space; "
                    f"received {' '.join(fields)[:60]!r}",
                    line,
                )
            tag = fields[-1 if tag_index is None else tag_index] if with_tags else ""
            sentence_id = " ".join(filter(None, (fields[index] for index in key_indices)))
            word_rows.append(WordRow(line, sentence_id, fields[word_index] or " ", tag))
        return word_rows

    lines: Iterator[Line] = itertools.chain(sample, source.lines)
    if has_characters:  # KLUE's comments contain tabs. No character is "##".
        lines = (line for line in lines if not line[1].startswith("##"))
    for block in source.invalid_rows.convert_rows(
        _split_blocks(lines, names, is_conllu), convert_block
    ):
        for sequence in group_words(source, block):
            yield sequence._replace(has_characters=has_characters)


def are_characters(sentences: Sequence[Sequence[str]]) -> bool:
    """Returns whether all words of `sentences` are single characters, and one is a space."""
    if not all(len(word) == 1 for words in sentences for word in words):
        return False
    return any(" " in words for words in sentences)


def select_sentence_columns(
    columns: ColumnSelector, used_indices: Sequence[int | None]
) -> list[int]:
    """Returns the `columns` that identify a word's sentence, other than `used_indices`."""
    is_used = set(columns.find_columns(_SENTENCE_NAMES)) & set(used_indices)
    return columns.select_columns("sentence_column", () if is_used else _SENTENCE_NAMES)


def group_words(source: DataSource, rows: Iterable[WordRow]) -> Iterator[WordSequence]:
    """Yields a sentence for each run of `rows` of `source` that share a `sentence_id`."""
    sentence_id, seen_ids = "", set[str]()

    def get_sentence_id(row: WordRow) -> str:
        nonlocal sentence_id
        sentence_id = row.sentence_id or sentence_id
        return sentence_id

    for key, group in itertools.groupby(rows, get_sentence_id):
        lines, _, words, word_tags = zip(*group, strict=True)
        if key in seen_ids and source.config.sentence_column is None:
            raise InputError(
                f"{format_location(source.path, lines[0])}: the sentence id {key[:60]!r} occurs "
                "earlier too. Sort the rows, or pass `sentence_column` to start a sentence "
                "wherever that column changes."
            )
        seen_ids.add(key)
        yield WordSequence(lines[0], words, word_tags, lines)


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
    """Returns whether the line `text` is a comment, rather than a word that starts with "#"."""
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
