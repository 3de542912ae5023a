"""Runs evaluation on the training devices."""

from collections.abc import Callable, Iterable

import numpy as np
import tensorflow as tf

from keras_bert.training import collectives, distribution
from keras_bert.training.config import TrainingConfig
from keras_bert.training.objective import Arrays, Tensors
from keras_bert.training.prefetch import StepBatches
from keras_bert.utils.errors import InputError


class EvaluationStep:
    """Sums a function of a shard over steps, micro-batches and all replicas of all workers.

    Args:
        compute_sums: Maps a shard to a dict of float32 tensors. It runs in a replica context, and
            may update Keras metrics. It is traced once for each shape.
        config: Supplies `xla`. By default, only an accelerator uses XLA here.
        strategy: The strategy in whose scope the model was created.
        crosses_replicas: Whether `compute_sums` uses a collective op, such as `all_gather`.
    """

    def __init__(
        self,
        compute_sums: Callable[[Tensors], Tensors],
        config: TrainingConfig,
        strategy: tf.distribute.Strategy,
        crosses_replicas: bool = False,
    ) -> None:
        self._strategy = strategy
        is_accelerator = distribution.get_device_type(strategy) != "CPU"
        use_xla = is_accelerator if config.xla is None else config.xla
        self._shard_fn = compute_sums
        # A collective op cannot be inside a nested function.
        if not (crosses_replicas and strategy.num_replicas_in_sync > 1):
            self._shard_fn = tf.function(compute_sums, jit_compile=use_xla, autograph=False)
        self._step_fn = tf.function(self._run_replicas, autograph=False)

    def __call__(self, batches: StepBatches) -> Arrays:
        """Returns the float64 sums over `batches`. Every worker must call it."""
        step_count, _, micro_batch_count, _ = batches.arrays["seed"].shape
        try:
            with distribution.create_dispatch_scope(self._strategy):
                results = [
                    self._step_fn({name: x[step, :, index] for name, x in batches.arrays.items()})
                    for step, index in np.ndindex(step_count, micro_batch_count)
                ]
                return add_sums(results)
        except tf.errors.ResourceExhaustedError as error:
            raise InputError("Evaluation ran out of memory: lower `eval_batch_size`.") from error

    def _run_replicas(self, shards: Tensors) -> Tensors:
        @tf.autograph.experimental.do_not_convert
        def run_replica(shard: Tensors) -> Tensors:
            return collectives.sum_over_replicas(self._shard_fn(shard))

        strategy = self._strategy
        sums = strategy.run(run_replica, (collectives.distribute_batch(strategy, shards),))
        return strategy.experimental_local_results(sums)[0]


def add_sums(results: Iterable[Arrays | Tensors]) -> Arrays:
    """Adds the dicts `results` by key, in float64."""
    totals: Arrays = {}
    for sums in results:
        for name, value in sums.items():
            totals[name] = totals.get(name, 0.0) + np.asarray(value, np.float64)
    return totals
