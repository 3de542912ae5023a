"""Builds the batches of the next call to the devices while the current call runs."""

import dataclasses
import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from keras_bert.training import collectives
from keras_bert.training.config import TrainingConfig
from keras_bert.training.objective import Arrays, Objective, ObjectiveMixture, convert_to_mixture


@dataclasses.dataclass(frozen=True)
class StepBatches:
    """The input of one `TrainStep` call: consecutive steps with one objective and equal shapes.

    Attributes:
        steps: The zero-based steps.
        objective_index: The objective's index in its mixture, or 0.
        arrays: Each of shape [steps, local_replicas, micro_batches, ...], including `seed`.
    """

    steps: range
    objective_index: int
    arrays: Arrays


def prefetch_batches(
    objective: Objective | ObjectiveMixture,
    spans: Iterable[range],
    config: TrainingConfig,
    strategy: tf.distribute.Strategy,
) -> Iterator[StepBatches]:
    """Yields the batches of the local replicas, which a background thread builds one item ahead.

    Args:
        objective: Supplies each shard.
        spans: Ranges of steps. Each becomes one item, unless its objective or shapes vary.
        config: Supplies `gradient_accumulation_steps` and `random_seed`.
        strategy: Determines the shards that this process builds.
    """
    mixture = convert_to_mixture(objective)
    micro_batch_count = config.gradient_accumulation_steps
    replica_ids = collectives.get_local_replica_ids(strategy)
    shards = range(replica_ids[0] * micro_batch_count, (replica_ids[-1] + 1) * micro_batch_count)

    def build_step(step: int) -> tuple[int, list[Arrays]]:
        index, objective_step = mixture.select(step)
        get_batch = mixture.objectives[index].get_batch
        return index, [
            get_batch(objective_step, shard) | {"seed": _derive_seed(config, step, shard)}
            for shard in shards
        ]

    def build_spans() -> Iterator[StepBatches]:
        for span in spans:
            start = span.start
            for (index, _), group in itertools.groupby(
                map(build_step, span), key=lambda item: (item[0], get_signature(item[1][0]))
            ):
                stacked = stack_batches([batch for _, batches in group for batch in batches])
                step_count = len(stacked["seed"]) // len(shards)
                outer_shape = (step_count, len(replica_ids), micro_batch_count)
                arrays = {name: x.reshape(outer_shape + x.shape[1:]) for name, x in stacked.items()}
                yield StepBatches(range(start, start + step_count), index, arrays)
                start += step_count

    return _prefetch(build_spans())


def stack_batches(batches: Sequence[Arrays]) -> Arrays:
    """Stacks `batches` of equal shapes along a new first axis."""
    return {name: np.stack([batch[name] for batch in batches]) for name in batches[0]}


def get_signature(batch: Arrays, first_axis: int = 0) -> Hashable:
    """Returns the names, dtypes and shapes from `first_axis` on, which determine a trace."""
    return tuple((name, x.dtype, x.shape[first_axis:]) for name, x in batch.items())


def _derive_seed(config: TrainingConfig, step: int, shard: int) -> np.ndarray:
    sequence = np.random.SeedSequence(config.random_seed, spawn_key=(step, shard))
    return sequence.generate_state(2).view(np.int32)


def _prefetch(items: Iterator[StepBatches]) -> Iterator[StepBatches]:
    with ThreadPoolExecutor(max_workers=1) as executor:
        future = executor.submit(next, items, None)
        while (item := future.result()) is not None:
            future = executor.submit(next, items, None)
            yield item
