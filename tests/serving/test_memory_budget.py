import pytest

from keras_bert.serving import errors
from keras_bert.serving.memory_budget import MemoryBudget, Reservation

MEBIBYTE = 1 << 20


def reserve_bytes(budget, byte_count):
    reservation = Reservation(budget)
    reservation.add(byte_count)
    return reservation


def test_budget_rejects_reservation_until_another_closes():
    budget = MemoryBudget(100 * MEBIBYTE)
    first = reserve_bytes(budget, 60 * MEBIBYTE)
    with pytest.raises(errors.OverloadedError, match="max_inflight_bytes"):
        reserve_bytes(budget, 60 * MEBIBYTE)
    first.close()
    reserve_bytes(budget, 60 * MEBIBYTE)
    assert budget.used_bytes == 60 * MEBIBYTE


def test_budget_keeps_headroom_for_small_requests():
    budget = MemoryBudget(160 * MEBIBYTE)
    with pytest.raises(errors.OverloadedError):
        for _ in range(80):
            reserve_bytes(budget, 2 * MEBIBYTE)
    for _ in range(10):
        reserve_bytes(budget, MEBIBYTE)
    assert budget.used_bytes == 160 * MEBIBYTE


def test_budget_admits_one_request_larger_than_itself():
    budget = MemoryBudget(100 * MEBIBYTE)
    reservations = [reserve_bytes(budget, size) for size in (100, 500 * MEBIBYTE, 100)]
    with pytest.raises(errors.OverloadedError):
        reserve_bytes(budget, 500 * MEBIBYTE)
    for reservation in reservations:
        reservation.close()
    assert budget.used_bytes == 0


def test_closed_reservation_cancels_further_work():
    reservation = Reservation(MemoryBudget(100))
    reservation.close()
    with pytest.raises(errors.RequestCancelledError):
        reservation.add(1)
