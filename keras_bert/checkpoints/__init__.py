"""Reads and writes model files. Every source becomes a `Checkpoint` of arrays and JSON."""

import json
import logging
import os
from collections.abc import Callable

import keras

from keras_bert.checkpoints import hub, huggingface, tensorflow_v1
from keras_bert.checkpoints.checkpoint import Checkpoint
from keras_bert.utils.errors import InputError
from keras_bert.utils.paths import gfile

__all__ = ["Checkpoint", "list_files", "read", "read_keras_file", "resolve_commit"]


def read(
    name: str | os.PathLike[str],
    weights: bool = True,
    config_file: str | None = None,
    vocab_file: str | None = None,
    revision: str | None = None,
    validate: Callable[[Checkpoint], object] = lambda checkpoint: None,
) -> Checkpoint:
    """Reads a model's files. `models.conversion.read_checkpoint` also checks its settings.

    Args:
        name: A Hugging Face name, a model directory, a Google checkpoint or a `.keras` file.
        weights: Whether to read the weights.
        config_file: The `bert_config.json` of a Google checkpoint that has none beside it.
        vocab_file: The `vocab.txt` of such a checkpoint. Other sources don't use it.
        revision: The commit, branch or tag of a Hugging Face name.
        validate: Called with the checkpoint before its weights are downloaded.
    """
    name = _resolve_training_run(os.fspath(name))
    prefix, is_hub_name = _find_google_prefix(name), _is_hub_name(name)
    if revision and not is_hub_name:
        raise InputError(f"`revision` applies only to a Hugging Face name, not to the path {name}.")
    if config_file and not prefix:
        raise InputError(f"{name} has its own configuration: omit `bert_config_file`.")
    if prefix or name.endswith(".keras"):
        checkpoint = (
            tensorflow_v1.read(prefix, weights, config_file, vocab_file)
            if prefix
            else read_keras_file(name).to_checkpoint()
        )
        validate(checkpoint)
        return checkpoint

    directory = hub.download(name, revision, weights=False) if is_hub_name else name
    checkpoint = huggingface.read_settings(directory, name, validate)
    if is_hub_name:
        checkpoint.revision = hub.get_commit(directory)
    if weights:
        if is_hub_name:
            directory = hub.download(name, checkpoint.revision)
        huggingface.read_weights(directory, checkpoint)
    return checkpoint


def list_files(name: str) -> list[str]:
    """Returns the paths that `read` may open for `name`: none for a Hugging Face name."""
    name = _resolve_training_run(name)
    if name.endswith(".keras"):
        return [name]
    if _is_hub_name(name):
        return []
    prefix = _find_google_prefix(name)
    directory = (os.path.dirname(prefix) or ".") if prefix else name
    # modules.json may give a module any subdirectory.
    patterns = ("*", f"*/{huggingface.CONFIG_FILE}", f"*/{huggingface.WEIGHTS_FILE}")
    paths = gfile.glob([os.path.join(directory, pattern) for pattern in patterns])
    return [path for path in paths if not gfile.isdir(path)]


def resolve_commit(name: str, revision: str | None = None) -> str | None:
    """Returns the commit that `read` would use, or None unless `name` is a Hugging Face name."""
    if not _is_hub_name(_resolve_training_run(name)):
        return None
    return hub.get_commit(hub.download(name, revision, weights=False))


def read_keras_file(path: str) -> keras.Model:
    """Returns the task in the `.keras` file `path`."""
    if not gfile.exists(path):
        raise InputError(f"There is no file {path}.")
    try:
        model = keras.saving.load_model(path, compile=False)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"Can't read {path}: {str(error).splitlines()[0]}") from error
    if not hasattr(model, "to_checkpoint"):
        raise InputError(f"{path} holds a {type(model).__name__}, not a keras_bert task.")
    return model


def _resolve_training_run(name: str) -> str:
    """Returns the model of the last checkpoint if `name` is an unfinished run, or else `name`."""
    state_path = os.path.join(name, "checkpoints", "run.json")
    if not gfile.isdir(name) or _is_model_directory(name) or not gfile.exists(state_path):
        return name
    with gfile.GFile(state_path) as file:
        step = json.load(file).get("step")
    directory = os.path.join(name, "checkpoints", f"model-{step}")
    if not _is_model_directory(directory):
        raise InputError(f"The run in {name} has saved no model yet: resume it first.")
    logging.getLogger(__name__).info(f"The run in {name} is unfinished: using step {step}.")
    return directory


def _is_hub_name(name: str) -> bool:
    has_marker = any(gfile.exists(os.path.join(name, path)) for path in huggingface.MARKER_FILES)
    return not (name.endswith(".keras") or has_marker or _find_google_prefix(name))


def _is_model_directory(name: str) -> bool:
    return gfile.exists(os.path.join(name, huggingface.CONFIG_FILE))


def _find_google_prefix(name: str) -> str | None:
    if name.endswith(".keras") or _is_model_directory(name):
        return None
    return tensorflow_v1.find_prefix(name)
