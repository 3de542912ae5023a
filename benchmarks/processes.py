"""The child processes of a benchmark: engine workers, `keras-bert` commands and servers."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import harness


class WorkerError(RuntimeError):
    """A worker process exited. The message is its standard error."""


def get_checkout(engine: str) -> Path | None:
    """Returns the keras_bert checkout that `engine` runs, or None if `engine` is a peer."""
    if engine.startswith(harness.BASELINE):
        return Path(harness.BASELINE_CHECKOUT.value).resolve()
    return harness.ROOT if engine.startswith(harness.OURS) else None


def get_python(engine: str) -> str:
    return sys.executable if get_checkout(engine) else str(Path(harness.PEERS.value, "bin/python"))


def build_environment(engine: str) -> dict[str, str]:
    """Returns the environment variables of a process that runs `engine`."""
    # PYTHONSAFEPATH keeps `python -m` from importing the checkout in the working directory.
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "PYTHONSAFEPATH": "1"}
    if not engine.startswith(harness.OURS):  # A very large preset value would overflow in them.
        environment["HF_HUB_ETAG_TIMEOUT"] = "300"
    paths = filter(None, [get_checkout(engine), harness.DIRECTORY])
    return environment | {"PYTHONPATH": os.pathsep.join(map(str, paths))}


class Worker:
    """A process of worker.py. Each engine has its own, so that thread pools do not interfere.

    Args:
        engine: Selects the interpreter and the checkout.
        function: `MODULE:NAME` of a function that returns the worker's request handler.
        **arguments: The JSON arguments of that function.
    """

    def __init__(self, engine: str, function: str, **arguments: Any) -> None:
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [get_python(engine), harness.DIRECTORY / "worker.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env=build_environment(engine),
        )
        self(function=function, **arguments)

    def __call__(self, **arguments: Any) -> Any:
        """Calls the request handler with `arguments` and returns its result."""
        print(json.dumps(arguments), file=self._process.stdin, flush=True)
        if reply := self._process.stdout.readline():
            return json.loads(reply)
        self._log.seek(0)
        message = self._log.read()
        self.close()
        raise WorkerError(message)

    def close(self) -> None:
        self._process.communicate()
        self._log.close()


def build_command(name: str, *arguments: str, **flag_values: Any) -> list[str]:
    """Returns the command line of `keras-bert NAME ARGUMENTS --flag=value`."""
    formatted_flags = (f"--{flag}={value}" for flag, value in flag_values.items())
    return [sys.executable, "-m", "keras_bert", name, *arguments, *formatted_flags]


def run_command(name: str, *arguments: str, **flag_values: Any) -> Any:
    """Runs a `keras-bert` command and returns its last line of JSON."""
    command = build_command(name, *arguments, **flag_values)
    output = subprocess.check_output(command, text=True, env=build_environment(harness.OURS))
    return json.loads(output.rstrip().rpartition("\n")[2])


@contextlib.contextmanager
def start_server(**flag_values: Any) -> Iterator[dict[str, Any]]:
    """Runs `serve` on free loopback ports. Yields its `grpc` and `rest` addresses and its `pid`."""
    command = build_command("serve", port=0, rest_api_port=-1, **flag_values)
    environment = build_environment(harness.OURS)
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as server:
        try:
            yield json.loads(server.stdout.readline()) | {"pid": server.pid}
        finally:
            server.terminate()


def get_resident_megabytes(pid: int) -> int:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) >> 10
