"""Reads Google's TensorFlow 1 releases, and the checkpoints that its scripts write."""

import logging
import os
import re
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert.checkpoints import huggingface
from keras_bert.checkpoints.checkpoint import Checkpoint
from keras_bert.checkpoints.tokenizer_files import read_vocabulary
from keras_bert.utils.errors import InputError
from keras_bert.utils.paths import gfile

# Substitutions from Google's variable names to the keys of transformers, applied in order.
_RENAMES = (
    (r"^output_", "classifier/output_"),
    (r"^cls/squad/", "qa_outputs/"),
    (r"/output_weights$|/kernel$", "/weight"),
    (r"/output_bias$", "/bias"),
    (r"_embeddings$", "_embeddings/weight"),
    (r"layer_(\d+)", r"layer/\1"),
    (r"/", "."),
)
_MODEL_VARIABLE = re.compile(r"(bert/|cls/|output_).*(kernel|bias|gamma|beta|_embeddings|weights)")


class _GoogleCheckpoint(Checkpoint):
    def describe_key(self, key: str) -> str:
        key = key.removeprefix("bert.")
        path = re.sub(r"layer/(\d+)", r"layer_\1", key.replace(".", "/"))
        layer, _, suffix = path.rpartition("/")
        if layer.endswith("_embeddings"):
            path = layer
        elif layer.endswith("LayerNorm"):
            path = f"{layer}/{'gamma' if suffix in ('weight', 'gamma') else 'beta'}"
        elif suffix == "weight":
            path = f"{layer}/kernel"
        is_encoder_weight = path.startswith(("embeddings", "encoder", "pooler"))
        return f"bert/{path} ({key})" if is_encoder_weight else key


def find_prefix(name: str) -> str | None:
    """Returns the checkpoint prefix that the directory or path `name` refers to, or None."""
    candidates = (name.removesuffix(".index"), os.path.join(name, "bert_model.ckpt"))
    prefix = next((path for path in candidates if gfile.exists(f"{path}.index")), None)
    if prefix is None and gfile.exists(os.path.join(name, "checkpoint")):
        return tf.train.latest_checkpoint(name)
    return prefix


def read(prefix: str, weights: bool, config_file: str | None, vocab_file: str | None) -> Checkpoint:
    """Reads the checkpoint `prefix`. The other arguments are those of `checkpoints.read`."""
    directory = os.path.dirname(prefix)
    config = read_config(config_file or os.path.join(directory, "bert_config.json"))
    vocabulary = read_vocabulary(vocab_file or os.path.join(directory, "vocab.txt"))
    arrays = _read_weights(prefix) if weights else {}
    if "classifier.bias" in arrays:
        config["architectures"] = ["BertForSequenceClassification"]
        config["num_labels"] = len(arrays["classifier.bias"])
    return _GoogleCheckpoint(prefix, {"config.json": config}, vocabulary, arrays)


def read_config(path: str) -> dict[str, Any]:
    """Returns the `config.json` that is equivalent to the `bert_config.json` at `path`."""
    if not gfile.exists(path):
        raise InputError(f"There is no file {path}: pass its path as `bert_config_file`.")
    config = {"type_vocab_size": 16, **huggingface.read_json(path)}
    if config.get("hidden_act", "gelu") == "gelu":
        config["hidden_act"] = "gelu_new"  # Google's "gelu" is the tanh approximation.
    return config


def _read_weights(prefix: str) -> dict[str, np.ndarray]:
    try:
        reader = tf.train.load_checkpoint(prefix)
        names = sorted(reader.get_variable_to_shape_map())
        values = {
            name: reader.get_tensor(name) for name in filter(_MODEL_VARIABLE.fullmatch, names)
        }
    except (tf.errors.OpError, ValueError, IndexError, RuntimeError) as error:
        raise InputError(f"Can't read the checkpoint {prefix}: {error}") from None
    if skipped := [name for name in names if name not in values]:
        logging.getLogger(__name__).info(
            "Skipped %d tensors of training state, such as %s.", len(skipped), skipped[-1]
        )
    weights = {}
    for name, value in values.items():
        key = name
        for pattern, replacement in _RENAMES:
            key = re.sub(pattern, replacement, key)
        weights[key] = value.T if name.endswith("/kernel") else value
    return weights
