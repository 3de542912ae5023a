"""AdamW and LAMB as BERT is trained with them, including clipping and loss scaling.

Under `tf.distribute`, Keras's optimizers clip and check for overflow before the gradients are
summed over replicas. Its LAMB also leaves weight decay out of the trust ratio.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_bert.training import collectives
from keras_bert.training.config import TrainingConfig
from keras_bert.utils.errors import InputError

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-6
INITIAL_LOSS_SCALE = 2.0**15
LOSS_SCALE_GROWTH_STEPS = 2000


@keras.saving.register_keras_serializable("keras_bert")
class BertOptimizer(keras.optimizers.Optimizer):
    """AdamW or LAMB, with results that do not depend on the number of replicas.

    Bias correction counts each variable's own updates, so a variable that has no gradient in a
    step is not affected by that step.

    Args:
        learning_rate: A float or a `keras.optimizers.schedules.LearningRateSchedule`.
        weight_decay: Decoupled weight decay of kernels and embeddings. Biases and normalization
            weights have none.
        global_clipnorm: The maximum global norm of the summed gradients, or None.
        bias_correction: Whether to correct the bias of the moment estimates.
        use_trust_ratio: Whether to scale each decayed variable's update as LAMB does.
        use_loss_scale: Whether to use a dynamic loss scale, as float16 requires. A step whose
            gradients overflow is then skipped, and halves the scale.
        name: The optimizer's name.
    """

    def __init__(
        self,
        learning_rate: Any = 5e-5,
        weight_decay: float = TrainingConfig.weight_decay,
        global_clipnorm: float | None = TrainingConfig.clip_norm,
        bias_correction: bool = True,
        use_trust_ratio: bool = False,
        use_loss_scale: bool = False,
        name: str = "bert_optimizer",
    ) -> None:
        super().__init__(learning_rate, weight_decay, global_clipnorm=global_clipnorm, name=name)
        self.bias_correction = bias_correction
        self.use_trust_ratio = use_trust_ratio
        self.use_loss_scale = use_loss_scale

    def build(self, variables: Sequence[keras.Variable]) -> None:
        """Creates the optimizer state for `variables`."""
        if self.built:
            return
        super().build(variables)
        self._indices = {id(variable): index for index, variable in enumerate(variables)}
        self.first_moments, self.second_moments = self.add_optimizer_variables(
            variables, ["first_moment", "second_moment"]
        )
        # float32, because TensorFlow places int32 variables in host memory, outside XLA's reach.
        self.update_counts = self.add_variable([len(variables)], "zeros", "float32", name="counts")
        initializer = keras.initializers.Constant(INITIAL_LOSS_SCALE)
        self.loss_scale = self.add_variable([], initializer, "float32", name="loss_scale")

    def scale_loss(self, loss: tf.Tensor) -> tf.Tensor:
        """Multiplies `loss` by the loss scale, so that small gradients do not underflow."""
        if not self.use_loss_scale:
            return loss
        return loss * (self.loss_scale.value if self.built else INITIAL_LOSS_SCALE)

    def apply(self, grads: Sequence[Any], trainable_variables: Any = None) -> None:
        """Sums one replica's `grads` over all replicas and applies them, as Keras expects."""
        variables = trainable_variables or self._trainable_variables
        self.build(variables)
        pairs = [pair for pair in zip(grads, variables, strict=True) if pair[0] is not None]
        gradients = collectives.sum_over_replicas([tf.convert_to_tensor(g) for g, _ in pairs])
        self.apply_summed_gradients(gradients, [v for _, v in pairs], self.learning_rate)
        self.iterations.assign_add(1)

    def apply_summed_gradients(
        self,
        gradients: Sequence[tf.Tensor],
        variables: Sequence[keras.Variable],
        learning_rate: tf.Tensor,
    ) -> tf.Tensor:
        """Updates this replica's copy of `variables`, with no collective op, so XLA can compile it.

        The caller increments `iterations`.

        Args:
            gradients: Dense gradients of the scaled loss, already summed over all replicas.
            variables: The variable of each gradient.
            learning_rate: A float32 scalar.

        Returns:
            The global norm of the unscaled gradients, before clipping.
        """
        if not all(id(variable) in self._indices for variable in variables):
            raise InputError("The optimizer was built for other weights: call `compile` again.")
        scale = self.scale_loss(tf.constant(1.0))
        norm = compute_global_norm(gradients) / scale
        limit = self.global_clipnorm
        multiplier = (limit / tf.maximum(norm, limit) if limit else 1.0) / scale

        def update() -> tf.Tensor:
            self._update_variables(gradients, multiplier, variables, learning_rate)
            is_growth_step = (self.iterations.value + 1) % LOSS_SCALE_GROWTH_STEPS == 0
            return tf.where(is_growth_step, scale * 2, scale)

        if self.use_loss_scale:
            self.loss_scale.value.assign(
                tf.cond(tf.math.is_finite(norm), update, lambda: scale / 2)
            )
        else:
            self._update_variables(gradients, multiplier, variables, learning_rate)
        return norm

    def get_config(self) -> dict[str, Any]:
        inherited = super().get_config()
        inherited_names = ("name", "learning_rate", "weight_decay", "global_clipnorm")
        return {name: inherited[name] for name in inherited_names} | {
            "bias_correction": self.bias_correction,
            "use_trust_ratio": self.use_trust_ratio,
            "use_loss_scale": self.use_loss_scale,
        }

    def _update_variables(
        self,
        gradients: Sequence[tf.Tensor],
        multiplier: tf.Tensor,
        variables: Sequence[keras.Variable],
        learning_rate: tf.Tensor,
    ) -> None:
        indices = [self._indices[id(variable)] for variable in variables]
        is_updated = tf.constant([float(i in indices) for i in range(len(self._indices))])
        counts = self.update_counts.value + is_updated
        self.update_counts.value.assign(counts)
        first_corrections = second_corrections = tf.ones_like(counts)
        if self.bias_correction:
            first_corrections = 1 / (1 - BETA_1**counts)
            second_corrections = 1 / (1 - BETA_2**counts)

        for index, variable, gradient in zip(indices, variables, gradients, strict=True):
            weight, gradient = variable.value, gradient * multiplier
            first_slot, second_slot = self.first_moments[index], self.second_moments[index]
            first_moment = BETA_1 * first_slot.value + (1 - BETA_1) * gradient
            second_moment = BETA_2 * second_slot.value + (1 - BETA_2) * tf.square(gradient)
            denominator = tf.sqrt(second_moment * second_corrections[index]) + EPSILON
            update = first_moment * first_corrections[index] / denominator
            if len(variable.shape) > 1 and variable.name != "bias":
                update += self.weight_decay * weight
                if self.use_trust_ratio:
                    update *= _compute_trust_ratio(weight, update)
            first_slot.value.assign(first_moment)
            second_slot.value.assign(second_moment)
            weight.assign_sub(learning_rate * update)


