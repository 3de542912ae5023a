"""Honors or refuses the columns that change whether, or how much, a labeled row counts."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from keras_bert.data import label_syntax
from keras_bert.data.column_selection import ColumnSelector
from keras_bert.data.formats.rows import Row, convert_to_text
from keras_bert.data.source import DataSource
from keras_bert.utils.errors import InputError

# Whether each value of a verdict column accepts its row. A row without a value is accepted.
_VERDICTS = {
    "answer": {"accept": True, "reject": False, "ignore": False},  # Prodigy
    "wascancelled": {"false": True, "0": True, "true": False, "1": False},  # Label Studio
}
_WEIGHT_NAMES = ("weight", "sampleweight", "sampleweights", "exampleweight", "instanceweight")
_SPLIT_NAME = "split"
_SPLITS = {"train", "training", "dev", "val", "valid", "validation", "eval", "test"}


def find_status_columns(columns: ColumnSelector) -> list[int]:
    """Returns the indices of the `columns` whose names are those of a verdict, weight or split."""
    names = {*_VERDICTS, *_WEIGHT_NAMES, _SPLIT_NAME}
    return [index for index, key in enumerate(columns.keys) if key in names]


def apply_status_columns(
    source: DataSource, columns: ColumnSelector, rows: Sequence[Row], used_indices: Collection[int]
) -> tuple[Sequence[Row], list[int]]:
    """Removes the rows that an annotator did not accept, and counts them in `source`.

    Args:
        source: The labeled file.
        columns: Its columns.
        rows: All of its rows, with the cells of `find_status_columns`.
        used_indices: The columns that the reader uses, which keep the meaning that it gives them.

    Returns:
        The accepted rows, and the indices of the verdict columns.

    Raises:
        InputError: If the rows have unequal weights, belong to several splits, or have few
            verdicts among other values.
    """
    verdict_indices = []
    for index in find_status_columns(columns):
        key, name = columns.keys[index], columns.get_name(index)
        values = [value for row in rows if (value := _get_value(row, index))]
        has_verdicts = 2 * sum(value in _VERDICTS.get(key, ()) for value in values) > len(values)
        if index in used_indices:
            if has_verdicts:
                _check_not_default_text(source, name)
        elif has_verdicts:
            verdict_indices.append(index)
            rows = list(_filter_by_verdict(source, name, _VERDICTS[key], rows, index))
        elif key in _VERDICTS:
            if rejections := [value for value in values if _VERDICTS[key].get(value) is False]:
                raise InputError(
                    f"{source.path}: the column {name!r} has the verdict {rejections[0]!r} among "
                    f"other values; correct those, or pass `ignore_columns={name}` to use all rows."
                )
        elif key in _WEIGHT_NAMES:
            if len({float(value) for value in set(values) if label_syntax.is_number(value)}) > 1:
                raise InputError(
                    f"{source.path}: the column {name!r} gives the rows unequal weights, which "
                    f"are not read from files; `ignore_columns={name}` weights all rows equally."
                )
        elif key == _SPLIT_NAME and len(splits := _SPLITS.intersection(values)) > 1:
            raise InputError(
                f"{source.path}: the column {name!r} has the splits {', '.join(sorted(splits))}; "
                f"pass one split, or `ignore_columns={name}` to use all of them."
            )
    return rows, verdict_indices


def _get_value(row: Row, index: int) -> str:
    value = row.cells.get(index)
    text = convert_to_text(value)
    return label_syntax.normalize_label((repr(value) if text is None else text).strip().lower())


def _check_not_default_text(source: DataSource, name: str) -> None:
    is_second_text = source.selected_columns.get("text_pair_column") == name
    if is_second_text and source.config.text_pair_column is None:
        raise InputError(
            f"{source.path}: the column {name!r} could hold second texts or an annotator's "
            "verdicts; pass `text_pair_column` for texts, or only `text_column` for verdicts."
        )


def _filter_by_verdict(
    source: DataSource, name: str, verdicts: dict[str, bool], rows: Iterable[Row], index: int
) -> Iterable[Row]:
    for row in rows:
        value = _get_value(row, index)
        if not value or verdicts.get(value):
            yield row
        elif value in verdicts:
            source.excluded_rows[f"{name}={value}"] += 1
        else:
            message = f"column {name!r} is {value[:60]!r}; expected one of {', '.join(verdicts)}"
            source.invalid_rows.add_row(row.line, message)
