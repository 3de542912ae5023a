"""The ids and offsets of published tokenizers, against `tokenizers`."""

import functools
import gzip
import json
import pathlib
import sys
import time
import unicodedata

import pytest
import tokenizers
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_bert import InputError, Tokenizer
from tests import tiny

UNCASED, CASED, MULTILINGUAL = WORDPIECE_MODELS = [
    f"google-bert/bert-base-{name}" for name in ("uncased", "cased", "multilingual-cased")
]
MPNET = "sentence-transformers/all-mpnet-base-v2"
ALBERT, ROBERTA, XLMR, MODERNBERT = SENTENCEPIECE_MODELS = [
    "albert/albert-base-v2",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "answerdotai/ModernBERT-base",
]


@functools.cache
def load_tokenizer_pair(model):
    tokenizer = Tokenizer.from_pretrained(model)
    definition = json.loads(tokenizers.Tokenizer.from_pretrained(model).to_str())
    # The reference then matches every added token except those with a role, such as [SEP].
    for entry in definition["added_tokens"]:
        entry["special"] = entry["content"] in tokenizer.special_tokens.values()
    reference = tokenizers.Tokenizer.from_str(json.dumps(definition))
    reference.encode_special_tokens = True
    reference.no_padding()
    reference.no_truncation()
    return tokenizer, reference


load_auto_tokenizer = functools.cache(transformers.AutoTokenizer.from_pretrained)


def find_mismatches(model, texts):
    tokenizer, reference = load_tokenizer_pair(model)
    expected = reference.encode_batch_fast(texts, add_special_tokens=False)
    actual = tokenizer.encode(texts)
    ids, splits = actual.values.numpy().tolist(), actual.row_splits.numpy().tolist()
    rows = zip(texts, expected, splits, splits[1:], strict=False)
    return [text for text, encoding, start, end in rows if encoding.ids != ids[start:end]]


def iterate_strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iterate_strings(item)


def read_text_batches(data_dir):
    """Yields each file's distinct lines or JSON strings, split into at most 5,000 characters."""
    for path in sorted(path for path in data_dir.rglob("*") if path.is_file()):
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
            text = file.read()
        lines = text.split("\n")
        if ".json" in path.suffixes:
            lines = iterate_strings(json.loads(text))
        elif ".jsonl" in path.suffixes:
            lines = iterate_strings([json.loads(line) for line in lines if line])
        yield [t[n : n + 5000] for t in dict.fromkeys(lines) for n in range(0, len(t), 5000)]


@pytest.mark.parametrize(
    "model", [UNCASED, *(pytest.param(m, marks=pytest.mark.slow) for m in (CASED, MULTILINGUAL))]
)
def test_wordpiece_matches_reference_on_every_code_point(model):
    characters = [chr(n) for n in range(sys.maxunicode + 1) if not 0xD800 <= n < 0xE000]
    groups = [characters[start : start + 64] for start in range(0, len(characters), 64)]
    assert not find_mismatches(model, [" ".join(f"{c} a{c}b" for c in group) for group in groups])


@pytest.mark.parametrize(
    "model",
    [*WORDPIECE_MODELS, MPNET, ROBERTA, MODERNBERT],
)
@pytest.mark.slow
def test_encode_matches_reference_on_public_data(model, data_dir):
    for texts in read_text_batches(data_dir):
        assert not find_mismatches(model, texts)


@pytest.mark.slow
@pytest.mark.parametrize("model", [ALBERT, XLMR])
def test_unigram_differs_only_on_tied_segmentations(model, data_dir):
    tokenizer, reference = load_tokenizer_pair(model)
    scores = [score for _, score in json.loads(reference.to_str())["model"]["vocab"]]
    texts = [text for file in read_text_batches(data_dir) for text in file if "<unk>" not in text]
    mismatches = find_mismatches(model, texts)
    assert len(mismatches) < len(texts) / 2000
    for text, actual in zip(mismatches, tokenizer.encode(mismatches).to_list(), strict=True):
        expected = reference.encode(text, add_special_tokens=False).ids
        assert reference.decode(actual) == reference.decode(expected)
        assert sum(scores[n] for n in actual) == pytest.approx(
            sum(scores[n] for n in expected), abs=1e-4
        )


