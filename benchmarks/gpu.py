"""Times BERT-Base on one GPU beside PyTorch, and checks parity and resuming there.

It needs no network and no data: weights are random and texts are synthetic. Each engine of each
section runs in its own process. A section's engines compile concurrently, and are then timed in
turn. Results are printed as JSON lines as they arrive.

    python benchmarks/gpu.py
    python benchmarks/gpu.py --sections=pretrain_128 --profile --variant='dropout=0' \\
        --variant='batch_size=256 XLA_FLAGS=--xla_gpu_enable_triton_gemm=false'
    python benchmarks/gpu.py --quick    # A tiny model on any machine; this tests the script.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from gpu_workloads import QUICK_CHANGES, WORKLOADS, Workload

DIRECTORY = Path(__file__).resolve().parent
OURS, PEER = "keras_bert", "pytorch"
SECTIONS_WITHOUT_PEER = ("resume", "input")


class Worker:
    """A process that sets up one workload, prints a line, and measures when it reads one."""

    def __init__(
        self, label: str, command: list[str], environment: dict[str, str], timeout: float
    ) -> None:
        self.label = label
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        defaults = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "HF_HUB_OFFLINE": "1"}
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=defaults | dict(os.environ) | environment,
            text=True,
        )
        self._timer = threading.Timer(timeout, self._process.kill)
        self._timer.start()

    def read_result(self) -> dict[str, Any]:
        """Returns the next line of JSON, or the end of the log if the process has exited."""
        if line := self._process.stdout.readline():
            return json.loads(line)
        status = self._process.wait()
        self._log.seek(0)
        cause = "timeout" if self._timer.finished.is_set() else f"exit status {status}"
        return {"error": cause, "log": self._log.read()[-1500:]}

    def measure(self) -> dict[str, Any]:
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write("\n")
            self._process.stdin.close()
        return self.read_result()

    def close(self) -> None:
        self._timer.cancel()
        self._process.kill()
        self._process.wait()
        self._log.close()


def start_worker(
    engine: str, variant: str, workload: Workload, options: argparse.Namespace, timeout: float
) -> Worker:
    """Starts `engine`. In `variant`, upper-case names are environment variables."""
    environment, changes = {}, {}
    for name, _, value in (item.partition("=") for item in shlex.split(variant)):
        if name.isupper():
            environment[name] = value
        else:
            changes[name] = int(value) if value.isdigit() else value
    settings = json.dumps(dataclasses.asdict(dataclasses.replace(workload, **changes)))
    python = options.pytorch_python if engine == PEER else options.tensorflow_python
    command = [python, str(DIRECTORY / f"gpu_{engine}.py"), settings]
    return Worker(f"{engine} {variant}".strip(), command, environment, timeout)


def run_section(section: str, options: argparse.Namespace, timeout: float) -> bool:
    """Prints the results of each engine, and returns whether all of them succeeded."""
    variants = [] if section == "parity" else options.variant  # Its engines share one model.
    engines = [(OURS, variant) for variant in ("", *variants)]
    if options.peer and section not in SECTIONS_WITHOUT_PEER:
        engines.append((PEER, ""))
    changes = (QUICK_CHANGES if options.quick else {}) | {"profile": options.profile}
    results = {}
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        workload = dataclasses.replace(WORKLOADS[section], directory=directory, **changes)
        workers = [start_worker(*engine, workload, options, timeout) for engine in engines]
        for worker in workers:
            stack.callback(worker.close)
        setups = [worker.read_result() for worker in workers]
        for worker, setup in zip(workers, setups, strict=True):
            results[worker.label] = setup if "error" in setup else setup | worker.measure()
            print_result(section, worker.label, results[worker.label])
    rates = [results.get(engine, {}).get("tokens_per_second") for engine in (OURS, PEER)]
    if all(rates) and not options.quick:
        print_result(section, f"{OURS} / {PEER}", {"speedup": round(rates[0] / rates[1], 2)})
    return not any("error" in result for result in results.values())


def print_result(section: str, engine: str, result: dict[str, Any]) -> None:
    print(json.dumps({"section": section, "engine": engine, **result}), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--sections", default=",".join(WORKLOADS), help="Default: %(default)s.")
    add(
        "--variant",
        action="append",
        default=[],
        help="Also time keras_bert with these Workload fields and environment variables.",
    )
    add("--nopeer", dest="peer", action="store_false", help="Skip PyTorch.")
    add("--profile", action="store_true", help="Report keras_bert's slowest kernels.")
    add("--quick", action="store_true", help="Use a tiny model, without compilers or a GPU.")
    add("--section_timeout", type=float, default=150, help="Seconds. Default: %(default)s.")
    add("--timeout", type=float, default=470, help="Seconds in total. Default: %(default)s.")
    add("--tensorflow_python", default=sys.executable, help="The interpreter for keras_bert.")
    add("--pytorch_python", default=sys.executable, help="The interpreter for PyTorch.")
    options = parser.parse_args()
    sections = options.sections.split(",")
    if unknown := set(sections) - WORKLOADS.keys():
        parser.error(f"Unknown sections {sorted(unknown)}; expected some of {list(WORKLOADS)}.")

    deadline, has_failure = time.monotonic() + options.timeout, False
    for section in sections:
        timeout = min(options.section_timeout, deadline - time.monotonic())
        has_failure |= not run_section(section, options, timeout)
    return int(has_failure)


if __name__ == "__main__":
    sys.exit(main())
