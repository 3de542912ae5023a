"""A pytest plugin that cuts the overhead of the many small graphs that the tests build.

It loads before any conftest.py, so the libraries and all subprocesses see its variables.
"""

import gc
import os
from unittest import mock

import pytest

# LLVM's optimizations are half of XLA's compile time, which a few small steps never recover.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# The idle threads of PyTorch, Faiss and OpenBLAS would spin on the other worker's core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
gc.set_threshold(100_000)

# The tests in each of these directories share costly session fixtures, so one worker runs them.
_GROUPED_DIRECTORIES = ("workflows", "export", "serving", "training", "pretraining", "models")
# Grappler takes a third of the time of a tiny model's first call. These directories test the logic
# around the graphs and run without it. The others run every task's graphs as users do.
_UNOPTIMIZED_DIRECTORIES = (
    *("tasks", "workflows", "pretraining", "commands", "search", "data"),
    "pairwise",  # Only its training and its expected records: it serves through a Session.
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Assigns each test a group for `--dist=loadgroup`, and starts the longest groups first."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            directory = _get_directory(item)
            group = directory if directory in _GROUPED_DIRECTORIES else str(item.path)
            item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=_get_rank)


def pytest_collection_finish():
    gc.freeze()  # Later collections skip the millions of objects that imports create.


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Switches Grappler for `tf.function`. The Session of an export has its own setting."""
    import tensorflow as tf

    is_disabled = _get_directory(item) in _UNOPTIMIZED_DIRECTORIES
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": is_disabled})


@pytest.fixture(scope="session", autouse=True)
def _reuse_stack_trace():
    """Gives all graph ops one stack trace. Recording each takes a tenth of the tracing time."""
    from tensorflow.python.util import tf_stack

    stack_trace = tf_stack.extract_stack()
    with mock.patch.object(tf_stack, "extract_stack", lambda stacklevel=1: stack_trace):
        yield


def _get_directory(item):
    """Returns the name of the directory of `item` directly below tests/."""
    return item.nodeid.partition("/")[2].partition("/")[0]


def _get_rank(item):
    # The manual's examples may change the state of the process, so no unit test follows them.
    if item.get_closest_marker("integration") and item.path.stem == "test_docs":
        return 2 if item.get_closest_marker("xdist_group").args == ("server",) else 3
    return 0 if _get_directory(item) in _GROUPED_DIRECTORIES else 1
