"""Runs a `Trainer` in an output directory, with evaluation, checkpoints and signals."""

import contextlib
import dataclasses
import logging
import os
import signal
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert.training import checkpoint_manager, collectives, distribution, trainer_state
from keras_bert.training.checkpoint_manager import CheckpointManager, ModelWriter
from keras_bert.training.config import TrainingConfig
from keras_bert.training.metrics_logger import MetricsLogger
from keras_bert.training.objective import Arrays, Objective, ObjectiveMixture
from keras_bert.training.optimizers import create_optimizer
from keras_bert.training.schedules import LinearSchedule
from keras_bert.training.trainer import Callback, Trainer
from keras_bert.utils.errors import InputError

logger = logging.getLogger(__name__)

_TRAINING_METRICS = ("step", "loss", "learning_rate", "gradient_norm", "tokens_per_second")


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The result of one evaluation during training.

    Attributes:
        metrics: JSON values to add to the step's line of `metrics.jsonl`.
        is_best: Whether these weights are the best so far. The run's model has the weights of the
            last such evaluation after step 0, or else those of the last step.
        should_stop: Whether to end the run early.
    """

    metrics: dict[str, Any]
    is_best: bool = False
    should_stop: bool = False


EvaluateFn = Callable[[int, dict[str, Any]], Evaluation]


def train(
    objective: Objective | ObjectiveMixture,
    config: TrainingConfig,
    strategy: tf.distribute.Strategy,
    schedule: LinearSchedule,
    *,
    snapshot_model: Callable[[dict[str, Any]], ModelWriter],
    resume_config: Mapping[str, Any] | None = None,
    evaluate: EvaluateFn | None = None,
    evaluation_steps: Collection[int] = (),
    evaluation_digest: str | None = None,
) -> dict[str, Any]:
    """Trains to the end of `schedule`, resuming the run in `config.output_dir` if there is one.

    Args:
        objective: Its variables must have been created in `distribution.create_model_scope`.
        config: The optimizer, checkpoint and device settings.
        strategy: The result of `distribution.create_strategy(config)`.
        schedule: The number of steps and their learning rates.
        snapshot_model: `snapshot_model(metrics)` copies the model's current weights, and returns
            a function that writes them as a model directory, possibly from another thread.
        resume_config: The caller's own settings that must not change on resuming, by flag name.
        evaluate: `evaluate(step, state)` is called in every worker after each of
            `evaluation_steps`. It may change `state`, a JSON dict that is stored in checkpoints.
        evaluation_steps: Numbers of completed steps. 0 evaluates the initial weights.
        evaluation_digest: Identifies the evaluation data. If it differs from that of a finished
            run, the saved model is evaluated again.

    Returns:
        The line of `metrics.jsonl` that describes the saved model.

    Raises:
        InputError: If the directory is in use or has another run, or the loss is not finite.
        SystemExit: On SIGTERM or SIGINT, after a checkpoint is saved.
    """
    manager = CheckpointManager(config.get_output_directory(), distribution.is_chief(strategy))
    with manager.lock():
        precision = distribution.resolve_precision(config, strategy)
        run_config = (
            config.get_resume_config()
            | dict(resume_config or {})
            | schedule.get_resume_config()
            | {"precision": precision}
        )
        state = trainer_state.resolve_state(
            manager.directory, run_config, evaluation_digest, config.allow_changes
        )
        if len(set(collectives.all_gather_scalar(strategy, state.step))) > 1:
            raise InputError(
                "The workers read different checkpoints: they must share `output_dir`."
            )
        needs_evaluation = evaluate is not None and state.evaluation_digest != evaluation_digest
        if manager.has_complete_model(state) and not needs_evaluation:
            logger.info(
                f"Nothing to do: the run in {manager.directory} already finished at step "
                f"{state.step}."
            )
            return state.model_metrics

        with strategy.scope():
            optimizer = create_optimizer(config, schedule.learning_rate, precision)
        trainer = Trainer(
            objective, optimizer, config, strategy, schedule, state.allows_hash_dropout
        )
        steps = evaluation_steps if evaluate else ()
        run = _CheckpointCallback(
            trainer, schedule.num_train_steps, manager, state, snapshot_model, evaluate, steps
        )
        with contextlib.closing(run):
            if not (state.finished or state.stopped_early):
                trainer.train(schedule.num_train_steps, [run])
            run.restore_best_weights()
            if needs_evaluation:
                run.evaluate_saved_model()
                state.evaluation_digest = evaluation_digest
            manager.publish_model(state, run.get_model_writer())
        return state.model_metrics


class _CheckpointCallback(Callback):
    """Evaluates, logs and saves for one call of `train`, which documents the arguments."""

    def __init__(
        self,
        trainer: Trainer,
        step_count: int,
        manager: CheckpointManager,
        state: trainer_state.TrainerState,
        snapshot_model: Callable[[dict[str, Any]], ModelWriter],
        evaluate: EvaluateFn | None,
        evaluation_steps: Collection[int],
    ) -> None:
        self._config, self._strategy = trainer.config, trainer.strategy
        self._step_count, self._manager, self._state = step_count, manager, state
        self._snapshot_model, self._evaluate = snapshot_model, evaluate
        self._evaluation_steps = evaluation_steps
        weights = trainer.objective.variables
        self._variables = checkpoint_manager.name_variables(weights, trainer.optimizer)
        if state.step:
            manager.restore(self._variables, state.step)
            logger.info(f"Resuming from step {state.step}.")
        manager.start_run(state, self.get_model_writer)
        directory = os.path.join(manager.directory, checkpoint_manager.TENSORBOARD_DIRECTORY)
        is_chief = distribution.is_chief(self._strategy)
        self._logger = MetricsLogger(directory, step_count, state.step, is_chief)
        self._signal_scope = contextlib.ExitStack()

    def is_boundary(self, step_count: int) -> bool:
        return self._is_checkpoint_step(step_count) or step_count % self._config.log_steps == 0

    def on_train_begin(self, trainer: Trainer) -> None:
        trainer.step = self._state.step
        if trainer.step == 0 and 0 in self._evaluation_steps:
            self._record_metrics({"step": 0} | self._run_evaluation(0).metrics)
        self._signals = self._signal_scope.enter_context(_defer_signals())

    def on_steps_end(self, trainer: Trainer, steps: range, results: Arrays) -> None:
        is_finite, state = np.isfinite(results["loss"]), self._state
        if not trainer.optimizer.use_loss_scale:  # That would skip an overflowing step.
            is_finite &= np.isfinite(results["gradient_norm"])
        if not is_finite.all():
            raise InputError(
                f"The loss or its gradient is not finite at step {steps[is_finite.argmin()] + 1}. "
                f"The last checkpoint, if any, stays in {self._manager.directory}. Lower "
                "`learning_rate`, and pass `allow_changes=learning_rate` to resume from it."
            )
        state.step = steps.stop
        self._logger.add_results(results)
        stop_signal = self._compute_cluster_maximum(max(self._signals, default=0))
        if stop_signal or self.is_boundary(state.step):
            self._end_interval(state.step in self._evaluation_steps)
        if stop_signal or self._is_checkpoint_step(state.step):
            # The final model is about to be written anyway.
            is_final = not stop_signal and (state.stopped_early or state.step == self._step_count)
            self._manager.save(self._variables, state, None if is_final else self.get_model_writer)
        if stop_signal:
            self._manager.wait_for_write()
            self._logger.log_message(
                f"Stopped and saved at step {state.step}. Run the same command to resume."
            )
            raise SystemExit(128 + stop_signal)
        if state.stopped_early:
            self._logger.log_message(f"Stopping early at step {state.step}.")
            trainer.should_stop = True

    def on_train_end(self, trainer: Trainer) -> None:
        self._signal_scope.close()

    def close(self) -> None:
        self._signal_scope.close()
        self._logger.close()

    def get_model_writer(self) -> ModelWriter:
        return self._snapshot_model(self._state.model_metrics)

    def restore_best_weights(self) -> None:
        self._manager.wait_for_write()
        self._compute_cluster_maximum(0)  # The other workers wait until the chief has written.
        if self._state.best_step not in (None, self._state.step):
            self._manager.restore(self._variables, self._state.best_step)

    def evaluate_saved_model(self) -> None:
        state = self._state
        metrics = {k: v for k, v in state.model_metrics.items() if k in _TRAINING_METRICS}
        state.evaluation_state = {}
        self._record_metrics(metrics | self._run_evaluation(metrics["step"]).metrics, is_model=True)

    def _end_interval(self, should_evaluate: bool) -> None:
        state = self._state
        metrics = self._logger.compute_metrics(state.step)
        if should_evaluate:
            evaluation = self._run_evaluation(state.step)
            metrics |= evaluation.metrics
            if evaluation.is_best:
                state.best_step = state.step
            state.stopped_early = bool(self._compute_cluster_maximum(int(evaluation.should_stop)))
        self._record_metrics(metrics, is_model=state.best_step in (None, state.step))

    def _run_evaluation(self, step: int) -> Evaluation:
        assert self._evaluate is not None
        evaluation = self._evaluate(step, self._state.evaluation_state)
        scores = (f"{k} {v:.4f}" for k, v in evaluation.metrics.items() if isinstance(v, float))
        self._logger.log_message(f"Step {step}: {', '.join(scores)}")
        return evaluation

    def _record_metrics(self, metrics: dict[str, Any], is_model: bool = False) -> None:
        if is_model:
            self._state.model_metrics = metrics
        self._manager.append_metrics(self._state, metrics)
        self._logger.write_summaries(metrics)

    def _compute_cluster_maximum(self, value: int) -> int:
        return max(collectives.all_gather_scalar(self._strategy, value))

    def _is_checkpoint_step(self, step: int) -> bool:
        is_periodic = step % self._config.save_checkpoints_steps == 0
        return is_periodic or step == self._step_count or step in self._evaluation_steps


@contextlib.contextmanager
def _defer_signals() -> Iterator[list[int]]:
    """Yields a list that collects SIGTERM and SIGINT. A second SIGINT interrupts immediately."""
    received_signals: list[int] = []

    def handle_signal(signal_number: int, _frame: object) -> None:
        if signal_number == signal.SIGINT and received_signals:
            raise KeyboardInterrupt
        received_signals.append(signal_number)

    # Python allows signal handlers only in the main thread.
    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = (signal.SIGTERM, signal.SIGINT) if is_main_thread else ()
    previous_handlers = {number: signal.signal(number, handle_signal) for number in signal_numbers}
    try:
        yield received_signals
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
