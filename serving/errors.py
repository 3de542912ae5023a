"""The errors that a request can fail with.

Messages are read by remote callers. They name the server's flags, and never contain request text,
tracebacks or the server's paths.
"""

from __future__ import annotations

import logging
import traceback

from grpc import StatusCode

from keras_bert.utils.errors import InputError

_MAX_MESSAGE_BYTES = 1024  # TF Serving's limit, as gRPC sends the message in a header.
_logger = logging.getLogger(__name__)


class ServingError(Exception):
    """A failure that is reported to the caller.

    Args:
        message: The description for the caller. It is truncated to 1024 bytes.
        code: The gRPC status code. By default, that of the subclass.
    """

    code = StatusCode.UNKNOWN

    def __init__(self, message: str, code: StatusCode | None = None) -> None:
        encoded = message.encode(errors="replace")
        self.code = code or self.code
        self.message = encoded[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
        if len(encoded) > _MAX_MESSAGE_BYTES:
            self.message += "...TRUNCATED"
        super().__init__(self.message)


class InvalidArgumentError(ServingError):
    """The request is invalid. Some HTTP APIs have their own status for each subclass."""

    code = StatusCode.INVALID_ARGUMENT


class JsonSyntaxError(InvalidArgumentError):
    """The body is not valid JSON."""


class EmptyInputError(InvalidArgumentError):
    """The list of inputs is empty."""


class LimitExceededError(InvalidArgumentError):
    """The request or its reply exceeds a size limit, so a retry cannot succeed."""


class ModelTypeError(InvalidArgumentError):
    """The model's task does not support the API."""


class NotFoundError(ServingError):
    """The model or version is not loaded."""

    code = StatusCode.NOT_FOUND


class OverloadedError(ServingError):
    """The server lacks time or memory at present, so a retry can succeed."""

    code = StatusCode.UNAVAILABLE

    def __init__(self, reason: str) -> None:
        super().__init__(f"The server is overloaded: {reason}. Retry later.")
        self.reason = reason


class DeadlineExceededError(ServingError):
    """The request's deadline or an I/O timeout expired."""

    code = StatusCode.DEADLINE_EXCEEDED

    def __init__(self, message: str = "Deadline exceeded.") -> None:
        super().__init__(message)


class RequestCancelledError(ServingError):
    """The caller has disconnected. Raising this stops the request's remaining work."""

    code = StatusCode.CANCELLED

    def __init__(self) -> None:
        super().__init__("The request was cancelled.")


def sanitize_error(error: Exception) -> ServingError:
    """Returns what to report to the caller for `error`, and logs it if it is unexpected."""
    if isinstance(error, ServingError):
        return error
    if isinstance(error, InputError):
        return InvalidArgumentError(str(error))
    if isinstance(error, MemoryError):
        return OverloadedError("it is out of memory")
    # The exception's message is not logged, because it may quote the request.
    frame = traceback.extract_tb(error.__traceback__)[-1]
    _logger.error(
        "A request failed with %s at %s:%s", type(error).__name__, frame.filename, frame.lineno
    )
    return ServingError("Internal error; see the server's log.", StatusCode.INTERNAL)
