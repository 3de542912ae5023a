"""One loaded model version, which validates inputs against its limits and queues them."""

import asyncio
import dataclasses
import math
import os
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf
from grpc import StatusCode
from tensorflow.core.protobuf.meta_graph_pb2 import TensorInfo

from keras_bert import export
from keras_bert.export.runner import SavedModelRunner
from keras_bert.inference.exit_threshold import EXIT_THRESHOLD
from keras_bert.runtimes import layout
from keras_bert.serving import errors, metrics, tensors
from keras_bert.serving.batch_task import BatchTask
from keras_bert.serving.batcher import Batcher
from keras_bert.serving.config import ServerConfig
from keras_bert.serving.request_context import RequestContext
from keras_bert.serving.tensors import Arrays, Outputs

_BYTES_PER_TOKEN = 4
SPECIAL_TOKEN_COUNT = 2
# The memory that a text longer than a batch holds between its time slices, per estimated token.
_WORKING_BYTES_PER_TOKEN = 128
_MICRO_BATCHES_PER_BATCH = 2
# The fields of `ServerConfig` that apply only to this library's exports.
_EXPORT_FIELDS = {
    *("runtime", "max_request_texts", "max_text_characters"),
    *("max_batch_size", "batch_timeout_micros"),
}


class Servable:
    """A SavedModel and its queue.

    Any SavedModel can be served. Only this library's exports are batched, because their
    signatures are known to have one row per input.

    Args:
        name: The model's name.
        version: The version number.
        directory: The version's directory.
        config: The server's configuration.

    Attributes:
        config: `config`, with the automatic batching values resolved for this version.
        signatures: The `SignatureDef` messages by name.
        metadata: The export's `ModelMetadata`, or None for any other SavedModel.
        unused_fields: The fields of `config` that have no effect on this version.
        load_time: The Unix time at which the version was loaded.
    """

    def __init__(self, name: str, version: int, directory: str, config: ServerConfig) -> None:
        self.name, self.version, self.load_time = name, version, time.time()
        overrides = {}
        if config.exit_threshold is not None and _has_exit_heads(directory):
            overrides[EXIT_THRESHOLD] = config.exit_threshold
        self._runner = runner = SavedModelRunner(
            directory,
            config.saved_model_tags.split(","),
            _create_session_config(config),
            config.runtime,
            overrides,
        )
        self.signatures, self.metadata = runner.signatures, runner.metadata
        self.unused_fields = {EXIT_THRESHOLD} - overrides.keys()
        concurrency = runner.concurrency
        if self.metadata is None:
            self.unused_fields |= _EXPORT_FIELDS
        elif config.num_batch_threads:
            self.unused_fields.add("tensorflow_inter_op_parallelism")
        elif config.tensorflow_inter_op_parallelism > 0:  # A batch runs its ops one at a time.
            concurrency = config.tensorflow_inter_op_parallelism
        self.config = dataclasses.replace(
            config,
            max_batch_tokens=config.max_batch_tokens
            or _MICRO_BATCHES_PER_BATCH * runner.tokens_per_micro_batch,
            num_batch_threads=config.num_batch_threads or concurrency,
        )
        self._batcher = Batcher(self._run_signature, self.config)
        self._request_count = 0
        self._request_count_changed = threading.Condition()

    def retain(self, context: RequestContext) -> None:
        """Keeps this version loaded until the request of `context` ends."""
        self._add_to_request_count(1)
        context.exit_stack.callback(self._add_to_request_count, -1)

    async def run(
        self,
        context: RequestContext,
        signature: str,
        inputs: Arrays,
        output_names: Sequence[str] = (),
        api: str | None = "Predict",
    ) -> Outputs:
        """Runs a signature. Call it on the event loop, after `retain`.

        Args:
            context: The request's context.
            signature: A key of `signatures`.
            inputs: An array for each of the signature's inputs.
            output_names: The outputs to compute. By default, all of them.
            api: The `API` label of the runtime latency metric, or None to record nothing.

        Returns:
            The outputs by name.
        """
        task = await context.offload(self._create_task, context, signature, inputs, output_names)
        self._batcher.submit(task, check_admission=not context.is_admitted)
        context.is_admitted = True
        outputs = await asyncio.wrap_future(task.future)
        if api and context.model_name:  # A warm-up request has no model name.
            seconds = time.monotonic() - task.enqueue_time
            asyncio.get_running_loop().call_soon(metrics.record_inference, self.name, api, seconds)
        return outputs

    def check_text_count(self, text_count: int) -> None:
        """Raises if this is an export and `text_count` exceeds `max_request_texts`."""
        if self.metadata and text_count > (limit := self.config.max_request_texts):
            raise errors.LimitExceededError(
                f"The request has {text_count} texts; the limit is {limit} (--max_request_texts)."
            )

    def close(self) -> None:
        """Waits for the requests that retain this version, and frees the model."""
        with self._request_count_changed:
            self._request_count_changed.wait_for(lambda: not self._request_count)
        self._batcher.close()
        self._runner.close()

    def _add_to_request_count(self, increment: int) -> None:
        with self._request_count_changed:
            self._request_count += increment
            self._request_count_changed.notify()

    def _create_task(
        self, context: RequestContext, signature: str, inputs: Arrays, output_names: Sequence[str]
    ) -> BatchTask:
        definition = self.signatures[signature]
        output_names = sorted(output_names or definition.outputs)
        if self.metadata is None:
            return BatchTask(signature, inputs, output_names, [], 0, context, self.config)
        row_count = _check_shapes(inputs, definition.inputs)
        row_tokens = self._estimate_row_tokens(inputs, row_count)
        max_length = self.metadata.max_length
        task = BatchTask(
            signature, inputs, output_names, row_tokens, max_length, context, self.config
        )
        if task.is_long:
            # Outputs of a static shape are reserved now; `task` reserves the padded ones.
            specs = [definition.outputs[name] for name in output_names]
            task.reserve_reply(row_count * sum(map(_get_static_row_bytes, specs)))
            context.reservation.add(max(row_tokens) * _WORKING_BYTES_PER_TOKEN)
        return task

    def _estimate_row_tokens(self, inputs: Arrays, row_count: int) -> list[int]:
        """Checks the text limits, and estimates the tokens in each row of `inputs` from bytes."""
        strings = {name: array for name, array in inputs.items() if array.dtype == object}
        # A string input with several columns, such as choices, yields a sequence per column.
        column_counts = [math.prod(array.shape[1:]) or 1 for array in (strings or inputs).values()]
        max_columns = max(column_counts)
        self.check_text_count(row_count * (max_columns if strings else 1))
        if not strings or not row_count:
            return [max_columns] * row_count  # The inputs are token ids.
        row_tokens = [SPECIAL_TOKEN_COUNT * max_columns] * row_count
        for (name, array), column_count in zip(strings.items(), column_counts, strict=True):
            for row, texts in enumerate(array.reshape(row_count, -1).tolist()):
                byte_count = sum(map(len, texts))
                if byte_count > self.config.max_text_characters:
                    self._check_text_lengths(texts, f"{name}[{row}]")
                row_tokens[row] += byte_count * max_columns // column_count // _BYTES_PER_TOKEN
        return row_tokens

    def _check_text_lengths(self, texts: Sequence[bytes], location: str) -> None:
        limit = self.config.max_text_characters
        for text in texts:
            # A UTF-8 character has at most four bytes.
            if len(text) > 4 * limit or len(text.decode(errors="replace")) > limit:
                raise errors.LimitExceededError(
                    f"{location} has more than {limit} characters (--max_text_characters)."
                )

    def _run_signature(
        self,
        signature: str,
        inputs: Arrays,
        output_names: Sequence[str],
        before_micro_batch: Callable[[int], None] | None,
    ) -> Arrays:
        try:
            outputs = self._runner.run(signature, inputs, output_names, before_micro_batch)
        except tf.errors.ResourceExhaustedError:
            raise errors.OverloadedError("it is out of memory") from None
        except (tf.errors.InvalidArgumentError, tf.errors.OutOfRangeError) as error:
            # Removes the node names in [[...]] and {{...}}, and the stack trace.
            cause = re.sub(r"\[\[.*?\]\]|\{\{.*?\}\}", "", error.message).strip().split("\n")[0]
            if isinstance(error, tf.errors.OutOfRangeError):
                raise errors.ServingError(cause, StatusCode.OUT_OF_RANGE) from None
            raise errors.InvalidArgumentError(cause) from None
        # A Session returns a scalar as a Python or NumPy scalar, not as an array.
        return {
            name: np.array(value, object) if isinstance(value, bytes) else np.asarray(value)
            for name, value in outputs.items()
        }


