"""Converts the tagged words of a file to sentences with entities."""

from __future__ import annotations

import re
from collections.abc import Sequence

from keras_bert.data import label_syntax, tags
from keras_bert.data.examples import Entity, TaggedSentence
from keras_bert.data.formats import conll
from keras_bert.data.formats.conll import WordSequence
from keras_bert.data.invalid_rows import InvalidRowError
from keras_bert.data.offset_units import join_words
from keras_bert.data.streams import format_location
from keras_bert.tasks.tagging.entity_spans import strip_entity
from keras_bert.utils.errors import InputError

_PREFIX_VARIANT = re.compile(r"([BIESLUM])[-_:](\S.*)", re.IGNORECASE)
_SUFFIX_VARIANT = re.compile(r"(\S.*)[-_:]([BIESLUM])", re.IGNORECASE)
_OUTSIDE_VARIANTS = frozenset("Oo")
_UNTYPED_TAGS = frozenset("BIESM")
_UNTYPED_ENTITY = "ENTITY"


class TagScheme:
    """Infers the tagging scheme of a data set, and converts its tagged words to sentences.

    Args:
        sequences: All sentences of the data set.
        names: The tag names in index order, for integer tags.
        path: The file name for messages.
        first_index: The integer tag that stands for the first of `names`.
    """

    def __init__(
        self,
        sequences: Sequence[WordSequence],
        names: Sequence[str] = (),
        path: str = "input",
        first_index: int = 0,
    ) -> None:
        self._path = path
        self._tag_names = {tag: tag.strip() for sequence in sequences for tag in sequence.tags}
        if self._tag_names and all(map(label_syntax.is_number, self._tag_names.values())):
            if not names:
                raise InputError(
                    f"{format_location(path, sequences[0].line)}: the tags are integers; pass "
                    "their names in index order as `labels`, or select another `label_column`."
                )
            self._tag_names = {str(index): name for index, name in enumerate(names, first_index)}
        self._tag_names = _normalize_tags(self._tag_names)
        self._is_word_level = tags.are_word_level_tags(set(self._tag_names.values()))
        self._requires_prefix = any(map(tags.has_prefix, self._tag_names.values()))
        self._has_characters = conll.are_characters([sequence.words for sequence in sequences])

    def build_sentence(self, sequence: WordSequence) -> TaggedSentence:
        """Returns the sentence for `sequence`. An invalid word or tag raises `InvalidRowError`."""
        if len(sequence.words) != len(sequence.tags):
            raise InvalidRowError(f"{len(sequence.words)} words but {len(sequence.tags)} tags")
        word_tags = []
        for word, tag, line in zip(sequence.words, sequence.tags, sequence.word_lines, strict=True):
            if not word:
                raise InvalidRowError(f"the tag {tag!r} has no word", line)
            word_tags.append(self._get_tag_name(tag, line))
        text, word_spans = join_words(sequence.words, "" if self._has_characters else " ")
        if self._is_word_level:
            entities = [Entity(*span, tag) for span, tag in zip(word_spans, word_tags, strict=True)]
        else:
            entities = tags.decode_entities(word_tags, word_spans)
        if self._has_characters:
            entities = [e for entity in entities if (e := strip_entity(entity, text))]
            word_spans = [entity[:2] for entity in entities] if self._is_word_level else []
        return TaggedSentence(
            text,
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


def _normalize_tags(tag_names: dict[str, str]) -> dict[str, str]:
    """Rewrites `tag_names`: "b_PER" and "PER-B" as "B-PER", "o" as "O", "B" as "B-ENTITY"."""
    names = set(tag_names.values())
    if "B" in names and names <= _UNTYPED_TAGS | {tags.OUTSIDE_TAG}:
        new_names = {name: f"{name}-{_UNTYPED_ENTITY}" for name in _UNTYPED_TAGS}
    elif new_names := _convert_suffixes(names):
        new_names |= dict.fromkeys(("o", "-"), tags.OUTSIDE_TAG)
    elif _OUTSIDE_VARIANTS & names:
        matches = filter(None, map(_PREFIX_VARIANT.fullmatch, names))
        new_names = {match[0]: f"{match[1].upper()}-{match[2]}" for match in matches}
        new_names["o"] = tags.OUTSIDE_TAG
    return {tag: new_names.get(name, name) for tag, name in tag_names.items()}


def _convert_suffixes(names: set[str]) -> dict[str, str]:
    """Returns the prefixed form of each of `names` that is like "PER-B", if they are a scheme."""
    if any(map(_PREFIX_VARIANT.fullmatch, names)):
        return {}
    matches = filter(None, map(_SUFFIX_VARIANT.fullmatch, names))
    new_names = {match[0]: f"{match[2].upper()}-{match[1]}" for match in matches}
    prefixed = set(new_names.values())
    begin_types = {name[2:] for name in prefixed if name.startswith("B")}
    # Among names without a suffix, a lone HEPATITIS_B is an entity type.
    has_only_suffixes = names <= {*new_names, *_OUTSIDE_VARIANTS, "-"}
    if has_only_suffixes and (begin_types or names & _OUTSIDE_VARIANTS):
        return new_names
    return new_names if any(f"I-{name}" in prefixed for name in begin_types) else {}
