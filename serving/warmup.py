"""Replays a version's warm-up requests before it becomes available."""

import os
import time

import tensorflow as tf
from google.protobuf.message import Message
from tensorflow_serving.apis import prediction_log_pb2

from keras_bert.runtimes import layout
from keras_bert.serving import event_loop, example_methods, methods, metrics
from keras_bert.serving.memory_budget import MemoryBudget, Reservation
from keras_bert.serving.request_context import RequestContext
from keras_bert.serving.servable import Servable

_MAX_RECORD_COUNT = 1000  # TF Serving's limit.
_METHODS = {
    "predict_log": methods.run_predict,
    "classify_log": example_methods.run_classify,
    "regress_log": example_methods.run_regress,
    "multi_inference_log": example_methods.run_multi_inference,
}


def run_warmup(servable: Servable, directory: str) -> None:
    """Sends the warm-up records in `directory` to `servable`, and raises if one fails."""
    path, start_time = os.path.join(directory, layout.WARMUP_FILE), time.monotonic()
    if not servable.config.enable_model_warmup or not tf.io.gfile.exists(path):
        return
    label = f"{servable.name}/{servable.version}"
    for index, record in enumerate(tf.compat.v1.io.tf_record_iterator(path)):
        if index == _MAX_RECORD_COUNT:
            raise ValueError(f"there are more than {_MAX_RECORD_COUNT} warm-up records")
        log = prediction_log_pb2.PredictionLog.FromString(record)
        log_type = log.WhichOneof("log_type")
        if log_type not in _METHODS:
            raise ValueError(f"a warm-up record has the unsupported type {log_type}")
        for _ in range(servable.config.num_request_iterations_for_warmup or 1):
            _replay_request(servable, log_type, getattr(log, log_type).request)
        metrics.warmup_records_read.labels(label, "OK").inc()
    metrics.warmup_latency.labels(label, "OK").observe((time.monotonic() - start_time) * 1e6)


def _replay_request(servable: Servable, log_type: str, request: Message) -> None:
    for task in getattr(request, "tasks", ()):
        task.model_spec.name = servable.name
    # With its own budget, a warm-up request cannot fail because the server is busy.
    reservation = Reservation(MemoryBudget(servable.config.max_inflight_bytes))
    reservation.add(request.ByteSize())
    event_loop.run_coroutine(_METHODS[log_type](servable, request, RequestContext(reservation)))
