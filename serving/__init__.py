"""A server for TensorFlow Serving's protocol, and a client for it and for TF Serving.

A request passes through three layers. Each imports only those below it:

    transports  Decode and encode gRPC and HTTP; `middleware` authenticates, logs and drains.
    models      `model_registry` selects a version; `methods` and `servable` validate inputs.
    scheduling  `batcher` merges short requests; `round_robin` interleaves long ones.
"""

from typing import TYPE_CHECKING

from keras_bert.serving.client import Client
from keras_bert.serving.config import ServerConfig

if TYPE_CHECKING:
    from keras_bert.serving.server import Server

__all__ = ["Client", "Server", "ServerConfig"]


def __getattr__(name: str) -> "type[Server]":
    # `Server` is imported lazily, because it imports TensorFlow and `Client` must not.
    if name == "Server":
        from keras_bert.serving.server import Server

        return Server
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
