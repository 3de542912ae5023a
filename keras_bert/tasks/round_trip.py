"""Encodes training targets, decodes them again, and compares the result with the labels."""

from __future__ import annotations

import dataclasses
import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_bert.data import label_syntax
from keras_bert.data.examples import ChoiceExample, Span, TextExample
from keras_bert.data.labels import MULTI_LABEL, LabelEncoder, parse_numeric_labels
from keras_bert.data.packed_dataset import TokenizedDataset
from keras_bert.utils.errors import InputError

MAX_MISMATCH_RATE = 0.02
# The logit of a target when it is decoded. It exceeds any threshold of a task.
TARGET_LOGIT = 1000.0
DECODING_BATCH_SIZE = 512

_MAX_LISTED_MISMATCHES = 3
_MAX_QUOTED_LENGTH = 60
_NUMERIC_TOLERANCE = 0.01  # Relative to the standard deviation of the labels.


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


def encode_training_examples(
    task: Any, examples: Sequence[Any], max_mismatch_rate: float = MAX_MISMATCH_RATE
) -> tuple[TokenizedDataset, TargetReport]:
    """Adapts the decoding of `task` to labeled `examples`, tokenizes them and checks the targets.

    Raises:
        InputError: If the fraction of targets that do not decode to their labels exceeds
            `max_mismatch_rate`.
    """
    task.adapt_decoding(examples)
    dataset = task.tokenize_examples(examples)
    comparisons = list(task.compare_targets(examples, dataset))
    mismatches = [mismatch for mismatch in comparisons if mismatch]
    report = TargetReport(
        len(comparisons), len(mismatches), tuple(mismatches[:_MAX_LISTED_MISMATCHES])
    )
    if report.mismatch_count > max_mismatch_rate * report.target_count:
        raise InputError(
            f"{report.describe()} The limit is `max_mismatch_rate={max_mismatch_rate:g}`. Correct "
            "the labels, choose a `model` whose vocabulary covers the texts, or raise the limit."
        )
    return dataset, report


def compare_class_targets(task: Any, examples: Sequence[TextExample]) -> Comparisons:
    """Compares the labels of `examples` with the targets of the classifier `task`."""
    targets, names = task.encode_targets(examples, labeled=True), list(task.labels)
    if len(names) == 1:
        yield from _compare_numbers(examples, targets[:, 0])
        return
    is_multi_label = task.problem_type == MULTI_LABEL
    rows = label_syntax.split_label_rows((e.label for e in examples), is_multi_label, names)
    indices = LabelEncoder(task.problem_type, names).match_names({x for row in rows for x in row})
    decoded = (
        np.split(targets.indices, targets.indptr[1:-1]) if is_multi_label else targets[:, None]
    )
    for example, row, actual in zip(examples, rows, decoded, strict=True):
        # A label that is not a name is an index.
        expected = {str(indices.get(label, label)) for label in row}
        if expected == set(map(str, actual.tolist())):
            yield None
        else:
            cause = f"the label {example.label!r} decodes as {[names[i] for i in actual]}"
            yield Mismatch(example.location, cause)


def compare_choice_targets(
    examples: Sequence[ChoiceExample], dataset: TokenizedDataset
) -> Comparisons:
    """Checks that the tokens in `dataset` identify the correct choice of each of `examples`."""
    sequences = np.split(dataset.ids, np.cumsum(dataset.lengths)[:-1])
    rows = itertools.batched(sequences, dataset.lengths.shape[1])
    for example, row, target in zip(examples, rows, dataset.targets, strict=True):
        expected = example.choices[example.label or 0]
        others = [
            choice
            for choice, ids in zip(example.choices, row, strict=False)
            if choice != expected and np.array_equal(ids, row[target])
        ]
        if others:
            cause = (
                f"the choice {quote_text(expected)} has the same tokens as {quote_text(others[0])} "
                "within `max_seq_length`"
            )
            yield Mismatch(example.location, cause)
        else:
            yield None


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


def _compare_numbers(examples: Sequence[TextExample], targets: np.ndarray) -> Comparisons:
    expected = parse_numeric_labels(examples)
    tolerance = _NUMERIC_TOLERANCE * (expected.std() if np.ptp(expected) else abs(expected[0]))
    is_close = np.abs(targets - expected) <= tolerance
    for example, target, matches in zip(examples, targets.tolist(), is_close, strict=True):
        cause = f"the label {example.label} is {target!r} in float32; subtract a constant"
        yield None if matches else Mismatch(example.location, cause)
