"""Measures how far an export's records are from its model's. It reads only the output schema.

A changed decision counts by the margin with which the model made it, so a near tie counts for
little. For a calibrated model, the mean margin of the changes is the expected loss of accuracy.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from keras_bert.inference.model_metadata import ModelMetadata, Record

DECISION_METRIC, RANKING_METRIC, PROBABILITY_METRIC, VALUE_METRIC = (
    "estimated loss of accuracy",
    "loss of ranking quality",
    "mean error in probability",
    "mean relative error",
)
# The limit of each metric in float32, and in reduced precision.
_LIMITS = {
    DECISION_METRIC: (0.001, 0.01),
    RANKING_METRIC: (0.001, 0.02),
    PROBABILITY_METRIC: (0.001, 0.05),
    VALUE_METRIC: (0.004, 0.2),
}
# The margin of a decision in a record that has no probability.
_DEFAULT_MARGIN = 0.25
# Scalars that are nearly constant on the sample are judged relative to this fraction of their size.
_MIN_RELATIVE_SPREAD = 0.25
_MAX_QUERY_COUNT = 16


class Deviation(NamedTuple):
    """The `value` of one `metric` for the record's `field`, and the `limit` that applies."""

    field: str
    metric: str
    value: float
    limit: float

    @property
    def severity(self) -> float:
        """The value relative to the limit. It is infinite for NaN."""
        return float(np.nan_to_num(self.value / self.limit, nan=np.inf))


def compare_records(
    metadata: ModelMetadata,
    expected: Sequence[Record],
    actual: Sequence[Record],
    is_float32: bool,
) -> list[Deviation]:
    """Returns the metrics of each field.

    Args:
        metadata: Describes the records.
        expected: The model's records.
        actual: The export's records for the same rows.
        is_float32: Whether both compute in float32, for which the limits are lower.
    """
    with np.errstate(invalid="ignore"):
        return [
            Deviation(field, metric, float(value), _LIMITS[metric][not is_float32])
            for field, metric, value in _measure_fields(metadata, expected, actual)
        ]


def _measure_fields(
    metadata: ModelMetadata, expected: Sequence[Record], actual: Sequence[Record]
) -> Iterator[tuple[str, str, float]]:
    """Yields a field, a metric and its value for the records `expected` and `actual`."""
    numeric_fields, discrete_fields = {}, {}
    for field, source in metadata.output_schema.items():
        columns = [[record[field] for record in records] for records in (expected, actual)]
        if isinstance(source, dict) and "task" in source:
            for name, metric, value in _measure_fields(metadata.tasks[source["task"]], *columns):
                yield f"{field}.{name}", metric, value
        elif isinstance(source, dict) and "list" in source:
            yield from ((field, *result) for result in _measure_object_lists(*columns))
        elif matrices := _convert_to_float_matrices(*columns):
            numeric_fields[field] = matrices
        else:
            discrete_fields[field] = np.array([a != b for a, b in zip(*columns, strict=True)])

    probabilities = {
        field: matrices
        for field, matrices in numeric_fields.items()
        if field != "embedding" and ((matrices[0] >= 0) & (matrices[0] <= 1)).all()
    }
    margins = np.full(len(expected), _DEFAULT_MARGIN)
    for field, (reference, values) in numeric_fields.items():
        if field in probabilities:
            yield (
                field,
                PROBABILITY_METRIC,
                _compute_trimmed_mean(np.abs(values - reference).max(axis=1)),
            )
            yield field, DECISION_METRIC, _compute_trimmed_mean(_compute_margins(reference, values))
            # A lone probability is the confidence in the record's decision.
            is_lone = reference.shape[1] == 1
            margins = _bound_margin(reference[:, 0]) if is_lone else np.zeros(len(expected))
        elif reference.shape[1] == 1:
            yield from ((field, *result) for result in _measure_scalars(reference.T, values.T))
        elif not any(x.shape == reference.shape for x, _ in probabilities.values()):  # Not logits.
            yield from ((field, *result) for result in _measure_vectors(field, reference, values))
    for field, is_changed in discrete_fields.items():
        yield field, DECISION_METRIC, _compute_trimmed_mean(is_changed * margins)


def _convert_to_float_matrices(*columns: list[Any]) -> list[np.ndarray] | None:
    """Returns the zero-padded `[rows, width]` matrix of each column, unless it is discrete."""
    rows = [
        np.ravel(list(value.values()) if isinstance(value, dict) else value)
        for column in columns
        for value in column
    ]
    if {row.dtype.kind for row in rows if row.size} != {"f"}:
        return None
    matrix = np.zeros((len(rows), max(map(len, rows))))
    for index, row in enumerate(rows):
        matrix[index, : len(row)] = row
    reference, values = np.split(matrix, 2)
    # An infinity or NaN that the model also returns is no error.
    is_shared = ~np.isfinite(reference) & np.isclose(reference, values, equal_nan=True)
    return [np.where(is_shared, 0, reference), np.where(is_shared, 0, values)]