def _has_exit_heads(directory: str) -> bool:
    is_export = tf.io.gfile.exists(os.path.join(directory, layout.METADATA_FILE))
    return is_export and EXIT_THRESHOLD in export.describe(directory).settings


def _check_shapes(inputs: Arrays, specs: Mapping[str, TensorInfo]) -> int:
    """Checks `inputs` against the shapes in `specs`, and returns the row count."""
    for name, spec in specs.items():
        actual, expected = inputs[name].shape, tensors.get_shape(spec)
        if len(actual) != len(expected) or any(
            size not in (-1, actual[axis]) for axis, size in enumerate(expected)
        ):
            raise errors.InvalidArgumentError(
                f"The input {name} must have shape {list(expected)}; received {list(actual)}."
            )
    row_counts = {name: len(array) for name, array in inputs.items()}
    if len(set(row_counts.values())) > 1:
        raise errors.InvalidArgumentError(
            f"The inputs must have the same number of rows; received {row_counts}."
        )
    return max(row_counts.values())


def _get_static_row_bytes(spec: TensorInfo) -> int:
    """Returns the size of one row of the output `spec`, or 0 if it has an unknown dimension."""
    row_shape = [max(size, 0) for size in tensors.get_shape(spec)[1:]]
    return math.prod(row_shape) * tensors.get_dtype(spec).itemsize


def _create_session_config(config: ServerConfig) -> tf.compat.v1.ConfigProto:
    default_threads = config.tensorflow_session_parallelism
    session_config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=config.tensorflow_intra_op_parallelism or default_threads,
        inter_op_parallelism_threads=config.tensorflow_inter_op_parallelism or default_threads,
    )
    gpu_options = session_config.gpu_options
    gpu_options.per_process_gpu_memory_fraction = config.per_process_gpu_memory_fraction
    return session_config
