"""The state of one request that all layers of the server share."""

import asyncio
import contextlib
import dataclasses
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from keras_bert.serving.memory_budget import SMALL_RESERVATION_BYTES, Reservation

# Converting this many bytes takes about a millisecond at most.
_MAX_INLINE_BYTES = 32 << 10
# Separate pools keep a small request from queuing behind a large one. More threads would add no
# throughput, only contention with the event loop for the GIL.
_SMALL_EXECUTOR = ThreadPoolExecutor(1, "serving-small")
_LARGE_EXECUTOR = ThreadPoolExecutor(1, "serving-large")


@dataclasses.dataclass
class RequestContext:
    """A request's resources and progress.

    Attributes:
        reservation: The bytes of the request and its reply.
        deadline: The `time.monotonic` value at which the request expires.
        model_name: The model's name, once it is known to be a configured one.
        is_admitted: Whether a task of this request has passed admission control.
        exit_stack: Callbacks to run when the request ends.
    """

    reservation: Reservation
    deadline: float = math.inf
    model_name: str | None = None
    is_admitted: bool = False
    exit_stack: contextlib.ExitStack = dataclasses.field(default_factory=contextlib.ExitStack)

    async def offload[Result](self, function: Callable[..., Result], *args: object) -> Result:
        """Calls `function(*args)`, whose cost grows with the request, without blocking the loop.

        It runs on a worker thread unless the request is small. `function` must not hold the GIL
        for long, so it must pass large data to C functions in chunks.
        """
        byte_count = self.reservation.byte_count
        if byte_count <= _MAX_INLINE_BYTES:
            return function(*args)
        executor = _SMALL_EXECUTOR if byte_count <= SMALL_RESERVATION_BYTES else _LARGE_EXECUTOR
        return await asyncio.get_running_loop().run_in_executor(executor, function, *args)
