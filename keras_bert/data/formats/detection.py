"""Decides the format of a file, in the same way for every command."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence

from keras_bert.data import column_names, streams, tags
from keras_bert.data.config import DataConfig, FileFormat
from keras_bert.data.formats import conll_syntax, dialect
from keras_bert.utils.errors import InputError

PAIR_SEPARATOR = " ||| "
FASTTEXT_LABEL_PREFIX = "__label__"

_FORMATS_BY_MAGIC_BYTES = {b"PAR1": FileFormat.PARQUET, b"PK\x03\x04": FileFormat.XLSX}
_LEGACY_EXCEL_MAGIC_BYTES = b"\xd0\xcf\x11\xe0"
_FORMATS_BY_SUFFIX = {
    ".parquet": FileFormat.PARQUET,
    ".xlsx": FileFormat.XLSX,
    ".json": FileFormat.JSON,
    ".jsonl": FileFormat.JSON,
    ".ndjson": FileFormat.JSON,
    ".conll": FileFormat.CONLL,
    ".conllu": FileFormat.CONLL,
}
_CSV_SUFFIXES = (".csv", ".tsv")
_MAX_SAMPLE_LINES = 200
_MAX_SAMPLE_CHARACTERS = 200_000
_MIN_MATCHING_FRACTION = 0.9
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"(?:[^"\\\n]|\\.)*+"\s*:')
_FASTTEXT_LINE = re.compile(rf"^\s*{FASTTEXT_LABEL_PREFIX}\S|\s{FASTTEXT_LABEL_PREFIX}\S+\s*$")
_PART_OF_SPEECH = re.compile(r"[A-Z][A-Z\d$+_-]*|\W+|-[LR]RB-")


def detect_format(
    path: str, prefix: bytes, lines: Iterable[str], config: DataConfig, default_format: FileFormat
) -> FileFormat:
    """Returns the format of a file from `input_format`, its magic bytes, name or first lines.

    Args:
        path: The file's path.
        prefix: The first bytes of the decompressed file.
        lines: The decoded lines. At most the first 200 are read, and none of a binary format.
        config: The user's description of the file.
        default_format: The result if nothing identifies the file.
    """
    if config.input_format:
        return FileFormat(config.input_format)
    if prefix.startswith(_LEGACY_EXCEL_MAGIC_BYTES):
        raise InputError(f"{path} is an .xls or password-protected file; save it as plain .xlsx.")
    suffix = streams.get_format_suffix(path)
    # Text can start with "PAR1" too, but Parquet continues with a Thrift field header.
    is_binary = not prefix.replace(b"\n", b"").decode("latin-1").isprintable()
    if is_binary and prefix[:4] in _FORMATS_BY_MAGIC_BYTES:
        return _FORMATS_BY_MAGIC_BYTES[prefix[:4]]
    if suffix in _FORMATS_BY_SUFFIX:
        return _FORMATS_BY_SUFFIX[suffix]

    sample = _read_sample(lines)
    if _JSON_START.match("".join(sample)):
        return FileFormat.JSON
    if sample and _FASTTEXT_LINE.search(sample[0]):
        return FileFormat.FASTTEXT
    if _is_conll(sample, allow_prefix_free=suffix not in _CSV_SUFFIXES):
        return FileFormat.CONLL
    if _has_header(sample, config):
        return FileFormat.CSV
    if default_format == FileFormat.CONLL and suffix != ".csv":
        return FileFormat.CONLL
    if suffix in _CSV_SUFFIXES or _has_tab_separated_columns(sample):
        return FileFormat.CSV
    if sample and PAIR_SEPARATOR in sample[0]:
        return config.get_default_format()
    return default_format


def _read_sample(lines: Iterable[str]) -> list[str]:
    """Returns the first `lines`, starting at the first that is not blank."""
    sample, character_count = [], 0
    for line in itertools.dropwhile(str.isspace, lines):
        sample.append(line[:_MAX_SAMPLE_CHARACTERS])
        character_count += len(line)
        if len(sample) == _MAX_SAMPLE_LINES or character_count >= _MAX_SAMPLE_CHARACTERS:
            break
    return sample


def _is_conll(sample: Sequence[str], allow_prefix_free: bool) -> bool:
    """Returns whether most lines of `sample` are a word and columns, of which one has tags."""
    rows = conll_syntax.split_token_lines(sample)
    if rows and conll_syntax.is_conllu_row(rows[0]):
        return True
    if len(rows) < 2:
        return False
    min_count = _MIN_MATCHING_FRACTION * len(rows)
    column_count = conll_syntax.count_columns(rows)
    rows = [row for row in rows if len(row) == column_count and " " not in row[0]]
    columns = list(zip(*rows, strict=True))[1:]
    if any(sum(map(tags.is_entity_tag, column)) >= min_count for column in columns):
        return True
    has_sentence_breaks = 0 < sum(map(str.isspace, sample)) <= len(rows) / 2
    if not (allow_prefix_free and has_sentence_breaks and columns):
        return False
    return sum(bool(_PART_OF_SPEECH.fullmatch(tag)) for tag in columns[-1]) >= min_count


def _has_header(sample: Sequence[str], config: DataConfig) -> bool:
    """Returns whether `sample` has a row of known column names above rows of the same width."""
    for delimiter in dialect.DELIMITERS:
        rows = dialect.split_sample(sample, delimiter)
        rows = list(itertools.dropwhile(lambda row: len(row) < 2, rows[:3])) + rows[3:]
        if len(rows) < 2 or len(rows[0]) < 2:
            continue
        name_count = len(column_names.find_name_cells(rows[0], config))
        has_only_names = all(len(cell.split()) <= 3 and not cell.endswith(".") for cell in rows[0])
        regular_row_count = sum(len(row) == len(rows[0]) for row in rows[1:])
        is_regular = regular_row_count >= (0.5 if name_count > 1 else 0.9) * (len(rows) - 1)
        if name_count and has_only_names and is_regular:
            return True
    return False


def _has_tab_separated_columns(sample: Sequence[str]) -> bool:
    """Returns whether all lines of `sample` have equally many tabs, other than indentation."""
    tab_counts = [line.strip().count("\t") for line in sample if line.strip()]
    return len(tab_counts) > 1 and len(set(tab_counts)) == 1 and tab_counts[0] > 0
