"""Maps the paths of this library's weights to their keys in a family's checkpoints."""

import re
from collections.abc import Iterator, Mapping

import keras
import numpy as np

from keras_bert.checkpoints import Checkpoint
from keras_bert.layers.named_weights import NamedWeight, get_named_weights
from keras_bert.models.families import ModelFamilySpec, get_family
from keras_bert.utils.errors import InputError

_SUFFIXES = {"kernel": "weight", "gamma": "weight", "bias": "bias", "beta": "bias"}
_LEGACY_NORM_SUFFIXES = {"gamma": "weight", "beta": "bias"}
_FUSED_LAYER, _FUSED_PROJECTIONS = "query_key_value", ("query", "key", "value")


def get_encoder_weights(encoder: keras.layers.Layer) -> list[NamedWeight]:
    """Returns the weights of the embeddings and layer stack of `encoder`, named by path."""
    return [*get_layer_weights(encoder.embeddings), *get_named_weights(encoder.layer_stack)]


def get_layer_weights(layer: keras.layers.Layer) -> list[NamedWeight]:
    """Returns the weights of `layer`, a pooler or head, named by their paths."""
    return get_named_weights(layer, f"{layer.name}/")


def get_checkpoint_keys(family: ModelFamilySpec, path: str, architecture: str) -> list[str]:
    """Returns the keys of the weight `path`: three for an attention input that is stored split.

    Args:
        family: The model family.
        path: A path such as `layer_3/attention/projection/kernel`.
        architecture: A transformers class name. Unless it is the family's base model, the keys of
            encoder weights start with `family.weight_prefix`.
    """
    layer_index = "".join(re.findall(r"^layer_(\d+)/", path))
    pattern = re.sub(r"^layer_\d+/", "layer_#/", path)
    layer, _, weight_name = pattern.rpartition("/")
    if weight_name not in _SUFFIXES:  # An embedding table is a layer of its own in transformers.
        layer = pattern
    suffix = _SUFFIXES.get(weight_name, "weight")
    if layer == "pooler":
        for class_suffix, name in family.pooler_names.items():
            if architecture.endswith(class_suffix):
                return [f"{name}.{suffix}"]
    if layer in family.head_names:
        return [f"{family.head_names[layer]}.{suffix}"]
    layers = [layer]
    if layer.endswith(_FUSED_LAYER) and layer not in family.encoder_names:
        layers = [layer.replace(_FUSED_LAYER, name) for name in _FUSED_PROJECTIONS]
    if layers[0] not in family.encoder_names:
        raise InputError(f"A {family.class_prefix} model has no layer {layer}.")
    prefix = "" if architecture == f"{family.class_prefix}Model" else f"{family.weight_prefix}."
    names = [family.encoder_names[name].replace("#", layer_index) for name in layers]
    return [f"{prefix}{name}.{suffix}" for name in names]


def transpose_kernel(path: str, value: np.ndarray) -> np.ndarray:
    """Transposes `value` if `path` names a kernel, which PyTorch stores as `[units, inputs]`."""
    return value.T if path.endswith("/kernel") else value


def convert_to_checkpoint_weights(
    family: ModelFamilySpec, values: Mapping[str, np.ndarray], architecture: str
) -> dict[str, np.ndarray]:
    """Returns `values`, which are keyed by path, as `architecture` of `family` stores them."""
    weights: dict[str, np.ndarray] = {}
    for path, value in values.items():
        keys = get_checkpoint_keys(family, path, architecture)
        arrays = np.split(transpose_kernel(path, value.astype(np.float32, copy=False)), len(keys))
        weights.update(zip(keys, arrays, strict=True))
    return weights


class WeightReader:
    """Finds weights in a checkpoint by path, whichever spelling its keys have.

    Args:
        checkpoint: The checkpoint to read.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint, self._family = checkpoint, get_family(checkpoint.model_type)
        self._keys = {self._normalize_key(key): key for key in checkpoint.weights}

    def find_keys(self, path: str) -> list[str]:
        """Returns the checkpoint's keys for the weight `path`, or none if any is missing."""
        for names in self._list_candidates(path):
            if all(name in self._keys for name in names):
                return [self._keys[name] for name in names]
        return []

    def read_weight(self, path: str, shape: tuple[int, ...]) -> np.ndarray:
        """Returns the float32 value of the weight `path`, which must have `shape`."""
        checkpoint, keys = self._checkpoint, self.find_keys(path)
        if not keys:
            name = next(n for n in next(self._list_candidates(path)) if n not in self._keys)
            raise InputError(f"{checkpoint.name} lacks the weight {checkpoint.describe_key(name)}.")
        expected_shape = (*shape[:-1], shape[-1] // len(keys))
        arrays = [transpose_kernel(path, checkpoint.weights[key]) for key in keys]
        for key, array in zip(keys, arrays, strict=True):
            if array.shape != expected_shape:
                raise InputError(
                    f"{checkpoint.name}: the weight {checkpoint.describe_key(key)} has shape "
                    f"{list(array.shape)}, but config.json implies {list(expected_shape)}."
                )
        value = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-1)
        return value.astype(np.float32, copy=False)

    def _list_candidates(self, path: str) -> Iterator[list[str]]:
        """Yields the normalized keys that may hold the weight `path`, most specific first."""
        family, architecture = self._family, self._checkpoint.architecture
        variants = [(path, architecture)]
        if path.startswith("pooler/"):
            if not architecture.endswith("ForMultipleChoice"):  # That class uses the base pooler.
                variants = [(path, class_suffix) for class_suffix in family.pooler_names]
            variants += [(path, "")]
        elif path in ("masked_lm/bias", "masked_lm/decoder/bias"):  # A file keeps one of the two.
            variants += [("masked_lm/bias", ""), ("masked_lm/decoder/bias", "")]
        for variant in variants:
            yield [self._normalize_key(key) for key in get_checkpoint_keys(family, *variant)]

    def _normalize_key(self, key: str) -> str:
        layer, _, suffix = key.removeprefix(f"{self._family.weight_prefix}.").rpartition(".")
        return f"{layer}.{_LEGACY_NORM_SUFFIXES.get(suffix, suffix)}"
