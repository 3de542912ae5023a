"""Reads data files into examples. There is one reader for each kind of example."""

from keras_bert.data.readers.base import ExampleReader
from keras_bert.data.readers.choices import ChoiceReader
from keras_bert.data.readers.inputs import read_documents, read_inputs, split_pair
from keras_bert.data.readers.questions import QuestionReader
from keras_bert.data.readers.related_texts import RelatedTextReader
from keras_bert.data.readers.spans import SpanReader
from keras_bert.data.readers.tagged_sentences import TaggedSentenceReader
from keras_bert.data.readers.texts import LabeledTextReader

__all__ = [
    "ChoiceReader",
    "ExampleReader",
    "LabeledTextReader",
    "QuestionReader",
    "RelatedTextReader",
    "SpanReader",
    "TaggedSentenceReader",
    "read_documents",
    "read_inputs",
    "split_pair",
]
