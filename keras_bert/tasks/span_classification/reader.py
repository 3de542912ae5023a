"""The reader of texts or pairs with two marked spans."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from keras_bert.data.config import FileFormat
from keras_bert.data.examples import Span, SpanExample, TextExample
from keras_bert.data.formats.rows import Row
from keras_bert.data.invalid_rows import InvalidRowError
from keras_bert.data.offset_units import (
    WORD_UNITS,
    WORDS_INCLUSIVE,
    SpanLocator,
    join_words,
    parse_offset,
)
from keras_bert.data.readers import inputs, label_validation
from keras_bert.data.readers.base import ExampleReader
from keras_bert.data.source import DataSource
from keras_bert.data.table import Table
from keras_bert.utils.errors import InputError

_OFFSET_NAMES = ("start1", "end1", "start2", "end2")
_RELATION_OFFSET_NAMES = ("subjstart", "subjend", "objstart", "objend")
_WORD_NAMES = (("token", "tokens", "words"),)
_SAMPLE_ROWS = 1000
_LABEL_NAMES = (("label", "labels"), ("relation", "class"))
_MARKED_SPAN = re.compile(r"\[\[([^\[\]]+)\]\]|<e([12])>([^<]+)</e\2>")


class SpanReader(ExampleReader[SpanExample]):
    """Reads WiC, WSC, TACRED, or a table of texts or pairs with two spans and a label.

    The spans are in four offset columns, in one column of `[[start, end], [start, end]]`, or
    marked in the texts as `[[span]]` or as `<e1>span</e1>` and `<e2>span</e2>`.
    """

    supported_arguments = ("labels", "problem_type", "offset_unit")

    def _read_examples(
        self, source: DataSource, problem_type: str | None, known_labels: Sequence[str]
    ) -> list[SpanExample]:
        examples = list(_read_table(source, with_labels=True))
        return label_validation.filter_by_label(source, examples, problem_type, known_labels)

    def _has_labels(self, source: DataSource) -> bool:
        if source.format == FileFormat.TEXT:
            return False
        return bool(Table(source).columns.select_columns("label_column", _LABEL_NAMES))

    def _read_inputs(self, source: DataSource) -> Iterator[SpanExample]:
        if source.format != FileFormat.TEXT:
            return _read_table(source, with_labels=False)
        lines = inputs.read_plain_texts(source, split_pairs=True)
        return source.invalid_rows.convert_rows(lines, _parse_marked_spans)


def _parse_marked_spans(example: TextExample) -> SpanExample:
    """Removes the two span markers from the texts of `example`, and returns their offsets."""
    text, spans = _remove_markers(example.text)
    pair, pair_spans = (None, []) if example.pair is None else _remove_markers(example.pair)
    if (len(spans), len(pair_spans)) != ((2, 0) if pair is None else (1, 1)):
        raise InvalidRowError(
            "expected two spans marked as [[span]], one in each text of a pair; "
            "offsets need `span_columns`"
        )
    second_text = text if pair is None else pair
    first, second = spans + pair_spans
    if text[slice(*first)].isspace() or second_text[slice(*second)].isspace():
        raise InvalidRowError("a marked span is blank")
    return _create_example(example, text, pair, [first, second])


def _remove_markers(marked_text: str) -> tuple[str, list[Span]]:
    text, end, numbered_spans = "", 0, []
    for match in _MARKED_SPAN.finditer(marked_text):
        text += marked_text[end : match.start()]
        span_text, end = match[1] or match[3], match.end()
        numbered_spans.append((match[2] or "", (len(text), len(text) + len(span_text))))
        text += span_text
    return text + marked_text[end:], [span for _, span in sorted(numbered_spans)]


def _read_table(source: DataSource, with_labels: bool) -> Iterator[SpanExample]:
    table, unit = Table(source), source.config.offset_unit
    columns = table.columns
    span_indices = _select_span_columns(source, table)
    source.consulted_fields.add("offset_unit")
    is_relation = span_indices == [columns.find_column(x) for x in _RELATION_OFFSET_NAMES]
    text_indices: list[int] = []
    pair_indices: list[int] = []
    if unit in WORD_UNITS or (is_relation and unit is None):
        text_indices = columns.select_columns("text_column", _WORD_NAMES)
    if not text_indices or source.config.text_pair_column:
        text_indices, pair_indices = columns.select_text_columns()
    has_words = text_indices == columns.find_columns(_WORD_NAMES)[:1]
    label_indices = (
        columns.select_columns("label_column", _LABEL_NAMES, True) if with_labels else []
    )
    id_index = table.select_id_column()
    indices = [*text_indices, *pair_indices, *span_indices, *label_indices, id_index]
    rows = table.convert_rows(indices, lambda row: row)
    if is_relation and has_words and unit is None:
        sample = list(itertools.islice(rows, _SAMPLE_ROWS))
        _check_inclusive_ends(source, sample, span_indices)
        rows, unit = itertools.chain(sample, rows), WORDS_INCLUSIVE

    def create_locator(row: Row) -> SpanLocator:
        if unit in WORD_UNITS and (has_words or isinstance(row.cells.get(text_indices[0]), list)):
            text, word_spans = join_words(table.get_text_list(row, text_indices[0]))
            return SpanLocator(text, unit, word_spans)
        return SpanLocator(table.get_joined_text(row, text_indices), unit)

    def convert_row(row: Row) -> SpanExample:
        locator = create_locator(row)
        example = TextExample(
            locator.text,
            inputs.get_pair_text(table, row, pair_indices),
            label_validation.get_label(table, row, label_indices),
            id=table.get_id(row, id_index),
            path=source.path,
            line=row.line,
        )
        values = [table.get_value(row, index) for index in span_indices]
        if unit and (not values or isinstance(values[0], dict)):
            raise InputError(f"{source.path} has no offsets: remove `offset_unit`.")
        if not values:
            return _parse_marked_spans(example)
        if isinstance(values[0], dict):
            spans = [_locate_wsc_span(example.text, values[0], key) for key in ("span1", "span2")]
        else:
            items = [values[:2], values[2:]] if values[1:] else table.get_list(row, span_indices[0])
            if len(items) != 2:
                raise InvalidRowError(f"expected two spans; received {len(items)}")
            pair_locator = locator if example.pair is None else SpanLocator(example.pair, unit)
            spans = [locator.locate_item(items[0]), pair_locator.locate_item(items[1])]
        return _create_example(example, example.text, example.pair, spans)

    return source.invalid_rows.convert_rows(rows, convert_row)


def _select_span_columns(source: DataSource, table: Table) -> list[int]:
    """Returns one span column of `table`, four of offsets, or none if texts mark their spans."""
    columns = table.columns
    span_names = [["spans"], ["target"]] if source.format == FileFormat.JSON else [["spans"]]
    indices = columns.select_columns("span_columns", span_names)
    for names in (_RELATION_OFFSET_NAMES, _OFFSET_NAMES):
        offset_indices = [index for index in map(columns.find_column, names) if index is not None]
        if source.config.span_columns is None and len(offset_indices) == len(names):
            indices = columns.record_selection("span_columns", offset_indices)
    if len(indices) not in (0, 1, len(_OFFSET_NAMES)):
        raise InputError(
            f"{source.path}: `span_columns` must select one column, or four: start,end,start,end."
        )
    return indices


def _check_inclusive_ends(source: DataSource, rows: Sequence[Row], indices: Sequence[int]) -> None:
    """Raises `InputError` unless a span of `rows` ends at the word where it starts.

    TACRED's ends are inclusive, but some copies with the same keys have exclusive ends.
    """

    def has_equal_bounds(row: Row) -> bool:
        with contextlib.suppress(InvalidRowError):
            offsets = [parse_offset(row.cells.get(index)) for index in indices]
            return offsets[0] == offsets[1] or offsets[2] == offsets[3]
        return False

    if rows and not any(map(has_equal_bounds, rows)):
        raise InputError(
            f"{source.path}: pass `offset_unit=words_inclusive` if a span includes the word at its "
            "end index, or `offset_unit=words` if it does not."
        )


def _locate_wsc_span(text: str, target: dict[str, Any], key: str) -> Span:
    """Converts WSC's span `key`, a text and the index of its first word, to offsets."""
    index, span_text = target.get(f"{key}_index"), target.get(f"{key}_text")
    words = list(re.finditer(r"\S+", text))
    if not isinstance(span_text, str) or not isinstance(index, int) or not 0 <= index < len(words):
        raise InvalidRowError(f'expected "{key}_text" and a word index "{key}_index"')
    last_word = words[min(index + max(len(span_text.split()), 1), len(words)) - 1]
    start, end = words[index].start(), last_word.end()
    # The words can have attached punctuation, which is not part of the span.
    match = re.compile(re.escape(span_text), re.IGNORECASE).search(text, start, end)
    return match.span() if match else (start, end)


def _create_example(
    source_example: TextExample, text: str, pair: str | None, spans: Sequence[Span]
) -> SpanExample:
    return SpanExample(
        text,
        pair,
        source_example.label,
        id=source_example.id,
        spans=tuple(spans),
        path=source_example.path,
        line=source_example.line,
    )
