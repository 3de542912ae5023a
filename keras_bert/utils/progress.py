"""Progress bars on standard error."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def track_progress(
    items: Iterable[Any] | None = None, total: int | None = None, unit: str = "texts", **kwargs: Any
) -> Any:
    """Wraps `items` in a progress bar that appears after three seconds.

    Args:
        items: The iterable to track, or None for a bar that the caller updates.
        total: The number of items, if `items` has no length.
        unit: The plural noun for the items.
        **kwargs: Other arguments of `tqdm`.

    Returns:
        A `tqdm` instance.
    """
    # A log file keeps every redraw, so it gets fewer of them.
    defaults = {"delay": 3, "mininterval": 0.5 if sys.stderr.isatty() else 10, "leave": False}
    return tqdm(items, total=total, unit=f" {unit}", **defaults | kwargs)
