"""Tells the user what a fine-tuning run understood, and what its model does."""

from __future__ import annotations

import logging
import os
from typing import Any

from keras_bert.data.column_usage import ColumnReport
from keras_bert.workflows import finetune_data
from keras_bert.workflows.finetune_run import RESUME_FIELDS, FinetuningRun
from keras_bert.workflows.multi_task_run import MultiTaskRun

logger = logging.getLogger(__name__)

_MAX_LISTED_CLASSES = 20
_MAX_CHECKED_EXAMPLES = 1000


def log_summary(run: FinetuningRun | MultiTaskRun) -> None:
    """Logs the counts of the data, the epochs and the learning rate of `run`."""
    schedule = run.schedule
    if isinstance(run, MultiTaskRun):
        for name, task_run in run.runs.items():
            logger.info(f"[{name}]")
            log_summary(task_run)
        return
    _log_data_summary(run)
    logger.info(
        f"{schedule.num_train_steps / run.steps_per_epoch:.3g} epochs of {run.steps_per_epoch:,} "
        f"steps, learning rate {schedule.learning_rate:g}."
    )


def _log_data_summary(run: FinetuningRun) -> None:
    summary = run.summary
    logger.info(
        f"Task {run.task.task_name}: {summary.train_count:,} training examples, "
        f"{summary.eval_count:,} validation examples."
    )
    for flag, report in _get_column_reports(run).items():
        name = os.path.basename(getattr(run.config, flag))
        if report.unused_columns:
            logger.info(f"Unused columns of {name}: {', '.join(map(repr, report.unused_columns))}.")
        for cause, count in report.excluded_rows.items():
            logger.info(f"Excluded from {name} by {cause}: {count:,}.")
    if run.target_report.target_count:
        level = logging.WARNING if run.target_report.mismatch_count else logging.INFO
        logger.log(level, run.target_report.describe())
    if counts := summary.class_counts:
        listed = [f"{label!r} {count:,}" for label, count in counts.items()]
        if len(listed) > _MAX_LISTED_CLASSES:
            listed[_MAX_LISTED_CLASSES - 5 : -5] = ["..."]
        logger.info(f"{len(counts):,} classes: {', '.join(listed)}.")
    long_text = run.task.get_settings().get("long_text", "truncate")
    handling = f" (`long_text={long_text}`)" if hasattr(run.task, "long_text") else ""
    logger.info(
        f"{summary.long_count:,} training examples are longer than the limit of "
        f"{run.task.max_length} tokens{handling if summary.long_count else ''}."
    )


def _get_column_reports(run: FinetuningRun) -> dict[str, ColumnReport]:
    """Returns the report on each file that `run` read, by flag name."""
    paths = {flag: getattr(run.config, flag) for flag in ("train_file", "eval_file")}
    reports = run.reader.reports
    return {flag: reports[path] for flag, path in paths.items() if path in reports}


def report_unpredicted_classes(run: FinetuningRun | MultiTaskRun, metrics: dict[str, Any]) -> None:
    """Warns of classes that the trained model never predicts.

    Without validation `metrics`, this checks a sample of the training examples.
    """
    if isinstance(run, MultiTaskRun):
        for name, task_run in run.runs.items():
            report_unpredicted_classes(task_run, metrics.get(name, {}))
        return
    if run.summary.class_counts and not run.validator:
        sample, fraction = run.examples, _MAX_CHECKED_EXAMPLES / len(run.examples)
        if fraction < 0.5:
            sample = finetune_data.split_examples(sample, fraction, seed=0)[1]
        metrics = run.create_validator(sample).compute_metrics()[0]
    if labels := metrics.get("never_predicted"):
        listed = ", ".join(map(repr, labels[:_MAX_LISTED_CLASSES]))
        suggestion = "" if run.config.class_weight else "`class_weight=balanced`, "
        logger.warning(
            f"The model never predicts {len(labels)} of its classes: {listed}. "
            f"Try {suggestion}a higher `num_train_epochs`, or more examples of them."
        )


def get_model_card_sections(
    run: FinetuningRun | MultiTaskRun, metrics: dict[str, Any]
) -> dict[str, dict[str, Any]]:
    """Returns the tables of the model card of `run` and its `metrics`, by heading."""
    if isinstance(run, MultiTaskRun):
        sections: dict[str, dict[str, Any]] = {}
        for name, task_run in run.runs.items():
            tables = get_model_card_sections(task_run, metrics.get(name, {}))
            sections |= {f"{name}: {heading.lower()}": rows for heading, rows in tables.items()}
        return sections
    config, summary = run.config, run.summary
    data: dict[str, Any] = {
        "train_file": os.path.basename(str(config.train_file)),
        "eval_file": config.eval_file and os.path.basename(config.eval_file),
        "training examples": summary.train_count,
        "validation examples": summary.eval_count,
        "training examples longer than max_seq_length": summary.long_count,
    }
    if (targets := run.target_report).target_count:
        counts = f"{targets.mismatch_count} of {targets.target_count}"
        data["targets that cannot be represented"] = counts
    for flag, report in _get_column_reports(run).items():
        data[f"unused columns of {flag}"] = report.unused_columns or None
        data |= {f"rows of {flag} excluded by {k}": n for k, n in report.excluded_rows.items()}
    settings = {
        "max_seq_length": run.task.max_length,
        **run.task.metadata.settings,
        **run.schedule.get_resume_config(),
        **run.training_config.get_resume_config(),
        **{name: getattr(config, name) for name in RESUME_FIELDS},
        "num_train_epochs": run.schedule.num_train_steps / run.sampler.steps_per_epoch,
        "teacher": run.distillation_config.teacher,
    }
    omitted = ("learning_rate", "gradient_norm", "tokens_per_second")
    scores = {name: value for name, value in metrics.items() if name not in omitted}
    sections = {"Scores": scores, "Data": data, "Classes": summary.class_counts}
    return sections | {"Settings": settings}
