"""Moves values between the host, the replicas of a strategy, and the workers of a cluster."""

from typing import Any

import tensorflow as tf


def get_local_replica_ids(strategy: tf.distribute.Strategy) -> list[int]:
    """Returns the global ids of the replicas of `strategy` that this process feeds."""
    replica_ids = strategy.experimental_distribute_values_from_function(
        lambda context: context.replica_id_in_sync_group
    )
    return [int(replica_id) for replica_id in strategy.experimental_local_results(replica_ids)]


def distribute_batch(strategy: tf.distribute.Strategy, tensors: dict[str, tf.Tensor]) -> Any:
    """Splits tensors of shape [local_replicas, ...] into an argument for `strategy.run`."""

    def select_shard(context: tf.distribute.experimental.ValueContext) -> dict[str, tf.Tensor]:
        replica_id = context.replica_id_in_sync_group
        return {name: tensor[replica_id % tensor.shape[0]] for name, tensor in tensors.items()}

    return strategy.experimental_distribute_values_from_function(select_shard)


def sum_over_replicas(values: Any) -> Any:
    """Returns the sum of the nest `values` over all replicas. Call it inside `strategy.run`."""
    context = tf.distribute.get_replica_context()
    return context.all_reduce("sum", values) if context.num_replicas_in_sync > 1 else values


def all_gather_scalar(strategy: tf.distribute.Strategy, value: int) -> list[int]:
    """Returns `value` from every worker of the cluster. Every worker must make this call."""
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return [value]
    values = strategy.experimental_distribute_values_from_function(
        lambda _: tf.constant([value], tf.int64)
    )
    return strategy.gather(values, axis=0).numpy().tolist()
