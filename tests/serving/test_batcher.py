"""Batching, time slicing and admission, on a fake model that runs only when a test allows it."""

import math
import threading
import time

import numpy as np
import pytest

from keras_bert.serving import ServerConfig, errors
from keras_bert.serving.admission import DelayEstimator
from keras_bert.serving.batch_task import BatchTask
from keras_bert.serving.batcher import Batcher
from keras_bert.serving.memory_budget import MemoryBudget, Reservation
from keras_bert.serving.request_context import RequestContext
from tests.serving.helpers import TIMEOUT_SECONDS, wait_until

MAX_BATCH_TOKENS = 200


class FakeModel:
    """Doubles its input. The value -1 fails, and `padded` is as wide as the largest value.

    Attributes:
        batches: The values of each batch or micro-batch, once it has started.
        blocked_values: A batch that contains one of these waits for `release`.
    """

    def __init__(self, blocked_values=(0,), micro_batch_count=1, **fields):
        self.batches, self.blocked_values = [], set(blocked_values)
        self._micro_batch_count, self._released = micro_batch_count, threading.Event()
        defaults = {"max_batch_tokens": MAX_BATCH_TOKENS, "num_batch_threads": 1}
        self.config = ServerConfig(**defaults | fields)
        self.budget = MemoryBudget(self.config.max_inflight_bytes)
        self.batcher = Batcher(self._run, self.config)

    def _run(self, signature, inputs, output_names, before_micro_batch):
        values = inputs["x"]
        for _ in range(self._micro_batch_count if before_micro_batch else 1):
            if before_micro_batch:
                before_micro_batch(MAX_BATCH_TOKENS)
            self.batches.append(values.ravel().tolist())
            if self.blocked_values.intersection(values.ravel()):
                self._released.wait(TIMEOUT_SECONDS)
        if -1 in values:
            raise ValueError("invalid row")
        outputs = {"y": values * 2, "padded": np.ones((len(values), values.max()), np.int8)}
        return {name: outputs[name] for name in output_names}

    def submit(self, values, row_tokens=None, deadline=math.inf, output="y", check_admission=True):
        context = RequestContext(Reservation(self.budget), deadline)
        row_tokens = row_tokens or [20] * len(values)
        task = BatchTask(
            "s", {"x": np.array(values)}, [output], row_tokens, 64, context, self.config
        )
        self.batcher.submit(task, check_admission)
        return task.future

    def block(self, row_tokens=None):
        """Occupies a worker, so that later tasks queue."""
        future = self.submit([0], row_tokens)
        wait_until(lambda: self.batches)
        return future

    def release(self):
        """Completes all tasks, and returns the batches after the first."""
        self._released.set()
        self.batcher.close()
        return self.batches[1:]


def get_values(future, name="y"):
    return future.result(TIMEOUT_SECONDS)[name][:].tolist()


def test_batcher_merges_queued_tasks():
    model = FakeModel()
    model.block()
    futures = [model.submit([1, 2]), model.submit([3])]
    assert model.release() == [[1, 2, 3]]
    assert [get_values(future) for future in futures] == [[2, 4], [6]]


@pytest.mark.parametrize(
    "fields", [{"enable_batching": False}, {"max_batch_size": 2}, {"max_batch_tokens": 40}], ids=str
)
def test_batcher_respects_batch_limits(fields):
    model = FakeModel(**fields)
    model.block()
    model.submit([1, 2])
    model.submit([3])
    assert model.release() == [[1, 2], [3]]


def test_batcher_merges_only_equal_row_shapes():
    model = FakeModel()
    model.block()
    for values in ([[1, 2]], [[3, 4, 5]], [[6, 7]]):
        model.submit(values)
    assert model.release() == [[1, 2, 6, 7], [3, 4, 5]]


def test_batcher_waits_for_full_batch_with_batch_timeout():
    model = FakeModel(batch_timeout_micros=100_000_000, max_batch_size=2)
    first = model.submit([1])
    time.sleep(0.05)
    model.submit([2])
    assert get_values(first) == [2]
    assert model.batches == [[1, 2]]


def test_batcher_isolates_failing_task():
    model = FakeModel()
    model.block()
    first, failing, last = model.submit([1, 2]), model.submit([-1]), model.submit([3])
    model.release()
    assert (get_values(first), get_values(last)) == ([2, 4], [6])
    assert isinstance(failing.exception(), ValueError)


def test_batcher_ignores_padding_from_other_tasks_in_reply_limit():
    model = FakeModel(max_reply_bytes=100)
    model.block()
    narrow, wide = model.submit([1, 1, 1], output="padded"), model.submit([90], output="padded")
    model.release()
    assert get_values(narrow, "padded") == [[1]] * 3
    assert get_values(wide, "padded") == [[1] * 90]


