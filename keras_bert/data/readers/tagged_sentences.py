"""The reader of words with tags, and of texts with labeled character spans."""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from keras_bert.data import column_names, label_syntax, tags
from keras_bert.data.config import FileFormat
from keras_bert.data.examples import Entity, TaggedSentence
from keras_bert.data.formats import conll
from keras_bert.data.formats.conll import WordSequence
from keras_bert.data.formats.rows import Row, convert_to_python, convert_to_text
from keras_bert.data.invalid_rows import InvalidRowError
from keras_bert.data.readers.base import ExampleReader
from keras_bert.data.source import DataSource
from keras_bert.data.streams import format_location
from keras_bert.data.table import Table
from keras_bert.utils.errors import InputError

_PREFIX_VARIANT = re.compile(r"([BIESLUM])[-_](\S.*)", re.IGNORECASE)
_UNTYPED_TAGS = frozenset("BIESM")
_UNTYPED_ENTITY = "ENTITY"
_TEXT_NAMES = (*column_names.WORD_NAMES, *column_names.TEXT_NAMES)
_LABEL_NAMES = (*column_names.TAG_NAMES, *column_names.ENTITY_NAMES)
_SPAN_KEYS = (("start", "start_offset"), ("end", "end_offset"), ("label", "type"))


class TaggedSentenceReader(ExampleReader[TaggedSentence]):
    """Reads CoNLL, CoNLL-U, or a table with lists of words and tags or with character spans."""

    default_format = FileFormat.CONLL

    def _read_examples(
        self, source: DataSource, problem_type: str | None, known_labels: Sequence[str]
    ) -> list[TaggedSentence]:
        is_conll = source.format == FileFormat.CONLL
        items = list(conll.parse_conll(source) if is_conll else _read_table(source))
        sequences = [item for item in items if isinstance(item, WordSequence)]
        scheme = TagScheme(sequences, source.config.load_label_names(), source.path)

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
        # The class labels of a table of texts are not tags.
        lists = table.convert_rows([index], lambda row: table.get_list(row, index))
        return next(lists, None) is not None


class TagScheme:
    """Infers the tagging scheme of a data set, and converts its tagged words to sentences.

    Args:
        sequences: All sentences of the data set.
        names: The tag names in index order, for integer tags.
        path: The file name for messages.
    """

    def __init__(
        self, sequences: Sequence[WordSequence], names: Sequence[str] = (), path: str = "input"
    ) -> None:
        self._path = path
        self._tag_names = {tag: tag.strip() for sequence in sequences for tag in sequence.tags}
        if self._tag_names and all(map(label_syntax.is_number, self._tag_names.values())):
            if not names:
                raise InputError(
                    f"{format_location(path, sequences[0].line)}: the tags are integers; pass "
                    "their names in index order as `labels`, or select another `label_column`."
                )
            self._tag_names = {str(index): name for index, name in enumerate(names)}
        self._tag_names = _normalize_tags(self._tag_names)
        self._is_word_level = tags.are_word_level_tags(set(self._tag_names.values()))
        self._requires_prefix = any(map(tags.has_prefix, self._tag_names.values()))

    def build_sentence(self, sequence: WordSequence) -> TaggedSentence:
        """Returns the sentence for `sequence`. An invalid word or tag raises `InvalidRowError`."""
        if len(sequence.words) != len(sequence.tags):
            raise InvalidRowError(f"{len(sequence.words)} words but {len(sequence.tags)} tags")
        word_tags, word_spans, start = [], [], 0
        for word, tag, line in zip(sequence.words, sequence.tags, sequence.word_lines, strict=True):
            if not word:
                raise InvalidRowError(f"the tag {tag!r} has no word", line)
            word_tags.append(self._get_tag_name(tag, line))
            word_spans.append((start, start + len(word)))
            start += len(word) + 1
        if self._is_word_level:
            entities = [Entity(*span, tag) for span, tag in zip(word_spans, word_tags, strict=True)]
        else:
            entities = tags.decode_entities(word_tags, word_spans)
        return TaggedSentence(
            " ".join(sequence.words),
            tuple(word_spans),
            tuple(entities),
            self._is_word_level,
            path=self._path,
            line=sequence.line,
        )

    def _get_tag_name(self, tag: str, line: int) -> str:
        name = self._tag_names.get(tag)
        if name is None:
            raise InvalidRowError(f"the tag {tag} is not an index into `labels`", line)
        # Punctuation such as "?" and "-" is a tag in some treebanks.
        is_missing = label_syntax.is_missing_value(name) and any(map(str.isalpha, name))
        if is_missing or name in ("", "_"):
            raise InvalidRowError(f"the tag {name!r} means a missing value", line)
        if self._requires_prefix and name != tags.OUTSIDE_TAG and not tags.has_prefix(name):
            raise InvalidRowError(f"{name!r} is not a tag such as O, B-PER or I-PER", line)
        return name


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
                entities = _parse_entities(items, text)
                sentences.append(TaggedSentence(text, (), entities, line=index + 1))
        except InvalidRowError as error:
            raise InputError(f"y[{index}]: {error}.") from None
    return sentences


