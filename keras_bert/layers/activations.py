"""Activation functions, by their names in a Hugging Face `config.json`."""

import functools

import tensorflow as tf

_approximate_gelu = functools.partial(tf.nn.gelu, approximate=True)

ACTIVATIONS = {
    "gelu": tf.nn.gelu,
    "gelu_python": tf.nn.gelu,
    "gelu_accurate": _approximate_gelu,
    "gelu_fast": _approximate_gelu,
    "gelu_new": _approximate_gelu,
    "gelu_python_tanh": _approximate_gelu,
    "gelu_pytorch_tanh": _approximate_gelu,
    "relu": tf.nn.relu,
    "silu": tf.nn.silu,
    "swish": tf.nn.silu,
    "tanh": tf.nn.tanh,
}
