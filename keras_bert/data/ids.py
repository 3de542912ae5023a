"""Converts row ids, which have the type that their file gives them, for JSON and to text."""

from __future__ import annotations

import base64
import json
import math
from typing import Any

from keras_bert.data.formats.rows import convert_to_text


def convert_id_to_json(value: Any) -> Any:
    """Returns `value` in JSON's types: bytes as base64, and times, decimals and UUIDs as text."""
    match value:
        case float() if not math.isfinite(value):
            return None if math.isnan(value) else str(value)
        case None | int() | float():
            return value
        case bytes():
            return base64.b64encode(value).decode()
        case dict():
            return {convert_to_text(key): convert_id_to_json(item) for key, item in value.items()}
        case list() | tuple():
            return [convert_id_to_json(item) for item in value]
    text = convert_to_text(value)
    return str(value) if text is None else text


def convert_id_to_text(value: Any) -> str:
    """Returns `value` as text, which is empty only for null and for an empty value."""
    if (text := convert_to_text(value)) is not None:
        return text
    value = convert_id_to_json(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
