"""Opens an export in this process."""

from __future__ import annotations

import os
from typing import Any

from keras_bert.export.runner import SavedModelRunner
from keras_bert.inference.embedding_options import SimilarityMixin
from keras_bert.inference.exit_threshold import EXIT_THRESHOLD, validate_exit_threshold
from keras_bert.inference.model_metadata import (
    Arrays,
    ModelMetadata,
    Record,
    Texts,
    encode_text_batch,
)
from keras_bert.inference.reranking import RerankMixin
from keras_bert.runtimes import layout
from keras_bert.runtimes.runtime_names import AUTO_RUNTIME
from keras_bert.utils.errors import InputError
from keras_bert.utils.paths import StrPath, gfile


class ExportedModel(RerankMixin, SimilarityMixin):
    """A loaded export, which returns the same records as the model that it was made from.

    Args:
        directory: A version directory.
        runtime, exit_threshold: As for `load`.

    Attributes:
        metadata: The export's `ModelMetadata`.
        runner: The `SavedModelRunner`, which runs any signature on arrays.
    """

    def __init__(
        self, directory: str, runtime: str = AUTO_RUNTIME, exit_threshold: float | None = None
    ) -> None:
        self.metadata = describe(directory)
        self.directory = directory
        overrides = {}
        if exit_threshold is not None:
            has_heads = EXIT_THRESHOLD in self.metadata.settings
            overrides[EXIT_THRESHOLD] = validate_exit_threshold(exit_threshold, has_heads)
            self.metadata.settings.update(overrides)
        self.runner = SavedModelRunner(directory, runtime=runtime, variable_overrides=overrides)

    def infer(self, texts: Texts, pairs: Any = None, **inputs: Any) -> list[Record]:
        """Returns a record for each text.

        Args:
            texts: The first input of the signature.
            pairs: Its second input, if it has one.
            **inputs: Its other inputs by name, each with one row for each text.
        """
        return self.metadata.infer(self.runner.run, texts, pairs, **inputs)

    def tokenize(self, texts: Texts) -> Arrays:
        """Returns the outputs of the `tokenize` signature for `texts`."""
        if "tokenize" not in self.runner.signatures:
            raise InputError(f"{self.directory} has no `tokenize` signature.")
        return self.runner.run("tokenize", {"text": encode_text_batch(texts, "texts")})


def load(
    path: StrPath, runtime: str = AUTO_RUNTIME, exit_threshold: float | None = None
) -> ExportedModel:
    """Loads an export.

    Args:
        path: A version directory, or a directory of versions, of which the newest is loaded.
        runtime: What runs the transformer layers: `litert`, `onnx`, `session`, `xla` or
            `tensorflow`. `auto` selects the fastest for this machine.
        exit_threshold: For a model with exit heads, a threshold instead of the stored one.

    Returns:
        An `ExportedModel`.
    """
    return ExportedModel(_get_version_directory(path), runtime, exit_threshold)


def describe(path: StrPath) -> ModelMetadata:
    """Returns the `ModelMetadata` of the export that `load(path)` opens, without loading it."""
    directory = _get_version_directory(path)
    if not gfile.exists(os.path.join(directory, layout.METADATA_FILE)):
        raise InputError(f"{path} is not a keras_bert export: it has no {layout.METADATA_FILE}.")
    return ModelMetadata.from_json(layout.read_file(directory, layout.METADATA_FILE))


def is_export(path: StrPath) -> bool:
    """Returns whether `path` is a version directory, or a directory that contains one."""
    return _find_version_directory(os.fspath(path)) is not None


def _get_version_directory(path: StrPath) -> str:
    directory = _find_version_directory(os.fspath(path))
    if directory is None:
        raise InputError(f"There is no export in {path}.")
    return directory


def _find_version_directory(path: str) -> str | None:
    versions = layout.list_versions(path)
    directories = (path, *(versions[number] for number in sorted(versions, reverse=True)))
    return next((d for d in directories if gfile.exists(os.path.join(d, layout.GRAPH_FILE))), None)
