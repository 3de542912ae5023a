import os
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from tensorflow.io import gfile

from keras_bert import InputError
from keras_bert.utils import files, locks


def write_output(path, text, **kwargs):
    with files.open_output_file(path, **kwargs) as file:
        file.write(text)


def update_directory(directory, contents, **kwargs):
    with files.update_directory(directory, "marker", **kwargs) as staging_directory:
        for name, text in contents.items():
            with files.write_file_atomically(f"{staging_directory}/{name}") as file:
                file.write(text)


def read_directory(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def lock_in_other_thread(directory):
    def lock_directory():
        with files.lock_directory(directory):
            return gfile.listdir(str(directory))

    with ThreadPoolExecutor() as executor:
        return executor.submit(lock_directory).result()


@pytest.fixture
def bucket(monkeypatch):
    """A directory on TensorFlow's in-memory file system, which has a scheme as a bucket does."""
    monkeypatch.setattr(locks, "LEASE_RENEWAL_SECONDS", 0.2)
    return f"ram://{uuid.uuid4().hex}"


def test_output_file_refuses_users_file(tmp_path):
    (tmp_path / "train.csv").write_text("data")
    with pytest.raises(InputError, match="overwrite"):
        write_output(tmp_path / "train.csv", "new", content_type="predictions")
    assert read_directory(tmp_path) == {"train.csv": "data"}


def test_output_file_replaces_users_file_with_overwrite(tmp_path):
    (tmp_path / "out").write_text("data")
    write_output(tmp_path / "out", "new", overwrite=True)
    assert read_directory(tmp_path) == {"out": "new"}


def test_output_file_replaces_own_output(tmp_path):
    for text in ("first", "second"):
        write_output(tmp_path / "out", text, content_type="predictions")
    assert read_directory(tmp_path) == {"out": "second"}


def test_output_file_refuses_own_output_after_edit(tmp_path):
    write_output(tmp_path / "out", "first", content_type="predictions")
    (tmp_path / "out").write_text("edited")
    with pytest.raises(InputError, match="already exists"):
        write_output(tmp_path / "out", "second", content_type="predictions")


def test_output_file_refuses_output_of_other_content_type(tmp_path):
    write_output(tmp_path / "out", "first", content_type="features")
    with pytest.raises(InputError, match="already exists"):
        write_output(tmp_path / "out", "second", content_type="predictions")


def test_output_file_refuses_linked_input_despite_overwrite(tmp_path):
    (tmp_path / "input").write_text("data")
    (tmp_path / "link").symlink_to("input")
    with pytest.raises(InputError, match="also an input"):
        write_output(tmp_path / "link", "new", overwrite=True, input_paths=[tmp_path / "input"])


def test_output_file_stays_unchanged_after_error(tmp_path):
    (tmp_path / "out").write_text("data")
    with pytest.raises(KeyError), files.open_output_file(tmp_path / "out", overwrite=True) as file:
        file.write("partial")
        raise KeyError
    assert read_directory(tmp_path) == {"out": "data"}


def test_writers_remove_files_of_killed_process(tmp_path):
    script = """
import os, signal
from keras_bert.utils import files
with files.open_output_file("out"), files.create_directory_atomically("corpus", "marker"):
    os.kill(os.getpid(), signal.SIGKILL)
"""
    environment = os.environ | {"PYTHONPATH": str(Path(files.__file__).parents[2])}
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    assert (process.returncode, len(list(tmp_path.rglob("*.partial-*")))) == (-signal.SIGKILL, 2)
    write_output(tmp_path / "out", "new")
    with files.create_directory_atomically(tmp_path / "corpus", "marker") as directory:
        Path(directory, "marker").touch()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["corpus", "marker", "out"]


def test_create_directory_refuses_nonempty_directory(tmp_path):
    (tmp_path / "notes").touch()
    with pytest.raises(InputError, match="already exists"):
        files.create_directory_atomically(tmp_path, "marker").__enter__()


def test_update_directory_refuses_users_file_before_any_change(tmp_path):
    (tmp_path / "vocab.txt").write_text("mine")
    with pytest.raises(InputError, match=r"vocab\.txt already exists"):
        update_directory(tmp_path, {"a": "1", "vocab.txt": "new", "marker": "2"})
    assert read_directory(tmp_path) == {"vocab.txt": "mine"}


def test_update_directory_accepts_identical_file(tmp_path):
    (tmp_path / "vocab.txt").write_text("same")
    update_directory(tmp_path, {"vocab.txt": "same", "marker": "2"})
    assert read_directory(tmp_path) == {"vocab.txt": "same", "marker": "2"}


def test_update_directory_removes_only_stale_files(tmp_path):
    update_directory(tmp_path, {"stale": "1", "notes": "2", "marker": "3"})
    update_directory(tmp_path, {"marker": "4"}, stale_names=["stale"], overwrite=True)
    assert read_directory(tmp_path) == {"notes": "2", "marker": "4"}


def test_move_directory_moves_marker_last_in_bucket(bucket, monkeypatch):
    update_directory(f"{bucket}/source", {"a": "1", "marker": "2", "variables/z": "3"})
    targets, rename = [], gfile.rename

    def record_rename(source, target, overwrite):
        targets.append(target.removeprefix(f"{bucket}/target/"))
        rename(source, target, overwrite)

    monkeypatch.setattr(gfile, "rename", record_rename)
    files.move_directory(f"{bucket}/source", f"{bucket}/target", "marker")
    assert targets == ["a", "variables/z", "marker"]


@pytest.mark.parametrize("is_remote", [False, True])
def test_lock_refuses_second_writer(is_remote, bucket, tmp_path):
    directory = bucket if is_remote else tmp_path
    with files.lock_directory(directory), pytest.raises(InputError, match="Another process"):
        lock_in_other_thread(directory)


def test_lock_takes_over_expired_lease(bucket):
    with files.write_file_atomically(f"{bucket}/{files.LOCK_FILE}") as file:
        file.write("killed process")
    assert lock_in_other_thread(bucket) == [files.LOCK_FILE]
    assert gfile.listdir(bucket) == []


def test_lock_keeps_temporary_files_of_own_thread(tmp_path):
    with files.lock_directory(tmp_path), files.temporary_directory(tmp_path / "a") as directory:
        update_directory(tmp_path, {"marker": "1"})
        assert Path(directory).is_dir()
