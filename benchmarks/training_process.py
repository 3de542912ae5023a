"""Times a checkout's training from outside, through its commands and `metrics.jsonl`."""

import json
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import processes
from training_worker import BATCH_SIZE

POLL_INTERVAL = 0.004  # seconds


class TrainingProcess:
    """A training run that is suspended except while it is measured.

    Args:
        engine: Selects the checkout.
        job: `finetune` is measured in examples per second, and `pretrain` in tokens per second.
        build_command: Returns the command line, given the output directory. The command must log
            a line to `metrics.jsonl` every `step_count` steps.
    """

    def __init__(self, engine: str, job: str, build_command: Callable[[str], list[str]]) -> None:
        self._job = job
        self._directory = tempfile.TemporaryDirectory()
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            build_command(self._directory.name),
            stdout=self._log,
            stderr=self._log,
            env=processes.build_environment(engine),
        )
        self._wait_for_metrics()  # The first interval includes compilation.
        self._process.send_signal(signal.SIGSTOP)

    def __call__(self, step_count: int) -> float:
        """Returns the rate over one logging interval of `step_count` steps."""
        self._process.send_signal(signal.SIGCONT)
        previous = self._wait_for_metrics()  # This interval includes the suspension.
        start_time = time.perf_counter()
        current = self._wait_for_metrics()
        seconds = time.perf_counter() - start_time
        self._process.send_signal(signal.SIGSTOP)
        if self._job == "pretrain":
            return current["tokens_per_second"]
        return (current["step"] - previous["step"]) * BATCH_SIZE / seconds

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._directory.cleanup()
        self._log.close()

    def _wait_for_metrics(self) -> dict[str, Any]:
        """Blocks until `metrics.jsonl` gains a line, and returns its last line."""
        line_count = len(self._read_lines())
        while len(lines := self._read_lines()) <= line_count:
            if self._process.poll() is not None:
                self._log.seek(0)
                raise processes.WorkerError(self._log.read())
            time.sleep(POLL_INTERVAL)
        return json.loads(lines[-1])

    def _read_lines(self) -> list[str]:
        path = Path(self._directory.name, "metrics.jsonl")
        return path.read_text().split("\n")[:-1] if path.exists() else []
