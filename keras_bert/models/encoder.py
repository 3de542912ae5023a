"""The encoder of every model family."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert.checkpoints import huggingface
from keras_bert.layers.attention import SelfAttention
from keras_bert.layers.attention_context import AttentionContext
from keras_bert.layers.attention_layout import PaddedLayout, UnpaddedLayout
from keras_bert.layers.attention_mask import KerasMask
from keras_bert.layers.dropout import create_random_seed, dropout, split_seed
from keras_bert.layers.heads import LinearHead, MaskedLMHead
from keras_bert.layers.position_encoding import skip_padding_positions
from keras_bert.models import keras_migration, loading, saving
from keras_bert.models.config import EncoderConfig
from keras_bert.models.layer_factory import LayerFactory
from keras_bert.models.layer_stack import LayerStack
from keras_bert.tokenizers.loading import build_tokenizer
from keras_bert.utils.errors import InputError
from keras_bert.utils.forking import check_not_forked
from keras_bert.utils.format_versions import FORMAT_VERSIONS, check_format_version

if TYPE_CHECKING:
    from keras_bert.checkpoints import Checkpoint
    from keras_bert.tokenizers.base import BaseTokenizer

# Maps `hidden_states[tokens, hidden_size]` and `lengths[sequences]` to the layer stack's output.
LayerStackFn = Callable[..., tf.Tensor]
_VERSION_KEY, _LORA_RANK_KEY = "format_version", "lora_rank"
# The default `layer_stack_fn` by the `id` of its encoder.
_overrides = contextvars.ContextVar[Mapping[int, LayerStackFn | None]]("overrides")


@contextlib.contextmanager
def override_layer_stacks(
    encoders: Sequence[Encoder], layer_stack_fns: Sequence[LayerStackFn | None]
) -> Iterator[None]:
    """Gives each of `encoders` its default among `layer_stack_fns`, for calls in a user's model."""
    token = _overrides.set(dict(zip(map(id, encoders), layer_stack_fns, strict=True)))
    try:
        yield
    finally:
        _overrides.reset(token)


