"""States when each argument of `finetune`, `pretrain` and `evaluate` takes effect.

An argument that the user specifies outside its conditions is refused by name. A test requires a
rule for every field of each workflow's config classes.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from keras_bert.data.config import CORPUS_FIELDS
from keras_bert.inference import embedding_options
from keras_bert.inference.capabilities import FILL_MASK
from keras_bert.inference.model_metadata import ModelMetadata
from keras_bert.tasks import Task
from keras_bert.tasks.flags import AllTaskSettings
from keras_bert.training.config import TrainingConfig
from keras_bert.utils.errors import InputError
from keras_bert.workflows.finetune_config import FinetuningConfig


@dataclasses.dataclass(frozen=True)
class Context:
    """The facts about one call that decide whether an argument takes effect.

    Attributes:
        arguments: The result of `config_fields.select_specified`.
        task_class: The task, or None for a call that has none, such as one on an index.
        is_labeled: Whether training reads the labels of `train_file`.
        has_raw_text: Whether a corpus is text, and not prepared or in TFRecord files.
        metadata, examples: The model and the examples, once they are loaded.
    """

    arguments: Mapping[str, Any]
    task_class: type[Task] | None = None
    is_labeled: bool = True
    has_raw_text: bool = True
    metadata: ModelMetadata | None = None
    examples: Sequence[Any] = ()

    def has_any(self, *names: str) -> bool:
        """Returns whether the user specified one of `names`."""
        return not self.arguments.keys().isdisjoint(names)


class Condition(NamedTuple):
    """A predicate `is_met`, and the `failure` that follows "has no effect" in an error message."""

    is_met: Callable[[Context], object]
    failure: str


Rules = dict[str, tuple[Condition, ...]]


def find_ineffective(rules: Rules, context: Context) -> dict[str, str]:
    """Returns an error message for each argument of `context` that `rules` give no effect."""
    messages: dict[str, str] = {}
    for name in context.arguments:
        for condition in rules.get(name, ()):
            if not condition.is_met(context):
                messages.setdefault(name, f"`{name}` has no effect {condition.failure}: remove it.")
    return messages


def check_arguments(rules: Rules, context: Context) -> None:
    """Raises `InputError` for the first argument of `context` that `rules` give no effect."""
    for message in find_ineffective(rules, context).values():
        raise InputError(message)


def _define_rules(names: str | Iterable[str], *conditions: Condition) -> Rules:
    """Gives each of `names` the `conditions`. Without any, its consumer uses or refuses it."""
    return dict.fromkeys(names.split() if isinstance(names, str) else names, conditions)


def _require_any(*names: str) -> Condition:
    listed = " or ".join(f"`{name}`" for name in names)
    return Condition(lambda context: context.has_any(*names), f"without {listed}")


def _require_reader_support(name: str, failure: str) -> Condition:
    def is_supported(context: Context) -> bool:
        reader_class = context.task_class and context.task_class.example_reader
        return bool(reader_class and reader_class.supports_argument(name, context.arguments[name]))

    return Condition(is_supported, failure)


def _reads_corpus(context: Context) -> bool:
    return context.task_class is not None and FILL_MASK in context.task_class.capabilities


def _uses_default_prompt(context: Context) -> bool:
    if context.metadata is None or context.examples[0].pair is None:
        return True
    is_scored = context.examples[0].label is not None
    return None in embedding_options.select_prompt_names(context.metadata.settings, is_scored)


def _uses_tpu(context: Context) -> bool:
    return context.has_any("use_tpu") or context.arguments.get("strategy") == "tpu"


_TPU = Condition(_uses_tpu, "without `use_tpu`")
_NO_TPU = Condition(lambda c: not _uses_tpu(c), "on a TPU")
_LABELED = Condition(lambda c: c.is_labeled, "without labels in `train_file`")
_ANY_LABELED_FILE = Condition(
    lambda c: c.is_labeled or c.has_any("eval_file"), "without a labeled file"
)
_VALIDATION = Condition(
    lambda c: c.has_any("eval_file", "eval_fraction", "early_stopping_patience", "early_exit"),
    "without `eval_file` or `eval_fraction`",
)
_NAMED_LABELS = _require_reader_support("labels", "on a task without label names")
_OFFSETS = _require_reader_support("offset_unit", "on a task without offsets")
_LANGUAGE = _require_reader_support("language", "except on the task answer")
_DEFAULT_PROMPT = Condition(
    _uses_default_prompt, "on this file, whose texts get the model's query and document prompts"
)
_RAW_TEXT = Condition(lambda c: c.has_raw_text, "on a corpus that is already tokenized")
_NOT_CORPUS = Condition(lambda c: not _reads_corpus(c), "on the task fill_mask")
_INDEX = _require_any("index_dir")
_NO_INDEX = Condition(lambda c: not c.has_any("index_dir"), "with `index_dir`")

# A reader refuses each of these that it does not consult.
_COLUMN_FIELDS = """text_pair_column label_column negative_column id_column choice_columns
    span_columns sentence_column first_label_index""".split()  # noqa: SIM905
_CHECKPOINT_FIELDS = "revision bert_config_file vocab_file do_lower_case"
# `model_loading.get_task_arguments` refuses each of these that the task does not declare.
_TASK_RULES = {
    **_define_rules(field.name for field in dataclasses.fields(AllTaskSettings)),
    **_define_rules("prompt_name", _DEFAULT_PROMPT),
}

_TRAINING_RULES = {
    **_define_rules("output_dir learning_rate train_batch_size gradient_accumulation_steps"),
    **_define_rules("optimizer bias_correction weight_decay clip_norm dropout random_seed"),
    **_define_rules("save_checkpoints_steps log_steps allow_changes"),
    **_define_rules("strategy precision xla steps_per_execution use_tpu"),
    **_define_rules("num_cpu_devices", _NO_TPU),
    **_define_rules("tpu_name tpu_zone gcp_project", _TPU),
    **_define_rules("model teacher student_layers eval_file num_train_steps"),
    **_define_rules(
        "num_train_epochs",
        Condition(lambda c: not c.has_any("num_train_steps"), "with `num_train_steps`"),
    ),
}

FINETUNE_RULES: Rules = {
    **_TRAINING_RULES,
    **_define_rules("task train_file tasks_file eval_fraction early_stopping_patience early_exit"),
    **_define_rules("warmup_proportion class_weight freeze_layers lora_rank"),
    **_TASK_RULES,
    **_define_rules([*CORPUS_FIELDS, *_COLUMN_FIELDS]),
    **_define_rules(_CHECKPOINT_FIELDS, _require_any("model")),
    **_define_rules("exit_threshold", _require_any("early_exit")),
    **_define_rules("labelled", _require_any("teacher", "early_exit")),
    **_define_rules("teacher_weight", _require_any("teacher"), _LABELED),
    **_define_rules("max_mismatch_rate", _LABELED),
    **_define_rules(
        "problem_type",
        _require_reader_support("problem_type", "on a task that is not a classifier"),
    ),
    **_define_rules("labels", _NAMED_LABELS, _ANY_LABELED_FILE),
    **_define_rules("offset_unit", _OFFSETS),
    **_define_rules(
        "keep_best",
        _VALIDATION._replace(
            is_met=lambda c: _VALIDATION.is_met(c) or not c.arguments["keep_best"]
        ),
    ),
    **_define_rules(
        "language",
        _LANGUAGE,
        _VALIDATION,
    ),
}

# For a model that is already fine-tuned, `early_exit` uses only these of the training arguments.
_HEAD_FITTING_FIELDS = (
    *("early_exit", "train_file", "eval_file", "eval_fraction", "labelled", "problem_type"),
    *("output_dir", "random_seed"),
)
_TRAINING = Condition(
    lambda _: False,
    "on a model that is already fine-tuned, of which `early_exit` fits only the exit heads (to "
    "train it further, first run `finetune` without `early_exit`)",
)
EXIT_HEAD_RULES: Rules = FINETUNE_RULES | {
    field.name: (_TRAINING,)
    for field in (*dataclasses.fields(FinetuningConfig), *dataclasses.fields(TrainingConfig))
    if field.name not in _HEAD_FITTING_FIELDS
}

PRETRAIN_RULES: Rules = {
    **_TRAINING_RULES,
    **_define_rules("input_file model_size model_type bert_config_file num_warmup_steps"),
    # TFRecord files refuse the values that contradict their stored rows.
    **_define_rules("max_seq_length sentence_task masked_lm_prob max_predictions_per_seq"),
    **_define_rules("do_whole_word_mask short_seq_prob"),
    **_define_rules("eval_batch_size max_eval_steps", _require_any("eval_file")),
    **_define_rules("teacher_weight", _require_any("teacher")),
    **_define_rules("revision", _require_any("model")),
    **_define_rules("vocab_file", _require_any("model", "model_size", "bert_config_file")),
    **_define_rules(
        "do_lower_case",
        Condition(
            lambda c: c.has_any("model", "vocab_file") or not c.has_any("teacher"),
            "on the tokenizer of `teacher`",
        ),
    ),
    **_define_rules([*CORPUS_FIELDS, "language"], _RAW_TEXT),
    **_define_rules(
        [*_COLUMN_FIELDS, "labels", "offset_unit"], Condition(lambda _: False, "on a corpus")
    ),
}

EVALUATE_RULES: Rules = {
    **_define_rules("model task eval_file index_dir precision runtime"),
    **_define_rules(_CHECKPOINT_FIELDS),
    **_TASK_RULES,
    **_define_rules("top_k", _NOT_CORPUS),
    **_define_rules("split mode reranker", _INDEX),
    **_define_rules("rerank_depth", _INDEX, _require_any("reranker")),
    **_define_rules("overwrite", _require_any("predictions_file")),
    **_define_rules("predictions_file per_label confusion_matrix", _NO_INDEX, _NOT_CORPUS),
    **_define_rules(CORPUS_FIELDS, _NO_INDEX, _RAW_TEXT),
    **_define_rules(_COLUMN_FIELDS, _NO_INDEX, _NOT_CORPUS),
    **_define_rules("labels", _NO_INDEX, _NOT_CORPUS, _NAMED_LABELS),
    **_define_rules("offset_unit", _NO_INDEX, _OFFSETS),
    **_define_rules(
        "language",
        Condition(
            lambda c: _LANGUAGE.is_met(c) or _reads_corpus(c),
            "except on the tasks answer and fill_mask",
        ),
        _RAW_TEXT,
    ),
}
