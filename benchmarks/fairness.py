"""Measures a short request and /health beside four requests of the largest legal size."""

import contextlib
import http.client
import json
import multiprocessing
import os
import re
import signal
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
import harness
import numpy as np
import processes
from absl import flags

from keras_bert.serving import ServerConfig, messages, tensors

TASKS = ["embed", "classify", "tag", "answer", "fill_mask"]
WORKLOADS = ["long", "many", "padded"]
LARGE_REQUEST_COUNT, PROBE_INTERVAL_SECONDS = 4, 0.05
PREDICT_METHOD = "/tensorflow.serving.PredictionService/Predict"
PredictRequest = messages.PredictRequest.pb()

MODEL = flags.DEFINE_string("model", harness.TINY, "The encoder. Each task gets a random head.")
TASK_NAMES = flags.DEFINE_list("tasks", TASKS, "The tasks to measure.")
WORKLOAD_NAMES = flags.DEFINE_list("workloads", WORKLOADS, "The shapes of the large requests.")
SECONDS = flags.DEFINE_float("seconds", 5, "The duration of each measurement.")
MODEL_CONFIG_FILE = flags.DEFINE_string(
    "model_config_file", None, "Existing exports, each named after its task, instead of --model."
)


def build_large_texts(workload: str, task: str) -> list[str]:
    """Returns texts at the default limits: on length and bytes, on count and bytes, or padding."""
    limits = ServerConfig()
    if workload == "padded":  # One wide row pads every other row of the reply.
        wide_text = "[MASK]" * 510 if task == "fill_mask" else "word, " * 1000
        return [wide_text] + ["a [MASK]"] * (limits.max_request_texts - 1)
    text = re.sub(r"[^\w ,.]", "", " [MASK] ".join(harness.read_sentences()), flags=re.ASCII)
    text = text.replace("MASK", "[MASK]")
    byte_count = int(limits.max_request_bytes * 0.99)
    length = limits.max_text_characters
    if workload == "many":
        length = byte_count // limits.max_request_texts + 1
    return [(text * (length // len(text) + 1))[:length]] * (byte_count // length)


def serialize_request(transport: str, task: str, texts: list[str]) -> bytes:
    inputs = (
        {"question": ["who?"] * len(texts), "context": texts}
        if task == "answer"
        else {"text": texts}
    )
    if transport == "REST":
        return json.dumps({"inputs": inputs}).encode()
    request = PredictRequest(model_spec={"name": task})
    for name, values in inputs.items():
        tensors.write_tensor(np.array([x.encode() for x in values], object), request.inputs[name])
    return request.SerializeToString()


@contextlib.contextmanager
def connect(server: dict[str, Any], transport: str, path: str) -> Iterator[Callable[..., str]]:
    """Yields a function that sends a body and returns the status. Exiting cancels its call."""
    if transport == "gRPC":
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
        with grpc.insecure_channel(server["grpc"], options) as channel:
            yield lambda body: channel.unary_unary(PREDICT_METHOD).future(body).code().name
        return
    connection = http.client.HTTPConnection(server["rest"].removeprefix("http://"))

    def send_request(body: bytes | None) -> str:
        try:
            connection.request("POST" if body else "GET", path, body)
            response = connection.getresponse()
            while response.read(1 << 20):
                pass
        except (OSError, http.client.HTTPException):
            return "CANCELLED"
        return "OK" if response.status == 200 else str(response.status)

    try:
        yield send_request
    finally:
        with contextlib.suppress(OSError, AttributeError):  # It may be closed already.
            connection.sock.shutdown(socket.SHUT_RDWR)


def measure_max_latency(
    server: dict[str, Any], transport: str, path: str, body: bytes | None, seconds: float
) -> float:
    """Repeats a request for `seconds`, and returns its maximum latency in ms."""
    latencies, end_time = [], time.perf_counter() + seconds
    with connect(server, transport, path) as send_request:
        while (start_time := time.perf_counter()) < end_time:
            if (status := send_request(body)) != "OK":
                raise RuntimeError(f"A short request to {path} failed with {status}.")
            latencies.append(time.perf_counter() - start_time)
            time.sleep(PROBE_INTERVAL_SECONDS)
    return max(latencies) * 1000


@contextlib.contextmanager
def send_large_requests(
    server: dict[str, Any], transport: str, task: str, body: bytes
) -> Iterator[list[Any]]:
    """Yields the futures of the requests' statuses. Exiting cancels the unfinished ones."""
    with ThreadPoolExecutor(LARGE_REQUEST_COUNT) as executor, contextlib.ExitStack() as stack:
        path = f"/v1/models/{task}:predict"
        senders = [
            stack.enter_context(connect(server, transport, path))
            for _ in range(LARGE_REQUEST_COUNT)
        ]
        yield [executor.submit(send_request, body) for send_request in senders]


def measure_workload(
    server: dict[str, Any], probes: ProcessPoolExecutor, task: str, workload: str, transport: str
) -> None:
    body = serialize_request(transport, task, build_large_texts(workload, task))
    short_body = serialize_request(transport, task, ["a [MASK] film"])
    Path(f"/proc/{server['pid']}/clear_refs").write_text("5")  # Resets the peak resident size.
    latencies = [
        probes.submit(measure_max_latency, server, *probe, SECONDS.value)
        for probe in [
            (transport, f"/v1/models/{task}:predict", short_body),
            ("REST", "/health", None),
        ]
    ]
    with send_large_requests(server, transport, task, body) as futures:
        results = [latency.result() for latency in latencies]
        statuses = sorted(future.result() if future.done() else "running" for future in futures)
    peak_kilobytes = re.findall(
        r"VmHWM:\s*(\d+)", Path(f"/proc/{server['pid']}/status").read_text()
    )
    summary = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
    harness.print_row(task, workload, transport, *results, int(peak_kilobytes[0]) >> 10, summary)


def measure_shutdown(server: dict[str, Any], task: str) -> float:
    """Returns the seconds from SIGTERM to exit, with large requests in progress."""
    body = serialize_request("gRPC", task, build_large_texts("many", task))
    with send_large_requests(server, "gRPC", task, body):
        time.sleep(min(SECONDS.value, 2))
        start_time = time.perf_counter()
        os.kill(server["pid"], signal.SIGTERM)
        os.waitid(os.P_PID, server["pid"], os.WEXITED | os.WNOWAIT)
        return time.perf_counter() - start_time


def write_model_config(directory: Path) -> str:
    """Exports each task into `directory`, and returns a config file that lists the exports."""
    import heads  # It imports PyTorch, which the probes' processes must not.

    entries = []
    for task in TASK_NAMES.value:
        model = heads.write_random_head(MODEL.value, task, directory / f"{task}-model")
        processes.run_command("export", model=model, task=task, output_dir=directory / task)
        fields = f'name: "{task}" base_path: "{directory / task}" model_platform: "tensorflow"'
        entries.append(f"config {{ {fields} }}")
    (directory / "models.config").write_text(f"model_config_list {{ {' '.join(entries)} }}")
    return str(directory / "models.config")


def main() -> None:
    harness.check_choices(TASK_NAMES, TASKS)
    harness.check_choices(WORKLOAD_NAMES, WORKLOADS)
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        config_file = MODEL_CONFIG_FILE.value or write_model_config(directory)
        # The probes have their own processes, so that they share no GIL with the large requests.
        probes = stack.enter_context(ProcessPoolExecutor(2, multiprocessing.get_context("spawn")))
        list(probes.map(time.sleep, [0.5, 0.5]))
        server = stack.enter_context(
            processes.start_server(model_config_file=config_file, drain_timeout_seconds=5)
        )
        print(f"The idle server uses {processes.get_resident_megabytes(server['pid'])} MB.")
        columns = ["Short request, max ms", "/health, max ms", "Peak MB", "Large requests"]
        harness.print_header("Task", "Workload", "Transport", *columns)
        for task in TASK_NAMES.value:
            for workload in WORKLOAD_NAMES.value:
                for transport in ("gRPC", "REST"):
                    measure_workload(server, probes, task, workload, transport)
        seconds = measure_shutdown(server, TASK_NAMES.value[-1])
        print(f"\nWith --drain_timeout_seconds=5, SIGTERM ends the server in {seconds:.1f} s.")


if __name__ == "__main__":
    harness.run_benchmark(main, tasks=["embed"], workloads=["padded"], seconds=0.5)
