"""Trains the toy model in its own process: `python -m tests.training.worker DIRECTORY MODE`.

MODE is `multi_worker`, or `SIGNAL:SUFFIX` for a process that sends itself that signal once it has
renamed a file to a path with that suffix, or saved a checkpoint with such a prefix.
"""

import os
import signal
import sys

import tensorflow as tf

from tests.training import toy


def send_signal_after(module, function_name, get_path, signal_name, suffix):
    original = getattr(module, function_name)

    def wrapper(*args, **kwargs):
        original(*args, **kwargs)
        if get_path(*args, **kwargs).endswith(suffix):
            os.kill(os.getpid(), signal.Signals[signal_name])

    setattr(module, function_name, wrapper)


if __name__ == "__main__":
    directory, mode = sys.argv[1:]
    if mode == "multi_worker":
        toy.train_model(toy.create_config(directory, strategy=mode))
    else:
        send_signal_after(tf.raw_ops, "SaveV2", lambda prefix, **_: prefix, *mode.split(":"))
        send_signal_after(tf.io.gfile, "rename", lambda _, path, **__: path, *mode.split(":"))
        toy.train_model(toy.create_config(directory, dropout=0.2))
