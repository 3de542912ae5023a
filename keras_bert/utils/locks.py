"""Exclusive locks between processes, on a local file system or in a bucket."""

import contextlib
import math
import os
import random
import threading
import time
import uuid
from collections.abc import Iterator

import filelock

from keras_bert.utils.errors import InputError
from keras_bert.utils.paths import gfile, is_remote, remove_path

# A bucket has no locks. The holder rewrites a lease object at this interval, and a lease that
# stays unchanged for `_LEASE_INTERVALS` of them belongs to a process that was killed.
LEASE_RENEWAL_SECONDS = 5.0
_LEASE_INTERVALS = 4

_thread_state = threading.local()


@contextlib.contextmanager
def acquire_lock(lock_path: str, output_path: str, blocking: bool = False) -> Iterator[bool]:
    """Holds a lock that is reentrant within a thread and does not outlive its process.

    Args:
        lock_path: The lock file, which exists only while the lock is held.
        output_path: The path that the lock protects, for the error message.
        blocking: Whether to wait for another holder.

    Yields:
        False if this thread already held the lock, and True otherwise.

    Raises:
        InputError: If another process or thread holds the lock and `blocking` is False.
    """
    held_paths = vars(_thread_state).setdefault("held_paths", set())
    if lock_path in held_paths:
        yield False
        return
    hold_lock = _hold_lease if is_remote(lock_path) else _hold_file_lock
    with hold_lock(lock_path, blocking) as is_acquired:
        if not is_acquired:
            raise InputError(
                f"Another process is writing to {output_path}: wait for it, or choose another path."
            )
        held_paths.add(lock_path)
        try:
            yield True
        finally:
            held_paths.remove(lock_path)


@contextlib.contextmanager
def _hold_file_lock(path: str, blocking: bool) -> Iterator[bool]:
    lock = filelock.FileLock(path, blocking=blocking)
    try:
        lock.acquire()
    except filelock.Timeout:
        yield False
        return
    try:
        yield True
    finally:
        remove_path(path)  # `filelock` retries if it has locked a file that was just unlinked.
        lock.release()


@contextlib.contextmanager
def _hold_lease(path: str, blocking: bool) -> Iterator[bool]:
    holder_id, stop_event = uuid.uuid4().hex, threading.Event()
    while not _acquire_lease(path, holder_id):
        if not blocking:
            yield False
            return

    def renew_lease() -> None:
        while not stop_event.wait(LEASE_RENEWAL_SECONDS):
            with contextlib.suppress(Exception):  # The next renewal is the retry.
                if _read_lease(path).startswith(holder_id):
                    _write_lease(path, holder_id)

    thread = threading.Thread(target=renew_lease, daemon=True)
    thread.start()
    try:
        yield True
    finally:
        stop_event.set()
        thread.join()
        if _read_lease(path).startswith(holder_id):  # Otherwise it has expired, and is another's.
            remove_path(path)


def _acquire_lease(path: str, holder_id: str) -> bool:
    """Takes the lease `path` if absent or expired. Of simultaneous writers, exactly one does."""
    poll_seconds = LEASE_RENEWAL_SECONDS / 5
    lease = initial_lease = _read_lease(path)
    for _ in range(math.ceil(_LEASE_INTERVALS * LEASE_RENEWAL_SECONDS / poll_seconds)):
        if not lease:
            break
        if lease != initial_lease:
            return False
        time.sleep(poll_seconds)
        lease = _read_lease(path)
    with _hold_claim(path, holder_id, poll_seconds):
        if _read_lease(path) not in ("", lease):
            return False
        _write_lease(path, holder_id)
    return True


@contextlib.contextmanager
def _hold_claim(path: str, holder_id: str, poll_seconds: float) -> Iterator[None]:
    """Excludes other writers while one of them tests and sets the lease at `path`.

    `gfile` has no conditional write, but a bucket lists every object whose write has returned.
    Each writer creates a claim and then lists the claims, so of any two, at least one sees the
    other. It proceeds only if it sees none, and gives way to a claim with a smaller name.
    """
    directory, name = os.path.split(path)
    claim_path = f"{path}-{holder_id}"
    first_seen_times: dict[str, float] = {}
    try:
        while True:
            if not gfile.exists(claim_path):
                _write_lease(claim_path, holder_id)
            names = (entry for entry in gfile.listdir(directory) if entry.startswith(f"{name}-"))
            other_paths = {os.path.join(directory, entry) for entry in names} - {claim_path}
            if not other_paths:
                break
            now = time.monotonic()
            first_seen_times = {claim: first_seen_times.get(claim, now) for claim in other_paths}
            for other_path, first_seen_time in first_seen_times.items():
                if now - first_seen_time > _LEASE_INTERVALS * LEASE_RENEWAL_SECONDS:
                    remove_path(other_path)  # Its process was killed.
            if min(other_paths) < claim_path:
                remove_path(claim_path)
            time.sleep(poll_seconds * random.uniform(0.5, 1))
        yield
    finally:
        remove_path(claim_path)


def _read_lease(path: str) -> str:
    from tensorflow import errors

    try:
        with gfile.GFile(path) as file:
            return file.read()
    except errors.NotFoundError:
        return ""


def _write_lease(path: str, holder_id: str) -> None:
    with gfile.GFile(path, "w") as file:
        file.write(f"{holder_id} {time.time()}")
