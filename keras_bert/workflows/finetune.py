"""Fine-tunes a model on a labeled file."""

from __future__ import annotations

import dataclasses
from typing import Any

from keras_bert.data.config import DataConfig
from keras_bert.training import distribution, resumable_run, trainer_state
from keras_bert.training.checkpoint_manager import ModelWriter
from keras_bert.training.config import TrainingConfig
from keras_bert.utils.config_fields import build_configs, select_specified
from keras_bert.utils.errors import InputError
from keras_bert.workflows import argument_rules, early_exit, finetune_report, model_card
from keras_bert.workflows.finetune_config import CONFIG_CLASSES, FinetuningConfig
from keras_bert.workflows.finetune_evaluation import track_best_score
from keras_bert.workflows.finetune_run import FinetuningRun
from keras_bert.workflows.model_config import DistillationConfig, TaskConfig
from keras_bert.workflows.multi_task_run import MultiTaskRun


def finetune(**arguments: Any) -> dict[str, Any]:
    """Trains a model on labeled examples, and writes it to `output_dir`.

    Calling it again with the same arguments resumes an interrupted run.

    Args:
        **arguments: The flags of `keras-bert finetune`, by name. The main ones are `model`,
            `task`, `train_file`, `eval_file` and `output_dir`.

    Returns:
        The metrics of the saved model: its line of `metrics.jsonl`. With `early_exit`, they are
        measured with the exit heads, and `early_exit` describes their calibration.

    Raises:
        InputError: If an argument or a file is invalid.
    """
    return run_finetuning(arguments)[0]


def run_finetuning(arguments: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """Returns the result of `finetune(**arguments)`, and whether this is the chief worker."""
    if arguments.get("early_exit"):
        if arguments.get("tasks_file"):
            raise InputError("`early_exit` applies to one classifier, not to a `tasks_file`.")
        specified = select_specified(arguments, *CONFIG_CLASSES)
        return _finetune_with_exit_heads(specified, *build_configs(arguments, *CONFIG_CLASSES))
    run = create_run(arguments)
    return train_task(run), distribution.is_chief(run.strategy)


def create_run(arguments: dict[str, Any]) -> FinetuningRun | MultiTaskRun:
    """Returns the run that the `arguments` of `finetune` describe."""
    if arguments.get("tasks_file"):
        return MultiTaskRun(arguments)
    specified = select_specified(arguments, *CONFIG_CLASSES)
    return FinetuningRun(*build_configs(arguments, *CONFIG_CLASSES), specified=specified)


def train_task(run: FinetuningRun | MultiTaskRun) -> dict[str, Any]:
    """Runs the training loop for `run`, and returns the metrics of the saved model."""
    objective, steps_per_epoch = run.create_objective(), run.steps_per_epoch
    output_directory = run.training_config.get_output_directory()
    previous_state = trainer_state.read_state(output_directory)
    writes_card = model_card.can_write_model_card(output_directory)

    def snapshot_model(metrics: dict[str, Any]) -> ModelWriter:
        with run.use_tuned_settings(metrics):
            sections = finetune_report.get_model_card_sections(run, metrics)
            card = model_card.format_model_card(run.task, run.base_name, sections)
            checkpoint = run.task.to_checkpoint()
        return model_card.create_model_writer(checkpoint, card if writes_card else None)

    validation: dict[str, Any] = {}
    if validator := run.validator:

        def evaluate(step: int, state: dict[str, Any]) -> resumable_run.Evaluation:
            metrics, score = validator.compute_metrics()
            metrics = {"epoch": step / steps_per_epoch, **metrics}
            return track_best_score(metrics, score, state, run.config)

        step_count = run.schedule.num_train_steps
        steps = {*range(steps_per_epoch, step_count, steps_per_epoch), step_count}
        validation = {"evaluate": evaluate, "evaluation_steps": steps}
        validation["evaluation_digest"] = validator.digest

    finetune_report.log_summary(run)
    metrics = resumable_run.train(
        objective,
        run.training_config,
        run.strategy,
        run.schedule,
        snapshot_model=snapshot_model,
        resume_config=run.get_resume_config(),
        **validation,
    )
    # The task has the trained weights only if this call trained it.
    if not (previous_state and previous_state.finished):
        finetune_report.report_unpredicted_classes(run, metrics)
    return metrics


def _finetune_with_exit_heads(
    specified: dict[str, Any],
    task_config: TaskConfig,
    config: FinetuningConfig,
    training_config: TrainingConfig,
    data_config: DataConfig,
    distillation_config: DistillationConfig,
) -> tuple[dict[str, Any], bool]:
    """Fine-tunes `task_config.model` unless it already is, and adds exit heads to the result."""
    threshold = task_config.exit_threshold
    task_config = dataclasses.replace(task_config, exit_threshold=None)
    # A strategy must exist before the first op runs, and loading a model runs ops.
    strategy = distribution.create_strategy(training_config)
    if not distillation_config.teacher:
        task = early_exit.load_finetuned_model(task_config, config, data_config)
        if task is not None:
            context = argument_rules.Context(specified, type(task))
            argument_rules.check_arguments(argument_rules.EXIT_HEAD_RULES, context)
            configs = config, training_config, data_config
            return early_exit.extend_finetuned_model(task, *configs, threshold), True
    run = FinetuningRun(
        task_config,
        config,
        training_config,
        data_config,
        distillation_config,
        strategy=strategy,
        specified=specified,
    )
    early_exit.check_task_supported(run.task)
    metrics = train_task(run)
    if is_chief := distribution.is_chief(strategy):
        directory, seed = training_config.get_output_directory(), training_config.random_seed
        arguments = run.examples, run.eval_examples, None, seed, threshold
        metrics = metrics | early_exit.extend_saved_model(directory, *arguments)
    return metrics, is_chief
