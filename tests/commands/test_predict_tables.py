import datetime
import decimal
import json
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from keras_bert import InputError
from keras_bert.inference.model_metadata import ModelMetadata
from keras_bert.workflows import model_loading
from tests.data.samples import format_jsonl

UUID = uuid.UUID(int=200)


class EchoModel:
    """Returns each row's inputs as its record, after the checks of a real model."""

    def __init__(self, names=("text",), input_schema=None):
        signatures = {"serving_default": list(names)}
        self.metadata = ModelMetadata(
            "custom", signatures, {}, [], 8, {}, "float32", None, input_schema or {}
        )

    def infer(self, texts, pairs=None, **inputs):
        _, arrays = self.metadata.build_inputs(texts, pairs, **inputs)
        columns = [
            [x.decode() if isinstance(x, bytes) else x for x in a.tolist()] for a in arrays.values()
        ]
        return [dict(zip(arrays, row, strict=True)) for row in zip(*columns, strict=True)]


@pytest.fixture
def predict(run, monkeypatch):
    def run_predict(path, model=None, **flags):
        monkeypatch.setattr(model_loading, "open_model", lambda _: model or EchoModel())
        return run("predict", input_file=path, **flags)

    return run_predict


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (pa.array([b"\xc8\xc8", b"ab", None]), ["yMg=", "YWI=", None]),
        (
            pa.array([1, 10**9], pa.timestamp("ns")),
            ["1970-01-01 00:00:00.000000001", "1970-01-01 00:00:01"],
        ),
        (pa.array([1], pa.timestamp("ns", "UTC")), ["1970-01-01 00:00:00.000000001Z"]),
        (pa.array([1], pa.time64("ns")), ["00:00:00.000000001"]),
        (pa.array([datetime.date(2020, 1, 2)]), ["2020-01-02"]),
        (pa.array([decimal.Decimal("1.50")]), ["1.50"]),
        (pa.array([UUID.bytes], pa.uuid()), [str(UUID)]),
        (pa.array([0, 2**64 - 1, None], pa.uint64()), [0, 2**64 - 1, None]),
        (pa.array([16777217.0]), [16777217.0]),
        (pa.array([{"shard": 1, "key": "a"}]), [{"shard": 1, "key": "a"}]),
        (pa.array(["", None, "007"]), ["", None, "007"]),
        (pa.array(["a", "b"]).dictionary_encode(), ["a", "b"]),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_predict_keeps_type_of_parquet_ids(ids, expected, predict, tmp_path):
    pq.write_table(pa.table({"id": ids, "text": ["a"] * len(ids)}), path := tmp_path / "in.parquet")
    assert [record["id"] for record in predict(path)] == expected
    predict(path, output_file=tmp_path / "out.jsonl")
    lines = (tmp_path / "out.jsonl").read_text().splitlines()
    assert [json.loads(line)["id"] for line in lines] == expected
    predict(path, output_file=tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["id"].equals(pq.read_table(path)["id"])


@pytest.mark.parametrize(
    ("ids", "parquet_ids"),
    [
        ([0, None, 7], [0, None, 7]),
        ([*range(3000), "a"], [*map(str, range(3000)), "a"]),
        ([1, 2**64], ["1", str(2**64)]),
        ([{"$oid": "5f"}], ['{"$oid": "5f"}']),
    ],
)
def test_predict_keeps_type_of_json_ids(ids, parquet_ids, predict, tmp_path):
    records = [{"text": "a"} | ({} if value is None else {"id": value}) for value in ids]
    (path := tmp_path / "in.jsonl").write_text(format_jsonl(records))
    assert [record["id"] for record in predict(path)] == ids
    predict(path, output_file=tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["id"].to_pylist() == parquet_ids


def test_predict_reads_dataset_and_keeps_output_out_of_it(predict, tmp_path):
    pq.write_to_dataset(pa.table({"day": ["2", "1"], "text": ["b", "a"]}), tmp_path, ["day"])
    assert predict(tmp_path, id_column="day") == [
        {"id": "1", "text": "a"},
        {"id": "2", "text": "b"},
    ]
    with pytest.raises(InputError, match="inside --input_file"):
        predict(tmp_path, output_file=tmp_path / "out.parquet")
    with pytest.raises(InputError, match="also an input"):
        predict(tmp_path / "*/*", output_file=next(tmp_path.glob("*/*")), overwrite=True)


CUSTOM_MODEL = EchoModel(
    ["review", "shop_name", "price", "sizes", "is_new"],
    {
        "price": {"dtype": "float32", "shape": []},
        "sizes": {"dtype": "int32", "shape": [2]},
        "is_new": {"dtype": "bool", "shape": []},
    },
)
CUSTOM_RECORD = {"review": "a", "shop_name": "007", "price": 1.5, "sizes": [1, 2], "is_new": False}
CUSTOM_HEADER = "id,Price,review,Shop name,sizes,is_new\n"


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("a.jsonl", format_jsonl([CUSTOM_RECORD | {"id": "1"}]), {}),
        ("a.csv", f'{CUSTOM_HEADER}1,1.5,a,007,"[1, 2]",False\n', {}),
        ("a.csv", "id,price,x,shop_name,sizes,is_new\n1,1.5,a,007,[1 2],0\n", {"text_column": "x"}),
    ],
)
def test_predict_reads_inputs_of_custom_model(name, content, flags, predict, tmp_path):
    (tmp_path / name).write_text(content)
    assert predict(tmp_path / name, CUSTOM_MODEL, **flags) == [{"id": "1"} | CUSTOM_RECORD]


def test_predict_matches_text_inputs_of_custom_model_by_name(predict, tmp_path):
    (path := tmp_path / "a.csv").write_text("question,answer\nq,a\n")
    assert predict(path, EchoModel(["answer", "question"])) == [{"answer": "a", "question": "q"}]
    assert predict(path, EchoModel(["x", "y"])) == [{"x": "q", "y": "a"}]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", f"{CUSTOM_HEADER}1,,a,b,[1 2],0\n", "line 2: column 'Price' .*float32"),
        ("a.csv", f"{CUSTOM_HEADER}1,1,a,b,[1 2.5],0\n", "line 2: column 'sizes' .*int32"),
        ("a.csv", f"{CUSTOM_HEADER}1,1,a,b,[1 2 3],0\n", r"line 2: column 'sizes' .*\[2\]"),
        ("a.csv", "review,shop_name\na,b\n", "no column for the model's input 'price'"),
        ("a.txt", "one text\n", "needs a table with the columns review, shop_name, price"),
    ],
)
def test_predict_names_invalid_input_of_custom_model(name, content, message, predict, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        predict(tmp_path / name, CUSTOM_MODEL)
