"""Chooses each sublayer's width: the lowest total error within an estimated time."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from keras_bert.compression.pruning.ranking import UnitRanking
from keras_bert.compression.pruning.sublayers import Sublayer
from keras_bert.models.config import EncoderConfig
from keras_bert.models.layer_shapes import ATTENTION

# Times are for one token, in int8 multiply-adds. These are those of one float32 multiply-add in
# attention, of one activation, and of quantizing and rescaling one of a sublayer's hidden values.
_ATTENTION_TIME, _ACTIVATION_TIME, _HIDDEN_VALUE_TIME = 4, 100, 60
_MIN_ROW_LENGTH = 100  # A runtime packs short texts into rows of about this many tokens.
# The share of the original's time that pruning leaves: tokenizing, normalization and the head.
_FIXED_TIME_FRACTION = 0.06
_TIME_STEP_COUNT = 4000


@dataclasses.dataclass(frozen=True)
class TimeModel:
    """Estimates the time of a sublayer in int8 on a CPU.

    Attributes:
        config: The encoder's configuration.
        mean_length: The mean token count of a sequence.
        cls_only: Whether the last layer computes only the first token of each sequence.
    """

    config: EncoderConfig
    mean_length: float
    cls_only: bool

    def estimate_times(self, sublayer: Sublayer, unit_counts: np.ndarray) -> np.ndarray:
        """Returns the time for one token if `sublayer` has each of `unit_counts` units."""
        config, size = self.config, self.config.hidden_size
        is_last = sublayer.layer_index == config.num_hidden_layers - 1
        output_fraction = 1 / self.mean_length if self.cls_only and is_last else 1.0
        if sublayer.name == ATTENTION:
            score_time = 2 * _ATTENTION_TIME * max(self.mean_length, _MIN_ROW_LENGTH)
            unit_time = config.head_size * (3 * size + (size + score_time) * output_fraction)
        else:
            kernel_count = 2 + config.family.has_gated_feed_forward
            # A row has few first tokens, so reading the kernels takes longer than multiplying.
            unit_time = (kernel_count * size + _ACTIVATION_TIME) * min(3 * output_fraction, 1)
        return unit_counts * unit_time + (unit_counts > 0) * _HIDDEN_VALUE_TIME * size


def allocate_units(
    sublayers: Sequence[Sublayer],
    rankings: Sequence[UnitRanking],
    time_model: TimeModel,
    speedup: float,
) -> list[int]:
    """Solves the multiple-choice knapsack problem by dynamic programming.

    Args:
        sublayers: The original model's sublayers.
        rankings: The ranking of each.
        time_model: Estimates their times.
        speedup: The estimated speedup to reach, below `1 / _FIXED_TIME_FRACTION`.

    Returns:
        The number of units that each sublayer keeps. At least one head remains.
    """
    times = [
        time_model.estimate_times(s, r.counts) for s, r in zip(sublayers, rankings, strict=True)
    ]
    budget = (1 / speedup - _FIXED_TIME_FRACTION) / (1 - _FIXED_TIME_FRACTION)
    time_step = budget * sum(options[0] for options in times) / _TIME_STEP_COUNT
    # `totals[t]` is the lowest error of the sublayers so far within `t` time steps.
    totals, choices = np.zeros(_TIME_STEP_COUNT + 1), []
    step_counts = [np.rint(options / time_step).astype(int) for options in times]
    for ranking, steps in zip(rankings, step_counts, strict=True):
        remaining = np.arange(len(totals)) - steps[:, None]
        options = np.where(
            remaining < 0, np.inf, totals[remaining.clip(0)] + ranking.errors[:, None]
        )
        totals = options.min(axis=0)
        choices.append(options.argmin(axis=0))

    counts, remaining_steps = [0] * len(sublayers), _TIME_STEP_COUNT
    for index in reversed(range(len(sublayers))):
        choice = choices[index][remaining_steps]
        counts[index] = int(rankings[index].counts[choice])
        remaining_steps -= step_counts[index][choice]
    attention_indices = [i for i, s in enumerate(sublayers) if s.name == ATTENTION and s.unit_count]
    if not any(counts[index] for index in attention_indices):  # No token would see another.
        counts[max(attention_indices, key=lambda index: rankings[index].errors[-1])] = 1
    return counts
