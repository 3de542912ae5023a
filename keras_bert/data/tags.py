"""Tagging schemes: BIO, IOB1, BIOES, BILOU, BMES, and tags without a prefix."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence

from keras_bert.data.examples import Entity, TaggedSentence
from keras_bert.utils.errors import InputError

OUTSIDE_TAG = "O"

_PREFIXED_TAG = re.compile(r"([BIESLUM])-(\S.*)")
_BIOES_PREFIXES = {"L": "E", "U": "S", "M": "I"}


def split_tag(tag: str) -> tuple[str, str]:
    """Returns a tag's BIOES prefix and entity type: ("I", "PER") for "M-PER" and for "PER"."""
    match = _PREFIXED_TAG.fullmatch(tag)
    return (_BIOES_PREFIXES.get(match[1], match[1]), match[2]) if match else ("I", tag)


def has_prefix(tag: str) -> bool:
    """Returns whether `tag` has a position prefix, as "B-PER" has."""
    return bool(_PREFIXED_TAG.fullmatch(tag))


def is_entity_tag(tag: str) -> bool:
    """Returns whether `tag` is "O", or has a prefix and a type that is not a number."""
    return tag == OUTSIDE_TAG or (has_prefix(tag) and not tag[2:].isdecimal())


def are_word_level_tags(tags: Collection[str]) -> bool:
    """Returns whether each word has its own tag, as with parts of speech.

    That is so if no tag has a prefix and none is "O". Otherwise, the tags mark entities.
    """
    return OUTSIDE_TAG not in tags and not any(map(has_prefix, tags))


def decode_entities(tags: Sequence[str], word_spans: Sequence[tuple[int, int]]) -> list[Entity]:
    """Returns the entities that `tags` mark, by the rules of the CoNLL evaluation script.

    Args:
        tags: Each word's tag. Consecutive equal tags without a prefix form one entity.
        word_spans: Each word's start and end offset.
    """
    # seqeval imports scikit-learn, which takes a second that other formats should not wait for.
    from seqeval.metrics.sequence_labeling import get_entities

    bioes_tags = [tag if tag == OUTSIDE_TAG else "-".join(split_tag(tag)) for tag in tags]
    return [
        Entity(word_spans[first][0], word_spans[last][1], entity_type)
        for entity_type, first, last in get_entities(bioes_tags)
    ]


def get_entity_types(sentences: Iterable[TaggedSentence]) -> list[str]:
    """Returns the sorted distinct labels of the entities in `sentences`."""
    return sorted({entity.label for sentence in sentences for entity in sentence.entities})


def check_entity_types(sentences: Iterable[TaggedSentence], model_tags: Sequence[str]) -> None:
    """Raises `InputError` for the first entity whose type is not among `model_tags`."""
    known_types = {split_tag(tag)[1] for tag in model_tags} - {OUTSIDE_TAG}
    for sentence in sentences:
        for entity in sentence.entities:
            if entity.label not in known_types:
                raise InputError(
                    f"{sentence.location}: unknown entity type {entity.label!r}; "
                    f"the model has {', '.join(sorted(known_types))}."
                )
