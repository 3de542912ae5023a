"""The reader of words with tags, and of texts with labeled character spans."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from keras_bert.data import column_names, label_syntax, tags
from keras_bert.data.config import FileFormat
from keras_bert.data.examples import TaggedSentence
from keras_bert.data.formats import conll
from keras_bert.data.formats.conll import WordRow, WordSequence
from keras_bert.data.formats.rows import Row, convert_to_list, convert_to_python
from keras_bert.data.invalid_rows import InvalidRowError
from keras_bert.data.offset_units import CHARACTERS, WORD_UNITS, SpanLocator, join_words
from keras_bert.data.readers.base import ExampleReader
from keras_bert.data.readers.label_validation import get_first_index
from keras_bert.data.source import DataSource
from keras_bert.data.table import Table
from keras_bert.tasks.tagging.entity_spans import parse_entities
from keras_bert.tasks.tagging.tag_scheme import TagScheme
from keras_bert.utils.errors import InputError

_WORD_NAMES = (*column_names.WORD_NAMES, ("word", "token"))
_LABEL_NAMES = (*column_names.TAG_NAMES, *column_names.ENTITY_NAMES, ("tag", "nertag", "ner"))
_SPAN_COLUMN_NAMES = (("entities", "spans"),)
_REJECTING_ANSWERS = ("reject", "ignore")


class TaggedSentenceReader(ExampleReader[TaggedSentence]):
    """Reads CoNLL, CoNLL-U, or a table with lists of words and tags or with character spans."""

    supported_arguments = ("labels", "offset_unit")
    default_format = FileFormat.CONLL

    def _read_examples(
        self, source: DataSource, problem_type: str | None, known_labels: Sequence[str]
    ) -> list[TaggedSentence]:
        is_conll = source.format == FileFormat.CONLL
        items = list(conll.parse_conll(source) if is_conll else _TableReader(source).read_items())
        sequences = [item for item in items if isinstance(item, WordSequence)]
        if len(sequences) < len(items):
            source.consulted_fields.add("offset_unit")
        names, first_index = source.config.load_label_names(), 0
        if names:
            indices = {tag for sequence in sequences for tag in sequence.tags}.difference(names)
            first_index = get_first_index(source, indices, len(names), not known_labels)
        scheme = TagScheme(sequences, names, source.path, first_index)

        def convert_item(item: WordSequence | TaggedSentence) -> TaggedSentence:
            return item if isinstance(item, TaggedSentence) else scheme.build_sentence(item)

        sentences = list(source.invalid_rows.convert_rows(items, convert_item))
        errors = _find_type_errors(sentences, known_labels, bool(source.config.labels))

        def check_types(sentence: TaggedSentence) -> TaggedSentence:
            for entity in sentence.entities:
                if entity.label in errors:
                    raise InvalidRowError(errors[entity.label])
            return sentence

        return list(source.invalid_rows.convert_rows(sentences, check_types))

    def _has_labels(self, source: DataSource) -> bool:
        if source.format in (FileFormat.TEXT, FileFormat.CONLL):
            return source.format == FileFormat.CONLL
        table = Table(source)
        index = table.columns.select_column("label_column", _LABEL_NAMES)
        if index is None:
            return False
        if table.columns.find_columns(_WORD_NAMES):
            return True
        # The class labels of a table of texts are not tags.
        lists = table.convert_rows([index], lambda row: table.get_list(row, index))
        return next(lists, None) is not None


class _TableReader:
    """Reads a table whose rows are texts with spans, lists of tagged words, or tagged words."""

    def __init__(self, source: DataSource) -> None:
        self._source, self._table = source, Table(source)
        columns, config = self._table.columns, source.config
        # A column "word" beside a text and its spans is not the text.
        has_spans = columns.find_columns(_SPAN_COLUMN_NAMES)
        is_word_table = not (has_spans or columns.find_columns((("text",),)))
        word_names = _WORD_NAMES if is_word_table else column_names.WORD_NAMES
        text_names = (*word_names, *column_names.TEXT_NAMES)
        self._text_index = columns.require_column("text_column", text_names)
        self._has_words = self._text_index in columns.find_columns(word_names)
        label_names = (*([] if self._has_words else column_names.ENTITY_NAMES), *_LABEL_NAMES)
        self._label_index = columns.require_column("label_column", label_names)
        self._other_span_indices = [index for index in has_spans if index != self._label_index]

        # Prodigy has `tokens` beside the `text` that its offsets refer to.
        self._raw_text_index: int | None = None
        self._used_indices: set[int] = set()
        if self._has_words and self._label_index in has_spans and config.text_column is None:
            self._raw_text_index = next(iter(columns.find_columns(column_names.TEXT_NAMES)), None)

    def read_items(self) -> Iterator[WordSequence | TaggedSentence]:
        """Yields the sentences of the valid rows."""
        source, table = self._source, self._table
        required_indices = [self._text_index, self._label_index]
        key_indices = conll.select_sentence_columns(table.columns, required_indices)
        # The rows tell which of these columns are used.
        optional_indices = {self._text_index, self._raw_text_index, *key_indices}
        rows = table.convert_rows([self._label_index, *optional_indices], lambda row: row)
        first_rows = list(itertools.islice(rows, 1))
        if not first_rows:
            return
        rows = itertools.chain(first_rows, rows)

        def convert_word(row: Row) -> WordRow:
            word, tag = (table.get_text(row, index) for index in required_indices)
            return WordRow(row.line, table.get_joined_text(row, key_indices), word, tag)

        if key_indices and self._has_single_tag(first_rows[0]):
            self._used_indices |= {self._text_index, *key_indices}
            yield from conll.group_words(
                source, source.invalid_rows.convert_rows(rows, convert_word)
            )
        elif source.config.sentence_column is not None:
            raise InputError(f"{source.path}: `sentence_column` needs one tag in each row.")
        else:
            source.selected_columns.pop("sentence_column", None)
            yield from filter(None, source.invalid_rows.convert_rows(rows, self._convert_row))
        unused_indices = (i for i in optional_indices - self._used_indices if i is not None)
        source.record_unused_columns(map(table.columns.get_name, sorted(unused_indices)))

    def _has_single_tag(self, row: Row) -> bool:
        value = row.cells.get(self._label_index)
        is_text = isinstance(value, str) and bool(value.strip())
        return isinstance(value, int) or (is_text and not str(value).lstrip().startswith("["))

    def _convert_row(self, row: Row) -> WordSequence | TaggedSentence | None:
        table, unit = self._table, self._source.config.offset_unit
        is_word_list = self._has_words or isinstance(row.cells.get(self._text_index), list)
        items = self._get_label_items(row, may_be_absent=not is_word_list or self._has_raw_text)
        has_tags = bool(items) and not isinstance(items[0], list | tuple | dict)
        if has_tags or not is_word_list or unit in WORD_UNITS or not self._has_raw_text:
            self._used_indices.add(self._text_index)
        if has_tags or (is_word_list and not (items or self._has_raw_text or unit)):
            words = table.get_text_list(row, self._text_index)
            word_tags = table.get_text_list(row, self._label_index)
            sequence = WordSequence(row.line, words, word_tags, [row.line] * len(words))
            return sequence if words or word_tags else None

        if not is_word_list:
            locator = SpanLocator(table.get_text(row, self._text_index), unit)
        elif unit in WORD_UNITS:
            text, word_spans = join_words(table.get_text_list(row, self._text_index))
            locator = SpanLocator(text, unit, word_spans)
        else:
            locator = SpanLocator(self._get_raw_text(row, bool(items)), unit)
        # Prodigy's binary recipes judge each span.
        accepted = []
        for item in items:
            if isinstance(item, dict) and item.get("answer") in _REJECTING_ANSWERS:
                self._source.excluded_rows[f"a span's answer={item['answer']}"] += 1
            else:
                accepted.append(item)
        entities = parse_entities(accepted, locator)
        return TaggedSentence(locator.text, (), entities, path=self._source.path, line=row.line)

    @property
    def _has_raw_text(self) -> bool:
        return self._raw_text_index is not None

    def _get_raw_text(self, row: Row, has_spans: bool) -> str:
        """Returns the text of a `row` that also has words, if its offsets refer to that text."""
        words = convert_to_list(row.cells.get(self._text_index)) or ()
        may_count_words = has_spans and any(isinstance(word, str) for word in words)
        if self._raw_text_index is None or (
            may_count_words and not self._source.config.offset_unit
        ):
            raise InvalidRowError(
                "the spans may count words or characters; pass `offset_unit`, and for characters "
                "a `text_column` with the raw text"
            )
        self._used_indices.add(self._raw_text_index)
        self._table.columns.record_selection("text_column", [self._raw_text_index])
        return self._table.get_text(row, self._raw_text_index)

    def _get_label_items(self, row: Row, may_be_absent: bool) -> list[Any]:
        """Returns the tags or spans of `row`. Annotation tools omit the key if there is none."""
        value = row.cells.get(self._label_index)
        if may_be_absent and value is None:
            if not any(row.cells.get(index) for index in self._other_span_indices):
                return []
        elif value is not None and convert_to_list(value) is None:
            name = self._table.columns.get_name(self._label_index)
            raise InvalidRowError(
                f"column {name!r} is not a list (for one word in each row, pass `sentence_column`)"
            )
        return self._table.get_list(row, self._label_index)


def convert_values(x: Any, y: Any, tag_names: Sequence[str]) -> list[TaggedSentence]:
    """Returns the sentences for the `x` and `y` of `Tagger.fit`; `tag_names` names integer tags."""
    rows, label_rows = convert_to_python(x), convert_to_python(y)
    if not isinstance(label_rows, list) or len(label_rows) != len(rows):
        raise InputError(f"`y` must have the entities or tags of each of the {len(rows)} texts.")
    sequences = {}
    for index, (words, word_tags) in enumerate(zip(rows, label_rows, strict=True)):
        if not isinstance(word_tags, list):
            raise InputError(f"y[{index}] must be a list of entities or tags.")
        if isinstance(words, list):
            while words and words[-1] == "":  # tf.data pads batches with empty strings.
                words, word_tags = words[:-1], word_tags[: len(words) - 1]
            lines = [index + 1] * len(words)
            sequences[index] = WordSequence(index + 1, words, list(map(str, word_tags)), lines)
    scheme = TagScheme(list(sequences.values()), tag_names)
    sentences = []
    for index, (text, items) in enumerate(zip(rows, label_rows, strict=True)):
        try:
            if index in sequences:
                sentences.append(scheme.build_sentence(sequences[index]))
            else:
                entities = parse_entities(items, SpanLocator(text, CHARACTERS))
                sentences.append(TaggedSentence(text, (), entities, line=index + 1))
        except InvalidRowError as error:
            raise InputError(f"y[{index}]: {error}.") from None
    return sentences


def _find_type_errors(
    sentences: Sequence[TaggedSentence], known_labels: Sequence[str], are_declared: bool
) -> dict[str, str]:
    """Returns the error message of each invalid entity type in `sentences`."""
    counts = collections.Counter(e.label for sentence in sentences for e in sentence.entities)
    if not known_labels:
        return {} if are_declared else label_syntax.find_spelling_errors(counts)
    known_types = {tags.split_tag(tag)[1] for tag in known_labels} - {tags.OUTSIDE_TAG}
    # A rare part of speech that the model lacks is scored as an error, like any other.
    if tags.are_word_level_tags(known_labels) and known_types & counts.keys():
        return {}
    listing = label_syntax.format_names(sorted(known_types))
    return {
        name: f"unknown entity type {name!r} (the model has {listing})"
        for name in counts.keys() - known_types
    }
