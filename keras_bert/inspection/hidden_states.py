"""Each token's hidden states, in the format of Google's `extract_features.py`."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert.layers import packing
from keras_bert.tasks.keras_facade import Task
from keras_bert.tasks.text_inputs import create_text_tensor
from keras_bert.tokenizers import sequences
from keras_bert.utils.errors import InputError

_DEFAULT_LAYER_COUNT = 4


def encode_texts(
    task: Task, texts: Sequence[str], pairs: Sequence[str | None] | None
) -> tuple[sequences.Sequences, tf.Tensor]:
    """Returns the sequences of `texts` and any of `pairs`, and whether each was truncated."""
    pairs = pairs or [None] * len(texts)
    return sequences.encode_and_truncate(
        task.tokenizer,
        task.max_length,
        create_text_tensor(texts),
        create_text_tensor([pair or "" for pair in pairs]),
        tf.constant([pair is not None for pair in pairs], tf.bool),
    )


def extract_features(
    task: Task,
    texts: Sequence[str],
    pairs: Sequence[str | None] | None = None,
    layers: Sequence[int] | None = None,
) -> list[list[dict[str, Any]]]:
    """Returns the outputs of selected layers for every token.

    Args:
        task: Any task, for its tokenizer and encoder.
        texts: The texts, which are truncated to `task.max_length` tokens.
        pairs: The second text of each input, or None for a single text.
        layers: Layer indices, where 0 is the first and -1 the last. By default, the last four.

    Returns:
        For each text, a list of `{"token", "layers": [{"index", "values"}]}`.
    """
    layer_count = task.encoder.config.num_hidden_layers
    if layers is None:
        layers = range(-1, -min(layer_count, _DEFAULT_LAYER_COUNT) - 1, -1)
    if invalid_indices := [index for index in layers if not -layer_count <= index < layer_count]:
        raise InputError(
            f"`layers` must be between {-layer_count} and {layer_count - 1}; received "
            f"{invalid_indices[0]}."
        )
    encoded, _ = encode_texts(task, texts, pairs)
    batch = packing.pack(encoded)
    outputs = task.encoder(batch, output_hidden_states=True, skip_padding=True)
    layer_outputs = outputs["hidden_states"][1:]

    def gather_vectors(layer_index: int) -> list[list[float]]:
        vectors = tf.reshape(layer_outputs[layer_index], [-1, task.encoder.config.hidden_size])
        vectors = tf.gather(vectors, batch["token_indices"])
        return vectors.numpy().astype(np.float64).round(6).tolist()

    vectors, vocabulary = {i: gather_vectors(i) for i in layers}, task.tokenizer.vocabulary
    tokens = (
        {
            "token": vocabulary[token_id],
            "layers": [{"index": index, "values": vectors[index][offset]} for index in layers],
        }
        for offset, token_id in enumerate(encoded.ids.numpy())
    )
    return [list(itertools.islice(tokens, length)) for length in encoded.lengths.numpy()]
