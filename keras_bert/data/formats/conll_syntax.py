"""The line syntax of CoNLL files, shared by format detection and the parser."""

from __future__ import annotations

import re
import statistics
from collections.abc import Iterable, Sequence

CONLLU_NAMES = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
DOCUMENT_START = "-DOCSTART-"

_CONLLU_ID = re.compile(r"\d+([-.]\d+)?")


def split_fields(line: str) -> list[str]:
    """Splits `line` at tabs, or else at spaces. A no-break space is not a separator."""
    line = line.rstrip()
    fields = line.split("\t") if "\t" in line else re.split(" +", line.lstrip(" "))
    return [field.strip(" ") for field in fields]


def split_token_lines(lines: Iterable[str]) -> list[list[str]]:
    """Returns the fields of the `lines` that cannot be blank, comments or document starts."""
    skipped_prefixes = ("#", DOCUMENT_START)
    return [
        split_fields(line)
        for line in lines
        if line.strip() and not line.startswith(skipped_prefixes)
    ]


def count_columns(rows: Sequence[Sequence[str]]) -> int:
    """Returns the most common number of fields in `rows`."""
    return max(statistics.multimode(map(len, rows)), default=2)


def is_conllu_row(fields: Sequence[str]) -> bool:
    """Returns whether `fields` are those of a CoNLL-U word, multiword token or empty node."""
    if len(fields) != len(CONLLU_NAMES) or not _CONLLU_ID.fullmatch(fields[0]):
        return False
    return (fields[6].isdecimal() or fields[6] == "_") and not fields[3].isdecimal()
