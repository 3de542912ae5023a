"""The gRPC services: TF Serving's PredictionService and ModelService, health and reflection."""

import asyncio
import functools
import math
import time
from collections.abc import Awaitable, Callable

import grpc
from google.protobuf import message_factory
from google.protobuf.message import Message
from grpc import StatusCode
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from tensorflow_serving.apis import model_management_pb2, model_service_pb2, prediction_service_pb2
from tensorflow_serving.apis.model_pb2 import ModelSpec

from keras_bert.serving import errors, example_methods, methods, proto_fields
from keras_bert.serving.memory_budget import Reservation
from keras_bert.serving.request_context import RequestContext
from keras_bert.serving.transports.grpc_reader import MessageReader
from keras_bert.serving.transports.middleware import RequestInfo, RequestMiddleware
from keras_bert.utils.errors import InputError

_SERVICES = [
    service
    for module in (prediction_service_pb2, model_service_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
]
# TF Serving reports health under the service names without their package.
_HEALTH_NAMES = ["", *(name for service in _SERVICES for name in (service.full_name, service.name))]
_INFERENCE_METHODS = {
    "Predict": methods.run_predict,
    "Classify": example_methods.run_classify,
    "Regress": example_methods.run_regress,
    "MultiInference": example_methods.run_multi_inference,
}
_KEEPALIVE_INTERVAL_MS = 300_000

Method = Callable[[Message, RequestContext], Awaitable[Message | bytes]]


class GrpcServer:
    """The gRPC transport. It must be created and used on the event loop.

    Args:
        middleware: The server's models, configuration and shared request handling.
        ssl_config: An `SSLConfig` message, or None for plain text.
    """

    def __init__(self, middleware: RequestMiddleware, ssl_config: Message | None) -> None:
        self._middleware, self._ssl_config = middleware, ssl_config
        self._registry, self._config = middleware.registry, middleware.config
        self._reader = MessageReader(self._config)
        self._server = grpc.aio.server(options=list(self._get_channel_options().items()))
        self._add_services()
        self._health = health.aio.HealthServicer()
        names = [*(service.full_name for service in _SERVICES), reflection.SERVICE_NAME]
        if self._config.enable_grpc_healthcheck_service:
            health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
            names.append(health.SERVICE_NAME)
        reflection.enable_server_reflection(names, self._server)

    async def start(self, host: str) -> int:
        """Listens on `host`, and returns the port."""
        port = self._add_port(f"{host}:{self._config.port}", "port")
        if self._config.grpc_socket_path:
            self._add_port(f"unix:{self._config.grpc_socket_path}", "grpc_socket_path")
        await self.update_health()
        await self._server.start()
        return port

    async def update_health(self) -> None:
        """Sets the health service's status from the models and the draining state."""
        statuses = health_pb2.HealthCheckResponse
        status = statuses.SERVING if self._middleware.is_ready else statuses.NOT_SERVING
        for name in _HEALTH_NAMES:
            await self._health.set(name, status)

    async def stop(self, grace_seconds: float) -> None:
        """Closes the ports, and cancels the calls that remain after `grace_seconds`."""
        await self._server.stop(grace_seconds)

    def _get_channel_options(self) -> dict[str, int | str]:
        options: dict[str, int | str] = {
            "grpc.max_receive_message_length": self._config.max_request_bytes,
            "grpc.max_send_message_length": -1,
            "grpc.so_reuseport": 0,  # Otherwise a second server silently shares the port.
            "grpc.server_handshake_timeout_ms": math.ceil(self._config.io_timeout_seconds * 1000),
            # Pings detect a peer that has stopped reading, and so free its replies.
            "grpc.keepalive_time_ms": _KEEPALIVE_INTERVAL_MS,
        }
        for argument in filter(None, self._config.grpc_channel_arguments.split(",")):
            key, _, value = argument.partition("=")
            options[key] = int(value) if value.lstrip("-").isdecimal() else value
        return options

    def _add_port(self, address: str, parameter_name: str) -> int:
        try:
            if (ssl_config := self._ssl_config) is None:
                return self._server.add_insecure_port(address)
            credentials = grpc.ssl_server_credentials(
                [(ssl_config.server_key.encode(), ssl_config.server_cert.encode())],
                ssl_config.custom_ca.encode() or None,
                ssl_config.client_verify,
            )
            return self._server.add_secure_port(address, credentials)
        except RuntimeError:
            raise InputError(
                f"Cannot listen on {address}: it is in use, or is not a local address. "
                f"Choose another `{parameter_name}`."
            ) from None

    def _add_services(self) -> None:
        """Registers the unary methods as client-streaming ones, which is the same on the wire.

        A handler then starts before the message is read, so it can check the API key first, and
        bound the time and memory of reading.
        """
        implementations: dict[str, Method] = {
            "GetModelMetadata": self._get_model_metadata,
            "GetModelStatus": self._get_model_status,
            "HandleReloadConfigRequest": self._reload_config,
        }
        for name, function in _INFERENCE_METHODS.items():
            implementations[name] = functools.partial(self._run_inference, function)
        for service in _SERVICES:
            handlers = {}
            for method in service.methods:
                if method.name in implementations:
                    request_class = message_factory.GetMessageClass(method.input_type)
                    handler = functools.partial(
                        self._handle_call, method.name, implementations[method.name], request_class
                    )
                    handlers[method.name] = grpc.stream_unary_rpc_method_handler(handler)
            self._server.add_generic_rpc_handlers(
                [grpc.method_handlers_generic_handler(service.full_name, handlers)]
            )

    async def _handle_call(
        self,
        api: str,
        method: Method,
        request_class: type[Message],
        _: object,
        call: grpc.aio.ServicerContext,
    ) -> bytes | None:
        timeout = call.time_remaining()
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        reservation = Reservation(self._middleware.memory_budget)
        call.add_done_callback(lambda _: reservation.close())  # After the reply has been sent.
        context = RequestContext(reservation, deadline)
        authorization = dict(call.invocation_metadata()).get("authorization", "")
        info = RequestInfo("GRPC", api, authorization, call.peer, api in _INFERENCE_METHODS)
        try:
            with self._middleware.track_request(info, context):
                request = await self._reader.read_message(call, request_class, reservation)
                await context.offload(proto_fields.check_supported_fields, request)
                reply = await method(request, context)
                if isinstance(reply, bytes):
                    return reply
                return await context.offload(reply.SerializeToString)
        except errors.ServingError as error:
            code, details = error.code, error.message
        await call.abort(code, details)
        return None

    async def _run_inference(
        self,
        function: Callable[..., Awaitable[Message | bytes]],
        request: Message,
        context: RequestContext,
    ) -> Message | bytes:
        # In MultiInference, the first task selects the model.
        model_spec = _get_model_spec(next(iter(getattr(request, "tasks", [request])), None))
        return await function(
            self._registry.acquire_servable(model_spec, context), request, context
        )

    async def _get_model_metadata(self, request: Message, context: RequestContext) -> Message:
        servable = self._registry.acquire_servable(_get_model_spec(request), context)
        return methods.get_model_metadata(servable, request.metadata_field)

    async def _get_model_status(self, request: Message, context: RequestContext) -> Message:
        return self._registry.get_model_status(_get_model_spec(request), context)

    async def _reload_config(self, request: Message, _: RequestContext) -> Message:
        if not self._config.allow_reload_config:
            raise errors.ServingError(
                "Reloading the config is disabled; start the server with --allow_reload_config.",
                StatusCode.PERMISSION_DENIED,
            )
        await asyncio.to_thread(self._registry.apply_model_config, request.config)
        await asyncio.to_thread(self._registry.update_versions)
        await self.update_health()
        return model_management_pb2.ReloadConfigResponse(status={})


def _get_model_spec(request: Message | None) -> ModelSpec:
    if request is None or not request.HasField("model_spec"):
        raise errors.InvalidArgumentError("Missing ModelSpec")
    return request.model_spec
