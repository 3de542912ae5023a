"""What applies to every request on both transports: authentication, draining, metrics and logs."""

import asyncio
import contextlib
import hmac
import logging
import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from grpc import StatusCode

from keras_bert.serving import errors, metrics
from keras_bert.serving.memory_budget import MemoryBudget
from keras_bert.serving.model_registry import ModelRegistry
from keras_bert.serving.request_context import RequestContext

_OVERLOAD_LOG_INTERVAL_SECONDS = 10.0
# The metric label of every name that is not a configured model, which bounds the label's values.
_UNKNOWN_MODEL = "unknown"
_logger = logging.getLogger(__name__)
access_logger = logging.getLogger("keras_bert.serving.access")


class RequestInfo(NamedTuple):
    """What a transport knows of a request before it reads the body.

    Attributes:
        transport: `GRPC` or `REST`.
        api: The method's name in metrics and logs.
        authorization: The value of the authorization header.
        get_peer: Returns the caller's address.
        records_metrics: Whether TF Serving's request metrics cover this method.
    """

    transport: str
    api: str
    authorization: str
    get_peer: Callable[[], str | None]
    records_metrics: bool = True


class RequestMiddleware:
    """Wraps each request. It must be used on the event loop only.

    Args:
        registry: The server's models and configuration.
        api_key: The key that callers must send, or None.

    Attributes:
        memory_budget: The bytes in flight on both transports.
        is_draining: Set it to reject new requests.
        request_count: The number of requests in progress.
    """

    def __init__(self, registry: ModelRegistry, api_key: str | None) -> None:
        self.registry, self.config, self._api_key = registry, registry.config, api_key
        self.memory_budget = MemoryBudget(self.config.max_inflight_bytes)
        self.is_draining = False
        self.request_count = 0
        self._unlogged_rejection_count, self._last_rejection_log_time = 0, -math.inf

    @property
    def is_ready(self) -> bool:
        """Whether health checks succeed."""
        return self.registry.is_ready and not self.is_draining

    def check_api_key(self, authorization: str) -> None:
        """Raises unless the header value `authorization` has the API key, or none is required."""
        scheme, _, key = authorization.partition(" ")
        if self._api_key and not (
            scheme.lower() == "bearer"
            and hmac.compare_digest(key.encode(errors="replace"), self._api_key.encode())
        ):
            message = "Send the API key as `authorization: Bearer KEY`."
            raise errors.ServingError(message, StatusCode.UNAUTHENTICATED)

    @contextlib.contextmanager
    def track_request(self, info: RequestInfo, context: RequestContext) -> Iterator[None]:
        """Authenticates and records the request that `info` describes.

        Every exception other than cancellation becomes a `ServingError`. On exit, the model version
        that `context` retains is released.
        """
        start_time, code = time.monotonic(), StatusCode.OK
        self.request_count += 1
        try:
            with context.exit_stack:
                self.check_api_key(info.authorization)
                if self.is_draining:
                    message = "The server is shutting down."
                    raise errors.ServingError(message, StatusCode.UNAVAILABLE)
                yield
        except asyncio.CancelledError:
            is_expired = time.monotonic() >= context.deadline
            code = StatusCode.DEADLINE_EXCEEDED if is_expired else StatusCode.CANCELLED
            raise
        except Exception as error:
            failure = errors.sanitize_error(error)
            code = failure.code
            if isinstance(failure, errors.OverloadedError):
                self._log_rejection(failure)
            raise failure from None
        finally:
            self.request_count -= 1
            model_name = context.model_name or _UNKNOWN_MODEL
            self._record_request(info, model_name, code, time.monotonic() - start_time)

    def _record_request(
        self, info: RequestInfo, model_name: str, code: StatusCode, seconds: float
    ) -> None:
        if info.records_metrics:  # Deferred until the reply has been sent.
            asyncio.get_running_loop().call_soon(
                metrics.record_request, model_name, info.api, info.transport, code.name, seconds
            )
        if self.config.access_log:
            # Nothing here comes from the request's path, headers or body.
            access_logger.info(
                "peer=%s transport=%s api=%s model=%s status=%s duration_ms=%.1f",
                *(info.get_peer(), info.transport, info.api, model_name, code.name, seconds * 1e3),
            )

    def _log_rejection(self, error: errors.OverloadedError) -> None:
        self._unlogged_rejection_count += 1
        now = time.monotonic()
        if now - self._last_rejection_log_time >= _OVERLOAD_LOG_INTERVAL_SECONDS:
            _logger.warning(
                "Overloaded: rejected %d request(s) since the last report; %s.",
                self._unlogged_rejection_count,
                error.reason,
            )
            self._unlogged_rejection_count, self._last_rejection_log_time = 0, now
