"""The cache of exports that commands make for their own use."""

import contextlib
import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import keras_bert
from keras_bert import checkpoints
from keras_bert.export import loading
from keras_bert.runtimes import layout
from keras_bert.utils import locks, paths
from keras_bert.utils.errors import InputError

SIZE_LIMIT_VARIABLE = "KERAS_BERT_CACHE_MAX_GB"
_DEFAULT_SIZE_LIMIT_GB = 10
_KEY_LENGTH = 20

# Each descriptor holds a shared lock on an entry, which protects it until this process ends.
_descriptors_in_use: dict[str, int] = {}


def get_cache_directory(sources: Sequence[str | None], settings: Sequence[str]) -> str:
    """Returns an entry whose name changes with the model's files, `settings` and this library.

    Args:
        sources: The model's name or path, then any other files that it is made from.
        settings: The arguments of the export.
    """
    model, *other_paths = sources
    assert model
    code_paths = {
        path.resolve()
        for package in (Path(keras_bert.__file__).parent, Path(__file__).parent)
        for pattern in ("*.py", "*.json")
        for path in package.rglob(pattern)
    }
    versions = [(str(path), paths.get_file_version(path)) for path in sorted(code_paths)]
    for path in sorted({*checkpoints.list_files(model), *filter(None, other_paths)}):
        versions.append((paths.resolve_path(path), paths.get_file_version(path)))
        if not paths.is_remote(path):
            # New weights have the same size, and archives and image builds often fix the mtime.
            settings = [*settings, f"{path}: {os.stat(path).st_ctime_ns}"]
    key = hashlib.sha256(repr((sorted(settings), versions)).encode()).hexdigest()
    return os.path.join(paths.get_cache_directory(), key[:_KEY_LENGTH])


def ensure_export(directory: str, write_export: Callable[[], None]) -> None:
    """Makes the entry `directory` hold an export, and evicts others that exceed the size limit.

    The least recently used entries are evicted first, and never one that a running process uses.

    Args:
        directory: The result of `get_cache_directory`.
        write_export: Writes the export, if it is missing. Concurrent processes wait for it.
    """
    size_limit = _get_size_limit()
    _mark_in_use(directory)
    with locks.acquire_lock(f"{directory}.lock", directory, blocking=True):
        if not loading.is_export(directory):
            write_export()
    os.utime(directory)
    _evict_entries(Path(directory).parent, size_limit)


def _get_size_limit() -> float:
    text = os.environ.get(SIZE_LIMIT_VARIABLE) or _DEFAULT_SIZE_LIMIT_GB
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise InputError(f"{SIZE_LIMIT_VARIABLE} must be a number of gigabytes; received {text!r}.")


def _mark_in_use(directory: str) -> None:
    while not (directory in _descriptors_in_use and os.path.isdir(directory)):
        if directory in _descriptors_in_use:  # It was evicted before the lock was granted.
            os.close(_descriptors_in_use.pop(directory))
        os.makedirs(directory, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            _descriptors_in_use[directory] = os.open(directory, os.O_RDONLY)
            fcntl.flock(_descriptors_in_use[directory], fcntl.LOCK_SH)


def _evict_entries(cache_directory: Path, size_limit: float) -> None:
    entries = []
    for entry in cache_directory.glob("[0-9a-f]" * _KEY_LENGTH):
        with contextlib.suppress(OSError):  # Another process may be changing it.
            size = sum(path.stat().st_size for path in entry.rglob("*") if path.is_file())
            entries.append((entry.stat().st_mtime_ns, size, entry))
    total_size = sum(size for _, size, _ in entries)
    for _, size, entry in sorted(entries):
        if total_size > size_limit and _remove_unused_entry(entry):
            total_size -= size


def _remove_unused_entry(entry: Path) -> bool:
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        descriptor = os.open(entry, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for graph_file in entry.glob(f"*/{layout.GRAPH_FILE}"):  # Partly removed, it is no export.
            graph_file.unlink()
        shutil.rmtree(entry)
        return True
    return False
