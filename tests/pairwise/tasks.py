"""Each task's model and data. A text has one keyword, which determines every task's target."""

import functools
import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import keras_bert

KEYWORDS = ["fox", "dog", "city"]
MAX_LENGTH = 24
_FILLER_WORDS = ["the", "quick", "brown", "over", "and", "is", "in"]
_TAGS = ["O", "B-fox", "I-fox", "B-dog", "I-dog", "B-city", "I-city"]


class Row(NamedTuple):
    text: str
    keyword: str

    @property
    def span(self):
        start = self.text.index(self.keyword)
        return start, start + len(self.keyword)


def create_rows(count, seed):
    """Returns rows of which every eighth exceeds `MAX_LENGTH`, with its keyword anywhere."""
    generator, rows = random.Random(seed), []
    for index in range(count):
        word_count = 2 * MAX_LENGTH if index % 8 == 7 else generator.randint(2, 8)
        words = generator.choices(_FILLER_WORDS, k=word_count)
        words[generator.randrange(word_count)] = keyword = generator.choice(KEYWORDS)
        rows.append(Row(" ".join(words), keyword))
    return rows


class TaskSpec(NamedTuple):
    """How to train and run one task.

    Attributes:
        create_model: Maps a base model's directory and settings to an untrained task.
        get_inputs: Maps a `Row` to its input columns, by the names of `infer`'s arguments.
        get_target: Maps a `Row` to its entry in the `y` of `fit`. None if there is no `y`.
        get_decisions: Maps records to what users decide from their floats, such as rankings.
        get_fit_data: Maps rows to `x` and `y`, if `get_inputs` and `get_target` do not give them.
    """

    create_model: Callable
    get_target: Callable | None = None
    get_inputs: Callable = lambda row: {"texts": row.text}
    get_decisions: Callable = lambda records: [None] * len(records)
    get_fit_data: Callable | None = None

    def create_inputs(self, rows):
        inputs = list(map(self.get_inputs, rows))
        return {name: [values[name] for values in inputs] for name in inputs[0]}

    def create_fit_data(self, rows):
        if self.get_fit_data:
            return self.get_fit_data(rows)
        columns = tuple(self.create_inputs(rows).values())
        return columns if columns[1:] else columns[0], list(map(self.get_target, rows))


def _bind_settings(task_class, **settings):
    return functools.partial(task_class.from_pretrained, **settings)


def _create_multi_task(directory, max_length, **settings):
    classifier = keras_bert.Classifier.from_pretrained(
        directory, labels=KEYWORDS, max_length=max_length, **settings
    )
    tagger = keras_bert.Tagger(classifier.tokenizer, classifier.encoder, max_length, labels=_TAGS)
    return keras_bert.MultiTask({"classify": classifier, "tag": tagger})


def _get_multi_task_data(rows):
    data = {name: TASKS[name].create_fit_data(rows) for name in ("classify", "tag")}
    return tuple({name: pair[index] for name, pair in data.items()} for index in (0, 1))


def _get_grade(row):
    return KEYWORDS.index(row.keyword) / 2


def _rank_candidates(records):
    """Returns whether each candidate outranks the previous one by a visible margin."""
    scores = np.array([record["scores"]["score"] for record in records])
    return (scores > np.roll(scores, 1) + 0.2).tolist()


def _select_labels(records):
    return [[name for name, score in r["scores"].items() if score > 0.5] for r in records]


def _find_similar_texts(records):
    """Returns whether each text is nearer to the first text than the mean text is."""
    vectors = np.array([record["embedding"] for record in records])
    similarities = vectors @ vectors[0] / np.linalg.norm(vectors, axis=1)
    return (similarities > similarities.mean()).tolist()


_bind_classifier = functools.partial(_bind_settings, keras_bert.Classifier)
_MULTI_LABEL = "multi_label_classification"
TASKS = {
    "classify": TaskSpec(_bind_classifier(labels=KEYWORDS), lambda row: row.keyword),
    "multi_label": TaskSpec(
        _bind_classifier(labels=KEYWORDS, problem_type=_MULTI_LABEL),
        lambda row: sorted({row.keyword, row.keyword.replace("fox", "dog")}),
        get_decisions=_select_labels,
    ),
    "rerank": TaskSpec(
        _bind_classifier(labels=["score"], problem_type=_MULTI_LABEL),
        _get_grade,
        lambda row: {"texts": " ".join(row.text.split()[:4]), "pairs": row.text},
        _rank_candidates,
    ),
    "regression": TaskSpec(
        _bind_classifier(problem_type="regression"), lambda row: 200 + 700 * _get_grade(row)
    ),
    "embed": TaskSpec(
        _bind_settings(keras_bert.Embedder),
        get_decisions=_find_similar_texts,
        get_fit_data=lambda rows: (tuple(map(list, zip(*rows, strict=True))), None),
    ),
    "tag": TaskSpec(
        _bind_settings(keras_bert.Tagger, labels=_TAGS), lambda row: [(*row.span, row.keyword)]
    ),
    "answer": TaskSpec(
        _bind_settings(keras_bert.Answerer, max_query_length=4, doc_stride=8),
        lambda row: row.keyword,
        lambda row: {"texts": "is", "pairs": row.text},
    ),
    "multiple_choice": TaskSpec(
        _bind_settings(keras_bert.MultipleChoice),
        lambda row: len(row.text) % 2,
        lambda row: {
            "texts": "is",
            "pairs": [row.text, "the brown"][:: 1 - 2 * (len(row.text) % 2)],
        },
    ),
    "classify_spans": TaskSpec(
        _bind_settings(keras_bert.SpanClassifier, labels=KEYWORDS),
        lambda row: row.keyword,
        lambda row: {"texts": row.text, "spans": [(0, 2), row.span]},
    ),
    "multi_task": TaskSpec(_create_multi_task, get_fit_data=_get_multi_task_data),
}
