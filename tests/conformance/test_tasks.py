"""Every family and task, through Keras and each runtime of an export, against transformers."""

import dataclasses
import functools
from collections.abc import Callable

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
import transformers

import keras_bert
from keras_bert import export, serving
from keras_bert.models.families import FAMILIES
from tests import tiny
from tests.export.checks import check_export
from tests.models import references

# Each word is one token. The second text is longer than the local attention window.
TEXTS = ["blue door", "ada lived in london and the film was good and the river was blue", "a fig"]
MASKED_TEXTS = [f"{text} [MASK] bank" for text in TEXTS]
QUESTIONS = ["where did ada live"] * len(TEXTS)
RUNTIMES = ("tensorflow", "litert", "onnx", pytest.param("xla", marks=pytest.mark.slow))
TAGS = ("B-PER", "B-LOC", "B-ORG")  # Every word begins an entity.


def run_reference(directory, head_name, *texts):
    return tiny.run_reference(directory, references.get_model_class(head_name), *texts)


def compute_mask_scores(directory):
    inputs, outputs = run_reference(directory, "masked_lm", MASKED_TEXTS)
    logits = outputs.logits[inputs["input_ids"] == references.VOCABULARY.index("[MASK]")]
    return logits.softmax(-1).topk(5).values


def compute_tag_scores(directory):
    inputs, outputs = run_reference(directory, "tagger", TEXTS)
    is_word = inputs["input_ids"] > references.VOCABULARY.index("[MASK]")
    return outputs.logits[is_word].softmax(-1).max(-1).values


def compute_answer_margins(directory):
    inputs, outputs = run_reference(directory, "span", QUESTIONS, TEXTS)
    margins = []
    for row, (starts, ends) in enumerate(
        zip(outputs.start_logits, outputs.end_logits, strict=True)
    ):
        context = [index for index, text in enumerate(inputs.sequence_ids(row)) if text == 1]
        best = max(starts[i] + ends[j] for i in context for j in context if i <= j)
        margins.append(starts[0] + ends[0] - best)
    return torch.stack(margins)


def compute_choice_logits(directory):
    inputs = transformers.AutoTokenizer.from_pretrained(directory)(
        QUESTIONS, TEXTS, padding=True, return_tensors="pt"
    )
    model = references.load_reference(directory, "multiple_choice")
    return model(**{name: values[None] for name, values in inputs.items()}).logits.detach()


@dataclasses.dataclass(frozen=True)
class Case:
    """A task's inputs, and the same numbers from transformers and from one of its records."""

    head_name: str | None
    inputs: tuple
    compute_expected: Callable
    get_values: Callable

    def assert_records(self, model, directory, tolerance=1e-4):
        records = model.infer(*self.inputs)
        actual = np.concatenate([np.ravel(self.get_values(record)) for record in records])
        np.testing.assert_allclose(
            actual, np.ravel(self.compute_expected(directory)), atol=tolerance
        )


CASES = {
    "embed": Case(
        None,
        (TEXTS,),
        lambda directory: tiny.compute_mean_vectors(directory, TEXTS),
        lambda record: record["embedding"],
    ),
    "classify": Case(
        "classifier",
        (TEXTS, TEXTS[::-1]),
        lambda directory: tiny.compute_logits(directory, TEXTS, TEXTS[::-1]),
        lambda record: record["logits"],
    ),
    "fill_mask": Case(
        "masked_lm",
        (MASKED_TEXTS,),
        compute_mask_scores,
        lambda record: tiny.get_column(record["masks"][0], "score"),
    ),
    "tag": Case(
        "tagger",
        (TEXTS,),
        compute_tag_scores,
        lambda record: tiny.get_column(record["entities"], "score"),
    ),
    "answer": Case(
        "span", (QUESTIONS, TEXTS), compute_answer_margins, lambda r: r["no_answer_margin"]
    ),
    "multiple_choice": Case(
        "multiple_choice", (QUESTIONS[:1], [TEXTS]), compute_choice_logits, lambda r: r["logits"]
    ),
}


def for_each_cell(*default_cells):
    """Parametrizes a test by family and task. All cells but `default_cells` are slow tests."""
    cells = [
        pytest.param(*cell, marks=[pytest.mark.slow] * (cell not in default_cells))
        for cell in ((model_type, task) for model_type in FAMILIES for task in CASES)
    ]
    return pytest.mark.parametrize(("model_type", "task"), cells)


@pytest.fixture(scope="module")
def get_directory(tmp_path_factory):
    @functools.cache
    def write_model(model_type, task):
        labels = {"id2label": dict(enumerate(TAGS))} if task == "tag" else {}
        directory = tmp_path_factory.mktemp(model_type)
        return references.write_model(directory, model_type, CASES[task].head_name, **labels)

    return write_model


