"""Admission control: rejects a request whose queuing delay would consume its deadline."""

import collections
import statistics
import time
from collections.abc import Mapping

from keras_bert.serving.errors import OverloadedError

_SAMPLE_COUNT = 8
# Without a limit, every request in an overloaded FIFO queue would expire while it is computed.
_MAX_DEADLINE_FRACTION = 0.5


class DelayEstimator:
    """Estimates queuing delay from each signature's recent batches, erring on the low side.

    Args:
        max_batch_tokens: The token count of a full batch.
        worker_count: The number of batches that run concurrently.
    """

    def __init__(self, max_batch_tokens: int, worker_count: int) -> None:
        self._min_sample_tokens, self._worker_count = max_batch_tokens / 2, worker_count
        self._samples: dict[str, collections.deque[float]] = {}

    def record_batch(self, signature: str, seconds: float, token_count: int, cost: int) -> None:
        """Records that a batch of `token_count` tokens and `cost` took `seconds`.

        A small batch's duration is mostly fixed overhead, and would overestimate the time per
        token. It is therefore counted as if the batch had been half full.
        """
        scale = min(token_count / self._min_sample_tokens, 1.0)
        # The initial zero keeps one slow batch, such as the first, from being the median.
        samples = self._samples.setdefault(signature, collections.deque([0.0], _SAMPLE_COUNT))
        samples.append(seconds * scale / max(cost, 1))

    def check_delay(self, queued_costs: Mapping[str, int], deadline: float) -> None:
        """Raises `OverloadedError` if the queued work takes over half of the time to `deadline`.

        Args:
            queued_costs: The cost of the work ahead of the request, by signature.
            deadline: The `time.monotonic` value at which the request expires.
        """
        seconds = sum(
            cost * statistics.median_low(self._samples.get(signature, [0.0]))
            for signature, cost in queued_costs.items()
        )
        max_seconds = max(deadline - time.monotonic(), 0) * _MAX_DEADLINE_FRACTION
        if seconds / self._worker_count > max_seconds:
            raise OverloadedError("the queue is too long for the request's deadline")
