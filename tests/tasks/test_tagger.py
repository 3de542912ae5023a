import numpy as np
import pytest
import torch
import transformers
from seqeval.metrics import f1_score
from seqeval.metrics.sequence_labeling import get_entities

import keras_bert
from keras_bert import InputError
from keras_bert.data.examples import Entity, TaggedSentence
from keras_bert.tasks.tagging import word_tags
from tests import tiny

SENTENCES = [
    ["the", "U.S.", "bank", "in", "1996-08-22", "was", "good"],
    ["Ada", "o'door", "lived", "in", "London", "."],
    ["a/b", "red-green", "kettle", "(fig)", "e.g.", "plum", "x.y.z", "river"],
]
PARTS_OF_SPEECH = ["NOUN", "VERB"]


def predict_reference_tags(directory):
    """Returns the tag of each given word's first token, as transformers' `run_ner.py` does."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    model = transformers.AutoModelForTokenClassification.from_pretrained(directory).eval()
    rows = []
    for words in SENTENCES:
        inputs = tokenizer(words, is_split_into_words=True, return_tensors="pt")
        with torch.no_grad():
            label_ids = model(**inputs).logits[0].argmax(-1).tolist()
        first_tokens = [inputs.word_ids().index(index) for index in range(len(words))]
        rows.append([model.config.id2label[label_ids[token]] for token in first_tokens])
    return rows


def write_conll(path, tag_rows):
    blocks = (map("{}\t{}\n".format, *row) for row in zip(SENTENCES, tag_rows, strict=True))
    path.write_text("\n".join(map("".join, blocks)))
    return path


@pytest.fixture(scope="module")
def entity_directory(tmp_path_factory):
    """Its encoder is close to the identity, so that neighboring tokens get different tags."""
    return tiny.write_model(tmp_path_factory.mktemp("ner"), "tag", perturb_weights=False)


@pytest.fixture(scope="module")
def word_level_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pos")
    return tiny.write_model(directory, "tag", perturb_weights=False, labels=PARTS_OF_SPEECH)


def test_evaluate_scores_one_tag_for_each_given_word(entity_directory, tmp_path):
    predicted_rows = predict_reference_tags(entity_directory)
    expected_rows = [["O", "O", *row[2:]] for row in predicted_rows]
    path = write_conll(tmp_path / "a.conll", expected_rows)
    metrics = keras_bert.evaluate(model=entity_directory, eval_file=path)
    assert 0 < metrics["f1"] == pytest.approx(f1_score(expected_rows, predicted_rows))


def test_predict_keeps_given_words_whole(run, entity_directory, tmp_path):
    tag_rows = predict_reference_tags(entity_directory)
    path = write_conll(tmp_path / "a.txt", tag_rows)
    records = run("predict", model=entity_directory, input_file=path)
    assert [[entity["text"] for entity in record["entities"]] for record in records] == [
        [" ".join(words[first : last + 1]) for _, first, last in get_entities(tags)]
        for words, tags in zip(SENTENCES, tag_rows, strict=True)
    ]


def test_evaluate_gives_accuracy_of_word_level_tags(word_level_directory, tmp_path):
    predicted_tags = np.concatenate(predict_reference_tags(word_level_directory))
    path = write_conll(tmp_path / "a.conll", [["NOUN"] * len(words) for words in SENTENCES])
    metrics = keras_bert.evaluate(model=word_level_directory, eval_file=path)
    assert metrics["accuracy"] == pytest.approx(np.mean(predicted_tags == "NOUN"))


def test_word_level_tagger_gives_entity_for_each_word(word_level_directory):
    [record] = keras_bert.load(word_level_directory).infer(["the good red kettle"])
    assert [entity["text"] for entity in record["entities"]] == ["the", "good", "red", "kettle"]


def test_tagger_reads_middle_prefix_as_inside(tmp_path):
    directory = tiny.write_model(tmp_path, "tag", labels=["O", "B-PER", "M-PER", "E-PER"])
    tagger = keras_bert.load(directory)
    tagger.head.bias.assign([0, 0, 100, 0])
    [entity] = tagger.infer(["ada of london"])[0]["entities"]
    assert (entity["text"], entity["label"]) == ("ada of london", "PER")


def test_evaluate_matches_character_spans_exactly(get_task):
    tagger, text = get_task("tag"), tiny.TEXTS[1]
    entities = [
        Entity(e["start"], e["end"], e["label"]) for e in tagger.infer([text])[0]["entities"]
    ]
    expected = (*entities[:-1], entities[-1]._replace(end=entities[-1].end + 1))
    result = tagger.evaluate_examples(tagger, [TaggedSentence(text + " ", (), expected)])
    assert result.metrics["recall"] == pytest.approx(1 - 1 / len(entities))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("O B-X I-X", "B-X I-X I-X B-X O"),
        ("O B-X M-X E-X S-X", "B-X M-X E-X S-X O"),
        ("O B-X I-X L-X U-X", "B-X I-X L-X U-X O"),
        ("O X", "X X X X O"),
    ],
)
def test_targets_follow_model_tagging_scheme(labels, expected):
    indices = word_tags.map_tags_to_labels(labels.split())
    tags = word_tags.get_word_tags(range(5), [Entity(0, 3, "X"), Entity(3, 4, "X")])
    assert [labels.split()[indices[tag]] for tag in tags] == expected.split()


@pytest.mark.parametrize("tags", [["B-LOC", "O"], [3, 0], np.array([b"B-LOC", b"O"])])
def test_tagger_trains_on_given_words(tags, get_task):
    tagger = get_task("tag")
    dataset = tagger.tokenize_examples(tagger.convert_arrays_to_examples([["a.b", "door"]], [tags]))
    # The tokens are [CLS] a . b door [SEP].
    assert dataset.targets.tolist() == [-1, 3, 4, 4, 0, -1]
    assert dataset.weights[1:-1].tolist() == [1, 0.25, 0.25, 1]


def test_tagger_names_sentence_with_wrong_tag_count(get_task):
    with pytest.raises(InputError, match=r"y\[1\]: 2 words but 1 tags"):
        get_task("tag").convert_arrays_to_examples([["a"], ["a", "b"]], [["O"], ["O"]])
