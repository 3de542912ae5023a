"""The layout of an index directory, and its manifest.

    index.json       the format version, the settings, and the current generation
    generation-N/    documents.sqlite, and the BM25 and vector indexes built from it

Each update writes a complete new generation. Replacing `index.json` commits it.
"""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

from keras_bert.inference import embedding_options
from keras_bert.inference.capabilities import EMBED
from keras_bert.inference.prediction import Model
from keras_bert.search import vector_index
from keras_bert.utils import files
from keras_bert.utils.errors import InputError
from keras_bert.utils.format_versions import FORMAT_VERSIONS, check_format_version
from keras_bert.utils.paths import StrPath

MANIFEST_FILE, DATABASE_FILE, VECTOR_FILE = "index.json", "documents.sqlite", "vectors.faiss"
BM25_DIRECTORY, GENERATION_PREFIX = "bm25", "generation-"
# A model is identified by its vectors for these texts, whatever its name, path or format.
_PROBE_TEXTS = [
    "How do plants turn light into sugar?",
    "The 1969 landing, as seen on TV in Zürich.",
]
_NO_PROMPT = ""  # The `prompt_name` that turns a default prompt off.
_MIN_PROBE_COSINE = {"float32": 0.99999, "bfloat16": 0.999, "int8": 0.97}


@dataclasses.dataclass
class Manifest:
    """The content of `index.json`.

    Attributes:
        model: The name or absolute path that loads the embedder. It may be empty.
        precision: The embedder's precision.
        probes: The embedder's unit vectors for two fixed texts.
        query_prefix: The text before each query, or None for the model's query prompt.
        passage_prefix: The text before each passage, or None for the model's document prompt.
        language: The stemmer's language.
        similarity: The name of the similarity function.
        model_options: The flags that loaded the embedder, such as `revision` or `pooling`.
        prompts: The text that preceded the inputs of each role when the index was created. It is
            empty before format version 3.
        generation: The number of the current generation, or 0 before the first.
    """

    model: str
    precision: str
    probes: list[list[float]]
    query_prefix: str | None = None
    passage_prefix: str | None = None
    language: str = "en"
    similarity: str = "cosine"
    model_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    prompts: dict[str, str] = dataclasses.field(default_factory=dict)
    generation: int = 0

    @classmethod
    def read(cls, index_dir: StrPath) -> Manifest:
        path = Path(index_dir, MANIFEST_FILE)
        if not path.exists():
            raise InputError(f"There is no index in {index_dir}: `keras-bert index` creates one.")
        try:
            fields = json.loads(path.read_bytes())
            check_format_version("index", version := fields.pop("format_version"), str(index_dir))
            if version == 1:  # That release ignored a model's own `truncate_dim`.
                fields["model_options"] = {"truncate_dim": len(fields["probes"][0])}
            return cls(**fields)
        except InputError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError):
            raise InputError(f"{path} is damaged, or is not the manifest of an index.") from None

    def write(self, index_dir: StrPath) -> None:
        fields = dataclasses.asdict(self) | {"format_version": FORMAT_VERSIONS["index"]}
        with files.write_file_atomically(Path(index_dir, MANIFEST_FILE)) as file:
            file.write(json.dumps(fields) + "\n")

    def get_generation_directory(self, index_dir: StrPath) -> Path:
        return Path(index_dir, f"{GENERATION_PREFIX}{self.generation}")

    def check_model(self, model: Model) -> None:
        """Raises `InputError` unless `model` gives the vectors of the embedder in the manifest."""
        actual, expected = compute_probe_vectors(model), np.array(self.probes)
        precisions = (self.precision, model.metadata.precision)
        min_cosine = min(_MIN_PROBE_COSINE[precision] for precision in precisions)
        if actual.shape != expected.shape or (actual * expected).sum(axis=1).min() < min_cosine:
            raise InputError(
                f"The index was built with {self.model or 'another model'}, and this `model` gives "
                "different vectors. Use that model with the same `pooling` and `truncate_dim`, or "
                "create a new index."
            )
        for role, expected_prompt in self.prompts.items():
            if (prompt := self.get_prefix(model, role)) != expected_prompt:
                raise InputError(
                    f"The index was built with the {role} prompt {expected_prompt!r}, and this "
                    f"model has {prompt!r}. Restore its prompts and `prompt_name`, or create a "
                    "new index."
                )

    def check_model_options(self, model: Model, options: dict[str, Any]) -> None:
        """Raises `InputError` if one of the `options` that loaded `model` cannot affect a hit."""
        options = {k: v for k, v in options.items() if v != self.model_options.get(k)}
        prompt_names = [self._select_prompt(model, role)[1] for role in embedding_options.ROLES]
        if "prompt_name" in options and None not in prompt_names:
            raise InputError(
                "`prompt_name` does not apply, because queries and documents each have a prompt. "
                "`query_prefix` and `passage_prefix` replace those when an index is created."
            )
        if options.get("normalize") is False and self.similarity == "cosine":
            raise InputError("`normalize` cannot be False for an index of the similarity cosine.")

    def get_prefix(self, model: Model, role: str) -> str:
        """Returns the text that precedes each input of the `role` `query` or `document`."""
        prefix, prompt_name = self._select_prompt(model, role)
        return prefix + embedding_options.get_prompt(model.metadata.settings, prompt_name)

    def embed_texts(self, model: Model, texts: list[str], role: str) -> np.ndarray:
        """Returns `[texts, dimension]` vectors for the `role` `query` or `document`."""
        prefix, prompt_name = self._select_prompt(model, role)
        records = model.infer([prefix + text for text in texts], prompt_name=prompt_name)
        return vector_index.stack_embeddings(records, self.similarity)

    def _select_prompt(self, model: Model, role: str) -> tuple[str, str | None]:
        """Returns the index's prefix and the `prompt_name` for `role`. At most one has text."""
        prefix = self.query_prefix if role == "query" else self.passage_prefix
        if prefix is not None:
            return prefix, _NO_PROMPT
        return "", embedding_options.get_retrieval_prompt_name(model.metadata.settings, role)


def index_exists(index_dir: StrPath) -> bool:
    """Returns whether `index_dir` holds an index."""
    return Path(index_dir, MANIFEST_FILE).exists()


def compute_probe_vectors(model: Model) -> np.ndarray:
    """Returns the unit vectors that identify `model`."""
    model.metadata.check_capability(EMBED, "An index")
    records = model.infer(_PROBE_TEXTS, prompt_name=_NO_PROMPT)
    return vector_index.stack_embeddings(records, "cosine")
