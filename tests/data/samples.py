"""Serializes one small table in every format, and reads files back."""

import csv
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from keras_bert.data import readers
from keras_bert.data.config import DataConfig
from keras_bert.tasks.answering.reader import QuestionReader
from keras_bert.tasks.classification.reader import LabeledTextReader
from keras_bert.tasks.embedding.reader import RelatedTextReader
from keras_bert.tasks.multiple_choice.reader import ChoiceReader
from keras_bert.tasks.span_classification.reader import SpanReader
from keras_bert.tasks.tagging.reader import TaggedSentenceReader

HEADER = ("text", "label")
ROWS = [('A fine, "long" film', "good"), ("Émile's\nsecond line", "bad"), ("so; so", "good")]
# A valid record for each reader.
RECORDS_BY_READER = {
    LabeledTextReader: {"text": "a", "label": "x"},
    ChoiceReader: {"text": "a", "choices": ["b", "c"], "label": 0},
    SpanReader: {"text": "[[a]] [[b]]", "label": "x"},
    TaggedSentenceReader: {"text": "a b", "spans": [{"start": 0, "end": 1, "label": "X"}]},
    RelatedTextReader: {"query": "a", "positive": "b"},
    QuestionReader: {
        "question": "a",
        "context": "a b",
        "answers": [{"text": "b", "answer_start": 2}],
    },
}
# For each field, a value that changes how these records are read, unless the field is ignored.
FIELD_PROBES = {
    "text_column": "absent",
    "text_pair_column": "absent",
    "label_column": "absent",
    "negative_column": "absent",
    "id_column": "absent",
    "choice_columns": "absent",
    "span_columns": "absent",
    "sentence_column": "absent",
    "ignore_columns": "0",
    "first_label_index": 1,
    "offset_unit": "words_inclusive",
    "header": False,
    "quoted": False,
    "encoding": "utf-16-le",
    "input_format": "xlsx",
    "sheet": "absent",
}


def format_csv(rows, header=HEADER, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows([header, *rows])
    return buffer.getvalue()


def format_jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def create_records(rows, header=HEADER):
    return [dict(zip(header, row, strict=True)) for row in rows]


def format_parquet(records):
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records), buffer, row_group_size=2)
    return buffer.getvalue()


def format_xlsx(number_formats=(), **rows_by_sheet):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for coordinate, number_format in number_formats:
            sheet[coordinate].number_format = number_format
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def format_records(name, records):
    if name.endswith(".jsonl"):
        return format_jsonl(records)
    if name.endswith(".parquet"):
        return format_parquet(records)
    rows = [
        [json.dumps(x) if isinstance(x, list) else x for x in record.values()] for record in records
    ]
    if name.endswith(".xlsx"):
        return format_xlsx(data=[list(records[0]), *rows])
    return format_csv(rows, list(records[0]), quoting=csv.QUOTE_ALL)


def read_labeled_rows(path, **fields):
    examples = LabeledTextReader(DataConfig(**fields)).read(path)
    return [(example.text, example.label) for example in examples]


def read_input_texts(path, **fields):
    return [example.text for example in readers.read_inputs(path, DataConfig(**fields))]
