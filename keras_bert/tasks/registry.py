"""Maps task names to classes."""

from __future__ import annotations

from keras_bert.tasks.answering.task import Answerer
from keras_bert.tasks.classification.next_sentence import NextSentence
from keras_bert.tasks.classification.task import Classifier
from keras_bert.tasks.embedding.task import Embedder
from keras_bert.tasks.keras_facade import Task
from keras_bert.tasks.masked_lm.task import MaskFiller
from keras_bert.tasks.multiple_choice.task import MultipleChoice
from keras_bert.tasks.span_classification.task import SpanClassifier
from keras_bert.tasks.tagging.task import Tagger

TASKS: dict[str, type[Task]] = {}
HEADLESS_TASK = Embedder  # The task of a checkpoint that has no head.


def register_task(task_class: type[Task]) -> type[Task]:
    """Makes `task_class` available under its `task_name`, and returns it."""
    TASKS[task_class.task_name] = task_class
    return task_class


# A checkpoint that stores no task gets the first one whose head it has.
register_task(Answerer)
register_task(Tagger)
register_task(MultipleChoice)
register_task(SpanClassifier)
register_task(Classifier)
register_task(MaskFiller)
register_task(NextSentence)
register_task(Embedder)
