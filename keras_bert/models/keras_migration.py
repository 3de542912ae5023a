"""Loads an `Encoder` from Keras weight files that release 0.1.0 wrote.

Keras keys each weight by the attribute names and class names that lead to it. To read such a
file, an encoder exposes its layers under the stored names too, until its next save or load.
"""

import keras

from keras_bert.layers.transformer_block import TransformerBlock


class TransformerLayer(keras.layers.Layer):
    """A `TransformerBlock`'s layers under their stored names. This class's name is stored too."""

    def __init__(self, block: TransformerBlock) -> None:
        super().__init__()
        self.attention, self.attention_norm = block.attention, block.attention_norm
        self.expand = block.feed_forward.intermediate_dense
        self.contract = block.feed_forward.output_dense
        self.output_norm = block.feed_forward_norm


def add_stored_names(encoder: keras.layers.Layer) -> None:
    """Adds the attributes under which release 0.1.0 stored the layers of `encoder`."""
    # `vars` bypasses Keras's tracking, which would change `encoder.weights`.
    vars(encoder)["blocks"] = [TransformerLayer(block) for block in encoder.layer_stack.blocks]
    vars(encoder.embeddings)["widen"] = encoder.embeddings.embedding_projection


def remove_stored_names(encoder: keras.layers.Layer) -> None:
    """Undoes `add_stored_names`, if it was called on `encoder`."""
    vars(encoder).pop("blocks", None)
    vars(encoder.embeddings).pop("widen", None)
