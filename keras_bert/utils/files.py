"""Writes outputs so that they appear complete or not at all, on disk or in a bucket.

Each writer locks its output, removes the temporary files of a killed process, refuses to replace
a user's file, and publishes by renaming. A directory is complete once its marker file exists.
"""

import contextlib
import hashlib
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from keras_bert.utils import locks, paths
from keras_bert.utils.errors import InputError
from keras_bert.utils.paths import StrPath, gfile

LOCK_FILE = ".keras_bert.lock"
_COMPARISON_CHUNK_BYTES = 1 << 24


@contextlib.contextmanager
def lock_directory(directory: StrPath) -> Iterator[None]:
    """Creates `directory`, locks it against other writers, and removes stale temporary files.

    The lock is reentrant. It is the file `LOCK_FILE`, and another writer gets an `InputError`. If
    the directory is new and is left empty, it is removed again.
    """
    path = paths.resolve_path(directory)
    is_new = not gfile.exists(path)
    if not is_new and not gfile.isdir(path):
        raise InputError(f"{os.fspath(directory)} is a file; expected a directory.")
    gfile.makedirs(path)
    lock_path = os.path.join(path, LOCK_FILE)
    try:
        with locks.acquire_lock(lock_path, os.fspath(directory)) as is_outermost:
            if is_outermost:
                _remove_temporary_paths(path)
            yield
    finally:
        if is_new and not paths.is_remote(path):
            with contextlib.suppress(OSError):
                os.rmdir(path)


@contextlib.contextmanager
def temporary_directory(path: StrPath) -> Iterator[str]:
    """Yields a hidden sibling directory of `path`, and then removes it unless it was moved."""
    with _reserve_temporary_path(os.fspath(path)) as directory:
        gfile.makedirs(directory)
        yield directory


def move_directory(source: str, target: str, marker: str) -> None:
    """Moves `source` to `target`, which must be absent or empty.

    A bucket has no atomic directory rename, so there the files move singly, `marker` last.
    """
    if paths.is_remote(target):
        _move_files(source, target, marker)
    else:
        os.rename(source, target)


@contextlib.contextmanager
def create_directory_atomically(path: StrPath, marker: str = "manifest.json") -> Iterator[str]:
    """Yields a temporary directory whose files become the new directory `path` on success.

    Args:
        path: The output directory, which must be absent or empty.
        marker: The file whose presence shows that the directory is complete.
    """
    with update_directory(path, marker) as staging_directory:
        names = {name.rstrip("/") for name in gfile.listdir(os.fspath(path))}
        names.discard(os.path.basename(staging_directory))
        if any(not name.startswith(LOCK_FILE) for name in names):
            raise InputError(f"{os.fspath(path)} already exists: remove it or choose another path.")
        yield staging_directory


@contextlib.contextmanager
def update_directory(
    directory: StrPath, marker: str, stale_names: Iterable[str] = (), overwrite: bool = False
) -> Iterator[str]:
    """Yields a temporary directory whose files move into `directory` on success.

    Unrelated files in `directory` stay as they are.

    Args:
        directory: The output directory.
        marker: The file whose presence shows that the directory is complete. An existing one is
            removed first, and the new one moves last.
        stale_names: Relative paths that a reader would use. Those that were not written again
            must not remain.
        overwrite: Whether to replace files with other content, and to remove `stale_names`.

    Raises:
        InputError: If a file would be lost and `overwrite` is False. Nothing has changed then.
    """
    directory = os.fspath(directory)
    with lock_directory(directory), temporary_directory(f"{directory}/output") as staging_directory:
        yield staging_directory
        new_names = paths.list_files(staging_directory)
        obsolete_names = [name for name in stale_names if name not in new_names]
        if not overwrite:
            changed_names = [
                name
                for name in new_names
                if not have_equal_content(f"{staging_directory}/{name}", f"{directory}/{name}")
            ]
            for name in changed_names + obsolete_names:
                if gfile.exists(path := os.path.join(directory, name)):
                    raise _make_overwrite_error(path)
        for name in (marker, *obsolete_names):
            paths.remove_path(os.path.join(directory, name))
        _move_files(staging_directory, directory, marker)


def check_output_file(
    path: StrPath,
    content_type: str | None = None,
    overwrite: bool = False,
    input_paths: Iterable[StrPath | None] = (),
) -> None:
    """Raises the `InputError` that `create_output_file` would for `path`, to fail early."""
    path, target = os.fspath(path), paths.resolve_path(path)
    for input_path in filter(None, input_paths):
        if paths.resolve_path(input_path) == target:
            raise InputError(f"{path} is also an input: choose another output path.")
    if not gfile.exists(target):
        return
    if gfile.isdir(target) or not (paths.is_remote(target) or os.path.isfile(target)):
        raise InputError(f"{path} is not a regular file: choose another output path.")
    if not (overwrite or (content_type and _is_recorded_output(target, content_type))):
        raise _make_overwrite_error(path)


