"""The inputs, besides the hidden states, with which a `LayerStack` runs on one packed row."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_bert.layers.attention_mask import MASK_VALUE, compute_visibility


@dataclasses.dataclass(frozen=True)
class RowSpec:
    """Describes the inputs of `LayerStack.create_row_context`. Its fields are JSON values.

    Attributes:
        uses_positions: Whether the layers need `position_ids`.
        cls_only: Whether the last layer computes only the first token of each text.
    """

    uses_positions: bool = False
    cls_only: bool = False

    def get_tensor_specs(self) -> dict[str, tf.TensorSpec]:
        """Returns the spec of each input, by name."""
        specs = [tf.TensorSpec([1, 1, None, None], tf.float32, "attention_bias")]
        if self.uses_positions:
            specs.append(tf.TensorSpec([None], tf.int32, "position_ids"))
        if self.cls_only:
            specs.append(tf.TensorSpec([None], tf.int32, "output_indices"))
        return {spec.name: spec for spec in specs}

    def create_inputs(self, lengths: Sequence[int], row_length: int) -> dict[str, np.ndarray]:
        """Returns the inputs for texts of `lengths` that are concatenated and then padded.

        Args:
            lengths: The token count of each text.
            row_length: The token count of the row, at least the sum of `lengths`.
        """
        counts = [*lengths, row_length - sum(lengths)]
        if counts[0] == row_length:  # One text masks nothing, which saves the NumPy calls.
            bias = np.zeros((1, 1, row_length, row_length), np.float32)
        else:
            sequence_ids = np.repeat(np.array([*range(1, len(counts)), 0], np.int32), counts)
            is_visible = compute_visibility(sequence_ids[None, None, :, None], sequence_ids)
            bias = ~is_visible * np.float32(MASK_VALUE)
        inputs: dict[str, np.ndarray] = {"attention_bias": bias}
        offsets = np.array([0, *itertools.accumulate(lengths)], np.int32)
        if self.uses_positions:
            inputs["position_ids"] = np.arange(row_length, dtype=np.int32) - offsets.repeat(counts)
        if self.cls_only:
            inputs["output_indices"] = offsets[:-1]
        return inputs
