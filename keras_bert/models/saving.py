"""Converts an encoder and its heads to a checkpoint."""

from collections.abc import Sequence

import keras

from keras_bert.checkpoints import Checkpoint
from keras_bert.models import config_json, layer_shapes, weight_mapping
from keras_bert.tokenizers.base import BaseTokenizer
from keras_bert.tokenizers.loading import create_tokenizer_files


def create_checkpoint(
    tokenizer: BaseTokenizer,
    encoder: keras.layers.Layer,
    heads: Sequence[keras.layers.Layer],
    architecture: str,
) -> Checkpoint:
    """Returns the float32 checkpoint of a model, with full shapes and LoRA adapters merged.

    Args:
        tokenizer: The model's tokenizer.
        encoder: Its `Encoder`.
        heads: Its heads, whose names are keys of `ModelFamilySpec.head_names`.
        architecture: The suffix of its transformers class, such as `ForMaskedLM`.
    """
    family = encoder.config.family
    class_name = family.class_prefix + architecture
    config = config_json.format_config(encoder.config, tokenizer.pad_id)
    json_files = {
        "config.json": config | {"architectures": [class_name]},
        **create_tokenizer_files(tokenizer, encoder.config.model_type),
    }
    named_weights = weight_mapping.get_encoder_weights(encoder)
    for layer in (encoder.pooler, *heads):
        named_weights += [] if layer is None else weight_mapping.get_layer_weights(layer)
    values = {weight.name: weight.get_value() for weight in named_weights}
    values = layer_shapes.expand_weights(encoder.config, values)
    weights = weight_mapping.convert_to_checkpoint_weights(family, values, class_name)
    return Checkpoint("The model", json_files, tokenizer.subwords, weights)
