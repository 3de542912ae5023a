"""The tags of a `Tagger`'s words as training targets."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Sequence

from keras_bert.data import tags
from keras_bert.data.examples import Entity, TaggedSentence
from keras_bert.data.tags import OUTSIDE_TAG
from keras_bert.inference.model_metadata import Record
from keras_bert.tasks import round_trip
from keras_bert.utils.errors import InputError

# The prefixes that can stand for each BIOES prefix, in order of preference.
_SUBSTITUTE_PREFIXES = {"B": "BI", "I": "I", "E": "EI", "S": "SBI"}


def get_word_tags(word_starts: Sequence[int], entities: Iterable[Entity]) -> list[str]:
    """Returns the BIOES tag of each word, given the sorted `word_starts` and the `entities`."""
    word_tags = [OUTSIDE_TAG] * len(word_starts)
    for entity in entities:
        first, stop = (bisect.bisect_left(word_starts, x) for x in (entity.start, entity.end))
        count = stop - first
        prefixes = "B" + "I" * (count - 2) + "E" if count > 1 else "S" * count
        word_tags[first:stop] = [f"{prefix}-{entity.label}" for prefix in prefixes]
    return word_tags


def map_tags_to_labels(labels: Sequence[str]) -> dict[str, int]:
    """Returns the index in `labels` of each BIOES tag that their tagging scheme can express."""
    indices = {tags.split_tag(label): index for index, label in enumerate(labels)}
    tag_indices = {
        f"{prefix}-{entity_type}": indices[substitute, entity_type]
        for _, entity_type in indices
        for prefix, substitutes in _SUBSTITUTE_PREFIXES.items()
        for substitute in reversed(substitutes)
        if (substitute, entity_type) in indices
    }
    if OUTSIDE_TAG in labels:
        tag_indices[OUTSIDE_TAG] = labels.index(OUTSIDE_TAG)
    return tag_indices


def infer_labels(
    examples: Sequence[TaggedSentence], stored_labels: Sequence[str], label_names: Sequence[str]
) -> list[str]:
    """Returns the user's `label_names`, or `stored_labels` if they fit, or new labels."""
    entity_types = tags.get_entity_types(examples)
    if not entity_types:
        raise InputError(f"{examples[0].path} has no entities: check `label_column`.")
    is_word_level = examples[0].is_word_level

    def get_types(labels: Sequence[str]) -> set[str]:
        if tags.are_word_level_tags(labels) != is_word_level:
            return set()
        return {tags.split_tag(label)[1] for label in labels} - {OUTSIDE_TAG}

    if get_types(label_names) >= set(entity_types):
        return list(label_names)
    tag_indices = map_tags_to_labels(stored_labels)
    has_all_tags = all(f"I-{name}" in tag_indices for name in entity_types)
    if get_types(stored_labels) == set(entity_types) and has_all_tags:
        return list(stored_labels)
    if is_word_level:
        return entity_types
    return [OUTSIDE_TAG, *(f"{prefix}-{name}" for name in entity_types for prefix in "BI")]


def get_entities(record: Record) -> list[Entity]:
    """Returns the entities of a tagger's `record`."""
    return [Entity(e["start"], e["end"], e["label"]) for e in record["entities"]]


def compare_entities(example: TaggedSentence, decoded: Sequence[Entity]) -> round_trip.Comparisons:
    """Compares each entity of `example` with the first of the sorted `decoded` that overlaps it."""
    text, ends = example.text, [entity.end for entity in decoded]
    for entity in example.entities:
        index = bisect.bisect_right(ends, entity.start)
        actual = decoded[index] if index < len(decoded) else None
        if actual is None or actual.start >= entity.end:
            result = "no entity"
        elif actual.label != entity.label:
            result = actual.label
        elif round_trip.are_spans_equal(text, entity[:2], actual[:2]):
            yield None
            continue
        else:
            result = round_trip.quote_text(text[actual.start : actual.end])
        quoted = round_trip.quote_text(text[entity.start : entity.end])
        yield round_trip.Mismatch(example.location, f"{entity.label} {quoted} decodes as {result}")
