"""Builds the layers that an `EncoderConfig` describes."""

import dataclasses
import math

import keras

from keras_bert.layers import attention_scorers
from keras_bert.layers.attention import SelfAttention
from keras_bert.layers.dense import Dense
from keras_bert.layers.embeddings import Embeddings
from keras_bert.layers.feed_forward import FeedForward
from keras_bert.layers.heads import LinearHead, MaskedLMHead
from keras_bert.layers.normalization import LayerNorm
from keras_bert.layers.position_encoding import RelativePositionBias
from keras_bert.layers.removed_sublayer import Bias, RemovedSublayer
from keras_bert.layers.transformer_block import TransformerBlock
from keras_bert.models.config import EncoderConfig
from keras_bert.models.families.modernbert import LOCAL_LAYER


@dataclasses.dataclass(frozen=True)
class LayerFactory:
    """Creates layers whose names are the paths in `ModelFamilySpec`.

    Attributes:
        config: The encoder's configuration.
        dtype: The dtype policy of every layer.
        zero_initialize: Whether kernels and embeddings start at zero, to be restored later.
    """

    config: EncoderConfig
    dtype: keras.DTypePolicy
    zero_initialize: bool = False

    @property
    def stddev(self) -> float:
        return 0.0 if self.zero_initialize else self.config.initializer_range

    @property
    def embedding_size(self) -> int:
        return self.config.embedding_size or self.config.hidden_size

    def create_dense(
        self,
        name: str,
        input_size: int,
        units: int,
        activation: str | None = None,
        use_bias: bool = True,
        is_residual_output: bool = False,
    ) -> Dense:
        stddev = self.stddev
        if is_residual_output and self.config.family.has_pre_norm:
            # This keeps the variance of the unnormalized residual stream independent of depth.
            stddev /= math.sqrt(2 * self.config.num_hidden_layers)
        return Dense(input_size, units, stddev, activation, use_bias, dtype=self.dtype, name=name)

    def create_norm(self, name: str, size: int | None = None) -> LayerNorm:
        config = self.config
        size = size or config.hidden_size
        return LayerNorm(size, config.layer_norm_eps, config.norm_bias, dtype=self.dtype, name=name)

    def create_embeddings(self) -> Embeddings:
        config, projection = self.config, None
        if config.embedding_size:
            projection = self.create_dense("projection", config.embedding_size, config.hidden_size)
        has_position_table = not config.family.has_rotary_embeddings
        return Embeddings(
            vocab_size=config.vocab_size,
            position_count=config.max_position_embeddings if has_position_table else 0,
            type_vocab_size=config.type_vocab_size,
            embedding_size=self.embedding_size,
            position_offset=config.position_offset,
            stddev=self.stddev,
            dropout_rate=config.get_dropout_rate("embeddings"),
            norm=self.create_norm("norm", self.embedding_size),
            projection=projection,
            dtype=self.dtype,
            name="embeddings",
        )

    def create_relative_bias(self) -> RelativePositionBias | None:
        if not self.config.family.has_relative_bias:
            return None
        head_count = self.config.num_attention_heads
        return RelativePositionBias(head_count, self.stddev, dtype=self.dtype, name="relative_bias")

    def create_block(
        self, layer_index: int, relative_bias: RelativePositionBias | None
    ) -> TransformerBlock:
        config, pre_norm = self.config, self.config.family.has_pre_norm
        is_input_normalized = pre_norm and layer_index == 0  # by the embeddings
        attention = self._create_attention(layer_index, relative_bias)
        attention_norm = None if is_input_normalized else self.create_norm("attention_norm")
        feed_forward = self._create_feed_forward(layer_index)
        feed_forward_norm = self.create_norm("feed_forward_norm")
        for sublayer, norm in [(attention, attention_norm), (feed_forward, feed_forward_norm)]:
            if pre_norm and norm is not None and isinstance(sublayer, RemovedSublayer):
                norm.trainable = False  # It is stored but never called, so it has no gradient.
        return TransformerBlock(
            attention=attention,
            attention_norm=attention_norm,
            feed_forward=feed_forward,
            feed_forward_norm=feed_forward_norm,
            pre_norm=pre_norm,
            attention_dropout_rate=config.get_dropout_rate("attention_output"),
            feed_forward_dropout_rate=config.get_dropout_rate("feed_forward_output"),
            dtype=self.dtype,
            name=f"layer_{layer_index}",
        )

    def create_linear_head(self, name: str, units: int, input_size: int | None) -> LinearHead:
        config, transform, transform_norm = self.config, None, None
        if config.family.has_head_transform and input_size in (None, config.hidden_size):
            transform, transform_norm = self._create_head_transform(config.hidden_size)
        return LinearHead(
            input_size or config.hidden_size,
            units,
            self.stddev,
            config.get_dropout_rate(name),
            transform,
            transform_norm,
            dtype=self.dtype,
            name=name,
        )

    def create_masked_lm_head(self) -> MaskedLMHead:
        config, size, decoder = self.config, self.embedding_size, None
        transform, transform_norm = self._create_head_transform(size)
        if not config.tie_word_embeddings:
            decoder = self.create_dense(
                "decoder", size, config.vocab_size, None, config.decoder_bias
            )
        return MaskedLMHead(
            config.vocab_size,
            transform,
            transform_norm,
            config.decoder_bias,
            decoder,
            dtype=self.dtype,
            name="masked_lm",
        )

    def _create_head_transform(self, units: int) -> tuple[Dense, LayerNorm]:
        config = self.config
        activation = (
            config.classifier_activation or config.family.masked_lm_activation or config.hidden_act
        )
        dense = self.create_dense(
            "transform", config.hidden_size, units, activation, config.classifier_bias
        )
        return dense, self.create_norm("norm", units)

    def _create_removed_sublayer(
        self, name: str, output_name: str, use_bias: bool
    ) -> RemovedSublayer:
        size = self.config.hidden_size
        bias = Bias(size, dtype=self.dtype, name=output_name) if use_bias else None
        return RemovedSublayer(bias, dtype=self.dtype, name=name)

    def _create_attention(
        self, layer_index: int, relative_bias: RelativePositionBias | None
    ) -> SelfAttention | RemovedSublayer:
        config, size, use_bias = self.config, self.config.hidden_size, self.config.attention_bias
        is_local = config.get_layer_type(layer_index) == LOCAL_LAYER
        head_indices = config.get_head_indices(layer_index)
        if not head_indices:
            return self._create_removed_sublayer("attention", "projection", use_bias)
        inner_size = len(head_indices) * config.head_size
        scorer = attention_scorers.DotProductScorer()
        if config.family.has_rotary_embeddings:
            theta = config.local_rope_theta if is_local else config.global_rope_theta
            scorer = attention_scorers.RotaryScorer(theta)
        elif relative_bias is not None:
            scorer = attention_scorers.RelativeBiasScorer(relative_bias, head_indices)
        return SelfAttention(
            self.create_dense("query_key_value", size, 3 * inner_size, use_bias=use_bias),
            self.create_dense(
                "projection", inner_size, size, use_bias=use_bias, is_residual_output=True
            ),
            len(head_indices),
            scorer,
            config.attention_probs_dropout_prob,
            config.max_length,
            window_radius=config.local_attention // 2 if is_local else None,
            dtype=self.dtype,
            name="attention",
        )

    def _create_feed_forward(self, layer_index: int) -> FeedForward | RemovedSublayer:
        config, is_gated = self.config, self.config.family.has_gated_feed_forward
        size, use_bias = config.hidden_size, config.mlp_bias
        inner_size = config.get_intermediate_size(layer_index)
        if not inner_size:
            return self._create_removed_sublayer("feed_forward", "output_dense", use_bias)
        units = 2 * inner_size if is_gated else inner_size
        return FeedForward(
            self.create_dense("intermediate_dense", size, units, use_bias=use_bias),
            self.create_dense(
                "output_dense", inner_size, size, use_bias=use_bias, is_residual_output=True
            ),
            config.hidden_act,
            is_gated,
            config.get_dropout_rate("feed_forward_intermediate"),
            dtype=self.dtype,
            name="feed_forward",
        )
