"""The reader of texts or pairs with two marked spans."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from keras_bert.data import label_syntax
from keras_bert.data.config import FileFormat
from keras_bert.data.examples import Span, SpanExample, TextExample
from keras_bert.data.formats.rows import Row, convert_to_text
from keras_bert.data.invalid_rows import InvalidRowError
from keras_bert.data.readers import inputs, label_validation, texts
from keras_bert.data.readers.base import ExampleReader
from keras_bert.data.source import DataSource
from keras_bert.data.table import Table
from keras_bert.utils.errors import InputError

_OFFSET_NAMES = ("start1", "end1", "start2", "end2")
_LABEL_NAMES = (("label", "labels"), ("relation", "class"))
_MARKED_SPAN = re.compile(r"\[\[([^\[\]]+)\]\]|<e([12])>([^<]+)</e\2>")


class SpanReader(ExampleReader[SpanExample]):
    """Reads WiC, WSC, or a table of texts or pairs with two spans and a label.

    The spans are in four offset columns, in one column of `[[start, end], [start, end]]`, or
    marked in the texts as `[[span]]` or as `<e1>span</e1>` and `<e2>span</e2>`.
    """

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
    return _create_example(example, text, pair, spans + pair_spans)


def _remove_markers(marked_text: str) -> tuple[str, list[Span]]:
    text, end, numbered_spans = "", 0, []
    for match in _MARKED_SPAN.finditer(marked_text):
        text += marked_text[end : match.start()]
        span_text, end = match[1] or match[3], match.end()
        numbered_spans.append((match[2] or "", (len(text), len(text) + len(span_text))))
        text += span_text
    return text + marked_text[end:], [span for _, span in sorted(numbered_spans)]


def _read_table(source: DataSource, with_labels: bool) -> Iterator[SpanExample]:
    table = Table(source)
    columns = table.columns
    text_indices, pair_indices = columns.select_text_columns()
    span_names = [["spans"], ["target"]] if source.format == FileFormat.JSON else [["spans"]]
    span_indices = columns.select_columns("span_columns", span_names)
    offset_indices = [columns.find_column(name) for name in _OFFSET_NAMES]
    if source.config.span_columns is None and None not in offset_indices:
        span_indices = columns.record_selection("span_columns", [i or 0 for i in offset_indices])
    if len(span_indices) not in (0, 1, len(_OFFSET_NAMES)):
        raise InputError(
            f"{source.path}: `span_columns` must select one column, or four: start,end,start,end."
        )
    label_indices = (
        columns.select_columns("label_column", _LABEL_NAMES, True) if with_labels else []
    )
    id_index = table.select_id_column()

    def convert_row(row: Row) -> SpanExample:
        example = TextExample(
            table.get_joined_text(row, text_indices),
            inputs.get_pair_text(table, row, pair_indices),
            texts.get_label(table, row, label_indices),
            id=table.get_id(row, id_index),
            path=source.path,
            line=row.line,
        )
        if not span_indices:
            return _parse_marked_spans(example)
        values = [table.get_value(row, index) for index in span_indices]
        if isinstance(values[0], dict):
            spans = [_locate_wsc_span(example.text, values[0], key) for key in ("span1", "span2")]
        else:
            rows = [values[:2], values[2:]] if values[1:] else table.get_list(row, span_indices[0])
            spans = _parse_offsets(rows)
        return _create_example(example, example.text, example.pair, spans)

    indices = [*text_indices, *pair_indices, *span_indices, *label_indices, id_index]
    return table.convert_rows(indices, convert_row)


def _parse_offsets(rows: Sequence[Any]) -> list[Span]:
    def parse_offset(value: Any) -> int:
        return int(label_syntax.normalize_label((convert_to_text(value) or "").strip()))

    try:
        return [(parse_offset(start), parse_offset(end)) for start, end in rows]
    except (TypeError, ValueError):
        raise InvalidRowError(f"expected integer offsets; received {str(rows)[:60]}") from None


def _locate_wsc_span(text: str, target: dict[str, Any], key: str) -> Span:
    """Converts one of WSC's spans, a text and the index of its first word, to offsets."""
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
    if len(spans) != 2:
        raise InvalidRowError(f"expected two spans; received {len(spans)}")
    for (start, end), span_source in zip(
        spans, (text, text if pair is None else pair), strict=True
    ):
        if not 0 <= start < end <= len(span_source) or span_source[start:end].isspace():
            raise InvalidRowError(f"the span [{start}, {end}] is blank or outside its text")
    return SpanExample(
        text,
        pair,
        source_example.label,
        id=source_example.id,
        spans=tuple(spans),
        path=source_example.path,
        line=source_example.line,
    )
