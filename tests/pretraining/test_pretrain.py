"""`keras_bert.pretrain` and its command, from end to end."""

import json
import signal
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
import transformers

import keras_bert
from keras_bert import InputError
from keras_bert.training import metrics_logger, resumable_run
from keras_bert.training.schedules import LinearSchedule
from keras_bert.workflows.prepare import prepare
from tests import tiny
from tests.training.toy import read_metrics

REFERENCE_CLASSES = {
    "bert": transformers.BertForPreTraining,
    "albert": transformers.AlbertForPreTraining,
}


@pytest.fixture(scope="module")
def vocab_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("vocabulary") / "vocab.txt"
    path.write_text("\n".join(tiny.VOCABULARY))
    return path


@pytest.fixture(scope="module")
def get_scratch_run(corpus_file, vocab_file, tmp_path_factory):
    """Returns the arguments of a finished run from scratch."""
    corpus, runs = tmp_path_factory.mktemp("prepared"), {}
    prepare(input_file=corpus_file, vocab_file=vocab_file, output_dir=corpus, max_seq_length=32)

    def get_run(model_type):
        if model_type not in runs:
            runs[model_type] = {
                "input_file": corpus,
                "eval_file": corpus_file,
                "output_dir": tmp_path_factory.mktemp(model_type),
                "model_size": "tiny",
                "model_type": model_type,
                "train_batch_size": 8,
                "num_train_steps": 30,
                "save_checkpoints_steps": 10,
                "xla": False,
            }
            keras_bert.pretrain(**runs[model_type])
        return runs[model_type]

    return get_run


@pytest.fixture
def arguments(corpus_file, get_model_directory, tmp_path):
    """The arguments of a two-step run that continues a tiny model."""
    return {
        "model": get_model_directory("fill_mask"),
        "input_file": corpus_file,
        "output_dir": tmp_path / "run",
        "num_train_steps": 2,
        "train_batch_size": 4,
        "xla": False,
    }


@pytest.fixture
def capture_loop_call(arguments, run, monkeypatch):
    """Returns the arguments that the command passes to the training loop, which does not run."""

    def capture(*flags, **changes):
        monkeypatch.setattr(resumable_run, "train", train := mock.Mock(return_value={}))
        specified = {k: v for k, v in (arguments | changes).items() if v is not None}
        run("pretrain", *flags, **specified)
        names = ("objective", "config", "strategy", "schedule")
        return dict(zip(names, train.call_args.args, strict=True)) | train.call_args.kwargs

    return capture


def test_pretrain_from_scratch_lowers_held_out_loss(get_scratch_run):
    lines = read_metrics(get_scratch_run("bert")["output_dir"])
    assert lines[0]["masked_lm_loss"] == pytest.approx(np.log(len(tiny.VOCABULARY)), abs=0.15)
    assert lines[-1]["masked_lm_loss"] < lines[0]["masked_lm_loss"] - 0.7


def test_pretrain_evaluates_at_step_0_and_each_checkpoint(get_scratch_run):
    lines = read_metrics(get_scratch_run("bert")["output_dir"])
    assert [line["step"] for line in lines] == [0, 10, 20, 30]
    for line in lines:
        assert {"eval_loss", "masked_lm_accuracy", "next_sentence_accuracy"} <= set(line)


def test_pretrain_writes_model_card(get_scratch_run):
    directory = get_scratch_run("bert")["output_dir"]
    card, eval_loss = (
        (directory / "README.md").read_text(),
        read_metrics(directory)[-1]["eval_loss"],
    )
    assert "| `num_train_steps` | `30` |" in card and f"| `eval_loss` | `{eval_loss:.4g}` |" in card


def test_pretrain_writes_tensorboard_events(get_scratch_run):
    [path] = (get_scratch_run("bert")["output_dir"] / "tensorboard").iterdir()
    assert b"masked_lm_accuracy" in path.read_bytes()


