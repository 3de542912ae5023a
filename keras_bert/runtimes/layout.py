"""The files of an export. The directory layout is TF Serving's."""

import os
import re

from keras_bert.utils.paths import gfile

GRAPH_FILE = "saved_model.pb"
WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"
# TF Serving ignores the other files in `assets.extra`.
METADATA_FILE = "assets.extra/keras_bert.json"
RUNTIME_DIRECTORY = "assets.extra/runtimes"
MANIFEST_FILE = f"{RUNTIME_DIRECTORY}/manifest.json"

# Name prefixes in the graph: of the functions that run a layer stack, and of their variables.
LAYER_FUNCTION_PREFIX = "transformer_layers"
LAYER_VARIABLE_PREFIX = "transformer_weight_"
# The constant that bounds a micro-batch; see `packing.map_micro_batches`.
MICRO_BATCH_CONSTANT = "tokens_per_micro_batch"


def list_versions(base_directory: str) -> dict[int, str]:
    """Returns the version directories in `base_directory`, by version number."""
    if not gfile.isdir(base_directory):
        return {}
    names = (name.rstrip("/") for name in gfile.listdir(base_directory))
    return {int(n): os.path.join(base_directory, n) for n in names if re.fullmatch("[0-9]+", n)}


def read_file(version_directory: str, name: str) -> bytes:
    """Returns the content of the file `name`, which is relative to `version_directory`."""
    with gfile.GFile(os.path.join(version_directory, name), "rb") as file:
        return file.read()


def write_file(version_directory: str, name: str, content: str | bytes) -> None:
    """Writes the file `name`, which is relative to the unpublished `version_directory`."""
    path = os.path.join(version_directory, name)
    gfile.makedirs(os.path.dirname(path))
    with gfile.GFile(path, "wb") as file:
        file.write(content)
