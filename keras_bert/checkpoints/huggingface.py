"""Reads and writes Hugging Face model directories, on disk or in a bucket."""

import json
import os
import re
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy

from keras_bert.checkpoints import sentence_transformers, tokenizer_files
from keras_bert.checkpoints.checkpoint import Checkpoint
from keras_bert.utils import files
from keras_bert.utils.errors import InputError
from keras_bert.utils.paths import gfile

CONFIG_FILE, WEIGHTS_FILE = "config.json", "model.safetensors"
_INDEX_FILE, _ADAPTER_FILE = "model.safetensors.index.json", "adapter_config.json"
# Every top-level JSON file that affects a model's outputs, whether or not this library writes it.
JSON_FILES = (
    CONFIG_FILE,
    *tokenizer_files.JSON_FILES,
    *sentence_transformers.JSON_FILES,
    _INDEX_FILE,
    _ADAPTER_FILE,
)
# A directory with one of these is a model, although maybe one that `read_settings` refuses.
MARKER_FILES = (CONFIG_FILE, _ADAPTER_FILE, "modules.json")
EXIT_HEADS_DIRECTORY = "early_exit"  # A module that other libraries ignore.
_FLOAT_DTYPES = {
    "F64": np.float64,
    "F32": np.float32,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
}


def read_json(path: str) -> Any:
    """Returns the parsed content of `path`, or raises `InputError` if it is not JSON."""
    with gfile.GFile(path, "rb") as file:
        try:
            return json.loads(file.read())
        except ValueError as error:
            raise InputError(f"{path} is not valid JSON: {error}.") from None


def read_settings(
    directory: str, name: str, validate: Callable[[Checkpoint], object]
) -> Checkpoint:
    """Returns the JSON files and the vocabulary in `directory`, as a checkpoint without weights.

    Args:
        directory: A model directory.
        name: The model's name, for messages.
        validate: Called with the checkpoint before its vocabulary is read.
    """

    def read_existing_files(*paths: str) -> dict[str, Any]:
        return {
            path: read_json(os.path.join(directory, path))
            for path in paths
            if gfile.exists(os.path.join(directory, path))
        }

    json_files = read_existing_files(*JSON_FILES)
    if _ADAPTER_FILE in json_files:
        raise InputError(
            f"{name} has a PEFT adapter ({_ADAPTER_FILE}), which is not supported: merge it with "
            "merge_and_unload() and save the result."
        )
    sentence_transformers.check_modules(name, json_files)
    if not isinstance(json_files.get(CONFIG_FILE), dict):
        raise InputError(f"{name} has no {CONFIG_FILE} that holds a JSON object.")
    json_files |= read_existing_files(*(f"{p}/{CONFIG_FILE}" for p in _list_modules(json_files)))
    checkpoint = Checkpoint(name, json_files, [], {})
    validate(checkpoint)
    checkpoint.vocabulary = tokenizer_files.load_vocabulary(directory, name, json_files)
    return checkpoint


def read_weights(directory: str, checkpoint: Checkpoint) -> None:
    """Adds the weights in `directory` to the result of `read_settings`."""
    shards = [WEIGHTS_FILE]  # As in transformers, a single file takes precedence over an index.
    if _INDEX_FILE in checkpoint.json_files and not gfile.exists(f"{directory}/{WEIGHTS_FILE}"):
        shards = sorted(set(checkpoint.json_files[_INDEX_FILE]["weight_map"].values()))
    for shard in shards:
        if not gfile.exists(path := os.path.join(directory, shard)):
            raise InputError(
                f"{checkpoint.name} has no {shard}. Pickled weights such as pytorch_model.bin "
                "are never loaded: save the model again with transformers' save_pretrained."
            )
        checkpoint.weights |= _read_safetensors(path)
    for module in _list_modules(checkpoint.json_files):
        if gfile.exists(path := os.path.join(directory, module, WEIGHTS_FILE)):
            checkpoint.module_weights[module] = _read_safetensors(path)


