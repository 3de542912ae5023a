"""The inference work of one request: its chunks of rows, its outputs and their size."""

from __future__ import annotations

import concurrent.futures
import contextlib
import math
import sys
import time
from collections.abc import Callable, Sequence

import numpy as np

from keras_bert.serving import errors
from keras_bert.serving.config import ServerConfig
from keras_bert.serving.request_context import RequestContext
from keras_bert.serving.tensors import Arrays, Outputs, PaddedOutput
from keras_bert.utils.batching import batch_by_size

# Takes a signature name, its inputs, the output names and a `before_micro_batch` callback.
RunFunction = Callable[[str, Arrays, Sequence[str], Callable[[int], None] | None], Arrays]
_STRING_OVERHEAD_BYTES = sys.getsizeof(b"")


class BatchTask:
    """One call of a signature, divided into chunks of at most one batch.

    Args:
        signature: The signature's name.
        inputs: The signature's inputs.
        output_names: The outputs to compute.
        row_tokens: The estimated token count of each row. If it is empty, the tensors are not
            known to have one row per input, and the task is never split or merged.
        max_length: The model's token limit per sequence.
        context: The request's deadline and memory reservation.
        config: The batch and reply limits. `max_batch_tokens` must not be 0.

    Attributes:
        future: Receives the outputs. Cancelling it discards the remaining work.
        merge_key: Tasks with equal keys other than None can share a batch.
        is_long: Whether the task exceeds one batch.
        chunks: The row indices of each chunk of a long task. A row that exceeds a batch is a
            chunk of its own.
        remaining_cost: The tokens left to compute, counting at most `max_length` per row. This
            is a lower bound whether or not the model truncates.
    """

    def __init__(
        self,
        signature: str,
        inputs: Arrays,
        output_names: Sequence[str],
        row_tokens: Sequence[int],
        max_length: int,
        context: RequestContext,
        config: ServerConfig,
    ) -> None:
        self.signature, self.inputs, self.output_names = signature, inputs, tuple(output_names)
        self.deadline = context.deadline
        self._row_tokens, self._max_length = row_tokens, max_length
        self._reservation, self._max_reply_bytes = context.reservation, config.max_reply_bytes
        self.future: concurrent.futures.Future[Outputs] = concurrent.futures.Future()
        self.enqueue_time = time.monotonic()
        self.row_count = len(row_tokens)
        self.token_count, self.remaining_cost = self.count_tokens(range(self.row_count))
        row_shapes = sorted((name, array.shape[1:]) for name, array in inputs.items())
        self.merge_key = (signature, self.output_names, row_shapes) if row_tokens else None
        self.is_long = (
            self.token_count > config.max_batch_tokens or self.row_count > config.max_batch_size
        )
        self.chunks = _partition_rows(row_tokens, config) if self.is_long else []
        self._chunk_outputs: list[Arrays] = []
        self._row_shapes: dict[str, tuple[int, ...]] = {}
        self._string_bytes = self._reply_bytes = 0

    def count_tokens(self, rows: Sequence[int]) -> tuple[int, int]:
        """Returns the token count of `rows`, and their cost as `remaining_cost` defines it."""
        counts = [self._row_tokens[row] for row in rows]
        return sum(counts), sum(min(count, self._max_length) for count in counts)

    def check_active(self) -> None:
        """Raises if the task was cancelled or its deadline has passed."""
        if self.future.done():
            raise errors.RequestCancelledError
        if time.monotonic() >= self.deadline:
            raise errors.DeadlineExceededError

    def reserve_reply(self, byte_count: int) -> None:
        """Checks that the reply may have `byte_count` bytes in total, and reserves them."""
        if byte_count > self._max_reply_bytes:
            raise errors.LimitExceededError(
                f"The reply would exceed {self._max_reply_bytes} bytes (--max_reply_bytes); send "
                "fewer texts."
            )
        if byte_count > self._reply_bytes:
            self._reservation.add(byte_count - self._reply_bytes)
            self._reply_bytes = byte_count

    def set_outputs(self, outputs: Arrays) -> None:
        """Completes a task that is not long with `outputs`."""
        self.reserve_reply(sum(x.nbytes + _count_string_bytes(x) for x in outputs.values()))
        self._set_result(outputs)

    def add_chunk_outputs(self, outputs: Arrays) -> None:
        """Stores the next chunk's `outputs`, and completes a long task after its last chunk.

        Every row of the reply is padded to the widest row so far. That size is reserved here,
        before the remaining rows are computed.
        """
        padded_bytes = 0
        for name, array in outputs.items():
            shape = tuple(map(max, self._row_shapes.get(name, array.shape[1:]), array.shape[1:]))
            self._row_shapes[name] = shape
            padded_bytes += self.row_count * math.prod(shape) * array.itemsize
            self._string_bytes += _count_string_bytes(array)
        self.reserve_reply(padded_bytes + self._string_bytes)
        self.remaining_cost -= self.count_tokens(self.chunks[len(self._chunk_outputs)])[1]
        self._chunk_outputs.append(outputs)
        if len(self._chunk_outputs) == len(self.chunks):
            self._set_result(self._join_chunk_outputs())

    def set_error(self, error: Exception) -> None:
        """Fails the task with `error`, unless it was cancelled."""
        # The exception's traceback refers to this task, so only the cycle collector frees it.
        self.inputs, self._chunk_outputs = {}, []
        with contextlib.suppress(concurrent.futures.InvalidStateError):
            self.future.set_exception(error)

    def _set_result(self, outputs: Outputs) -> None:
        with contextlib.suppress(concurrent.futures.InvalidStateError):  # It was cancelled.
            self.future.set_result(outputs)

    def _join_chunk_outputs(self) -> Outputs:
        locations = [(0, 0)] * self.row_count
        for chunk_index, rows in enumerate(self.chunks):
            for index, row in enumerate(rows):
                locations[row] = chunk_index, index
        return {
            name: PaddedOutput([outputs[name] for outputs in self._chunk_outputs], locations)
            for name in self._chunk_outputs[0]
        }


def _partition_rows(row_tokens: Sequence[int], config: ServerConfig) -> list[list[int]]:
    """Divides the indices of `row_tokens` into batches, longest rows first.

    The longest rows usually have the widest outputs, so the first chunk determines the reply's
    size, and rows of similar length need little padding.
    """
    get_size = row_tokens.__getitem__
    rows = sorted(range(len(row_tokens)), key=get_size, reverse=True)
    return list(batch_by_size(rows, get_size, config.max_batch_tokens, config.max_batch_size))


def _count_string_bytes(array: np.ndarray) -> int:
    """Returns the memory of the `bytes` objects in `array`. Empty ones are a single object."""
    if array.dtype != object:
        return 0
    return sum(len(string) + _STRING_OVERHEAD_BYTES for string in array.flat if string)
