"""keras-bert serve --model=MODEL [--port=8500] [--rest_api_port=8501]

Serves TensorFlow Serving's gRPC and REST APIs, with its flags and config files, and the embedding
and rerank APIs of OpenAI, text-embeddings-inference and Cohere. Specify --model, --model_base_path
or --model_config_file. On SIGTERM, the server finishes the accepted requests and exits.
"""

import dataclasses
import gc
import logging
import os
import signal
import sys
import threading

from absl import flags

from keras_bert.commands import console, flag_definitions
from keras_bert.serving.config import ServerConfig
from keras_bert.utils.config_fields import Config, define_field
from keras_bert.utils.errors import InputError
from keras_bert.workflows.model_config import InferenceConfig

# The longest that a busy thread keeps the event loop waiting for the GIL. The default is 5 ms.
_SWITCH_INTERVAL_SECONDS = 0.001
_EXIT_SECONDS = 0.3  # The time that the operating system takes to free the process.


@dataclasses.dataclass(frozen=True)
class _LoggingConfig(Config):
    log_level: str = define_field(
        "info",
        "The minimum level of logged messages.",
        choices=("debug", "info", "warning", "error"),
        group="Monitoring",
    )


class _LogFormatter(logging.Formatter):
    """Adds a timestamp and the level, and names parameters as flags."""

    def __init__(self, options: flags.FlagValues) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z")
        self._options = options

    def format(self, record: logging.LogRecord) -> str:
        return console.replace_parameters_with_flags(super().format(record), self._options)


def define_flags(flag_values: flags.FlagValues) -> None:
    for config_class in (InferenceConfig, ServerConfig, _LoggingConfig):
        flag_definitions.define_flags(flag_values, config_class)


def run(options: flags.FlagValues, _: list[str]) -> None:
    from keras_bert.serving.server import Server

    _configure_logging(options)
    config = _read_server_config(options)
    server = Server(config)
    stop_event = _configure_process(config.drain_timeout_seconds)
    try:
        if server.start(cancel_event=stop_event):
            console.emit({"grpc": server.address, "rest": server.rest_url})
            stop_event.wait()
    finally:
        server.stop()
    sys.stderr.flush()
    os._exit(0)  # Finalizing TensorFlow takes seconds, and would wait for abandoned threads.


def _configure_logging(options: flags.FlagValues) -> None:
    level = flag_definitions.read_config(options, _LoggingConfig).log_level
    logging.getLogger("keras_bert").setLevel(level.upper())
    logging.getLogger("keras_bert.serving.access").setLevel(logging.INFO)
    for handler in logging.getLogger().handlers:
        handler.setFormatter(_LogFormatter(options))


def _read_server_config(options: flags.FlagValues) -> ServerConfig:
    from keras_bert.workflows import model_loading

    config = flag_definitions.read_config(options, ServerConfig)
    model_config = flag_definitions.read_config(options, InferenceConfig)
    # A flag of both classes, such as `runtime`, applies when any export is loaded.
    model_flag_names = [n for n in model_config.get_specified_fields() if not hasattr(config, n)]
    if not model_flag_names:
        return config
    if config.model_base_path or config.model_config_file:
        raise InputError(
            f"`{model_flag_names[0]}` cannot be combined with `model_base_path` or "
            "`model_config_file`."
        )
    directory = model_loading.ensure_export(model_config)
    model_id = config.model_id or options.model
    return dataclasses.replace(config, model_base_path=directory, model_id=model_id)


def _configure_process(timeout_seconds: float) -> threading.Event:
    """Tunes the interpreter for low latency, and returns an event that SIGTERM and SIGINT set.

    The process ends within `timeout_seconds` of either signal.
    """
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    # A full garbage collection stops every thread. This excludes the imported modules from it.
    gc.freeze()
    stop_event = threading.Event()

    def handle_signal(*_: object) -> None:
        # A model that is loading or an op that is running would otherwise delay the exit.
        watchdog = threading.Timer(timeout_seconds - _EXIT_SECONDS, os._exit, [0])
        watchdog.daemon = True
        watchdog.start()
        stop_event.set()

    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, handle_signal)
    return stop_event
