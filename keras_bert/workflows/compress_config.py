"""The arguments of `compress`. This module does not import TensorFlow."""

import dataclasses

from keras_bert.data.config import DataConfig
from keras_bert.utils.config_fields import ESSENTIAL_GROUP, REQUIRED, Config, define_field
from keras_bert.workflows.model_config import TaskConfig

DEFAULT_MAX_SCORE_LOSS = 0.01
_PRUNING_GROUP, _DISTILLATION_GROUP = "Pruning", "Distillation"


@dataclasses.dataclass(frozen=True)
class CompressionConfig(Config):
    """The data and the goal of a compression."""

    train_file: str = define_field(
        REQUIRED, "Text like your traffic, with or without labels.", group=ESSENTIAL_GROUP
    )
    output_dir: str = define_field(
        REQUIRED, "Directory for the smaller model. Rerun to resume.", group=ESSENTIAL_GROUP
    )
    eval_file: str | None = define_field(
        None,
        "Rows on which each size is scored, with or without labels. By default, up to 1,000 rows "
        "are held out of --train_file.",
        group=ESSENTIAL_GROUP,
    )
    max_score_loss: float | None = define_field(
        None,
        "Write the smallest model whose score in int8 is at most this much below the original's. "
        f"By default {DEFAULT_MAX_SCORE_LOSS}.",
        minimum=0,
        maximum=1,
        group=ESSENTIAL_GROUP,
    )
    speedup: float | None = define_field(
        None,
        "Instead of --max_score_loss: prune to this estimated speedup, whatever the score.",
        above=1,
        maximum=10,
        group=ESSENTIAL_GROUP,
    )
    labelled: bool | None = define_field(
        None,
        "Whether to score by the labels of the held-out rows, or else by agreement with the "
        "original. By default, by labels if the file has any.",
        group=_PRUNING_GROUP,
    )
    calibration_tokens: int = define_field(
        24_000,
        "The number of tokens on which units are ranked and the remaining weights are refitted.",
        minimum=1,
        group=_PRUNING_GROUP,
    )
    early_exit: bool | None = define_field(
        None,
        "classify: whether to try exit heads, which are kept if they make the model faster. By "
        "default, wherever they apply.",
        group=_PRUNING_GROUP,
    )
    random_seed: int = define_field(
        12345, "Seeds the held-out rows and the order of the data.", minimum=0, group=_PRUNING_GROUP
    )


@dataclasses.dataclass(frozen=True)
class RecoveryConfig(Config):
    """The distillation of a pruned model from its original."""

    num_train_steps: int | None = define_field(
        None,
        "The steps of each distillation, or 0 for none. By default, about 50,000 tokens' worth.",
        minimum=0,
        group=_DISTILLATION_GROUP,
    )
    learning_rate: float | None = define_field(
        None, "Peak learning rate. By default, chosen by model.", above=0, group=_DISTILLATION_GROUP
    )
    train_batch_size: int | None = define_field(
        None,
        "Rows in one step. By default, about 512 tokens' worth.",
        minimum=1,
        group=_DISTILLATION_GROUP,
    )
    save_checkpoints_steps: int = define_field(
        1000, "Steps between checkpoints.", minimum=1, group=_DISTILLATION_GROUP
    )
    xla: bool | None = define_field(
        None,
        "Compile the step with XLA. By default, wherever that is faster.",
        group=_DISTILLATION_GROUP,
    )


# Together, their fields are the arguments of `compress`. `--help` lists them in this order.
CONFIG_CLASSES = (TaskConfig, CompressionConfig, RecoveryConfig, DataConfig)
# Their fields that could have no effect: exit heads are fitted anew, and no record is written.
UNUSED_FIELDS = ("exit_threshold", "top_k", "id_column")
