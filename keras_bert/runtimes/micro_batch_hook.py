"""The per-thread callback that runs before each micro-batch enters the layer stack."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator

import tensorflow as tf

MicroBatchHook = Callable[[int], None]


class _ThreadState(threading.local):
    hook: MicroBatchHook | None = None
    error: BaseException | None = None


class _HookAbortedError(StopIteration):
    """Aborts the graph. TensorFlow logs every exception from a callback but `StopIteration`."""


_state = _ThreadState()


@contextlib.contextmanager
def install_hook(hook: MicroBatchHook | None) -> Iterator[None]:
    """Installs `hook` for the graph that the block runs on this thread.

    TensorFlow converts a callback's exception to an `OpError`; this re-raises the original.
    """
    previous_hook, _state.hook = _state.hook, hook
    try:
        yield
    except tf.errors.OpError:
        if _state.error is None:
            raise
        raise _state.error from None
    finally:
        _state.hook, _state.error = previous_hook, None


def call_hook(token_count: int) -> None:
    """Calls this thread's hook, if one is installed, with `token_count`."""
    if _state.hook is None:
        return
    try:
        _state.hook(token_count)
    except BaseException as error:
        _state.error = error
        raise _HookAbortedError from None
