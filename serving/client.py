"""A gRPC client that returns the same records as `infer`. It does not import TensorFlow."""

from __future__ import annotations

import dataclasses
import itertools
import os
import random
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import grpc
import numpy as np
from google.protobuf.message import Message
from grpc import StatusCode

from keras_bert.inference.embedding_options import SimilarityMixin
from keras_bert.inference.model_metadata import ModelMetadata, Record, Texts
from keras_bert.inference.reranking import RerankMixin
from keras_bert.serving import messages
from keras_bert.serving.tensors import Arrays, read_tensor, write_tensor
from keras_bert.utils.batching import batch_by_size
from keras_bert.utils.errors import InputError

# The input bytes per request. BERT-Base processes this much text in seconds on two cores.
_MAX_REQUEST_BYTES = 64 << 10
# A restart takes longer than this, and can replace the model under the same version number.
_METADATA_TTL_SECONDS = 2.0
_INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.1, 5.0
# A call that arrives while a server closes is CANCELLED. TF Serving reports a lack of memory, or a
# timeout in its queue, as RESOURCE_EXHAUSTED.
_RETRYABLE_CODES = (StatusCode.UNAVAILABLE, StatusCode.CANCELLED, StatusCode.RESOURCE_EXHAUSTED)
# gRPC itself uses RESOURCE_EXHAUSTED with this text for a message above the size limit.
_MESSAGE_TOO_LARGE = "larger than max"
_PredictRequest, _PredictResponse = messages.PredictRequest.pb(), messages.PredictResponse.pb()


class _NotFoundError(InputError):
    """The server has no such model or version."""


# Every other code becomes a `ConnectionError`.
_ERROR_CLASSES: dict[StatusCode, type[Exception]] = {
    StatusCode.INVALID_ARGUMENT: InputError,
    StatusCode.FAILED_PRECONDITION: InputError,
    StatusCode.OUT_OF_RANGE: InputError,
    StatusCode.NOT_FOUND: _NotFoundError,
    StatusCode.UNAUTHENTICATED: PermissionError,
    StatusCode.PERMISSION_DENIED: PermissionError,
    StatusCode.DEADLINE_EXCEEDED: TimeoutError,
}


@dataclasses.dataclass(frozen=True)
class _CachedMetadata:
    version: int
    metadata: ModelMetadata
    expiry_time: float