def _parse_entities(items: Sequence[Any], text: str) -> tuple[Entity, ...]:
    """Converts character spans to sorted entities without surrounding whitespace.

    Args:
        items: Each `[start, end, label]`, or an object with those keys.
        text: The text that the offsets refer to.

    Raises:
        InvalidRowError: If a span is malformed, outside `text`, or overlaps another.
    """
    entities = sorted({_parse_entity(item, text) for item in items})
    for previous, entity in itertools.pairwise(entities):
        if entity.start < previous.end:
            raise InvalidRowError(f"the spans {list(previous)} and {list(entity)} overlap")
    return tuple(entities)


def _parse_entity(item: Any, text: str) -> Entity:
    values = item
    if isinstance(item, dict):
        values = [item.get(key, item.get(other_key)) for key, other_key in _SPAN_KEYS]
    try:
        start, end, label = values
        start, end, label = int(start), int(end), (convert_to_text(label) or "").strip()
    except (TypeError, ValueError, OverflowError):
        label = ""
    if not label or isinstance(item, str):
        raise InvalidRowError(f"expected a span [start, end, label]; received {str(item)[:60]}")
    if label_syntax.is_missing_value(label):
        raise InvalidRowError(f"the label {label!r} means a missing value")
    span_text = text[start:end]
    if not 0 <= start < end <= len(text) or not span_text.strip():
        raise InvalidRowError(f"the span [{start}, {end}] is blank or outside the text")
    start += len(span_text) - len(span_text.lstrip())
    return Entity(start, start + len(span_text.strip()), label)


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


def _read_table(source: DataSource) -> Iterator[WordSequence | TaggedSentence]:
    table = Table(source)
    text_index = table.columns.require_column("text_column", _TEXT_NAMES)
    has_words = text_index in table.columns.find_columns(column_names.WORD_NAMES)
    label_names = _LABEL_NAMES if has_words else (*column_names.ENTITY_NAMES, *_LABEL_NAMES)
    label_index = table.columns.require_column("label_column", label_names)

    def convert_row(row: Row) -> WordSequence | TaggedSentence | None:
        items = table.get_list(row, label_index)
        has_tags = bool(items) and not isinstance(items[0], list | tuple | dict)
        if has_words or has_tags or isinstance(row.cells.get(text_index), list):
            words = table.get_text_list(row, text_index)
            word_tags = table.get_text_list(row, label_index)
            sequence = WordSequence(row.line, words, word_tags, [row.line] * len(words))
            return sequence if words or word_tags else None
        text = table.get_text(row, text_index)
        entities = _parse_entities(items, text)
        return TaggedSentence(text, (), entities, path=source.path, line=row.line)

    return filter(None, table.convert_rows([text_index, label_index], convert_row))


def _normalize_tags(tag_names: dict[str, str]) -> dict[str, str]:
    """Rewrites "b_PER" and "o" as "B-PER" and "O", and a bare "B" as "B-ENTITY"."""
    names = set(tag_names.values())
    if "B" in names and names <= _UNTYPED_TAGS | {tags.OUTSIDE_TAG}:
        new_names = {name: f"{name}-{_UNTYPED_ENTITY}" for name in _UNTYPED_TAGS}
    elif {"O", "o"} & names:
        matches = filter(None, map(_PREFIX_VARIANT.fullmatch, names))
        new_names = {match[0]: f"{match[1].upper()}-{match[2]}" for match in matches}
        new_names["o"] = tags.OUTSIDE_TAG
    else:
        return tag_names
    return {tag: new_names.get(name, name) for tag, name in tag_names.items()}
