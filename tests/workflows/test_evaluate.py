import json

import pytest
import sklearn.metrics

import keras_bert
from keras_bert import InputError
from tests import tiny
from tests.workflows import samples

LABELS = tiny.LABELS["classify"]
TEXTS, EXPECTED = map(list, zip(*samples.EVAL_ROWS, strict=True))


@pytest.fixture
def arguments(get_task, tmp_path):
    (tmp_path / "eval.csv").write_text(samples.format_csv(samples.EVAL_ROWS))
    return {"model": get_task("classify"), "eval_file": tmp_path / "eval.csv"}


@pytest.fixture(scope="module")
def predicted(get_model_directory):
    logits = tiny.compute_logits(get_model_directory("classify"), TEXTS)
    return [LABELS[index] for index in logits.argmax(1)]


def test_evaluate_matches_scikit_learn(arguments, predicted):
    assert keras_bert.evaluate(**arguments) == pytest.approx(
        {
            "examples": len(TEXTS),
            "accuracy": sklearn.metrics.accuracy_score(EXPECTED, predicted),
            "f1": sklearn.metrics.f1_score(EXPECTED, predicted, average="macro"),
            "matthews": sklearn.metrics.matthews_corrcoef(EXPECTED, predicted),
        }
    )


def test_evaluate_command_prints_confusion_matrix(arguments, predicted, get_model_directory, run):
    arguments["model"] = get_model_directory("classify")
    [metrics] = run("evaluate", "--confusion_matrix", **arguments)
    expected = sklearn.metrics.confusion_matrix(EXPECTED, predicted, labels=LABELS).tolist()
    assert [[metrics["confusion_matrix"][a][b] for b in LABELS] for a in LABELS] == expected


def test_evaluate_per_label_matches_scikit_learn(arguments, predicted):
    per_label = keras_bert.evaluate(**arguments, per_label=True)["per_label"]
    expected = sklearn.metrics.recall_score(EXPECTED, predicted, labels=LABELS, average=None)
    assert [per_label[label]["recall"] for label in LABELS] == pytest.approx(expected)


def test_evaluate_writes_predictions_again(arguments, predicted, tmp_path):
    for _ in range(2):
        keras_bert.evaluate(**arguments, predictions_file=tmp_path / "out.jsonl")
    lines = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    actual = [(line["text"], line["expected"], line["label"]) for line in lines]
    assert actual == list(zip(TEXTS, EXPECTED, predicted, strict=True))


@pytest.mark.parametrize(("name", "overwrite"), [("train.csv", False), ("eval.csv", True)])
def test_evaluate_does_not_replace_user_file(name, overwrite, arguments, tmp_path):
    content = arguments["eval_file"].read_text()
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=name):
        keras_bert.evaluate(**arguments, predictions_file=tmp_path / name, overwrite=overwrite)
    assert (tmp_path / name).read_text() == content


def test_evaluate_refuses_regression_with_two_outputs(arguments, tmp_path):
    model = tiny.write_model(
        tmp_path / "m", "classify", labels=["a", "b"], problem_type="regression"
    )
    arguments["eval_file"].write_text("text,score\na,0.5\nb,1.5")
    with pytest.raises(InputError, match="2 outputs"):
        keras_bert.evaluate(**arguments | {"model": model})
