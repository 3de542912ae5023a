"""`finetune --early_exit`, and the calibration of its threshold."""

import shutil

import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

import keras_bert
from keras_bert import InputError
from keras_bert.compression.early_exit import calibration
from keras_bert.compression.early_exit.calibration import CANDIDATE_THRESHOLDS, ExitResults, Ranking
from tests import tiny
from tests.workflows import samples

HELD_OUT_ROWS = samples.create_rows(400, seed=3)


def predict_labels(directory, **settings):
    records = keras_bert.load(directory, **settings).infer([text for text, _ in HELD_OUT_ROWS])
    return tiny.get_column(records, "label")


def create_results(uncertainties, accuracies, logits):
    """Returns the results at each candidate threshold, given `[rows, 2]` values by exit."""
    exits = (uncertainties >= np.array(CANDIDATE_THRESHOLDS)).astype(int)
    return ExitResults(*(np.take_along_axis(x, exits, 1) for x in (accuracies, logits)), exits + 1)


def select_threshold(results, rankings=()):
    return CANDIDATE_THRESHOLDS[calibration.select_threshold_index(results, rankings)]


def simulate_results(row_count, seed):
    """Rows for which the one early head is wrong with the probability of its uncertainty."""
    generator = np.random.default_rng(seed)
    uncertainties = generator.random((row_count, 1)) / 4
    accuracies = np.hstack(
        [generator.random((row_count, 1)) > uncertainties, np.ones((row_count, 1))]
    )
    return create_results(uncertainties, accuracies, accuracies)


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


def test_heads_are_not_added_in_place_for_other_settings(heads_only_run, tmp_path):
    directory = shutil.copytree(heads_only_run[0]["model"], tmp_path / "model")
    paths = {"model": directory, "output_dir": directory}
    with pytest.raises(InputError, match=r"other settings.*`output_dir`"):
        keras_bert.finetune(**heads_only_run[0] | paths, long_text="windows")


@pytest.mark.parametrize(
    "flags",
    [
        {"learning_rate": 1e-3},
        {"num_train_epochs": 2},
        {"lora_rank": 2},
        {"keep_best": False},
        {"labels": "red,green,blue"},
        {"problem_type": "multi_label_classification"},
    ],
    ids=lambda flags: next(iter(flags)),
)
def test_training_flag_is_refused_for_finetuned_model(heads_only_run, tmp_path, flags):
    with pytest.raises(InputError, match=f"`{next(iter(flags))}`.*already fine-tuned"):
        keras_bert.finetune(**heads_only_run[0] | flags | {"output_dir": tmp_path})


@pytest.mark.parametrize(("long_text", "is_pair"), [("head_tail", True), ("windows", False)])
def test_calibration_reports_loss_of_served_records(heads_only_run, tmp_path, long_text, is_pair):
    rows = [
        (*["a door"] * is_pair, f"{'the good door is in a ' * (index % 4)}{text}", fruit)
        for index, (text, fruit) in enumerate(HELD_OUT_ROWS)
    ]
    path, header = tmp_path / "rows.csv", "text,text_pair,label" if is_pair else "text,label"
    path.write_text(samples.format_csv(rows, header))
    arguments = {"train_file": path, "eval_file": path, "output_dir": tmp_path / "model"}
    arguments |= {"long_text": long_text, "max_seq_length": 12, "exit_threshold": 0.9}
    metrics = keras_bert.finetune(**heads_only_run[0] | arguments)
    complete = keras_bert.evaluate(model=tmp_path / "model", eval_file=path, exit_threshold=0)
    expected_loss = complete["accuracy"] - metrics["accuracy"]
    assert expected_loss != 0
    assert metrics["early_exit"]["accuracy_loss"] == pytest.approx(expected_loss)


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
    thresholds = np.array([select_threshold(simulate_results(row_count, i)) for i in range(60)])
    # The uncertainty is uniform up to 1/4, so the loss at a threshold t is 2 * t**2.
    assert 0.002 < np.mean(2 * thresholds**2) <= 0.0055


def test_threshold_stays_within_observed_uncertainties():
    values = np.ones((300, 2))
    results = create_results(np.linspace(0, 0.2, 300)[:, None], values, values)
    assert 0.2 < select_threshold(results) < 0.21


def test_threshold_preserves_ranking():
    # The head has the right sign, but above an uncertainty of 0.5 it reverses the order.
    uncertainties = np.linspace(0, 1, 1000).reshape(-1, 1)
    logits = np.tile([-1.0, -2.0], 500)
    early_logits = np.where(uncertainties[:, 0] > 0.5, -3 - logits, logits)
    results = create_results(uncertainties, np.ones((1000, 2)), np.stack([early_logits, logits], 1))
    rankings = [Ranking(rows, np.array([1, 0])) for rows in np.arange(1000).reshape(-1, 2)]
    assert select_threshold(results) > 0.99
    assert 0.5 < select_threshold(results, rankings) < 0.52


def test_ranking_score_equals_scikit_learn():
    generator = np.random.default_rng(0)
    logits, gains = generator.normal(size=(30, 2)), generator.integers(3, size=30)
    results = create_results(np.ones((30, 1)), np.ones((30, 2)), logits)
    scores = calibration.compute_scores(results, [Ranking(np.arange(30), gains)], 0)
    expected = sklearn_metrics.ndcg_score([gains], [logits[:, 1]], k=10)
    assert scores["ndcg_at_10"] == pytest.approx(expected)
