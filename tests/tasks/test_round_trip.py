import logging

import pytest

import keras_bert
from keras_bert import InputError
from keras_bert.tasks import round_trip
from keras_bert.tasks.training_data import prepare_training_data
from keras_bert.training.config import TrainingConfig
from tests import tiny
from tests.tokenizers import tiny_tokenizers

LONG_TEXT = " ".join(["the river"] * 40)
# For each case: the class, its settings, `x` and `y` of one example, and the expected cause.
MISMATCHES = {
    "entity_inside_token": ("Tagger", {}, ["in london"], [[(3, 6, "LOC")]], "'lon' decodes as"),
    "entity_without_tokens": ("Tagger", {}, [["\u200b", "a"]], [["B-LOC", "O"]], "no entity"),
    "adjacent_entities_without_prefixes": (
        *("Tagger", {"labels": ["O", "PER"]}, ["ada fig"], [[(0, 3, "PER"), (4, 7, "PER")]]),
        "'ada' decodes as 'ada fig'",
    ),
    "answer_inside_token": ("Answerer", {}, (["who"], ["in london"]), ["lon"], "as 'london'"),
    "answer_too_long": (
        *("Answerer", {"max_answer_length": 2}, (["who"], ["by the river bank"])),
        *(["the river bank"], "`max_answer_length=2`"),
    ),
    "answer_in_no_window": (
        *(
            "Answerer",
            {"max_length": 12, "doc_stride": 8},
            (["who"], ["a a a a a a a blue door a"]),
        ),
        *(["blue door"], "`doc_stride`"),
    ),
    "spans_in_one_token": (
        *("SpanClassifier", {"labels": ["a", "b"]}, (["きのうパリ"], [[(0, 3), (3, 5)]])),
        *(["a"], "same tokens"),
    ),
    "choices_of_unknown_tokens": (
        *("MultipleChoice", {}, (["who"], [["パリ", "リマ"]]), [1], "same tokens"),
    ),
}


def check_targets(task, examples):
    return prepare_training_data(task, examples, TrainingConfig(), task.distribute_strategy).report


@pytest.mark.parametrize("case", MISMATCHES)
def test_fit_refuses_targets_that_differ_from_labels(case, get_model_directory):
    class_name, settings, x, y, cause = MISMATCHES[case]
    task = getattr(keras_bert, class_name).from_pretrained(get_model_directory("tag"), **settings)
    with pytest.raises(InputError, match=f"cannot be represented .*line 1: .*{cause}"):
        task.fit(x, y, verbose=0)


@pytest.mark.parametrize("model_type", ["bert", "roberta", "modernbert", "xlm-roberta"])
def test_aligned_entities_and_answers_survive_with_each_tokenizer(model_type, tmp_path, get_task):
    tokenizer = keras_bert.Tokenizer.from_pretrained(
        tiny_tokenizers.write_tokenizer(tmp_path, model_type)
    )
    config = keras_bert.EncoderConfig(**tiny.SHAPE | {"vocab_size": tokenizer.vocabulary_size})
    parts = tokenizer, keras_bert.Encoder(config)
    text = "the lazy dog " * 30 + 'sleeps in  New York , said " Émile\u200b "'
    names = ["New York", "Émile\u200b"]
    spans = [(text.index(name), text.index(name) + len(name), "X") for name in names]
    words, word_tags = ["in", "U.S.", "said", "(Émile)", "北京"], ["O", "B-X", "O", "B-X", "I-X"]
    for task, x, y in [
        (keras_bert.Tagger(*parts, labels=["O", "B-X", "I-X"]), [text], [spans]),
        (keras_bert.Tagger(*parts, labels=["O", "B-X", "I-X"]), [words], [word_tags]),
        (keras_bert.Answerer(*parts, doc_stride=16), (["who"] * 2, [text] * 2), names),
    ]:
        examples = task.convert_arrays_to_examples(x, y)
        assert check_targets(task, examples) == round_trip.TargetReport(2)


def test_answerer_that_trains_on_unanswerable_question_can_give_no_answer(get_model_directory):
    task = keras_bert.load(get_model_directory("answer"))
    examples = task.convert_arrays_to_examples((["who"] * 2, [LONG_TEXT] * 2), ["", "the"])
    assert check_targets(task, examples) == round_trip.TargetReport(2)
    assert task.no_answer_threshold == 0


def test_default_windows_of_short_answerer_overlap(get_model_directory):
    task = keras_bert.load(get_model_directory("answer"), max_length=16)
    examples = task.convert_arrays_to_examples(
        (["who"], ["a " * 11 + "blue door a"]), ["blue door"]
    )
    assert check_targets(task, examples) == round_trip.TargetReport(1)


def test_span_classifier_refuses_prompt(get_model_directory):
    with pytest.raises(InputError, match="`prompt` does not apply"):
        keras_bert.SpanClassifier.from_pretrained(
            get_model_directory("tag"), labels=["a", "b"], prompt="the "
        )


def test_finetune_refuses_numbers_that_float32_merges(get_model_directory, tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("text,label\n" + "".join(f"fig,{1e9 + i + 0.5}\n" for i in range(9)))
    with pytest.raises(InputError, match=r"9 of 9 targets .*line 2: .*float32"):
        keras_bert.finetune(
            model=get_model_directory("embed"),
            task="classify",
            train_file=path,
            output_dir=tmp_path / "output",
        )


def test_summary_and_card_count_mismatches_and_unused_data(get_model_directory, tmp_path, caplog):
    row = '{"text": "in london", "spans": [[3, %d, "LOC"]], "source": 1, "answer": "%s"}\n'
    path = tmp_path / "a.jsonl"
    path.write_text(row % (9, "accept") * 59 + row % (6, "accept") + row % (9, "reject"))
    with caplog.at_level(logging.INFO, "keras_bert"):
        keras_bert.finetune(
            model=get_model_directory("embed"),
            task="tag",
            train_file=path,
            output_dir=tmp_path / "output",
            num_train_steps=1,
            xla=False,
        )
    assert "1 of 60 targets cannot be represented" in caplog.text
    assert "Unused columns of a.jsonl: 'source'" in caplog.text
    card = (tmp_path / "output" / "README.md").read_text()
    assert "| `targets that cannot be represented` | `1 of 60` |" in card
    assert "| `unused columns of train_file` | `source` |" in card
    assert "| `rows of train_file excluded by answer=reject` | `1` |" in card
