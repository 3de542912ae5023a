"""The part of training that runs on the devices: gradients, their sum, and the update."""

import functools
from collections.abc import Hashable, Sequence

import keras
import numpy as np
import tensorflow as tf

from keras_bert.training import collectives, distribution, optimizers
from keras_bert.training.config import TrainingConfig
from keras_bert.training.objective import (
    Arrays,
    Objective,
    ObjectiveMixture,
    Tensors,
    convert_to_mixture,
)
from keras_bert.training.prefetch import StepBatches, get_signature
from keras_bert.utils.errors import InputError

# By index in `Objective.variables`. A variable that no loss depends on is absent.
Gradients = dict[int, tf.Tensor]


class TrainStep:
    """Runs one or more training steps in one call to the devices.

    The forward and backward pass is compiled, and so is the update. The sum over replicas runs
    between the two, so that clipping and the overflow check see the global gradient.

    Args:
        objective: Its variables must have been created in the scope of `strategy`.
        optimizer: A `BertOptimizer` or any Keras optimizer, created in the same scope.
        config: Supplies `gradient_accumulation_steps`, `xla` and `precision`.
        strategy: Any strategy, including TensorFlow's default one.
        allow_hash_dropout: Whether to use the dropout generator that is faster under XLA.
    """

    def __init__(
        self,
        objective: Objective | ObjectiveMixture,
        optimizer: keras.optimizers.Optimizer,
        config: TrainingConfig,
        strategy: tf.distribute.Strategy,
        allow_hash_dropout: bool = True,
    ) -> None:
        mixture = convert_to_mixture(objective)
        self._needs_whole_batch = not all(x.allows_accumulation for x in mixture.objectives)
        if self._needs_whole_batch and config.gradient_accumulation_steps > 1:
            raise InputError(
                "`gradient_accumulation_steps` must be 1 for pairs and triplets without scores, "
                "and for a `teacher` with another vector size, because their losses compare all "
                "texts of a batch: lower `train_batch_size` or `max_seq_length` to save memory."
            )
        if not optimizer.built:
            with strategy.scope():
                optimizer.build(mixture.variables)
        self.optimizer = optimizer
        self._config, self._strategy = config, strategy
        self._replica_steps = [
            _ReplicaStep(task_objective, optimizer, config, strategy, allow_hash_dropout)
            for task_objective in mixture.objectives
        ]
        self._functions: dict[Hashable, tf.types.experimental.ConcreteFunction] = {}

    def __call__(
        self, batches: StepBatches, learning_rates: Sequence[float] | None = None
    ) -> Arrays:
        """Trains on `batches`.

        Args:
            batches: An item of `prefetch_batches`.
            learning_rates: The rate of each step, for a `BertOptimizer` only. If None, each step
                reads `optimizer.learning_rate`.

        Returns:
            `loss`, `gradient_norm` and `tokens`, each of shape [steps] and global over replicas.

        Raises:
            InputError: If the device runs out of memory.
        """
        step_arguments = {}
        if learning_rates is not None:
            step_arguments["learning_rate"] = np.array(learning_rates, np.float32)
        try:
            with distribution.create_dispatch_scope(self._strategy):
                function = self.get_concrete_function(batches, bool(step_arguments))
                results = function(batches.arrays, step_arguments).numpy()
        except tf.errors.ResourceExhaustedError as error:
            advice = (
                "lower `train_batch_size` or `max_seq_length`"
                if self._needs_whole_batch
                else "raise `gradient_accumulation_steps` above "
                f"{self._config.gradient_accumulation_steps}, which keeps the batch size and "
                "shrinks each micro-batch"
            )
            device_type = distribution.get_device_type(self._strategy)
            raise InputError(f"The {device_type} ran out of memory: {advice}.") from error
        return dict(zip(("loss", "gradient_norm", "tokens"), results.T, strict=True))

    def get_concrete_function(
        self, batches: StepBatches, has_learning_rates: bool = True
    ) -> tf.types.experimental.ConcreteFunction:
        """Returns the graph for `batches`. Only the host loop depends on the number of steps."""
        key = (batches.objective_index, get_signature(batches.arrays, 1), has_learning_rates)
        if key not in self._functions:
            specs = {
                name: tf.TensorSpec([None, *array.shape[1:]], array.dtype)
                for name, array in batches.arrays.items()
            }
            argument_specs = {}
            if has_learning_rates:
                if not isinstance(self.optimizer, optimizers.BertOptimizer):
                    raise TypeError("`learning_rates` requires a `BertOptimizer`.")
                argument_specs["learning_rate"] = tf.TensorSpec([None], tf.float32)
            replica_step = self._replica_steps[batches.objective_index]
            function = tf.function(
                functools.partial(self._run_steps, replica_step), autograph=False
            )
            self._functions[key] = function.get_concrete_function(specs, argument_specs)
        return self._functions[key]

    def _run_steps(
        self, replica_step: "_ReplicaStep", batches: Tensors, step_arguments: Tensors
    ) -> tf.Tensor:
        strategy = self._strategy
        step_count = tf.shape(batches["seed"])[0]

        def run_step(index: tf.Tensor, history: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            shards = collectives.distribute_batch(strategy, _select(batches, index))
            results = strategy.run(replica_step.run, (shards,), _select(step_arguments, index))
            return index + 1, history.write(index, strategy.experimental_local_results(results)[0])

        _, history = tf.while_loop(
            lambda index, _: index < step_count,
            run_step,
            (0, tf.TensorArray(tf.float32, step_count, element_shape=[3])),
            parallel_iterations=1,
        )
        return history.stack()


class _ReplicaStep:
    """One replica's part of one update of one objective."""

    def __init__(
        self,
        objective: Objective,
        optimizer: keras.optimizers.Optimizer,
        config: TrainingConfig,
        strategy: tf.distribute.Strategy,
        allow_hash_dropout: bool,
    ) -> None:
        self._objective, self._optimizer, self._seed_dtype = objective, optimizer, tf.int32
        self._micro_batch_count = config.gradient_accumulation_steps
        # A collective op cannot be inside a nested function or loop.
        self._is_inlined = objective.crosses_replicas and strategy.num_replicas_in_sync > 1
        self._gradient_fn, self._update_fn = self._compute_gradients, self._apply_gradients
        if not self._is_inlined:
            use_xla = distribution.resolve_xla(config, strategy)
            self._gradient_fn = tf.function(self._gradient_fn, jit_compile=use_xla, autograph=False)
            # A TPU has an instruction for random bits, and slow integer multiplication.
            if use_xla and allow_hash_dropout and distribution.get_device_type(strategy) != "TPU":
                self._seed_dtype = tf.uint32
        # Under a strategy, Keras's own optimizers contain collective ops.
        is_default_strategy = strategy is tf.distribute.get_strategy() and (
            not tf.distribute.has_strategy()
        )
        if isinstance(optimizer, optimizers.BertOptimizer) or is_default_strategy:
            use_xla = config.xla is not False and distribution.supports_xla(strategy)
            self._update_fn = tf.function(self._update_fn, jit_compile=use_xla, autograph=False)

    @tf.autograph.experimental.do_not_convert
    def run(self, micro_batches: Tensors, learning_rate: tf.Tensor | None = None) -> tf.Tensor:
        """Takes tensors of shape [micro_batches, ...]; returns [loss, gradient norm, tokens]."""
        counts = {
            name: tf.reduce_sum(tf.cast(weights, tf.float32))
            for name, weights in micro_batches.items()
            if name.endswith("_weights")
        }
        counts["tokens"] = tf.reduce_sum(tf.cast(micro_batches["input_mask"] > 0, tf.float32))
        counts = collectives.sum_over_replicas(counts)
        loss, gradients = collectives.sum_over_replicas(self._accumulate(micro_batches, counts))
        gradient_norm = self._update_fn(gradients, learning_rate)
        if isinstance(self._optimizer, optimizers.BertOptimizer):
            self._optimizer.iterations.assign_add(1)
        return tf.stack([loss, gradient_norm, counts["tokens"]])

    def _accumulate(self, micro_batches: Tensors, counts: Tensors) -> tuple[tf.Tensor, Gradients]:
        def add_micro_batch(index: tf.Tensor | int, totals: tuple) -> tuple:
            # The dependency keeps the activations of only one micro-batch in memory.
            with tf.control_dependencies(tf.nest.flatten(totals)):
                batch = _select(micro_batches, index)
            return index + 1, tf.nest.map_structure(
                tf.add, totals, self._gradient_fn(batch, counts)
            )

        count = self._micro_batch_count
        totals = self._gradient_fn(_select(micro_batches, 0), counts)
        if count > 1 and not self._is_inlined:
            return tf.while_loop(lambda index, _: index < count, add_micro_batch, (1, totals))[1]
        for index in range(1, count):
            _, totals = add_micro_batch(index, totals)
        return totals

    def _compute_gradients(self, batch: Tensors, counts: Tensors) -> tuple[tf.Tensor, Gradients]:
        """Returns the contribution of the shard `batch` to the step's loss and gradients."""
        seed = tf.bitcast(batch["seed"], self._seed_dtype)
        with tf.GradientTape() as tape:
            loss_sums = self._objective.compute_losses(batch, seed)
            loss = sum(
                loss_sum * tf.math.reciprocal_no_nan(counts[f"{name}_weights"])
                for name, loss_sum in loss_sums.items()
            )
            scaled_loss = self._optimizer.scale_loss(loss)
        weights = [variable.value for variable in self._objective.variables]
        gradients = {
            index: tf.convert_to_tensor(gradient)  # An embedding's gradient is `IndexedSlices`.
            for index, gradient in enumerate(tape.gradient(scaled_loss, weights))
            if gradient is not None
        }
        if not gradients:
            raise InputError(
                "Every weight that the loss depends on is frozen: lower `freeze_layers`, or make a "
                "layer trainable."
            )
        return loss, gradients

    def _apply_gradients(self, gradients: Gradients, learning_rate: tf.Tensor | None) -> tf.Tensor:
        optimizer, values = self._optimizer, list(gradients.values())
        variables = [self._objective.variables[index] for index in gradients]
        if not isinstance(optimizer, optimizers.BertOptimizer):
            return optimizers.apply_with_keras_optimizer(optimizer, values, variables)
        if learning_rate is None:
            learning_rate = tf.cast(optimizer.learning_rate, tf.float32)
        return optimizer.apply_summed_gradients(values, variables, learning_rate)


def _select(tensors: Tensors, index: tf.Tensor | int) -> Tensors:
    return {name: tf.gather(tensor, index) for name, tensor in tensors.items()}
