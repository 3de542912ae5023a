"""Makes a trained model smaller and faster."""

from __future__ import annotations

import dataclasses
import logging
from typing import Any

from keras_bert import tasks
from keras_bert.checkpoints import Checkpoint
from keras_bert.checkpoints.huggingface import CONFIG_FILE, EXIT_HEADS_DIRECTORY
from keras_bert.compression import size_search
from keras_bert.compression.early_exit.calibration import MIN_ROW_COUNT
from keras_bert.compression.pruning.pruner import list_subtasks
from keras_bert.inference.exit_threshold import EXIT_THRESHOLD
from keras_bert.models import config_json
from keras_bert.tasks import Task
from keras_bert.utils import files
from keras_bert.utils.config_fields import build_configs, select_specified
from keras_bert.utils.errors import InputError
from keras_bert.workflows import (
    argument_rules,
    compress_data,
    early_exit,
    model_card,
    model_loading,
)
from keras_bert.workflows.argument_rules import FINETUNE_RULES, Condition
from keras_bert.workflows.compress_config import (
    CONFIG_CLASSES,
    DEFAULT_MAX_SCORE_LOSS,
    UNUSED_FIELDS,
    CompressionConfig,
    RecoveryConfig,
)
from keras_bert.workflows.compress_run import CompressionRun
from keras_bert.workflows.compress_state import Candidate
from keras_bert.workflows.model_config import TaskConfig

logger = logging.getLogger(__name__)

_DISTILLS = Condition(lambda c: c.arguments.get("num_train_steps") != 0, "with `num_train_steps=0`")
_LABELED = Condition(lambda c: c.is_labeled, "without labels in the held-out rows")
# The conditions under which an argument takes effect, before and after the files are read.
_RULES: argument_rules.Rules = {
    **dict.fromkeys(UNUSED_FIELDS, (Condition(lambda _: False, "on `compress`"),)),
    **{field.name: (_DISTILLS,) for field in dataclasses.fields(RecoveryConfig)},
    "num_train_steps": (),
    "max_score_loss": (Condition(lambda c: not c.has_any("speedup"), "with `speedup`"),),
}
_DATA_RULES: argument_rules.Rules = {
    **dict.fromkeys(("label_column", "negative_column", "first_label_index"), (_LABELED,)),
    "labels": (_LABELED, *FINETUNE_RULES["labels"]),
    "offset_unit": FINETUNE_RULES["offset_unit"],
}


def compress(**arguments: Any) -> dict[str, Any]:
    """Prunes and distills a trained model, and writes the result to `output_dir`.

    Calling it again with the same arguments resumes an interrupted run.

    Args:
        **arguments: The flags of `keras-bert compress`, by name. The main ones are `model`,
            `train_file`, `output_dir`, and `max_score_loss` or `speedup`.

    Returns:
        The `metric` on the held-out `examples`: `score_before`, of the original in float32, and
        `score_after`, of the result in int8. The measured `speedup` compares both in int8.
        `curve` has the score and the speedup of each model that was tried.

    Raises:
        InputError: If an argument or a file is invalid, or the model cannot be compressed.
    """
    task_config, config, recovery_config, data_config = build_configs(arguments, *CONFIG_CLASSES)
    specified = select_specified(arguments, *CONFIG_CLASSES)
    argument_rules.check_arguments(_RULES, argument_rules.Context(specified))
    with files.lock_directory(config.output_dir):
        task, checkpoint = _load_original(task_config)
        data = compress_data.CompressionData(task, config, data_config)
        context = argument_rules.Context(specified, type(task), data.is_labeled)
        argument_rules.check_arguments(_DATA_RULES, context)
        max_loss = _resolve_max_loss(config, len(data.eval_examples))
        tries_exit_heads = _should_try_exit_heads(task, config, len(data.eval_examples))
        run = CompressionRun(task, checkpoint, data, config, recovery_config)
        if (result := run.state.result) is None:
            best = _build_best_candidate(run, config, recovery_config, max_loss)
            best = run.add_exit_heads(best, max_loss) if tries_exit_heads else best
            result = _write_model(run, best, config.output_dir, task_config.get_model_name())
        else:
            logger.info(f"Nothing to do: the compression in {config.output_dir} already finished.")
        run.state.finish_run(result)
    return result


