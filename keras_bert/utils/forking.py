"""Detects the use of TensorFlow in a forked child, where its thread pools have no threads."""

import functools
import os

from keras_bert.utils.errors import InputError

_get_first_process_id = functools.cache(os.getpid)


def check_not_forked() -> None:
    """Raises `InputError` in a fork of a process that has called this function.

    Call it before using TensorFlow, which would otherwise hang in such a child.
    """
    if _get_first_process_id() != os.getpid():
        raise InputError(
            "This process was forked after a model was loaded, and TensorFlow cannot run in it. "
            "Start workers with the `spawn` method, as in `multiprocessing.get_context('spawn')`, "
            "or load models only after the fork (in gunicorn, without `--preload`)."
        )
