"""The dense layer."""

from typing import Any

import keras
import tensorflow as tf

from keras_bert.layers.activations import ACTIVATIONS
from keras_bert.layers.initializers import create_initializer
from keras_bert.layers.lora import LoRAAdapter


class Dense(keras.layers.Layer):
    """Maps `[tokens, input_size]` to `[tokens, units]` with ops that TensorFlow fuses on a CPU.

    Args:
        input_size: The size of each input vector.
        units: The size of each output vector.
        stddev: The standard deviation of the initial kernel.
        activation: A key of `ACTIVATIONS`, or None.
        use_bias: Whether to add a bias.
    """

    def __init__(
        self,
        input_size: int,
        units: int,
        stddev: float,
        activation: str | None = None,
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.activation = activation
        self.kernel = self.add_weight(
            (input_size, units), create_initializer(stddev), name="kernel"
        )
        self.bias = self.add_weight((units,), "zeros", name="bias") if use_bias else None
        self.lora: LoRAAdapter | None = None
        self.built = True

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        outputs = tf.matmul(inputs, self.kernel)
        if self.bias is not None:
            outputs = tf.nn.bias_add(outputs, self.bias)
        if self.lora is not None:
            outputs += self.lora(inputs)
        return ACTIVATIONS[self.activation](outputs) if self.activation else outputs
