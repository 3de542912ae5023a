"""Reads gRPC request messages within the limits on time and memory, off the event loop."""

import asyncio
import contextlib
import time
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf.message import DecodeError, Message

from keras_bert.serving import errors
from keras_bert.serving.config import ServerConfig
from keras_bert.serving.memory_budget import Reservation

# A message that arrives within this time is small enough to parse on the event loop.
_FAST_UPLOAD_SECONDS = 0.005
_MAX_LOOP_DELAY_SECONDS = 0.03
# A message that takes longer than this counts as `max_request_bytes` in flight until it arrives.
_SLOW_UPLOAD_SECONDS = 1.0
_MIN_CONCURRENT_UPLOADS = 4
# Copying a message and parsing it each hold the GIL for up to 1 ms per megabyte. One thread does
# both, and then pauses for a tenth of that time, so that the loop never waits for two in a row.
_EXECUTOR = ThreadPoolExecutor(1, "serving-grpc")
_PAUSE_FRACTION = 0.1


class MessageReader:
    """Reads the one message of each call. It must be created and used on the event loop.

    Args:
        config: The limits. A message's size is unknown until it has arrived, so only as many are
            read at once as `max_inflight_bytes` could hold at `max_request_bytes` each.
    """

    def __init__(self, config: ServerConfig) -> None:
        self._config = config
        upload_count = config.max_inflight_bytes // config.max_request_bytes
        self._upload_semaphore = asyncio.Semaphore(max(upload_count, _MIN_CONCURRENT_UPLOADS))
        self._tasks: set[asyncio.Task[object]] = set()  # The reads that finish off the loop.

    async def read_message(
        self, call: grpc.aio.ServicerContext, message_class: type[Message], reservation: Reservation
    ) -> Message:
        """Returns the request of the client-streaming `call`, and adds it to `reservation`.

        `call.read()` suspends once, until gRPC has the whole message, and then copies it into
        `bytes`. The coroutine is advanced by hand, so that the copy can run on another thread.
        gRPC has no API for that. With a plain `await`, the copies of messages that arrive together
        run consecutively on the loop, and delay small requests for the sum of their durations.
        """
        timeout = self._config.io_timeout_seconds
        async with self._upload_semaphore:
            read, start_time = call.read(), time.monotonic()
            arrival = read.send(None)
            await asyncio.wait([arrival], timeout=_FAST_UPLOAD_SECONDS)
            # Copying a large message delays the loop, and another can arrive in the meantime.
            may_be_large = self._tasks and time.monotonic() - start_time > _MAX_LOOP_DELAY_SECONDS
            if arrival.done() and not may_be_large:
                return _accept_message(*_finish_read(read, message_class), reservation)
            # The task is never cancelled: it ends with the call, and frees gRPC's buffer.
            task = asyncio.create_task(_finish_read_off_loop(arrival, read, message_class))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.remove)
            await asyncio.wait([task], timeout=min(timeout, _SLOW_UPLOAD_SECONDS))
        if not task.done():
            reservation.resize(self._config.max_request_bytes)
            await asyncio.wait([task], timeout=timeout - _SLOW_UPLOAD_SECONDS)
        if not task.done():
            raise errors.DeadlineExceededError(
                "The request did not arrive within --io_timeout_seconds."
            )
        return _accept_message(*task.result(), reservation)


def _accept_message(request: Message | None, byte_count: int, reservation: Reservation) -> Message:
    if request is None:
        raise errors.InvalidArgumentError("The request message is missing or cannot be parsed.")
    reservation.resize(byte_count)
    return request


async def _finish_read_off_loop(
    arrival: asyncio.Future[object],
    read: Coroutine[object, None, object],
    message_class: type[Message],
) -> tuple[Message | None, int]:
    def finish_and_pause() -> tuple[Message | None, int]:
        start_time = time.thread_time()
        result = _finish_read(read, message_class)
        time.sleep((time.thread_time() - start_time) * _PAUSE_FRACTION)
        return result

    await asyncio.wait([arrival])
    return await asyncio.get_running_loop().run_in_executor(_EXECUTOR, finish_and_pause)


def _finish_read(
    read: Coroutine[object, None, object], message_class: type[Message]
) -> tuple[Message | None, int]:
    """Completes `read`. Returns a `message_class` and its size, or `(None, 0)` if invalid."""
    with contextlib.suppress(grpc.aio.BaseError, DecodeError):
        try:
            read.send(None)
        except StopIteration as stop:
            if isinstance(stop.value, bytes):  # Otherwise, the stream ended without a message.
                return message_class.FromString(stop.value), len(stop.value)
    return None, 0
