"""Converts an embedder's examples to sequences and targets, with the prompts of search."""

from __future__ import annotations

import collections
import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert.data import labels as label_parsing
from keras_bert.data.examples import TextExample
from keras_bert.data.invalid_rows import InvalidRowError
from keras_bert.data.packed_dataset import TokenizedDataset
from keras_bert.inference import embedding_options
from keras_bert.inference.embedding_options import Settings
from keras_bert.tasks.base import TaskDefinition
from keras_bert.tasks.embedding import preprocessing
from keras_bert.tasks.embedding.reader import RelatedTextExample, compute_margins
from keras_bert.tasks.long_text import HEAD_TAIL, WINDOWS
from keras_bert.tasks.text_inputs import create_text_tensor, get_text_columns
from keras_bert.utils.errors import InputError

logger = logging.getLogger(__name__)

# A feature, if the items differ in their numbers of texts: 1 for a text, and 0 for padding.
IS_PRESENT = "is_present"
# Constants: the sorted `[pairs, 2]` ids of each query and of each of its positives that is also
# another query's positive or anyone's negative; and `range(n)` for the most that a query has.
SHARED_POSITIVES, SHARED_POSITIVE_RANGE = "shared_positives", "shared_positive_range"
# Data with margins has one of these constants. The second multiplies differences of cosines.
HAS_DOT_MARGINS, COSINE_MARGIN_SCALE = "has_dot_margins", "cosine_margin_scale"
# The root mean square of the cosine differences to which a teacher's margins correspond.
_TYPICAL_COSINE_MARGIN = 0.3

PromptedText = tuple[str | None, str]  # A `prompt_name` and a text.


def list_prompted_texts(settings: Settings, example: TextExample) -> list[PromptedText]:
    """Returns the texts of `example`, each with the prompt that an embedder's `settings` give it.

    A single text, for distillation, is read with each distinct prompt that the student must learn.
    """
    query, document = embedding_options.select_prompt_names(settings, example.label is not None)
    if example.pair is None:
        names = [query, document, *([None] if settings.get("default_prompt_name") else [])]
        names_by_prompt = {embedding_options.get_prompt(settings, name): name for name in names}
        return [(name, example.text) for name in names_by_prompt.values()]
    negatives = example.negatives if isinstance(example, RelatedTextExample) else ()
    return [(query, example.text), *((document, text) for text in (example.pair, *negatives))]


def tokenize_examples(
    embedder: TaskDefinition, examples: Sequence[TextExample], labeled: bool
) -> TokenizedDataset:
    """Returns an item for each of `examples`, with a sequence for each of its texts.

    Args:
        embedder: An `Embedder`.
        examples: `RelatedTextExample`s or, unless `labeled`, any texts or pairs.
        labeled: Whether the targets are needed. They are scores from 0 to 1, or margins, or else
            an id for each distinct text.
    """
    settings = embedder.get_settings()
    # Release 0.2.0 gave every text the default prompt, as if there were no other.
    prompt_settings = {} if embedder.is_legacy_run else settings
    rows = [list_prompted_texts(prompt_settings, example) for example in examples]
    if any(prompts := [embedding_options.get_prompt(settings, name) for name, _ in rows[0][:2]]):
        logger.info("%s: the texts get the prompts %s.", examples[0].path, prompts)
    dataset = _tokenize_rows(embedder, rows)
    if not labeled:
        return dataset
    if examples[0].label is not None:
        return dataclasses.replace(dataset, targets=_scale_scores(examples))
    if getattr(examples[0], "margins", ()):
        return _add_margins(dataset, examples, settings)
    constants = {} if embedder.is_legacy_run else _list_shared_positives(dataset.targets)
    return dataclasses.replace(dataset, constants=constants)


def convert_arrays_to_examples(x: Any, y: Any) -> list[RelatedTextExample]:
    """Returns the examples of the arguments `x` and `y` of `fit`."""
    columns = get_text_columns(x)
    if len(columns) < 2:
        raise InputError("`x` must have pairs, or a query, a positive and negatives in each row.")
    is_scored = y is not None and len(columns) == 2
    if is_scored and np.asarray(y).dtype.kind != "f":
        check_scores(np.asarray(y, float), "`y`", "pass them as floats")
    examples = []
    for index, (query, positive, *negatives) in enumerate(zip(*columns, strict=True)):
        texts = tuple(text for text in negatives if text.strip())
        example = RelatedTextExample(query, positive, negatives=texts, line=index + 1)
        if is_scored:
            example = dataclasses.replace(example, label=str(float(y[index])))
        elif y is not None:
            try:
                margins = compute_margins(np.ravel(y[index]).astype(float).tolist(), len(texts))
            except InvalidRowError as error:
                raise InputError(f"`y[{index}]`: {error}.") from None
            example = dataclasses.replace(example, margins=margins)
        examples.append(example)
    return examples


