"""Every change that the library makes to the state of its whole process.

A variable that the user has set keeps its value. This module does not import TensorFlow.
"""

import os


def allow_session_thread_pools() -> None:
    """Lets each Session have its own number of threads. It must precede TensorFlow's first op."""
    os.environ.setdefault("TF_OVERRIDE_GLOBAL_THREADPOOL", "true")


def enable_pooling_allocator() -> None:
    """Makes TensorFlow pool CPU memory as it does GPU memory, if it has not yet run an op.

    Otherwise each training step returns its activations to the operating system, and the next
    spends up to a third of its time on page faults.
    """
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(1 << 30))  # The default is 64 GB.
