"""Each task learns a rule from a file, and is scored on other sentences."""

import json
import logging

import numpy as np
import pytest
import safetensors.numpy
import transformers

import keras_bert
from keras_bert import InputError, export
from keras_bert.workflows import finetune_evaluation
from tests import tiny
from tests.workflows import samples

EVAL_TEXTS = [text for text, _ in samples.EVAL_ROWS]
MAIN_METRICS = {"classify": "accuracy", "tag": "f1", "answer": "f1", "embed": "accuracy"}
PRICES = {"plum": 216, "fig": 515, "date": 1115}
TASK_NAMES = ["classify", *(pytest.param(x, marks=pytest.mark.slow) for x in ("tag", "embed"))]


def read_weights(directory):
    return safetensors.numpy.load_file(directory / "model.safetensors")


def read_evaluations(directory):
    lines = map(json.loads, (directory / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if "epoch" in line]


def list_changed_weights(first_directory, second_directory):
    first, second = read_weights(first_directory), read_weights(second_directory)
    return {name for name in first.keys() & second.keys() if (first[name] != second[name]).any()}


@pytest.mark.parametrize("task", [*TASK_NAMES, "answer"])
def test_finetune_generalizes_to_eval_file(task, get_finished_run):
    assert get_finished_run(task)[1][MAIN_METRICS[task]] > 0.9


@pytest.mark.parametrize("task", [*TASK_NAMES, "answer"])
def test_finetune_reports_metrics_of_saved_model(task, get_finished_run):
    arguments, metrics = get_finished_run(task)
    actual = keras_bert.evaluate(model=arguments["output_dir"], eval_file=arguments["eval_file"])
    assert actual == pytest.approx({name: metrics[name] for name in actual}, abs=1e-4)


def test_finetune_classifier_opens_in_transformers(get_finished_run):
    directory = get_finished_run("classify")[0]["output_dir"]
    results = transformers.pipeline("text-classification", str(directory))(EVAL_TEXTS)
    records = keras_bert.load(directory).infer(EVAL_TEXTS)
    expected = [{"label": r["label"], "score": r["scores"][r["label"]]} for r in records]
    tiny.assert_same(results, expected)


@pytest.mark.slow
def test_finetune_tagger_opens_in_transformers(get_finished_run):
    directory = get_finished_run("tag")[0]["output_dir"]
    [entity] = transformers.pipeline("ner", str(directory))("the fig is good")
    assert (entity["word"], entity["entity"]) == ("fig", "B-FRUIT")


def test_finetune_stores_tuned_threshold(get_finished_run):
    arguments, metrics = get_finished_run("answer")
    assert keras_bert.load(arguments["output_dir"]).no_answer_threshold == metrics["best_threshold"]


@pytest.mark.slow
def test_finetune_keeps_specified_threshold(create_arguments):
    arguments = create_arguments("answer", null_score_diff_threshold=-99, num_train_steps=1)
    metrics = keras_bert.finetune(**arguments)
    assert keras_bert.load(arguments["output_dir"]).no_answer_threshold == -99
    assert metrics["f1"] == 0.25  # No question is answered, and a fourth has no answer.


def test_finetune_writes_model_card(get_finished_run, base_model):
    arguments, metrics = get_finished_run("classify")
    card = (arguments["output_dir"] / "README.md").read_text()
    fig_count = sum(fruit == "fig" for _, fruit in samples.TRAIN_ROWS)
    rows = {"base model": base_model, "fig": fig_count, "learning_rate": 0.005}
    rows["accuracy"] = f"{metrics['accuracy']:.4g}"
    assert [name for name, x in rows.items() if f"| `{name}` | `{x}` |" not in card] == []


def test_finetune_logs_summary_before_training(create_arguments, monkeypatch, caplog):
    rows = [("the " * 15, "fig"), ("the " * 14, "fig"), ("a", "plum")]
    arguments = create_arguments(format_rows=lambda _: samples.format_csv(rows), max_seq_length=16)
    monkeypatch.setattr(
        "keras_bert.training.resumable_run.train", lambda *_, **__: {"log": caplog.text}
    )
    with caplog.at_level(logging.INFO, "keras_bert"):
        log = keras_bert.finetune(**arguments)["log"]
    expected = ["'fig' 2, 'plum' 1", "1 training examples are longer", "8 epochs", "rate 0.005"]
    assert [text for text in expected if text not in log] == []


@pytest.fixture(scope="module")
def regression_run(create_arguments):
    def format_rows(rows):
        return samples.format_csv([(text, PRICES[fruit]) for text, fruit in rows])

    flags = {"problem_type": "regression", "num_train_epochs": 16, "freeze_layers": 1, "dropout": 0}
    arguments = create_arguments(format_rows=format_rows, **flags)
    keras_bert.finetune(**arguments)
    return arguments


def test_finetune_regression_gives_original_units_in_transformers(regression_run):
    predicted = tiny.compute_logits(regression_run["output_dir"], EVAL_TEXTS)[:, 0]
    assert np.abs(predicted - [PRICES[fruit] for _, fruit in samples.EVAL_ROWS]).mean() < 40


def test_finetune_freeze_layers_trains_only_upper_layers(regression_run, base_model):
    names = list_changed_weights(base_model, regression_run["output_dir"])
    assert {".".join(name.split(".")[1:4]) for name in names if "pooler" not in name} == {
        "encoder.layer.1"
    }


@pytest.mark.slow
def test_finetune_lora_rank_changes_only_query_and_value(create_arguments, base_model):
    arguments = create_arguments(lora_rank=2, num_train_steps=4, eval_file=None)
    keras_bert.finetune(**arguments)
    names = list_changed_weights(base_model, arguments["output_dir"])
    assert {name.split(".", 4)[-1] for name in names if "pooler" not in name} == {
        "attention.self.query.weight",
        "attention.self.value.weight",
    }


@pytest.mark.slow
def test_finetune_learns_several_labels(create_arguments):
    def format_rows(rows):
        records = ({"text": t, "labels": [x, *{"door"} & set(t.split())]} for t, x in rows)
        return "\n".join(map(json.dumps, records))

    arguments = create_arguments(format_rows=format_rows, suffix="jsonl", num_train_epochs=40)
    assert keras_bert.finetune(**arguments)["f1"] > 0.9


@pytest.mark.slow
def test_finetune_scores_every_word_of_long_sentence(create_arguments):
    def format_rows(rows):
        return samples.format_conll([*rows, ("the " * 99 + "fig", "fig")])

    metrics = keras_bert.finetune(**create_arguments("tag", format_rows, max_seq_length=32))
    assert (metrics["recall"], metrics["entities"]) == (1, len(samples.EVAL_ROWS) + 1)


@pytest.mark.slow
def test_finetune_learns_triplets(create_arguments):
    def format_rows(rows):
        others = {"plum": "fig", "fig": "date", "date": "plum"}
        triplets = [(text, f"{x} river", f"{others[x]} bank") for text, x in rows]
        return samples.format_csv(triplets, "anchor,positive,negative")

    assert keras_bert.finetune(**create_arguments("embed", format_rows))["accuracy"] > 0.9


@pytest.mark.slow
def test_finetune_learns_scored_pairs(create_arguments):
    def format_rows(rows):
        scored = [(text, "river", samples.FRUITS.index(x) * 2.5) for text, x in rows]
        return samples.format_csv(scored, "sentence1,sentence2,score")

    assert keras_bert.finetune(**create_arguments("embed", format_rows))["pearson"] > 0.85


@pytest.mark.slow
def test_finetune_contrastive_loss_is_equal_on_two_replicas(create_arguments):
    flags = {"dropout": 0, "num_train_epochs": 2}
    one, two = (
        keras_bert.finetune(**create_arguments("embed", num_cpu_devices=count, **flags))
        for count in (1, 2)
    )
    assert two["loss"] == pytest.approx(one["loss"], rel=0.02, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("task", MAIN_METRICS)
def test_finetune_distills_from_unlabeled_text(task, get_finished_run, create_arguments, tmp_path):
    lines = [text for text, _ in samples.TRAIN_ROWS]
    if task == "answer":
        lines += [text.replace(fruit, "bad") for text, fruit in samples.TRAIN_ROWS[::3]]
        lines = [f"who? ||| {text}" for text in lines]
    elif task == "embed":
        lines += [f"{fruit} river" for fruit in samples.FRUITS] * 8
    (tmp_path / "texts.txt").write_text("\n".join(lines))
    # The student starts from random weights, so only the teacher can give it the rule.
    teacher = get_finished_run(task)[0]["output_dir"]
    arguments = create_arguments(task, teacher=teacher, train_file=tmp_path / "texts.txt")
    assert keras_bert.finetune(**arguments)[MAIN_METRICS[task]] > 0.85


@pytest.mark.slow
def test_finetune_student_layers_sets_depth(get_finished_run, create_arguments):
    teacher = get_finished_run("classify")[0]["output_dir"]
    arguments = create_arguments(teacher=teacher, model=None, student_layers=1, num_train_steps=1)
    keras_bert.finetune(**arguments)
    assert transformers.AutoConfig.from_pretrained(arguments["output_dir"]).num_hidden_layers == 1


@pytest.mark.slow
@pytest.mark.parametrize(("teacher_weight", "accuracy"), [(1, 1.0), (0, 0.0)])
def test_finetune_teacher_weight_selects_supervision(
    teacher_weight, accuracy, get_finished_run, create_arguments
):
    teacher_run = get_finished_run("classify")[0]
    wrong_labels = {"plum": "fig", "fig": "date", "date": "plum"}
    arguments = create_arguments(
        format_rows=lambda rows: samples.format_csv([(t, wrong_labels[x]) for t, x in rows]),
        teacher=teacher_run["output_dir"],
        teacher_weight=teacher_weight,
        eval_file=teacher_run["eval_file"],
        keep_best=False,
    )
    assert keras_bert.finetune(**arguments)["accuracy"] == pytest.approx(accuracy, abs=0.1)


@pytest.fixture
def script_scores(monkeypatch):
    """Makes validation return the given scores, and returns the head's kernel at each."""

    def script_scores(scores):
        remaining, kernels = iter(scores), []

        def compute_metrics(validator):
            kernels.append(validator._task.head.kernel.numpy().T)
            score = next(remaining)
            return {"accuracy": score}, score

        monkeypatch.setattr(finetune_evaluation.Validator, "compute_metrics", compute_metrics)
        return kernels

    return script_scores


@pytest.mark.parametrize(
    ("keep_best", "saved_epoch"), [(True, 2), pytest.param(False, 4, marks=pytest.mark.slow)]
)
def test_finetune_early_stopping_saves_selected_epoch(
    keep_best, saved_epoch, create_arguments, script_scores
):
    kernels = script_scores([0.5, 0.7, 0.6, 0.65, 0.9])
    arguments = create_arguments(early_stopping_patience=2, keep_best=keep_best, eval_file=None)
    assert keras_bert.finetune(**arguments)["epoch"] == saved_epoch
    assert len(read_evaluations(arguments["output_dir"])) == 4
    saved_kernel = read_weights(arguments["output_dir"])["classifier.weight"]
    np.testing.assert_array_equal(saved_kernel, kernels[saved_epoch - 1])


def test_finetune_refuses_to_resume_with_other_setting(get_finished_run):
    arguments = get_finished_run("classify")[0] | {"class_weight": "balanced"}
    with pytest.raises(InputError, match="allow_changes=class_weight"):
        keras_bert.finetune(**arguments)


@pytest.mark.slow
def test_finetune_allow_changes_extends_finished_run(create_arguments):
    arguments = create_arguments(num_train_steps=2, warmup_proportion=0, eval_file=None)
    keras_bert.finetune(**arguments)
    arguments |= {"num_train_steps": 4, "allow_changes": ["num_train_steps"]}
    assert keras_bert.finetune(**arguments)["step"] == 4


@pytest.mark.slow
def test_finetune_uses_learning_rate_of_zero(create_arguments, base_model):
    arguments = create_arguments(learning_rate=0, num_train_steps=3, eval_file=None)
    keras_bert.finetune(**arguments)
    assert not list_changed_weights(base_model, arguments["output_dir"])


def format_skewed_rows(rows):
    """All texts are equal, so a model can only learn the weighted class prior."""
    return samples.format_csv([("a", "rare" if i % 8 == 0 else "usual") for i in range(len(rows))])


@pytest.mark.slow
@pytest.mark.parametrize("eval_fraction", [None, 0.25])
def test_finetune_reports_class_never_predicted(eval_fraction, create_arguments, caplog):
    flags = {"eval_file": None, "eval_fraction": eval_fraction, "num_train_epochs": 2}
    keras_bert.finetune(**create_arguments(format_rows=format_skewed_rows, **flags))
    assert "never predicts 1 of its classes: 'rare'" in caplog.text


@pytest.mark.slow
def test_finetune_class_weight_balances_prior(create_arguments):
    flags = {"class_weight": "balanced", "eval_file": None, "train_batch_size": 64}
    arguments = create_arguments(format_rows=format_skewed_rows, num_train_epochs=16, **flags)
    keras_bert.finetune(**arguments)
    [record] = keras_bert.load(arguments["output_dir"]).infer(["a"])
    assert record["scores"]["rare"] == pytest.approx(0.5, abs=0.1)


@pytest.mark.slow
def test_finetune_command_prints_metrics_with_xla(create_arguments, run):
    arguments = create_arguments(xla=True, eval_file=None, eval_fraction=0.25)
    [metrics] = run("finetune", **arguments)
    assert (metrics["examples"], metrics["accuracy"] > 0.9) == (32, True)


@pytest.mark.slow
def test_finetune_output_exports_with_equal_logits(get_finished_run, tmp_path):
    directory = get_finished_run("classify")[0]["output_dir"]
    records = export.load(
        export.save(keras_bert.load(directory), tmp_path, runtime="tensorflow")
    ).infer(EVAL_TEXTS)
    expected = tiny.compute_logits(directory, EVAL_TEXTS)
    np.testing.assert_allclose(tiny.get_column(records, "logits"), expected, atol=1e-3)


@pytest.mark.parametrize("label", ["", "kiwi"])
def test_finetune_reports_bad_eval_label_before_training(label, create_arguments):
    arguments = create_arguments()
    arguments["eval_file"].write_text(samples.format_csv([("a", "fig"), ("b", label)]))
    with pytest.raises(InputError, match=r"eval_file\.csv, line 3"):
        keras_bert.finetune(**arguments)
    assert not arguments["output_dir"].exists()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"eval_fraction": 0.1}, "only one"),
        ({"freeze_layers": 3}, "at most this model's 2"),
        ({"student_layers": 1}, "needs a `teacher`"),
        ({"pooling": "cls"}, "`pooling` does not apply"),
        ({"task": "fill_mask"}, "learns from plain text"),
        ({"do_lower_case": False}, "uncased"),
        ({"max_seq_length": 65}, "64 positions"),
        ({"train_fil": "x"}, "Did you mean `train_file`"),
    ],
)
def test_finetune_refuses_invalid_argument(overrides, message, create_arguments):
    with pytest.raises(InputError, match=message):
        keras_bert.finetune(**create_arguments() | overrides)