@pytest.mark.parametrize(
    "model_type", ["bert", pytest.param("albert", marks=pytest.mark.integration)]
)
def test_pretrained_model_opens_in_transformers(model_type, get_scratch_run):
    directory, model_class = (
        get_scratch_run(model_type)["output_dir"],
        REFERENCE_CLASSES[model_type],
    )
    _, report = model_class.from_pretrained(directory, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    _, outputs = tiny.run_reference(directory, model_class, ["the [MASK] door"])
    [record] = keras_bert.load(directory).infer(["the [MASK] door"])
    expected = outputs.prediction_logits[0, 2].softmax(-1).max().item()
    assert record["masks"][0][0]["score"] == pytest.approx(expected, abs=1e-4)


def test_evaluate_gives_metrics_of_pretraining(get_scratch_run, corpus_file, run):
    directory = get_scratch_run("bert")["output_dir"]
    [metrics] = run("evaluate", model=directory, eval_file=corpus_file, max_seq_length=32)
    assert metrics["eval_loss"] == pytest.approx(read_metrics(directory)[-1]["eval_loss"], abs=1e-4)


def test_pretrain_refuses_changed_objective(get_scratch_run, run):
    with pytest.raises(InputError, match=r"--masked_lm_prob was 0\.15"):
        run("pretrain", masked_lm_prob=0.3, **get_scratch_run("bert"))


def test_pretrain_evaluation_is_independent_of_replicas(arguments, corpus_file, capture_loop_call):
    settings = {"eval_file": corpus_file, "eval_batch_size": 5, "max_eval_steps": 3}
    calls = [capture_loop_call(num_cpu_devices=count, **settings) for count in (1, 2)]
    single, mirrored = (call["evaluate"](0, {}).metrics for call in calls)
    assert single["examples"] == 15
    assert mirrored == pytest.approx(single, rel=1e-4)


def test_interrupted_run_opens_as_model(arguments, monkeypatch):
    def interrupt(*_):
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(metrics_logger.MetricsLogger, "add_results", mock.Mock(wraps=interrupt))
    monkeypatch.setattr(metrics_logger.MetricsLogger, "compute_metrics", lambda _, n: {"step": n})
    with pytest.raises(SystemExit):
        keras_bert.pretrain(**arguments, learning_rate=0.1)
    checkpoint = arguments["output_dir"] / "checkpoints/step-1"
    expected = tf.train.load_variable(str(checkpoint), "weights/0")
    model = keras_bert.load(arguments["output_dir"])
    np.testing.assert_array_equal(model.encoder.embeddings.word_embeddings.numpy(), expected)


def test_pretrain_with_zero_learning_rate_keeps_weights(arguments):
    keras_bert.pretrain(**arguments, learning_rate=0)
    initial, final = (keras_bert.load(arguments[name]) for name in ("model", "output_dir"))
    np.testing.assert_equal(final.get_weights(), initial.get_weights())


def test_pretrain_extends_vocabulary(arguments, tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join([*tiny.VOCABULARY, "filming"]))
    keras_bert.pretrain(**arguments, vocab_file=tmp_path / "vocab.txt")
    config = json.loads((arguments["output_dir"] / "config.json").read_text())
    assert config["vocab_size"] == len(tiny.VOCABULARY) + 1


def test_copy_of_teacher_has_no_distillation_loss(arguments):
    arguments["teacher"] = arguments.pop("model")
    settings = {"student_layers": 2, "teacher_weight": 1, "dropout": 0, "sentence_task": "none"}
    assert keras_bert.pretrain(**arguments, **settings, learning_rate=0)["loss"] < 1e-4


def test_student_has_half_of_teacher_layers(arguments, capture_loop_call, tmp_path):
    call = capture_loop_call(teacher=arguments["model"], model=None)
    call["snapshot_model"]({})(str(tmp_path / "student"))
    assert json.loads((tmp_path / "student/config.json").read_text())["num_hidden_layers"] == 1


def test_num_train_epochs_sets_step_count(capture_loop_call, corpus_file, tokenizer):
    schedule = capture_loop_call(num_train_steps=None, num_train_epochs=2.5)["schedule"]
    token_count = tokenizer.encode([corpus_file.read_text()]).values.shape[0]
    assert schedule.num_train_steps == np.ceil(2.5 * np.ceil(token_count / 61) / 4)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"num_train_steps": None}, LinearSchedule(1e-3, 100_000, 10_000)),
        ({"num_train_steps": 50, "learning_rate": 0.5}, LinearSchedule(0.5, 50, 5)),
        ({"num_train_steps": 50, "num_warmup_steps": 0}, LinearSchedule(1e-3, 50, 0)),
    ],
)
def test_flags_set_schedule(flags, expected, capture_loop_call, vocab_file):
    call = capture_loop_call(model=None, model_size="tiny", vocab_file=vocab_file, **flags)
    assert call["schedule"] == expected


def test_roberta_flag_file_can_be_overridden(capture_loop_call, vocab_file):
    path = Path(__file__).parents[2] / "examples/roberta.flags"
    settings = {"model": None, "model_size": "tiny", "vocab_file": vocab_file}
    call = capture_loop_call(f"--flagfile={path}", train_batch_size=64, **settings)
    batch = call["objective"].get_batch(0, 0)
    assert (batch["input_word_ids"].shape, "next_sentence_labels" in batch) == ((2, 512), False)


def test_bert_config_file_sets_shape(capture_loop_call, vocab_file, tmp_path):
    (tmp_path / "bert_config.json").write_text(json.dumps(tiny.SHAPE | {"hidden_size": 20}))
    settings = {"vocab_file": vocab_file, "bert_config_file": tmp_path / "bert_config.json"}
    variables = capture_loop_call(model=None, **settings)["objective"].variables
    assert tuple(variables[0].shape) == (len(tiny.VOCABULARY), 20)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_train_epochs": 1}, "`num_train_epochs` has no effect with `num_train_steps`"),
        ({"model_size": "tiny"}, "describe a new model"),
        ({"model": None}, "exactly one of `model`, `model_size` and `bert_config_file`"),
        ({"max_seq_length": 65}, "the model has 64 positions"),
        ({"masked_lm_prob": 0}, "`masked_lm_prob` must be greater than 0"),
        ({"output_dir": None}, "`output_dir` is required"),
    ],
)
def test_pretrain_refuses_invalid_arguments(changes, message, arguments):
    with pytest.raises(InputError, match=message):
        keras_bert.pretrain(**arguments | changes)
