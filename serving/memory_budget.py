"""One limit on the total size of the requests and replies in progress."""

from __future__ import annotations

import threading

from keras_bert.serving.errors import OverloadedError, RequestCancelledError

# Reservations above this size cannot use the last 1/16 of the budget, so that large requests
# never cause small ones to be rejected.
SMALL_RESERVATION_BYTES = 1 << 20
_HEADROOM_DIVISOR = 16


class MemoryBudget:
    """Thread-safe accounting of bytes in flight.

    Args:
        max_bytes: The limit on the sum of all open reservations. A single reservation may exceed
            it while no other large one is open, so an idle server accepts every legal request.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._headroom_bytes = max_bytes // _HEADROOM_DIVISOR
        self.used_bytes = 0
        self.lock = threading.Lock()

    def resize(self, old_bytes: int, new_bytes: int) -> None:
        """Changes a reservation from `old_bytes` to `new_bytes`. The caller must hold `lock`.

        Raises:
            OverloadedError: If the reservation grows and the budget has no capacity for it.
        """
        max_charge = self._max_bytes - 2 * self._headroom_bytes
        increase = min(new_bytes, max_charge) - min(old_bytes, max_charge)
        limit = self._max_bytes - self._headroom_bytes * (new_bytes > SMALL_RESERVATION_BYTES)
        if increase > 0 and self.used_bytes + increase > limit:
            raise OverloadedError("the requests in progress have reached --max_inflight_bytes")
        self.used_bytes += increase


class Reservation:
    """The bytes that one request holds in `budget`, until `close`."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self._is_closed = False
        self.byte_count = 0

    def add(self, byte_count: int) -> None:
        """Reserves `byte_count` more bytes. Call it before allocating them.

        Raises:
            OverloadedError: If the budget has no capacity.
            RequestCancelledError: If the reservation is closed.
        """
        self.resize(self.byte_count + byte_count)

    def resize(self, byte_count: int) -> None:
        """Sets the total size to `byte_count`. It raises what `add` raises."""
        with self._budget.lock:
            self.check_open()
            self._budget.resize(self.byte_count, byte_count)
            self.byte_count = byte_count

    def check_open(self) -> None:
        """Raises `RequestCancelledError` if the request has ended."""
        if self._is_closed:
            raise RequestCancelledError

    def close(self) -> None:
        """Returns the bytes to the budget."""
        with self._budget.lock:
            self._budget.resize(self.byte_count, 0)
            self.byte_count, self._is_closed = 0, True
