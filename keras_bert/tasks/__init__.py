"""The tasks, one file each, and the registry that opens a model as one of them."""

from keras_bert.tasks.base import Task
from keras_bert.tasks.registry import TASKS, get_task_class, load, load_checkpoint, register_task

__all__ = ["TASKS", "Task", "get_task_class", "load", "load_checkpoint", "register_task"]