def create_optimizer(
    config: TrainingConfig, learning_rate: float, precision: str = "float32"
) -> BertOptimizer:
    """Returns the optimizer that `config` describes. Call it in the strategy's scope.

    Args:
        config: Supplies the algorithm, weight decay, clipping and bias correction.
        learning_rate: The initial learning rate.
        precision: The model's compute precision. float16 enables loss scaling.
    """
    return BertOptimizer(
        float(learning_rate),
        config.weight_decay,
        config.clip_norm or None,
        config.bias_correction,
        use_trust_ratio=config.optimizer == "lamb",
        use_loss_scale=precision == "float16",
    )


def apply_with_keras_optimizer(
    optimizer: keras.optimizers.Optimizer,
    gradients: Sequence[tf.Tensor],
    variables: Sequence[keras.Variable],
) -> tf.Tensor:
    """Applies gradients that are already summed over replicas with a built-in or custom optimizer.

    Keras would clip each replica's gradients and then sum them. So the sum is clipped here, and
    each replica passes an equal fraction of it, on which Keras's clipping has no further effect.

    Args:
        optimizer: A Keras optimizer, optionally inside a `LossScaleOptimizer`.
        gradients: Dense gradients of the scaled loss.
        variables: The variable of each gradient.

    Returns:
        The global norm of the unscaled gradients, before clipping.
    """
    scale = optimizer.scale_loss(tf.constant(1.0))
    norm = compute_global_norm(gradients) / scale
    replica_count = tf.distribute.get_replica_context().num_replicas_in_sync
    if replica_count > 1:
        inner_optimizer = getattr(optimizer, "inner_optimizer", optimizer)
        if inner_optimizer.gradient_accumulation_steps:
            raise InputError("A Keras optimizer cannot accumulate gradients on several replicas.")
        clipped = _clip_gradients(inner_optimizer, [g / scale for g in gradients], norm)
        # Clipping by value must not hide an overflow from a `LossScaleOptimizer`.
        multiplier = tf.where(tf.math.is_finite(norm), scale / replica_count, norm)
        gradients = [gradient * multiplier for gradient in clipped]
    optimizer.apply(list(gradients), list(variables))
    return norm


def compute_global_norm(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    """Returns the L2 norm of all elements of `tensors`."""
    return tf.sqrt(tf.add_n([tf.reduce_sum(tf.square(tensor)) for tensor in tensors]))


def _clip_gradients(
    optimizer: keras.optimizers.Optimizer, gradients: list[tf.Tensor], norm: tf.Tensor
) -> list[tf.Tensor]:
    if optimizer.global_clipnorm:
        return tf.clip_by_global_norm(gradients, optimizer.global_clipnorm, norm)[0]
    if optimizer.clipnorm:
        return [tf.clip_by_norm(gradient, optimizer.clipnorm) for gradient in gradients]
    if limit := optimizer.clipvalue:
        return [tf.clip_by_value(gradient, -limit, limit) for gradient in gradients]
    return gradients


def _compute_trust_ratio(weight: tf.Variable, update: tf.Tensor) -> tf.Tensor:
    """Returns LAMB's factor, which gives `update` the norm of `weight`."""
    weight_norm, update_norm = tf.norm(weight), tf.norm(update)
    return tf.where((weight_norm > 0) & (update_norm > 0), weight_norm / update_norm, 1.0)
