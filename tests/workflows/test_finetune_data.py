import collections

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_bert import InputError
from keras_bert.data.examples import Question, TextExample
from keras_bert.data.labels import SINGLE_LABEL
from keras_bert.tasks.embedding.reader import RelatedTextExample
from keras_bert.workflows import model_card
from keras_bert.workflows.finetune_data import split_examples


def create_examples(class_sizes):
    labels = [f"class{index}" for index, size in enumerate(class_sizes) for _ in range(size)]
    return [TextExample(str(index), label=label) for index, label in enumerate(labels)]


@given(st.lists(st.integers(5, 60), min_size=2, max_size=8), st.sampled_from([0.1, 0.25, 0.5]))
def test_split_examples_holds_out_fraction_of_each_class(class_sizes, fraction):
    examples = create_examples(class_sizes)
    training, held_out = split_examples(examples, fraction, 0, SINGLE_LABEL)
    assert collections.Counter(training + held_out) == collections.Counter(examples)
    counts = collections.Counter(example.label for example in held_out)
    assert all(abs(counts[f"class{i}"] - n * fraction) <= 1 for i, n in enumerate(class_sizes))


def test_split_examples_keeps_each_class_in_training():
    training, _ = split_examples(create_examples([1, 1, 1, 1, 20]), 0.5, 0, SINGLE_LABEL)
    assert len({example.label for example in training}) == 5


def test_split_examples_spreads_over_numeric_labels():
    examples = [TextExample("", label=str(index + 0.5)) for index in range(100)]
    _, held_out = split_examples(examples, 0.1, 0)
    assert [int(float(example.label) // 10) for example in held_out] == list(range(10))


def test_split_examples_keeps_context_on_one_side():
    examples = [Question("q", f"context {i // 4}", str(i), ()) for i in range(80)]
    training, held_out = split_examples(examples, 0.25, 0)
    assert len(held_out) == 20
    assert not {e.context for e in training} & {e.context for e in held_out}


def test_split_examples_refuses_empty_split():
    with pytest.raises(InputError, match="holds out 0 of 4"):
        split_examples(create_examples([2, 2]), 0.1, 0, SINGLE_LABEL)


def test_format_model_card_keeps_label_as_text(get_task):
    card = model_card.format_model_card(get_task("classify"), None, {"Classes": {"`<b>|\n# x": 1}})
    assert card.endswith("| `` `<b>\\| # x `` | `1` |\n")


def test_can_write_model_card_protects_existing_readme(tmp_path):
    assert model_card.can_write_model_card(str(tmp_path))
    (tmp_path / "README.md").write_text("notes")
    assert not model_card.can_write_model_card(str(tmp_path))


def test_split_examples_keeps_query_on_one_side():
    examples = [RelatedTextExample(f"query {i // 4}", str(i)) for i in range(80)]
    training, held_out = split_examples(examples, 0.25, 0)
    assert not {e.text for e in training} & {e.text for e in held_out}
