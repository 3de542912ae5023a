"""A tagger splits its input as its training examples were split."""

import pytest
import transformers

import keras_bert
from keras_bert import export
from keras_bert.data.examples import Entity, TaggedSentence
from tests import tiny

LINES = ["Ada lived in London", "the río bank", "who did live by the blue door"]
KANA = "きのうアンナトムはパリマへいた가에서울민수"
EXAMPLES = [
    ("きのうアンナはパリへいた", [(3, 6, "PER"), (7, 9, "LOC")]),
    ("トムはリマへいた", [(0, 2, "PER"), (3, 5, "LOC")]),
    ("민수가 서울에", [(0, 2, "PER"), (4, 6, "LOC")]),
]


def get_spans(record):
    return [(entity["start"], entity["end"], entity["label"]) for entity in record["entities"]]


def fit_tagger(directory, examples, learning_rate, epochs=1):
    tagger = keras_bert.Tagger.from_pretrained(directory, dropout=0.0)
    tagger.compile(keras_bert.BertOptimizer(learning_rate), jit_compile=False)
    tagger.fit(*map(list, zip(*examples, strict=True)), epochs=epochs, verbose=0)
    return tagger


@pytest.fixture(scope="module")
def sentence_tagger(get_model_directory):
    return fit_tagger(get_model_directory("tag"), [("ada lived", [(0, 3, "PER")])], 1e-6)


@pytest.fixture(scope="module")
def kana_directory(tmp_path_factory):
    tokens = [*tiny.VOCABULARY, *KANA, *(f"##{character}" for character in KANA)]
    directory = tmp_path_factory.mktemp("kana")
    tiny.write_model(directory, "tag", perturb_weights=False, vocab_size=len(tokens))
    vocabulary = {token: index for index, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab=vocabulary, do_lower_case=False).save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def subword_tagger(kana_directory):
    return fit_tagger(kana_directory, EXAMPLES, 1e-2, epochs=40)


@pytest.mark.parametrize("separator", ["\n", "\r\n", "\n \n", "\u2028"])
def test_tagger_of_sentences_reads_each_line_alone(separator, sentence_tagger):
    expected, offset = [], 0
    for line, record in zip(LINES, sentence_tagger.infer(LINES), strict=True):
        expected += [
            entity | {"start": entity["start"] + offset, "end": entity["end"] + offset}
            for entity in record["entities"]
        ]
        offset += len(line + separator)
    records = sentence_tagger.infer(["", separator.join(LINES), separator])
    assert expected
    tiny.assert_same([record["entities"] for record in records], [[], expected, []])


def test_tagger_of_sentences_reads_long_line_in_short_windows(sentence_tagger):
    text = " ".join(tiny.WORDS[:29] * 2)
    [example] = sentence_tagger.convert_arrays_to_examples([text], [[]])
    assert sentence_tagger.tokenize_examples([example]).lengths.max() < 58


def test_published_tagger_and_tagger_of_documents_read_across_lines(get_model_directory):
    tagger = keras_bert.load(get_model_directory("tag"))
    tagger.head.bias.assign([0, 0, 100, 0, 0])
    assert get_spans(tagger.infer(["ada\nfig"])[0]) == [(0, 7, "PER")]
    tagger.adapt_to_examples([TaggedSentence("ada\nfig", (), (Entity(0, 7, "PER"),))])
    tagger.adapt_to_examples([TaggedSentence("ada", (), (Entity(0, 3, "PER"),))])
    assert get_spans(tagger.infer(["ada\nfig"])[0]) == [(0, 7, "PER")]


def test_tagger_learns_entities_inside_words(subword_tagger):
    records = subword_tagger.infer([text for text, _ in EXAMPLES])
    assert list(map(get_spans, records)) == [spans for _, spans in EXAMPLES]


@pytest.mark.parametrize("form", ["directory", "keras", "weights", "export"])
def test_stored_tagger_splits_input_alike(form, subword_tagger, kana_directory, tmp_path):
    if form == "export":
        restored = export.load(export.save(subword_tagger, tmp_path, runtime="tensorflow"))
    elif form == "weights":
        subword_tagger.save_weights(tmp_path / "a.weights.h5")
        restored = keras_bert.load(kana_directory)
        restored.load_weights(tmp_path / "a.weights.h5")
    elif form == "keras":
        subword_tagger.save(tmp_path / "a.keras")
        restored = keras_bert.load(tmp_path / "a.keras")
    else:
        subword_tagger.save_pretrained(tmp_path / "a")
        restored = keras_bert.load(tmp_path / "a")
    [record] = restored.infer(["\n".join(text for text, _ in EXAMPLES)])
    expected = [text[start:end] for text, spans in EXAMPLES for start, end, _ in spans]
    assert [entity["text"] for entity in record["entities"]] == expected
