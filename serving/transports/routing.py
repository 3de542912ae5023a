"""The interface between the HTTP server and the APIs that it implements."""

import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import msgspec
from aiohttp import web
from grpc import StatusCode

from keras_bert.serving.errors import InvalidArgumentError, ServingError
from keras_bert.serving.model_registry import ModelRegistry
from keras_bert.serving.request_context import RequestContext

# TF Serving's mapping. Every other code is 500.
_HTTP_STATUSES = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.FAILED_PRECONDITION: 400,
    StatusCode.OUT_OF_RANGE: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.CANCELLED: 499,
    StatusCode.UNIMPLEMENTED: 501,
    StatusCode.UNAVAILABLE: 503,
    StatusCode.DEADLINE_EXCEEDED: 504,
}


@dataclasses.dataclass(frozen=True)
class ApiRequest:
    """The argument of a route's handler.

    Attributes:
        http_request: The path, query and headers.
        document: The parsed body, which is empty unless the method is POST.
        registry: The server's models.
        context: The request's deadline and resources.
    """

    http_request: web.Request
    document: dict[str, Any]
    registry: ModelRegistry
    context: RequestContext

    async def convert_body[Body](self, body_type: type[Body]) -> Body:
        """Validates `document` against a `msgspec.Struct`. Unknown fields are ignored."""
        try:
            return await self.context.offload(msgspec.convert, self.document, body_type)
        except msgspec.ValidationError as error:
            raise InvalidArgumentError(f"Invalid request: {error}.") from None
        except UnicodeEncodeError:
            raise InvalidArgumentError("Invalid request: a name is not valid Unicode.") from None


class Route(NamedTuple):
    """One endpoint.

    Attributes:
        method: The HTTP method, or `*` for any.
        path: The path, as a pattern of aiohttp's router.
        api: The endpoint's name in metrics and logs.
        handler: Returns the reply, as `json_writer.generate_chunks` takes it.
    """

    method: str
    path: str
    api: str
    handler: Callable[[ApiRequest], Awaitable[Any]]


def get_http_status(error: ServingError) -> int:
    """Returns the HTTP status that corresponds to the gRPC code of `error`."""
    return _HTTP_STATUSES.get(error.code, 500)
