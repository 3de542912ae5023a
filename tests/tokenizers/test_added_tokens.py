"""Added tokens in every kind of tokenizer, against transformers."""

import random

import keras
import pytest
import tensorflow as tf
import transformers
from tokenizers import AddedToken

from keras_bert import InputError, Tokenizer
from tests import tiny
from tests.tokenizers import tiny_tokenizers
from tests.tokenizers.tiny_tokenizers import MODEL_TYPES

ADDED_TOKENS = [
    "covid",
    "covid-19",
    "New York",
    "Zürich",
    "北京",
    "a.b*",
    AddedToken("Fox", normalized=False),
    AddedToken("dog", single_word=True),
    AddedToken("cat", single_word=True, normalized=False),
    AddedToken("<l>", lstrip=True),
    AddedToken("<r>", rstrip=True),
]
SPECIAL_TOKENS = [
    "[E1]",
    "[/E1]",
    AddedToken("<both>", lstrip=True, rstrip=True, special=True, normalized=False),
]
FRAGMENTS = [
    *map(str, ADDED_TOKENS + SPECIAL_TOKENS),
    *(
        "COVID",
        "ｃｏｖｉｄ",
        "new york",
        "New\nYork",
        "Zu\u0308rich",
        "fox",
        "[e1]",
        "[E1",
        "北",
        "the",
    ),
    *(" ", " ", " ", "  ", "     ", "\n", "\xa0", "\0", "_", "1", "s", ".", "é", "-19"),
]


@pytest.fixture(scope="module", params=MODEL_TYPES)
def tokenizer_pair(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("tokenizer")
    tiny_tokenizers.write_tokenizer(directory, request.param, ADDED_TOKENS, SPECIAL_TOKENS)
    reference = transformers.AutoTokenizer.from_pretrained(directory)
    return Tokenizer.from_pretrained(directory), reference


def generate_texts(count):
    generator = random.Random(0)
    return ["".join(generator.choices(FRAGMENTS, k=index % 8)) for index in range(count)]


def test_encode_matches_reference(tokenizer_pair):
    tokenizer, reference = tokenizer_pair
    texts = generate_texts(2000)
    expected = reference(texts, add_special_tokens=False)["input_ids"]
    rows = zip(texts, tokenizer.encode(texts).to_list(), expected, strict=True)
    assert [row for row in rows if row[1] != row[2]] == []


def test_encode_with_offsets_gives_ids_of_encode(tokenizer_pair):
    tokenizer, texts = tokenizer_pair[0], generate_texts(300)
    tokens, expected = tokenizer.encode_with_offsets(texts), tokenizer.encode(texts)
    assert tokens.ids.numpy().tolist() == expected.values.numpy().tolist()
    assert tokens.counts.numpy().tolist() == expected.row_lengths().numpy().tolist()


def test_offsets_cover_added_tokens(tokenizer_pair):
    tokenizer = tokenizer_pair[0]
    text = "é\0 [E1]Zürich[/E1]  <both>  covid-19 <l> 北京 x"
    tokens = tokenizer.encode_with_offsets(["", "[E1] é", text])
    skipped = int(tokens.counts[1])
    rows = zip(*(values.numpy()[skipped:] for values in tokens[:3]), strict=True)
    spans = {tokenizer.vocabulary[token_id]: text[start:end] for token_id, start, end in rows}
    for content in ("[E1]", "Zürich", "[/E1]", "<both>", "covid-19", "<l>", "北京"):
        assert spans[content] == content


def test_typed_role_tokens_stay_text(tokenizer_pair):
    tokenizer = tokenizer_pair[0]
    ids = tokenizer.encode([" [E1] ".join(tokenizer.special_tokens.values())]).values.numpy()
    assert not {tokenizer.cls_id, tokenizer.sep_id, tokenizer.pad_id, tokenizer.mask_id} & set(ids)


def test_mask_matches_reference(tokenizer_pair):
    tokenizer, reference = tokenizer_pair
    text = "\0the  {}[E1] is {} ."
    actual = tokenizer.tokenize([text.format("[MASK]", reference.mask_token)], masks=True)
    expected = reference(text.format(*[reference.mask_token] * 2))["input_ids"]
    assert actual["token_ids"][0].numpy().tolist() == expected


@pytest.mark.parametrize("texts", [[], [""], [b"\xff[E1]\xe5\x8c", b"\x97dog\xf0"]])
def test_graph_accepts_empty_and_invalid_input(tokenizer_pair, texts):
    outputs = tokenizer_pair[0].tokenize(tf.constant(texts, tf.string), masks=True)
    assert outputs["count"].shape == [len(texts)]
    assert (outputs["starts"] <= outputs["ends"]).numpy().all()


def test_keras_config_keeps_added_tokens(tokenizer_pair):
    tokenizer, texts = tokenizer_pair[0], generate_texts(100)
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(tokenizer))
    assert copy.encode(texts).to_list() == tokenizer.encode(texts).to_list()


def test_constructor_accepts_many_added_tokens():
    terms = [f"term{index * 7919:x}" for index in range(20_000)]
    tokenizer = Tokenizer(tiny.VOCABULARY, added_tokens=terms)
    ids = tokenizer.encode([" ".join(terms).upper()]).values.numpy() - len(tiny.VOCABULARY)
    assert ids.tolist() == list(range(len(terms)))


def test_constructor_refuses_oversized_added_token():
    with pytest.raises(InputError, match="limited to 400 bytes"):
        Tokenizer(tiny.VOCABULARY, added_tokens=["x" * 401])
