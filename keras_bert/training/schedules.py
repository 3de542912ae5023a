"""The learning-rate schedule. It is evaluated on the host, once for each step."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence


@dataclasses.dataclass(frozen=True)
class LinearSchedule:
    """Rises linearly from zero during warm-up, then decays linearly to zero.

    Attributes:
        learning_rate: The peak rate.
        num_train_steps: The total number of steps, including warm-up.
        num_warmup_steps: The number of steps before the peak.
        objective_rates: The peak rate of each objective of a mixture, instead of `learning_rate`.
    """

    learning_rate: float
    num_train_steps: int
    num_warmup_steps: int = 0
    objective_rates: Sequence[float] = ()

    @classmethod
    def combine(cls, schedules: Sequence[LinearSchedule]) -> LinearSchedule:
        """Returns one warm-up and decay for objectives that would have `schedules` alone."""
        rates = [schedule.learning_rate for schedule in schedules]
        step_count = sum(schedule.num_train_steps for schedule in schedules)
        return cls(max(rates), step_count, sum(x.num_warmup_steps for x in schedules), rates)

    def get_learning_rate(self, step: int, objective_index: int = 0) -> float:
        """Returns the rate of the zero-based `step`, if it trains objective `objective_index`."""
        peak_rate = (
            self.objective_rates[objective_index] if self.objective_rates else self.learning_rate
        )
        if step < self.num_warmup_steps:
            return peak_rate * step / self.num_warmup_steps
        decay_steps = max(self.num_train_steps - self.num_warmup_steps, 1)
        return peak_rate * max(self.num_train_steps - step, 0) / decay_steps

    def get_resume_config(self) -> dict[str, float]:
        """Returns the fields that a resumed run must share, by flag name."""
        return {name: value for name, value in vars(self).items() if name != "objective_rates"}
