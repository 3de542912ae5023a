"""The HTTP server, which reads bodies and writes replies within the limits for every API."""

import asyncio
import contextlib
import functools
import logging
import math
import re
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator

from aiohttp import web

from keras_bert.serving import errors, metrics
from keras_bert.serving.memory_budget import Reservation
from keras_bert.serving.request_context import RequestContext
from keras_bert.serving.transports import (
    cohere_api,
    json_reader,
    json_writer,
    openai_api,
    tei_api,
    tf_serving_api,
)
from keras_bert.serving.transports.middleware import RequestInfo, RequestMiddleware
from keras_bert.serving.transports.routing import ApiRequest, Route
from keras_bert.utils.errors import InputError

# Each module has `ROUTES` and `format_error`. TF Serving's is last, as it has a catch-all route.
_APIS = [openai_api, tei_api, cohere_api, tf_serving_api]
_CORS_HEADERS = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Allow-Methods": "GET, POST",
    "Access-Control-Allow-Headers": "Content-Type, Authorization",
}
_BLOCK_BYTES = 256 << 10  # A larger reply is streamed in blocks of about this size.
_HANDLER_SHUTDOWN_SECONDS = 0.1

ErrorFormatter = Callable[[errors.ServingError], tuple[int, object]]


class HttpServer:
    """The HTTP transport. It must be created and used on the event loop.

    Args:
        middleware: The server's models, configuration and shared request handling.
        ssl_context: The TLS context, or None for plain text.
    """

    def __init__(self, middleware: RequestMiddleware, ssl_context: ssl.SSLContext | None) -> None:
        self._middleware, self._config = middleware, middleware.config
        self._ssl_context = ssl_context
        application = web.Application(middlewares=[self._dispatch_request])
        application.router.add_get("/health", self._get_health)
        if self._config.metrics_path:
            application.router.add_get(self._config.metrics_path, self._get_metrics)
        for api in _APIS:
            for route in api.ROUTES:
                handler = functools.partial(self._handle_api_request, route, api.format_error)
                application.router.add_route(route.method, route.path, handler)
        if self._config.rest_api_enable_cors_support:
            application.on_response_prepare.append(_add_cors_headers)
        logger = logging.getLogger(f"{__name__}.aiohttp")
        logger.disabled = True  # Like aiohttp's access log, its errors can quote a request.
        self._runner = web.AppRunner(
            application,
            handler_cancellation=True,  # A disconnect cancels the request's work.
            shutdown_timeout=_HANDLER_SHUTDOWN_SECONDS,
            # It runs whenever a connection has no request with complete headers.
            keepalive_timeout=self._config.io_timeout_seconds,
            access_log=None,
            logger=logger,
        )

    async def start(self, host: str) -> str:
        """Listens on `host`, and returns the base URL."""
        await self._runner.setup()
        port = max(self._config.rest_api_port, 0)
        site = web.TCPSite(self._runner, host.strip("[]"), port, ssl_context=self._ssl_context)
        try:
            await site.start()
        except OSError as error:
            raise InputError(
                f"Cannot listen on {host}:{port}: {error.strerror}. Choose another `rest_api_port`."
            ) from None
        return f"http{'s' if self._ssl_context else ''}://{host}:{self._runner.addresses[0][1]}"

    async def stop(self, grace_seconds: float) -> None:
        """Closes the port and cancels the remaining requests, within `grace_seconds`."""
        if self._runner.server:
            await asyncio.wait([asyncio.create_task(self._runner.cleanup())], timeout=grace_seconds)

    @web.middleware
    async def _dispatch_request(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        if isinstance(request.match_info.http_exception, web.HTTPNotFound):
            return web.Response(status=404, text="Not Found")
        try:
            if request.method != "OPTIONS":
                return await handler(request)
            if not re.match("https?://", request.headers.get("Origin", "")):
                raise errors.InvalidArgumentError("Origin header is missing in CORS preflight")
            return _create_response(200, {})
        except errors.ServingError as error:
            return _create_response(*tf_serving_api.format_error(error))

    async def _get_health(self, _: web.Request) -> web.Response:
        if self._middleware.is_ready:
            return _create_response(200, {"status": "SERVING"})
        return _create_response(503, {"status": "NOT_SERVING"})

    async def _get_metrics(self, request: web.Request) -> web.Response:
        self._middleware.check_api_key(request.headers.get("Authorization", ""))
        return web.Response(text=await asyncio.to_thread(metrics.format_metrics))

    async def _handle_api_request(
        self, route: Route, format_error: ErrorFormatter, request: web.Request
    ) -> web.StreamResponse:
        timeout = self._config.rest_api_timeout_in_ms / 1000 or None
        reservation = Reservation(self._middleware.memory_budget)
        context = RequestContext(reservation, time.monotonic() + (timeout or math.inf))
        authorization = request.headers.get("Authorization", "")
        info = RequestInfo("REST", route.api, authorization, lambda: request.remote)
        try:
            with contextlib.closing(reservation), self._middleware.track_request(info, context):
                for name in request.query:
                    if name not in route.query_parameters:
                        raise errors.InvalidArgumentError(f"Unknown query parameter `{name}`.")
                try:
                    async with asyncio.timeout(timeout):
                        reply = await route.handler(await self._read_request(request, context))
                except TimeoutError:
                    raise errors.DeadlineExceededError from None
                return await self._send_reply(request, reply, context)
        except errors.ServingError as error:
            return _create_response(*format_error(error))

    async def _read_request(self, request: web.Request, context: RequestContext) -> ApiRequest:
        document = {}
        if request.method == "POST":
            body = await self._read_body(request, context)
            document = await context.offload(
                json_reader.parse_document, body, self._config, context.reservation
            )
        return ApiRequest(request, document, self._middleware.registry, context)

    async def _read_body(self, request: web.Request, context: RequestContext) -> bytearray:
        """Returns the decompressed body of `request`, reserving it in `context` as it arrives."""
        limit, body = self._config.max_request_bytes, bytearray()
        while not request.content.at_eof():
            try:
                async with asyncio.timeout(self._config.io_timeout_seconds):
                    chunk = await request.content.readany()
            except TimeoutError:
                message = "The body stalled for longer than --io_timeout_seconds."
                raise errors.DeadlineExceededError(message) from None
            except web.RequestPayloadError:
                message = "JSON Parse error: the body cannot be read or decompressed."
                raise errors.JsonSyntaxError(message) from None
            if max(len(body) + len(chunk), request.content_length or 0) > limit:
                message = f"The body exceeds {limit} bytes (--max_request_bytes)."
                raise errors.LimitExceededError(message)
            context.reservation.add(len(chunk))
            body += chunk
            if not request.content.at_eof():
                await asyncio.sleep(0)  # Buffered or compressed data never suspends `readany`.
        return body

    async def _send_reply(
        self, request: web.Request, reply: object, context: RequestContext
    ) -> web.StreamResponse:
        """Returns a small `reply` whole, and streams a large one as the client reads it."""
        chunks = json_writer.generate_chunks(reply)
        block = await context.offload(_read_block, chunks)
        if len(block) < _BLOCK_BYTES:
            return web.Response(body=block, content_type="application/json")
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        try:
            await response.prepare(request)
            while block:
                async with asyncio.timeout(self._config.io_timeout_seconds):
                    await response.write(block)
                block = await context.offload(_read_block, chunks)
        except BaseException as error:
            # The status is already sent, so only a reset tells the client that the body is partial.
            if request.transport:
                request.transport.abort()
            if isinstance(error, TimeoutError | ConnectionError):
                raise errors.RequestCancelledError from None
            raise
        return response


def _read_block(chunks: Iterator[bytes]) -> bytes:
    """Joins `chunks` up to at least `_BLOCK_BYTES`. A shorter result is the last."""
    block = bytearray()
    for chunk in chunks:
        block += chunk
        if len(block) >= _BLOCK_BYTES:
            break
    return bytes(block)


def _create_response(status: int, document: object) -> web.Response:
    body = json_writer.serialize_value(document)
    return web.Response(body=body, status=status, content_type="application/json")


async def _add_cors_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_CORS_HEADERS)
