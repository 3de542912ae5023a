"""Time-slices the tasks that exceed one batch."""

import collections
import threading
import time
from collections.abc import Callable, Sequence

from keras_bert.serving import errors, metrics
from keras_bert.serving.admission import DelayEstimator
from keras_bert.serving.batch_task import BatchTask, RunFunction
from keras_bert.serving.config import ServerConfig


class RoundRobinScheduler:
    """Runs each long task on its own thread, at most `num_batch_threads` of them at a time.

    A task yields after each chunk of rows. A text that exceeds a batch also yields between its
    micro-batches, inside the graph call. Cancellation and the deadline take effect when it yields.

    Args:
        run_fn: Runs a signature.
        config: The batching limits.
        estimator: Records batch durations, and decides admission.
        before_time_slice: Called before each time slice; it may block.
    """

    def __init__(
        self,
        run_fn: RunFunction,
        config: ServerConfig,
        estimator: DelayEstimator,
        before_time_slice: Callable[[], None],
    ) -> None:
        self._run_fn, self._config = run_fn, config
        self._estimator, self._before_time_slice = estimator, before_time_slice
        self._condition = threading.Condition()
        self._tasks: list[BatchTask] = []  # The first `num_batch_threads` are running.

    def submit(self, task: BatchTask, check_admission: bool) -> None:
        """Starts `task`. See `Batcher.submit`."""
        with self._condition:
            if check_admission:
                self._check_admission(task)
            threading.Thread(target=self._run_task, args=[task], daemon=True).start()
            self._tasks.append(task)
        task.future.add_done_callback(lambda _: self._notify_tasks())

    def join(self) -> None:
        """Blocks until every task has ended."""
        with self._condition:
            self._condition.wait_for(lambda: not self._tasks)

    def _check_admission(self, task: BatchTask) -> None:
        active_tasks = [active_task for active_task in self._tasks if not active_task.future.done()]
        if len(active_tasks) >= self._config.max_enqueued_batches:
            raise errors.OverloadedError("the long requests have reached --max_enqueued_batches")
        if len(active_tasks) >= self._config.num_batch_threads:
            # With equal time slices, another task delays `task` by at most the cost of `task`.
            costs: collections.Counter[str] = collections.Counter()
            for active_task in active_tasks:
                costs[active_task.signature] += min(active_task.remaining_cost, task.remaining_cost)
            self._estimator.check_delay(costs, task.deadline)

    def _notify_tasks(self) -> None:
        with self._condition:
            self._condition.notify_all()

    def _run_task(self, task: BatchTask) -> None:
        try:
            for index, rows in enumerate(task.chunks):
                self._wait_for_time_slice(task, requeue=index > 0)
                queuing_seconds = [] if index else [time.monotonic() - task.enqueue_time]
                metrics.record_batch(len(rows), queuing_seconds)
                self._run_chunk(task, rows)
        except Exception as error:
            task.set_error(error)
        finally:
            with self._condition:
                self._tasks.remove(task)
                self._condition.notify_all()

    def _run_chunk(self, task: BatchTask, rows: Sequence[int]) -> None:
        start_time = time.monotonic()
        token_count, cost = task.count_tokens(rows)
        is_oversized = token_count > self._config.max_batch_tokens
        outputs = self._run_fn(
            task.signature,
            {name: array[rows] for name, array in task.inputs.items()},
            task.output_names,
            (lambda _: self._wait_for_time_slice(task, requeue=True)) if is_oversized else None,
        )
        if not is_oversized:  # Otherwise the duration includes other tasks' time slices.
            seconds = time.monotonic() - start_time
            self._estimator.record_batch(task.signature, seconds, token_count, cost)
        task.add_chunk_outputs(outputs)

    def _wait_for_time_slice(self, task: BatchTask, requeue: bool) -> None:
        """Blocks until `task` may run. With `requeue`, the tasks that are waiting run first."""
        thread_count = self._config.num_batch_threads
        with self._condition:
            if requeue and len(self._tasks) > thread_count:
                self._tasks.remove(task)
                self._tasks.append(task)
                self._condition.notify_all()
            self._condition.wait_for(
                lambda: task in self._tasks[:thread_count] or task.future.done(),
                min(task.deadline - time.monotonic(), threading.TIMEOUT_MAX),
            )
        self._before_time_slice()
        task.check_active()
