"""Reads and writes the tokenizer files of a model directory, without building a tokenizer."""

import os
from collections.abc import Sequence
from typing import Any

from keras_bert.checkpoints import tokenizer_definition, tokenizer_settings
from keras_bert.utils.errors import InputError
from keras_bert.utils.paths import gfile

VOCABULARY_FILE = "vocab.txt"
JSON_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
)
# Every file from which transformers may build a tokenizer. A stale one must not outlive its model.
ALL_FILES = (
    *JSON_FILES,
    VOCABULARY_FILE,
    "vocab.json",
    "merges.txt",
    "spiece.model",
    "sentencepiece.bpe.model",
)


def read_vocabulary(path: str | os.PathLike[str]) -> list[str]:
    """Returns the tokens of the `vocab.txt` at `path`, which has one token per line."""
    if not gfile.exists(path):
        raise InputError(f"There is no vocabulary file {path}.")
    with gfile.GFile(path, "rb") as file:
        lines = file.read().splitlines()
    try:
        return [line.decode("utf-8-sig" if n == 0 else "utf-8") for n, line in enumerate(lines)]
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8: {error}.") from None


def serialize_vocabulary(tokens: Sequence[str]) -> bytes:
    """Returns the content of the `vocab.txt` for `tokens`."""
    return "".join(f"{token}\n" for token in tokens).encode()


def load_vocabulary(directory: str, name: str, json_files: dict[str, Any]) -> list[str]:
    """Returns the subword model's tokens, ordered by id, and checks the tokenizer's settings.

    Args:
        directory: The model directory.
        name: The model's name, for error messages.
        json_files: The directory's parsed JSON files, by path.

    Raises:
        InputError: If there is no vocabulary, or a setting is not supported.
    """
    path, definition = os.path.join(directory, VOCABULARY_FILE), json_files.get("tokenizer.json")
    vocabulary = read_vocabulary(path) if gfile.exists(path) else None
    if definition is not None:
        # tokenizer.json takes precedence. An equivalent vocab.txt also has the repeated tokens.
        ids = {token: index for index, token in enumerate(vocabulary or ())}
        if not definition.get("model", {}).get("vocab"):
            raise InputError(f"{name}: tokenizer.json has no model.vocab.")
        if ids != definition["model"]["vocab"]:
            vocabulary = tokenizer_definition.get_vocabulary(definition)
    if vocabulary is None:
        raise InputError(
            f"{name} has neither vocab.txt nor tokenizer.json: save its tokenizer there with "
            "transformers' save_pretrained."
        )
    tokenizer_settings.read_settings(name, json_files, vocabulary)
    return vocabulary


def create_vocabulary_files(json_files: dict[str, Any], vocabulary: list[str]) -> dict[str, bytes]:
    """Returns the files, by path, that store `vocabulary` beside `json_files`."""
    definition = json_files.get("tokenizer.json")
    if definition is not None and tokenizer_definition.get_model_type(definition) != "WordPiece":
        return {}
    return {VOCABULARY_FILE: serialize_vocabulary(vocabulary)}
