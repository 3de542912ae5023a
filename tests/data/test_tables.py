import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_bert import InputError
from keras_bert.data import readers
from keras_bert.data.config import DataConfig
from keras_bert.tasks.embedding.reader import RelatedTextReader
from tests.data.samples import (
    HEADER,
    ROWS,
    create_records,
    format_csv,
    format_jsonl,
    format_parquet,
    format_xlsx,
    read_input_texts,
    read_labeled_rows,
)

CSV = format_csv(ROWS)
RECORDS = create_records(ROWS)
TABLE_FILES = {
    "plain.csv": CSV,
    "BOM.CSV.gz": "\ufeff" + CSV,
    "semicolon.csv": format_csv(ROWS, delimiter=";"),
    "declared.csv": "sep=|\n" + format_csv(ROWS, delimiter="|"),
    "pandas.tsv": format_csv(ROWS, delimiter="\t", lineterminator="\n"),
    "title.csv": "My reviews\n\n" + CSV.replace("text,label", "Text, LABEL") + ",\n\n",
    "excel_unicode.txt": format_csv(ROWS, delimiter="\t").encode("utf-16"),
    "concatenated.csv": format_csv(ROWS[:1]) + "\ufeff" + format_csv(ROWS[1:], ("Text", "Label")),
    "table.txt": CSV,
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "concatenated.jsonl": format_jsonl(RECORDS[:1]) + "\ufeff" + format_jsonl(RECORDS[1:]),
    "lines.txt": format_jsonl(RECORDS),
    "array.json": json.dumps(RECORDS, indent=2),
    "indented.jsonl": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "table.parquet": format_parquet(RECORDS),
    "table.parquet.gz": format_parquet(RECORDS),
    "part-00000": format_parquet(RECORDS),
    "table.xlsx": format_xlsx(reviews=[HEADER, *ROWS]),
    "notes.xlsx": format_xlsx(notes=[["Read me"]], reviews=[["Title"], [], HEADER, *ROWS]),
}
HEADERLESS_CSV = (
    "Where is my parcel?,question\nThe lid was bent.,complaint\nThe cup was cracked.,complaint\n"
    "Thank you for calling.,praise\nIt came very fast.,praise\n"
)
MIXED_QUOTES_TSV = 'text\tlabel\n"Why is the sky blue?\n"\ta\nIs 5" long?\tb\n'


@pytest.mark.parametrize("name", TABLE_FILES)
def test_labeled_text_reader_reads_table_format(name, write_file):
    assert read_labeled_rows(write_file(name, TABLE_FILES[name])) == ROWS


@pytest.mark.parametrize("name", TABLE_FILES)
def test_read_inputs_reads_table_format(name, write_file):
    assert read_input_texts(write_file(name, TABLE_FILES[name])) == [text for text, _ in ROWS]