@keras.saving.register_keras_serializable("keras_bert")
class Encoder(keras.layers.Layer):
    """Maps rows of token ids to a vector for each token.

    Args:
        config: An `EncoderConfig`, or a dict of its fields.
        zero_initialize: Whether to leave weights at zero, which is faster if they are restored.
        lora_rank: The rank to call `enable_lora` with, or None.

    Call arguments:
        inputs: A dict of integer tensors of shape `[rows, length]`. Only the first is required.
            `input_word_ids`: The token ids.
            `input_mask`: 0 for padding. A token attends to the tokens of its row that have the
            same value, so a padded batch has only ones, and a packed one numbers its texts.
            `input_type_ids`: 0 for the first text of a pair, and 1 for the second.
            `position_ids`: Each token's position in its text. Defaults to its column.
        training: Whether to apply dropout.
        seed: An `int32[2]` dropout seed. Defaults to a random one.
        output_hidden_states: Whether to return `hidden_states`.
        output_attentions: Whether to return `attentions`.
        skip_padding: Whether dense layers skip padding, which is faster but not for XLA.
        layer_stack_fn: A replacement for `layer_stack`, such as an export's.
        cls_only: Whether to return only `cls_output`, `[sequences, hidden_size]`, for the tokens
            at `inputs["cls_indices"]`. The last layer then skips all other tokens.

    Returns:
        A dict.
        `sequence_output`: `[rows, length, hidden_size]`, with a Keras mask of the padding.
        `pooled_output`: `[rows, hidden_size]`, from the first token of each row.
        `hidden_states`: The embeddings, then each layer's output.
        `attentions`: Each layer's probabilities, `[rows, heads, length, length]`. Those of a
            pruned head are 0.
    """

    def __init__(
        self,
        config: EncoderConfig | dict[str, Any],
        zero_initialize: bool = False,
        lora_rank: int | None = None,
        **kwargs: Any,
    ) -> None:
        check_not_forked()
        super().__init__(**kwargs)
        self.config = config if isinstance(config, EncoderConfig) else EncoderConfig(**config)
        policy, size = self.dtype_policy, self.config.hidden_size
        self.embeddings = LayerFactory(self.config, policy, zero_initialize).create_embeddings()
        self.layer_stack = LayerStack(
            self.config, zero_initialize, dtype=policy, name="layer_stack"
        )
        self.pooler = None
        if activation := self.config.pooler_act:  # Always random: a checkpoint may not have one.
            factory = LayerFactory(self.config, policy)
            self.pooler = factory.create_dense("pooler", size, size, activation)
        self._keras_mask_layer = KerasMask(dtype=policy, name="keras_mask")
        self._load_tokenizer: Callable[[], BaseTokenizer] | None = None
        self.lora_rank: int | None = None
        if lora_rank is not None:
            self.enable_lora(lora_rank)
        self.built = True

    @classmethod
    def from_pretrained(
        cls, name: str | os.PathLike[str], revision: str | None = None, **kwargs: Any
    ) -> Encoder:
        """Loads the encoder of any model that `keras_bert.load` opens.

        Args:
            name: A Hugging Face name, a model directory, a Google checkpoint or a `.keras` file.
            revision: The commit, branch or tag of a Hugging Face name.
            **kwargs: Arguments of `keras.layers.Layer`, such as `dtype`.
        """
        return cls.from_checkpoint(loading.read_checkpoint(name, revision=revision), **kwargs)

    @classmethod
    def from_checkpoint(
        cls, checkpoint: Checkpoint, config: EncoderConfig | None = None, **kwargs: Any
    ) -> Encoder:
        """Builds an encoder with the weights of `checkpoint`; a missing pooler stays random.

        Args:
            checkpoint: The source of the weights.
            config: A configuration to use instead of the checkpoint's.
            **kwargs: Arguments of `keras.layers.Layer`, such as `dtype`.
        """
        config = config or loading.read_encoder_config(checkpoint)
        encoder = cls(config, zero_initialize=True, **kwargs)
        loading.restore_encoder(checkpoint, encoder)
        source = dataclasses.replace(checkpoint, weights={}, module_weights={})
        encoder._load_tokenizer = functools.partial(build_tokenizer, source)
        return encoder

    def save_pretrained(
        self,
        directory: str | os.PathLike[str],
        tokenizer: BaseTokenizer | None = None,
        overwrite: bool = False,
    ) -> None:
        """Writes a model directory that `keras_bert.load` and transformers' `AutoModel` open.

        Args:
            directory: The output directory.
            tokenizer: The tokenizer to store. Defaults to that of the model it was loaded from.
            overwrite: Whether to replace a model in `directory`.
        """
        if tokenizer is None:
            if self._load_tokenizer is None:
                raise InputError("This encoder was not loaded from a model: pass `tokenizer`.")
            tokenizer = self._load_tokenizer()
        checkpoint = saving.create_checkpoint(tokenizer, self, [], "Model")
        huggingface.write(checkpoint, os.fspath(directory), overwrite)

    def enable_lora(self, rank: int) -> None:
        """Freezes the embeddings and layers, and adds trainable low-rank updates (LoRA).

        The updates apply to each layer's query and value kernels, and start at zero. The pooler
        stays trainable. `save_pretrained` and exports merge the updates into the kernels.

        Args:
            rank: The rank of each update, from 1 to `hidden_size`.
        """
        if self.lora_rank is not None:
            raise InputError(f"LoRA is already enabled, with rank {self.lora_rank}.")
        if not isinstance(rank, int) or not 1 <= rank <= self.config.hidden_size:
            raise InputError(
                f"`lora_rank` must be between 1 and {self.config.hidden_size} (hidden_size); "
                f"received {rank!r}."
            )
        for variable in (*self.embeddings.weights, *self.layer_stack.weights):
            variable.trainable = False
        for block in self.layer_stack.blocks:
            if isinstance(block.attention, SelfAttention):
                block.attention.enable_lora(rank)
        self.lora_rank = rank

    def create_head(self, name: str, units: int, input_size: int | None = None) -> LinearHead:
        """Returns a new output layer with the family's dropout and transform.

        Args:
            name: `classifier`, `tagger`, `multiple_choice` or `span`.
            units: The number of logits.
            input_size: The size of its input vectors. Defaults to `hidden_size`.
        """
        factory = LayerFactory(self.config, self.dtype_policy)
        return factory.create_linear_head(name, units, input_size)

    def create_masked_lm_head(self) -> MaskedLMHead:
        """Returns a new masked language model head of the encoder's family."""
        return LayerFactory(self.config, self.dtype_policy).create_masked_lm_head()

    def call(
        self,
        inputs: Mapping[str, tf.Tensor],
        training: bool = False,
        seed: tf.Tensor | None = None,
        output_hidden_states: bool = False,
        output_attentions: bool = False,
        skip_padding: bool = False,
        layer_stack_fn: LayerStackFn | None = None,
        cls_only: bool = False,
    ) -> dict[str, Any]:
        if layer_stack_fn is None and not (output_hidden_states or output_attentions):
            layer_stack_fn = _overrides.get({}).get(id(self))
        if training and seed is None:
            seed = create_random_seed()
        seeds = split_seed(seed if training else None, self.config.num_hidden_layers + 1)
        embeddings, context = self.embed(inputs, seeds[0], skip_padding or bool(layer_stack_fn))
        context.output_attentions, layout = output_attentions, context.layout
        if cls_only:
            context.output_indices = layout.get_token_indices(inputs["cls_indices"])

        attentions: list[tf.Tensor | None] = []
        if layer_stack_fn is not None:
            hidden_states = [_call_layer_stack_fn(layer_stack_fn, embeddings, context)]
        elif output_hidden_states or output_attentions:
            hidden_states, attentions = self.layer_stack.compute_layer_outputs(
                embeddings, context, seeds[1:]
            )
        else:
            hidden_states = [self.layer_stack(embeddings, context=context, seeds=seeds[1:])]
        if cls_only:
            return {"cls_output": hidden_states[-1]}

        sequence_output = layout.unflatten(hidden_states[-1])
        first_tokens = tf.reshape(sequence_output[:, :1], [-1, self.config.hidden_size])
        outputs: dict[str, Any] = {
            "sequence_output": self._keras_mask_layer([sequence_output, layout.input_mask != 0]),
            "pooled_output": self.pool(first_tokens),
        }
        if output_hidden_states:
            outputs["hidden_states"] = [layout.unflatten(values) for values in hidden_states]
        if output_attentions:
            outputs["attentions"] = [
                self._pad_pruned_heads(probabilities, index, layout)
                for index, probabilities in enumerate(attentions)
            ]
        return outputs

    def embed(
        self,
        inputs: Mapping[str, tf.Tensor],
        seed: tf.Tensor | None = None,
        skip_padding: bool = False,
    ) -> tuple[tf.Tensor, AttentionContext]:
        """Returns the `[tokens, hidden_size]` input of `layer_stack`, and its context.

        `inputs`, `seed` and `skip_padding` are as in `call`, but any `seed` enables dropout.
        """
        config, token_ids = self.config, tf.cast(inputs["input_word_ids"], tf.int32)
        zeros = tf.zeros_like(token_ids)
        input_mask = tf.cast(inputs.get("input_mask", zeros + 1), tf.int32)
        layout = (UnpaddedLayout if skip_padding else PaddedLayout)(input_mask, self.compute_dtype)
        position_ids = inputs.get("position_ids", zeros + tf.range(layout.row_length))
        position_ids = table_positions = tf.cast(position_ids, tf.int32)
        type_ids = tf.cast(inputs.get("input_type_ids", zeros), tf.int32)
        if tf.executing_eagerly():  # In a graph, the gather from each table checks its indices.
            _check_range("input_word_ids", token_ids, config.vocab_size)
            _check_range("input_type_ids", type_ids, config.token_type_count)
            _check_range("position_ids", position_ids, config.max_length)
        if config.position_offset:
            is_padding = token_ids == config.position_offset - 1
            table_positions = skip_padding_positions(position_ids, is_padding)
        flat_ids = map(layout.flatten, (token_ids, table_positions, type_ids))
        embeddings = self.embeddings(*flat_ids, seed=seed)
        return embeddings, AttentionContext(layout, layout.flatten(position_ids))

    def pool(self, first_tokens: tf.Tensor) -> tf.Tensor:
        """Applies the pooler, if there is one, to `first_tokens`, `[sequences, hidden_size]`."""
        return first_tokens if self.pooler is None else self.pooler(first_tokens)

    def pool_sequences(
        self,
        hidden_states: tf.Tensor,
        batch: Mapping[str, tf.Tensor],
        seed: tf.Tensor | None = None,
        head_name: str = "classifier",
    ) -> tf.Tensor:
        """Returns the `[sequences, hidden_size]` input of a classifier or multiple-choice head.

        Args:
            hidden_states: `sequence_output`, reshaped to `[rows * length, hidden_size]`.
            batch: The result of `packing.pack`.
            seed: The head's dropout seed, or None for no dropout.
            head_name: The head's name, on which the dropout of the pooler's input depends.
        """
        if self.config.classifier_pooling == "cls":
            vectors = tf.gather(hidden_states, batch["cls_indices"])
        else:
            sequence_ids = tf.reshape(batch["input_mask"], [-1]) - 1  # Segment ops skip -1.
            means = tf.math.unsorted_segment_mean(
                tf.cast(hidden_states, tf.float32), sequence_ids, tf.size(batch["cls_indices"])
            )
            vectors = tf.cast(means, hidden_states.dtype)
        if rate := self.config.get_dropout_rate(f"{head_name}_pooler"):
            vectors = dropout(vectors, rate, split_seed(seed, 1)[0])
        return self.pool(vectors)

    def _pad_pruned_heads(
        self, probabilities: tf.Tensor | None, layer_index: int, layout: PaddedLayout
    ) -> tf.Tensor:
        """Returns the `probabilities` of the layer `layer_index`, with zeros for pruned heads."""
        indices = self.config.get_head_indices(layer_index)
        if len(indices) == self.config.num_attention_heads:
            return probabilities
        zeros = tf.zeros([layout.row_count, *[layout.row_length] * 2], self.compute_dtype)
        heads = (
            dict(zip(indices, tf.unstack(probabilities, axis=1), strict=True)) if indices else {}
        )
        return tf.stack([heads.get(i, zeros) for i in range(self.config.num_attention_heads)], 1)

    def get_config(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self.config)
        frozen_weights = [i for i, weight in enumerate(self.weights) if not weight.trainable]
        encoder_config = {"lora_rank": self.lora_rank, "frozen_weights": frozen_weights}
        return super().get_config() | {"config": fields} | encoder_config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Encoder:
        config = dict(config)
        frozen_weights = config.pop("frozen_weights", None)
        encoder = cls(**config)
        # Keras stores only this layer's `trainable`, and does not pass it on to sublayers.
        for index, weight in enumerate(encoder.weights):
            is_frozen = index in frozen_weights if frozen_weights else not encoder.trainable
            weight.trainable = weight.trainable and not is_frozen
        return encoder

    def save_own_variables(self, store: Any) -> None:
        keras_migration.remove_stored_names(self)
        super().save_own_variables(store)
        store[_VERSION_KEY] = np.array(FORMAT_VERSIONS["keras_file"])
        if self.lora_rank:
            store[_LORA_RANK_KEY] = np.array(self.lora_rank)

    def load_own_variables(self, store: Any) -> None:
        keras_migration.remove_stored_names(self)
        values = {key: store[key] for key in store.keys()}  # noqa: SIM118
        if _VERSION_KEY in values:
            check_format_version("keras_file", int(values.pop(_VERSION_KEY)), "The weights file")
        else:
            keras_migration.add_stored_names(self)
        # Keras would skip the stored adapters of an encoder that has none.
        if (rank := int(values.pop(_LORA_RANK_KEY, 0))) and self.lora_rank is None:
            self.enable_lora(rank)
        super().load_own_variables(values)


def _call_layer_stack_fn(
    layer_stack_fn: LayerStackFn, embeddings: tf.Tensor, context: AttentionContext
) -> tf.Tensor:
    layout = context.layout
    rows = tf.range(layout.row_count)[:, None]
    sequences = tf.unique_with_counts(layout.flatten(layout.input_mask * layout.row_count + rows))
    if context.output_indices is None:
        return layer_stack_fn(embeddings, sequences.count)
    outputs = layer_stack_fn(embeddings, sequences.count, cls_only=True)
    return tf.gather(outputs, tf.gather(sequences.idx, context.output_indices))


def _check_range(name: str, ids: tf.Tensor, limit: int) -> None:
    values = ids.numpy()
    if (invalid_values := values[(values < 0) | (values >= limit)]).size:
        raise InputError(f"{name} must be between 0 and {limit - 1}; received {invalid_values[0]}.")
