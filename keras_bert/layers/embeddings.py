"""The encoder's input layer."""

from typing import Any

import keras
import tensorflow as tf

from keras_bert.layers.dense import Dense
from keras_bert.layers.dropout import dropout
from keras_bert.layers.initializers import create_initializer
from keras_bert.layers.normalization import LayerNorm


class Embeddings(keras.layers.Layer):
    """Sums and normalizes each token's word, position and token type embeddings.

    Args:
        vocab_size: The row count of the word table.
        position_count: The row count of the position table, or 0 for no table.
        type_vocab_size: The row count of the token type table, or 0 for no table.
        embedding_size: The column count of the tables.
        position_offset: The row of the position table for position 0.
        stddev: The standard deviation of the initial tables.
        dropout_rate: The dropout rate after `norm`.
        norm: Normalizes the sum.
        projection: Maps `embedding_size` to the hidden size, or None.

    Call arguments:
        token_ids, position_ids, type_ids: `int32[tokens]`.
        seed: The dropout seed, or None for no dropout.
    """

    def __init__(
        self,
        *,
        vocab_size: int,
        position_count: int,
        type_vocab_size: int,
        embedding_size: int,
        position_offset: int,
        stddev: float,
        dropout_rate: float,
        norm: LayerNorm,
        projection: Dense | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)

        def create_table(name: str, row_count: int) -> Any:
            if not row_count:
                return None
            # Without autocast, mixed precision casts only the gathered rows, not the whole table.
            shape = (row_count, embedding_size)
            return self.add_weight(shape, create_initializer(stddev), name=name, autocast=False)

        self.word_embeddings = create_table("word_embeddings", vocab_size)
        self.position_embeddings = create_table("position_embeddings", position_count)
        self.token_type_embeddings = create_table("token_type_embeddings", type_vocab_size)
        self.output_norm = norm
        self.embedding_projection = projection
        self.position_offset = position_offset
        self.dropout_rate = dropout_rate
        self.built = True

    def call(
        self,
        token_ids: tf.Tensor,
        position_ids: tf.Tensor,
        type_ids: tf.Tensor,
        seed: tf.Tensor | None = None,
    ) -> tf.Tensor:
        outputs = _gather_rows(self.word_embeddings, token_ids)
        if self.token_type_embeddings is not None:
            if self.token_type_embeddings.shape[0] == 1:
                type_ids //= 2  # Both texts of a pair use row 0; other types stay out of range.
            outputs += _gather_rows(self.token_type_embeddings, type_ids)
        if self.position_embeddings is not None:
            position_ids += self.position_offset
            outputs += _gather_rows(self.position_embeddings, position_ids)
        outputs = dropout(self.output_norm(outputs), self.dropout_rate, seed)
        if self.embedding_projection is not None:
            outputs = self.embedding_projection(outputs)
        return outputs


def _gather_rows(table: keras.Variable, indices: tf.Tensor) -> tf.Tensor:
    # A gather from the variable itself would make TensorFlow copy the table at every later read.
    return tf.gather(tf.convert_to_tensor(table.value), indices)
