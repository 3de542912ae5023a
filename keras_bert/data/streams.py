"""Finds and reads files that are local or in a bucket, compressed or not.

TensorFlow is imported only for buckets: `predict --server` runs without it.
"""

from __future__ import annotations

import bz2
import codecs
import contextlib
import glob
import gzip
import io
import lzma
import os
import re
import sys
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import Any

from keras_bert.utils.errors import InputError
from keras_bert.utils.paths import StrPath, gfile, is_remote, resolve_path

Line = tuple[int, str]  # The line number from 1, and the text with its line break.

STANDARD_INPUT = "-"
MAX_LINE_LENGTH = 2**28  # SQuAD's training set is one line of 42 million characters.
SURROGATE = re.compile("[\ud800-\udfff]")
READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)

_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_ENCODINGS_BY_BOM = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Spark and Hive start the names of everything but data and partitions with an underscore.
_DATASET_MARKER = re.compile(r"_[^=]*(?<!\.parquet)")
# UTF-16 without a BOM can be valid UTF-8, in which every second byte is a control character.
_UTF16_HIGH_BYTES = re.compile(r"^\0[^\0]|[\0-\x06][^\0-\x06][\0-\x06]")


def format_location(path: str, line: int) -> str:
    """Returns `path` and `line` for an error message, such as "train.csv, line 3"."""
    has_rows = get_format_suffix(path) in (".parquet", ".xlsx") or os.path.isdir(path)
    unit = "row" if has_rows else "line"
    return f"{'standard input' if path == STANDARD_INPUT else path}, {unit} {line}"


def get_format_suffix(path: str) -> str:
    """Returns the lowercase suffix of `path` without compression: ".tsv" for "TRAIN.TSV.gz"."""
    name = PurePath(path.lower())
    return (name.with_suffix("") if name.suffix in _DECOMPRESSORS else name).suffix


@contextlib.contextmanager
def open_binary(path: str) -> Iterator[Any]:
    """Yields the decompressed bytes of `path` as a buffered stream. "-" is standard input."""
    with contextlib.ExitStack() as stack:
        file: Any
        if path == STANDARD_INPUT:
            file = sys.stdin.buffer
        elif is_remote(path):
            file = stack.enter_context(io.BufferedReader(_RemoteFile(path), 2**20))
        else:
            file = stack.enter_context(open(path, "rb"))
        if decompress := _DECOMPRESSORS.get(PurePath(path.lower()).suffix):
            file = stack.enter_context(decompress(file))
        yield file


def peek_bytes(path: str, file: Any) -> bytes:
    """Returns the first bytes of the stream `file` without consuming them."""
    try:
        return file.peek(8)[:8]
    except READ_ERRORS as error:
        raise InputError(f"{path} cannot be read: {error}") from error


def read_lines(path: str, encoding: str | None = None) -> Iterator[Line]:
    """Opens `path` and yields its lines as `decode_lines` does."""
    with open_binary(path) as file:
        yield from decode_lines(path, file, encoding)


def decode_lines(path: str, file: Any, encoding: str | None = None) -> Generator[Line, None, None]:
    """Yields the numbered lines of a binary stream, with each line break as a line feed.

    Args:
        path: The file name for error messages.
        file: A stream from `open_binary`. It is left open.
        encoding: The encoding if the file has no byte order mark. The default is UTF-8.
    """
    prefix = peek_bytes(path, file)
    encoding = _ENCODINGS_BY_BOM.get(prefix[:3]) or _ENCODINGS_BY_BOM.get(prefix[:2]) or encoding
    # Undecodable bytes become surrogates, so that the error can name their line.
    text_file = io.TextIOWrapper(file, encoding or "utf-8", errors="surrogateescape")
    line_number = 1
    try:
        while text := text_file.readline(MAX_LINE_LENGTH):
            if len(text) == MAX_LINE_LENGTH:
                location = format_location(path, line_number)
                raise InputError(f"{location}: longer than {MAX_LINE_LENGTH:,} characters.")
            is_undecodable = not text.isascii() and SURROGATE.search(text)
            if is_undecodable or (line_number <= 2 and _UTF16_HIGH_BYTES.search(text[:1000])):
                raise UnicodeError
            # Concatenated files have a byte order mark at the start of each file.
            yield line_number, text.removeprefix("\ufeff")
            line_number += 1
    except UnicodeError:
        raise InputError(
            f"{format_location(path, line_number)}: not {encoding or 'UTF-8'} text; "
            "pass the file's `encoding`, such as cp1252 or utf-16-le."
        ) from None
    except READ_ERRORS as error:
        raise InputError(f"{format_location(path, line_number)} cannot be read: {error}") from error
    finally:
        if not file.closed:
            text_file.detach()


