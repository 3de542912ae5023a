"""The reader of questions with extractive answers."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from keras_bert.data.config import FileFormat
from keras_bert.data.examples import Answer, Question
from keras_bert.data.formats.rows import Row, convert_to_text
from keras_bert.data.invalid_rows import InvalidRowError
from keras_bert.data.offset_units import SpanLocator, parse_offset
from keras_bert.data.readers.base import ExampleReader
from keras_bert.data.source import DataSource
from keras_bert.data.table import Table
from keras_bert.utils.paths import StrPath

_ANSWER_NAMES = (("answers",),)


class QuestionReader(ExampleReader[Question]):
    """Reads SQuAD 1.1 and 2.0 files, or a table with "question", "context" and "answers"."""

    supported_arguments = ("offset_unit", "language")
    default_format = FileFormat.JSON
    splits_pairs = True

    def read_unlabeled(self, path: StrPath) -> list[Question]:
        """Reads pairs of a question and its context from `path`, for a teacher to answer."""
        return [
            Question(example.text, example.pair or "", "", (), path=example.path, line=example.line)
            for example in super().read_unlabeled(path)
        ]

    def _read_examples(
        self, source: DataSource, problem_type: str | None, known_labels: Sequence[str]
    ) -> list[Question]:
        table = Table(source)
        columns = table.columns
        question_indices = columns.select_columns("text_column", [["question"]], required=True)
        context_indices = columns.select_columns("text_pair_column", [["context"]], required=True)
        answers_index = columns.require_column("label_column", _ANSWER_NAMES)
        id_index, flag_index = table.select_id_column(), columns.find_column("isimpossible")
        source.consulted_fields.add("offset_unit")
        row_indices = itertools.count()

        def convert_row(row: Row) -> Question:
            row_index = next(row_indices)
            question_id = table.get_id(row, id_index) or str(row_index)
            is_impossible = None if flag_index is None else row.cells.get(flag_index)
            try:
                question = table.get_joined_text(row, question_indices)
                context = table.get_joined_text(row, context_indices)
                answers: tuple[Answer, ...] = ()
                if is_impossible is not True:
                    locator = SpanLocator(context, source.config.offset_unit)
                    answers = _parse_answers(table.get_value(row, answers_index), locator)
                if not answers and is_impossible is False:
                    raise InvalidRowError('there is no answer, but "is_impossible" is false')
            except InvalidRowError as error:
                raise InvalidRowError(f"question {question_id}: {error}") from None
            return Question(
                question, context, question_id, answers, path=source.path, line=row.line
            )

        indices = [*question_indices, *context_indices, answers_index, id_index, flag_index]
        return list(table.convert_rows(indices, convert_row))

    def _has_labels(self, source: DataSource) -> bool:
        if source.format in (FileFormat.TEXT, FileFormat.CONLL):
            return False
        return bool(Table(source).columns.select_columns("label_column", _ANSWER_NAMES))


def _parse_answers(value: Any, locator: SpanLocator) -> tuple[Answer, ...]:
    """Converts the "answers" of a question, and checks that `locator` finds each of them."""
    try:
        if isinstance(value, dict):  # The `datasets` library stores one list for each field.
            pairs = list(zip(value["text"], value["answer_start"], strict=True))
        else:
            pairs = [(answer["text"], answer["answer_start"]) for answer in value]
        answers = [Answer(convert_to_text(text) or "", parse_offset(x)) for text, x in pairs]
    except (KeyError, TypeError, ValueError, InvalidRowError) as error:
        raise InvalidRowError(
            'each of "answers" must have a "text" and an integer "answer_start"'
        ) from error
    if not all(answer.text.strip() for answer in answers):
        raise InvalidRowError('an answer is empty (for no answer, leave "answers" empty)')
    return tuple(Answer(text, locator.locate_text(start, text)) for text, start in answers)
