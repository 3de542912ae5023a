"""The interface between a model with its data and the training loop."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

Arrays = dict[str, np.ndarray]
Tensors = dict[str, tf.Tensor]


@dataclasses.dataclass(frozen=True)
class Objective:
    """The weights, batches and losses of one task. A shard is one micro-batch of one replica.

    Attributes:
        variables: The weights to update.
        get_batch: `get_batch(step, shard)` returns arrays that depend only on its arguments and a
            fixed seed, which makes resuming exact. `input_mask` must be one of them. The shards
            of a step have equal shapes; each new shape in a later step costs a compilation.
        compute_losses: `compute_losses(batch, seed)` returns each loss by name, as a weighted
            float32 sum over the shard. The loss NAME is divided by the total of the array
            NAME_weights over all shards of the step. `seed` is unique to the step and shard, and
            is for the functions of `layers.dropout`. It is None in evaluation.
        crosses_replicas: Whether `compute_losses` uses a collective op, such as `all_gather`.
        allows_accumulation: False if micro-batches would give another loss than a whole batch.
    """

    variables: Sequence[keras.Variable]
    get_batch: Callable[[int, int], Arrays]
    compute_losses: Callable[[Tensors, tf.Tensor | None], Tensors]
    crosses_replicas: bool = False
    allows_accumulation: bool = True


@dataclasses.dataclass(frozen=True)
class ObjectiveMixture:
    """Several objectives that may share weights. Each step trains exactly one of them.

    Attributes:
        objectives: The objectives. Each has its own batch keys and shapes.
        select: `select(step)` returns the index of the step's objective, and the step to pass to
            that objective's `get_batch`. It depends only on `step` and a fixed seed.
    """

    objectives: Sequence[Objective]
    select: Callable[[int], tuple[int, int]]

    @property
    def variables(self) -> list[keras.Variable]:
        """The weights of all objectives, each once, in order of first appearance."""
        return list(
            {id(v): v for objective in self.objectives for v in objective.variables}.values()
        )


def convert_to_mixture(objective: Objective | ObjectiveMixture) -> ObjectiveMixture:
    """Returns `objective`, wrapped in a mixture of one if it is not a mixture already."""
    if isinstance(objective, ObjectiveMixture):
        return objective
    return ObjectiveMixture([objective], lambda step: (0, step))


def mix_objectives(
    objectives: Sequence[Objective], step_counts: Sequence[int], seed: int
) -> ObjectiveMixture:
    """Interleaves objectives in a seeded random order.

    Args:
        objectives: The objectives.
        step_counts: The number of steps of each objective in one period of the mixture.
        seed: Seeds the order, which differs in each period.
    """

    @functools.lru_cache(maxsize=2)
    def shuffle_period(period: int) -> tuple[np.ndarray, np.ndarray]:
        indices = np.repeat(np.arange(len(step_counts)), step_counts)
        np.random.default_rng([seed, period]).shuffle(indices)
        steps = np.empty_like(indices)
        for index, count in enumerate(step_counts):
            steps[indices == index] = period * count + np.arange(count)
        return indices, steps

    def select_objective(step: int) -> tuple[int, int]:
        period, offset = divmod(step, sum(step_counts))
        indices, steps = shuffle_period(period)
        return int(indices[offset]), int(steps[offset])

    return ObjectiveMixture(objectives, select_objective)
