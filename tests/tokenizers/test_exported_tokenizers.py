"""Tokenizers with added tokens inside models and exports."""

import pytest

from keras_bert import Embedder, Encoder, EncoderConfig, Tokenizer, export
from keras_bert.checkpoints import tokenizer_files
from keras_bert.models import conversion
from tests import tiny
from tests.export.checks import check_export
from tests.tokenizers import tiny_tokenizers
from tests.tokenizers.test_added_tokens import ADDED_TOKENS, SPECIAL_TOKENS, generate_texts


def create_embedder(tokenizer, **settings):
    shape = tiny.SHAPE | {"vocab_size": tokenizer.vocabulary_size, "num_hidden_layers": 1}
    return Embedder(tokenizer, Encoder(EncoderConfig(**shape)), **settings)


@pytest.mark.slow
def test_exports_with_added_tokens_and_prompts_follow_tf_serving_contract(tmp_path):
    texts, directories = generate_texts(40), []
    for model_type in ("mpnet", "modernbert", "camembert"):
        source = tmp_path / model_type
        tiny_tokenizers.write_tokenizer(source, model_type, ADDED_TOKENS, SPECIAL_TOKENS)
        settings = {"prompts": {"query": "[E1] the "}, "include_prompt": False}
        embedder = create_embedder(Tokenizer.from_pretrained(source), **settings)
        directories.append(export.save(embedder, source / "export", runtime="tensorflow"))
        actual = export.load(directories[-1]).infer(texts, prompt_name="query")
        tiny.assert_same(actual, embedder.infer(texts, prompt_name="query"))
    check_export(*directories)


def test_extended_vocabulary_keeps_added_tokens(tmp_path):
    tokenizer = Tokenizer(tiny.VOCABULARY, added_tokens=[{"content": "[E1]", "special": True}])
    create_embedder(tokenizer).save_pretrained(tmp_path / "model")
    vocab_file = tmp_path / "vocab.txt"
    vocab_file.write_bytes(tokenizer_files.serialize_vocabulary([*tokenizer.vocabulary, "teapot"]))
    checkpoint = conversion.read_checkpoint(tmp_path / "model", vocab_file=str(vocab_file))
    ids = Embedder.from_checkpoint(checkpoint).tokenizer.encode(["[E1] teapot"]).to_list()
    assert ids == [[len(tiny.VOCABULARY), len(tiny.VOCABULARY) + 1]]