@pytest.mark.parametrize("model", WORDPIECE_MODELS)
@settings(max_examples=25, deadline=None)
@given(
    st.lists(
        st.text(st.characters(codec="utf-8") | st.sampled_from("ab É.#[]Σ\u0301北\t")), min_size=1
    )
)
def test_wordpiece_matches_reference_on_random_text(model, texts):
    assert not find_mismatches(model, texts)


@pytest.mark.parametrize("model", WORDPIECE_MODELS)
def test_wordpiece_offsets_count_code_points(model):
    text = "Δ Émile paid €5 in 北京, Lyon–Turin «fast» 🪴 " + "x" * 101 + " Zürich 학교 Oslo"
    tokenizer, reference = load_tokenizer_pair(model)
    actual, expected = tokenizer.tokenize([text]), reference.encode(text)
    assert actual["token_ids"][0].numpy().tolist() == expected.ids
    spans = zip(actual["starts"][0].numpy(), actual["ends"][0].numpy(), strict=True)
    assert list(spans) == expected.offsets


def test_encode_with_offsets_matches_only_requested_masks():
    tokenizer, _ = load_tokenizer_pair(UNCASED)
    text = ["the [SEP] [CLS] [PAD] kettle is [MASK]. [mask]"]
    special = {tokenizer.sep_id, tokenizer.cls_id, tokenizer.pad_id, tokenizer.mask_id}
    assert not special & set(tokenizer.encode_with_offsets(text).ids.numpy())
    assert [
        n for n in tokenizer.encode_with_offsets(text, masks=True).ids.numpy() if n in special
    ] == [tokenizer.mask_id]


def test_strip_accents_is_independent_of_lower_case():
    words = ["schön", "schon", "año", "ano"]
    vocabulary = tiny.VOCABULARY + words

    def get_tokens(**settings):
        ids = Tokenizer(vocabulary, **settings).encode(["SCHÖN schon Año ano"])
        return [vocabulary[n] for n in ids.to_list()[0]]

    assert get_tokens(strip_accents=False) == words
    assert get_tokens() == ["schon", "schon", "ano", "ano"]


def test_pair_truncation_matches_reference():
    reference = tokenizers.Tokenizer.from_pretrained(UNCASED)
    reference.enable_truncation(12)
    reference.enable_padding()
    pairs = [("a " * first, "b " * second) for first in range(12) for second in range(1, 12)]
    actual = Tokenizer.from_pretrained(UNCASED, max_length=12)(*map(list, zip(*pairs, strict=True)))
    expected = reference.encode_batch(pairs)
    assert actual["input_word_ids"].numpy().tolist() == [e.ids for e in expected]
    assert actual["input_type_ids"].numpy().tolist() == [e.type_ids for e in expected]


def test_constructor_refuses_vocabulary_without_special_tokens():
    with pytest.raises(InputError, match=r"\[MASK\]"):
        Tokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a"])


EDGE_CASE_TEXTS = [
    "",
    "  Hello,   world's   it'll 'tis ``so'' \n\n end \t",
    "Δ Émile paid €5 in 北京, Lyon–Turin «fast» 🪴 Zürich 학교 Oslo ……… 1000000",
    "a\x00b\x0bc\xa0d\ufeffe ﬁne ＡＢＣ",
    "one\u2003two\u3000three\u2028four\x85five\u1680six\u202f!",
]


@pytest.mark.parametrize("model", [*SENTENCEPIECE_MODELS, MPNET])
def test_encode_matches_reference_on_edge_cases(model):
    assert not find_mismatches(model, EDGE_CASE_TEXTS)


@pytest.mark.parametrize("model", [MODERNBERT, MPNET])
def test_encode_matches_reference_on_source_code(model):
    paths = sorted(pathlib.Path(json.__file__).parent.glob("*.py"))
    texts = [path.read_text("utf-8") for path in paths]
    texts += [f"a{' ' * count}b\n{' ' * count}[unused1]|||IP_ADDRESS|||" for count in range(60)]
    assert not find_mismatches(model, texts)


