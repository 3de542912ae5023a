"""The output layers of tasks. `Encoder.create_head` builds them for a model family."""

from typing import Any

import keras
import tensorflow as tf

from keras_bert.layers.dense import Dense
from keras_bert.layers.dropout import dropout
from keras_bert.layers.normalization import LayerNorm


class LinearHead(Dense):
    """Maps `[vectors, input_size]` to `[vectors, units]`: a transform, dropout and a dense layer.

    Args:
        input_size: The size of each input vector.
        units: The number of logits.
        stddev: The standard deviation of the initial kernel.
        dropout_rate: The dropout rate of the dense layer's input.
        transform: A dense layer to apply first, or None.
        transform_norm: The normalization after `transform`, or None.
    """

    def __init__(
        self,
        input_size: int,
        units: int,
        stddev: float,
        dropout_rate: float = 0.0,
        transform: Dense | None = None,
        transform_norm: LayerNorm | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(input_size, units, stddev, **kwargs)
        self.transform, self.transform_norm = transform, transform_norm
        self.dropout_rate = dropout_rate

    def call(self, inputs: tf.Tensor, seed: tf.Tensor | None = None) -> tf.Tensor:
        if self.transform is not None and self.transform_norm is not None:
            inputs = self.transform_norm(self.transform(inputs))
        return super().call(dropout(inputs, self.dropout_rate, seed))


class MaskedLMHead(keras.layers.Layer):
    """Maps `[tokens, hidden_size]` to float32 logits of shape `[tokens, vocab_size]`.

    Args:
        vocab_size: The number of logits.
        transform: The dense layer from the hidden size to the embedding size.
        transform_norm: The normalization after `transform`.
        use_bias: Whether to add a bias to the product with the word embeddings.
        decoder: An output layer to use instead of the word embeddings, or None.

    Call arguments:
        hidden_states: The encoder's outputs at the masked tokens.
        word_embeddings: `encoder.embeddings.word_embeddings.value`.
    """

    def __init__(
        self,
        vocab_size: int,
        transform: Dense,
        transform_norm: LayerNorm,
        use_bias: bool = True,
        decoder: Dense | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.transform, self.transform_norm, self.decoder = transform, transform_norm, decoder
        self.bias = None
        if use_bias and decoder is None:
            self.bias = self.add_weight((vocab_size,), "zeros", name="bias")
        self.built = True

    def call(self, hidden_states: tf.Tensor, *, word_embeddings: tf.Tensor) -> tf.Tensor:
        values = self.transform_norm(self.transform(hidden_states))
        if self.decoder is not None:
            logits = self.decoder(values)
        else:
            logits = tf.matmul(values, tf.cast(word_embeddings, values.dtype), transpose_b=True)
        if self.bias is not None:
            logits = tf.nn.bias_add(logits, self.bias)
        return tf.cast(logits, tf.float32)