def find_files(inputs: StrPath | Sequence[StrPath], exclude: Iterable[StrPath] = ()) -> list[str]:
    """Expands input patterns to file paths, in a deterministic order.

    Args:
        inputs: Files, directories, glob patterns, or comma-separated lists of them.
        exclude: Files and directories to skip, such as the job's own output directory.

    Returns:
        The distinct paths. Hidden files and Office lock files inside a directory are skipped,
        and so are the markers and temporary directories, such as `_SUCCESS`, of a Parquet dataset.
    """
    excluded_paths = set(map(resolve_path, exclude))

    def list_files(path: str) -> list[str]:
        if excluded_paths and resolve_path(path) in excluded_paths:
            return []
        if not _is_directory(path):
            return [path]
        names = gfile.listdir(path) if is_remote(path) else os.listdir(path)
        names = sorted(name for name in names if not name.startswith((".", "~$")))
        return list_all_files([os.path.join(path, name) for name in names])

    def list_all_files(paths: list[str]) -> list[str]:
        files_by_path = {path: list_files(path) for path in paths}
        markers = {path for path in paths if _DATASET_MARKER.fullmatch(PurePath(path).name)}
        data_files = [file for path in paths if path not in markers for file in files_by_path[path]]
        if not markers or not any(get_format_suffix(file) == ".parquet" for file in data_files):
            return [file for files in files_by_path.values() for file in files]
        for path in markers:
            if PurePath(path).name == "_delta_log":
                raise InputError(
                    f"{path} belongs to a Delta Lake table, whose files can hold deleted rows; "
                    "export the table as plain Parquet."
                )
        return data_files

    patterns = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    paths = [path for pattern in patterns for path in _match_pattern(os.fspath(pattern))]
    if not (files := list_all_files(paths)):
        raise InputError(f"there are no files in {', '.join(paths)}")
    return list(dict.fromkeys(files))


def find_dataset_files(path: str) -> list[str]:
    """Returns the files of `path` if it is a directory or a glob pattern, and otherwise []."""
    is_pattern = glob.has_magic(path) and not _exists(path)
    return find_files(path) if is_pattern or _is_directory(path) else []


def _match_pattern(pattern: str) -> list[str]:
    if _exists(pattern):
        return [pattern]
    if "," in pattern:
        return [path for item in pattern.split(",") if item for path in _match_pattern(item)]
    paths = []
    if is_remote(pattern):
        import tensorflow as tf

        with contextlib.suppress(tf.errors.NotFoundError):
            paths = gfile.glob(pattern)
    else:
        paths = glob.glob(os.path.expanduser(pattern))
    if not paths:
        raise InputError(f"no file matches {pattern}")
    return sorted(paths)


def _exists(path: str) -> bool:
    return gfile.exists(path) if is_remote(path) else os.path.exists(path)


def _is_directory(path: str) -> bool:
    return gfile.isdir(path) if is_remote(path) else os.path.isdir(path)


class _RemoteFile(io.RawIOBase):
    """Adapts a `tf.io.gfile.GFile` to the raw stream interface of `io`."""

    def __init__(self, path: str):
        import tensorflow as tf

        self._file = tf.io.gfile.GFile(path, "rb")
        self._error_type = tf.errors.OpError

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        try:
            self._file.seek(offset, whence)
            return self._file.tell()
        except self._error_type as error:
            raise OSError(error.message) from error

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._file.read(len(buffer))
        except self._error_type as error:
            raise OSError(error.message) from error
        buffer[: len(data)] = data
        return len(data)