def check_scores(scores: np.ndarray, location: str, advice: str) -> None:
    """Raises `InputError` if `scores` may be the class indices of an NLI data set.

    There, the highest index often means a contradiction, which as a score would mean identical.
    The message names `location`, and `advice` tells how to confirm that they are scores.
    """
    values = np.unique(scores)
    # SNLI marks a pair without a label with -1.
    has_class_range = len(values) == 3 or (set(values) <= {-1, 0, 1, 2} and 2 in values)
    if has_class_range and (values == values.round()).all():
        raise InputError(
            f"{location} has only the labels {', '.join(f'{value:g}' for value in values)}: are "
            f"these similarity scores, where higher is more similar? If so, {advice}. If they are "
            "classes, such as entailment and contradiction, train a classifier, or give triplets."
        )


def _tokenize_rows(
    embedder: TaskDefinition, rows: Sequence[Sequence[PromptedText]]
) -> TokenizedDataset:
    """Returns an item for each of `rows`. Its targets are its texts' ids, padded with -1."""
    # The losses need one vector for each text.
    mode = HEAD_TAIL if embedder.long_text == WINDOWS else embedder.long_text
    prompt_names = preprocessing.list_prompt_names(embedder)
    text_ids: dict[str, int] = {}
    feature_batches = collections.defaultdict(list)

    def tokenize(prompted_texts: Sequence[PromptedText]) -> tuple[Any, np.ndarray]:
        names, texts = zip(*prompted_texts, strict=True)
        indices = tf.constant([prompt_names.index(name) for name in names])
        encoded = preprocessing.encode_with_prompts(
            embedder, mode, create_text_tensor(texts), indices
        )
        for name, values in encoded.features.items():
            feature_batches[name].append(values)
        ids = [text_ids.setdefault(text, len(text_ids)) for text in texts]
        return encoded.sequences, np.array(ids, np.int32)

    dataset = TokenizedDataset.build([text for row in rows for text in row], tokenize)
    counts = np.array([len(row) for row in rows])
    is_present = np.arange(counts.max()) < counts[:, None]
    features = {
        name: _pad_rows(np.concatenate(batches), is_present).ravel()
        for name, batches in feature_batches.items()
    }
    if not is_present.all():
        features[IS_PRESENT] = is_present.ravel().astype(np.float32)
    lengths = _pad_rows(dataset.lengths.ravel(), is_present)
    targets = _pad_rows(dataset.targets, is_present, -1)
    return dataclasses.replace(dataset, lengths=lengths, targets=targets, features=features)


def _pad_rows(values: np.ndarray, is_present: np.ndarray, padding: int = 0) -> np.ndarray:
    """Returns a matrix with `values` where `is_present` is True, and `padding` elsewhere."""
    matrix = np.full(is_present.shape, padding, values.dtype)
    matrix[is_present] = values
    return matrix


def _scale_scores(examples: Sequence[TextExample]) -> np.ndarray:
    """Returns the float32 scores of `examples`, scaled to the range from 0 to 1."""
    scores = label_parsing.parse_numeric_labels(examples).astype(np.float32)
    if np.ptp(scores) == 0:
        raise InputError(f"{examples[0].path}: every pair has the same score; drop the column.")
    if label_parsing.are_labels_fractions(examples):
        return scores
    return (scores - scores.min()) / np.ptp(scores)


def _add_margins(
    dataset: TokenizedDataset, examples: Sequence[Any], settings: Settings
) -> TokenizedDataset:
    margins = np.array([margin for example in examples for margin in example.margins], np.float32)
    if not margins.any():
        raise InputError(f"{examples[0].path}: every margin is 0; drop the column.")
    if settings["similarity_fn_name"] == "dot" and not settings["normalize"]:
        constants = {HAS_DOT_MARGINS: np.array(1, np.int32)}
    else:  # Cosines cannot reach the margins of logits.
        scale = np.sqrt(np.mean(np.square(margins))) / _TYPICAL_COSINE_MARGIN
        constants = {COSINE_MARGIN_SCALE: np.array(scale, np.float32)}
    targets = _pad_rows(margins, dataset.lengths[:, 2:] > 0)
    return dataclasses.replace(dataset, targets=targets, constants=constants)


def _list_shared_positives(text_ids: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the constants that exclude a query's positives in `text_ids` from its negatives."""
    pairs = np.unique(text_ids[:, :2], axis=0)
    query_ids, positive_ids = pairs.T
    is_shared = (np.bincount(positive_ids)[positive_ids] > 1) | np.isin(
        positive_ids, text_ids[:, 2:]
    )
    # The only positive of a query is in the query's own item.
    pairs = pairs[is_shared & (np.bincount(query_ids)[query_ids] > 1)]
    if not len(pairs):
        return {}
    max_count = np.bincount(pairs[:, 0]).max()
    return {SHARED_POSITIVES: pairs, SHARED_POSITIVE_RANGE: np.arange(max_count, dtype=np.int32)}
