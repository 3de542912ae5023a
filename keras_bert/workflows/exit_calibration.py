"""Chooses the exit threshold from held-out rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

MAX_SCORE_LOSS = 0.005
# With fewer rows, the margin of `select_threshold` alone exceeds `MAX_SCORE_LOSS`.
MIN_ROW_COUNT = math.ceil(1 / MAX_SCORE_LOSS)
_CANDIDATE_COUNT = 400
_RANKING_CUTOFF = 10


class ExitResults(NamedTuple):
    """What each held-out row would get at each exit. The last exit is the complete model.

    Attributes:
        uncertainties: `[rows, layers - 1]`.
        accuracies: `[rows, layers]`, the result of `compute_accuracies`.
        first_logits: `[rows, layers]`, by which a reranker sorts.
    """

    uncertainties: np.ndarray
    accuracies: np.ndarray
    first_logits: np.ndarray


class Ranking(NamedTuple):
    """The candidates of one query: their `rows`, and the relevance `gains` of each."""

    rows: np.ndarray
    gains: np.ndarray


def compute_accuracies(
    logits: np.ndarray, targets: np.ndarray | None, is_softmax: bool
) -> np.ndarray:
    """Returns the probability that each exit's prediction is right.

    Args:
        logits: `[rows, layers, units]`.
        targets: The `[rows, units]` probability of each label. Without labels, the complete
            model's probabilities are used, so that a change in a near tie counts for little.
        is_softmax: Whether there is one label for each row. Otherwise all labels must be right.

    Returns:
        An array of shape `[rows, layers]`.
    """
    if targets is None:
        targets = special.softmax(logits[:, -1], 1) if is_softmax else special.expit(logits[:, -1])
    if is_softmax:
        return np.take_along_axis(targets, logits.argmax(axis=2), axis=1)
    probabilities = targets.clip(0, 1)[:, None]
    return np.where(logits > 0, probabilities, 1 - probabilities).prod(axis=2)


def find_exits(uncertainties: np.ndarray, threshold: float) -> np.ndarray:
    """Returns the index of the last layer that each row runs."""
    return np.pad(uncertainties < threshold, [(0, 0), (0, 1)], constant_values=True).argmax(axis=1)


def compute_scores(
    results: ExitResults, rankings: Sequence[Ranking], threshold: float
) -> dict[str, float]:
    """Returns the `accuracy` at `threshold`, and `ndcg_at_10` if there are `rankings`."""
    exits = find_exits(results.uncertainties, threshold)
    selected = np.arange(len(exits)), exits
    scores = {"accuracy": float(results.accuracies[selected].mean(dtype=np.float64))}
    if rankings:
        logits = results.first_logits[selected]
        values = [_compute_ndcg(logits[ranking.rows], ranking.gains) for ranking in rankings]
        scores["ndcg_at_10"] = float(np.mean(values))
    return scores


def select_threshold(results: ExitResults, rankings: Sequence[Ranking]) -> float:
    """Returns the largest threshold up to which no score falls by more than `MAX_SCORE_LOSS`.

    The loss in accuracy includes a margin of one more wrong row, as in conformal risk control
    (Angelopoulos et al., 2022), so that the bound also holds on average for new rows.
    """
    row_count, threshold = len(results.accuracies), 0.0
    minimums = {k: v - MAX_SCORE_LOSS for k, v in compute_scores(results, rankings, 0).items()}
    minimums["accuracy"] += (1 - MAX_SCORE_LOSS) / row_count
    quantiles = np.quantile(results.uncertainties, np.linspace(0, 1, _CANDIDATE_COUNT))
    for candidate in sorted({min(float(f"{value:.3g}"), 1.0) for value in quantiles}):
        scores = compute_scores(results, rankings, candidate)
        if any(scores[name] < minimum for name, minimum in minimums.items()):
            break
        threshold = candidate
    return threshold


def _compute_ndcg(logits: np.ndarray, gains: np.ndarray) -> float:
    top_gains = gains[np.argsort(-logits, kind="stable")[:_RANKING_CUTOFF]]
    ideal_gains = np.sort(gains)[::-1][:_RANKING_CUTOFF]
    discounts = 1 / np.log2(np.arange(len(top_gains)) + 2)
    return float(top_gains @ discounts / (ideal_gains @ discounts))
