"""OpenAI's embeddings and model list APIs."""

import base64
from typing import Any, Literal

import msgspec

from keras_bert.serving import retrieval
from keras_bert.serving.errors import ServingError
from keras_bert.serving.servable import Servable
from keras_bert.serving.transports.json_writer import LazyList
from keras_bert.serving.transports.routing import ApiRequest, Route, get_http_status


class _EmbeddingRequest(msgspec.Struct):
    input: retrieval.EmbeddingInput
    model: str | None = None
    dimensions: int | None = None
    encoding_format: Literal["float", "base64"] | None = None
    prompt_name: str | None = None  # An extension, for the client's `extra_body`.


def format_error(error: ServingError) -> tuple[int, Any]:
    """Returns the HTTP status and body for `error`."""
    status = get_http_status(error)
    error_type = "invalid_request_error" if status < 500 else "server_error"
    details = {"message": error.message, "type": error_type, "param": None, "code": error.code.name}
    return status, {"error": details}


def describe_model(name: str, servable: Servable) -> dict[str, Any]:
    """Returns OpenAI's model object for `servable`, under the id `name`."""
    created = int(servable.load_time)
    return {"id": name, "object": "model", "created": created, "owned_by": "keras-bert"}


async def _list_models(request: ApiRequest) -> Any:
    registry, models = request.registry, []
    for name in dict.fromkeys([*registry.models, registry.config.model_id]):
        model = registry.models.get(registry.resolve_name(name))
        if model and (servables := model.servables):
            models.append(describe_model(name, servables[max(servables)]))
    return {"object": "list", "data": models}


async def _create_embeddings(request: ApiRequest) -> Any:
    body, context = await request.convert_body(_EmbeddingRequest), request.context
    servable = retrieval.select_model(request.registry, context, body.model, retrieval.is_embedder)
    vectors, truncated, inputs = await retrieval.compute_embeddings(
        servable, context, body.input, body.prompt_name, body.dimensions
    )
    token_count = await retrieval.count_input_tokens(servable, context, inputs, body.prompt_name)
    use_base64 = body.encoding_format == "base64"

    def build_embedding(index: int) -> dict[str, Any]:
        return {
            "object": "embedding",
            "index": index,
            "embedding": base64.b64encode(vectors[index]) if use_base64 else vectors[index],
            "truncated": bool(truncated[index]),
        }

    return {
        "object": "list",
        "data": LazyList(len(vectors), vectors.shape[1], build_embedding),
        "model": servable.name,
        "usage": {"prompt_tokens": token_count, "total_tokens": token_count},
    }


ROUTES = [
    Route("GET", "/v1/models", "models", _list_models),
    Route("POST", "/v1/embeddings", "embeddings", _create_embeddings),
]
