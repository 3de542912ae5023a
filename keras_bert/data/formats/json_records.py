"""Parses JSON Lines, JSON arrays, and documents with a "data" list such as SQuAD's."""

from __future__ import annotations

import collections
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from keras_bert.data import streams
from keras_bert.data.formats.rows import Row, TableContent
from keras_bert.data.invalid_rows import InvalidRowLog
from keras_bert.data.source import DataSource
from keras_bert.utils import paths
from keras_bert.utils.errors import InputError

Record = tuple[int, dict[str, Any]]  # The line on which an object starts, and the object.

_SAMPLE_RECORDS = 1000
_ITEM_SEPARATOR = re.compile(r"[\s,]*")


def parse_json(source: DataSource) -> TableContent:
    """Returns the objects of `source` as a table with a column for each key of any object."""
    records = _read_records(source.path, source.lines, source.invalid_rows)
    sample = list(itertools.islice(records, _SAMPLE_RECORDS))
    if not sample:
        source.invalid_rows.report(has_valid_rows=False)
        raise InputError(f"{source.path} has no rows.")
    scanned_records: Iterable[Record] = sample
    can_reopen = paths.is_remote(source.path) or os.path.isfile(source.path)
    if len(sample) == _SAMPLE_RECORDS and can_reopen:
        lines = streams.read_lines(source.path, source.config.encoding)
        scanned_records = _read_records(source.path, lines, InvalidRowLog(source.path, True))
    column_types = _infer_column_types(scanned_records)
    names = list(column_types)
    indices = {name: index for index, name in enumerate(names)}

    def read_rows(_: object) -> Iterator[Row]:
        for line, record in itertools.chain(sample, records):
            if new_keys := record.keys() - indices.keys():
                raise InputError(
                    f"{streams.format_location(source.path, line)}: the key {min(new_keys)!r} is "
                    f"not in the first {_SAMPLE_RECORDS:,} objects; pass a file instead of a pipe."
                )
            yield Row(line, {indices[key]: value for key, value in record.items()})

    return TableContent(names, read_rows, column_types=list(column_types.values()))


def _infer_column_types(records: Iterable[Record]) -> dict[str, str]:
    """Returns for each key of `records`, in order, the name of a pyarrow type for its values."""
    types: dict[str, set[type]] = collections.defaultdict(set)
    for _, record in records:
        for key, value in record.items():
            is_oversized = type(value) is int and value.bit_length() > 63
            types[key].add(str if is_oversized else type(value))
    type_names = {frozenset({int}): "int64", frozenset({float}): "float64"}
    return {key: type_names.get(frozenset(t - {type(None)}), "string") for key, t in types.items()}


def _read_records(
    path: str, lines: Iterator[streams.Line], invalid_rows: InvalidRowLog
) -> Iterator[Record]:
    """Streams `lines` if they are JSON Lines. Any other layout is read into memory."""
    lines = itertools.dropwhile(lambda line: not line[1].strip(), lines)
    first_line, first_text = next(lines, (1, ""))
    if first_text.lstrip().startswith("{") and first_text.rstrip().endswith("}"):
        values = _parse_lines(itertools.chain([(first_line, first_text)], lines), invalid_rows)
    else:
        values = _parse_document(path, first_line, first_text + "".join(text for _, text in lines))
    for line, text, value in values:
        if not isinstance(value, dict):
            invalid_rows.add_row(line, 'expected a JSON object such as {"text": "..."}')
        elif _is_record_container(value):
            yield from _locate_records(line, text, _flatten_records(path, value["data"]))
        else:
            yield line, value


def _parse_lines(
    lines: Iterable[streams.Line], invalid_rows: InvalidRowLog
) -> Iterator[tuple[int, str, Any]]:
    """Yields the number, source text and value of each of `lines` that is valid."""
    for line, text in lines:
        if text.strip():
            try:
                value = json.loads(text.rstrip())
            except (ValueError, RecursionError) as error:
                invalid_rows.add_row(line, _describe_syntax_error(error))
            else:
                yield line, text, value


def _parse_document(path: str, first_line: int, text: str) -> Iterator[tuple[int, str, Any]]:
    """Yields the line, source text and value of each array item or top-level value in `text`."""
    decoder = json.JSONDecoder()
    text = text.strip()
    line, start, end = first_line, 0, 0
    try:
        if text.startswith("["):
            # The items are decoded singly, because `json` does not report where a value starts.
            decoder.decode(text)
            text, end = text[:-1], 1
        while (separator := _ITEM_SEPARATOR.match(text, end)) and separator.end() < len(text):
            line += text.count("\n", start, separator.end())
            start = separator.end()
            value, end = decoder.raw_decode(text, start)
            yield line, text[start:end], value
    except (ValueError, RecursionError) as error:
        location = streams.format_location(path, first_line + getattr(error, "lineno", 1) - 1)
        raise InputError(f"{location}: {_describe_syntax_error(error)}.") from error


def _describe_syntax_error(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON at column {error.colno} ({error.msg})"
    return f"not valid JSON ({error})"


def _is_record_container(value: dict[str, Any]) -> bool:
    items = value.get("data")
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        return False
    return value.keys() <= {"data", "version", "schema"} or bool(items and "paragraphs" in items[0])


def _flatten_records(path: str, items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns a record for each question if `items` are SQuAD's articles, or else `items`."""
    if not any("paragraphs" in item for item in items):
        return items
    try:
        return [
            {**question, "context": paragraph["context"]}
            for article in items
            for paragraph in article["paragraphs"]
            for question in paragraph["qas"]
        ]
    except (KeyError, TypeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else "the nesting differs"
        raise InputError(
            f"{path}: expected SQuAD's layout (data > paragraphs > context, qas), but {cause}."
        ) from error


def _locate_records(line: int, text: str, records: list[dict[str, Any]]) -> Iterator[Record]:
    """Assigns each record the line of its "question" key, or else of its first key, in `text`."""
    offset = 0
    for record in records:
        key = "question" if "question" in record else next(iter(record), "")
        # An escaped key has no match, and searching for it for each record would be quadratic.
        match = re.compile(rf'"{re.escape(key)}"\s*:').search(text, offset)
        end = match.end() if match else len(text)
        line += text.count("\n", offset, end) if match else 0
        offset = end
        yield line, record
