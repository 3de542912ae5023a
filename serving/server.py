"""The server's life cycle: load the models, listen, poll for changes, and drain."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from typing import Self

from tensorflow.io import gfile

from keras_bert.serving import config_files, event_loop
from keras_bert.serving.config import ServerConfig
from keras_bert.serving.errors import ServingError
from keras_bert.serving.model_registry import ModelRegistry
from keras_bert.serving.transports.grpc_server import GrpcServer
from keras_bert.serving.transports.http_server import HttpServer
from keras_bert.serving.transports.middleware import RequestMiddleware
from keras_bert.utils.errors import InputError

_STARTUP_POLL_SECONDS = 0.5
_DRAIN_POLL_SECONDS = 0.01
# The end of `drain_timeout_seconds` is reserved for closing connections and unloading models.
_MAX_SHUTDOWN_SECONDS = 2.0
_logger = logging.getLogger(__name__)


class Server:
    """Serves models over gRPC and HTTP. As a context manager, it starts and stops.

    Args:
        config: The models, ports and limits.

    Attributes:
        address: The gRPC endpoint as `host:port`, once started.
        rest_url: The base URL of the HTTP API, or None if it is disabled.

    Example:
        ```python
        with Server(ServerConfig(model_base_path="exports/spam", port=0)) as server:
            records = Client(server.address).infer(["Win a prize!"])
        ```
    """

    def __init__(self, config: ServerConfig) -> None:
        self._config = config = config_files.apply_config_files(config)
        self._ssl_config = config_files.read_ssl_config(config)
        self._ssl_context = None
        if self._ssl_config is not None:
            self._ssl_context = config_files.create_ssl_context(self._ssl_config)
        self._registry = ModelRegistry(config)
        self._middleware = RequestMiddleware(self._registry, config_files.read_api_key(config))
        self._stop_event = threading.Event()
        self._grpc_server: GrpcServer | None = None
        self._http_server: HttpServer | None = None
        self.address = ""
        self.rest_url: str | None = None

    def start(self, cancel_event: threading.Event | None = None) -> bool:
        """Loads the models, and opens the ports once every model has a version.

        Args:
            cancel_event: Setting it ends the wait for a model's first version.

        Returns:
            Whether the server started, which is False only if it was cancelled.
        """
        config, cancel_event = self._config, cancel_event or self._stop_event
        try:
            model_config = config_files.read_model_config(config)
            self._registry.apply_model_config(model_config, allow_empty=True)
        except ServingError as error:
            raise InputError(error.message) from None
        for name, model in self._registry.models.items():
            base_path = model.model_config.base_path
            if not gfile.isdir(base_path):
                raise InputError(f"The directory {base_path} of model {name} does not exist.")
            if not model.servables:
                _logger.info("Waiting for a version of %s in %s.", name, base_path)
        while not self._registry.is_ready:
            if cancel_event.wait(_STARTUP_POLL_SECONDS):
                return False
            self._registry.update_versions()
        self._registry.check_config_applies()

        event_loop.run_coroutine(self._start_transports())
        self._start_polling(config.file_system_poll_wait_seconds, self._registry.update_versions)
        if config.model_config_file:
            self._start_polling(config.model_config_file_poll_wait_seconds, self._reload_config)
        return True

    def stop(self) -> None:
        """Rejects new requests, finishes the accepted ones, and unloads the models.

        It returns within `drain_timeout_seconds`. Requests that need longer are cancelled.
        """
        if self._stop_event.is_set():
            return
        self._stop_event.set()
        timeout = self._config.drain_timeout_seconds
        deadline = time.monotonic() + timeout
        shutdown_seconds = min(_MAX_SHUTDOWN_SECONDS, timeout / 2)
        event_loop.run_coroutine(self._drain(deadline - shutdown_seconds, shutdown_seconds / 2))
        # A version that is loading, or an op that is running, cannot be interrupted.
        thread = threading.Thread(target=self._registry.close, daemon=True)
        thread.start()
        thread.join(max(deadline - time.monotonic(), 0))

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.stop()

    async def _start_transports(self) -> None:
        config = self._config
        host = f"[{config.host.strip('[]')}]" if ":" in config.host else config.host
        self._grpc_server = GrpcServer(self._middleware, self._ssl_config)
        self.address = f"{host}:{await self._grpc_server.start(host)}"
        if config.rest_api_port:
            ssl_context = self._ssl_context if config.rest_api_tls else None
            self._http_server = HttpServer(self._middleware, ssl_context)
            self.rest_url = await self._http_server.start(host)
        _logger.info("Listening: gRPC on %s, HTTP on %s.", self.address, self.rest_url or "no port")

    async def _drain(self, deadline: float, grace_seconds: float) -> None:
        middleware = self._middleware
        middleware.is_draining = True
        if not self._grpc_server:
            return
        _logger.info("Draining %d request(s).", middleware.request_count)
        await self._grpc_server.update_health()
        while middleware.request_count and time.monotonic() < deadline:
            await asyncio.sleep(_DRAIN_POLL_SECONDS)
        if middleware.request_count:
            _logger.warning(
                "Cancelling %d request(s) to exit within `drain_timeout_seconds`.",
                middleware.request_count,
            )
        transports = (self._grpc_server, self._http_server)
        await asyncio.gather(*(server.stop(grace_seconds) for server in transports if server))

    def _reload_config(self) -> None:
        self._registry.apply_model_config(config_files.read_model_config(self._config))
        self._registry.update_versions()

    def _start_polling(self, interval_seconds: float, function: Callable[[], None]) -> None:
        def poll() -> None:
            while not self._stop_event.wait(interval_seconds):
                try:
                    function()
                except Exception as error:  # The loaded versions keep serving.
                    _logger.error("%s", error)
                assert self._grpc_server
                event_loop.run_coroutine(self._grpc_server.update_health())

        if interval_seconds > 0:
            threading.Thread(target=poll, daemon=True).start()
