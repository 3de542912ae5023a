"""Detects changes to weights, for the caches of values that derive from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf


class WeightMonitor:
    """Detects any change to `variables`, on a CPU without reading their memory.

    TensorFlow updates a variable in place only if no tensor shares its buffer. The snapshot shares
    each buffer, so an unchanged address implies an unchanged value.

    Args:
        variables: TensorFlow variables.
    """

    def __init__(self, variables: Sequence[Any]) -> None:
        self._read_values = tf.function(lambda: [v.value() for v in variables], autograph=False)
        self._snapshot: list[tf.Tensor] = []

    def take_snapshot(self) -> None:
        """Records the current values."""
        self._snapshot = self._read_values()

    def has_changed(self) -> bool:
        """Returns whether any value differs from the last snapshot, and takes a new one."""
        previous_values = self._snapshot
        self.take_snapshot()
        return not all(map(_are_equal, previous_values, self._snapshot))


def _are_equal(previous: Any, current: Any) -> bool:
    if "CPU" not in current.backing_device:  # An array would be a copy in host memory.
        return bool(tf.reduce_all(previous == current))
    arrays = np.asarray(memoryview(previous)), np.asarray(memoryview(current))
    # A variable that has had a sparse update or a gather is copied at each read.
    return np.may_share_memory(*arrays) or np.array_equal(*arrays)
