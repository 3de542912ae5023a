"""The interface of a reader of labeled examples."""

from __future__ import annotations

import abc
import logging
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from keras_bert.data.config import DEFAULT_CONFIG, DataConfig, FileFormat
from keras_bert.data.readers import inputs
from keras_bert.data.source import DataSource, open_source
from keras_bert.utils.errors import InputError
from keras_bert.utils.paths import StrPath

logger = logging.getLogger(__name__)


class ExampleReader[ExampleT](abc.ABC):
    """Reads a whole file of one kind of example, for training or evaluation.

    Args:
        config: The user's description of the files.
    """

    # The format of a labeled file whose name and content identify none.
    default_format: ClassVar = FileFormat.CSV
    # Whether an unlabeled line "A ||| B" is a pair.
    splits_pairs: ClassVar = False

    def __init__(self, config: DataConfig = DEFAULT_CONFIG) -> None:
        self.config = config

    def read(
        self, path: StrPath, problem_type: str | None = None, known_labels: Sequence[str] = ()
    ) -> list[ExampleT]:
        """Reads the labeled examples in a file, and logs the columns that it used.

        Args:
            path: The file.
            problem_type: The classifier's problem type, if it is known.
            known_labels: For an evaluation file, the model's labels. A row with any other label
                is invalid.

        Returns:
            The examples of the valid rows, in order; at least one.

        Raises:
            InputError: If the file is unreadable, or has invalid rows and `skip_invalid` is False.
        """
        with open_source(path, self.config, self.default_format) as source:
            examples = self._read_examples(source, problem_type, known_labels)
        source.invalid_rows.report(has_valid_rows=bool(examples))
        if not examples:
            raise InputError(f"{source.path} has no examples.")
        columns = "".join(f", {field}={name!r}" for field, name in source.selected_columns.items())
        logger.info("%s: %s examples%s.", source.path, f"{len(examples):,}", columns)
        return examples

    def has_labels(self, path: StrPath) -> bool:
        """Returns whether `path` is a file for `read`, rather than for `read_unlabeled`."""
        with open_source(path, self.config, self.config.get_default_format()) as source:
            return self._has_labels(source)

    def read_unlabeled(self, path: StrPath) -> list[Any]:
        """Reads the non-empty inputs in a file, for a teacher to label."""
        with open_source(path, self.config, self.config.get_default_format()) as source:
            examples = [example for example in self.stream_inputs(source) if example.text.strip()]
        if not examples:
            raise InputError(f"{source.path} has no texts.")
        return examples

    def stream_inputs(self, source: DataSource) -> Iterator[Any]:
        """Yields an example without a label for each row of an open file."""
        return source.invalid_rows.stream_and_report(self._read_inputs(source))

    def _read_inputs(self, source: DataSource) -> Iterator[Any]:
        return inputs.read_text_inputs(source, self.splits_pairs)

    @abc.abstractmethod
    def _read_examples(
        self, source: DataSource, problem_type: str | None, known_labels: Sequence[str]
    ) -> list[ExampleT]:
        """Returns the valid examples, and adds the other rows to `source.invalid_rows`."""

    @abc.abstractmethod
    def _has_labels(self, source: DataSource) -> bool:
        """Implements `has_labels` for an open file."""
