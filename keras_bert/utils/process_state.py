"""Every change that the library makes to the state of its whole process.

A variable that the user has set keeps its value. Importing this does not import TensorFlow.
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


def disable_onnx_runtime_telemetry() -> None:
    """Stops ONNX Runtime from sending usage events to Microsoft. It must precede its import."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def run_onednn_on_caller_thread() -> None:
    """Saves a thread switch in each op, if oneDNN has not yet run in this process."""
    os.environ.setdefault("TF_ONEDNN_THREADPOOL_USE_CALLER_THREAD", "true")


def disable_tensor_float_32() -> None:
    """Makes a GPU's float32 products exact. TF32 keeps 10 mantissa bits, which breaks parity."""
    import tensorflow as tf

    if tf.config.get_visible_devices("GPU"):
        tf.config.experimental.enable_tensor_float_32_execution(False)