def contains_model(directory: str) -> bool:
    """Returns whether `directory` has a model's configuration or weights."""
    return any(gfile.exists(os.path.join(directory, name)) for name in (CONFIG_FILE, WEIGHTS_FILE))


def list_model_files(directory: str) -> list[str]:
    """Returns the relative paths of the files in `directory` that a reader of models would use."""
    directory = directory.rstrip("/")
    names = [*JSON_FILES, *tokenizer_files.ALL_FILES, WEIGHTS_FILE]
    for entry in gfile.listdir(directory) if gfile.isdir(directory) else []:
        entry = entry.rstrip("/")
        if re.fullmatch(r"model-\d+-of-\d+\.safetensors", entry):
            names.append(entry)
        elif re.fullmatch(rf"\d+_[A-Z]\w*|{EXIT_HEADS_DIRECTORY}", entry):
            names += [f"{entry}/{CONFIG_FILE}", f"{entry}/{WEIGHTS_FILE}"]
    return sorted({name for name in names if gfile.exists(f"{directory}/{name}")})


def write(checkpoint: Checkpoint, directory: str, overwrite: bool = False) -> None:
    """Writes `checkpoint` into `directory`. Files there that no model uses stay as they are.

    Args:
        checkpoint: The model.
        directory: The output directory.
        overwrite: Whether to replace or remove the files of another model.
    """
    contents = tokenizer_files.create_vocabulary_files(checkpoint.json_files, checkpoint.vocabulary)
    for path, document in checkpoint.json_files.items():
        contents[path] = _serialize_json(document)
    for module, weights in {"": checkpoint.weights, **checkpoint.module_weights}.items():
        contents[os.path.join(module, WEIGHTS_FILE)] = _serialize_weights(weights)

    with files.lock_directory(directory):
        if contains_model(directory) and not overwrite:
            raise InputError(
                f"{directory} already holds a model: pass `overwrite=True` to replace it."
            )
        stale_names = list_model_files(directory)
        with files.update_directory(directory, CONFIG_FILE, stale_names, overwrite) as staging:
            _write_files(staging, contents)


def write_module(checkpoint: Checkpoint, directory: str, module: str) -> None:
    """Writes only the subdirectory `module` of `checkpoint`, into the model `directory`."""
    contents = {
        CONFIG_FILE: _serialize_json(checkpoint.json_files[f"{module}/{CONFIG_FILE}"]),
        WEIGHTS_FILE: _serialize_weights(checkpoint.module_weights[module]),
    }
    with files.update_directory(f"{directory}/{module}", CONFIG_FILE, overwrite=True) as staging:
        _write_files(staging, contents)


def _serialize_json(document: Any) -> bytes:
    return (json.dumps(document, indent=2) + "\n").encode()


def _serialize_weights(weights: dict[str, np.ndarray]) -> bytes:
    arrays = {key: np.ascontiguousarray(value) for key, value in weights.items()}
    return safetensors.numpy.save(arrays, metadata={"format": "pt"})


def _write_files(directory: str, contents: dict[str, bytes]) -> None:
    for path, content in contents.items():
        gfile.makedirs(os.path.dirname(os.path.join(directory, path)))
        with gfile.GFile(os.path.join(directory, path), "wb") as file:
            file.write(content)


def _list_modules(json_files: dict[str, Any]) -> list[str]:
    """Returns the relative paths of the modules that a model with `json_files` may have."""
    paths = [module["path"] for module in json_files.get("modules.json", []) if module["path"]]
    return [*paths, EXIT_HEADS_DIRECTORY]


def _read_safetensors(path: str) -> dict[str, np.ndarray]:
    with gfile.GFile(path, "rb") as file:
        try:
            tensors = safetensors.deserialize(file.read())
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is damaged: {error}.") from None
    return {
        key: np.frombuffer(tensor["data"], _FLOAT_DTYPES[tensor["dtype"]]).reshape(tensor["shape"])
        for key, tensor in tensors
        if tensor["dtype"] in _FLOAT_DTYPES
    }
