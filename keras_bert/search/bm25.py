"""The BM25 index, which holds whole documents."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import bm25s
import numpy as np
import Stemmer

from keras_bert.utils.errors import InputError

# Thai, Japanese and Chinese have no spaces, so each character is a term.
_UNSPACED_SCRIPTS = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
# \w excludes the combining marks of Indic scripts and Arabic, which would split their words.
_COMBINING_MARKS = "\u0300-\u036f\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_TERM_PATTERN = rf"[{_UNSPACED_SCRIPTS}]|(?:[^\W{_UNSPACED_SCRIPTS}]|[{_COMBINING_MARKS}]){{2,}}"


class TextAnalyzer:
    """Splits text into stemmed terms.

    Args:
        language: A Snowball language code such as `en`, or `none` for no stemming.
    """

    def __init__(self, language: str) -> None:
        try:
            self._stemmer = None if language == "none" else Stemmer.Stemmer(language)
        except KeyError:
            raise InputError(
                f"There is no stemmer for `language={language}`: use `language=none`."
            ) from None
        self._stop_words = "en" if language in ("en", "english") else []

    def extract_terms(self, texts: Iterable[str], return_ids: bool = False) -> Any:
        """Returns a list of terms for each text, or with `return_ids` a `bm25s.Tokenized`."""
        return bm25s.tokenize(
            texts,
            token_pattern=_TERM_PATTERN,
            stopwords=self._stop_words,
            stemmer=self._stemmer,
            return_ids=return_ids,
            show_progress=False,
        )


def write_index(directory: Path, texts: Iterable[str], analyzer: TextAnalyzer) -> None:
    """Writes the BM25 index of `texts`, one for each document, to `directory`."""
    index = bm25s.BM25()
    index.index(analyzer.extract_terms(texts, return_ids=True), show_progress=False)
    index.save(str(directory), show_progress=False)
    try:  # NumPy ignores an error that occurs when it flushes the last values of an array.
        BM25Index(directory)
    except (ValueError, EOFError) as error:
        raise OSError("the BM25 files are incomplete, as on a full disk") from error


class BM25Index:
    """A memory-mapped index that `write_index` wrote to `directory`."""

    def __init__(self, directory: Path) -> None:
        self._index = bm25s.BM25.load(str(directory), mmap=True, show_progress=False)

    def find_documents(self, terms: list[str], count: int) -> dict[int, float]:
        """Returns the scores of the best `count` documents that have a term, by document index."""
        scores = self._index.get_scores_from_ids(self._index.get_tokens_ids(terms))
        indices = np.flatnonzero(scores > 0)
        indices = indices[np.argsort(-scores[indices], kind="stable")[:count]]
        return dict(zip(indices.tolist(), scores[indices].tolist(), strict=True))
