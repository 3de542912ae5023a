"""Builds smaller layers, and fits them to the original's residual sums by least squares.

The sublayers are solved from the bottom up on the pruned model's own activations, so each also
corrects the errors of those below it, as in K-prune (Park et al., 2024).
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_bert.compression.pruning.moments import Moments
from keras_bert.compression.pruning.statistics import SublayerStatistics
from keras_bert.compression.pruning.sublayers import Sublayer, list_sublayers
from keras_bert.layers.attention_context import AttentionContext
from keras_bert.layers.named_weights import get_named_weights
from keras_bert.models import layer_shapes
from keras_bert.models.layer_stack import LayerStack

_DAMPING = 0.03


def select_units(layer_stack: LayerStack, kept_units: Sequence[np.ndarray]) -> LayerStack:
    """Returns a copy of `layer_stack` with only each sublayer's ascending `kept_units`."""
    config, slices = layer_stack.config, dict[str, layer_shapes.WeightSlice]()
    for sublayer, units in zip(list_sublayers(layer_stack), kept_units, strict=True):
        features = layer_shapes.list_unit_features(units, sublayer.unit_size)
        feature_count = sublayer.unit_count * sublayer.unit_size
        slices |= layer_shapes.compute_sublayer_slices(
            config, sublayer.layer_index, sublayer.name, features, feature_count
        )
    pruned_config = dataclasses.replace(
        config,
        layer_head_indices=tuple(
            tuple(config.get_head_indices(layer_index)[unit] for unit in units)
            for layer_index, units in enumerate(kept_units[::2])
        ),
        layer_intermediate_sizes=tuple(map(len, kept_units[1::2])),
    )
    pruned_stack = LayerStack(pruned_config, zero_initialize=True, dtype="float32")
    sources = {weight.name: weight for weight in get_named_weights(layer_stack)}
    for weight in get_named_weights(pruned_stack):
        value = sources[weight.name].get_value()
        if weight.name in slices:
            value = value.take(slices[weight.name].indices, slices[weight.name].axis)
        weight.variable.assign(value)
    return pruned_stack


def refit_layers(
    layer_stack: LayerStack,
    embeddings: Sequence[tuple[tf.Tensor, AttentionContext]],
    statistics: Sequence[SublayerStatistics],
) -> None:
    """Solves the output layer of each sublayer of `layer_stack` in place.

    Args:
        layer_stack: A result of `select_units`.
        embeddings: The result of `Encoder.embed` for each batch of `statistics`.
        statistics: Those of the original model's sublayers.
    """
    hidden_states, contexts = map(list, zip(*embeddings, strict=True))
    for sublayer, original in zip(list_sublayers(layer_stack), statistics, strict=True):
        features = list(map(sublayer.compute_features, hidden_states, contexts))
        _fit_output_layer(sublayer, hidden_states, features, original)
        sums = map(sublayer.compute_sums, hidden_states, features)
        hidden_states = list(map(sublayer.normalize_output, sums))


def _fit_output_layer(
    sublayer: Sublayer,
    hidden_states: Sequence[tf.Tensor],
    features: Sequence[tf.Tensor],
    original: SublayerStatistics,
) -> None:
    has_bias, size = sublayer.output_bias is not None, hidden_states[0].shape[1]
    moments = Moments(features[0].shape[1], size, has_bias)
    for index, weights in enumerate(original.token_weights):
        updates = original.sums[index].astype(np.float32) - np.asarray(hidden_states[index])
        moments.add_rows(np.asarray(features[index]), updates, weights)
    if sublayer.output_kernel is None:
        _, bias = moments.solve(_DAMPING)
    else:
        kernel, bias = moments.solve(_DAMPING, prior=sublayer.output_kernel.numpy())
        sublayer.output_kernel.assign(kernel)
    if sublayer.output_bias is not None:
        sublayer.output_bias.assign(bias)
