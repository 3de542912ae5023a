"""Runs the transformer layers with data parallelism.

Each worker thread processes whole packed rows, so threads synchronize once per micro-batch, not
once per op as with intra-op parallelism.
"""

import collections
import heapq
import math
import threading
from collections.abc import Callable, Sequence
from concurrent import futures

# A shorter row takes as long as this one, because reading the weights dominates.
_MIN_ROW_LENGTH = 16


class ParallelExecutor:
    """A thread pool that concurrent callers share equally.

    Args:
        worker_count: The number of rows to run at once. The calling thread is one worker.
        threads_per_row: The number of threads that a multithreaded row uses.
    """

    def __init__(self, worker_count: int, threads_per_row: int) -> None:
        self._worker_count, self._threads_per_row = worker_count, threads_per_row
        self._pool = futures.ThreadPoolExecutor(max(worker_count - 1, 1), "keras_bert_rows")
        self._caller_ids: set[int] = set()

    def map_rows(
        self, run_row: Callable[[list[int], bool], None], lengths: Sequence[int], row_length: int
    ) -> None:
        """Packs sequences into rows, and calls `run_row(sequence_indices, multithreaded)` on each.

        Args:
            run_row: Computes one row.
            lengths: The token count of each sequence. Empty sequences are skipped.
            row_length: The preferred token count of a row.
        """
        self._caller_ids.add(threading.get_ident())
        try:
            worker_count = max(self._worker_count // len(self._caller_ids), 1)
            rows = collections.deque(partition_sequences(lengths, row_length, worker_count))
            self._run_rows(run_row, rows, worker_count)
        finally:
            self._caller_ids.discard(threading.get_ident())

    def close(self) -> None:
        """Ends the worker threads."""
        self._pool.shutdown(wait=False)

    def _run_rows(
        self,
        run_row: Callable[[list[int], bool], None],
        rows: collections.deque[list[int]],
        worker_count: int,
    ) -> None:
        def run_remaining_rows() -> None:
            while True:
                try:
                    row = rows.popleft()
                except IndexError:
                    return
                run_row(row, False)

        # A last round of few rows is faster with intra-op parallelism, one row after another.
        while 0 < len(rows) % worker_count <= min(worker_count, self._threads_per_row) // 2:
            run_row(rows.popleft(), True)
        job_count = min(worker_count, len(rows)) - 1
        jobs = [self._pool.submit(run_remaining_rows) for _ in range(job_count)]
        try:
            run_remaining_rows()
        finally:
            rows.clear()
            for job in jobs:
                if not job.cancel():
                    job.result()


def partition_sequences(
    lengths: Sequence[int], row_length: int, worker_count: int
) -> list[list[int]]:
    """Assigns the non-empty sequences to rows with nearly equal token counts.

    Args:
        lengths: The token count of each sequence.
        row_length: The preferred token count of a row. A longer sequence has a row to itself.
        worker_count: The row count is a multiple of this, if there are enough sequences.

    Returns:
        The sequence indices of each row, longest row first.
    """
    indices = sorted((i for i, n in enumerate(lengths) if n), key=lambda i: -lengths[i])
    token_count = sum(lengths)
    row_count = math.ceil(token_count / row_length / worker_count) * worker_count
    row_count = min(row_count, len(indices), max(token_count // _MIN_ROW_LENGTH, 1))
    rows: list[tuple[int, list[int]]] = [(0, []) for _ in range(row_count)]
    for index in indices:
        size, row = rows[0]
        heapq.heapreplace(rows, (size + lengths[index], [*row, index]))
    return [row for _, row in sorted(rows, reverse=True)]
