"""The training loop: steps, evaluation, checkpoints, resuming and signals."""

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
from keras_bert.training.prefetch import prefetch_batches
from keras_bert.training.schedules import LinearSchedule
from keras_bert.training.train_step import TrainStep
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


def train(
    objective: Objective | ObjectiveMixture,
    config: TrainingConfig,
    strategy: tf.distribute.Strategy,
    schedule: LinearSchedule,
    *,
    snapshot_model: Callable[[dict[str, Any]], ModelWriter],
    resume_config: Mapping[str, Any] | None = None,
    evaluate: Callable[[int, dict[str, Any]], Evaluation] | None = None,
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
        run_config = (
            config.get_resume_config()
            | dict(resume_config or {})
            | dataclasses.asdict(schedule)
            | {"precision": distribution.resolve_precision(config, strategy)}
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

        run = _Run(objective, config, strategy, schedule, manager, state, snapshot_model, evaluate)
        with contextlib.closing(run):
            if not (state.finished or state.stopped_early):
                run.train_remaining_steps(evaluation_steps if evaluate else ())
            run.restore_best_weights()
            if needs_evaluation:
                run.evaluate_saved_model()
                state.evaluation_digest = evaluation_digest
            manager.publish_model(state, run.get_model_writer())
        return state.model_metrics


class _Run:
    """The optimizer, state and outputs of one call of `train`, which documents the arguments."""

    def __init__(
        self,
        objective: Objective | ObjectiveMixture,
        config: TrainingConfig,
        strategy: tf.distribute.Strategy,
        schedule: LinearSchedule,
        manager: CheckpointManager,
        state: trainer_state.TrainerState,
        snapshot_model: Callable[[dict[str, Any]], ModelWriter],
        evaluate: Any,
    ) -> None:
        self._objective, self._config, self._strategy = objective, config, strategy
        self._schedule, self._manager, self._state = schedule, manager, state
        self._snapshot_model, self._evaluate = snapshot_model, evaluate
        precision = state.resume_config["precision"]
        with strategy.scope():
            optimizer = create_optimizer(config, schedule.learning_rate, precision)
        self._train_step = TrainStep(
            objective, optimizer, config, strategy, state.allows_hash_dropout
        )
        self._variables = checkpoint_manager.name_variables(objective.variables, optimizer)
        if state.step:
            manager.restore(self._variables, state.step)
            logger.info(f"Resuming from step {state.step}.")
        manager.start_run(state, self.get_model_writer)
        directory = os.path.join(manager.directory, checkpoint_manager.TENSORBOARD_DIRECTORY)
        self._is_chief = distribution.is_chief(strategy)
        self._logger = MetricsLogger(directory, schedule, state.step, self._is_chief)

    def get_model_writer(self) -> ModelWriter:
        return self._snapshot_model(self._state.model_metrics)

    def train_remaining_steps(self, evaluation_steps: Collection[int]) -> None:
        config, state, last_step = self._config, self._state, self._schedule.num_train_steps

        def is_checkpoint_step(step: int) -> bool:
            is_periodic = step % config.save_checkpoints_steps == 0
            return is_periodic or step == last_step or step in evaluation_steps

        def is_logging_step(step: int) -> bool:
            return is_checkpoint_step(step) or step % config.log_steps == 0

        if state.step == 0 and 0 in evaluation_steps:
            self._record_metrics({"step": 0} | self._run_evaluation(0).metrics)
        max_length = distribution.resolve_steps_per_execution(config, self._strategy)
        spans = _split_steps(range(state.step, last_step), max_length, is_logging_step)
        with _defer_signals() as signals:
            for batches in prefetch_batches(self._objective, spans, config, self._strategy):
                learning_rates = [self._schedule.get_learning_rate(step) for step in batches.steps]
                results = self._train_step(batches, learning_rates)
                self._check_finite(results)
                state.step = batches.steps.stop
                self._logger.add_results(results)

                stop_signal = self._compute_cluster_maximum(max(signals, default=0))
                if stop_signal or is_logging_step(state.step):
                    self._end_interval(state.step in evaluation_steps)
                if stop_signal or is_checkpoint_step(state.step):
                    # The final model is about to be written anyway.
                    is_final = not stop_signal and (state.stopped_early or state.step == last_step)
                    get_writer = None if is_final else self.get_model_writer
                    self._manager.save(self._variables, state, get_writer)
                if stop_signal:
                    self._manager.wait_for_write()
                    self._logger.log_message(
                        f"Stopped and saved at step {state.step}. Run the same command to resume."
                    )
                    raise SystemExit(128 + stop_signal)
                if state.stopped_early:
                    self._logger.log_message(f"Stopping early at step {state.step}.")
                    break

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

    def close(self) -> None:
        self._logger.close()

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

    def _check_finite(self, results: Arrays) -> None:
        is_finite = np.isfinite(results["loss"])
        if not self._train_step.optimizer.use_loss_scale:  # That would skip an overflowing step.
            is_finite &= np.isfinite(results["gradient_norm"])
        if not is_finite.all():
            raise InputError(
                "The loss or its gradient is not finite at step "
                f"{self._state.step + is_finite.argmin() + 1}. The last checkpoint, if any, stays "
                f"in {self._manager.directory}. Lower `learning_rate`, and pass "
                "`allow_changes=learning_rate` to resume from it."
            )


def _split_steps(
    steps: range, max_length: int, is_boundary: Callable[[int], bool]
) -> Iterator[range]:
    """Splits `steps` into spans of at most `max_length`, and at each boundary step count."""
    start = steps.start
    for stop in range(steps.start + 1, steps.stop + 1):
        if stop - start == max_length or is_boundary(stop):
            yield range(start, stop)
            start = stop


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
