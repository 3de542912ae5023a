"""The options that describe a data file."""

from __future__ import annotations

import codecs
import dataclasses
import enum
import os
from collections.abc import Sequence

from keras_bert.data import streams
from keras_bert.utils import paths
from keras_bert.utils.config_fields import Config, define_field
from keras_bert.utils.errors import InputError

# The `DataConfig` fields that apply to a corpus, and those that apply to unlabeled model inputs.
CORPUS_FIELDS = (
    "text_column", "header", "quoted", "encoding", "input_format", "sheet", "skip_invalid",
    "ignore_columns",
)  # fmt: skip
INPUT_FIELDS = (
    *CORPUS_FIELDS, "text_pair_column", "id_column", "choice_columns", "span_columns",
    "offset_unit",
)  # fmt: skip


class FileFormat(enum.StrEnum):
    """The formats that `formats.detection.detect_format` distinguishes."""

    TEXT = "text"
    CSV = "csv"  # With any delimiter, so TSV too.
    JSON = "json"  # JSON Lines or one document, so SQuAD too.
    PARQUET = "parquet"
    XLSX = "xlsx"
    CONLL = "conll"
    FASTTEXT = "fasttext"


@dataclasses.dataclass(frozen=True)
class DataConfig(Config):
    """Describes a data file. A field that is None is inferred from the file.

    A column is selected by its name or by its position from 0.
    """

    text_column: str | None = define_field(
        None, "The text column, by name or by position from 0. `a,b` joins two columns."
    )
    text_pair_column: str | None = define_field(None, "The column of second texts, for pairs.")
    label_column: str | None = define_field(
        None, "The column of labels, scores or tags; or `a,b,c`: one 0/1 column for each label."
    )
    negative_column: str | None = define_field(
        None, "The columns of unrelated texts: `a,b` is two negatives. A cell may hold a list."
    )
    id_column: str | None = define_field(None, "The column of row ids. Default: `id` or `_id`.")
    choice_columns: str | None = define_field(
        None, "The columns of a multiple-choice question's choices, or one column of lists."
    )
    span_columns: str | None = define_field(
        None, "The columns of two spans' character offsets: start,end,start,end."
    )
    labels: Sequence[str] | None = define_field(
        None, "The label names in index order: `a,b,c`, or a file with one name on each line."
    )
    header: bool | None = define_field(
        None, "Whether the first row of a table has the column names. Default: inferred."
    )
    quoted: bool | None = define_field(
        None, "Whether quotes enclose cells, or are part of the text. Default: inferred."
    )
    encoding: str | None = define_field(
        None, "The encoding of a file with no byte order mark, such as cp1252. Default: UTF-8."
    )
    input_format: str | None = define_field(
        None, "The file format. Default: detected.", choices=[item.value for item in FileFormat]
    )
    sheet: str | None = define_field(None, "The worksheet of an .xlsx file, by name or position.")
    skip_invalid: bool = define_field(False, "Skip and report invalid rows instead of stopping.")
    ignore_columns: str | None = define_field(
        None, "Columns to leave unread, even if their names have a standard meaning."
    )
    first_label_index: int | None = define_field(
        None, "The index of the first label or choice in the file: 0 or 1.", minimum=0, maximum=1
    )
    sentence_column: str | None = define_field(
        None, "tag: the column that identifies each word's sentence, if each row has one word."
    )
    offset_unit: str | None = define_field(
        None,
        "What the offsets of spans and answers count. Default: characters.",
        choices=("characters", "utf16", "utf8", "words", "words_inclusive"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            codecs.decode(b"", self.encoding or "utf-8")
            "".encode(self.encoding or "utf-8")  # Rejects codecs such as base64.
        except (LookupError, TypeError):
            raise InputError(
                f"`encoding` must name a text encoding such as cp1252; received {self.encoding!r}."
            ) from None

    def list_set_fields(self) -> list[str]:
        """Returns the names of the fields that differ from their defaults."""
        return [f.name for f in dataclasses.fields(self) if getattr(self, f.name) != f.default]

    def get_column_selections(self) -> list[str]:
        """Returns the values of the column fields that are set."""
        values = (value for name, value in vars(self).items() if "_column" in name)
        return [value for value in values if value is not None]

    def get_default_format(self) -> FileFormat:
        """Returns the format of a file of model inputs whose name and content identify none."""
        is_table = self.get_column_selections() or (self.header, self.quoted) != (None, None)
        return FileFormat.CSV if is_table else FileFormat.TEXT

    def load_label_names(self) -> tuple[str, ...]:
        """Returns the names in `labels`, or in the file that it names; empty if it is not set."""
        names = tuple(self.labels or ())
        if len(names) == 1:
            if not paths.is_remote(names[0]) and not os.path.isfile(names[0]):
                raise InputError(
                    f"`labels` must list at least two names or name a file; received {names[0]!r}."
                )
            lines = streams.read_lines(names[0], self.encoding)
            names = tuple(text.strip() for _, text in lines if text.strip())
        if len(set(names)) < len(names):
            raise InputError(f"`labels` lists {max(names, key=names.count)!r} more than once.")
        return names


DEFAULT_CONFIG = DataConfig()
