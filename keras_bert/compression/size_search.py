"""Finds the largest speedup whose loss of score is acceptable, with few candidates."""

from __future__ import annotations

import bisect
from collections.abc import Callable

# The sizes to choose from, as estimated speedups.
SPEEDUPS = (1.1, 1.2, 1.35, 1.5, 1.7, 1.9, 2.1, 2.35, 2.6, 3.0, 3.4, 4.0, 5.0, 6.5, 8.0)
# The loss grows about as `(speedup - 1) ** _LOSS_EXPONENT`. This only guides the order of trials.
_LOSS_EXPONENT = 1.5

LossFn = Callable[[float], float]  # Builds the model of a speedup, and returns its loss of score.


def search_speedups(prune: LossFn, distill: LossFn | None, max_loss: float) -> None:
    """Builds the candidates that are likely to be the smallest within `max_loss`.

    Pruning is cheap and distillation is not. So interpolation finds the first size that fails
    without distillation, and that size is distilled. While distilled models pass, the next is
    the smallest that would pass if distillation removed the same fraction of its loss.

    Args:
        prune: Prunes and refits. It must cache its results, as a speedup may be requested again.
        distill: Distills the result of `prune`. None for no distillation.
        max_loss: The largest acceptable loss.
    """

    def find_first_failure(loss_ratio: float, index: int) -> int:
        low, high = 0, len(SPEEDUPS)
        while low < high:
            loss = prune(SPEEDUPS[index]) * loss_ratio
            low, high = (low, index) if loss > max_loss else (index + 1, high)
            # A loss near 0 is mostly noise, so it says little about the distance to the limit.
            factor = (max_loss / max(loss, max_loss / 4, 1e-9)) ** (1 / _LOSS_EXPONENT)
            estimate = 1 + (SPEEDUPS[index] - 1) * factor
            index = min(max(bisect.bisect(SPEEDUPS, estimate) - 1, low), high - 1)
        return low

    index = find_first_failure(1.0, len(SPEEDUPS) // 2)
    while distill is not None and index < len(SPEEDUPS):
        loss = distill(SPEEDUPS[index])
        if loss > max_loss:
            return
        loss_ratio = max(loss, 0) / max(prune(SPEEDUPS[index]), max_loss, 1e-9)
        next_index = find_first_failure(loss_ratio, index) - 1
        if next_index <= index:
            return
        index = next_index
