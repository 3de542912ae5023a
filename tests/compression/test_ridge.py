import numpy as np
import pytest
from sklearn import linear_model, pipeline, preprocessing

from keras_bert.compression.early_exit import ridge


def sample_rows(row_count, seed):
    """Returns features of very different scales, and two noisy linear targets."""
    generator = np.random.default_rng(seed)
    values = generator.normal(size=(row_count, 40))
    targets = values @ np.random.default_rng(0).normal(size=(40, 2)) / 4 + 3
    return values * np.geomspace(0.1, 100, 40) + 50, targets + generator.normal(0, 2, targets.shape)


def fit_in_chunks(features, targets, relative_noise=0.0):
    regression = ridge.RidgeRegression(features.shape[1], targets.shape[1])
    for rows in np.array_split(np.arange(len(features)), 3):
        regression.add_rows(features[rows], targets[rows])
    return regression.solve(relative_noise)


def test_ridge_equals_scikit_learn(monkeypatch):
    monkeypatch.setattr(ridge, "_PENALTIES", [30.0])
    features, targets = sample_rows(100, seed=1)
    reference = pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.Ridge(30.0))
    expected = reference.fit(features, targets).predict(features)
    fit = fit_in_chunks(features, targets)
    np.testing.assert_allclose(features @ fit.kernel + fit.bias, expected, atol=1e-6)


def test_ridge_estimates_error_on_new_rows():
    fit = fit_in_chunks(*sample_rows(400, seed=1))
    features, targets = sample_rows(5000, seed=2)
    actual_error = np.square(features @ fit.kernel + fit.bias - targets).mean()
    assert fit.error == pytest.approx(actual_error, rel=0.1)


def test_fit_tolerates_noise_in_near_constant_features():
    generator = np.random.default_rng(0)
    values = generator.normal(size=(20_000, 10))
    # The near-constant features are the better predictors until there is noise.
    features = np.hstack([1 + values * 1e-3, values + generator.normal(0, 0.1, values.shape)])
    targets = values[:, :2]
    fit = fit_in_chunks(features, targets, relative_noise=0.03)
    features += generator.normal(0, 0.03, features.shape)
    actual_error = np.square(features @ fit.kernel + fit.bias - targets).mean()
    assert actual_error < 0.012  # The other features alone give 0.1**2 + 0.03**2.
    assert fit.error == pytest.approx(actual_error, rel=0.1)
