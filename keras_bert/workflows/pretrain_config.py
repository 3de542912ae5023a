"""The arguments of `prepare` and `pretrain`. This module imports no TensorFlow."""

import dataclasses
from typing import Any

from keras_bert.data.config import DataConfig
from keras_bert.data.pretraining.config import MIN_ROW_LENGTH, PretrainingDataConfig
from keras_bert.training.config import TrainingConfig
from keras_bert.utils.config_fields import ESSENTIAL_GROUP, REQUIRED, Config, define_field
from keras_bert.workflows.model_config import CheckpointConfig, DistillationConfig

DEFAULT_TRAIN_STEPS = 100_000
MAX_DEFAULT_WARMUP_STEPS = 10_000


@dataclasses.dataclass(frozen=True)
class CorpusConfig(Config):
    """Names a corpus."""

    input_file: str = define_field(
        REQUIRED, "Plain text, JSON Lines or WikiExtractor output: files, directories or patterns."
    )
    language: str = define_field("en", "Selects the rules for splitting sentences.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class VocabularyConfig(CorpusConfig):
    """The arguments of `vocab`."""

    output_file: str = define_field(REQUIRED, "The vocab.txt to write.")
    vocab_size: int | None = define_field(
        None, "The total token count. By default 30522, or 1000 more than --model has.", minimum=32
    )
    overwrite: bool = define_field(False, "Replace --output_file if it exists.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PreparationConfig(CorpusConfig):
    """The arguments of `prepare` that name its corpus, output and runner."""

    output_dir: str = define_field(REQUIRED, "A new directory for the prepared corpus.")
    max_seq_length: int | None = define_field(
        None,
        "The default row length for pretraining. The corpus serves any length.",
        minimum=MIN_ROW_LENGTH,
    )
    runner: str | None = define_field(None, "An Apache Beam runner, such as DataflowRunner.")


@dataclasses.dataclass(frozen=True)
class PretrainingConfig(CorpusConfig):
    """The arguments of `pretrain` that name its data, new model and number of steps."""

    input_file: str = define_field(
        REQUIRED, "Raw text (files, directories or patterns), a prepared corpus, or TFRecord files."
    )
    eval_file: str | None = define_field(
        None,
        "Held-out text in any of those forms, evaluated at step 0 and at each checkpoint.",
        group=ESSENTIAL_GROUP,
    )
    model_size: str | None = define_field(
        None, "From scratch: tiny, mini, small, medium, base or large.", group=ESSENTIAL_GROUP
    )
    model_type: str | None = define_field(
        None, "From scratch: bert, albert or modernbert. By default, bert."
    )
    num_train_steps: int | None = define_field(
        None,
        f"Total number of updates. By default, {DEFAULT_TRAIN_STEPS:,}.",
        minimum=1,
        group=ESSENTIAL_GROUP,
    )
    num_train_epochs: float | None = define_field(
        None,
        "Passes over the corpus, instead of `num_train_steps`.",
        above=0,
        group=ESSENTIAL_GROUP,
    )
    num_warmup_steps: int | None = define_field(
        None,
        f"By default, a tenth of the steps and at most {MAX_DEFAULT_WARMUP_STEPS:,}.",
        minimum=0,
    )
    eval_batch_size: int = define_field(32, "Rows in a batch of `eval_file`.", minimum=1)
    max_eval_steps: int = define_field(100, "Maximum batches in one evaluation.", minimum=1)


@dataclasses.dataclass(frozen=True)
class PretrainingArguments:
    """The arguments of `pretrain`, by the class that defines them."""

    pretraining: PretrainingConfig
    rows: PretrainingDataConfig
    data: DataConfig
    checkpoint: CheckpointConfig
    distillation: DistillationConfig
    training: TrainingConfig

    @property
    def is_from_scratch(self) -> bool:
        """Whether the model starts from random weights."""
        starts_from_teacher = self.distillation.teacher and not (
            self.pretraining.model_size or self.checkpoint.bert_config_file
        )
        return not (self.checkpoint.model or starts_from_teacher)


CONFIG_CLASSES: list[Any] = [field.type for field in dataclasses.fields(PretrainingArguments)]
