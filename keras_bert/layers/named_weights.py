"""Lists a layer's weights by name and role, for checkpoints and inference runtimes."""

import dataclasses
from typing import Literal

import keras
import numpy as np

from keras_bert.layers.lora import LoRAAdapter
from keras_bert.utils import compat

WeightRole = Literal["kernel", "bias", "norm", "embedding"]
_ROLES: dict[str, WeightRole] = {
    "kernel": "kernel",
    "bias": "bias",
    "gamma": "norm",
    "beta": "norm",
}


@dataclasses.dataclass(frozen=True, eq=False)
class NamedWeight:
    """One weight of a layer.

    Attributes:
        name: Its path below the layer, such as `layer_0/attention/projection/kernel`.
        variable: The variable.
        adapter: The LoRA adapter of a kernel, or None.
    """

    name: str
    variable: keras.Variable
    adapter: LoRAAdapter | None = None

    @property
    def role(self) -> WeightRole:
        return _ROLES.get(self.variable.name, "embedding")

    def get_value(self) -> np.ndarray:
        """Returns the variable's value, with `adapter` merged into it."""
        value = self.variable.numpy()
        if self.adapter is None:
            return value
        return value + self.adapter.compute_kernel_update().numpy()


def get_named_weights(layer: keras.layers.Layer, prefix: str = "") -> list[NamedWeight]:
    """Returns the weights of `layer` in Keras's order, without the factors of LoRA adapters.

    Args:
        layer: Any layer.
        prefix: A prefix for every name.
    """
    sublayers = compat.get_sublayers(layer)
    nested_ids = {id(variable) for sublayer in sublayers for variable in sublayer.weights}
    adapter = next((sublayer for sublayer in sublayers if isinstance(sublayer, LoRAAdapter)), None)
    weights = [
        NamedWeight(
            prefix + variable.name, variable, adapter if variable.name == "kernel" else None
        )
        for variable in layer.weights
        if id(variable) not in nested_ids
    ]
    for sublayer in sublayers:
        if sublayer is not adapter:
            weights += get_named_weights(sublayer, f"{prefix}{sublayer.name}/")
    return weights
