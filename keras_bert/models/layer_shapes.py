"""Converts the weights of pruned layers to and from the full shapes that transformers expects.

A model directory has zeros for each removed head and neuron, so any reader computes the same
results. `config.json` lists the remaining units, which lets this library skip the zeros.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from keras_bert.models.config import EncoderConfig
from keras_bert.models.weight_mapping import WeightReader

ATTENTION, FEED_FORWARD = "attention", "feed_forward"
# The names of each sublayer's two dense layers.
DENSE_NAMES = {
    ATTENTION: ("query_key_value", "projection"),
    FEED_FORWARD: ("intermediate_dense", "output_dense"),
}


class WeightSlice(NamedTuple):
    """The `indices` along `axis` that remain of a weight whose shape is `full_shape`."""

    full_shape: tuple[int, ...]
    axis: int
    indices: np.ndarray


def compute_sublayer_slices(
    config: EncoderConfig, layer_index: int, name: str, features: np.ndarray, feature_count: int
) -> dict[str, WeightSlice]:
    """Returns the slice of each weight of one sublayer whose shape depends on its width, by path.

    Args:
        config: The encoder's configuration.
        layer_index: The sublayer's layer.
        name: `ATTENTION` or `FEED_FORWARD`.
        features: The indices of the remaining inputs of the sublayer's output layer.
        feature_count: The number of those inputs before pruning.
    """
    projection_count, has_bias = 3, config.attention_bias
    if name == FEED_FORWARD:
        projection_count, has_bias = 1 + config.family.has_gated_feed_forward, config.mlp_bias
    input_path, output_path = (f"layer_{layer_index}/{name}/{x}" for x in DENSE_NAMES[name])
    columns = (np.arange(projection_count)[:, None] * feature_count + features).ravel()
    size, column_count = config.hidden_size, projection_count * feature_count
    slices = {
        f"{input_path}/kernel": WeightSlice((size, column_count), 1, columns),
        f"{output_path}/kernel": WeightSlice((feature_count, size), 0, features),
    }
    if has_bias:
        slices[f"{input_path}/bias"] = WeightSlice((column_count,), 0, columns)
    return slices


def list_unit_features(units: Sequence[int] | np.ndarray, unit_size: int) -> np.ndarray:
    """Returns the indices of the `unit_size` outputs of each of `units`, heads or neurons."""
    return (np.array(units, int)[:, None] * unit_size + np.arange(unit_size)).ravel()


def compute_stored_slices(config: EncoderConfig) -> dict[str, WeightSlice]:
    """Returns, by path, where the weights of the pruned sublayers of `config` are stored."""
    slices: dict[str, WeightSlice] = {}
    for index in range(1 if config.shared_layers else config.num_hidden_layers):
        head_features = list_unit_features(config.get_head_indices(index), config.head_size)
        neurons = np.arange(config.get_intermediate_size(index))
        for name, features, feature_count in [
            (ATTENTION, head_features, config.hidden_size),
            (FEED_FORWARD, neurons, config.intermediate_size),
        ]:
            if len(features) < feature_count:
                slices |= compute_sublayer_slices(config, index, name, features, feature_count)
    return slices


def expand_weights(
    config: EncoderConfig, values: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Returns `values`, the weights of `config` by path, with zeros for all removed units."""
    expanded = dict(values)
    for path, (full_shape, axis, indices) in compute_stored_slices(config).items():
        expanded[path] = np.zeros(full_shape, np.float32)
        if len(indices):
            expanded[path].swapaxes(0, axis)[indices] = values[path].swapaxes(0, axis)
    return expanded


def verify_layer_shapes(config: EncoderConfig, reader: WeightReader) -> EncoderConfig:
    """Returns `config`, with full shapes if a removed unit has an output in `reader`'s weights.

    Another library keeps the keys of `config.json` when it trains or replaces those weights.
    """
    for path, (full_shape, axis, indices) in compute_stored_slices(config).items():
        is_output_kernel = axis == 0 and len(full_shape) == 2
        if is_output_kernel and reader.find_keys(path):
            has_output = reader.read_weight(path, full_shape).any(axis=1)
            if np.delete(has_output, indices).any():
                return dataclasses.replace(
                    config, layer_head_indices=None, layer_intermediate_sizes=None
                )
    return config
