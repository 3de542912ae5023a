import contextlib
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from tensorflow.io import gfile

from keras_bert import InputError
from keras_bert.utils import locks


@pytest.fixture
def lock_path(monkeypatch):
    monkeypatch.setattr(locks, "LEASE_RENEWAL_SECONDS", 0.2)
    return f"ram://{uuid.uuid4().hex}/lock"


def write_text(path, text):
    locks.remove_path(path)  # The in-memory file system appends to an existing file.
    with gfile.GFile(path, "w") as file:
        file.write(text)


def test_lease_has_one_holder_if_writes_are_slow(lock_path, monkeypatch):
    """The first write of one writer takes longer than the whole acquisition of the other."""
    write_lease, delays = locks._write_lease, [0.3, 0.05]
    start, finish = threading.Barrier(2), threading.Barrier(2)

    def write_slowly(*arguments):
        with contextlib.suppress(IndexError):
            time.sleep(delays.pop())
        write_lease(*arguments)

    def try_lock(_):
        with contextlib.ExitStack() as stack:
            start.wait(30)
            try:
                return stack.enter_context(locks.acquire_lock(lock_path, "output"))
            except InputError:
                return False
            finally:
                finish.wait(30)

    monkeypatch.setattr(locks, "_write_lease", write_slowly)
    with ThreadPoolExecutor(2) as executor:
        assert sorted(executor.map(try_lock, range(2))) == [False, True]


def test_lease_ignores_claim_of_killed_process(lock_path):
    write_text(f"{lock_path}-0123", "killed process")
    with locks.acquire_lock(lock_path, "output"):
        assert gfile.listdir(lock_path.removesuffix("/lock")) == ["lock"]


def test_expired_holder_leaves_lease_of_successor(lock_path):
    with locks.acquire_lock(lock_path, "output"):
        write_text(lock_path, "successor")
    with gfile.GFile(lock_path) as file:
        assert file.read() == "successor"