@contextlib.contextmanager
def create_output_file(
    path: StrPath,
    content_type: str | None = None,
    overwrite: bool = False,
    input_paths: Iterable[StrPath | None] = (),
) -> Iterator[str]:
    """Yields a temporary path to write, which becomes the user's output file `path` on success.

    Args:
        path: The output file.
        content_type: A name for the content, such as `predictions`. An unmodified file that an
            earlier call wrote with the same `content_type` is replaced without `overwrite`.
        overwrite: Whether to replace any other existing file.
        input_paths: Files that the job reads. These are never replaced.
    """
    check_output_file(path, content_type, overwrite, input_paths)
    target = paths.resolve_path(path)
    parent, name = os.path.split(target)
    gfile.makedirs(parent)
    with locks.acquire_lock(os.path.join(parent, f".{name}{LOCK_FILE}"), os.fspath(path)):
        _remove_temporary_paths(parent, name)
        with _reserve_temporary_path(target) as temporary_path:
            yield temporary_path
            gfile.rename(temporary_path, target, overwrite=True)
        if content_type:
            _record_output(target, content_type)


@contextlib.contextmanager
def open_output_file(path: StrPath, mode: str = "w", **kwargs: Any) -> Iterator[Any]:
    """Yields a `GFile` for `path`, open in `mode`. `kwargs` go to `create_output_file`."""
    with create_output_file(path, **kwargs) as temporary_path, _open(temporary_path, mode) as file:
        yield file


@contextlib.contextmanager
def write_file_atomically(path: StrPath, mode: str = "w") -> Iterator[Any]:
    """Yields an open `GFile` that replaces `path` on success.

    This is for the library's own files, such as manifests, inside a locked directory.
    """
    with _reserve_temporary_path(os.fspath(path)) as temporary_path:
        with _open(temporary_path, mode) as file:
            yield file
        gfile.rename(temporary_path, os.fspath(path), overwrite=True)


@contextlib.contextmanager
def _open(path: str, mode: str) -> Iterator[Any]:
    with gfile.GFile(path, mode) as file:
        file.write("")  # A `GFile` is created at its first write.
        yield file


@contextlib.contextmanager
def _reserve_temporary_path(path: str) -> Iterator[str]:
    parent, name = os.path.split(path.rstrip("/"))
    gfile.makedirs(parent or ".")
    temporary_path = os.path.join(parent, f".{name}.partial-{uuid.uuid4().hex[:8]}")
    try:
        yield temporary_path
    finally:
        paths.remove_path(temporary_path)


def _remove_temporary_paths(directory: str, file_name: str | None = None) -> None:
    """Removes what killed writers left of the locked `file_name`, or in the locked directory."""
    names = gfile.listdir(directory)
    for name in names:
        if match := re.fullmatch(r"\.(.+)\.partial-[0-9a-f]{8}/?", name):
            has_separate_lock = f".{match[1]}{LOCK_FILE}" in names
            if match[1] == file_name or not (file_name or has_separate_lock):
                paths.remove_path(os.path.join(directory, name))


def _move_files(source: str, target: str, marker: str) -> None:
    for name in sorted(paths.list_files(source), key=lambda name: name == marker):
        target_path = os.path.join(target, name)
        gfile.makedirs(os.path.dirname(target_path))
        gfile.rename(os.path.join(source, name), target_path, overwrite=True)
    paths.remove_path(source)


def have_equal_content(path: str, other_path: str) -> bool:
    """Returns whether `other_path` exists and has the same bytes as `path`."""
    if not gfile.exists(other_path) or gfile.stat(path).length != gfile.stat(other_path).length:
        return False
    with gfile.GFile(path, "rb") as file, gfile.GFile(other_path, "rb") as other_file:
        while chunk := file.read(_COMPARISON_CHUNK_BYTES):
            if chunk != other_file.read(_COMPARISON_CHUNK_BYTES):
                return False
    return True


def _make_overwrite_error(path: str) -> InputError:
    return InputError(f"{path} already exists: choose another path, or pass `overwrite=True`.")


def _get_output_record(path: str, content_type: str) -> tuple[Path, str]:
    """Returns the cache file that records who wrote `path`, and its content for this version."""
    name = hashlib.sha256(os.fsencode(path)).hexdigest()[:32]
    record_path = Path(paths.get_cache_directory(), "output_records", name)
    return record_path, repr((content_type, paths.get_file_version(path)))


def _record_output(path: str, content_type: str) -> None:
    record_path, record = _get_output_record(path, content_type)
    with contextlib.suppress(OSError):  # Without a record, the next run needs `overwrite`.
        record_path.parent.mkdir(parents=True, exist_ok=True)
        record_path.write_text(record)


def _is_recorded_output(path: str, content_type: str) -> bool:
    record_path, record = _get_output_record(path, content_type)
    return record_path.exists() and record_path.read_text() == record
