"""The flags of the task `answer`."""

import dataclasses
from typing import ClassVar

from keras_bert.tasks.config import TaskSettings, define_setting


@dataclasses.dataclass(frozen=True)
class AnswererSettings(TaskSettings):
    """Overrides the arguments of an `Answerer`."""

    argument_names: ClassVar = TaskSettings.argument_names | {
        "null_score_diff_threshold": "no_answer_threshold"
    }

    doc_stride: int | None = define_setting("answer", "The step between windows, in tokens.")
    max_query_length: int | None = define_setting("answer", "The token limit of a question.")
    max_answer_length: int | None = define_setting("answer", "The token limit of an answer.")
    null_score_diff_threshold: float | None = define_setting(
        "answer", "Give no answer if that outscores the best span by more than this."
    )
