"""The API of text-embeddings-inference (TEI), which huggingface_hub's `InferenceClient` calls."""

from typing import Literal

import numpy as np
from grpc import StatusCode

import keras_bert
from keras_bert.serving import errors, retrieval
from keras_bert.serving.servable import Servable
from keras_bert.serving.transports.json_writer import LazyList
from keras_bert.serving.transports.routing import ApiRequest, RequestBody, Route, get_http_status

# TEI's status and `error_type`. The first matching class applies.
_ERROR_TYPES = {
    errors.EmptyInputError: (400, "Empty"),
    errors.JsonSyntaxError: (400, "Validation"),
    errors.LimitExceededError: (413, "Validation"),
    errors.ModelTypeError: (424, "Backend"),
    errors.InvalidArgumentError: (422, "Validation"),
    errors.OverloadedError: (429, "Overloaded"),
}


class _Options(RequestBody, kw_only=True):
    truncate: bool | None = None
    truncation_direction: Literal["left", "right", "Left", "Right"] | None = None
    model: str | None = None  # An extension, for a server with several models.


class _EmbeddingOptions(_Options, kw_only=True):
    prompt_name: str | None = None


class _EmbedRequest(_EmbeddingOptions):
    inputs: retrieval.EmbeddingInput
    normalize: bool = True
    dimensions: int | None = None
    encoding_format: Literal["float"] = "float"  # `InferenceClient` can send it.


class _RerankRequest(_Options):
    query: str
    texts: list[str]
    raw_scores: bool = False
    return_text: bool = False


class _SimilarityInputs(RequestBody):
    source_sentence: str
    sentences: list[str]


class _SimilarityRequest(RequestBody):
    inputs: _SimilarityInputs
    parameters: _EmbeddingOptions | None = None
    model: str | None = None


def format_error(error: errors.ServingError) -> tuple[int, object]:
    """Returns the HTTP status and body for `error`."""
    default = (
        get_http_status(error),
        "Unhealthy" if error.code == StatusCode.UNAVAILABLE else "Backend",
    )
    matches = (value for key, value in _ERROR_TYPES.items() if isinstance(error, key))
    status, error_type = next(matches, default)
    return status, {"error": error.message, "error_type": error_type}


async def _embed_inputs(request: ApiRequest) -> np.ndarray:
    body = await request.convert_body(_EmbedRequest)
    return await _compute_vectors(request, body, body.inputs, body.dimensions, body.normalize)


async def _compute_similarities(request: ApiRequest) -> np.ndarray:
    body = await request.convert_body(_SimilarityRequest)
    if not body.inputs.sentences:
        raise errors.EmptyInputError("`inputs.sentences` must not be empty.")
    texts: retrieval.EmbeddingInput = [body.inputs.source_sentence, *body.inputs.sentences]
    options = body.parameters or _EmbeddingOptions()
    options.model = body.model or options.model
    vectors = await _compute_vectors(request, options, texts, None, True)
    return await request.context.offload(np.matmul, vectors[1:], vectors[0])


async def _compute_vectors(
    request: ApiRequest,
    options: _EmbeddingOptions,
    inputs: retrieval.EmbeddingInput,
    dimensions: int | None,
    normalize: bool,
) -> np.ndarray:
    context = request.context
    servable = retrieval.select_model(
        request.registry, context, options.model, retrieval.is_embedder
    )
    vectors, truncated, _ = await retrieval.compute_embeddings(
        servable, context, inputs, options.prompt_name, dimensions, normalize
    )
    _check_truncation(servable, truncated, options)
    return vectors


async def _rerank_texts(request: ApiRequest) -> LazyList:
    body, context = await request.convert_body(_RerankRequest), request.context
    servable = retrieval.select_model(request.registry, context, body.model, retrieval.is_reranker)
    ranking = await retrieval.rank_texts(servable, context, body.query, body.texts)
    _check_truncation(servable, ranking.truncated, body)
    scores = ranking.logits if body.raw_scores else ranking.probabilities

    def build_result(rank: int) -> dict[str, object]:
        index = int(ranking.order[rank])
        text = {"text": body.texts[index]} if body.return_text else {}
        return {"index": index, **text, "score": scores[index]}

    item_size = context.reservation.byte_count // len(scores) if body.return_text else 2
    return LazyList(len(scores), item_size, build_result)


async def _dispatch_by_body(request: ApiRequest) -> object:
    """Routes `request` by its fields, as `InferenceClient` sends every task to the root path."""
    if "query" in request.document:
        return await _rerank_texts(request)
    if isinstance(request.document.get("inputs"), dict):
        return await _compute_similarities(request)
    return await _embed_inputs(request)


async def _get_info(request: ApiRequest) -> dict[str, object]:
    name = request.http_request.query.get("model")
    servable = retrieval.select_model(request.registry, request.context, name)
    metadata, config = servable.metadata, servable.config
    if metadata is None or not (
        retrieval.is_embedder(servable) or retrieval.is_classifier(servable)
    ):
        raise errors.ModelTypeError(f"The model {servable.name} is no embedder or classifier.")
    model_type: dict[str, object]
    if retrieval.is_embedder(servable):
        model_type = {"embedding": {"pooling": metadata.settings["pooling"]}}
    else:
        labels = {
            "id2label": {str(index): label for index, label in enumerate(metadata.labels)},
            "label2id": {label: index for index, label in enumerate(metadata.labels)},
        }
        model_type = {"reranker" if retrieval.is_reranker(servable) else "classifier": labels}
    has_alias = request.registry.resolve_name(config.model_id) == servable.name
    return {
        "model_id": config.model_id if has_alias else servable.name,
        "model_sha": None,
        "model_dtype": metadata.precision,
        "model_type": model_type,
        "max_concurrent_requests": config.max_enqueued_batches,
        "max_input_length": metadata.max_length,
        "max_batch_tokens": config.max_batch_tokens,
        "max_batch_requests": config.max_batch_size,
        "max_client_batch_size": config.max_request_texts,
        "auto_truncate": True,
        "tokenization_workers": config.num_batch_threads,
        "version": keras_bert.__version__,
        "sha": None,
        "docker_label": None,
    }


def _check_truncation(servable: Servable, truncated: np.ndarray, options: _Options) -> None:
    """Raises if an input was truncated and `options` do not allow removing its end."""
    assert servable.metadata
    if truncated.any():
        cause = f"Input {truncated.argmax()} has more than {servable.metadata.max_length} tokens"
        if options.truncate is False:
            raise errors.LimitExceededError(f"{cause}, and `truncate` is false.")
        direction = (options.truncation_direction or "").lower()
        if direction and (direction == "left" or not retrieval.truncates_end(servable.metadata)):
            raise errors.InvalidArgumentError(
                f"{cause}, and the model does not support `truncation_direction` {direction}."
            )


ROUTES = [
    Route("GET", "/info", "info", _get_info, query_parameters=("model",)),
    Route("POST", "/embed", "embed", _embed_inputs),
    Route("POST", "/similarity", "similarity", _compute_similarities),
    Route("POST", "/rerank", "rerank", _rerank_texts),
    Route("POST", "/", "root", _dispatch_by_body),
]
