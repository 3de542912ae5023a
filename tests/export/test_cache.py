import os

import pytest

import keras_bert
from keras_bert.export import cache


def write_entry(entry, access_time=None):
    (entry / "1").mkdir(parents=True)
    (entry / "1/saved_model.pb").write_bytes(bytes(1000))
    if access_time:
        os.utime(entry, (access_time, access_time))


def use_entry(entry):
    cache.ensure_export(str(entry), lambda: write_entry(entry))


def test_ensure_export_evicts_the_least_recently_used_entries(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.SIZE_LIMIT_VARIABLE, "2.5e-6")
    for name, access_time in [("a" * 20, 3), ("b" * 20, 1), ("c" * 20, 2), ("other", 1)]:
        write_entry(tmp_path / name, access_time)
    use_entry(tmp_path / ("d" * 20))
    assert sorted(path.name[0] for path in tmp_path.iterdir()) == ["a", "d", "o"]


def test_ensure_export_keeps_entries_in_use(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.SIZE_LIMIT_VARIABLE, "0")
    use_entry(tmp_path / ("a" * 20))
    use_entry(tmp_path / ("b" * 20))
    assert len(list(tmp_path.glob("*/1/saved_model.pb"))) == 2


def test_ensure_export_reuses_an_entry(tmp_path):
    write_entry(tmp_path / ("a" * 20))
    cache.ensure_export(str(tmp_path / ("a" * 20)), lambda: pytest.fail("It was exported again."))


def test_ensure_export_refuses_an_invalid_size_limit(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.SIZE_LIMIT_VARIABLE, "ten")
    with pytest.raises(keras_bert.InputError, match=cache.SIZE_LIMIT_VARIABLE):
        use_entry(tmp_path / ("a" * 20))


def test_cache_directory_changes_with_weights_of_the_same_size_and_mtime(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    weights, directories = tmp_path / "model.safetensors", set()
    for content in (b"old", b"new"):
        weights.write_bytes(content)
        os.utime(weights, (0, 0))
        directories |= {cache.get_cache_directory([str(tmp_path)], []) for _ in range(2)}
    assert len(directories) == 2
