"""Reads checkpoints of supported families, and restores layers from them."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping

import keras
import numpy as np

from keras_bert import checkpoints
from keras_bert.checkpoints import Checkpoint, tensorflow_v1
from keras_bert.layers.named_weights import NamedWeight, get_named_weights
from keras_bert.models import checkpoint_editing, config_json, layer_shapes, weight_mapping
from keras_bert.models.config import EncoderConfig
from keras_bert.models.families import get_family
from keras_bert.models.weight_mapping import WeightReader

# Where heads share a key, the architecture identifies the head. The first is the default.
_HEAD_ARCHITECTURES = {
    "masked_lm": "ForMaskedLM",
    "classifier": "ForSequenceClassification",
    "tagger": "ForTokenClassification",
    "multiple_choice": "ForMultipleChoice",
    "span": "ForQuestionAnswering",
}


def read_checkpoint(
    name: str | os.PathLike[str],
    weights: bool = True,
    config_file: str | None = None,
    vocab_file: str | None = None,
    revision: str | None = None,
    validate: Callable[[Checkpoint], object] | None = None,
) -> Checkpoint:
    """Opens a model, and refuses unsupported settings before any weights are downloaded.

    Args:
        name: A Hugging Face name, a model directory, a Google checkpoint or a `.keras` file.
        weights: Whether to read the weights.
        config_file: The `bert_config.json` of a Google checkpoint that has none beside it.
        vocab_file: The `vocab.txt` of such a checkpoint. For any other model, a vocabulary that
            appends tokens to the model's.
        revision: The commit, branch or tag of a Hugging Face name.
        validate: A further check of the checkpoint, called before it has weights.
    """

    def check_settings(checkpoint: Checkpoint) -> None:
        config_json.parse_config(checkpoint)
        if validate is not None:
            validate(checkpoint)

    checkpoint = checkpoints.read(name, weights, config_file, vocab_file, revision, check_settings)
    if vocab_file:
        return checkpoint_editing.extend_vocabulary(checkpoint, vocab_file)
    return checkpoint


def read_encoder_config(checkpoint: Checkpoint, pooler: bool = False) -> EncoderConfig:
    """Returns the configuration of `checkpoint`.

    Args:
        checkpoint: A checkpoint, with or without weights.
        pooler: Whether to add a pooler if the checkpoint has none and its family defines one.
    """
    config, reader = config_json.parse_config(checkpoint), WeightReader(checkpoint)
    config = layer_shapes.verify_layer_shapes(config, reader)
    if pooler or has_layer(checkpoint, "pooler"):
        config = dataclasses.replace(config, pooler_act=config.family.pooler_activation)
    # transformers leaves a stored decoder untied if it differs from the word embeddings.
    keys = reader.find_keys("masked_lm/decoder/kernel")
    keys += reader.find_keys("embeddings/word_embeddings")
    if len(keys) == 2 and not np.array_equal(
        checkpoint.weights[keys[0]], checkpoint.weights[keys[1]]
    ):
        config = dataclasses.replace(config, tie_word_embeddings=False)
    return config


def read_bert_config(path: str) -> EncoderConfig:
    """Returns the configuration in `path`, a `bert_config.json` of Google's."""
    checkpoint = Checkpoint(path, {"config.json": tensorflow_v1.read_config(path)}, [], {})
    return read_encoder_config(checkpoint, pooler=True)


def has_layer(checkpoint: Checkpoint, name: str) -> bool:
    """Returns whether `checkpoint` has weights for `pooler` or for the head `name`."""
    family = get_family(checkpoint.model_type)
    layer = "masked_lm/transform" if name == "masked_lm" else name
    if not family.has_layer(layer):
        return False
    if name in _HEAD_ARCHITECTURES:
        names = family.head_names
        heads = [
            head
            for head in _HEAD_ARCHITECTURES
            if names[layer] in (names.get(head), names.get(f"{head}/transform"))
        ]
        stated = [h for h in heads if checkpoint.architecture.endswith(_HEAD_ARCHITECTURES[h])]
        if name != (stated or heads)[0]:
            return False
    reader = WeightReader(checkpoint)
    return any(reader.find_keys(f"{layer}/{weight_name}") for weight_name in ("kernel", "bias"))


def has_base_pooler_only(checkpoint: Checkpoint) -> bool:
    """Returns whether `checkpoint` has a pooler that the family's classifiers don't use."""
    reader, names = WeightReader(checkpoint), get_family(checkpoint.model_type).pooler_names
    keys = reader.find_keys("pooler/kernel")
    return bool(names and keys) and keys[0].endswith("pooler.dense.weight")


def restore_encoder(checkpoint: Checkpoint, encoder: keras.layers.Layer) -> None:
    """Assigns the weights of `encoder`, except for a pooler that `checkpoint` lacks."""
    slices = layer_shapes.compute_stored_slices(encoder.config)
    _assign_weights(checkpoint, weight_mapping.get_encoder_weights(encoder), slices)
    if encoder.pooler is not None and has_layer(checkpoint, "pooler"):
        restore_weights(checkpoint, encoder.pooler)


def restore_weights(checkpoint: Checkpoint, layer: keras.layers.Layer) -> None:
    """Assigns all weights of `layer`, a pooler or head, which `checkpoint` must have."""
    _assign_weights(checkpoint, weight_mapping.get_layer_weights(layer))


def restore_head(checkpoint: Checkpoint, head: keras.layers.Layer, keep_output: bool) -> None:
    """Assigns the weights of `head`.

    Args:
        checkpoint: The source of the weights.
        head: A layer from `Encoder.create_head` or `Encoder.create_masked_lm_head`.
        keep_output: Whether the checkpoint's head fits. If not, only a transform that the family
            shares between its heads is restored, provided that the checkpoint has it.
    """
    if keep_output:
        restore_weights(checkpoint, head)
    elif get_family(checkpoint.model_type).has_head_transform and head.transform is not None:
        layers = (head.transform, head.transform_norm)
        if WeightReader(checkpoint).find_keys("masked_lm/transform/kernel"):
            weights = [
                weight
                for layer in layers
                for weight in get_named_weights(layer, f"masked_lm/{layer.name}/")
            ]
            _assign_weights(checkpoint, weights)


def _assign_weights(
    checkpoint: Checkpoint,
    weights: Iterable[NamedWeight],
    slices: Mapping[str, layer_shapes.WeightSlice] | None = None,
) -> None:
    reader = WeightReader(checkpoint)
    for weight in weights:
        if slices and weight.name in slices:
            full_shape, axis, indices = slices[weight.name]
            value = reader.read_weight(weight.name, full_shape).take(indices, axis)
        else:
            value = reader.read_weight(weight.name, tuple(weight.variable.shape))
        weight.variable.assign(value)