def test_nfc_time_is_linear_in_combining_marks():
    tokenizer, _ = load_tokenizer_pair(MODERNBERT)
    start = time.process_time()
    tokens = tokenizer.encode_with_offsets(["a" + "\u0301\u0316" * 150_000 + " end"])
    assert time.process_time() - start < 10  # Sorting the whole run takes about 40 seconds.
    assert tokens.ends[-1] == 300_005


def test_nfc_offsets_cover_decomposed_characters():
    tokenizer, _ = load_tokenizer_pair(MODERNBERT)
    composed = "Émile  in Zürich, ǖ 학교 x"
    text = unicodedata.normalize("NFD", composed)
    expected, actual = (tokenizer.encode_with_offsets([t, t]) for t in (composed, text))
    assert [text[s:e] for s, e in zip(*actual[1:3], strict=True)] == [
        unicodedata.normalize("NFD", composed[s:e]) for s, e in zip(*expected[1:3], strict=True)
    ]


@pytest.mark.parametrize("model", [UNCASED, *SENTENCEPIECE_MODELS])
def test_encode_matches_reference_on_xquad(model, data_dir):
    for language in ("en", "de", "zh", "ar", "hi"):
        document = json.loads((data_dir / f"xquad/xquad.{language}.json").read_bytes())
        texts = [p["context"] for article in document["data"] for p in article["paragraphs"]]
        assert not find_mismatches(model, texts)


@pytest.mark.parametrize("model", [ROBERTA, MODERNBERT])
@settings(max_examples=50, deadline=None)
@given(st.lists(st.text(st.sampled_from("ab sdt'\n\t1.é\u0301\xa0\x00北🪴")), min_size=1))
def test_bpe_matches_reference_on_random_text(model, texts):
    assert not find_mismatches(model, texts)


@pytest.mark.parametrize("model", SENTENCEPIECE_MODELS)
def test_sentencepiece_offsets_match_reference(model):
    tokenizer, reference = load_tokenizer_pair(model)
    text = "Δ Émile paid €5 in 北京, Lyon–Turin «fast» 🪴 Oslo"
    actual, expected = tokenizer.tokenize([text, "", text]), reference.encode(text)
    assert actual["token_ids"][2].numpy().tolist() == expected.ids
    spans = zip(
        actual["starts"][2].numpy(), actual["ends"][2].numpy(), expected.offsets, strict=True
    )
    for token, (start, end, (expected_start, expected_end)) in zip(
        expected.tokens, spans, strict=True
    ):
        if token != "▁":  # The reference gives a lone space the next token's first character.
            assert text[start:end] == text[expected_start:expected_end].strip()


@pytest.mark.parametrize("model", [*SENTENCEPIECE_MODELS, MPNET])
def test_masks_match_reference(model):
    tokenizer, auto_tokenizer = load_tokenizer_pair(model)[0], load_auto_tokenizer(model)
    masked = tokenizer.tokenize(["é is [MASK]. A [MASK] b"], masks=True)
    typed = f"é is {auto_tokenizer.mask_token}. A {auto_tokenizer.mask_token} b"
    assert masked["token_ids"][0].numpy().tolist() == auto_tokenizer(typed)["input_ids"]
    assert masked["starts"][0][masked["token_ids"][0] == tokenizer.mask_id].numpy().tolist() == [
        5,
        15,
    ]


@pytest.mark.parametrize("model", [*SENTENCEPIECE_MODELS, MPNET])
def test_pairs_match_reference(model):
    tokenizer, auto_tokenizer = load_tokenizer_pair(model)[0], load_auto_tokenizer(model)
    pairs = ["one two three"] * 2, ["four", "five " * 600]
    inputs, expected = tokenizer(*pairs), auto_tokenizer(*pairs, padding=True, truncation=True)
    assert inputs["input_word_ids"].numpy().tolist() == expected["input_ids"]
