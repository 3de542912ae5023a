"""Writes keras_bert/tokenizers/characters.json: how `tokenizers` 0.23 treats each code point.

The reference mixes several Unicode versions, and Python's `unicodedata` changes with Python, so
the classes are derived from the reference itself. Run: python tools/make_characters.py
"""

import itertools
import json
import pathlib
import unicodedata
from collections.abc import Callable

from tokenizers.normalizers import NFD, BertNormalizer
from tokenizers.pre_tokenizers import BertPreTokenizer

CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code <= 0xDFFF]
OUTPUT_FILE = pathlib.Path(__file__).parent.parent / "keras_bert" / "tokenizers" / "characters.json"


def create_normalizer(step: str) -> Callable[[str], str]:
    """Returns the reference's `BertNormalizer` with only `step` enabled."""
    steps = ("clean_text", "handle_chinese_chars", "strip_accents", "lowercase")
    return BertNormalizer(**{name: name == step for name in steps}).normalize_str


def find_ranges(predicate: Callable[[str], bool]) -> list[list[int]]:
    """Returns the code points that satisfy `predicate`, as inclusive ranges."""
    codes = [ord(character) for character in CHARACTERS if predicate(character)]
    groups = itertools.groupby(enumerate(codes), lambda item: item[1] - item[0])
    runs = [[code for _, code in group] for _, group in groups]
    return [[run[0], run[-1]] for run in runs]


def main() -> None:
    clean, pad = create_normalizer("clean_text"), create_normalizer("handle_chinese_chars")
    strip, lower = create_normalizer("strip_accents"), create_normalizer("lowercase")
    decompose, split = NFD().normalize_str, BertPreTokenizer().pre_tokenize_str
    # Unicode never changes a decomposition, so it is enough to store which characters have one.
    assert all(decompose(c) in (c, unicodedata.normalize("NFD", c)) for c in CHARACTERS)
    table = {
        "dropped": find_ranges(lambda c: clean(c) == ""),
        "spaces": find_ranges(lambda c: clean(c) == " "),
        "punctuation": find_ranges(lambda c: len(split(f"a{c}a")) == 3),
        "ideographs": find_ranges(lambda c: pad(c) != c),
        "decomposed": find_ranges(lambda c: decompose(c) != c),
        "accents": find_ranges(lambda c: strip(c) == ""),
        "lower_case": [[ord(c), *map(ord, lower(c))] for c in CHARACTERS if lower(c) != c],
    }
    lines = [f'"{name}": {json.dumps(rows, separators=(",", ":"))}' for name, rows in table.items()]
    OUTPUT_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
