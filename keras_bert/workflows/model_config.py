"""The arguments that select a model and its task. This module does not import TensorFlow."""

import dataclasses
from typing import Any

from keras_bert.inference.model_metadata import PRECISIONS
from keras_bert.runtimes.runtime_names import RUNTIME_NAMES
from keras_bert.tasks.flags import AllTaskSettings
from keras_bert.utils.config_fields import ESSENTIAL_GROUP, Config, define_field
from keras_bert.utils.errors import InputError


def _define_model_field(help_text: str, **constraints: Any) -> Any:
    return define_field(None, help_text, group="Model", **constraints)


@dataclasses.dataclass(frozen=True)
class CheckpointConfig(Config):
    """Selects a checkpoint."""

    model: str | None = define_field(
        None,
        "A Hugging Face name or directory, a Google release or checkpoint, or a .keras file.",
        aliases=("init_checkpoint",),
        group=ESSENTIAL_GROUP,
    )
    revision: str | None = _define_model_field("The commit, tag or branch of a Hugging Face name.")
    bert_config_file: str | None = _define_model_field(
        "The config of a Google checkpoint that has none beside it."
    )
    vocab_file: str | None = _define_model_field("A vocab.txt. By default, the model's own.")
    do_lower_case: bool | None = _define_model_field("By default, the model's own casing.")

    def get_model_name(self) -> str:
        """Returns `model`, or raises `InputError` if it is not set."""
        if not self.model:
            raise InputError("`model` is required: a Hugging Face name, or the path of a model.")
        return self.model

    def get_specified_fields(self) -> dict[str, Any]:
        """Returns the fields that are not None."""
        return {name: x for name, x in dataclasses.asdict(self).items() if x is not None}


@dataclasses.dataclass(frozen=True)
class TaskConfig(AllTaskSettings, CheckpointConfig):
    """Selects a checkpoint and a task, and overrides the task's stored settings."""

    task: str | None = define_field(
        None,
        "classify, tag, answer, embed, multiple_choice, classify_spans, fill_mask or "
        "next_sentence. By default, the model's own.",
        group=ESSENTIAL_GROUP,
    )


@dataclasses.dataclass(frozen=True)
class InferenceConfig(TaskConfig):
    """Selects a trained model or an export to run."""

    precision: str | None = _define_model_field(
        "By default float32, or the precision of an export.", choices=PRECISIONS
    )
    runtime: str | None = _define_model_field(
        "What runs the transformer layers. By default, the fastest for this machine.",
        choices=RUNTIME_NAMES,
    )


@dataclasses.dataclass(frozen=True)
class DistillationConfig(Config):
    """Selects a teacher, and the student that is made from it."""

    teacher: str | None = define_field(None, "A trained model to distill.", group="Distillation")
    student_layers: int | None = define_field(
        None,
        "Without --model: start from this many of the teacher's layers. By default, half.",
        minimum=1,
        group="Distillation",
    )
    teacher_weight: float = define_field(
        0.8,
        "The weight of the distillation loss, if the data has labels too.",
        minimum=0,
        maximum=1,
        group="Distillation",
    )
