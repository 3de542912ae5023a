"""Parses fastText's supervised format: one text on each line, with `__label__NAME` words."""

from __future__ import annotations

import re
from collections.abc import Iterator

from keras_bert.data.formats.detection import FASTTEXT_LABEL_PREFIX
from keras_bert.data.formats.rows import Row, TableContent
from keras_bert.data.source import DataSource

_LABEL = re.compile(rf"(?<!\S){FASTTEXT_LABEL_PREFIX}(\S+)\s*")


def parse_fasttext(source: DataSource) -> TableContent:
    """Returns `source` as a table of "text" and "label". Several labels form a list."""

    def read_rows(_: object) -> Iterator[Row]:
        for line, text in source.lines:
            if text.strip():
                labels = _LABEL.findall(text)
                label = labels if len(labels) > 1 else "".join(labels)
                yield Row(line, {0: _LABEL.sub("", text).strip(), 1: label})

    return TableContent(["text", "label"], read_rows)
