"""Derives checkpoints with a larger vocabulary, or with fewer or smaller layers."""

import dataclasses
import re

import numpy as np

from keras_bert.checkpoints import Checkpoint, tokenizer_files
from keras_bert.layers.named_weights import get_named_weights
from keras_bert.models import config_json, layer_shapes
from keras_bert.models.layer_stack import LayerStack
from keras_bert.models.weight_mapping import WeightReader, convert_to_checkpoint_weights
from keras_bert.tokenizers.loading import build_tokenizer, create_tokenizer_files
from keras_bert.tokenizers.wordpiece import Tokenizer
from keras_bert.utils.errors import InputError

# The weights that have one row per token in a checkpoint.
_VOCABULARY_WEIGHTS = (
    "embeddings/word_embeddings",
    "masked_lm/bias",
    "masked_lm/decoder/kernel",
    "masked_lm/decoder/bias",
)


def extend_vocabulary(checkpoint: Checkpoint, vocab_file: str) -> Checkpoint:
    """Returns `checkpoint` with the tokens of `vocab_file`, which must start with its own.

    Each new token's weights are the mean of those of the tokens that it was split into.
    """
    tokens, tokenizer = tokenizer_files.read_vocabulary(vocab_file), build_tokenizer(checkpoint)
    if tokens == checkpoint.vocabulary:
        return checkpoint
    old_count = tokenizer.vocabulary_size
    if not isinstance(tokenizer, Tokenizer) or tokens[:old_count] != tokenizer.vocabulary:
        raise InputError(
            f"{vocab_file} does not begin with the tokens of {checkpoint.name}: omit "
            "`vocab_file`, or create it from this model with `keras-bert vocab`."
        )
    if len(tokens) == old_count:
        return checkpoint
    encoded = tokenizer.encode([token.removeprefix("##") for token in tokens[old_count:]])
    piece_ids = [ids or [tokenizer.unk_id] for ids in encoded.to_list()]
    reader, weights = WeightReader(checkpoint), dict(checkpoint.weights)
    for key in {key for path in _VOCABULARY_WEIGHTS for key in reader.find_keys(path)}:
        new_rows = np.stack([weights[key][ids].mean(0) for ids in piece_ids])
        weights[key] = np.concatenate([weights[key][:old_count], new_rows])
    extended = tokenizer.with_vocabulary(tokens)
    json_files = checkpoint.json_files | create_tokenizer_files(extended, checkpoint.model_type)
    json_files["config.json"] = checkpoint.config | {"vocab_size": len(tokens)}
    return dataclasses.replace(
        checkpoint, json_files=json_files, vocabulary=tokens, weights=weights
    )


def select_layers(checkpoint: Checkpoint, layer_count: int) -> Checkpoint:
    """Returns `checkpoint` with `layer_count` layers, evenly spaced from its first to its last."""
    config = config_json.parse_config(checkpoint)
    if layer_count > config.num_hidden_layers:
        raise InputError(
            f"{checkpoint.name} has only {config.num_hidden_layers} layers, not {layer_count}."
        )
    indices = np.linspace(0, config.num_hidden_layers - 1, layer_count).round().astype(int).tolist()
    block_prefix = config.family.encoder_names["layer_#/feed_forward_norm"].partition("#")[0]
    weights = {}
    for key, value in checkpoint.weights.items():
        match = re.fullmatch(rf"(.*{re.escape(block_prefix)})(\d+)(\..*)", key)
        if match is None:
            weights[key] = value
        elif int(match[2]) in indices:
            weights[f"{match[1]}{indices.index(int(match[2]))}{match[3]}"] = value
    keys = config.family.config_keys
    changes = {keys["num_hidden_layers"]: layer_count, "num_hidden_layers": layer_count}
    selected_config = checkpoint.config | changes
    if "layer_types" in keys:
        selected_config["layer_types"] = [config.get_layer_type(index) for index in indices]
    for name, entries in config_json.format_layer_shapes(config).items():
        selected_entries = [entries[index] for index in indices]
        selected_config[name] = selected_entries if any(selected_entries) else None
    json_files = checkpoint.json_files | {"config.json": selected_config}
    return dataclasses.replace(checkpoint, json_files=json_files, weights=weights)


def replace_layers(checkpoint: Checkpoint, layer_stack: LayerStack) -> Checkpoint:
    """Returns `checkpoint`, which a task created, with the weights of a pruned `layer_stack`."""
    config = layer_stack.config
    values = {weight.name: weight.get_value() for weight in get_named_weights(layer_stack)}
    values = layer_shapes.expand_weights(config, values)
    weights = convert_to_checkpoint_weights(config.family, values, checkpoint.architecture)
    pruned_config = checkpoint.config | config_json.format_layer_shapes(config)
    return dataclasses.replace(
        checkpoint,
        json_files=checkpoint.json_files | {"config.json": pruned_config},
        weights=checkpoint.weights | weights,
    )
