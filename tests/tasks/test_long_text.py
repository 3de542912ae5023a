import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_bert
from keras_bert import export
from keras_bert.data.examples import TextExample
from keras_bert.tasks import long_text
from tests import tiny

MAX_LENGTH = 10
WORDS = [word for word in tiny.WORDS if word.isalpha()]  # Each is one token.
TEXTS = [" ".join(WORDS[:20]), "blue door"]
# The 8-token parts of `TEXTS[0]` that each mode reads.
PARTS = {"head_tail": [WORDS[:2] + WORDS[14:20]], "windows": [WORDS[i : i + 8] for i in (0, 6, 12)]}


@pytest.mark.parametrize("mode", PARTS)
def test_classifier_matches_transformers_on_parts(mode, get_model_directory):
    directory = get_model_directory("classify")
    records = keras_bert.load(directory, max_length=MAX_LENGTH, long_text=mode).infer(TEXTS)
    logits = tiny.compute_logits(directory, [*map(" ".join, PARTS[mode]), TEXTS[1]])
    expected = [logits[:-1].mean(0), logits[-1]]
    np.testing.assert_allclose(tiny.get_column(records, "logits"), expected, atol=1e-5)
    assert tiny.get_column(records, "truncated").tolist() == [mode == "head_tail", False]


@pytest.mark.parametrize("mode", PARTS)
def test_embedder_matches_transformers_on_parts(mode, get_model_directory):
    directory = get_model_directory("embed")
    [record] = keras_bert.load(directory, max_length=MAX_LENGTH, long_text=mode).infer(TEXTS[:1])
    expected = tiny.compute_mean_vectors(directory, [*map(" ".join, PARTS[mode])]).mean(0)
    np.testing.assert_allclose(record["embedding"], expected, atol=1e-5)


@settings(max_examples=25)
@given(st.integers(0, len(WORDS)), st.integers(0, len(WORDS)))
def test_windows_cover_longer_text_of_pair(get_task, first_length, second_length):
    tokenizer = get_task("classify").tokenizer
    texts = [tf.constant([" ".join(WORDS[:length])]) for length in (first_length, second_length)]
    joined, _ = long_text.encode_texts(tokenizer, MAX_LENGTH, "windows", *texts)
    ids = joined.ids[joined.types == int(second_length > first_length)].numpy()
    words = {tiny.VOCABULARY[index] for index in ids} - {"[CLS]", "[SEP]"}
    assert words == set(WORDS[: max(first_length, second_length)])
    assert max(joined.lengths) <= MAX_LENGTH


def test_tokenize_examples_labels_each_window(get_model_directory):
    task = keras_bert.load(get_model_directory("classify"), max_length=10, long_text="windows")
    examples = [TextExample(TEXTS[0], label="fig"), TextExample(TEXTS[1], label="date")]
    assert task.tokenize_examples(examples).targets.tolist() == [1, 1, 1, 2]


@pytest.mark.slow
def test_export_reads_windows(get_model_directory, tmp_path):
    task = keras_bert.load(get_model_directory("classify"), max_length=10, long_text="windows")
    exported = export.load(export.save(task, tmp_path, runtime="tensorflow"))
    for inputs in [(TEXTS,), (TEXTS, TEXTS[::-1]), ([],)]:
        tiny.assert_same(exported.infer(*inputs), task.infer(*inputs))
