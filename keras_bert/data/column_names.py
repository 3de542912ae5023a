"""The column names that are recognized without a flag, in `normalize_name`'s spelling."""

from __future__ import annotations

import re
from collections.abc import Sequence

from keras_bert.data.config import DataConfig

# A name of an earlier group takes precedence. Two columns of one group are ambiguous.
NameGroups = Sequence[Sequence[str]]

PAIR_NAMES = (
    ("text", "textpair"), ("text", "pair"), ("text1", "text2"), ("texta", "textb"),
    ("sentence1", "sentence2"), ("sentencea", "sentenceb"), ("1string", "2string"),
    ("premise", "hypothesis"), ("question1", "question2"), ("question", "context"),
    ("question", "sentence"), ("question", "passage"), ("question", "answer"),
    ("query", "positive"), ("query", "passage"), ("query", "document"), ("query", "text"),
    ("anchor", "positive"),
)  # fmt: skip
TEXT_NAMES = (
    ("text",),
    ("sentence", "review", "reviewtext", "content", "body", "tweet", "comment", "commenttext",
     "message", "document", "utterance", "abstract", "query", "question"),
)  # fmt: skip
LABEL_NAMES = (
    ("label", "labels", "goldlabel"),
    ("class", "category", "target", "sentiment", "intent", "topic", "emotion", "quality",
     "isduplicate", "score", "rating", "stars", "similarity", "similarityscore",
     "relatednessscore"),
)  # fmt: skip
# spaCy's object of labels. It is a plausible label too, so it does not identify a header.
LABEL_OBJECT_NAMES = (("cats",),)
NEGATIVE_NAMES = (("negative", "hardnegative"),)
WORD_NAMES = (("tokens",), ("words",))
TAG_NAMES = (("nertags",), ("tags",), ("labels",), ("label",), ("upos", "postags"))
ENTITY_NAMES = (("entities",), ("spans",), ("label", "labels"))

_STANDARD_NAMES = frozenset(
    name
    for group in (*PAIR_NAMES, *TEXT_NAMES, *LABEL_NAMES, *NEGATIVE_NAMES, ("tokens", "nertags"))
    for name in group
)
_MAX_NAME_LENGTH = 100
_NON_ALPHANUMERIC = re.compile(r"[\W_]+")
_DELIMITER = re.compile("[\t;,|]")


def normalize_name(name: str) -> str:
    """Removes case, punctuation and spaces from `name`: "Sentence_1 " becomes "sentence1"."""
    return _NON_ALPHANUMERIC.sub("", name.casefold())


def get_requested_names(config: DataConfig) -> set[str]:
    """Returns the normalized names that the column fields of `config` may refer to."""
    selections = config.get_column_selections()
    names = (name.strip() for selection in selections for name in selection.split(","))
    return {normalize_name(name) for name in names if not name.isdecimal()} - {""}


def find_name_cells(cells: Sequence[str], config: DataConfig) -> list[int]:
    """Returns the indices of the `cells` with a standard column name, or one in `config`."""
    known_names = _STANDARD_NAMES | get_requested_names(config)
    return [
        index
        for index, cell in enumerate(cells)
        if len(cell) < _MAX_NAME_LENGTH
        and normalize_name(cell) in known_names
        and not _DELIMITER.search(cell)  # "text," comes from splitting at the wrong delimiter.
    ]
