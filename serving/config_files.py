"""Reads TF Serving's model, batching, monitoring and SSL config files, and the API key."""

import dataclasses
import os
import ssl
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import text_format
from google.protobuf.message import Message
from tensorflow_serving.config import model_server_config_pb2

from keras_bert.serving import messages, proto_fields
from keras_bert.serving.config import API_KEY_VARIABLE, ServerConfig
from keras_bert.utils import paths
from keras_bert.utils.errors import InputError

_DEFAULT_METRICS_PATH = "/monitoring/prometheus/metrics"
# From `BatchingParameters` to `ServerConfig`.
_BATCHING_FIELDS = {
    "max_batch_size": "max_batch_size",
    "max_execution_batch_size": "max_batch_size",
    "batch_timeout_micros": "batch_timeout_micros",
    "max_enqueued_batches": "max_enqueued_batches",
    "num_batch_threads": "num_batch_threads",
}


def read_model_config(config: ServerConfig) -> model_server_config_pb2.ModelServerConfig:
    """Returns the models in `config.model_config_file`, or the one in `config.model_base_path`."""
    model_config = model_server_config_pb2.ModelServerConfig()
    if config.model_config_file:
        return _parse_message(config.model_config_file, model_config)
    if not (path := config.model_base_path):
        raise InputError("One of `model`, `model_base_path` and `model_config_file` is required.")
    model_config.model_config_list.config.add(
        name=config.model_name,
        base_path=path if paths.is_remote(path) else os.path.abspath(path),
        model_platform="tensorflow",
    )
    return model_config


def apply_config_files(config: ServerConfig) -> ServerConfig:
    """Returns `config` with the values of its batching and monitoring files applied."""
    overrides: dict[str, Any] = {}
    if path := config.batching_parameters_file:
        parameters = _parse_message(path, messages.BatchingParameters.pb()())
        splitting = parameters.enable_large_batch_splitting
        if parameters.HasField("enable_large_batch_splitting") and not splitting.value:
            raise InputError(f"{path}: enable_large_batch_splitting must be true or omitted.")
        for parameter_name, field_name in _BATCHING_FIELDS.items():
            if parameters.HasField(parameter_name):
                overrides[field_name] = getattr(parameters, parameter_name).value
    if path := config.monitoring_config_file:
        prometheus = _parse_message(path, messages.MonitoringConfig.pb()()).prometheus_config
        if prometheus.enable:
            overrides["metrics_path"] = prometheus.path or _DEFAULT_METRICS_PATH
        elif prometheus.path:
            raise InputError(f"{path}: path has no effect without enable: true.")
    for name, value in overrides.items():
        if config.is_specified(name) and getattr(config, name) != value:
            raise InputError(f"`{name}` contradicts the value {value} in a config file.")
    return dataclasses.replace(config, **overrides)


def read_ssl_config(config: ServerConfig) -> Message | None:
    """Returns the `SSLConfig` in `config.ssl_config_file`, or None if TLS is disabled."""
    if not (path := config.ssl_config_file):
        return None
    try:
        return text_format.Parse(_read_text(path), messages.SSLConfig.pb()())
    except text_format.ParseError as error:
        # The parser's message quotes the line, which may contain the private key.
        raise InputError(f"{path}, line {error.GetLine()}: not a valid SSLConfig.") from None


def create_ssl_context(ssl_config: Message) -> ssl.SSLContext:
    """Validates `ssl_config`, and returns the equivalent context for the HTTP server."""
    if ssl_config.custom_ca and not ssl_config.client_verify:
        raise InputError("In `ssl_config_file`, `custom_ca` requires client_verify: true.")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        with tempfile.TemporaryDirectory() as directory:  # `ssl` loads keys from files only.
            pem_path = Path(directory, "server.pem")
            pem_path.write_text(f"{ssl_config.server_key}\n{ssl_config.server_cert}")
            context.load_cert_chain(pem_path)
        if ssl_config.client_verify:
            context.load_verify_locations(cadata=ssl_config.custom_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except (ssl.SSLError, ValueError):
        raise InputError(
            "`ssl_config_file` must contain PEM text, not paths: a matching server_key and "
            "server_cert, and custom_ca if client_verify is set."
        ) from None
    return context


def read_api_key(config: ServerConfig) -> str | None:
    """Returns the key from `config.api_key_file` or the environment, or None if neither is set."""
    source = config.api_key_file or API_KEY_VARIABLE
    key = _read_text(source) if config.api_key_file else os.environ.get(source)
    if key is None:
        return None
    key = key.strip()
    # An empty key is an error, so that a missing secret never disables authentication.
    if not (key and key.isascii() and key.isprintable()):
        raise InputError(f"{source} must contain an API key: one line of ASCII characters.")
    return key


def _parse_message(path: str, message: Message) -> Message:
    text = _read_text(path)
    try:
        proto_fields.check_supported_fields(text_format.Parse(text, message))
    except text_format.ParseError as error:
        raise InputError(f"{path}:{error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return message


def _read_text(path: str) -> str:
    try:
        with tf.io.gfile.GFile(path, "rb") as file:
            return file.read().decode("utf-8-sig")
    except tf.errors.OpError as error:
        raise InputError(f"Cannot read {path}: {error.message}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text.") from None
