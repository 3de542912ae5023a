"""The flags that tasks share. Neither this module nor a task's `config` imports TensorFlow."""

import dataclasses
from typing import Any, ClassVar

from keras_bert.utils.config_fields import Config, define_field


def define_setting(task_names: str, help_text: str, **constraints: Any) -> Any:
    """Defines a flag of the tasks `task_names`. The other arguments are `define_field`'s."""
    group = f"Settings of {task_names} (by default, the model's)"
    return define_field(None, help_text, group=group, **constraints)


@dataclasses.dataclass(frozen=True)
class TaskSettings(Config):
    """Flags that override a task's stored constructor arguments.

    Attributes:
        argument_names: The constructor argument of each field that has another name.
    """

    argument_names: ClassVar[dict[str, str]] = {"max_seq_length": "max_length"}

    max_seq_length: int | None = define_setting(
        "all tasks", "The maximum number of tokens in one sequence."
    )


@dataclasses.dataclass(frozen=True)
class LongTextSettings(TaskSettings):
    """The flags of a task with one result for each text."""

    long_text: str | None = define_setting(
        "classify and embed",
        "How to read a text of more than `max_seq_length` tokens.",
        choices=("truncate", "head_tail", "windows"),
    )
