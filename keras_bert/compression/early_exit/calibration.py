"""Chooses the exit threshold from held-out rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

MAX_SCORE_LOSS = 0.005
# With fewer rows, the margin of `select_threshold_index` alone exceeds `MAX_SCORE_LOSS`.
MIN_ROW_COUNT = math.ceil(1 / MAX_SCORE_LOSS)
# The thresholds to choose from. Uncertainties cluster near 0 and 1, and so do these.
CANDIDATE_THRESHOLDS = sorted(
    {0.0, 1.0, *(float(f"{value:.3g}") for value in special.expit(np.linspace(-12, 7, 400)))}
)
_RANKING_CUTOFF = 10


class ExitResults(NamedTuple):
    """What each held-out row would be served at each of some thresholds, which ascend from 0.

    Attributes:
        accuracies: `[rows, thresholds]`, from `compute_accuracies`.
        first_logits: `[rows, thresholds]`, by which a reranker sorts.
        layer_counts: `[sequences, thresholds]`, the number of layers that each window runs.
    """

    accuracies: np.ndarray
    first_logits: np.ndarray
    layer_counts: np.ndarray


class Ranking(NamedTuple):
    """The candidates of one query: their `rows`, and the relevance `gains` of each."""

    rows: np.ndarray
    gains: np.ndarray


def compute_accuracies(logits: np.ndarray, targets: np.ndarray, is_softmax: bool) -> np.ndarray:
    """Returns the probability that the prediction for each row is right.

    Args:
        logits: `[rows, units]`.
        targets: The `[rows, units]` probability of each label.
        is_softmax: Whether there is one label for each row. Otherwise all labels must be right.
    """
    if is_softmax:
        return targets[np.arange(len(logits)), logits.argmax(axis=1)]
    probabilities = targets.clip(0, 1)
    return np.where(logits > 0, probabilities, 1 - probabilities).prod(axis=1)


def find_exits(uncertainties: np.ndarray, threshold: float) -> np.ndarray:
    """Returns each sequence's last layer, given `uncertainties` of shape `[sequences, exits]`."""
    return np.pad(uncertainties < threshold, [(0, 0), (0, 1)], constant_values=True).argmax(axis=1)


def compute_scores(
    results: ExitResults, rankings: Sequence[Ranking], threshold_index: int
) -> dict[str, float]:
    """Returns the `accuracy` at `threshold_index`, and `ndcg_at_10` if there are `rankings`."""
    scores = {"accuracy": float(results.accuracies[:, threshold_index].mean(dtype=np.float64))}
    if rankings:
        logits = results.first_logits[:, threshold_index]
        values = [_compute_ndcg(logits[ranking.rows], ranking.gains) for ranking in rankings]
        scores["ndcg_at_10"] = float(np.mean(values))
    return scores


def select_threshold_index(results: ExitResults, rankings: Sequence[Ranking]) -> int:
    """Returns the last threshold up to which no score falls by more than `MAX_SCORE_LOSS`.

    The loss in accuracy includes a margin of one more wrong row, as in conformal risk control
    (Angelopoulos et al., 2022), so that the bound also holds on average for new rows. A threshold
    that changes no exit of `results` has no evidence for it, and is skipped.
    """
    minimums = {k: v - MAX_SCORE_LOSS for k, v in compute_scores(results, rankings, 0).items()}
    minimums["accuracy"] += (1 - MAX_SCORE_LOSS) / len(results.accuracies)
    selected_index = 0
    for index in (np.flatnonzero(np.diff(results.layer_counts.sum(axis=0))) + 1).tolist():
        scores = compute_scores(results, rankings, index)
        if any(scores[name] < minimum for name, minimum in minimums.items()):
            break
        selected_index = index
    return selected_index


def _compute_ndcg(logits: np.ndarray, gains: np.ndarray) -> float:
    top_gains = gains[np.argsort(-logits, kind="stable")[:_RANKING_CUTOFF]]
    ideal_gains = np.sort(gains)[::-1][:_RANKING_CUTOFF]
    discounts = 1 / np.log2(np.arange(len(top_gains)) + 2)
    return float(top_gains @ discounts / (ideal_gains @ discounts))
