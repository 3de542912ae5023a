"""Serializes one small table in every format, and reads files back."""

import csv
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from keras_bert.data import readers
from keras_bert.data.config import DataConfig

HEADER = ("text", "label")
ROWS = [('A fine, "long" film', "good"), ("Émile's\nsecond line", "bad"), ("so; so", "good")]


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


def read_labeled_rows(path, **fields):
    examples = readers.LabeledTextReader(DataConfig(**fields)).read(path)
    return [(example.text, example.label) for example in examples]


def read_input_texts(path, **fields):
    return [example.text for example in readers.read_inputs(path, DataConfig(**fields))]