def _load_original(config: TaskConfig) -> tuple[Task, Checkpoint]:
    """Returns the model that `config` selects, as it would be saved but without exit heads."""
    checkpoint = model_loading.read_checkpoint(config, weights=False)
    encoder_config = config_json.parse_config(checkpoint)
    if encoder_config.shared_layers:
        raise InputError(
            f"{checkpoint.name} cannot be compressed: the layers of the family "
            f"{encoder_config.model_type} share their weights. Use `keras-bert finetune --teacher`."
        )
    task = model_loading.load_task(config)
    if names := [name for name in task.metadata.tasks if name not in task.metadata.output_schema]:
        raise InputError(
            f"The task {names[0]} of {checkpoint.name} cannot be compressed with the others, as it "
            "is not among `default_tasks`, which read the same text. Choose one `task`."
        )
    if list_subtasks(task)[0].example_reader is None:
        raise InputError(
            f"The task {task.task_name} cannot be compressed, as it is a pretraining task. "
            "Fine-tune the model first, or use `keras-bert pretrain --teacher`."
        )
    checkpoint = task.to_checkpoint()
    checkpoint.module_weights.pop(EXIT_HEADS_DIRECTORY, None)
    checkpoint.json_files.pop(f"{EXIT_HEADS_DIRECTORY}/{CONFIG_FILE}", None)
    return tasks.load_checkpoint(checkpoint, None, dtype="float32"), checkpoint


def _resolve_max_loss(config: CompressionConfig, row_count: int) -> float | None:
    """Returns the limit on the loss of score, which `row_count` held-out rows must resolve."""
    if config.speedup is not None:
        return None
    max_loss = DEFAULT_MAX_SCORE_LOSS if config.max_score_loss is None else config.max_score_loss
    min_row_count = round(1 / max(max_loss, 1 / compress_data.MAX_HELD_OUT_COUNT))
    if row_count < min_row_count:
        raise InputError(
            f"`max_score_loss={max_loss}` needs {min_row_count} held-out rows, and there are "
            f"{row_count}. Add rows to `{'eval_file' if config.eval_file else 'train_file'}`, or "
            "set `speedup` instead."
        )
    return max_loss


def _build_best_candidate(
    run: CompressionRun,
    config: CompressionConfig,
    recovery_config: RecoveryConfig,
    max_loss: float | None,
) -> Candidate:
    """Returns the smallest candidate within `max_loss`, or the best one of `config.speedup`."""
    distills = recovery_config.num_train_steps != 0
    if config.speedup is not None:
        candidates = [run.prune(config.speedup)]
        candidates += [run.distill(config.speedup)] if distills else []
        return max(candidates, key=lambda candidate: candidate.score)
    assert max_loss is not None
    accepted: list[Candidate] = []

    def record_loss(candidate: Candidate) -> float:
        if (loss := run.compute_loss(candidate)) <= max_loss:
            accepted.append(candidate)
        return loss

    size_search.search_speedups(
        lambda speedup: record_loss(run.prune(speedup)),
        (lambda speedup: record_loss(run.distill(speedup))) if distills else None,
        max_loss,
    )
    if not accepted:
        logger.warning(
            f"Every pruned model loses more than `max_score_loss={max_loss}`, so the result keeps "
            "all the original's weights. Raise that limit or `num_train_steps`."
        )
        return run.measure_original()
    return max(accepted, key=lambda candidate: (candidate.estimated_speedup, candidate.score))


def _should_try_exit_heads(task: Task, config: CompressionConfig, row_count: int) -> bool:
    """Returns whether exit heads apply, or raises `InputError` if they were requested in vain."""
    try:
        early_exit.check_task_supported(task)
        if row_count < MIN_ROW_COUNT:
            raise InputError(
                f"`early_exit` needs {MIN_ROW_COUNT} held-out rows, and there are {row_count}."
            )
    except InputError:
        if config.early_exit:
            raise
        return False
    return config.early_exit is not False


def _write_model(
    run: CompressionRun, best: Candidate, directory: str, base_name: str
) -> dict[str, Any]:
    """Writes the candidate `best` and its model card to `directory`, and returns the result."""
    task = run.load_candidate(best.name)
    config, state = task.encoder.config, run.state
    layer_indices = range(config.num_hidden_layers)
    summary = {
        "metric": state.metric,
        "examples": len(run.data.eval_examples),
        "score_before": state.original_score,
        "score_after": best.score,
        "speedup": best.speedup,
        "selected": best.name,
        "parameters_before": run.task.encoder.layer_stack.count_params(),
        "parameters_after": best.parameters,
        "heads": [len(config.get_head_indices(index)) for index in layer_indices],
        "neurons": [config.get_intermediate_size(index) for index in layer_indices],
        EXIT_THRESHOLD: task.get_settings().get(EXIT_THRESHOLD),
    }
    curve = sorted(state.candidates.values(), key=lambda candidate: candidate.estimated_speedup)
    sections = {
        "Compression": summary,
        "Score against speed, in int8": {
            c.name: f"{state.metric} {c.score:.4f} at {c.speedup:.2f}x" for c in curve
        },
    }
    card = model_card.format_model_card(task, base_name, sections)
    model_card.create_model_writer(task.to_checkpoint(), card)(directory)
    return summary | {"curve": list(map(dataclasses.asdict, curve))}
