"""The default rate and epochs respond to the model and the data as docs/finetuning.md states."""

import functools

import pytest

import keras_bert
from keras_bert.tasks.defaults import get_default_epochs, get_default_learning_rate

BERT_PAPER_RATES = (2e-5, 5e-5)  # The range that Devlin et al. search for BERT-Base.


def create_task(hidden_size, label_count=2, task_class=keras_bert.Classifier):
    config = keras_bert.EncoderConfig(
        5, hidden_size=hidden_size, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8
    )
    tokenizer = keras_bert.Tokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])
    return task_class(tokenizer, keras_bert.Encoder(config), labels=range(label_count))


get_task = functools.cache(create_task)


@pytest.mark.parametrize("steps_per_epoch", [100, 10_000])
def test_bert_base_gets_recipe_of_paper(steps_per_epoch):
    epochs = get_default_epochs(get_task(768), steps_per_epoch)
    rate = get_default_learning_rate(get_task(768), epochs * steps_per_epoch)
    assert 2 <= epochs <= 4
    assert BERT_PAPER_RATES[0] <= rate <= BERT_PAPER_RATES[1]


def test_rate_rises_for_narrow_model_and_for_labels_up_to_limit():
    shapes = [(768,), (128,), (128, 100), (128, 10_000)]
    base, narrow, many_labels, most_labels = (
        get_default_learning_rate(get_task(*shape), 300) for shape in shapes
    )
    assert base < narrow < many_labels == most_labels


def test_rate_of_long_run_falls_to_that_of_bert_base():
    short, long, longest = (
        get_default_learning_rate(get_task(128), n) for n in (300, 10**4, 10**6)
    )
    assert short > long > longest == get_default_learning_rate(get_task(768))


def test_rate_rises_if_fewer_weights_are_trained():
    task = create_task(768)
    full_rate = get_default_learning_rate(task)
    head_rate = get_default_learning_rate(task, trained_weights=task.head.weights)
    task.encoder.enable_lora(2)
    assert head_rate > get_default_learning_rate(task) == pytest.approx(10 * full_rate)


def test_small_training_set_gets_more_epochs_up_to_limit():
    epochs = [get_default_epochs(get_task(128), count) for count in (1, 2, 30, 2000, 10**6)]
    assert epochs[0] == epochs[1] > epochs[2] > epochs[3] == epochs[4]


def test_tagger_and_many_labels_get_more_epochs():
    epochs = get_default_epochs(get_task(128), 100)
    assert get_default_epochs(get_task(128, 2, keras_bert.Tagger), 100) > epochs
    assert get_default_epochs(get_task(128, 100), 100) > epochs
