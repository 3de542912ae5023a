"""Prometheus metrics with TF Serving's names and labels. Durations are in microseconds."""

from collections.abc import Sequence

import prometheus_client

_REGISTRY = prometheus_client.CollectorRegistry()
prometheus_client.ProcessCollector(registry=_REGISTRY)

_PREFIX = ":tensorflow:serving:"
_LATENCY_BUCKETS = [10 * 1.8**power for power in range(33)]
_SIZE_BUCKETS = [2**power for power in range(15)]
_counter_names: list[str] = []


def _create_counter(name: str, help_text: str, *labels: str) -> prometheus_client.Counter:
    _counter_names.append(_PREFIX + name)
    return prometheus_client.Counter(_PREFIX + name, help_text, labels, registry=_REGISTRY)


def _create_histogram(
    name: str, help_text: str, *labels: str, buckets: Sequence[float] = _LATENCY_BUCKETS
) -> prometheus_client.Histogram:
    return prometheus_client.Histogram(
        _PREFIX + name, help_text, labels, buckets=buckets, registry=_REGISTRY
    )


_request_count = _create_counter("request_count", "Number of requests.", "model_name", "status")
_request_latency = _create_histogram(
    "request_latency", "Duration of successful requests.", "model_name", "API", "entrypoint"
)
_runtime_latency = _create_histogram(
    "runtime_latency", "Duration of queuing and inference.", "model_name", "API", "runtime"
)
example_counts = _create_histogram(
    "request_example_counts", "Examples per MultiInference call.", "model", buckets=_SIZE_BUCKETS
)
example_count_total = _create_counter(
    "request_example_count_total", "Number of MultiInference examples.", "model"
)
warmup_latency = _create_histogram(
    "model_warmup_latency", "Duration of a version's warm-up.", "model_path", "status"
)
warmup_records_read = _create_counter(
    "model_warmup_records_read", "Number of warm-up records.", "model_path", "status"
)
_queuing_latency = _create_histogram("batching_session:queuing_latency", "Time in the queue.")
_batch_count = _create_counter("batching_session:wrapped_run_count", "Number of batches.")
_batch_sizes = [
    _create_histogram(f"batching_session:{name}", "Rows per batch.", buckets=_SIZE_BUCKETS)
    for name in ("input_batch_size", "processed_batch_size")  # Equal, as no rows are added.
]


def record_request(model_name: str, api: str, transport: str, status: str, seconds: float) -> None:
    """Records a request that ended with the gRPC code named `status`."""
    _request_count.labels(model_name, status).inc()
    if status == "OK":
        _request_latency.labels(model_name, api, transport).observe(seconds * 1e6)


def record_inference(model_name: str, api: str, seconds: float) -> None:
    """Records the `seconds` that a call of `api` spent in the queue and in `model_name`."""
    _runtime_latency.labels(model_name, api, "TF1").observe(seconds * 1e6)


def record_batch(row_count: int, queuing_seconds: Sequence[float]) -> None:
    """Records a run of `row_count` rows, and the `queuing_seconds` of the tasks that it starts."""
    _batch_count.inc()
    for seconds in queuing_seconds:
        _queuing_latency.observe(seconds * 1e6)
    for histogram in _batch_sizes:
        histogram.observe(row_count)


def format_metrics() -> str:
    """Returns all metrics in Prometheus's text format."""
    text = prometheus_client.generate_latest(_REGISTRY).decode()
    # prometheus_client appends "_total" to each counter's name, and TF Serving does not.
    for name in _counter_names:
        text = text.replace(f"{name}_total", name)
    return text
