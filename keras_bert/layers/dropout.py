"""Stateless dropout: explicit seeds make replicas differ and a resumed run repeat exactly.

A seed has shape `[2]`, and its dtype selects the generator. int32 selects TensorFlow's, whose own
kernel is the fastest without XLA. uint32 selects a hash of each element's index, which XLA fuses
into the surrounding ops; it would compile TensorFlow's generator into much slower code.
"""

import tensorflow as tf

# The multipliers of a 32-bit xorshift-multiply hash with low bias.
_HASH_MULTIPLIERS = (0x21F0AAAD, 0x735A2D97)


def create_random_seed() -> tf.Tensor:
    """Returns an `int32[2]` dropout seed that follows `keras.utils.set_random_seed`."""
    return tf.random.uniform([2], maxval=tf.int32.max, dtype=tf.int32)


def split_seed(seed: tf.Tensor | None, count: int) -> list[tf.Tensor | None]:
    """Returns `count` independent seeds of the same dtype, which are all None if `seed` is None."""
    if seed is None:
        return [None] * count
    if _is_hash_seed(seed):
        return tf.unstack(_generate_hash_bits([count, 2], seed[::-1]), count)
    return tf.unstack(tf.random.experimental.stateless_split(seed, count))


def dropout(values: tf.Tensor, rate: float, seed: tf.Tensor | None) -> tf.Tensor:
    """Applies dropout to `values`, unless `seed` is None or `rate` is 0."""
    if seed is None or not rate:
        return values
    if not _is_hash_seed(seed):
        return tf.nn.experimental.stateless_dropout(values, rate, seed)
    threshold = tf.constant(int(rate * 2**32), tf.uint32)
    is_kept = _generate_hash_bits(tf.shape(values), seed) >= threshold
    return tf.where(is_kept, values * (1 / (1 - rate)), tf.zeros([], values.dtype))


def _is_hash_seed(seed: tf.Tensor) -> bool:
    return tf.convert_to_tensor(seed).dtype == tf.uint32


def _generate_hash_bits(shape: tf.Tensor | list[int], seed: tf.Tensor) -> tf.Tensor:
    """Returns uniform uint32 values. Each half of `seed` enters one of two rounds of the hash."""
    indices = tf.cast(tf.reshape(tf.range(tf.reduce_prod(shape)), shape), tf.uint32)
    return _hash_integers(_hash_integers(indices + seed[0]) ^ seed[1])


def _hash_integers(values: tf.Tensor) -> tf.Tensor:
    values ^= tf.bitwise.right_shift(values, 16)
    for multiplier in _HASH_MULTIPLIERS:
        values *= multiplier
        values ^= tf.bitwise.right_shift(values, 15)
    return values