@pytest.fixture(scope="module")
def get_export(get_directory, tmp_path_factory):
    @functools.cache
    def write_export(model_type, task):
        model = keras_bert.load(get_directory(model_type, task))
        return export.save(model, tmp_path_factory.mktemp("export"))

    return write_export


@for_each_cell(("modernbert", "classify"))
def test_task_equals_transformers(get_directory, model_type, task):
    directory = get_directory(model_type, task)
    CASES[task].assert_records(keras_bert.load(directory), directory)


@for_each_cell(("modernbert", "fill_mask"), ("electra", "multiple_choice"))
def test_saved_task_opens_in_transformers(get_directory, model_type, task, tmp_path):
    """The task passes through a `.keras` file first."""
    directory, case = get_directory(model_type, task), CASES[task]
    keras_bert.load(directory).save(tmp_path / "model.keras")
    keras.saving.load_model(tmp_path / "model.keras").save_pretrained(tmp_path / "saved")
    actual, expected = case.compute_expected(tmp_path / "saved"), case.compute_expected(directory)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("runtime", RUNTIMES)
@for_each_cell(("modernbert", "classify"))
def test_export_equals_transformers(get_directory, get_export, model_type, task, runtime):
    model = export.load(get_export(model_type, task), runtime=runtime)
    CASES[task].assert_records(model, get_directory(model_type, task))


@pytest.mark.slow
@pytest.mark.parametrize("model_type", FAMILIES)
def test_grpc_equals_transformers(get_directory, get_export, model_type):
    path = get_export(model_type, "classify")
    config = serving.ServerConfig(model_base_path=path, port=0, rest_api_port=-1)
    with serving.Server(config) as server:
        client = serving.Client(server.address)
        CASES["classify"].assert_records(client, get_directory(model_type, "classify"))


@pytest.mark.slow
@pytest.mark.parametrize("model_type", FAMILIES)
def test_export_passes_tf_serving_checks(get_export, model_type):
    check_export(get_export(model_type, "classify"))


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["int8", "bfloat16"])
@pytest.mark.parametrize("model_type", ["mpnet", "modernbert", "electra", "camembert"])
def test_reduced_precision_is_close_to_transformers(get_directory, model_type, precision, tmp_path):
    directory = get_directory(model_type, "embed")
    model = export.load(export.save(keras_bert.load(directory), tmp_path, precision))
    CASES["embed"].assert_records(model, directory, tolerance=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("model_type", ["mpnet", "modernbert", "electra", "camembert"])
def test_finetuned_model_fits_labels_in_transformers(model_type, tmp_path):
    labels = tiny.LABELS["classify"]
    rows = [f"{text},{label}\n" for text, label in zip(TEXTS, labels, strict=True)]
    (tmp_path / "train.csv").write_text("text,label\n" + "".join(rows * 4))
    keras_bert.finetune(
        model=str(references.write_model(tmp_path / "base", model_type, "masked_lm")),
        task="classify",
        train_file=str(tmp_path / "train.csv"),
        output_dir=str(tmp_path / "output"),
        learning_rate=0.01,
        num_train_steps=60,
    )
    predictions = transformers.pipeline("text-classification", str(tmp_path / "output"))(TEXTS)
    assert [prediction["label"] for prediction in predictions] == labels


@pytest.mark.slow
def test_modernbert_pretrained_from_scratch_fills_masks_in_transformers(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(references.VOCABULARY), "utf-8")
    (tmp_path / "corpus.txt").write_text(f"{TEXTS[1]}\n\n" * 64)
    keras_bert.pretrain(
        model_type="modernbert",
        model_size="tiny",
        vocab_file=str(tmp_path / "vocab.txt"),
        input_file=str(tmp_path / "corpus.txt"),
        output_dir=str(tmp_path / "output"),
        max_seq_length=16,
        train_batch_size=16,
        learning_rate=0.003,
        num_train_steps=150,
    )
    fill_mask = transformers.pipeline("fill-mask", str(tmp_path / "output"))
    assert fill_mask(TEXTS[1].replace("london", "[MASK]"))[0]["token_str"] == "london"


def test_encode_signature_refuses_unknown_token_type(get_export):
    runner = export.load(get_export("modernbert", "classify"), runtime="tensorflow").runner
    inputs = {"input_word_ids": references.TOKEN_IDS, "input_mask": references.MASK}
    with pytest.raises(
        tf.errors.InvalidArgumentError, match="input_type_ids must be between 0 and 1"
    ):
        runner.run("encode", inputs | {"input_type_ids": 5 * references.MASK})
