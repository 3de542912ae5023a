"""The interface between the HTTP server and the APIs that it implements."""

import dataclasses
from collections.abc import Awaitable, Callable
from typing import NamedTuple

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


class RequestBody(msgspec.Struct, forbid_unknown_fields=True):
    """The base class of every JSON body, which rejects a field that its subclass lacks."""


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
    document: dict[str, object]
    registry: ModelRegistry
    context: RequestContext

    async def convert_body[Body: RequestBody](self, body_type: type[Body]) -> Body:
        """Returns `document` as a validated `body_type`. A null field counts as omitted."""

        def convert_document() -> Body:
            fields = {name: value for name, value in self.document.items() if value is not None}
            return msgspec.convert(fields, body_type)

        try:
            return await self.context.offload(convert_document)
        except msgspec.ValidationError as error:
            raise InvalidArgumentError(f"Invalid request: {error}.") from None


class Route(NamedTuple):
    """One endpoint.

    Attributes:
        method: The HTTP method, or `*` for any.
        path: The path, as a pattern of aiohttp's router.
        api: The endpoint's name in metrics and logs.
        handler: Returns the reply, as `json_writer.generate_chunks` takes it.
        query_parameters: The query parameters that `handler` reads. Any other is rejected.
    """

    method: str
    path: str
    api: str
    handler: Callable[[ApiRequest], Awaitable[object]]
    query_parameters: tuple[str, ...] = ()


def get_http_status(error: ServingError) -> int:
    """Returns the HTTP status that corresponds to the gRPC code of `error`."""
    return _HTTP_STATUSES.get(error.code, 500)
