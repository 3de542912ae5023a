"""Reports the progress of a run: a progress bar, log messages and TensorBoard summaries."""

import logging
import sys
import time
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert.training.objective import Arrays
from keras_bert.utils.progress import track_progress

logger = logging.getLogger(__name__)


class MetricsLogger:
    """Averages the results of the steps between two lines of metrics.

    Args:
        directory: The directory for TensorBoard's event files.
        step_count: The total number of steps.
        first_step: The number of steps that an earlier process completed.
        is_chief: Whether this process writes and displays anything.
    """

    def __init__(self, directory: str, step_count: int, first_step: int, is_chief: bool) -> None:
        self._is_chief = is_chief
        self._progress_bar = track_progress(
            total=step_count, unit="steps", initial=first_step, disable=not is_chief
        )
        self._summary_writer = (
            tf.summary.create_file_writer(directory)
            if is_chief
            else tf.summary.create_noop_writer()
        )
        self._start_interval()

    def add_results(self, results: Arrays) -> None:
        """Adds the `results` of one device call to the current interval."""
        self._results.append(results)
        self._token_count += float(results["tokens"].sum())
        status = f"loss {results['loss'].mean():.3f}, {self._compute_throughput():,.0f} tokens/s"
        self._progress_bar.set_postfix_str(status, refresh=False)
        self._progress_bar.update(len(results["loss"]))

    def compute_metrics(self, step: int) -> dict[str, Any]:
        """Returns the training metrics of the interval that ends after `step` steps."""
        losses, norms = (
            np.concatenate([results[name] for results in self._results])
            for name in ("loss", "gradient_norm")
        )
        norms = norms[np.isfinite(norms)]  # Overflows are routine in float16, and JSON has no inf.
        return {
            "step": step,
            "loss": float(losses.mean()),
            "learning_rate": float(self._results[-1]["learning_rate"][-1]),
            **({"gradient_norm": float(norms.mean())} if norms.size else {}),
            "tokens_per_second": round(self._compute_throughput()),
        }

    def write_summaries(self, metrics: dict[str, Any]) -> None:
        """Writes the numeric `metrics` for TensorBoard, and starts the next interval."""
        # `tf.summary.scalar` writes the same record, but requires the tensorboard package.
        summary = tf.compat.v1.Summary()
        for name, value in metrics.items():
            # A multi-task run has a dict of metrics for each task.
            scalars = (
                {f"{name}/{k}": x for k, x in value.items()} if isinstance(value, dict) else {}
            )
            for tag, scalar in (scalars or {name: value}).items():
                if tag != "step" and isinstance(scalar, int | float):
                    summary.value.add(tag=tag, simple_value=scalar)
        with self._summary_writer.as_default():
            tf.summary.experimental.write_raw_pb(summary.SerializeToString(), metrics["step"])
        self._summary_writer.flush()
        self._start_interval()

    def log_message(self, message: str) -> None:
        """Logs `message` in the chief, without corrupting the progress bar."""
        if self._is_chief:
            with self._progress_bar.external_write_mode(file=sys.stderr):
                logger.info(message)

    def close(self) -> None:
        """Closes the progress bar and the event file."""
        self._progress_bar.close()
        self._summary_writer.close()

    def _start_interval(self) -> None:
        self._results: list[Arrays] = []
        self._token_count = 0.0
        self._start_time = time.perf_counter()

    def _compute_throughput(self) -> float:
        return self._token_count / (time.perf_counter() - self._start_time)
