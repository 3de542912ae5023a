"""Load-tests a server on loopback, beside sentence-transformers on FastAPI."""

import asyncio
import contextlib
import itertools
import socket
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator

import aiohttp
import grpc
import harness
import numpy as np
import processes
from absl import flags
from tensorflow.core.framework import types_pb2
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from keras_bert import export

CLIENT_COUNT, BATCH_SIZE, DEADLINE_SECONDS = 32, 32, 2
HOST = "127.0.0.1"

MODEL = flags.DEFINE_string("model", harness.MINILM, "An embedding model.")
SECONDS = flags.DEFINE_float("seconds", 10, "The duration of each measurement.")
OVERLOAD_SECONDS = flags.DEFINE_float("overload_seconds", 60, "At ten times the capacity.")
IDLE_CALL_COUNT = flags.DEFINE_integer("idle_calls", 300, "Sequential calls to the idle server.")

# Sends one request with the given texts.
SendFunction = Callable[[list[str]], Awaitable[object]]


def create_grpc_sender(address: str) -> SendFunction:
    stub = prediction_service_pb2_grpc.PredictionServiceStub(grpc.aio.insecure_channel(address))

    def send_request(texts: list[str]) -> Awaitable[object]:
        request = predict_pb2.PredictRequest(model_spec={"name": "default"})
        tensor = request.inputs["text"]
        tensor.dtype = types_pb2.DT_STRING
        tensor.tensor_shape.dim.add(size=len(texts))
        tensor.string_val.extend(text.encode() for text in texts)
        return stub.Predict(request, timeout=DEADLINE_SECONDS)

    return send_request


def create_rest_sender(session: aiohttp.ClientSession, url: str) -> SendFunction:
    async def send_request(texts: list[str]) -> bytes:
        body = {"instances": texts}
        async with session.post(f"{url}/v1/models/default:predict", json=body) as response:
            response.raise_for_status()
            return await response.read()

    return send_request


def cycle_batches() -> Iterator[list[str]]:
    """Yields batches of exactly `BATCH_SIZE` sentences, without end."""
    return itertools.cycle(harness.split_batches(harness.read_sentences(), BATCH_SIZE)[:-1])


async def run_closed_loop(send_request: SendFunction, seconds: float) -> tuple[float, ...]:
    """Each of `CLIENT_COUNT` clients sends one text at a time.

    Returns:
        Requests per second, the p50 and p99 latency in ms, and the cores that this process used.
    """
    texts, latencies = itertools.cycle(harness.read_sentences()), []
    start_time, start_cpu_time = time.perf_counter(), time.process_time()

    async def run_client() -> None:
        while (send_time := time.perf_counter()) < start_time + seconds:
            await send_request([next(texts)])
            latencies.append(time.perf_counter() - send_time)

    await asyncio.gather(*(run_client() for _ in range(CLIENT_COUNT)))
    elapsed = time.perf_counter() - start_time
    percentiles = (np.percentile(latencies, [50, 99]) * 1000).tolist()
    return len(latencies) / elapsed, *percentiles, (time.process_time() - start_cpu_time) / elapsed


async def run_open_loop(
    send_request: SendFunction, texts_per_second: float, seconds: float
) -> tuple[float, float]:
    """Returns the texts per second that were offered, and those answered within the deadline.

    Each request holds `BATCH_SIZE` texts, which keeps the load generator's CPU use low.
    """
    batches, requests = cycle_batches(), []

    async def count_answered(texts: list[str]) -> int:
        with contextlib.suppress(grpc.RpcError):
            await send_request(texts)
            return len(texts)
        return 0

    start_time = time.perf_counter()
    while (elapsed := time.perf_counter() - start_time) < seconds:
        while len(requests) * BATCH_SIZE < elapsed * texts_per_second:
            requests.append(asyncio.create_task(count_answered(next(batches))))
        await asyncio.sleep(0.01)
    answered_count = sum(await asyncio.gather(*requests))
    return len(requests) * BATCH_SIZE / seconds, answered_count / (time.perf_counter() - start_time)


@contextlib.contextmanager
def start_peer_server() -> Iterator[str]:
    """Runs peers/fast_api.py on a free loopback port, and yields its URL."""
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
    command = [processes.get_python("fastapi"), "-m", "uvicorn", "peers.fast_api:app"]
    command += [f"--host={HOST}", f"--port={port}", "--log-level=error"]
    environment = processes.build_environment("fastapi") | {"MODEL": MODEL.value}
    with subprocess.Popen(command, env=environment) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection((HOST, port)):
                    break
                time.sleep(0.5)
            yield f"http://{HOST}:{port}"
        finally:
            server.terminate()


def measure_capacity(model: export.ExportedModel) -> float:
    """Returns the texts per second of `model.infer` in this process."""
    batches, start_time, text_count = cycle_batches(), time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start_time) < SECONDS.value:
        text_count += len(model.infer(next(batches)))
    return text_count / elapsed


async def measure_idle_overhead(send_request: SendFunction, model: export.ExportedModel) -> float:
    """Returns the median ms that a request adds to the same computation in this process."""
    overheads = []
    for text in harness.read_sentences()[: IDLE_CALL_COUNT.value]:
        start_time = time.perf_counter()
        model.runner.run(*model.metadata.build_inputs([text]))
        send_time = time.perf_counter()
        await send_request([text])
        overheads.append(time.perf_counter() - send_time - (send_time - start_time))
    return float(np.median(overheads)) * 1000


async def measure_servers(export_directory: str) -> None:
    model = export.load(export_directory)
    with (
        processes.start_server(model_base_path=export_directory) as server,
        start_peer_server() as peer_url,
    ):
        send_grpc = create_grpc_sender(server["grpc"])
        capacity = measure_capacity(model)
        harness.print_header("Server", "Texts/s", "p50, ms", "p99, ms", "Load generator's cores")
        harness.print_row(f"In process, {BATCH_SIZE} texts a call", capacity, "", "", "")
        async with aiohttp.ClientSession() as session:
            senders = {
                "keras-bert serve, gRPC": send_grpc,
                "keras-bert serve, REST": create_rest_sender(session, server["rest"]),
                "sentence-transformers, FastAPI": create_rest_sender(session, peer_url),
            }
            for name, send_request in senders.items():
                await run_closed_loop(send_request, SECONDS.value / 5)  # Warm-up.
                harness.print_row(name, *await run_closed_loop(send_request, SECONDS.value))
        print(f"\nAn idle gRPC call adds {await measure_idle_overhead(send_grpc, model):.2f} ms.")

        harness.print_header("Offered, texts/s", "Answered in time", "Server's memory, MB")
        for factor, seconds in [(1.2, SECONDS.value), *[(10, OVERLOAD_SECONDS.value / 3)] * 3]:
            rates = await run_open_loop(send_grpc, capacity * factor, seconds)
            harness.print_row(*rates, processes.get_resident_megabytes(server["pid"]))


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        processes.run_command("export", model=MODEL.value, task="embed", output_dir=directory)
        asyncio.run(measure_servers(directory))


if __name__ == "__main__":
    harness.run_benchmark(main, model=harness.TINY, seconds=0.5, overload_seconds=0.6, idle_calls=9)
