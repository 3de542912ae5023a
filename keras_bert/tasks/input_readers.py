"""Selects the reader of a model's unlabeled inputs. This module does not import TensorFlow."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from keras_bert.data import field_support
from keras_bert.data.readers import inputs
from keras_bert.data.source import DataSource
from keras_bert.inference import named_inputs
from keras_bert.inference.capabilities import NAMED_INPUTS
from keras_bert.inference.model_metadata import ModelMetadata
from keras_bert.tasks.multiple_choice.reader import ChoiceReader
from keras_bert.tasks.span_classification.reader import SpanReader


def read_model_inputs(source: DataSource, metadata: ModelMetadata) -> Iterator[Any]:
    """Yields an unlabeled example for each row of `source`, of the kind that a model takes."""
    field_support.check_formats(source.config, [source.format])
    if NAMED_INPUTS in metadata.capabilities:
        examples = named_inputs.read_named_inputs(source, metadata)
        return source.invalid_rows.stream_and_report(examples)
    if "choices" in metadata.input_schema:
        return ChoiceReader(source.config).stream_inputs(source)
    if "spans" in metadata.input_schema:
        return SpanReader(source.config).stream_inputs(source)
    takes_pairs = any(
        sum(name not in metadata.input_schema for name in names) == 2
        for names in metadata.signatures.values()
    )
    return source.invalid_rows.stream_and_report(inputs.read_text_inputs(source, takes_pairs))
