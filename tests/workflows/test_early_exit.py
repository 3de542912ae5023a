"""`finetune --early_exit`, and the calibration of its threshold."""

import shutil

import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

import keras_bert
from keras_bert import InputError
from keras_bert.workflows import exit_calibration
from keras_bert.workflows.exit_calibration import ExitResults, Ranking
from tests import tiny
from tests.workflows import samples

HELD_OUT_ROWS = samples.create_rows(400, seed=3)


@pytest.fixture(scope="module")
def unlabeled_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("unlabeled") / "texts.txt"
    path.write_text("\n".join(text for text, _ in samples.create_rows(800, seed=2)))
    return path


@pytest.fixture(scope="module")
def heads_only_run(get_finished_run, unlabeled_file, tmp_path_factory):
    """The arguments and the result of adding heads to a fine-tuned model, without labels."""
    arguments = {
        "model": get_finished_run("classify")[0]["output_dir"],
        "train_file": unlabeled_file,
        "output_dir": tmp_path_factory.mktemp("exit") / "model",
        "early_exit": True,
    }
    return arguments, keras_bert.finetune(**arguments)


def predict_labels(directory, **settings):
    records = keras_bert.load(directory, **settings).infer([text for text, _ in HELD_OUT_ROWS])
    return tiny.get_column(records, "label")


def simulate_results(row_count, seed):
    """Rows for which the one early head is wrong with the probability of its uncertainty."""
    generator = np.random.default_rng(seed)
    uncertainties = generator.random((row_count, 1)) / 4
    accuracies = np.hstack(
        [generator.random((row_count, 1)) > uncertainties, np.ones((row_count, 1))]
    )
    return ExitResults(uncertainties, accuracies, accuracies)


def test_finetuned_model_keeps_its_weights(heads_only_run):
    arguments, _ = heads_only_run
    expected, actual = (
        tiny.compute_logits(arguments[name], tiny.TEXTS) for name in ("model", "output_dir")
    )
    np.testing.assert_array_equal(actual, expected)


def test_calibrated_threshold_is_stored(heads_only_run):
    arguments, metrics = heads_only_run
    threshold = keras_bert.load(arguments["output_dir"]).exit_threshold
    assert threshold == metrics["early_exit"]["exit_threshold"] > 0


def test_heads_save_layers_and_keep_accuracy_on_new_rows(heads_only_run):
    arguments, metrics = heads_only_run
    expected = np.array([fruit for _, fruit in HELD_OUT_ROWS])
    full, early = (
        np.mean(predict_labels(arguments[k]) == expected) for k in ("model", "output_dir")
    )
    assert metrics["early_exit"]["mean_layers"] < 1.5
    assert early >= full - 0.01


def test_heads_are_added_in_place_with_given_threshold(run, heads_only_run, tmp_path):
    arguments, _ = heads_only_run
    directory = shutil.copytree(arguments["model"], tmp_path / "model")
    run(
        "finetune", **arguments | {"model": directory, "output_dir": directory}, exit_threshold=0.25
    )
    assert keras_bert.load(directory).exit_threshold == 0.25


def test_output_directory_with_other_model_is_refused(heads_only_run, get_model_directory):
    with pytest.raises(InputError, match="holds another model"):
        keras_bert.finetune(**heads_only_run[0] | {"output_dir": get_model_directory("classify")})


def test_too_few_rows_store_zero_threshold(heads_only_run, get_finished_run, tmp_path, caplog):
    paths = {"train_file": get_finished_run("classify")[0]["train_file"], "output_dir": tmp_path}
    keras_bert.finetune(**heads_only_run[0] | paths)
    assert keras_bert.load(tmp_path).exit_threshold == 0
    assert "needs 200 held-out rows" in caplog.text


def test_base_model_is_finetuned_and_scored_with_heads(create_arguments):
    arguments = create_arguments(early_exit=True, num_train_epochs=4)
    arguments["eval_file"].write_text(samples.format_csv(HELD_OUT_ROWS))
    metrics = keras_bert.finetune(**arguments)
    scores = keras_bert.evaluate(model=arguments["output_dir"], eval_file=arguments["eval_file"])
    assert metrics["early_exit"]["held_out_examples"] == len(HELD_OUT_ROWS)
    assert metrics["early_exit"]["accuracy_loss"] <= 0.005
    assert metrics["accuracy"] == scores["accuracy"] > 0.6


@pytest.mark.parametrize("source", ["model", "teacher"])
def test_further_training_drops_heads(heads_only_run, create_arguments, source):
    overrides = {"model": None, source: heads_only_run[0]["output_dir"], "num_train_steps": 3}
    arguments = create_arguments(**overrides, eval_file=None)
    keras_bert.finetune(**arguments)
    assert keras_bert.load(arguments["output_dir"]).exit_threshold is None


@pytest.mark.parametrize(
    ("task", "overrides", "message"),
    [
        ("tag", {}, "requires `task=classify`"),
        ("classify", {"problem_type": "regression"}, "does not apply to a regression"),
    ],
)
def test_unsupported_task_is_refused_before_training(create_arguments, task, overrides, message):
    def format_scores(rows):
        return samples.format_csv([(text, len(text)) for text, _ in rows])

    format_rows = format_scores if overrides else None
    arguments = create_arguments(task, format_rows, early_exit=True, **overrides)
    with pytest.raises(InputError, match=message):
        keras_bert.finetune(**arguments)
    assert not (arguments["output_dir"] / "config.json").exists()


@pytest.mark.parametrize("row_count", [300, 3000])
def test_threshold_bounds_mean_loss_on_new_rows(row_count):
    thresholds = np.array(
        [exit_calibration.select_threshold(simulate_results(row_count, i), []) for i in range(60)]
    )
    # The uncertainty is uniform up to 1/4, so the loss at a threshold t is 2 * t**2.
    assert 0.002 < np.mean(2 * thresholds**2) <= 0.0055


def test_threshold_preserves_ranking():
    # The head has the right sign, but above an uncertainty of 0.5 it reverses the order.
    uncertainties = np.linspace(0, 1, 1000).reshape(-1, 1)
    logits = np.tile([-1.0, -2.0], 500)
    early_logits = np.where(uncertainties[:, 0] > 0.5, -3 - logits, logits)
    results = ExitResults(uncertainties, np.ones((1000, 2)), np.stack([early_logits, logits], 1))
    rankings = [Ranking(rows, np.array([1, 0])) for rows in np.arange(1000).reshape(-1, 2)]
    assert exit_calibration.select_threshold(results, []) == 1
    assert 0.5 < exit_calibration.select_threshold(results, rankings) < 0.52


def test_ranking_score_equals_scikit_learn():
    generator = np.random.default_rng(0)
    logits, gains = generator.normal(size=(30, 2)), generator.integers(3, size=30)
    results = ExitResults(np.ones((30, 1)), np.ones((30, 2)), logits)
    scores = exit_calibration.compute_scores(results, [Ranking(np.arange(30), gains)], 0)
    expected = sklearn_metrics.ndcg_score([gains], [logits[:, 1]], k=10)
    assert scores["ndcg_at_10"] == pytest.approx(expected)