def _compute_margins(reference: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns the margin of each row's decision in `reference` if `values` changes it, else 0."""
    chosen = np.take_along_axis(reference, values.argmax(axis=1)[:, None], axis=1)[:, 0]
    margins = reference.max(axis=1) - chosen
    if reference.shape[1] > 1 and np.allclose(reference.sum(axis=1), 1, atol=0.01):
        return margins
    # Each sigmoid is also a decision at 0.5.
    crossings = ((reference > 0.5) != (values > 0.5)) * np.abs(2 * reference - 1)
    return np.maximum(margins, crossings.max(axis=1))


def _bound_margin(confidence: ArrayLike) -> np.ndarray:
    """Returns the least margin by which a choice with the probability `confidence` wins."""
    return np.maximum(2 * np.asarray(confidence) - 1, 0)


def _measure_scalars(reference: np.ndarray, values: np.ndarray) -> Iterator[tuple[str, float]]:
    """Compares `[1, rows]` `values` with `reference`, as for a regression or a reranker."""
    spread = np.abs(reference - reference.mean()).mean()
    scale = max(spread, _MIN_RELATIVE_SPREAD * np.abs(reference).mean(), 1e-9)
    yield VALUE_METRIC, _compute_trimmed_mean(np.abs(values - reference)[0]) / scale
    yield RANKING_METRIC, _compute_reversed_gap(reference, values) / scale


def _measure_vectors(
    field: str, reference: np.ndarray, values: np.ndarray
) -> Iterator[tuple[str, float]]:
    """Compares `[rows, width]` `values` with `reference`. An `embedding` also ranks the rows."""
    scale = max(np.linalg.norm(reference, axis=1).mean(), 1e-9)
    yield VALUE_METRIC, _compute_trimmed_mean(np.linalg.norm(values - reference, axis=1)) / scale
    if field == "embedding":
        unit_vectors = [
            x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-9)
            for x in (reference, values)
        ]
        query_count = min(len(reference) // 4, _MAX_QUERY_COUNT)
        expected, actual = (x[:query_count] @ x[query_count:].T for x in unit_vectors)
        spread = np.abs(expected - expected.mean(axis=1, keepdims=True)).mean()
        # Cosines that differ by less than this are ties in any precision.
        yield RANKING_METRIC, _compute_reversed_gap(expected, actual) / max(spread, 0.01)


def _compute_reversed_gap(reference: np.ndarray, values: np.ndarray) -> float:
    """Returns the mean gap in `reference` of all pairs, counting only those that `values` reverses.

    Both are `[queries, candidates]`.
    """
    expected, actual = (x[:, :, None] - x[:, None] for x in (reference, values))
    return _compute_trimmed_mean((np.abs(expected) * (expected * actual <= 0)).mean(axis=(0, 2)))


def _measure_object_lists(
    expected: list[list[Any]], actual: list[list[Any]]
) -> Iterator[tuple[str, float]]:
    """Compares the objects in `expected` and `actual` by their discrete values and confidence."""
    margins, errors, object_count = list[float](), [0.0], 0
    for reference, values in zip(
        *(map(_index_objects, x) for x in (expected, actual)), strict=True
    ):
        confidences = reference | values
        margins.append(_bound_margin([confidences[k] for k in set(reference) ^ set(values)]).sum())
        errors += [abs(values[key] - reference[key]) for key in reference.keys() & values.keys()]
        object_count += len(reference) + len(values)
    # This is 1 - F1, with each object that only one side has weighted by its margin.
    row_count = len(margins)
    yield (
        DECISION_METRIC,
        _compute_trimmed_mean(margins) * row_count / max(object_count, 2 * row_count),
    )
    yield PROBABILITY_METRIC, _compute_trimmed_mean(errors)


def _index_objects(items: list[Any], path: tuple[int, ...] = ()) -> dict[Any, float]:
    """Maps the discrete values of each of `items`, and its nested `path`, to its confidence."""
    confidences: dict[Any, float] = {}
    for index, item in enumerate(items):
        if isinstance(item, list):
            confidences |= _index_objects(item, (*path, index))
            continue
        key = tuple(value for value in item.values() if not isinstance(value, float))
        scores = [value for value in item.values() if isinstance(value, float)]
        confidence = np.clip(scores[0], 0, 1) if scores else (1 + _DEFAULT_MARGIN) / 2
        confidences[(*path, index, key) if path else key] = confidence
    return confidences


def _compute_trimmed_mean(errors: ArrayLike) -> float:
    """Returns the mean of `errors` with the largest as 0, since rounding can change any row."""
    values = np.asarray(errors, np.float64)
    return float((values.sum() - values.max()) / len(values))
