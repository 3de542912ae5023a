"""Orders a sublayer's units by backward elimination, as in ZipLM (Kurtic et al., 2023).

A unit's importance is the error that remains once the other units are refitted to replace it
(Optimal Brain Surgeon), so one that the others predict is cheap to remove, however large it is.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg

from keras_bert.compression.pruning.statistics import SublayerStatistics
from keras_bert.compression.pruning.sublayers import Sublayer
from keras_bert.models.layer_shapes import ATTENTION

_DAMPING = 0.01
# The share of the metric that is isotropic: gradients describe only small errors.
_METRIC_SHRINKAGE = 0.1
# Matrix kernels work on tiles of up to 64 columns. A narrow layer gets finer steps.
_WIDTH_STEP, _NARROW_WIDTH_STEP, _MAX_NARROW_WIDTH = 64, 16, 512


class UnitRanking(NamedTuple):
    """The importance of one sublayer's units.

    Attributes:
        units: Their indices, most important first.
        counts: The numbers of units that the sublayer may keep, from all to 0.
        errors: The estimated squared error of the task's outputs at each of `counts`.
    """

    units: np.ndarray
    counts: np.ndarray
    errors: np.ndarray


def rank_units(sublayer: Sublayer, statistics: SublayerStatistics) -> UnitRanking:
    """Returns the ranking of the units of `sublayer`, given its `statistics`."""
    units, size = np.arange(sublayer.unit_count), sublayer.unit_size
    if sublayer.output_kernel is None:
        return UnitRanking(units, np.zeros(1, int), np.zeros(1))
    step = _WIDTH_STEP if len(units) > _MAX_NARROW_WIDTH else _NARROW_WIDTH_STEP
    inverse = linalg.inv(statistics.moments.compute_gram(_DAMPING), assume_a="pos").astype(
        np.float32
    )
    kernel = sublayer.output_kernel.numpy() @ _factor_metric(statistics)
    removed_units, counts, errors = [], [len(units)], [0.0]
    while len(units):
        if sublayer.name == ATTENTION:
            indices = _select_head(inverse, kernel, size)
        else:
            indices = _select_neurons(inverse, kernel, len(units) % step or step)
        is_removed = np.isin(np.arange(len(units)), indices)
        inverse, kernel, error = _eliminate_features(inverse, kernel, is_removed.repeat(size))
        removed_units += units[indices].tolist()
        units = units[~is_removed]
        counts.append(len(units))
        errors.append(errors[-1] + error)
    return UnitRanking(np.array(removed_units[::-1]), np.array(counts), np.array(errors))


def _factor_metric(statistics: SublayerStatistics) -> np.ndarray:
    """Returns the matrix that maps an error to a vector whose squared norm is its cost.

    With the token weights of `statistics`, the costs are comparable between sublayers.
    """
    metric = statistics.gradient_gram.astype(np.float64) / statistics.moments.weight_sum
    isotropic_metric = np.eye(len(metric)) * (np.trace(metric) / len(metric) + 1e-30)
    metric += _METRIC_SHRINKAGE * (isotropic_metric - metric)
    return np.linalg.cholesky(metric).astype(np.float32)


def _select_head(inverse: np.ndarray, kernel: np.ndarray, head_size: int) -> list[int]:
    """Returns the head with the lowest error. The arguments are as in `_eliminate_features`."""
    heads = (slice(start, start + head_size) for start in range(0, len(kernel), head_size))
    errors = [np.sum(kernel[h] * np.linalg.solve(inverse[h, h], kernel[h])) for h in heads]
    return [int(np.argmin(errors))]


def _select_neurons(inverse: np.ndarray, kernel: np.ndarray, count: int) -> list[int]:
    """Returns `count` neurons to remove. The other arguments are as in `_eliminate_features`.

    They are eliminated one at a time, because two equal neurons both have a low error until one
    is gone. Only the most promising candidates are updated, which is much cheaper.
    """
    candidates = np.argsort(np.square(kernel).sum(axis=1) / np.diag(inverse))[: 2 * count]
    inverse, kernel = inverse[np.ix_(candidates, candidates)], kernel[candidates]
    selected: list[int] = []
    for _ in range(count):
        errors = np.einsum("ij,ij->i", kernel, kernel) / np.maximum(np.diag(inverse), 1e-30)
        errors[selected] = np.inf
        selected.append(index := int(errors.argmin()))
        factors = inverse[:, index, None] / inverse[index, index]
        kernel, inverse = kernel - factors * kernel[index], inverse - factors * inverse[index]
        kernel[selected] = 0
    return candidates[selected].tolist()


def _eliminate_features(
    inverse: np.ndarray, kernel: np.ndarray, is_removed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Removes features from a least-squares fit.

    Args:
        inverse: The inverse of the features' Gram matrix.
        kernel: The fit's `[features, outputs]` solution.
        is_removed: `bool[features]`.

    Returns:
        `inverse` and `kernel` for the remaining features, and the increase of the squared error.
    """
    is_kept, rows = ~is_removed, inverse[is_removed]
    block_inverse = np.linalg.inv(rows[:, is_removed].astype(np.float64)).astype(np.float32)
    factors, removed_kernel = rows[:, is_kept].T @ block_inverse, kernel[is_removed]
    error = float(np.sum(removed_kernel * (block_inverse @ removed_kernel)))
    inverse = inverse[is_kept].compress(is_kept, axis=1)
    inverse -= factors @ rows[:, is_kept]
    return inverse, kernel[is_kept] - factors @ removed_kernel, error
