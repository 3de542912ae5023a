"""What a run does with an output directory that is not empty."""

import dataclasses
import json
import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from keras_bert import InputError
from keras_bert.training import resumable_run, trainer_state
from tests.training import toy

SHORT_SCHEDULE = dataclasses.replace(toy.SCHEDULE, num_train_steps=2)


def train_with_evaluation(directory, digest, selects_best=False, **changes):
    def evaluate(step, state):
        if selects_best:
            state["best_score"] = 1.0
        return resumable_run.Evaluation({"data": digest}, is_best=selects_best)

    config = toy.create_config(directory, **changes)
    return toy.train_model(
        config, SHORT_SCHEDULE, evaluate=evaluate, evaluation_steps=[2], evaluation_digest=digest
    )


def update_state_file(directory, **changes):
    path = directory / trainer_state.STATE_FILE
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_finished_run_returns_stored_metrics(finished_run, caplog):
    with caplog.at_level(logging.INFO, "keras_bert"):
        metrics = toy.train_model(toy.create_config(finished_run))
    assert "already finished at step 20" in caplog.text
    assert metrics == toy.read_metrics(finished_run)[-1]


def test_changed_setting_is_refused_by_name(finished_run):
    schedule = dataclasses.replace(toy.SCHEDULE, learning_rate=0.5)
    with pytest.raises(InputError, match=r"`learning_rate` was 0\.02 and is now 0\.5"):
        toy.train_model(toy.create_config(finished_run), schedule)


def test_allowed_change_without_remaining_steps_is_refused(finished_run):
    config = toy.create_config(finished_run, clip_norm=2, allow_changes=["clip_norm"])
    with pytest.raises(InputError, match="no step is left for the new `clip_norm`"):
        toy.train_model(config)


def test_allowed_change_of_step_count_continues_finished_run(finished_run, single_device_run):
    config = toy.create_config(finished_run, allow_changes=["num_train_steps"])
    toy.train_model(config, dataclasses.replace(toy.SCHEDULE, num_train_steps=25))
    assert [line["step"] for line in toy.read_metrics(finished_run)] == [5, 10, 15, 20, 25]
    assert not np.allclose(toy.load_weights(finished_run), toy.load_weights(single_device_run))


def test_missing_weights_file_is_written_again(finished_run, single_device_run):
    (finished_run / "weights.npy").unlink()
    toy.train_model(toy.create_config(finished_run))
    np.testing.assert_equal(toy.load_weights(finished_run), toy.load_weights(single_device_run))


def test_new_evaluation_data_is_evaluated(tmp_path):
    train_with_evaluation(tmp_path, "first")
    metrics = train_with_evaluation(tmp_path, "second")
    assert (metrics["step"], metrics["data"]) == (2, "second")


def test_new_evaluation_data_is_refused_after_model_selection(tmp_path):
    train_with_evaluation(tmp_path, "first", selects_best=True)
    with pytest.raises(InputError, match="allow_changes=eval_file"):
        train_with_evaluation(tmp_path, "second", selects_best=True)
    metrics = train_with_evaluation(tmp_path, "second", True, allow_changes=["eval_file"])
    assert metrics["data"] == "second"


def test_concurrent_run_is_refused(tmp_path):
    def start_second_run(step, state):
        with ThreadPoolExecutor() as executor, pytest.raises(InputError, match="another"):
            executor.submit(toy.train_model, config, SHORT_SCHEDULE).result()
        return resumable_run.Evaluation({"refused": True})

    config = toy.create_config(tmp_path)
    toy.train_model(config, SHORT_SCHEDULE, evaluate=start_second_run, evaluation_steps=[0])
    assert toy.read_metrics(tmp_path)[0] == {"step": 0, "refused": True}


@pytest.mark.parametrize("name", ["config.json", "vocab.txt", "special_tokens_map.json"])
def test_conflicting_user_file_is_refused_before_training(name, tmp_path):
    (tmp_path / name).write_text("user's content")
    with pytest.raises(InputError, match=name):
        toy.train_model(toy.create_config(tmp_path))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "user's content"}


def test_user_file_created_during_run_is_kept(tmp_path):
    def write_vocabulary(step, state):
        (tmp_path / "vocab.txt").write_text("user's content")
        return resumable_run.Evaluation({})

    config = toy.create_config(tmp_path)
    with pytest.raises(InputError, match=r"vocab\.txt was not written by this run"):
        toy.train_model(config, SHORT_SCHEDULE, evaluate=write_vocabulary, evaluation_steps=[2])
    assert (tmp_path / "vocab.txt").read_text() == "user's content"


def test_identical_and_unrelated_user_files_are_accepted(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]")
    (tmp_path / "notes.txt").write_text("notes")
    assert toy.train_model(toy.create_config(tmp_path), SHORT_SCHEDULE)["step"] == 2
    assert (tmp_path / "notes.txt").read_text() == "notes"


def test_newer_state_file_asks_for_upgrade(finished_run):
    update_state_file(finished_run, version=99, new_field=1)
    with pytest.raises(InputError, match=r"format version 99.*upgrade keras_bert"):
        toy.train_model(toy.create_config(finished_run))


def test_version_1_state_file_is_migrated(finished_run):
    stored = {"recipe": {"precision": "float32"}, "step": 20, "metrics_lines": 4}
    stored |= {"model_metrics": {}, "evaluation_state": {"best": 0.5, "stale": 2}}
    stored |= {"best_step": 10, "stopped_early": False, "finished": True, "version": 1}
    (finished_run / trainer_state.STATE_FILE).write_text(json.dumps(stored))
    assert trainer_state.read_state(str(finished_run)) == trainer_state.TrainerState(
        resume_config={"precision": "float32"},
        step=20,
        metrics_line_count=4,
        evaluation_state={"best_score": 0.5, "evaluations_without_improvement": 2},
        best_step=10,
        model_files=["config.json", "model.safetensors", "vocab.txt"],
        finished=True,
        allows_hash_dropout=False,
    )
