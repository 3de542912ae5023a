"""Converts Python texts to the forms that tasks take."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert.inference.model_metadata import encode_text_batch


def create_text_tensor(texts: Sequence[Any]) -> tf.Tensor:
    """Returns `texts` as a string tensor of shape `[len(texts)]`."""
    return tf.constant(encode_text_batch(texts, "texts"), tf.string)


def get_text_columns(x: Any) -> list[list[str]]:
    """Splits the `x` of `fit` into columns. It holds texts, columns of texts or rows of texts."""
    if not (isinstance(x, tuple) and x and np.ndim(x[0])):
        rows = np.array(x, object)
        x = tuple(rows.T) if rows.ndim == 2 else (x,)
    return [[text.decode(errors="replace") for text in encode_text_batch(c, "x")] for c in x]
