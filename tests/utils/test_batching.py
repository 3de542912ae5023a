import pytest

from keras_bert.utils.batching import batch_by_size


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([], []),
        ([2, 3, 1], [[2, 3], [1]]),
        ([1, 1, 1, 1], [[1, 1, 1], [1]]),
        ([0, 9, 0], [[0], [9], [0]]),
    ],
)
def test_batch_by_size_respects_both_limits(sizes, expected):
    assert list(batch_by_size(sizes, int, max_size=5, max_count=3)) == expected