class Client(RerankMixin, SimilarityMixin):
    """A thread-safe connection to `keras-bert serve` or to TF Serving.

    Args:
        address: The gRPC endpoint, as `host:port` or `unix:path`.
        model_name: The name under which the export is served.
        version: A version number or label. By default, the newest version.
        timeout: The timeout of each request in seconds, including its retries.
        retries: The maximum number of retries while the server is overloaded or unreachable.
        batch_size: The maximum number of rows per request.
        api_key: The API key, if the server requires one.
        tls: Whether to use TLS. Each of the next three arguments also enables it.
        ca_file: PEM certificates to trust instead of the system's.
        cert_file, key_file: The client's PEM certificate and key, if the server verifies clients.

    Example:
        ```python
        with Client("localhost:8500", "spam") as client:
            [record] = client.infer(["Win a prize!"])
        ```
    """

    def __init__(
        self,
        address: str = "localhost:8500",
        model_name: str = "default",
        *,
        version: int | str | None = None,
        timeout: float = 60.0,
        retries: int = 5,
        batch_size: int = 64,
        api_key: str | None = None,
        tls: bool = False,
        ca_file: str | os.PathLike[str] | None = None,
        cert_file: str | os.PathLike[str] | None = None,
        key_file: str | os.PathLike[str] | None = None,
    ) -> None:
        if bool(cert_file) != bool(key_file):
            raise InputError("A client certificate requires both `cert_file` and `key_file`.")
        if "://" in address and address.startswith("http"):
            raise InputError(f"The gRPC address must be HOST:PORT, not a URL; received {address}.")
        self.address = address
        self.model_name = model_name
        self._version = version
        self._timeout = timeout
        self._retries = retries
        self._batch_size = batch_size
        self._headers = [("authorization", f"Bearer {api_key.strip()}")] if api_key else None
        self._cached: _CachedMetadata | None = None

        is_local = address.startswith(("localhost:", "127.", "[::1]:"))
        options = [
            ("grpc.max_receive_message_length", -1),
            # gRPC's default reconnection backoff would outlast the retries.
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 1000),
            ("grpc.enable_http_proxy", not is_local),
        ]
        pem_files = [ca_file, key_file, cert_file]
        if tls or any(pem_files):
            pem_contents = [Path(file).read_bytes() if file else None for file in pem_files]
            credentials = grpc.ssl_channel_credentials(*pem_contents)
            self._channel = grpc.secure_channel(address, credentials, options)
        else:
            self._channel = grpc.insecure_channel(address, options)
        self._predict_method = self._channel.unary_unary(
            "/tensorflow.serving.PredictionService/Predict",
            request_serializer=_PredictRequest.SerializeToString,
            response_deserializer=_PredictResponse.FromString,
        )

    @property
    def metadata(self) -> ModelMetadata:
        """The served model's task, signatures, labels and length limit."""
        cached = self._cached
        if cached is None or cached.expiry_time < time.monotonic():
            return self._fetch_metadata(self._version)
        return cached.metadata

    def infer(
        self,
        texts: Texts,
        pairs: Iterable[object] | None = None,
        truncate_dim: int | None = None,
        task: str | None = None,
        **inputs: Any,
    ) -> list[Record]:
        """Runs the served model on any number of rows, in as many requests as needed.

        Args:
            texts: The model's first input.
            pairs: Its second input, such as the second text of each pair.
            truncate_dim: The number of leading dimensions of each `embedding` to return.
            task: The one task of a multi-task model to run.
            **inputs: The model's other inputs by name, or an embedder's `prompt_name`.

        Returns:
            One record for each text, in order.

        Raises:
            InputError: If the server rejects the inputs, or has no such model.
            PermissionError: If the API key is missing or wrong.
            TimeoutError: If a request exceeds `timeout`.
            ConnectionError: If the server is still unreachable, overloaded or out of memory after
                `retries`. A later call can succeed.
        """
        signature, arrays = self.metadata.select_task(task).build_inputs(texts, pairs, **inputs)
        records = []
        for batch in self._split_rows(arrays):
            metadata, outputs = self._predict_with_metadata(signature, batch)
            records += metadata.select_task(task).parse_outputs(outputs, truncate_dim)
        return records

    def close(self) -> None:
        """Closes the connection."""
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def _split_rows(self, inputs: Arrays) -> Iterator[Arrays]:
        sizes = [sum(map(_count_bytes, row)) for row in zip(*inputs.values(), strict=True)]
        limits = _MAX_REQUEST_BYTES, self._batch_size
        for rows in batch_by_size(range(len(sizes)), sizes.__getitem__, *limits):
            yield {name: array[rows] for name, array in inputs.items()}

    def _predict_with_metadata(
        self, signature: str, inputs: Arrays
    ) -> tuple[ModelMetadata, Arrays]:
        """Runs `signature` on `inputs`. Returns the answering version's metadata and outputs."""
        attempt = 0
        while True:
            version, outputs = self._run_predict(signature, inputs, self._version)
            if (cached := self._cached) and cached.version == version:
                return cached.metadata, outputs
            try:
                return self._fetch_metadata(version), outputs
            except _NotFoundError:  # That version was unloaded after it answered.
                if (attempt := attempt + 1) > self._retries:
                    raise

    def _fetch_metadata(self, version: int | str | None) -> ModelMetadata:
        inputs = {"text": np.array([b""], object)}
        version_number, outputs = self._run_predict("describe", inputs, version)
        metadata = ModelMetadata.from_json(outputs["description"][0])
        expiry_time = time.monotonic() + _METADATA_TTL_SECONDS
        self._cached = _CachedMetadata(version_number, metadata, expiry_time)
        return metadata

    def _run_predict(
        self, signature: str, inputs: Arrays, version: int | str | None
    ) -> tuple[int, Arrays]:
        """Runs `signature` on `inputs`. Returns the answering version's number and outputs."""
        request = _PredictRequest(model_spec={"name": self.model_name, "signature_name": signature})
        if isinstance(version, str):
            request.model_spec.version_label = version
        elif version is not None:
            request.model_spec.version.value = version
        for name, array in inputs.items():
            write_tensor(array, request.inputs[name])
        response = self._send_with_retries(request)
        outputs = {name: read_tensor(tensor) for name, tensor in response.outputs.items()}
        return response.model_spec.version.value, outputs

    def _send_with_retries(self, request: Message) -> Message:
        deadline = time.monotonic() + self._timeout
        for attempt in itertools.count():
            try:
                return self._predict_method(
                    request, timeout=deadline - time.monotonic(), metadata=self._headers
                )
            except grpc.RpcError as error:
                code, details = error.code(), " ".join((error.details() or "").split())
            message = f"Server {self.address}: {code.name}: {details}"
            if code == StatusCode.RESOURCE_EXHAUSTED and _MESSAGE_TOO_LARGE in details:
                raise InputError(message)
            # Jitter keeps clients that were rejected together from retrying together.
            backoff = min(_INITIAL_BACKOFF_SECONDS * 2**attempt, _MAX_BACKOFF_SECONDS)
            backoff *= random.uniform(0.5, 1.5)
            has_time = time.monotonic() + backoff < deadline
            if not (code in _RETRYABLE_CODES and attempt < self._retries and has_time):
                raise _ERROR_CLASSES.get(code, ConnectionError)(message)
            time.sleep(backoff)


def _count_bytes(row: bytes | np.ndarray) -> int:
    """Returns the size of `row`, from an input of any dtype and rank."""
    if isinstance(row, bytes):
        return len(row)
    return sum(map(len, row.flat)) if row.dtype == object else row.nbytes
