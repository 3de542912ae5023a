"""Groups items into batches of limited size."""

from collections.abc import Callable, Iterable, Iterator


def batch_by_size[T](
    items: Iterable[T], get_size: Callable[[T], int], max_size: int, max_count: int
) -> Iterator[list[T]]:
    """Yields runs of up to `max_count` `items`, whose `get_size` sums to at most `max_size`.

    An item that exceeds `max_size` is a batch by itself.
    """
    batch: list[T] = []
    batch_size = 0
    for item in items:
        size = get_size(item)
        if batch and (len(batch) >= max_count or batch_size + size > max_size):
            yield batch
            batch, batch_size = [], 0
        batch.append(item)
        batch_size += size
    if batch:
        yield batch
