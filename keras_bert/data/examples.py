"""The examples that readers return. Offsets count code points: `text[start:end]` is the span."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

from keras_bert.data import streams

Span = tuple[int, int]  # A start offset and an exclusive end offset.


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Example:
    """The file and line of an example, for error messages. Equality ignores both."""

    path: str = dataclasses.field(default="input", compare=False)
    line: int = dataclasses.field(default=0, compare=False)

    @property
    def location(self) -> str:
        return streams.format_location(self.path, self.line)


@dataclasses.dataclass(frozen=True, slots=True)
class TextExample(Example):
    """A text or a pair.

    Attributes:
        text: The first text.
        pair: The second text of a pair.
        label: One label or score, or a tuple of labels, as text. `LabelEncoder` converts it.
        id: The value of the id column. A model input has it in the file's own type.
        word_starts: The offset of each word of `text`, if the file gives it as words.
    """

    text: str
    pair: str | None = None
    label: str | tuple[str, ...] | None = None
    id: Any = None
    word_starts: tuple[int, ...] | None = None

    def get_model_inputs(self) -> dict[str, Any]:
        """Returns this example's row of each argument of `infer`, or None if it has none."""
        return {"texts": self.text, "pairs": self.pair, "word_starts": self.word_starts}


@dataclasses.dataclass(frozen=True, slots=True)
class SpanExample(TextExample):
    """A text with two `spans`, or a pair with one span in each text."""

    spans: tuple[Span, ...] = ()

    def get_model_inputs(self) -> dict[str, Any]:
        return {"texts": self.text, "pairs": self.pair, "spans": self.spans}


@dataclasses.dataclass(frozen=True, slots=True)
class ChoiceExample(Example):
    """A text and its choices, of which `label` is the index of the correct one."""

    text: str
    choices: tuple[str, ...]
    label: int | None = None
    id: Any = None

    def get_model_inputs(self) -> dict[str, Any]:
        """Returns this example's row of each argument of `infer`."""
        return {"texts": self.text, "choices": self.choices}


class Entity(NamedTuple):
    """A labeled span. `end` is exclusive."""

    start: int
    end: int
    label: str


@dataclasses.dataclass(frozen=True, slots=True)
class TaggedSentence(Example):
    """A text with labeled spans.

    Attributes:
        text: The text. Given words are joined by single spaces.
        words: The span of each given word; empty if the data has only character spans.
        entities: The labeled spans, in order.
        is_word_level: Whether `entities` has one item for each word, as with parts of speech.
    """

    text: str
    words: tuple[Span, ...]
    entities: tuple[Entity, ...]
    is_word_level: bool = False


class Answer(NamedTuple):
    """An answer and its offset in the context."""

    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


@dataclasses.dataclass(frozen=True, slots=True)
class Question(Example):
    """A question on a context. It is unanswerable if `answers` is empty."""

    question: str
    context: str
    id: str
    answers: tuple[Answer, ...]

    def get_model_inputs(self) -> dict[str, Any]:
        """Returns this example's row of each argument of `infer`."""
        return {"texts": self.question, "pairs": self.context}


@dataclasses.dataclass(frozen=True, slots=True)
class Document(Example):
    """A text to index or to pretrain on.

    Attributes:
        id: The value of the id column, or None if the file has none.
        text: The text.
        title: The value of the "title" column.
        is_row: Whether this is one row of a file, rather than a whole file.
    """

    id: str | None
    text: str
    title: str = ""
    is_row: bool = True
