import numpy as np
import pytest
import tensorflow as tf
import torch
import transformers

import keras_bert
from keras_bert import InputError
from keras_bert.data.packed_dataset import PackedBatchSampler
from tests import tiny

TEXTS = ["where did ada live?", "the kettle is", "a " * 70]
CHOICES = [["in london", "by the river bank", "北京"], ["red", "a plum"], ["fig", "good " * 40]]


def compute_reference_logits(directory):
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    model = transformers.AutoModelForMultipleChoice.from_pretrained(directory).eval()
    rows = []
    for text, choices in zip(TEXTS, CHOICES, strict=True):
        options = {"padding": True, "truncation": True, "max_length": 64, "return_tensors": "pt"}
        inputs = tokenizer([text] * len(choices), choices, **options)
        with torch.no_grad():
            rows.append(model(**{name: x[None] for name, x in inputs.items()}).logits[0])
    return rows


def test_multiple_choice_matches_transformers(get_task, get_model_directory):
    expected = [
        {
            "choice": int(logits.argmax()),
            "scores": logits.softmax(0).tolist(),
            "logits": logits.tolist(),
            "truncated": text == TEXTS[2],
        }
        for text, logits in zip(
            TEXTS, compute_reference_logits(get_model_directory("multiple_choice")), strict=True
        )
    ]
    tiny.assert_same(get_task("multiple_choice").infer(TEXTS, CHOICES), expected)


def test_load_detects_multiple_choice_head(get_model_directory):
    assert (
        type(keras_bert.load(get_model_directory("multiple_choice"))) is keras_bert.MultipleChoice
    )


def test_multiple_choice_saves_for_transformers(get_task, get_model_directory, tmp_path):
    get_task("multiple_choice").save_pretrained(tmp_path)
    expected = compute_reference_logits(get_model_directory("multiple_choice"))
    torch.testing.assert_close(compute_reference_logits(tmp_path), expected)


def test_multiple_choice_gives_empty_choice_no_score(get_task):
    sparse, dense = get_task("multiple_choice").infer(["a"] * 2, [["x", "", "y"], ["x", "y"]])
    np.testing.assert_allclose(sparse["scores"], np.insert(dense["scores"], 1, 0), atol=1e-5)


def test_multiple_choice_accepts_text_without_choices(get_task):
    [record] = get_task("multiple_choice").infer(["a"], [[]])
    assert (record["choice"], record["scores"]) == (-1, [])


def test_multiple_choice_loss_matches_transformers(get_task, get_model_directory):
    task, labels = get_task("multiple_choice"), [2, 0, 1]
    dataset = task.tokenize_examples(task.convert_arrays_to_examples((TEXTS, CHOICES), labels))
    batch = PackedBatchSampler(dataset, batch_size=4).get_batch(0)
    batch = {name: tf.constant(x) for name, x in batch.items()}
    losses = task.create_loss(dataset).compute(batch, task.forward(batch), None)
    loss = np.dot(losses, batch["target_weights"])
    rows = compute_reference_logits(get_model_directory("multiple_choice"))
    expected = -sum(row.log_softmax(0)[label] for row, label in zip(rows, labels, strict=True))
    assert loss == pytest.approx(float(expected), rel=1e-4)


def test_multiple_choice_rejects_label_of_absent_choice(get_task):
    with pytest.raises(InputError, match=r"y\[1\]"):
        get_task("multiple_choice").convert_arrays_to_examples((TEXTS, CHOICES), [2, 2, 0])


def test_predict_splits_choices_in_argument(run, get_task, get_model_directory):
    records = run("predict", "a ||| b ||| c ||| d", model=get_model_directory("multiple_choice"))
    tiny.assert_same(records, get_task("multiple_choice").infer(["a"], [["b", "c", "d"]]))
