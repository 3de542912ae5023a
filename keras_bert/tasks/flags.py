"""Joins the flags of all tasks, for commands that open any model. It imports no TensorFlow."""

import dataclasses

from keras_bert.tasks.answering.config import AnswererSettings
from keras_bert.tasks.classification.config import ClassifierSettings
from keras_bert.tasks.config import TaskSettings
from keras_bert.tasks.embedding.config import EmbedderSettings
from keras_bert.tasks.masked_lm.config import MaskFillerSettings


@dataclasses.dataclass(frozen=True)
class AllTaskSettings(MaskFillerSettings, AnswererSettings, EmbedderSettings, ClassifierSettings):
    """Has the fields of each task's `config_class`."""


def list_other_flags(settings_class: type[TaskSettings]) -> list[str]:
    """Returns the flags of all tasks that `settings_class` lacks."""
    names = (field.name for field in dataclasses.fields(AllTaskSettings))
    return [name for name in names if not hasattr(settings_class, name)]
