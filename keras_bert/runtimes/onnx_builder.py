"""Builds the nodes of an ONNX graph."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
import tensorflow as tf
from onnx import helper, numpy_helper

MICROSOFT_DOMAIN = "com.microsoft"


class GraphBuilder:
    """Collects ONNX nodes. A value is the name of a node's output.

    Args:
        prefix: Starts each generated name.
    """

    def __init__(self, prefix: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._prefix = prefix

    def add_node(self, op_type: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        """Adds a node of `op_type` on `inputs`, and returns its one `output`."""
        output = output or f"{self._prefix}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    def add_constant(self, value: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> str:
        """Adds the constant `value`, and returns it."""
        return self.add_node("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))

    def add_split(self, value: str, axis: int, outputs: list[str]) -> None:
        """Adds a node that splits `value` into equal parts, which are named `outputs`."""
        node = helper.make_node("Split", [value], outputs, axis=axis, num_outputs=len(outputs))
        self.nodes.append(node)


def get_value_name(tensor: tf.Tensor) -> str:
    """Returns the name of the ONNX value that corresponds to `tensor`."""
    return tensor.name.removesuffix(":0")
