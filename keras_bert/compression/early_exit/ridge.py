"""Ridge regression on a stream of rows, in memory that does not grow with their number."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

# The candidate penalties, for features of unit variance. The lower bound prevents a fit to fewer
# rows than features from interpolating them, which generalized cross-validation can prefer.
_PENALTIES = np.geomspace(10, 1e6, 21)


class LinearFit(NamedTuple):
    """Predicts `features @ kernel + bias`, with an estimated mean squared `error` on new rows."""

    kernel: np.ndarray
    bias: np.ndarray
    error: float


class RidgeRegression:
    """Accumulates the sums that determine a linear map from features to targets.

    Args:
        feature_size: The number of features.
        target_size: The number of targets.
    """

    def __init__(self, feature_size: int, target_size: int) -> None:
        self._row_count, self._target_square_sum = 0, 0.0
        self._feature_sums, self._target_sums = np.zeros(feature_size), np.zeros(target_size)
        self._gram = np.zeros((feature_size, feature_size))
        self._cross_products = np.zeros((feature_size, target_size))

    def add_rows(self, features: np.ndarray, targets: np.ndarray) -> None:
        """Adds `[rows, feature_size]` features with their `[rows, target_size]` targets."""
        features, targets = features.astype(np.float64), targets.astype(np.float64)
        self._row_count += len(features)
        self._feature_sums += features.sum(axis=0)
        self._target_sums += targets.sum(axis=0)
        self._target_square_sum += float(np.square(targets).sum())
        self._gram += features.T @ features
        self._cross_products += features.T @ targets

    def solve(self, relative_noise: float = 0.0) -> LinearFit:
        """Returns the fit for the penalty with the lowest estimated test error.

        The estimate is generalized cross-validation (Golub, Heath and Wahba, 1979).

        Args:
            relative_noise: The standard deviation of the noise that new rows will have in every
                feature, as a fraction of the root mean square of all features. The fit minimizes
                the error under that noise, so it gives little weight to any direction in which
                the rows vary less.
        """
        row_count = self._row_count
        feature_means, target_means = self._feature_sums / row_count, self._target_sums / row_count
        gram = self._gram - row_count * np.outer(feature_means, feature_means)
        cross_products = self._cross_products - row_count * np.outer(feature_means, target_means)
        noise_square_sum = relative_noise**2 * np.diag(self._gram).mean()
        gram[np.diag_indices_from(gram)] += noise_square_sum
        scales = np.sqrt(np.maximum(np.diag(gram) / row_count, 1e-8))
        eigenvalues, eigenvectors = linalg.eigh(gram / np.outer(scales, scales), driver="evd")
        projections = eigenvectors.T @ (cross_products / scales[:, None])
        total_error = self._target_square_sum - row_count * target_means @ target_means
        projection_squares = np.square(projections).sum(axis=1)
        noise_eigenvalues = (noise_square_sum / scales**2) @ np.square(eigenvectors)

        def estimate_test_error(penalty: float) -> float:
            denominators = eigenvalues + penalty
            explained = projection_squares @ ((eigenvalues + 2 * penalty) / denominators**2)
            fitted_degrees = ((eigenvalues - noise_eigenvalues) / denominators).sum()
            residual_degrees = row_count - 1 - fitted_degrees
            squared_error = max(total_error - explained, 0) / len(target_means)
            return row_count * squared_error / max(residual_degrees, 1e-6) ** 2

        penalty = min(_PENALTIES, key=estimate_test_error)
        kernel = eigenvectors @ (projections / (eigenvalues + penalty)[:, None]) / scales[:, None]
        return LinearFit(
            kernel, target_means - feature_means @ kernel, estimate_test_error(penalty)
        )
