"""Streams the inputs of a custom model from a table whose columns have their names."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_bert.data import label_syntax
from keras_bert.data.column_names import normalize_name
from keras_bert.data.config import FileFormat
from keras_bert.data.examples import Example
from keras_bert.data.formats.rows import Row, convert_to_text
from keras_bert.data.invalid_rows import InvalidRowError
from keras_bert.data.readers import inputs
from keras_bert.data.source import DataSource
from keras_bert.data.table import Table
from keras_bert.inference.model_metadata import DEFAULT_SIGNATURE, ModelMetadata
from keras_bert.utils.errors import InputError

_TEXT_FIELDS = ("text_column", "text_pair_column")


@dataclasses.dataclass(frozen=True, slots=True)
class NamedInputs(Example):
    """One row of each argument of a custom model's `infer`, and the row's `id`."""

    arguments: dict[str, Any]
    id: Any = None

    def get_model_inputs(self) -> dict[str, Any]:
        """Returns this example's row of each argument of `infer`."""
        return self.arguments


def read_named_inputs(source: DataSource, metadata: ModelMetadata) -> Iterator[Any]:
    """Yields an example for each row of `source`, without reporting its invalid rows.

    `text_column` and `text_pair_column` select the first two text inputs. A model that has no
    other input also reads any file of texts or pairs.

    Args:
        source: The file.
        metadata: The model, whose default signature names the columns.
    """
    names = metadata.signatures[DEFAULT_SIGNATURE]
    text_names = [name for name in names if name not in metadata.input_schema]
    takes_only_texts = len(names) == len(text_names) <= len(_TEXT_FIELDS)
    if source.format in (FileFormat.TEXT, FileFormat.CONLL):
        if takes_only_texts:
            return inputs.read_text_inputs(source, split_pairs=len(names) == 2)
        raise InputError(
            f"The model needs a table with the columns {', '.join(names)}, "
            f"but the input is {source.format}."
        )

    table = Table(source)
    fields = dict(zip(text_names, _TEXT_FIELDS, strict=False))
    indices = {name: _select_input_columns(table, name, fields.get(name)) for name in names}
    if missing_names := [name for name in names if not indices[name]]:
        if takes_only_texts and len(missing_names) == len(names):
            return inputs.read_table_inputs(source, table)
        field = fields.get(missing_names[0])
        raise InputError(
            f"{source.path} has no column for the model's input {missing_names[0]!r}"
            + (f"; pass `{field}`." if field else ".")
        )
    id_index = table.select_id_column()

    def convert_row(row: Row) -> NamedInputs:
        values = {
            name: table.get_joined_text(row, indices[name])
            if name in text_names
            else _get_array(table, row, indices[name][0], metadata.input_schema[name])
            for name in names
        }
        arguments = {"texts": values.pop(names[0]), **values}
        return NamedInputs(arguments, table.get_id(row, id_index), path=source.path, line=row.line)

    used_indices = [index for name in names for index in indices[name]]
    return table.convert_rows([*used_indices, id_index], convert_row)


def _select_input_columns(table: Table, name: str, field: str | None) -> list[int]:
    default_names = [[normalize_name(name)]]
    if field:
        return table.columns.select_columns(field, default_names)
    return table.columns.find_columns(default_names)[:1]


def _get_array(table: Table, row: Row, index: int, input_type: dict[str, Any]) -> np.ndarray:
    """Returns the cell at `index` with the `dtype` and `shape` of `input_type`."""
    dtype, shape = input_type["dtype"], input_type["shape"]
    value = table.get_list(row, index) if shape else table.get_value(row, index)
    try:
        items = np.array(value, object)
        sizes = zip(shape, items.shape, strict=True)
        if any(size not in (None, actual_size) for size, actual_size in sizes):
            raise ValueError(items.shape)
        scalars = [_parse_scalar(item, dtype) for item in items.ravel()]
        return np.array(scalars, object if dtype == "string" else dtype).reshape(items.shape)
    except (KeyError, ValueError, OverflowError):
        raise InvalidRowError(
            f"column {table.columns.get_name(index)!r} must have the type {dtype} and the shape "
            f"{shape}; received {repr(value)[:60]}"
        ) from None


def _parse_scalar(value: Any, dtype: str) -> Any:
    text = convert_to_text(value)
    if text is None:
        raise ValueError(value)
    if dtype == "string":
        return text
    if dtype == "bool":
        return label_syntax.BOOLEANS[text.strip().lower()]
    if isinstance(value, bool):
        return value
    return int(label_syntax.normalize_label(text.strip())) if "int" in dtype else float(text)
