"""Tiny random models with the published tokenizer of their family, against transformers."""

import functools

import numpy as np
import pytest
import transformers

import keras_bert
from tests import tiny
from tests.models import references

TOKENIZERS = {
    "albert": "albert/albert-base-v2",
    "roberta": "FacebookAI/roberta-base",
    "distilbert": "distilbert/distilbert-base-uncased",
    "xlm-roberta": "FacebookAI/xlm-roberta-base",
    "camembert": "FacebookAI/xlm-roberta-base",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
    "modernbert": "answerdotai/ModernBERT-base",
}
TEXT = "Oddvarina Quell  flew to Tromsø, (and back)."

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("model_type", TOKENIZERS)]


@pytest.fixture(scope="module")
def get_directory(tmp_path_factory):
    @functools.cache
    def write_model(model_type, head_name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZERS[model_type])
        settings = {"type_vocab_size": 1} if "roberta" in TOKENIZERS[model_type] else {}
        directory = tmp_path_factory.mktemp(model_type)
        return references.write_model(directory, model_type, head_name, tokenizer, **settings)

    return write_model


def test_pair_logits_equal_transformers_on_saved_model(get_directory, model_type, tmp_path):
    directory, inputs = get_directory(model_type, "classifier"), (tiny.TEXTS, tiny.TEXTS[::-1])
    task = keras_bert.load(directory)
    task.save_pretrained(tmp_path)
    actual = tiny.get_column(task.infer(*inputs), "logits")
    for path in (directory, tmp_path):
        np.testing.assert_allclose(actual, tiny.compute_logits(path, *inputs), atol=1e-4)


def test_filled_masks_equal_transformers(get_directory, model_type):
    directory = get_directory(model_type, "masked_lm")
    fill_mask = transformers.pipeline("fill-mask", str(directory))
    expected = fill_mask(f"Ada lived in {fill_mask.tokenizer.mask_token}, by the river.")
    [actual] = keras_bert.load(directory).infer(["Ada lived in [MASK], by the river."])[0]["masks"]
    scores = tiny.get_column(actual, "score")
    np.testing.assert_allclose(scores, tiny.get_column(expected, "score"), rtol=1e-3)


def test_entities_are_slices_of_whole_words(get_directory, model_type):
    entities = keras_bert.load(get_directory(model_type, "tagger")).infer([TEXT])[0]["entities"]
    assert entities
    for entity in entities:
        assert entity["text"] == TEXT[entity["start"] : entity["end"]] == entity["text"].strip()
        for offset in (entity["start"], entity["end"]):
            assert offset == 0 or not TEXT[offset - 1 : offset + 1].isalpha()


def test_answer_is_slice_of_context(get_directory, model_type):
    [record] = keras_bert.load(get_directory(model_type, "span")).infer(["who flew?"], [TEXT])
    assert record["answer"] == TEXT[record["start"] : record["end"]] != ""
