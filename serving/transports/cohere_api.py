"""The rerank API of Cohere and Jina. A reply has the fields of both."""

import json
import uuid
from typing import Annotated, Literal

import msgspec
import orjson

from keras_bert.serving import retrieval
from keras_bert.serving.errors import InvalidArgumentError, ServingError
from keras_bert.serving.transports.json_writer import LazyList
from keras_bert.serving.transports.routing import ApiRequest, RequestBody, Route, get_http_status

_PositiveInt = Annotated[int, msgspec.Meta(ge=1)]


class _RerankRequest(RequestBody):
    query: str
    documents: list[str | dict[str, object]]
    model: str | None = None
    top_n: _PositiveInt | None = None
    max_tokens_per_doc: _PositiveInt | None = None
    max_chunks_per_doc: _PositiveInt | None = None
    priority: Literal[0] = 0  # Every request has the highest priority.
    rank_fields: list[str] | None = None
    return_documents: bool | None = None  # Jina's default is true.


def format_error(error: ServingError) -> tuple[int, object]:
    """Returns the HTTP status, and `error` as Cohere's `message` and Jina's `detail`."""
    return get_http_status(error), {"message": error.message, "detail": error.message}


async def _rerank_documents(request: ApiRequest) -> object:
    body, context = await request.convert_body(_RerankRequest), request.context
    servable = retrieval.select_model(request.registry, context, body.model, retrieval.is_reranker)
    texts = await context.offload(_get_document_texts, body)
    if body.max_tokens_per_doc:
        texts = await retrieval.truncate_texts(servable, context, texts, body.max_tokens_per_doc)
    ranking = await retrieval.rank_texts(servable, context, body.query, texts)
    token_counts = await retrieval.count_pair_tokens(servable, context, body.query, texts)
    assert servable.metadata
    max_length = servable.metadata.max_length
    is_one_chunk = body.max_chunks_per_doc == 1 and retrieval.truncates_end(servable.metadata)
    if body.max_chunks_per_doc and not is_one_chunk and token_counts.max() > max_length:
        raise InvalidArgumentError(
            f"`max_chunks_per_doc` is not supported, and documents[{token_counts.argmax()}] has "
            f"more than {max_length} tokens with the query. Omit the field, or split the document."
        )
    token_count = retrieval.sum_token_counts(token_counts, servable.metadata)

    def build_result(rank: int) -> dict[str, object]:
        index = int(ranking.order[rank])
        result = {"index": index, "relevance_score": ranking.probabilities[index]}
        if body.return_documents is not False:
            document = body.documents[index]
            fields = {"text": document} if isinstance(document, str) else document
            # Unlike orjson, `json` can write back everything that it has parsed.
            result["document"] = orjson.Fragment(json.dumps(fields))
        return result

    result_count = min(body.top_n or len(texts), len(texts))
    item_size = context.reservation.byte_count // len(texts)
    return {
        "id": str(uuid.uuid4()),
        "model": servable.name,
        "results": LazyList(result_count, item_size, build_result),
        "usage": {"total_tokens": token_count},
        "meta": {"tokens": {"input_tokens": token_count}},
    }


def _get_document_texts(body: _RerankRequest) -> list[str]:
    """Returns the text of each of `body.documents`: its `rank_fields`, joined by newlines."""
    field_names, texts = list(dict.fromkeys(body.rank_fields or ["text"])), []
    for index, document in enumerate(body.documents):
        fields = {"text": document} if isinstance(document, str) else document
        for name in field_names:
            if not isinstance(fields.get(name), str):
                raise InvalidArgumentError(f"documents[{index}] has no string field {name!r}.")
        texts.append("\n".join(str(fields[name]) for name in field_names))
    return texts


ROUTES = [
    Route("POST", f"/{version}/rerank", "rerank", _rerank_documents) for version in ("v1", "v2")
]
