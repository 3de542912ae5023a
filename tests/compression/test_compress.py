"""`compress`, from the command line to transformers."""

import json
import shutil

import numpy as np
import pytest

import keras_bert
from keras_bert import export
from keras_bert.compression.pruning.pruner import Pruner
from keras_bert.training.checkpoint_manager import CheckpointManager
from keras_bert.workflows import compress_run
from tests import tiny
from tests.models import references
from tests.project import ROOT

TEXTS = [" ".join(row) for row in np.random.default_rng(0).choice(tiny.WORDS[:29], (400, 7))]


@pytest.fixture(scope="module")
def text_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("texts") / "texts.txt"
    path.write_text("\n".join(TEXTS))
    return path


def test_interrupted_run_resumes_and_opens_in_transformers(
    get_model_directory, run, tmp_path, monkeypatch
):
    original = keras_bert.load(get_model_directory("classify"))
    logits = tiny.compute_logits(get_model_directory("classify"), TEXTS)
    original.head.bias.assign_sub(logits.mean(0))  # Otherwise all texts have the same label.
    original.save_pretrained(tmp_path / "original")
    labels = np.array(original.labels)[(logits - logits.mean(0)).argmax(1)]
    rows = (json.dumps({"text": t, "label": x}) for t, x in zip(TEXTS, labels, strict=True))
    (tmp_path / "rows.jsonl").write_text("\n".join(rows))
    directory = tmp_path / "small"
    flags = {"model": tmp_path / "original", "output_dir": directory, "speedup": 2}
    flags |= dict.fromkeys(("train_file", "eval_file"), tmp_path / "rows.jsonl")
    flags |= {"num_train_steps": 4, "save_checkpoints_steps": 2, "xla": False, "early_exit": False}
    save, saved_steps = CheckpointManager.save, []

    def save_and_interrupt_once(self, variables, state, *arguments):
        save(self, variables, state, *arguments)
        saved_steps.append(state.step)
        if len(saved_steps) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(CheckpointManager, "save", save_and_interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        keras_bert.compress(**flags)
    monkeypatch.delattr(Pruner, "prune_layers")
    [result] = run("compress", **flags)
    assert saved_steps == [2, 4]
    assert [point["name"] for point in result["curve"]] == ["pruned_2.0x", "distilled_2.0x"]
    assert (result["metric"], result["score_before"]) == ("accuracy", pytest.approx(1, abs=0.01))
    assert f"{result['score_after']:.4f} at " in (directory / "README.md").read_text()

    model = keras_bert.load(directory)
    assert model.encoder.layer_stack.count_params() < 0.7 * result["parameters_before"]
    assert model.encoder.config.hidden_dropout_prob == 0.1
    logits = tiny.get_column(model.infer(TEXTS), "logits")
    np.testing.assert_allclose(logits, tiny.compute_logits(directory, TEXTS), atol=1e-4)
    accuracy = np.mean(np.array(model.labels)[logits.argmax(1)] == labels)
    assert 0.5 < accuracy < 1
    assert result["score_after"] == pytest.approx(accuracy, abs=0.05)

    assert keras_bert.compress(**flags) == result
    assert [path.name for path in (directory / "checkpoints").iterdir()] == ["compress.json"]
    with pytest.raises(keras_bert.InputError, match=r"`speedup` was 2\.0 and is now 3"):
        keras_bert.compress(**flags | {"speedup": 3})


@pytest.mark.slow
def test_search_selects_smallest_model_within_limit(get_model_directory, text_file, tmp_path):
    flags = {"train_file": text_file, "output_dir": tmp_path, "num_train_steps": 0}
    result = keras_bert.compress(model=get_model_directory("embed"), max_score_loss=0.1, **flags)
    passing = [point for point in result["curve"] if point["score"] >= 0.9]
    assert 0 < len(passing) < len(result["curve"])
    assert (result["metric"], result["selected"]) == ("agreement", passing[-1]["name"])
    layer_stack = keras_bert.load(tmp_path).encoder.layer_stack
    assert layer_stack.count_params() == passing[-1]["parameters"]


@pytest.mark.slow
@pytest.mark.parametrize("exit_speedup", [2.0, 1.01])
def test_exit_heads_are_kept_only_if_faster(
    get_model_directory, text_file, tmp_path, monkeypatch, exit_speedup
):
    def get_speedup(model, _):
        return exit_speedup if "exit_threshold" in model.metadata.settings else 1.0

    monkeypatch.setattr(compress_run, "measure_speedup", get_speedup)
    flags = {"train_file": text_file, "output_dir": tmp_path, "num_train_steps": 0, "speedup": 1.5}
    result = keras_bert.compress(model=get_model_directory("classify"), **flags)
    assert len(result["curve"]) == 2
    assert keras_bert.load(tmp_path).exit_threshold == result["exit_threshold"]
    assert bool(result["exit_threshold"]) == (exit_speedup == 2)


@pytest.mark.parametrize(
    ("task", "flags", "message"),
    [
        ("classify", {"speedup": 2, "max_score_loss": 0.02}, "`max_score_loss` has no effect"),
        ("classify", {"num_train_steps": 0, "learning_rate": 0.1}, "`learning_rate` has no effect"),
        ("classify", {"exit_threshold": 0.5}, "`exit_threshold` has no effect"),
        ("classify", {"label_column": "x", "labelled": False}, "`label_column`"),
        ("classify", {"max_score_loss": 0.001}, "needs 1000 held-out rows, and there are 200"),
        ("tag", {"early_exit": True}, "`early_exit` requires"),
        ("fill_mask", {"task": "fill_mask"}, "task fill_mask cannot be compressed"),
    ],
)
def test_compress_refuses_by_name(get_model_directory, text_file, tmp_path, task, flags, message):
    paths = {"model": get_model_directory(task), "output_dir": tmp_path / "small"}
    with pytest.raises(keras_bert.InputError, match=message):
        keras_bert.compress(train_file=text_file, **paths, **flags)
    assert not paths["output_dir"].exists()


def test_compress_refuses_shared_layers(text_file, tmp_path):
    model = references.write_model(tmp_path / "albert", "albert", "classifier")
    with pytest.raises(keras_bert.InputError, match="family albert share their weights"):
        keras_bert.compress(model=model, train_file=text_file, output_dir=tmp_path / "small")


def test_compress_does_not_overwrite_original(get_model_directory, text_file, tmp_path):
    directory = shutil.copytree(get_model_directory("tag"), tmp_path / "model")
    with pytest.raises(keras_bert.InputError, match="no compression to resume"):
        keras_bert.compress(model=directory, train_file=text_file, output_dir=directory)


@pytest.mark.slow
@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize(
    ("task", "file_name"),
    [
        ("tag", "entities.conll"),
        ("answer", "questions.json"),
        ("multiple_choice", "choices.csv"),
        ("embed", "pairs.tsv"),
    ],
)
def test_each_task_compresses_with_and_without_labels(
    get_model_directory, tmp_path, task, file_name, labelled
):
    path = ROOT / "examples/data" / file_name
    flags = {"labelled": labelled}
    flags |= {"train_file": path, "num_train_steps": 2, "xla": False, "speedup": 2}
    result = keras_bert.compress(model=get_model_directory(task), output_dir=tmp_path, **flags)
    assert result["parameters_after"] < 0.7 * result["parameters_before"]
    assert (result["metric"] != "agreement") == labelled


@pytest.mark.slow
def test_tasks_that_share_encoder_compress_together(get_model_directory, text_file, tmp_path):
    classifier = keras_bert.load(get_model_directory("classify"))
    embedder = keras_bert.Embedder(classifier.tokenizer, classifier.encoder)
    tasks = {"topic": classifier, "vector": embedder}
    keras_bert.MultiTask(tasks).save_pretrained(tmp_path / "both")
    flags = {"train_file": text_file, "num_train_steps": 4, "xla": False, "speedup": 2}
    result = keras_bert.compress(model=tmp_path / "both", output_dir=tmp_path / "small", **flags)
    assert 0.7 < result["score_after"] < 1
    for name in (None, *tasks):
        layer_stack = keras_bert.load(tmp_path / "small", name).encoder.layer_stack
        assert layer_stack.count_params() == result["parameters_after"]

    keras_bert.MultiTask(tasks, ["topic"]).save_pretrained(tmp_path / "one")
    with pytest.raises(keras_bert.InputError, match=r"task vector of .* cannot be compressed"):
        keras_bert.compress(model=tmp_path / "one", output_dir=tmp_path / "refused", **flags)


@pytest.mark.slow
def test_compressed_model_exports_finetunes_and_compresses_again(get_model_directory, tmp_path):
    path = ROOT / "examples/data/entities.conll"
    flags = {"train_file": path, "num_train_steps": 0, "speedup": 3}
    keras_bert.compress(model=get_model_directory("tag"), output_dir=tmp_path / "small", **flags)
    model = keras_bert.load(tmp_path / "small")
    exported = export.load(export.save(model, tmp_path / "export"))
    tiny.assert_same(exported.infer(tiny.TEXTS), model.infer(tiny.TEXTS))

    paths = {"model": tmp_path / "small", "train_file": path, "output_dir": tmp_path / "tuned"}
    keras_bert.finetune(**paths, num_train_steps=2, xla=False)
    assert keras_bert.load(tmp_path / "tuned").encoder.config == model.encoder.config
    flags["speedup"] = 1.5
    result = keras_bert.compress(model=tmp_path / "small", output_dir=tmp_path / "again", **flags)
    assert result["parameters_after"] < model.encoder.layer_stack.count_params()
