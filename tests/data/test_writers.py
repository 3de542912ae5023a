import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from keras_bert import InputError
from keras_bert.inference.writers import RecordWriter

RECORDS = [{"id": "007", "embedding": [0.5, -1.0]}, {"id": "é", "embedding": [2.0, 0.25]}]


def write_records(path, records, **kwargs):
    RecordWriter(str(path)).write_records(iter(records), **kwargs)
    return path


def test_record_writer_writes_json_lines(tmp_path):
    lines = write_records(tmp_path / "a.jsonl", RECORDS).read_text().splitlines()
    assert list(map(json.loads, lines)) == RECORDS


def test_record_writer_writes_float32_parquet(tmp_path):
    table = pq.read_table(write_records(tmp_path / "a.parquet", RECORDS))
    assert (table.to_pylist(), table["embedding"].type.value_type) == (RECORDS, pa.float32())


def test_record_writer_types_list_that_starts_empty(tmp_path):
    records = [{"entities": []}] * 5000 + [{"entities": [{"text": "a", "start": 0}]}]
    records += records[:3000]
    assert pq.read_table(write_records(tmp_path / "a.parquet", records)).to_pylist() == records


def test_record_writer_keeps_integer_ids(tmp_path):
    path = write_records(tmp_path / "a.parquet", [{"id": 7}, {"id": None}], id_type=pa.int32())
    assert pq.read_table(path)["id"].to_pylist() == [7, None]


def test_record_writer_writes_npy(tmp_path):
    vectors = np.load(write_records(tmp_path / "a.npy", RECORDS * 600))
    assert (vectors.dtype, vectors.tolist()) == (np.float32, [[0.5, -1], [2, 0.25]] * 600)


@pytest.mark.parametrize(("name", "read"), [("a.npy", np.load), ("a.parquet", pq.read_table)])
def test_record_writer_writes_empty_file(name, read, tmp_path):
    assert len(read(write_records(tmp_path / name, []))) == 0


def test_record_writer_leaves_no_file_after_error(tmp_path):
    def generate_records():
        yield RECORDS[0]
        raise InputError("invalid row")

    with pytest.raises(InputError):
        write_records(tmp_path / "a.jsonl", generate_records())
    assert list(tmp_path.iterdir()) == []


def test_record_writer_refuses_foreign_file(write_file):
    with pytest.raises(InputError, match="`overwrite=True`"):
        RecordWriter(write_file("a.jsonl", "mine"))


def test_record_writer_refuses_input_file(write_file):
    path = write_file("a.jsonl", "mine")
    with pytest.raises(InputError, match="also an input"):
        RecordWriter(path, overwrite=True, input_paths=[path])


def test_record_writer_refuses_unknown_suffix(tmp_path):
    with pytest.raises(InputError, match=r"\.jsonl, \.parquet, \.npy"):
        RecordWriter(str(tmp_path / "a.csv"))
