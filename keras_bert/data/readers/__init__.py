"""Reads unlabeled inputs, and defines the reader that each task implements for its files."""

from keras_bert.data.readers.base import ExampleReader
from keras_bert.data.readers.inputs import read_documents, read_inputs, split_pair

__all__ = ["ExampleReader", "read_documents", "read_inputs", "split_pair"]
