"""How labels are spelled in files: numbers, lists, missing values and spelling variants."""

from __future__ import annotations

import collections
import functools
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

Label = str | tuple[str, ...] | None

# The `problem_type` values of transformers' config.json.
SINGLE_LABEL = "single_label_classification"
MULTI_LABEL = "multi_label_classification"
REGRESSION = "regression"
PROBLEM_TYPES = (SINGLE_LABEL, MULTI_LABEL, REGRESSION)

BOOLEANS = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_INTEGRAL_FLOAT = re.compile(r"(-?\d+)\.0+")
_LABEL_SEPARATOR = re.compile(r"[,;|]")
# What pandas, R, SQL exports and spreadsheets write for a missing value. "none" and "na" in
# lowercase are ordinary class names.
_MISSING_VALUE = re.compile(
    r"NA|None|NaT|\\N|\?+|[-–—]+"
    r"|(?i:-?nan|null|n/a|<na>|#(n/a|na|nv|null!|value!|ref!|div/0!|name\?|num!))"
)
_MAX_LISTED_NAMES = 20


def is_number(label: str) -> bool:
    """Returns whether `label` is a finite decimal number."""
    return bool(_NUMBER.fullmatch(label)) and math.isfinite(float(label))


def is_missing_value(label: str) -> bool:
    """Returns whether `label` is a marker for a missing value, such as "NaN" or "#N/A"."""
    return bool(_MISSING_VALUE.fullmatch(label))


def normalize_label(label: str) -> str:
    """Converts a `label` such as "1.0", which spreadsheets and pandas write, to "1"."""
    match = _INTEGRAL_FLOAT.fullmatch(label)
    return match[1] if match else label


def get_spelling_key(label: str) -> str:
    """Returns a key for `label` that ignores case, spacing and invisible characters."""
    text = unicodedata.normalize("NFKC", normalize_label(label)).casefold()
    text = re.sub("[\u00ad\u200b\u200e\u200f\u2060\ufeff]", "", text).replace("’", "'")
    return " ".join(text.split()).rstrip(".")


def find_spelling_errors(counts: collections.Counter[str]) -> dict[str, str]:
    """Returns a message for each label that is a variant of a more common one in `counts`."""
    spellings: dict[str, str] = {}
    errors = {}
    for label, _ in counts.most_common():
        if (spelling := spellings.setdefault(get_spelling_key(label), label)) != label:
            errors[label] = f"the label {label!r} is another spelling of {spelling!r}"
    return errors


def split_labels(label: Label, is_multi_label: bool = True) -> list[str]:
    """Returns the labels in a cell. A string is split at `,`, `;` and `|` if `is_multi_label`."""
    if isinstance(label, tuple):
        return [normalize_label(name) for name in label]
    names = _LABEL_SEPARATOR.split(label or "") if is_multi_label else [label or ""]
    return [normalize_label(name.strip()) for name in names if name.strip()]


def split_label_rows(
    labels: Iterable[Label], is_multi_label: bool, names: Sequence[str] = ()
) -> list[list[str]]:
    """Applies `split_labels` to each cell, and converts multi-hot rows to label names.

    Args:
        labels: The cells.
        is_multi_label: Whether a cell can have several labels.
        names: The label names, if known. Multi-hot positions are otherwise named "0", "1", ...
    """
    # Equal cells share one list.
    rows = list(map(functools.cache(lambda label: split_labels(label, is_multi_label)), labels))
    label_count = len(names) or (len(rows[0]) if rows else 0)
    if not is_multi_label or label_count < 2:
        return rows
    if not all(len(row) == label_count and set(row) <= {"0", "1"} for row in rows):
        return rows
    names = names or [str(index) for index in range(label_count)]
    return [[name for name, flag in zip(names, row, strict=True) if flag == "1"] for row in rows]


def format_names(names: Iterable[str]) -> str:
    """Returns the first 20 `names`, comma-separated, for a message."""
    names = list(names)
    suffix = ", ..." if len(names) > _MAX_LISTED_NAMES else ""
    return ", ".join(names[:_MAX_LISTED_NAMES]) + suffix
