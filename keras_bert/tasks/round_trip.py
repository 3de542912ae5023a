"""Encodes training targets, decodes them again, and compares the result with the labels."""

from __future__ import annotations

import dataclasses
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from keras_bert.data.examples import Span
from keras_bert.utils.errors import InputError

MAX_MISMATCH_RATE = 0.02
# The logit of a target when it is decoded. It exceeds any threshold of a task.
TARGET_LOGIT = 1000.0
DECODING_BATCH_SIZE = 512

_MAX_LISTED_MISMATCHES = 3
_MAX_QUOTED_LENGTH = 60


class Mismatch(NamedTuple):
    """A label that its target does not represent: the example's `location`, and the `cause`."""

    location: str
    cause: str


# One item for each label: None if the label survives the round trip.
Comparisons = Iterator[Mismatch | None]


@dataclasses.dataclass(frozen=True)
class TargetReport:
    """The result of a round trip.

    Attributes:
        target_count: The number of labels, entities or answers that were compared.
        mismatch_count: The number of them that the model cannot represent.
        first_mismatches: The first few of those.
    """

    target_count: int = 0
    mismatch_count: int = 0
    first_mismatches: tuple[Mismatch, ...] = ()

    def describe(self) -> str:
        """Returns the counts and `first_mismatches` as text."""
        counts = f"{self.mismatch_count:,} of {self.target_count:,} targets cannot be represented"
        if not self.mismatch_count:
            return f"{counts}."
        details = "; ".join(f"{location}: {cause}" for location, cause in self.first_mismatches)
        return f"{counts} ({self.mismatch_count / self.target_count:.1%}). {details}."


def check_targets(comparisons: Comparisons, max_mismatch_rate: float) -> TargetReport:
    """Summarizes `comparisons`, the result of `Task.compare_targets`.

    Raises:
        InputError: If the fraction of targets that do not decode to their labels exceeds
            `max_mismatch_rate`.
    """
    results = list(comparisons)
    mismatches = [mismatch for mismatch in results if mismatch]
    report = TargetReport(len(results), len(mismatches), tuple(mismatches[:_MAX_LISTED_MISMATCHES]))
    if report.mismatch_count > max_mismatch_rate * report.target_count:
        raise InputError(
            f"{report.describe()} The limit is `max_mismatch_rate={max_mismatch_rate:g}`. Correct "
            "the labels, choose a `model` whose vocabulary covers the texts, or raise the limit."
        )
    return report


def are_spans_equal(text: str, expected: Span, actual: Span, ignored_categories: str = "") -> bool:
    """Returns whether two spans of `text` differ at most in characters that tokenizers drop.

    Args:
        text: The text.
        expected, actual: The spans.
        ignored_categories: The first letters of further Unicode categories that do not count.
    """
    differences = (text[min(bounds) : max(bounds)] for bounds in zip(expected, actual, strict=True))
    return all(
        character == "\ufffd" or unicodedata.category(character)[0] in "CMZ" + ignored_categories
        for character in "".join(differences)
    )


def quote_text(text: str) -> str:
    """Returns the start of `text` in quotes, for a `Mismatch`."""
    return repr(text if len(text) <= _MAX_QUOTED_LENGTH else text[:_MAX_QUOTED_LENGTH] + "...")
