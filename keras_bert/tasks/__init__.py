"""The tasks, one package each, and the registry that opens a model as one of them.

The names below import TensorFlow on first use, because `--help` and the client import the tasks'
configs and readers through this package.
"""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["TASKS", "Task", "get_task_class", "load", "load_checkpoint", "register_task"]

if TYPE_CHECKING:
    from keras_bert.tasks.keras_facade import Task
    from keras_bert.tasks.loading import get_task_class, load, load_checkpoint
    from keras_bert.tasks.registry import TASKS, register_task
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.loading"), name)