def test_batcher_skips_expired_and_cancelled_tasks():
    model = FakeModel()
    model.block()
    expired = model.submit([1], deadline=time.monotonic() + 0.01)
    model.submit([2]).cancel()
    model.submit([3])
    time.sleep(0.02)
    assert model.release() == [[3]]
    assert isinstance(expired.exception(), errors.DeadlineExceededError)


def test_batcher_rejects_task_when_queue_is_full():
    model = FakeModel(max_batch_tokens=40, max_enqueued_batches=2)
    model.block()
    accepted = [model.submit([value]) for value in range(1, 5)]
    with pytest.raises(errors.OverloadedError, match="max_enqueued_batches"):
        model.submit([9])
    accepted.append(model.submit([5], check_admission=False))
    model.release()
    assert [get_values(future)[0] for future in accepted] == [2, 4, 6, 8, 10]


def test_long_task_returns_rows_in_request_order():
    model = FakeModel()
    row_tokens = np.random.default_rng(0).integers(1, 300, 100).tolist()
    assert get_values(model.submit(range(1, 101), row_tokens)) == list(range(2, 202, 2))
    for batch in model.batches:
        assert len(batch) == 1 or sum(row_tokens[value - 1] for value in batch) <= MAX_BATCH_TOKENS


def test_long_task_pads_rows_to_widest_chunk():
    future = FakeModel().submit([1, 3, 2], [MAX_BATCH_TOKENS] * 3, output="padded")
    assert get_values(future, "padded") == [[1, 0, 0], [1, 1, 1], [1, 1, 0]]


def test_short_task_completes_while_long_tasks_hold_every_thread():
    model = FakeModel()
    long_future = model.block(row_tokens=[10_000])
    assert get_values(model.submit([7])) == [14]
    assert not long_future.done()
    model.release()


def test_long_texts_alternate_by_micro_batch():
    model = FakeModel(micro_batch_count=4)
    model.block(row_tokens=[10_000])
    model.submit([1], [10_000])
    # The second task's first time slice only tokenizes.
    assert model.release() == [[0], [1], [0], [1], [0], [1], [1]]


def test_long_text_stops_at_next_micro_batch_after_cancellation():
    model = FakeModel(micro_batch_count=100)
    model.block(row_tokens=[10_000]).cancel()
    assert model.release() == []


def test_waiting_long_task_expires_at_its_deadline():
    model = FakeModel()
    model.block(row_tokens=[10_000])
    future = model.submit([1], [10_000], deadline=time.monotonic() + 0.05)
    assert isinstance(future.exception(TIMEOUT_SECONDS), errors.DeadlineExceededError)
    assert model.release() == []


def test_scheduler_limits_number_of_long_tasks():
    model = FakeModel(max_enqueued_batches=1)
    model.block(row_tokens=[10_000])
    with pytest.raises(errors.OverloadedError, match="max_enqueued_batches"):
        model.submit([1], [10_000])
    model.release()


@pytest.mark.parametrize(
    ("field", "error_class"),
    [
        ("max_reply_bytes", errors.LimitExceededError),
        ("max_inflight_bytes", errors.OverloadedError),
    ],
)
def test_padded_reply_is_rejected_before_remaining_rows_are_computed(field, error_class):
    model = FakeModel(**{field: 50_000})
    Reservation(model.budget).add(25_000)
    future = model.submit([1] * 999 + [60], [20] * 999 + [MAX_BATCH_TOKENS], output="padded")
    assert isinstance(future.exception(TIMEOUT_SECONDS), error_class)
    assert model.batches == [[60]]


def test_estimator_rejects_queue_longer_than_half_the_deadline():
    estimator = DelayEstimator(max_batch_tokens=1000, worker_count=2)
    for _ in range(4):
        estimator.record_batch("s", 1.0, token_count=1000, cost=1000)
    estimator.check_delay({"s": 90_000, "other": 10**9}, time.monotonic() + 100)
    with pytest.raises(errors.OverloadedError, match="deadline"):
        estimator.check_delay({"s": 110_000}, time.monotonic() + 100)


@pytest.mark.parametrize(
    "batches", [[(0.05, 3)] * 8, [(30.0, 1000)]], ids=["small batches", "one slow batch"]
)
def test_estimator_does_not_extrapolate_fixed_overhead(batches):
    estimator = DelayEstimator(max_batch_tokens=1000, worker_count=1)
    for seconds, token_count in batches:
        estimator.record_batch("s", seconds, token_count, token_count)
    estimator.check_delay({"s": 10_000}, time.monotonic() + 30)
