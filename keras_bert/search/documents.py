"""The documents of a corpus, and how each one is identified across runs of `index`."""

import collections
import dataclasses
import hashlib
import os
from collections.abc import Iterator, Sequence

from keras_bert.data import field_support, readers, streams
from keras_bert.data.config import DEFAULT_CONFIG, DataConfig, FileFormat
from keras_bert.data.examples import Example
from keras_bert.utils import paths


@dataclasses.dataclass(frozen=True, slots=True)
class Document(Example):
    """A document to index.

    Attributes:
        id: The identifier that hits report.
        text: The body.
        title: A title, which precedes each passage.
        source_path: Empty if the user chose `id`, which then replaces a stored document with that
            id. Otherwise `id` is a proposal, and this path and `row_key` identify the document.
        row_key: A digest of the content for a row of a table, and empty for a whole file.
    """

    id: str
    text: str
    title: str = ""
    source_path: str = ""
    row_key: str = ""


def join_title(title: str, text: str) -> str:
    """Joins `title` and `text` into what models read, as `text_column=title,text` does."""
    return " ".join(filter(None, (title, text)))


def read_documents(
    input_file: paths.StrPath,
    config: DataConfig | None = None,
    exclude: Sequence[paths.StrPath] = (),
) -> Iterator[Document]:
    """Yields each row of a table, and each other file as one document.

    A whole file is identified by its resolved path. A row without an id is identified by its file
    and its content, because another row may have the same line number in a later version.

    Args:
        input_file: A file, directory or glob pattern. A BEIR directory gives only its corpus.
        config: The columns and the encoding.
        exclude: Directories to skip, such as the index's own.
    """
    is_directory = paths.gfile.isdir(os.fspath(input_file))
    is_beir = is_directory and paths.gfile.isdir(os.path.join(input_file, "qrels"))
    file_paths = streams.find_files(input_file, exclude=exclude)
    if is_beir:
        file_paths = [path for path in file_paths if os.path.basename(path).startswith("corpus.")]
    config, logged_columns = config or DEFAULT_CONFIG, set[tuple[str, ...]]()
    if file_paths:
        field_support.check_fields_apply(config, file_paths, FileFormat.TEXT)
    for path in file_paths:
        name = os.path.relpath(path, input_file) if is_directory else os.path.normpath(path)
        resolved_path = paths.resolve_path(path)
        occurrences: collections.Counter[str] = collections.Counter()
        for item in readers.read_documents(path, config, logged_columns):
            if item.id is not None:
                document_id, source = item.id, ("", "")
            elif item.is_row:
                digest = hashlib.sha256(ascii((item.title, item.text)).encode()).hexdigest()[:32]
                occurrences[digest] += 1
                document_id = f"{name}:{item.line}"
                source = resolved_path, f"{digest}-{occurrences[digest]}"
            else:
                document_id, source = name, (resolved_path, "")
            yield Document(document_id, item.text, item.title, *source, path=path, line=item.line)
