"""Parses the labeled spans of a text, as annotation tools write them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from keras_bert.data import label_syntax
from keras_bert.data.examples import Entity
from keras_bert.data.formats.rows import convert_to_text
from keras_bert.data.invalid_rows import InvalidRowError
from keras_bert.data.offset_units import SpanLocator

_LABEL_KEYS = ("label", "type", "labels")


def parse_entities(items: Sequence[Any], locator: SpanLocator) -> tuple[Entity, ...]:
    """Converts spans to sorted entities without surrounding whitespace.

    Args:
        items: Each `[start, end, label]`, or an object with those keys and optionally its `text`.
        locator: Has the text that the offsets refer to.

    Raises:
        InvalidRowError: If a span is malformed, is not in the text, or overlaps another.
    """
    entities = sorted({_parse_entity(item, locator) for item in items})
    for previous, entity in itertools.pairwise(entities):
        if entity.start < previous.end:
            raise InvalidRowError(f"the spans {list(previous)} and {list(entity)} overlap")
    return tuple(entities)


def strip_entity(entity: Entity, text: str) -> Entity | None:
    """Returns `entity` without the whitespace at its ends in `text`, or None if it is blank."""
    span_text = text[entity.start : entity.end]
    start = entity.end - len(span_text.lstrip())
    end = entity.start + len(span_text.rstrip())
    return Entity(start, end, entity.label) if start < end else None


def _parse_entity(item: Any, locator: SpanLocator) -> Entity:
    offsets, value = item, None
    if isinstance(item, dict):
        value = next((item[key] for key in _LABEL_KEYS if item.get(key) is not None), None)
    elif isinstance(item, list | tuple) and len(item) == 3:
        *offsets, value = item
    if isinstance(value, list):  # Label Studio's `labels`
        if len(value) != 1:
            raise InvalidRowError(f"a span must have one label; received {str(value)[:60]}")
        [value] = value
    label = (convert_to_text(value) or "").strip()
    if not label:
        raise InvalidRowError(f"expected a span [start, end, label]; received {str(item)[:60]}")
    if label_syntax.is_missing_value(label):
        raise InvalidRowError(f"the label {label!r} means a missing value")
    entity = Entity(*locator.locate_item(offsets), label)
    return strip_entity(entity, locator.text) or entity
