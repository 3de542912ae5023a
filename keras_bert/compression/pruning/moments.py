"""Weighted second moments of a stream of rows."""

import numpy as np
from scipy import linalg


class Moments:
    """Accumulates the sums that determine a weighted least-squares fit of targets to features.

    Args:
        feature_count: The number of features.
        target_count: The number of targets.
        is_centered: Whether the fit has a bias, so that the moments are about the means.

    Attributes:
        weight_sum: The total weight of the rows.
    """

    def __init__(self, feature_count: int, target_count: int, is_centered: bool) -> None:
        self._is_centered, self.weight_sum = is_centered, 0.0
        self._gram = np.zeros((feature_count, feature_count), np.float32)
        self._cross_products = np.zeros((feature_count, target_count), np.float32)
        self._feature_sums, self._target_sums = np.zeros(feature_count), np.zeros(target_count)
        self._origin = np.zeros(feature_count, np.float32)

    def add_rows(self, features: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> None:
        """Adds `features`, `[rows, features]`, with `targets`, `[rows, targets]`, and `weights`."""
        if self._is_centered and not self.weight_sum:
            # Sums about a point near the mean keep float32 accurate.
            self._origin = np.average(features, axis=0, weights=weights)
        scales = np.sqrt(weights)
        scaled_features = (features - self._origin) * scales[:, None]
        self._gram += scaled_features.T @ scaled_features
        self._cross_products += scaled_features.T @ (targets * scales[:, None])
        self._feature_sums += scales @ scaled_features
        self._target_sums += weights @ targets
        self.weight_sum += float(weights.sum())

    def compute_gram(self, damping: float) -> np.ndarray:
        """Returns the features' Gram matrix, plus `damping` times its mean diagonal entry."""
        gram = (self._gram - self._compute_mean_products(self._feature_sums)).astype(np.float64)
        gram[np.diag_indices_from(gram)] += damping * np.trace(gram) / max(len(gram), 1) + 1e-12
        return gram

    def solve(
        self, damping: float, prior: np.ndarray | float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the kernel and the bias of a ridge regression.

        Args:
            damping: The penalty, relative to the mean variance of the features.
            prior: The kernel from which the penalty measures the distance.
        """
        gram = self.compute_gram(damping)
        penalty = damping / (1 + damping) * np.trace(gram) / max(len(gram), 1)
        cross_products = self._cross_products - self._compute_mean_products(self._target_sums)
        kernel = linalg.solve(gram, cross_products + penalty * prior, assume_a="pos")
        feature_means = self._feature_sums / self.weight_sum + self._origin
        bias = self._target_sums / self.weight_sum - feature_means @ kernel
        return kernel.astype(np.float32), bias.astype(np.float32) * self._is_centered

    def _compute_mean_products(self, sums: np.ndarray) -> np.ndarray:
        factors = self._feature_sums / self.weight_sum * self._is_centered
        return np.outer(factors.astype(np.float32), sums.astype(np.float32))
