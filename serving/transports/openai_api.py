"""OpenAI's embeddings and model list APIs."""

import base64
from typing import Literal

from keras_bert.inference import embedding_options
from keras_bert.serving import retrieval
from keras_bert.serving.errors import InvalidArgumentError, ServingError
from keras_bert.serving.servable import Servable
from keras_bert.serving.transports.json_writer import LazyList
from keras_bert.serving.transports.routing import ApiRequest, RequestBody, Route, get_http_status


class _EmbeddingRequest(RequestBody):
    input: retrieval.EmbeddingInput
    model: str | None = None
    dimensions: int | None = None
    encoding_format: Literal["float", "base64"] | None = None
    user: str | None = None  # It only identifies the caller.
    # Extensions, for the client's `extra_body`. `input_type` is NVIDIA's, Voyage's and Cohere's.
    prompt_name: str | None = None
    input_type: (
        Literal["query", "search_query", "document", "search_document", "passage"] | None
    ) = None


def format_error(error: ServingError) -> tuple[int, object]:
    """Returns the HTTP status and body for `error`."""
    status = get_http_status(error)
    error_type = "invalid_request_error" if status < 500 else "server_error"
    details = {"message": error.message, "type": error_type, "param": None, "code": error.code.name}
    return status, {"error": details}


def describe_model(name: str, servable: Servable) -> dict[str, object]:
    """Returns OpenAI's model object for `servable`, under the id `name`."""
    created = int(servable.load_time)
    return {"id": name, "object": "model", "created": created, "owned_by": "keras-bert"}


async def _list_models(request: ApiRequest) -> object:
    registry, models = request.registry, []
    for name in dict.fromkeys([*registry.models, registry.config.model_id]):
        model = registry.models.get(registry.resolve_name(name))
        if model and (servables := model.servables):
            models.append(describe_model(name, servables[max(servables)]))
    return {"object": "list", "data": models}


def _get_prompt_name(body: _EmbeddingRequest, servable: Servable) -> str | None:
    """Returns `body.prompt_name`, or the prompt of `servable` that `body.input_type` selects."""
    if body.input_type is None or servable.metadata is None:
        return body.prompt_name
    if body.prompt_name is not None or any(not isinstance(x, str) for x in body.input[:1]):
        raise InvalidArgumentError("`input_type` cannot be combined with `prompt_name` or ids.")
    role = "query" if body.input_type.endswith("query") else "document"
    return embedding_options.get_retrieval_prompt_name(servable.metadata.settings, role)


async def _create_embeddings(request: ApiRequest) -> object:
    body, context = await request.convert_body(_EmbeddingRequest), request.context
    servable = retrieval.select_model(request.registry, context, body.model, retrieval.is_embedder)
    prompt_name = _get_prompt_name(body, servable)
    vectors, truncated, inputs = await retrieval.compute_embeddings(
        servable, context, body.input, prompt_name, body.dimensions
    )
    token_count = await retrieval.count_input_tokens(servable, context, inputs, prompt_name)
    use_base64 = body.encoding_format == "base64"

    def build_embedding(index: int) -> dict[str, object]:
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
