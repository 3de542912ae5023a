"""Streams examples through any model that has `infer`, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from keras_bert.inference.model_metadata import Arrays, ModelMetadata, Record, Texts
from keras_bert.utils.errors import InputError

# Large enough to sort and pack well, and small enough for results to arrive steadily.
_MAX_BATCH_CHARACTERS = 100_000
MAX_BATCH_SIZE = 1024
# A classifier's record has a Python float for each label.
_MAX_BATCH_SCORES = 500_000

_Batch = list[tuple[Any, dict[str, Any]]]  # Examples with their arguments of `infer`.


class Model(Protocol):
    """A task, an export or a client."""

    @property
    def metadata(self) -> ModelMetadata: ...

    def infer(self, texts: Texts, pairs: Any = None, **inputs: Any) -> list[Record]: ...


class LocalModel(Model, Protocol):
    """A task or an export."""

    def tokenize(self, texts: Texts) -> Arrays: ...


def stream_predictions(
    model: Model, examples: Iterable[Any], batch_size: int = MAX_BATCH_SIZE, **options: Any
) -> Iterator[tuple[Any, Record]]:
    """Yields each example with its record, in order.

    Args:
        model: The model.
        examples: Objects with `get_model_inputs`. Texts and pairs may be mixed.
        batch_size: The maximum number of examples in one call of `infer`.
        **options: Other arguments of `infer`, which apply to all examples.
    """
    metadata = model.metadata
    batch_size = min(batch_size, max(_MAX_BATCH_SCORES // (len(metadata.labels) or 1), 1))
    for batch in _create_batches(metadata, examples, batch_size):
        batch_examples, rows = zip(*batch, strict=True)
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        _check_signature(metadata, batch_examples[0].location, list(columns))
        yield from zip(batch_examples, model.infer(**columns, **options), strict=True)


def _check_signature(metadata: ModelMetadata, location: str, names: list[str]) -> None:
    keyword_names = [name for name in names if name not in ("texts", "pairs")]
    try:
        metadata.get_signature_name(len(names) - len(keyword_names), keyword_names)
    except InputError as error:
        advice = "Select one `text_column`" if "pairs" in names else "Write a pair as A ||| B"
        raise InputError(f"{location}: {error} {advice}.") from None


def _create_batches(
    metadata: ModelMetadata, examples: Iterable[Any], batch_size: int
) -> Iterator[_Batch]:
    """Groups up to `batch_size` consecutive `examples` that have the same inputs."""
    batch: _Batch = []
    character_count = 0
    for example in examples:
        row = {name: x for name, x in example.get_model_inputs().items() if x is not None}
        if "word_starts" not in metadata.input_schema:
            row.pop("word_starts", None)
        if batch and row.keys() != batch[0][1].keys():
            yield batch
            batch, character_count = [], 0
        batch.append((example, row))
        character_count += sum(len(value) for value in row.values() if isinstance(value, str))
        if len(batch) == batch_size or character_count >= _MAX_BATCH_CHARACTERS:
            yield batch
            batch, character_count = [], 0
    if batch:
        yield batch
