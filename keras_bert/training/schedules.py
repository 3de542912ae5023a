"""Learning-rate schedules. They are evaluated on the host, once for each step."""

import dataclasses
from collections.abc import Callable, Sequence


@dataclasses.dataclass(frozen=True)
class LinearSchedule:
    """Rises linearly from zero during warm-up, then decays linearly to zero.

    Attributes:
        learning_rate: The peak rate.
        num_train_steps: The total number of steps, including warm-up.
        num_warmup_steps: The number of steps before the peak.
    """

    learning_rate: float
    num_train_steps: int
    num_warmup_steps: int = 0

    def get_learning_rate(self, step: int) -> float:
        """Returns the rate of the zero-based `step`."""
        if step < self.num_warmup_steps:
            return self.learning_rate * step / self.num_warmup_steps
        decay_steps = max(self.num_train_steps - self.num_warmup_steps, 1)
        return self.learning_rate * max(self.num_train_steps - step, 0) / decay_steps


class MixtureSchedule(LinearSchedule):
    """One warm-up and decay over the steps of several objectives, each with its own peak rate.

    Args:
        schedules: The schedule that each objective would have alone.
        select: The `select` function of their `ObjectiveMixture`.
    """

    def __init__(
        self, schedules: Sequence[LinearSchedule], select: Callable[[int], tuple[int, int]]
    ) -> None:
        super().__init__(
            max(schedule.learning_rate for schedule in schedules),
            sum(schedule.num_train_steps for schedule in schedules),
            sum(schedule.num_warmup_steps for schedule in schedules),
        )
        self._schedules, self._select = schedules, select

    def get_learning_rate(self, step: int) -> float:
        """Returns the rate of the zero-based `step`, for the objective that it trains."""
        peak_rate = self._schedules[self._select(step)[0]].learning_rate
        schedule = LinearSchedule(peak_rate, self.num_train_steps, self.num_warmup_steps)
        return schedule.get_learning_rate(step)
