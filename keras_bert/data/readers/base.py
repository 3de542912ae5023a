"""The interface of a reader of labeled examples."""

from __future__ import annotations

import abc
import contextlib
import logging
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from keras_bert.data import field_support
from keras_bert.data.column_usage import ColumnReport
from keras_bert.data.config import DEFAULT_CONFIG, DataConfig, FileFormat
from keras_bert.data.readers import inputs
from keras_bert.data.source import DataSource, ReadPurpose, open_source
from keras_bert.utils.errors import InputError
from keras_bert.utils.paths import StrPath

logger = logging.getLogger(__name__)


class ExampleReader[ExampleT](abc.ABC):
    """Reads a whole file of one kind of example, for training or evaluation.

    Args:
        config: The user's description of the files.
        is_legacy_run: See `TaskDefinition`.

    Attributes:
        reports: What became of the columns of each file that was read, by its path.
    """

    # The format of a labeled file whose name and content identify none.
    default_format: ClassVar = FileFormat.CSV
    # Whether an unlabeled line "A ||| B" is a pair.
    splits_pairs: ClassVar = False
    # Those of `labels`, `problem_type`, `offset_unit` and `language` that describe its files.
    supported_arguments: ClassVar[tuple[str, ...]] = ("labels",)

    def __init__(self, config: DataConfig = DEFAULT_CONFIG, is_legacy_run: bool = False) -> None:
        self.config, self.is_legacy_run = config, is_legacy_run
        self.reports: dict[str, ColumnReport] = {}

    @classmethod
    def supports_argument(cls, name: str, value: object) -> bool:
        """Returns whether the argument `name` of a workflow takes effect with `value`."""
        return name in cls.supported_arguments

    def read(
        self, path: StrPath, problem_type: str | None = None, known_labels: Sequence[str] = ()
    ) -> list[ExampleT]:
        """Reads the labeled examples in a file, and logs its used and unused columns.

        Args:
            path: The file.
            problem_type: The classifier's problem type, if it is known.
            known_labels: For an evaluation file, the model's labels. A row with any other label
                is invalid.

        Returns:
            The examples of the valid rows that no annotator rejected, in order; at least one.

        Raises:
            InputError: If the file is unreadable, or has invalid rows and `skip_invalid` is False.
        """
        with self._open(path, ReadPurpose.EXAMPLES) as source:
            examples = self._read_examples(source, problem_type, known_labels)
        source.invalid_rows.report(has_valid_rows=bool(examples))
        details = self.reports[source.path].describe()
        details = details and f", {details}"
        if not examples:
            raise InputError(f"{source.path} has no examples{details}.")
        field_support.check_fields_consulted(source)
        logger.info("%s: %s examples%s.", source.path, f"{len(examples):,}", details)
        return examples

    def has_labels(self, path: StrPath) -> bool:
        """Returns whether `path` is a file for `read`, rather than for `read_unlabeled`."""
        with self._open(path, ReadPurpose.INSPECTION) as source:
            return self._has_labels(source)

    def read_unlabeled(self, path: StrPath) -> list[Any]:
        """Reads the non-empty inputs in `path`, for a teacher to label."""
        with self._open(path, ReadPurpose.INPUTS) as source:
            examples = [example for example in self.stream_inputs(source) if example.text.strip()]
        if not examples:
            raise InputError(f"{source.path} has no texts.")
        return examples

    def stream_inputs(self, source: DataSource) -> Iterator[Any]:
        """Yields an example without a label for each row of `source`."""
        return source.invalid_rows.stream_and_report(self._read_inputs(source))

    @contextlib.contextmanager
    def _open(self, path: StrPath, purpose: ReadPurpose) -> Iterator[DataSource]:
        is_labeled = purpose == ReadPurpose.EXAMPLES
        default_format = self.default_format if is_labeled else self.config.get_default_format()
        with open_source(path, self.config, default_format) as source:
            source.purpose = purpose
            yield source
        if purpose != ReadPurpose.INSPECTION:
            self.reports[source.path] = ColumnReport(
                source.selected_columns, source.unused_columns, dict(source.excluded_rows)
            )

    def _read_inputs(self, source: DataSource) -> Iterator[Any]:
        return inputs.read_text_inputs(source, self.splits_pairs)

    @abc.abstractmethod
    def _read_examples(
        self, source: DataSource, problem_type: str | None, known_labels: Sequence[str]
    ) -> list[ExampleT]:
        """Returns the valid examples, and adds the other rows to `source.invalid_rows`."""

    @abc.abstractmethod
    def _has_labels(self, source: DataSource) -> bool:
        """Implements `has_labels` for the open file `source`."""
