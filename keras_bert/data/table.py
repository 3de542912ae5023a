"""Uniform access to the rows and columns of every table format."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from keras_bert.data import ids, row_status
from keras_bert.data.column_selection import ColumnSelector
from keras_bert.data.config import FileFormat
from keras_bert.data.formats import delimited, fasttext, json_records
from keras_bert.data.formats.rows import (
    Row,
    TableContent,
    UnreadableCell,
    convert_to_list,
    convert_to_text,
)
from keras_bert.data.invalid_rows import InvalidRowError
from keras_bert.data.source import DataSource, ReadPurpose
from keras_bert.utils.errors import InputError


class Table:
    """A file of rows, which can be read once.

    The `get_*` methods raise `InvalidRowError`, which `convert_rows` records.

    Args:
        source: An open file in any format other than plain text and CoNLL.

    Attributes:
        names: The column names; all empty if the table has no header.
        columns: Resolves the column fields of `source.config`.
    """

    def __init__(self, source: DataSource) -> None:
        self._source = source
        self._content = _parse_table(source)
        self.names = self._content.names
        self.columns = ColumnSelector(source, self.names, self._content.sample_rows)

    def select_id_column(self) -> int | None:
        """Returns the column that `id_column` selects, or else the first that is named "id"."""
        if not self._source.reads_ids:
            return None
        index = self.columns.select_column("id_column")
        index = self.columns.find_column("id") if index is None else index
        if index is not None:
            types = self._content.column_types
            self._source.id_type = types[index] if types else "string"
        return index

    def convert_rows[T](
        self, indices: Iterable[int | None], convert: Callable[[Row], T]
    ) -> Iterator[T]:
        """Yields `convert(row)` for each valid row, and accounts for every column.

        Args:
            indices: The columns that `convert` reads. All others are reported as unused.
            convert: Raises `InvalidRowError` for an invalid row. In a labeled file, it gets only
                the rows that the annotator accepted.
        """
        used_indices = {index for index in indices if index is not None}
        is_labeled = self._source.purpose == ReadPurpose.EXAMPLES
        status_indices = row_status.find_status_columns(self.columns) if is_labeled else []
        rows: Iterable[Row] = self._content.read_rows({*used_indices, *status_indices})
        if status_indices:
            rows, verdict_indices = row_status.apply_status_columns(
                self._source, self.columns, list(rows), used_indices
            )
            used_indices.update(verdict_indices)
        self.columns.record_usage(used_indices)
        return self._source.invalid_rows.convert_rows(rows, convert)

    def get_value(self, row: Row, index: int) -> Any:
        """Returns the cell at `index`, which the row must have."""
        try:
            value = row.cells[index]
        except KeyError:
            raise InvalidRowError(f"column {self.columns.get_name(index)!r} is missing") from None
        if type(value) is UnreadableCell:
            raise InvalidRowError(f"column {self.columns.get_name(index)!r} {value.cause}")
        return value

    def get_text(self, row: Row, index: int) -> str:
        """Returns the cell at `index` as text. Null is the empty text."""
        if type(value := row.cells.get(index)) is str and value.isascii():  # Most cells.
            return value
        text = convert_to_text(self.get_value(row, index))
        if text is None:
            raise InvalidRowError(f"column {self.columns.get_name(index)!r} is not text")
        return text

    def get_id(self, row: Row, index: int | None) -> Any:
        """Returns the id at `index`: as text for a labeled example, and otherwise in its own type.

        The row must have one only if `id_column` is set.
        """
        if index is None or (index not in row.cells and self._source.config.id_column is None):
            return None
        value = self.get_value(row, index)
        is_labeled = self._source.purpose == ReadPurpose.EXAMPLES
        return ids.convert_id_to_text(value) if is_labeled or isinstance(value, str) else value

    def get_joined_text(self, row: Row, indices: Sequence[int]) -> str:
        """Returns the non-empty texts of the cells at `indices`, joined by spaces."""
        if len(indices) == 1:
            return self.get_text(row, indices[0])
        return " ".join(filter(None, [self.get_text(row, index) for index in indices]))

    def get_list(self, row: Row, index: int) -> list[Any]:
        """Returns the list in the cell at `index`."""
        items = convert_to_list(self.get_value(row, index))
        if items is None:
            raise InvalidRowError(f"column {self.columns.get_name(index)!r} is not a list")
        return items

    def get_text_list(self, row: Row, index: int) -> list[str]:
        """Returns the list of scalars in the cell at `index`, each as text."""
        texts = [convert_to_text(item) for item in self.get_list(row, index)]
        if None in texts:
            name = self.columns.get_name(index)
            raise InvalidRowError(f"column {name!r} must be a list of texts or numbers")
        return [text for text in texts if text is not None]


def _parse_table(source: DataSource) -> TableContent:
    # pyarrow and openpyxl are imported on demand, because each adds to the start-up time.
    match source.format:
        case FileFormat.CSV:
            return delimited.parse_delimited(source)
        case FileFormat.JSON:
            return json_records.parse_json(source)
        case FileFormat.FASTTEXT:
            return fasttext.parse_fasttext(source)
        case FileFormat.PARQUET:
            from keras_bert.data.formats import parquet

            return parquet.parse_parquet(source)
        case FileFormat.XLSX:
            from keras_bert.data.formats import xlsx

            return xlsx.parse_xlsx(source)
    raise InputError(
        f"{source.path} has the format {source.format}, but a table is required; "
        "`input_format` overrides the detected format."
    )
