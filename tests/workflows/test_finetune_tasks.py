"""Fine-tunes on choices, spans and word-level tags, each with one learnable rule."""

import json

import pytest

import keras_bert
from tests.workflows.samples import FILLER_WORDS, FRUITS


def format_choices(rows):
    """The correct choice is the fruit, among one or two other words."""
    records = []
    for index, (text, fruit) in enumerate(rows):
        choices = FILLER_WORDS[index % 5 :][: 1 + index % 2]
        choices.insert(label := index // 2 % (len(choices) + 1), fruit)
        records.append({"text": text, "choices": choices, "label": label})
    return "\n".join(map(json.dumps, records))


def format_spans(rows):
    """Every text has all fruits, and the label is the one that the first span marks."""
    texts = [" ".join([*FRUITS, "and [[it]]"]).replace(fruit, f"[[{fruit}]]") for _, fruit in rows]
    lines = (f"{row[0][:3]} {text},{row[1]}" for text, row in zip(texts, rows, strict=True))
    return "\n".join(["text,label", *lines])


def format_parts_of_speech(rows):
    return "\n".join(
        "".join(f"{word} {'NOUN' if word == fruit else 'X'}\n" for word in text.split())
        for text, fruit in rows
    )


@pytest.mark.parametrize(
    ("task", "format_rows", "suffix"),
    [
        ("multiple_choice", format_choices, "jsonl"),
        ("classify_spans", format_spans, "csv"),
        ("tag", format_parts_of_speech, "conll"),
    ],
)
def test_finetune_saves_model_that_learned_rule(task, format_rows, suffix, create_arguments):
    arguments = create_arguments(task, format_rows, suffix, num_train_epochs=5)
    keras_bert.finetune(**arguments)
    metrics = keras_bert.evaluate(model=arguments["output_dir"], eval_file=arguments["eval_file"])
    assert metrics["accuracy"] > 0.95
