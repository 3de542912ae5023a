"""BERT's cleaning, lower-casing, accent stripping and splitting, as character replacements."""

import functools
import importlib.resources
import json
import unicodedata

# Maps a character to its replacement. A character that is not a key is unchanged.
ReplacementTable = dict[str, str]


def create_normalization_table(
    lower_case: bool, strip_accents: bool, split_ideographs: bool
) -> ReplacementTable:
    """Returns `BertNormalizer`'s table for `lower_case`, `strip_accents` and `split_ideographs`."""
    tables = [{c: f" {c} " for c in _get_class_members("ideographs") if split_ideographs}]
    if strip_accents:
        decomposed = _get_class_members("decomposed")
        tables.append({c: unicodedata.normalize("NFD", c) for c in decomposed})
        tables.append(dict.fromkeys(_get_class_members("accents"), ""))
    if lower_case:
        tables.append(create_lower_case_table())
    table = functools.reduce(compose_tables, tables)
    table |= dict.fromkeys(_get_class_members("spaces") - {" "}, " ")
    return table | dict.fromkeys(_get_class_members("dropped"), "")


def create_lower_case_table() -> ReplacementTable:
    """Returns the replacements of `tokenizers`' `Lowercase`."""
    return {chr(row[0]): "".join(map(chr, row[1:])) for row in _load_classes()["lower_case"]}


def create_punctuation_table() -> ReplacementTable:
    """Returns the replacements that surround punctuation with spaces, to make it a word."""
    return {c: f" {c} " for c in _get_class_members("punctuation")}


def compose_tables(first: ReplacementTable, second: ReplacementTable) -> ReplacementTable:
    """Returns the table that has the effect of `first` followed by `second`."""
    translation = str.maketrans(second)
    return second | {key: value.translate(translation) for key, value in first.items()}


@functools.cache
def _load_classes() -> dict[str, list[list[int]]]:
    """Returns the character classes that tools/make_characters.py wrote."""
    path = importlib.resources.files(__package__).joinpath("characters.json")
    return json.loads(path.read_text())


def _get_class_members(name: str) -> set[str]:
    return {chr(code) for first, last in _load_classes()[name] for code in range(first, last + 1)}
