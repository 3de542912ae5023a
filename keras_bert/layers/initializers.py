"""The initializer of kernels and embedding tables."""

import keras


def create_initializer(stddev: float) -> keras.Initializer:
    """Returns a truncated normal initializer, or zeros if `stddev` is 0.

    Zeros save seconds on a large model whose weights are then restored from a checkpoint.
    """
    if not stddev:
        return keras.initializers.Zeros()
    return keras.initializers.TruncatedNormal(stddev=stddev)
