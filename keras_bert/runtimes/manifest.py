"""The runtime manifest, which names an export's runtimes and the layers and weights they use."""

from __future__ import annotations

import dataclasses
import json
import os
from typing import Any

import tensorflow as tf

from keras_bert.runtimes import layout
from keras_bert.runtimes.runtime_names import AUTO_RUNTIME
from keras_bert.utils.errors import InputError
from keras_bert.utils.format_versions import FORMAT_VERSIONS, check_format_version
from keras_bert.utils.paths import gfile

KERNEL_ROLE = "kernel"

_STORED_KEYS = {"layer_ranges": "segments", "range_indices": "segment_indices"}
# Release 0.1 wrote no manifest, and one artifact for the runtime of its precision.
_LEGACY_FILES = {"litert": "assets.extra/row.tflite", "session": "assets.extra/row.pb"}


@dataclasses.dataclass(frozen=True)
class WeightSpec:
    """One weight of a layer stack.

    Attributes:
        name: Its path in the stack, such as `layer_0/attention/query_key_value/kernel`.
        role: `kernel` (`[inputs, units]`, the only quantized role), `bias`, `norm` or `embedding`.
        variable_name: The name of its variable in the SavedModel and of its input in artifacts.
    """

    name: str
    role: str
    variable_name: str


@dataclasses.dataclass(frozen=True)
class LayerRangeSpec:
    """A range of consecutive layers, for which each runtime has one artifact.

    Attributes:
        hidden_size: The width of its input and output.
        weights: The weights that it reads.
        row_spec: The fields of the `RowSpec` that describes its other inputs.
    """

    hidden_size: int
    weights: list[WeightSpec]
    row_spec: dict[str, Any]

    @property
    def kernel_names(self) -> list[str]:
        """The variable names of the dense kernels, in order."""
        return [weight.variable_name for weight in self.weights if weight.role == KERNEL_ROLE]


@dataclasses.dataclass(frozen=True)
class LayerFunction:
    """A graph function from `hidden_states` and `lengths` that a runtime can replace.

    Attributes:
        name: Its name in the graph, without TensorFlow's prefix and suffix.
        range_indices: The layer ranges that it runs, in order.
        cls_only: Whether it returns only the first token of each sequence.
        variable_names: The variables whose handles follow its two arguments.
        fallback_name: The function that runs the same layers on sequences longer than
            `RuntimeManifest.max_row_length`, if the model accepts any. No runtime replaces it.
    """

    name: str
    range_indices: list[int]
    cls_only: bool = False
    variable_names: list[str] = dataclasses.field(default_factory=list)
    fallback_name: str | None = None


@dataclasses.dataclass(frozen=True)
class RuntimeSpec:
    """What an export stores for one runtime.

    Attributes:
        files: The artifact of each layer range, relative to the version directory.
        int8_kernel_names: The variables that are quantized at load.
    """

    files: list[str]
    int8_kernel_names: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class RuntimeManifest:
    """The content of `layout.MANIFEST_FILE`.

    Attributes:
        precision: The compute type of the layers.
        max_row_length: The longest sequence that a runtime receives.
        layer_ranges: The layer ranges.
        functions: The functions that run them.
        runtimes: The stored runtimes, by name.
        default_runtime: The `runtime` that the export was written for, which `auto` prefers.
    """

    precision: str
    max_row_length: int
    layer_ranges: list[LayerRangeSpec]
    functions: list[LayerFunction]
    runtimes: dict[str, RuntimeSpec] = dataclasses.field(default_factory=dict)
    default_runtime: str = AUTO_RUNTIME

    def to_json(self) -> str:
        """Returns the JSON that an export stores."""
        values = dataclasses.asdict(self, dict_factory=_to_stored_keys)
        return json.dumps({"format_version": FORMAT_VERSIONS["export"], **values})

    @classmethod
    def from_json(cls, text: str | bytes, location: str) -> RuntimeManifest:
        """Parses `text`, the output of `to_json`. Errors name `location`."""
        try:
            values = json.loads(text, object_pairs_hook=_from_stored_keys)
            check_format_version("export", values.pop("format_version"), location)
            values["layer_ranges"] = [
                LayerRangeSpec(**spec | {"weights": [WeightSpec(**w) for w in spec["weights"]]})
                for spec in values["layer_ranges"]
            ]
            values["functions"] = [LayerFunction(**function) for function in values["functions"]]
            values["runtimes"] = {n: RuntimeSpec(**spec) for n, spec in values["runtimes"].items()}
            return cls(**values)
        except (json.JSONDecodeError, KeyError, TypeError) as error:
            raise InputError(f"{location} is damaged: {error!r}.") from None


def _to_stored_keys(items: list[tuple[str, Any]]) -> dict[str, Any]:
    return {_STORED_KEYS.get(name, name): value for name, value in items}


def _from_stored_keys(items: list[tuple[str, Any]]) -> dict[str, Any]:
    names = {key: name for name, key in _STORED_KEYS.items()}
    return {names.get(key, key): value for key, value in items}


def read_manifest(directory: str, graph_def: tf.compat.v1.GraphDef) -> RuntimeManifest | None:
    """Returns the manifest of the version `directory`, or None for another kind of SavedModel.

    Args:
        directory: A version directory.
        graph_def: Its graph, from which the manifest of a 0.1 export is derived.
    """
    path = os.path.join(directory, layout.MANIFEST_FILE)
    if gfile.exists(path):
        return RuntimeManifest.from_json(layout.read_file(directory, layout.MANIFEST_FILE), path)
    for runtime_name, file_name in _LEGACY_FILES.items():
        if gfile.exists(os.path.join(directory, file_name)):
            metadata = json.loads(layout.read_file(directory, layout.METADATA_FILE))
            return _derive_legacy_manifest(metadata, graph_def, runtime_name)
    return None


def _derive_legacy_manifest(
    metadata: dict[str, Any], graph_def: tf.compat.v1.GraphDef, runtime_name: str
) -> RuntimeManifest:
    """Describes a 0.1 `graph_def`. It has BERT's layers, whose matrices are all kernels."""
    shapes = {
        node.name: [dimension.size for dimension in node.attr["shape"].shape.dim]
        for node in graph_def.node
        if node.op == "VarHandleOp" and node.name.startswith(layout.LAYER_VARIABLE_PREFIX)
    }
    names = [f"{layout.LAYER_VARIABLE_PREFIX}{index}" for index in range(len(shapes))]
    weights = [WeightSpec(n, KERNEL_ROLE if len(shapes[n]) == 2 else "bias", n) for n in names]
    return RuntimeManifest(
        precision=metadata["precision"],
        max_row_length=metadata["max_length"],
        layer_ranges=[LayerRangeSpec(shapes[names[0]][0], weights, row_spec={})],
        functions=[LayerFunction(layout.LAYER_FUNCTION_PREFIX, [0])],
        # Its LiteRT artifact itself marks the int8 kernels.
        runtimes={runtime_name: RuntimeSpec([_LEGACY_FILES[runtime_name]])},
    )
