"""Wherever two features meet, an export serves the trained model's records or is refused by name.

A sample of the cases runs by default, and all of them with `-m slow`. The sample depends on the
rotation in its test ids: a checksum of the package's source, or `KERAS_BERT_PAIRWISE_ROTATION`.
"""

import functools
import itertools
import os
import random
import zlib
from pathlib import Path

import numpy as np
import pytest

import keras_bert
from tests.pairwise import base_models, covering, pipeline
from tests.pairwise.factors import FACTORS, REFUSALS, REGRESSION_LEVELS
from tests.pairwise.tasks import TASKS, create_rows

TEST_ROWS = create_rows(200, seed=1)
# By precision: the fraction of records that may have another label, entity, answer or rank, which
# near ties cause, and the mean error of scores and vectors relative to their standard deviation.
TOLERANCES = {"float32": (0.005, 1e-3), "bfloat16": (0.04, 0.05), "int8": (0.04, 0.05)}
# In reduced precision, changes for which `is_near_tie` holds count towards this limit instead.
MAX_NEAR_TIE_FRACTION = 0.1
SCORE_FIELDS = {"score", "scores", "embedding"}

REGRESSION_CASES = [covering.complete_case(x, FACTORS, REFUSALS) for x in REGRESSION_LEVELS]
SUPPORTED_CASES = covering.create_supported_cases(FACTORS, REFUSALS, REGRESSION_CASES)
REFUSED_CASES = covering.create_refused_cases(FACTORS, REFUSALS)


def get_rotation():
    if rotation := os.environ.get("KERAS_BERT_PAIRWISE_ROTATION"):
        return int(rotation)
    paths = sorted(Path(keras_bert.__file__).parent.glob("*/*.py"))
    return zlib.crc32(b"".join(path.read_bytes() for path in paths))


def select_sample(rotation):
    generator = random.Random(rotation)
    return [*generator.sample(SUPPORTED_CASES, 3), generator.choice(REFUSED_CASES)]


def format_case(case):
    return "-".join(
        level if isinstance(level, str) else name for name, level in case.items() if level
    )


def list_leaves(value, path=()):
    """Returns the path and the value of each scalar in a record."""
    if not isinstance(value, dict | list):
        return [(path, value)]
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return [leaf for key, item in items for leaf in list_leaves(item, (*path, key))]


def split_records(records, task):
    """Returns the discrete values of each record, and its scores and vectors as a list."""
    decisions, scores = [], []
    for record, decision in zip(records, TASKS[task].get_decisions(records), strict=True):
        leaves = list_leaves(record)
        decisions.append([decision, *((k, v) for k, v in leaves if not isinstance(v, float))])
        scores.append([value for path, value in leaves if SCORE_FIELDS & set(path)])
    return decisions, scores


def is_near_tie(actual, expected):
    """Returns whether two records chose among many improbable candidates, with equal scores."""
    return expected.get("score", 1) < 0.2 and abs(actual["score"] - expected["score"]) < 0.02


def assert_records_match(actual, expected, case):
    actual_decisions, actual_scores = split_records(actual, case["task"])
    expected_decisions, expected_scores = split_records(expected, case["task"])
    is_same = [a == b for a, b in zip(actual_decisions, expected_decisions, strict=True)]
    max_mismatch_fraction, max_error = TOLERANCES[case["precision"]]
    is_changed = ~np.array(is_same)
    is_tied = np.array(list(map(is_near_tie, actual, expected))) & (case["precision"] != "float32")
    assert np.mean(is_changed & is_tied) <= MAX_NEAR_TIE_FRACTION
    mismatch_fraction = np.mean(is_changed & ~is_tied)
    assert mismatch_fraction <= max_mismatch_fraction
    actual_values, expected_values = (
        np.concatenate(list(itertools.compress(scores, is_same)))
        for scores in (actual_scores, expected_scores)
    )
    # Scores that lie close together, such as those of entities, get a minimum scale.
    error = np.abs(actual_values - expected_values).mean() / max(expected_values.std(), 0.25)
    print(f"mismatch_fraction={mismatch_fraction:.3f} error={error:.4f}")
    assert error <= max_error


@pytest.fixture(scope="module")
def get_base_directory(tmp_path_factory):
    return functools.cache(
        lambda family: base_models.write_base_model(tmp_path_factory.mktemp(family), family)
    )


@pytest.fixture
def check_case(get_base_directory, tmp_path):
    def compare_records(case):
        base_directory = get_base_directory(case["family"])
        model = pipeline.create_model(case, base_directory)
        pipeline.train_model(model, case)
        inputs = TASKS[case["task"]].create_inputs(TEST_ROWS)
        if case["compress"]:
            base_directory = tmp_path / "compressed"  # A weights file needs the same shapes.
            model = pipeline.compress_model(model, case, base_directory)
        if case["early_exit"]:
            model = pipeline.add_exit_heads(model, case, tmp_path)
        expected = model.infer(**inputs)
        assert len(set(map(repr, expected))) > len(expected) / 2, "the model ignores its input"
        model = pipeline.save_and_load(model, case, base_directory, tmp_path)
        actual = pipeline.export_and_load(model, case, tmp_path).infer(**inputs)
        assert_records_match(actual, expected, case)

    def check_case(case):
        if refusals := covering.find_refusals(case, REFUSALS):
            with pytest.raises(ValueError, match=refusals[0].message):
                compare_records(case)
        else:
            compare_records(case)

    return check_case


@pytest.mark.parametrize("case", select_sample(get_rotation()), ids=format_case)
@pytest.mark.parametrize("rotation", [get_rotation()], ids="rotation={}".format)
def test_sampled_case(check_case, rotation, case):
    print(f"Repeat this sample with KERAS_BERT_PAIRWISE_ROTATION={rotation}.")
    check_case(case)


@pytest.mark.slow
@pytest.mark.parametrize("case", SUPPORTED_CASES + REFUSED_CASES, ids=format_case)
def test_case(check_case, case):
    check_case(case)


def test_cases_cover_every_pair():
    assert not any(covering.find_refusals(case, REFUSALS) for case in SUPPORTED_CASES)
    for first, second in itertools.combinations(FACTORS, 2):
        refused_cases = (
            case
            for case in REFUSED_CASES
            if covering.find_refusals({name: case[name] for name in (first, second)}, REFUSALS)
        )
        actual = {(case[first], case[second]) for case in (*SUPPORTED_CASES, *refused_cases)}
        assert actual == set(itertools.product(FACTORS[first], FACTORS[second]))
