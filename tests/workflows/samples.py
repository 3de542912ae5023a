"""Small data sets with one learnable rule: each sentence has exactly one fruit."""

import json
import random

FRUITS = ["plum", "fig", "date"]
FILLER_WORDS = ["the", "a", "is", "in", "of", "good", "bad", "door"]


def create_rows(count, seed):
    """Returns `(text, fruit)` pairs."""
    generator, rows = random.Random(seed), []
    for _ in range(count):
        words = generator.choices(FILLER_WORDS, k=generator.randint(2, 8))
        words[generator.randrange(len(words))] = fruit = generator.choice(FRUITS)
        rows.append((" ".join(words), fruit))
    return rows


TRAIN_ROWS = create_rows(128, seed=0)
EVAL_ROWS = [row for row in create_rows(60, seed=1) if row not in TRAIN_ROWS][:40]


def format_csv(rows, header="text,label"):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)])


def format_conll(rows):
    return "\n".join(
        "".join(f"{word}\t{'B-FRUIT' if word == fruit else 'O'}\n" for word in text.split())
        for text, fruit in rows
    )


def format_squad(rows):
    """Every fourth question has no answer."""

    def create_paragraph(index, context, fruit):
        answers = [{"text": fruit, "answer_start": context.index(fruit)}] if index % 4 else []
        question = {"id": str(index), "question": "who?", "answers": answers}
        return {
            "context": context if answers else context.replace(fruit, "bad"),
            "qas": [question | {"is_impossible": not answers}],
        }

    paragraphs = [create_paragraph(index, *row) for index, row in enumerate(rows)]
    return json.dumps({"data": [{"title": "fruit", "paragraphs": paragraphs}]})
