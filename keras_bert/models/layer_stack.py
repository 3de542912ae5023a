"""The encoder's transformer layers, which are the unit that an export accelerates."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_bert.layers import packing
from keras_bert.layers.attention_context import AttentionContext
from keras_bert.layers.attention_layout import SingleRowLayout, UnpaddedLayout
from keras_bert.layers.row_inputs import RowSpec
from keras_bert.models.config import EncoderConfig
from keras_bert.models.families.modernbert import LOCAL_LAYER
from keras_bert.models.layer_factory import LayerFactory
from keras_bert.tokenizers.sequences import Sequences
from keras_bert.utils import segment_ops

Seeds = Sequence[tf.Tensor | None]


class LayerStack(keras.layers.Layer):
    """The transformer blocks, the position weights that they share, and the final norm.

    Args:
        config: The encoder's configuration.
        zero_initialize: Whether kernels start at zero, to be restored later.

    Call arguments:
        hidden_states: `[tokens, hidden_size]`, the input of the layer `start_layer`.
        context: The `AttentionContext`.
        seeds: A dropout seed for each layer of the whole stack, or None for no dropout.
        start_layer: The index of the first layer to run.
        stop_layer: The index after the last layer to run. Defaults to `num_hidden_layers`, which
            is also the only value for which `final_norm` is applied.

    Returns:
        `[tokens, hidden_size]`, or `[outputs, hidden_size]` with `context.output_indices`.
    """

    def __init__(self, config: EncoderConfig, zero_initialize: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config = config
        factory = LayerFactory(config, self.dtype_policy, zero_initialize)
        block_count = 1 if config.shared_layers else config.num_hidden_layers
        relative_bias = factory.create_relative_bias()
        # Training checkpoints store weights in the order of these assignments.
        self.blocks = [factory.create_block(index, relative_bias) for index in range(block_count)]
        self.relative_bias = relative_bias
        self.final_norm = factory.create_norm("final_norm") if config.family.has_pre_norm else None
        self.built = True

    def call(
        self,
        hidden_states: tf.Tensor,
        *,
        context: AttentionContext,
        seeds: Seeds | None = None,
        start_layer: int = 0,
        stop_layer: int | None = None,
    ) -> tf.Tensor:
        outputs = hidden_states
        for layer_outputs in self._run_layers(
            hidden_states, context, seeds, start_layer, stop_layer
        ):
            outputs, _ = layer_outputs
        return outputs

    def apply_to_sequences(
        self, hidden_states: tf.Tensor, lengths: tf.Tensor, cls_only: bool = False, **kwargs: Any
    ) -> tf.Tensor:
        """Packs sequences into rows and runs layers on them. This is a `layer_stack_fn`.

        Args:
            hidden_states: `[tokens, hidden_size]`, with the sequences in order and no padding.
            lengths: `int32[sequences]`.
            cls_only: Whether the last layer computes only the first token of each sequence.
            **kwargs: `start_layer` and `stop_layer`.

        Returns:
            `[tokens, hidden_size]`, or `[sequences, hidden_size]` with `cls_only`.
        """
        token_indices = tf.range(tf.shape(hidden_states)[0])
        batch = packing.pack(Sequences(token_indices, token_indices, lengths))
        layout = UnpaddedLayout(batch["input_mask"], self.compute_dtype)
        order = layout.flatten(batch["input_word_ids"])
        inverse_order = tf.math.invert_permutation(order)
        context = AttentionContext(layout, layout.flatten(batch["position_ids"]))
        if cls_only:
            context.output_indices = tf.gather(inverse_order, segment_ops.compute_offsets(lengths))
        outputs = self(tf.gather(hidden_states, order), context=context, **kwargs)
        return outputs if cls_only else tf.gather(outputs, inverse_order)

    def compute_layer_outputs(
        self, hidden_states: tf.Tensor, context: AttentionContext, seeds: Seeds | None = None
    ) -> tuple[list[tf.Tensor], list[tf.Tensor | None]]:
        """Runs all layers. `hidden_states`, `context` and `seeds` are as in `call`.

        Returns:
            `hidden_states` followed by each layer's output, and each layer's attention
            probabilities, which may be None unless `context.output_attentions` is set.
        """
        outputs, probabilities = zip(*self._run_layers(hidden_states, context, seeds), strict=True)
        return [hidden_states, *outputs], list(probabilities)

    def get_row_spec(self, cls_only: bool = False) -> RowSpec:
        """Describes the inputs of `create_row_context`. `cls_only` is as in `RowSpec`."""
        config, family = self.config, self.config.family
        layer_types = {config.get_layer_type(index) for index in range(config.num_hidden_layers)}
        uses_positions = (
            family.has_rotary_embeddings or family.has_relative_bias or LOCAL_LAYER in layer_types
        )
        return RowSpec(uses_positions, cls_only)

    def create_row_context(
        self, inputs: Mapping[str, tf.Tensor], fused_layer_norm: bool = False
    ) -> AttentionContext:
        """Returns the context of one packed row, from `inputs`, the tensors of a `RowSpec`."""
        bias = tf.cast(inputs["attention_bias"], self.compute_dtype)
        layout = SingleRowLayout(bias)
        return AttentionContext(
            layout, inputs.get("position_ids"), inputs.get("output_indices"), fused_layer_norm
        )

    def _run_layers(
        self,
        hidden_states: tf.Tensor,
        context: AttentionContext,
        seeds: Seeds | None,
        start_layer: int = 0,
        stop_layer: int | None = None,
    ) -> Iterator[tuple[tf.Tensor, tf.Tensor | None]]:
        layer_count = self.config.num_hidden_layers
        stop_layer = layer_count if stop_layer is None else stop_layer
        if not 0 <= start_layer < stop_layer <= layer_count:
            raise ValueError(
                f"Expected 0 <= start_layer < stop_layer <= {layer_count}; received "
                f"start_layer={start_layer}, stop_layer={stop_layer}."
            )
        for index in range(start_layer, stop_layer):
            hidden_states, probabilities = self.blocks[index % len(self.blocks)](
                hidden_states,
                context=context,
                seed=seeds[index] if seeds else None,
                output_indices=context.output_indices if index == stop_layer - 1 else None,
            )
            if self.final_norm is not None and index == layer_count - 1:
                hidden_states = self.final_norm(hidden_states, fused=context.fused_layer_norm)
            yield hidden_states, probabilities
