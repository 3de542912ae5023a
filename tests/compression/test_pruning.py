"""Ranking, allocation, refitting and the search, against brute force and planted redundancy."""

import functools
import itertools
import types

import numpy as np
import pytest
import tensorflow as tf
from sklearn import linear_model

import keras_bert
from keras_bert.compression import size_search
from keras_bert.compression.pruning import allocation, ranking
from keras_bert.compression.pruning.moments import Moments
from keras_bert.compression.pruning.pruner import Pruner
from keras_bert.compression.pruning.statistics import SublayerStatistics
from keras_bert.compression.pruning.sublayers import list_sublayers
from keras_bert.data.examples import TextExample
from keras_bert.data.packed_dataset import PackedBatchSampler
from keras_bert.layers.named_weights import get_named_weights
from keras_bert.models.checkpoint_editing import replace_layers
from keras_bert.tasks import load_checkpoint
from tests import tiny
from tests.models import references


@pytest.mark.parametrize("has_bias", [False, True])
def test_moments_solve_weighted_ridge_regression(has_bias):
    random = np.random.default_rng(0)
    features, targets = random.normal(3, 1, (90, 5)), random.normal(1, 1, (90, 2))
    weights, prior, moments = random.random(90), random.normal(size=(5, 2)), Moments(5, 2, has_bias)
    for rows in np.split(np.arange(90), 3):
        moments.add_rows(features[rows], targets[rows], weights[rows])
    kernel, bias = moments.solve(0.5, prior)

    deviations = features - has_bias * np.average(features, axis=0, weights=weights)
    reference = linear_model.Ridge(0.5 * np.mean(weights @ deviations**2), fit_intercept=has_bias)
    reference.fit(features, targets - features @ prior, weights)
    np.testing.assert_allclose(kernel, reference.coef_.T + prior, atol=1e-3)
    np.testing.assert_allclose(bias, reference.intercept_, atol=1e-3)


@pytest.mark.parametrize(("name", "unit_size"), [("attention", 8), ("feed_forward", 1)])
def test_ranking_keeps_one_of_two_equal_units_and_predicts_error(name, unit_size):
    random = np.random.default_rng(0)
    features = np.tile(random.normal(size=(500, 16)), 2).astype(np.float32)
    kernel = random.normal(size=(32, 6)).astype(np.float32)
    statistics = SublayerStatistics(Moments(32, 0, False), 500 * np.eye(6))
    statistics.moments.add_rows(features, features[:, :0], np.ones(500, np.float32))
    sublayer = types.SimpleNamespace(
        name=name,
        unit_count=32 // unit_size,
        unit_size=unit_size,
        output_kernel=tf.constant(kernel),
    )
    units, counts, errors = ranking.rank_units(sublayer, statistics)
    half = 16 // unit_size
    assert sorted(units[:half] % half) == list(range(half))
    total_error = np.square(features @ kernel).sum()
    assert errors[-1] == pytest.approx(total_error, rel=0.03)
    assert errors[list(counts).index(half)] < 0.03 * total_error


@pytest.mark.parametrize("speedup", [1.3, 2])
def test_allocation_has_lowest_error_within_time(get_task, speedup):
    stack, random = get_task("tag").encoder.layer_stack, np.random.default_rng(0)
    sublayers, time_model = list_sublayers(stack), allocation.TimeModel(stack.config, 20, False)
    options = [np.arange(s.unit_count, -1, -1 if s.name == "attention" else -16) for s in sublayers]
    rankings = [ranking.UnitRanking(None, n, random.random(len(n)).cumsum()) for n in options]

    def evaluate(counts):
        rows = list(zip(sublayers, rankings, counts, strict=True))
        time = sum(time_model.estimate_times(s, np.array(n)) for s, _, n in rows)
        return time, sum(r.errors[list(r.counts).index(n)] for _, r, n in rows)

    results = list(map(evaluate, itertools.product(*options)))
    limit = results[0][0] * (1 / speedup - 0.06) / 0.94
    time, error = evaluate(allocation.allocate_units(sublayers, rankings, time_model, speedup))
    assert time <= 1.001 * limit
    assert error <= min(error for time, error in results if time <= 0.999 * limit)


def duplicate_units(encoder):
    """Makes the second half of each sublayer's units compute what the first half does."""
    for weight in get_named_weights(encoder.layer_stack):
        value = weight.get_value()
        if "query_key_value" in weight.name or "intermediate_dense" in weight.name:
            size = 32 if "query_key_value" in weight.name else 48
            halves = value.reshape(*value.shape[:-1], -1, 2, size // 2)
            halves[..., 1, :] = halves[..., 0, :]
        elif "relative_bias" in weight.name:
            value[:, 2:] = value[:, :2]
        weight.variable.assign(value)


@pytest.mark.parametrize(
    ("model_type", "head_name"),
    [("bert", "classifier"), ("mpnet", "tagger"), ("modernbert", "classifier")],
)
def test_pruning_removes_duplicate_units_without_changing_outputs(model_type, head_name, tmp_path):
    task = keras_bert.load(references.write_model(tmp_path, model_type, head_name))
    duplicate_units(task.encoder)
    words = np.random.default_rng(0).choice(tiny.WORDS[:29], (240, 8))
    examples = [TextExample(" ".join(row)) for row in words]
    pruner = Pruner(task, [task.tokenize_examples(examples[40:], labeled=False)], 2000, seed=0)
    batch = PackedBatchSampler(task.tokenize_examples(examples[:40], labeled=False), 40).get_batch(
        0
    )
    batch = tf.nest.map_structure(tf.constant, batch)
    expected = task.forward(batch).numpy()

    def compute_error(speedup):
        layer_stack = pruner.prune_layers(speedup)
        assert layer_stack.count_params() < 0.9 * task.encoder.layer_stack.count_params()
        pruned = load_checkpoint(replace_layers(task.to_checkpoint(), layer_stack), None)
        return np.abs(pruned.forward(batch) - expected).mean() / expected.std(axis=0).mean()

    assert compute_error(1.3) < 0.1 < compute_error(6)


@pytest.mark.parametrize("failure_index", range(len(size_search.SPEEDUPS) + 1))
@pytest.mark.parametrize("max_loss", [0, 0.01])
def test_search_finds_boundary_of_any_step_in_loss(failure_index, max_loss):
    tried_indices = set()

    def prune(speedup):
        tried_indices.add(index := size_search.SPEEDUPS.index(speedup))
        return 0.5 * (index >= failure_index)

    size_search.search_speedups(prune, None, max_loss)
    assert {failure_index - 1, failure_index} & {*range(len(size_search.SPEEDUPS))} <= tried_indices


@pytest.mark.parametrize(
    ("loss_ratio", "expected_distilled"),
    [(None, []), (1.0, [2.1]), (0.9, [2.1]), (0.5, [2.1, 4.0])],
)
def test_search_distills_only_sizes_that_may_pass(loss_ratio, expected_distilled):
    prune, distilled = functools.cache(lambda speedup: speedup / 200), []

    def distill(speedup):
        distilled.append(speedup)
        return loss_ratio * speedup / 200

    size_search.search_speedups(prune, loss_ratio and distill, 0.01)
    assert distilled == expected_distilled
    assert prune.cache_info().misses <= (8 if distilled[1:] else 3)
