"""Reads the texts on which an embedder trains: pairs, with any negatives, or with a score."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Sequence

from keras_bert.data import label_syntax
from keras_bert.data.column_names import NEGATIVE_NAMES
from keras_bert.data.config import FileFormat
from keras_bert.data.examples import TextExample
from keras_bert.data.formats.detection import PAIR_SEPARATOR
from keras_bert.data.formats.rows import Row, convert_to_list
from keras_bert.data.invalid_rows import InvalidRowError
from keras_bert.data.labels import REGRESSION
from keras_bert.data.readers import inputs, label_validation
from keras_bert.data.readers.base import ExampleReader
from keras_bert.data.readers.label_validation import get_label
from keras_bert.data.source import DataSource
from keras_bert.data.table import Table
from keras_bert.utils.errors import InputError

# These match the normalized names of columns.
_POSITIVE_NAME = re.compile(r"pos(itives?)?\d*")
_NEGATIVE_NAME = re.compile(r"(hard)?neg(atives?)?\d*")
_OTHER_NEGATIVE_NAME = re.compile(r"(hard)?neg\w*(?<!id)(?<!ids)")
_QUERY_NAMES = (("query",), ("anchor",), ("question",))
_MARGIN_NAMES = (("margin", "margins"), ("scores",))
_TEACHER_SCORE_NAMES = ("posscores", "negscores")


@dataclasses.dataclass(frozen=True, slots=True)
class RelatedTextExample(TextExample):
    """A query as `text`, and a related text as `pair`. `label` is their similarity, if given.

    Attributes:
        negatives: Texts that are unrelated to the query.
        margins: For each negative, a teacher's score of `pair` less that of the negative. Empty if
            the data has no margins.
    """

    negatives: tuple[str, ...] = ()
    margins: tuple[float, ...] = ()

    @property
    def group_key(self) -> str | None:
        """The unscored rows of one query stay together when a file is split."""
        return self.text if self.label is None else None

    def get_texts(self) -> list[str]:
        """Returns the query, the related text and the negatives."""
        return [self.text, *([] if self.pair is None else [self.pair]), *self.negatives]


class RelatedTextReader(ExampleReader[RelatedTextExample]):
    """Reads related pairs with any number of negatives and their margins, or pairs with a score.

    A row with several positives gives an example for each, with all of the row's negatives.
    """

    @classmethod
    def supports_argument(cls, name: str, value: object) -> bool:
        # It confirms that integer labels are scores.
        return (name, value) == ("problem_type", REGRESSION)

    def _read_examples(
        self, source: DataSource, problem_type: str | None, known_labels: Sequence[str]
    ) -> list[RelatedTextExample]:
        if source.format == FileFormat.TEXT:
            lines = inputs.read_plain_texts(source, split_pairs=True)
            pairs = (
                RelatedTextExample(line.text, line.pair, path=line.path, line=line.line)
                for line in lines
                if line.text.strip() or line.pair
            )
            return list(source.invalid_rows.convert_rows(pairs, _check_pair))
        table = Table(source)
        if self.is_legacy_run:
            return _read_legacy_table(source, table)
        converter = _RowConverter(source, table)
        rows = table.convert_rows(converter.list_indices(), converter.convert_row)
        examples = list(itertools.chain.from_iterable(rows))
        if converter.has_similarities:
            return label_validation.filter_by_numeric_label(source, examples)
        return examples

    def _has_labels(self, source: DataSource) -> bool:
        if source.format == FileFormat.TEXT:
            return PAIR_SEPARATOR in next((text for _, text in source.lines if text.strip()), "")
        if source.format == FileFormat.CONLL:
            return False
        table = Table(source)
        has_positives = table.columns.find_columns(_QUERY_NAMES) and _find_columns(
            table, _POSITIVE_NAME
        )
        return bool(has_positives or table.columns.select_text_columns()[1])


def compute_margins(values: Sequence[float], negative_count: int) -> tuple[float, ...]:
    """Returns the margin of each negative, as sentence-transformers' `MarginMSELoss` reads labels.

    Args:
        values: A margin for each negative; or the positive's score, and then each negative's.
        negative_count: The number of negatives.

    Raises:
        InvalidRowError: If `values` has any other length.
    """
    if not negative_count or len(values) not in (negative_count, negative_count + 1):
        raise InvalidRowError(
            f"there are {len(values)} numbers for {negative_count} negatives; expected a margin "
            "for each negative, or a score for the positive and for each negative"
        )
    if len(values) == negative_count:
        return tuple(values)
    return tuple(values[0] - value for value in values[1:])


def _read_legacy_table(source: DataSource, table: Table) -> list[RelatedTextExample]:
    """Reads `table` as release 0.2.0 did: one positive and at most one negative in each row."""
    text_indices, pair_indices = table.columns.select_text_columns(pair_required=True)
    label_indices = table.columns.select_label_columns(text_indices + pair_indices, False)
    negative_indices = table.columns.select_columns("negative_column", NEGATIVE_NAMES)

    def convert_row(row: Row) -> RelatedTextExample:
        example = RelatedTextExample(
            table.get_joined_text(row, text_indices),
            inputs.get_pair_text(table, row, pair_indices),
            get_label(table, row, label_indices),
            negatives=(table.get_joined_text(row, negative_indices),) if negative_indices else (),
            path=source.path,
            line=row.line,
        )
        return _check_pair(example)

    indices = [*text_indices, *pair_indices, *label_indices, *negative_indices]
    examples = list(table.convert_rows([*indices, table.select_id_column()], convert_row))
    return label_validation.filter_by_numeric_label(source, examples) if label_indices else examples


class _RowConverter:
    """Selects the columns of `table`, which is the content of `source`, and converts its rows."""

    def __init__(self, source: DataSource, table: Table) -> None:
        self._path, self._table, columns = source.path, table, table.columns
        self._id_index = table.select_id_column()
        self._query_indices, self._positive_groups = _select_pair_columns(source, table)
        used_indices = [*self._query_indices, *itertools.chain(*self._positive_groups)]
        score_indices = [columns.find_column(name) for name in _TEACHER_SCORE_NAMES]
        self._score_indices = [index for index in score_indices if index is not None]
        if len(self._score_indices) == 1:
            raise InputError(f"{source.path} must have both of pos_scores and neg_scores, or none.")
        self._negative_indices = _select_negative_columns(
            source, table, used_indices + self._score_indices
        )
        used_indices += self._negative_indices

        is_default = source.config.label_column is None
        margin_indices = columns.select_columns("label_column", _MARGIN_NAMES) if is_default else []
        self._label_indices = margin_indices or columns.select_label_columns(used_indices, False)
        if self._label_indices and self._score_indices:
            name = columns.get_name(self._label_indices[0])
            raise InputError(
                f"{source.path} has both {name!r} and pos_scores: pass one in `ignore_columns`."
            )
        if not self._negative_indices and (self._score_indices or margin_indices):
            name = columns.get_name((self._score_indices or margin_indices)[0])
            raise InputError(
                f"{source.path} has {name!r}, but no negatives: pass `negative_column`."
            )
        self.has_similarities = bool(self._label_indices) and not self._negative_indices

    def list_indices(self) -> list[int | None]:
        """Returns the columns that `convert_row` reads."""
        groups = (self._query_indices, *self._positive_groups, self._negative_indices)
        return [*itertools.chain(*groups, self._label_indices, self._score_indices), self._id_index]

    def convert_row(self, row: Row) -> list[RelatedTextExample]:
        """Returns an example for each positive of `row`."""
        table = self._table
        positives = [
            text for group in self._positive_groups for text in self._get_texts(row, group)
        ]
        negatives = [text for i in self._negative_indices for text in self._get_texts(row, [i])]
        if self._label_indices and len(positives) > 1:
            raise InvalidRowError(f"there are {len(positives)} positives, but one row of labels")
        example = RelatedTextExample(
            table.get_joined_text(row, self._query_indices),
            label=get_label(table, row, self._label_indices) if self.has_similarities else None,
            negatives=tuple(negatives),
            id=table.get_id(row, self._id_index),
            path=self._path,
            line=row.line,
        )
        examples = [_check_pair(dataclasses.replace(example, pair=x)) for x in positives or [""]]
        if self._score_indices:
            scores = [self._get_numbers(row, [index]) for index in self._score_indices]
            if list(map(len, scores)) != [len(positives), len(negatives)]:
                raise InvalidRowError("pos_scores and neg_scores must have one score for each text")
            labels = [[score, *scores[1]] for score in scores[0]]
        elif self._label_indices and not self.has_similarities:
            labels = [self._get_numbers(row, self._label_indices)]
        else:
            return examples
        return [
            dataclasses.replace(example, margins=compute_margins(values, len(negatives)))
            for example, values in zip(examples, labels, strict=True)
        ]

    def _get_texts(self, row: Row, indices: Sequence[int]) -> list[str]:
        """Returns the non-blank texts in one cell of `row`, or the joined text of several."""
        if len(indices) > 1:
            texts = [self._table.get_joined_text(row, indices)]
        elif indices[0] not in row.cells:
            texts = []
        elif _is_text_list(row.cells[indices[0]]):
            texts = self._table.get_text_list(row, indices[0])
        else:
            texts = [self._table.get_text(row, indices[0])]
        return [text for text in texts if text.strip()]

    def _get_numbers(self, row: Row, indices: Sequence[int]) -> list[float]:
        texts: list[str] = []
        for index in indices:
            label = get_label(self._table, row, [index])
            texts += label if isinstance(label, tuple) else [str(label)]
        for text in texts:
            if not label_syntax.is_number(text):
                raise InvalidRowError(f"the margin {text!r} is not a number such as 2.5")
        return [float(text) for text in texts]


def _select_pair_columns(source: DataSource, table: Table) -> tuple[list[int], list[list[int]]]:
    """Returns the columns of `table` that form the query, and those that form each positive."""
    columns = table.columns
    is_default = source.config.text_pair_column is None
    has_query = source.config.text_column is not None or columns.find_columns(_QUERY_NAMES)
    if is_default and has_query and (positive_indices := _find_columns(table, _POSITIVE_NAME)):
        query_indices = columns.select_columns("text_column", _QUERY_NAMES)
        positive_indices = [index for index in positive_indices if index not in query_indices]
        groups = [[i] for i in columns.record_selection("text_pair_column", positive_indices, True)]
        return query_indices, groups
    query_indices, pair_indices = columns.select_text_columns(pair_required=True)
    title_index = columns.find_column("title")
    is_query = query_indices == columns.find_columns(_QUERY_NAMES)
    # `index` embeds a corpus's `title` before its `text`.
    is_document = is_default and is_query and pair_indices == [columns.find_column("text")]
    if is_document and title_index is not None:
        pair_indices = columns.record_selection("text_pair_column", [title_index, *pair_indices])
    return query_indices, [pair_indices]


def _select_negative_columns(
    source: DataSource, table: Table, used_indices: Sequence[int]
) -> list[int]:
    """Returns the columns of `table` that each hold a negative or a list of them."""
    if indices := table.columns.select_columns("negative_column"):
        return indices
    indices = [i for i in _find_columns(table, _NEGATIVE_NAME) if i not in used_indices]
    for index in _find_columns(table, _OTHER_NEGATIVE_NAME):
        if index not in (*indices, *used_indices):
            raise InputError(
                f"{source.path}: if the column {table.columns.get_name(index)!r} has negatives, "
                "list it in `negative_column`, and otherwise in `ignore_columns`."
            )
    return table.columns.record_selection("negative_column", indices)


def _find_columns(table: Table, name_pattern: re.Pattern[str]) -> list[int]:
    return [index for index, key in enumerate(table.columns.keys) if name_pattern.fullmatch(key)]


def _is_text_list(value: object) -> bool:
    """Returns whether `value` is a list, or spells a list of strings. "[1] See [2]" is a text."""
    try:
        items = convert_to_list(value)
    except InvalidRowError:
        return False
    return isinstance(value, list) or (items is not None and all(type(x) is str for x in items))


def _check_pair(example: RelatedTextExample) -> RelatedTextExample:
    if example.pair is None:
        raise InvalidRowError(f"expected a pair of texts, such as A{PAIR_SEPARATOR}B")
    # This also rejects a spreadsheet's row of totals, whose score would rescale all the others.
    if not (example.text.strip() and example.pair.strip()):
        raise InvalidRowError("one text of the pair is empty")
    return example
