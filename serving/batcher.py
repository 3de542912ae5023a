"""The queue of one model version, which merges short requests into batches.

By default no batch waits to be filled: an idle worker takes whatever is queued, so batches grow
only when requests arrive faster than they complete.
"""

import collections
import threading
import time

import numpy as np

from keras_bert.serving import errors, metrics
from keras_bert.serving.admission import DelayEstimator
from keras_bert.serving.batch_task import BatchTask, RunFunction
from keras_bert.serving.config import ServerConfig
from keras_bert.serving.round_robin import RoundRobinScheduler
from keras_bert.serving.tensors import Arrays

# The minimum that a task counts against the queue's capacity, since even an empty one uses memory.
_MIN_TASK_TOKENS = 16
_MAX_PREEMPTION_SECONDS = 1.0


class Batcher:
    """Runs tasks on worker threads.

    Tasks of at most one batch are merged in arrival order. Long tasks go to a
    `RoundRobinScheduler` with its own threads, so a short task never queues behind them.

    Args:
        run_fn: Runs a signature.
        config: The batching limits. `max_batch_tokens` and `num_batch_threads` must not be 0.
    """

    def __init__(self, run_fn: RunFunction, config: ServerConfig) -> None:
        self._run_fn, self._config = run_fn, config
        self._condition = threading.Condition()
        self._queue: list[BatchTask] = []
        self._queued_tokens = 0
        self._queued_costs: collections.Counter[str] = collections.Counter()
        self._running_batches: set[threading.Event] = set()
        self._is_closed = False
        self._estimator = DelayEstimator(config.max_batch_tokens, config.num_batch_threads)
        self._scheduler = RoundRobinScheduler(
            run_fn, config, self._estimator, self._wait_for_running_batches
        )
        self._workers = [
            threading.Thread(target=self._run_worker, daemon=True)
            for _ in range(config.num_batch_threads)
        ]
        for worker in self._workers:
            worker.start()

    def submit(self, task: BatchTask, check_admission: bool = True) -> None:
        """Queues `task`, whose future receives the result.

        Args:
            task: The work to queue.
            check_admission: False for a further task of a request that is already admitted.

        Raises:
            OverloadedError: If the queue is full, or too long for the task's deadline.
        """
        task.enqueue_time = time.monotonic()
        if task.is_long:
            self._scheduler.submit(task, check_admission)
            return
        config = self._config
        with self._condition:
            if check_admission and self._queue:
                if self._queued_tokens >= config.max_enqueued_batches * config.max_batch_tokens:
                    raise errors.OverloadedError("the queue has reached --max_enqueued_batches")
                self._estimator.check_delay(self._queued_costs, task.deadline)
            self._enqueue(task)
            self._condition.notify()

    def close(self) -> None:
        """Completes the tasks that are not cancelled, and stops the threads."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        for worker in self._workers:
            worker.join()
        self._scheduler.join()

    def _enqueue(self, task: BatchTask) -> None:
        self._queue.append(task)
        # A task that cannot be merged has no token count, and counts as the minimum.
        self._queued_tokens += max(task.token_count, _MIN_TASK_TOKENS)
        self._queued_costs[task.signature] += max(task.remaining_cost, 1)

    def _wait_for_running_batches(self) -> None:
        """Pauses a long task, so that the short tasks that are running now get the processor."""
        for completed in self._running_batches.copy():
            completed.wait(_MAX_PREEMPTION_SECONDS)

    def _run_worker(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._queue or self._is_closed)
                if not self._queue:
                    return
                self._wait_for_full_batch()
                tasks = self._dequeue_batch()
            if tasks:
                self._running_batches.add(completed := threading.Event())
                start_time = time.monotonic()
                self._complete_tasks(tasks)
                self._running_batches.remove(completed)
                completed.set()
                self._record_batch(tasks, start_time)
            del tasks  # An idle worker must not keep the last request in memory.

    def _record_batch(self, tasks: list[BatchTask], start_time: float) -> None:
        self._estimator.record_batch(
            tasks[0].signature,
            time.monotonic() - start_time,
            # A task without a token count is a full batch.
            sum(task.token_count for task in tasks) or self._config.max_batch_tokens,
            sum(task.remaining_cost for task in tasks),
        )
        metrics.record_batch(
            sum(task.row_count for task in tasks) or 1,
            [start_time - task.enqueue_time for task in tasks],
        )

    def _wait_for_full_batch(self) -> None:
        config, oldest_task = self._config, self._queue[0]
        if config.batch_timeout_micros and oldest_task.merge_key is not None:
            self._condition.wait_for(
                lambda: (
                    self._is_closed
                    or self._queued_tokens >= config.max_batch_tokens
                    or sum(task.row_count for task in self._queue) >= config.max_batch_size
                ),
                oldest_task.enqueue_time + config.batch_timeout_micros / 1e6 - time.monotonic(),
            )

    def _dequeue_batch(self) -> list[BatchTask]:
        """Removes the oldest task and every later one that fits, and drops the inactive ones."""
        config, now = self._config, time.monotonic()
        remaining_tokens, remaining_rows = config.max_batch_tokens, config.max_batch_size
        batch: list[BatchTask] = []
        queue, self._queue, self._queued_tokens = self._queue, [], 0
        self._queued_costs.clear()
        for task in queue:
            if task.deadline <= now:
                task.set_error(errors.DeadlineExceededError())
            if task.future.done():
                continue
            if not batch or (
                config.enable_batching
                and task.merge_key is not None
                and task.token_count <= remaining_tokens
                and task.row_count <= remaining_rows
                and task.merge_key == batch[0].merge_key
            ):
                batch.append(task)
                remaining_tokens -= task.token_count
                remaining_rows -= task.row_count
            else:
                self._enqueue(task)
        return batch

    def _complete_tasks(self, tasks: list[BatchTask]) -> None:
        """Runs `tasks` as a batch. If it fails, each reruns alone, so that only the cause fails."""
        try:
            for task, outputs in zip(tasks, self._run_batch(tasks), strict=True):
                task.set_outputs(outputs)
        except Exception as error:
            if len(tasks) == 1:
                tasks[0].set_error(error)
        for task in tasks:
            if not task.future.done():
                self._complete_tasks([task])

    def _run_batch(self, tasks: list[BatchTask]) -> list[Arrays]:
        first_task = tasks[0]
        inputs = first_task.inputs
        if len(tasks) > 1:
            inputs = {name: np.concatenate([t.inputs[name] for t in tasks]) for name in inputs}
        outputs = self._run_fn(first_task.signature, inputs, first_task.output_names, None)
        if len(tasks) == 1:
            return [outputs]
        task_outputs, start = [], 0
        for task in tasks:
            rows = slice(start, start := start + task.row_count)
            task_outputs.append({name: output[rows] for name, output in outputs.items()})
        return task_outputs
