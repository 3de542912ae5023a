"""The arguments of `finetune`. This module does not import TensorFlow."""

import dataclasses
import functools

from keras_bert.data.config import DataConfig
from keras_bert.training.config import TrainingConfig
from keras_bert.utils.config_fields import ESSENTIAL_GROUP, Config, define_field
from keras_bert.workflows.model_config import DistillationConfig, TaskConfig

DEFAULT_EVAL_FRACTION = 0.1
_define_training_field = functools.partial(define_field, group="Training")
_define_validation_field = functools.partial(define_field, group="Validation")


@dataclasses.dataclass(frozen=True)
class FinetuningConfig(Config):
    """The data, length and validation of a fine-tuning run."""

    train_file: str | None = define_field(
        None, "Labeled examples: a table, CoNLL or SQuAD. Required.", group=ESSENTIAL_GROUP
    )
    eval_file: str | None = define_field(
        None,
        "Held-out examples, scored after each epoch.",
        aliases=("predict_file",),
        group=ESSENTIAL_GROUP,
    )
    tasks_file: str | None = define_field(
        None,
        "Instead of `task` and the files: a TOML file with a table of those flags for each of "
        "several tasks, which then share one encoder.",
        group="Training",
    )
    eval_fraction: float | None = _define_validation_field(
        None, "Instead of --eval_file: hold out this fraction, stratified.", above=0, below=1
    )
    early_stopping_patience: int | None = _define_validation_field(
        None,
        "Stop after this many epochs without improvement. Without --eval_file, this sets "
        f"--eval_fraction={DEFAULT_EVAL_FRACTION}.",
        minimum=1,
    )
    keep_best: bool = _define_validation_field(True, "Save the best epoch, not the last.")
    language: str | None = _define_validation_field(
        None, "answer: score by MLQA's rules for this language code, not by SQuAD's."
    )
    problem_type: str | None = _define_training_field(
        None,
        "single_label_classification, multi_label_classification or regression. By default, "
        "inferred from the labels.",
    )
    max_mismatch_rate: float = _define_training_field(
        0.02,
        "The fraction of training targets that may differ from their labels after encoding and "
        "decoding.",
        minimum=0,
        maximum=1,
    )
    num_train_epochs: float | None = _define_training_field(
        None, "By default, chosen by the model, the labels and the file's size.", above=0
    )
    num_train_steps: int | None = _define_training_field(
        None, "Instead of --num_train_epochs.", minimum=1
    )
    warmup_proportion: float = _define_training_field(
        0.1, "The fraction of steps over which the rate rises.", minimum=0, maximum=1
    )
    class_weight: str | None = _define_training_field(
        None, "Give all classes the same total weight in the loss.", choices=("balanced",)
    )
    freeze_layers: int | None = _define_training_field(
        None, "Do not train the embeddings and this many layers.", minimum=0
    )
    lora_rank: int | None = _define_training_field(
        None, "Train only the head and LoRA adapters of this rank, merged on saving.", minimum=1
    )
    early_exit: bool = _define_training_field(
        False,
        "classify: add a head to each layer, so that easy texts skip the remaining layers. For a "
        "model that is already fine-tuned, fit only those heads, which needs no labels.",
    )
    labelled: bool | None = define_field(
        None,
        "With --teacher: whether to use labels. By default, if the file has any.",
        group="Distillation",
    )


# Together, their fields are the arguments of `finetune`. `--help` lists them in this order.
CONFIG_CLASSES = (TaskConfig, FinetuningConfig, TrainingConfig, DataConfig, DistillationConfig)