@settings(max_examples=60)
@given(
    st.lists(st.text('ab ,;"\n\té', min_size=1).map("x{}y".format), min_size=1, max_size=6),
    st.sampled_from(",;"),
)
def test_labeled_text_reader_inverts_csv_writer(tmp_path_factory, texts, delimiter):
    rows = [(text, "yes") for text in texts]
    path = tmp_path_factory.mktemp("csv") / "table.csv"
    path.write_text(format_csv(rows, delimiter=delimiter), newline="")
    assert read_labeled_rows(path) == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\na,b\nc,d,e\n", "line 3: 3 cells"),
        ("a.csv", "text,label\na,b\nÉ,d\n".encode("cp1252"), "line 3: not UTF-8.*`encoding`"),
        ("a.csv", "text,label\na,b\n".encode("utf-16-le"), "`encoding`"),
        ("a.csv", "text,label\nкот,b\n".encode("utf-16-be"), "`encoding`"),
        ("a.csv", "foo,bar\na,b\n", "`text_column`.*'foo', 'bar'"),
        ("a.csv", "text,label\na,b\nlabel,text\nc,d\n", "line 3: .* another column order"),
        ("a.csv", 'text,label\na,b\n"c,d\ne,f\n', "line 3: .*`quoted=False`"),
        ("a.csv", HEADERLESS_CSV, "line 1 .*`header=True`"),
        ("a.tsv", MIXED_QUOTES_TSV, "line 2: .*`quoted=True`"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": \n', "line 2: not valid JSON"),
        ("a.json", '[\n{"text": "a", "label": 1},\n{"text": "b"}]', "line 3: .*'label' is missing"),
        ("a.json", "[" * 100_000, "not valid JSON"),
        ("a.parquet", format_parquet(RECORDS)[:-20], "not a readable Parquet file"),
        ("a.xlsx", "text,label\n", "not a readable .xlsx"),
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "save it as plain .xlsx"),
        ("a.xlsx", format_xlsx(a=[HEADER, *ROWS], b=[HEADER, *ROWS]), "`sheet`.*'a', 'b'"),
        ("a.xlsx", format_xlsx(a=[HEADER, *ROWS, ["x", "#N/A"]]), "row 5: .*error #N/A"),
        ("a.csv", "\n\n", "is empty"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_labeled_text_reader_error_names_cause(name, content, message, write_file):
    with pytest.raises(InputError, match=message):
        read_labeled_rows(write_file(name, content))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_encoding_field_decodes_file(encoding, write_file):
    assert read_labeled_rows(write_file("a.csv", CSV.encode(encoding)), encoding=encoding) == ROWS


def test_byte_order_mark_overrides_encoding_field(write_file):
    path = write_file("a.csv", CSV.encode("utf-8-sig"))
    assert read_labeled_rows(path, encoding="cp1252") == ROWS


@pytest.mark.parametrize("encoding", ["utf-99", "base64"])
def test_data_config_rejects_unknown_encoding(encoding):
    with pytest.raises(InputError, match="`encoding`"):
        DataConfig(encoding=encoding)


def test_quoted_field_reads_mixed_quotes(write_file):
    rows = read_labeled_rows(write_file("a.tsv", MIXED_QUOTES_TSV), quoted=True)
    assert rows == [("Why is the sky blue?\n", "a"), ('Is 5" long?', "b")]


def test_tsv_keeps_literal_quotes(write_file):
    path = write_file("a.tsv", 'text\tlabel\n"So it goes\ta\nhe said."\tb\n')
    assert read_labeled_rows(path) == [('"So it goes', "a"), ('he said."', "b")]


def test_headerless_table_infers_columns(write_file):
    rows = read_labeled_rows(write_file("a.csv", HEADERLESS_CSV), header=False)
    assert (len(rows), rows[0]) == (5, ("Where is my parcel?", "question"))


def test_headerless_table_prefers_consistent_delimiter(write_file):
    path = write_file("a.csv", "Red, and very loud.;x\nOld, worn, and grey.;y\nA, b, c, d.;x\n")
    assert read_labeled_rows(path)[1] == ("Old, worn, and grey.", "y")


def test_headerless_table_of_single_words_requires_text_column(write_file):
    with pytest.raises(InputError, match="`text_column`"):
        read_input_texts(write_file("a.tsv", "one\t1\ntwo\t0\nthree\t1\n"))


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet", "a.xlsx"])
@pytest.mark.parametrize("selection", ["subject,body", "1,2", "Subject, 2"])
def test_text_column_joins_columns(name, selection, write_file):
    header, rows = ("id", "subject", "body", "label"), [("007", "Late", "No parcel", "a")]
    records = create_records(rows, header)
    content = {
        "a.csv": format_csv(rows, header),
        "a.jsonl": format_jsonl(records),
        "a.parquet": format_parquet(records),
        "a.xlsx": format_xlsx(tickets=[header, *rows]),
    }[name]
    [example] = readers.read_inputs(write_file(name, content), DataConfig(text_column=selection))
    assert (example.id, example.text) == ("007", "Late No parcel")


@pytest.mark.parametrize("selection", ["doc_id", "DOC ID", "0"])
def test_id_column_selects_by_name_or_position(selection, write_file):
    path = write_file("a.csv", "doc_id,text\n01,a\n")
    assert [d.id for d in readers.read_documents(path, DataConfig(id_column=selection))] == ["01"]


def test_xlsx_keeps_formatted_leading_zeros(write_file):
    content = format_xlsx([("A2", "00000")], tickets=[("id", "text"), (42, "a"), (43.0, "b")])
    assert [e.id for e in readers.read_inputs(write_file("a.xlsx", content))] == ["00042", "43"]


@pytest.mark.parametrize("sheet", ["second", "1"])
def test_sheet_field_selects_worksheet(sheet, write_file):
    path = write_file("a.xlsx", format_xlsx(first=[HEADER, ROWS[0]], second=[HEADER, *ROWS]))
    assert read_labeled_rows(path, sheet=sheet) == ROWS


@pytest.mark.parametrize("record_count", [150, 1500])
def test_json_key_in_last_record_is_read(record_count, write_file):
    records = [{"text": "a"}] * record_count + [{"text": "b", "title": "Late", "id": 7}]
    *_, document = readers.read_documents(write_file("a.jsonl", format_jsonl(records)))
    assert (document.id, document.title) == ("7", "Late")


def test_json_records_mix_texts_and_pairs(write_file):
    path = write_file("a.jsonl", format_jsonl([{"text": "a"}, {"text": "b", "text_pair": "c"}]))
    assert [example.pair for example in readers.read_inputs(path)] == [None, "c"]


def test_fasttext_labels_are_separated_from_text(write_file):
    path = write_file("a.txt", "__label__tea a hot cup\n__label__tea __label__ice a cold cup\n")
    assert read_labeled_rows(path) == [("a hot cup", "tea"), ("a cold cup", ("tea", "ice"))]


def test_related_text_reader_reads_separated_pairs(write_file):
    examples = RelatedTextReader().read(write_file("a.txt", "a, b ||| c\n\nd ||| e\n"))
    assert [(example.text, example.pair) for example in examples] == [("a, b", "c"), ("d", "e")]


def test_related_text_reader_rejects_row_of_totals(write_file):
    path = write_file("a.csv", "sentence1,sentence2,score\na,b,3\nc,d,4\nTotal,,7\n")
    with pytest.raises(InputError, match=r"line 4: .* empty"):
        RelatedTextReader().read(path)
