"""Paths that are local or in a bucket."""

import os
from typing import Any

import wrapt

StrPath = str | os.PathLike[str]

# `tf.io.gfile`, which imports TensorFlow at its first use.
gfile: Any = wrapt.lazy_import("tensorflow.io", "gfile")


def is_remote(path: StrPath) -> bool:
    """Returns whether `path` has a scheme such as `gs://`."""
    return "://" in os.fspath(path)


def resolve_path(path: StrPath) -> str:
    """Returns the one spelling of `path`: absolute, without links or a trailing slash."""
    return os.fspath(path).rstrip("/") if is_remote(path) else os.path.realpath(path)


def get_file_version(path: StrPath) -> tuple[int, int]:
    """Returns the size and the modification time in nanoseconds of the file `path`."""
    if is_remote(path):
        statistics = gfile.stat(os.fspath(path))
        return statistics.length, statistics.mtime_nsec
    result = os.stat(path)  # `gfile` rounds a local file's time to the second.
    return result.st_size, result.st_mtime_ns


def get_cache_directory() -> str:
    """Returns the directory of this library's caches, which may not exist yet."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(home, "keras_bert")


def list_files(directory: str) -> list[str]:
    """Returns the sorted paths of all files below `directory`, relative to it."""
    paths = []
    for name in sorted(name.rstrip("/") for name in gfile.listdir(directory)):
        path = os.path.join(directory, name)
        paths += [f"{name}/{child}" for child in list_files(path)] if gfile.isdir(path) else [name]
    return paths


def remove_path(path: str) -> None:
    """Removes the file or directory tree `path`, if it exists."""
    if gfile.isdir(path) and not os.path.islink(path):
        gfile.rmtree(path)
    elif gfile.exists(path):
        gfile.remove(path)
