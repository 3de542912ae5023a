"""Exact match and F1 of an extractive answer, as SQuAD's and MLQA's scripts define them."""

from __future__ import annotations

import collections
import re
import string
import unicodedata
from collections.abc import Iterable

_ARTICLES = {
    "en": r"\b(a|an|the)\b",
    "es": r"\b(un|una|unos|unas|el|la|los|las)\b",
    "de": r"\b(ein|eine|einen|einem|eines|einer|der|die|das|den|dem|des)\b",
    "vi": r"\b(của|là|cái|chiếc|những)\b",
    "ar": "ال",
}
# Languages without spaces between words, in which each Han character or kana is one token.
_UNSPACED_CHARACTERS = {"zh": "([\u4e00-\u9fa5])", "ja": "([\u3040-\u30ff\u4e00-\u9fa5])"}


def compute_answer_scores(
    prediction: str, accepted_answers: Iterable[str], language: str | None = None
) -> tuple[float, float]:
    """Returns the exact match and the token F1, each against the best accepted answer.

    Args:
        prediction: The predicted answer; empty for no answer.
        accepted_answers: The reference answers; none if the question is unanswerable.
        language: A code such as "zh" selects MLQA's rules: Unicode punctuation and that language's
            articles are removed. None selects SQuAD's: ASCII punctuation and English articles.
    """
    predicted_tokens = _tokenize_answer(prediction, language)
    token_lists = (_tokenize_answer(answer, language) for answer in accepted_answers)
    references = [tokens for tokens in token_lists if tokens] or [[]]

    def compute_f1(tokens: list[str]) -> float:
        overlap = (collections.Counter(tokens) & collections.Counter(predicted_tokens)).total()
        token_count = len(tokens) + len(predicted_tokens)
        return 2 * overlap / token_count if token_count else 1.0

    return float(predicted_tokens in references), max(map(compute_f1, references))


def _tokenize_answer(text: str, language: str | None) -> list[str]:
    def is_punctuation(character: str) -> bool:
        is_unicode_punctuation = unicodedata.category(character).startswith("P")
        return character in string.punctuation or bool(language and is_unicode_punctuation)

    code = re.split("[-_]", (language or "en").lower())[0]
    text = "".join(character for character in text.lower() if not is_punctuation(character))
    if code in _ARTICLES:
        text = re.sub(_ARTICLES[code], " ", text)
    if code in _UNSPACED_CHARACTERS:
        text = re.sub(_UNSPACED_CHARACTERS[code], r" \1 ", text)
    return text.split()
