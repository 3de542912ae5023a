"""Embedding and reranking, shared by the OpenAI, text-embeddings-inference and Cohere APIs."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.special
from tensorflow_serving.apis import model_pb2

from keras_bert.inference import embedding_options, model_metadata
from keras_bert.inference.capabilities import EMBED
from keras_bert.serving.errors import (
    EmptyInputError,
    InvalidArgumentError,
    LimitExceededError,
    ModelTypeError,
)
from keras_bert.serving.model_registry import ModelRegistry
from keras_bert.serving.request_context import RequestContext
from keras_bert.serving.servable import SPECIAL_TOKEN_COUNT, Servable
from keras_bert.serving.tensors import Arrays, Output

# A text, a list of texts, a list of token ids, or a list of such lists.
EmbeddingInput = str | list[str | int | list[int]]


class Embeddings(NamedTuple):
    """`vectors` is `[rows, dimensions]`, `truncated` is `[rows]`, and `inputs` produced them."""

    vectors: np.ndarray
    truncated: np.ndarray
    inputs: Arrays


class Ranking(NamedTuple):
    """`order` has the text indices, best first. The other arrays are in the order of the texts."""

    order: np.ndarray
    logits: np.ndarray
    probabilities: np.ndarray
    truncated: np.ndarray


def is_embedder(servable: Servable) -> bool:
    """Returns whether `servable` pools a text into one vector."""
    metadata = servable.metadata
    return bool(metadata and EMBED in metadata.capabilities and "pooling" in metadata.settings)


def is_classifier(servable: Servable) -> bool:
    """Returns whether `servable` gives a logit for each label, from a text or a pair alone."""
    metadata = servable.metadata
    takes_pairs = metadata and metadata.signatures.get("pair") == ["text", "text_pair"]
    return bool(metadata and takes_pairs and "logits" in metadata.output_schema)


def is_reranker(servable: Servable) -> bool:
    """Returns whether `servable` is a classifier with one output."""
    return bool(
        servable.metadata and len(servable.metadata.labels) == 1 and is_classifier(servable)
    )


def truncates_end(metadata: model_metadata.ModelMetadata) -> bool:
    """Returns whether the model of `metadata` reads only the start of a long text."""
    return metadata.settings.get("long_text", "truncate") == "truncate"


def select_model(
    registry: ModelRegistry,
    context: RequestContext,
    name: str | None,
    is_suitable: Callable[[Servable], bool] = lambda _: True,
) -> Servable:
    """Returns the newest version of the model that a retrieval request addresses.

    Args:
        registry: The server's models. If there is only one, it answers to any `name`.
        context: The request that retains the version.
        name: The request's `model` field. It may be omitted if only one model is suitable.
        is_suitable: Whether a version supports the API.
    """
    names = list(registry.models)
    if len(names) != 1 and not name:
        models = registry.models.items()
        names = [key for key, model in models if any(map(is_suitable, model.servables.values()))]
        if len(names) != 1:
            raise InvalidArgumentError(f"`model` must be one of {', '.join(registry.models)}.")
    encoded_name = model_metadata.encode_utf8(names[0] if len(names) == 1 else name or "")
    return registry.acquire_servable(model_pb2.ModelSpec(name=encoded_name), context)


async def compute_embeddings(
    servable: Servable,
    context: RequestContext,
    values: EmbeddingInput,
    prompt_name: str | None = None,
    dimensions: int | None = None,
    normalize: bool | None = None,
) -> Embeddings:
    """Embeds texts or token ids.

    Args:
        servable: The model version.
        context: The request's context.
        values: The inputs.
        prompt_name: The model's prompt to prepend to texts. By default, its default prompt.
        dimensions: The number of leading dimensions to keep. By default, all.
        normalize: Whether to scale the kept dimensions to unit length. By default, only if
            the model normalizes.
    """
    if not is_embedder(servable):
        raise ModelTypeError(f"The model {servable.name} gives no embeddings.")
    assert servable.metadata
    signature, inputs = await _build_inputs(servable, context, values, prompt_name)
    size = servable.signatures[signature].outputs["embedding"].tensor_shape.dim[1].size
    if dimensions is not None and not 1 <= dimensions <= size:
        raise InvalidArgumentError(
            f"`dimensions` must be between 1 and {size}; received {dimensions}."
        )
    if normalize is None:
        normalize = dimensions is not None and servable.metadata.settings["normalize"]
    outputs = await servable.run(context, signature, inputs, ["embedding", "truncated"])

    def finalize_embeddings() -> Embeddings:
        vectors = np.ascontiguousarray(outputs["embedding"][:][:, :dimensions])
        if normalize:
            vectors = embedding_options.normalize_rows(vectors)
        return Embeddings(vectors, outputs["truncated"][:], inputs)

    return await context.offload(finalize_embeddings)


async def rank_texts(
    servable: Servable, context: RequestContext, query: str, texts: Sequence[str]
) -> Ranking:
    """Scores each of `texts` as a pair with `query`. Ties keep the order of `texts`."""
    if not texts:
        raise EmptyInputError("The list of texts to rerank must not be empty.")
    if not is_reranker(servable):
        raise ModelTypeError(
            f"The model {servable.name} is not a reranker: a classifier with one output."
        )
    assert servable.metadata
    servable.check_text_count(len(texts))
    queries = [await context.offload(model_metadata.encode_utf8, query)] * len(texts)
    signature, inputs = await context.offload(servable.metadata.build_inputs, queries, texts)
    outputs = await servable.run(context, signature, inputs, ["logits", "truncated"])

    def finalize_ranking() -> Ranking:
        logits = outputs["logits"][:][:, 0]
        order = np.argsort(-logits, kind="stable")
        return Ranking(order, logits, scipy.special.expit(logits), outputs["truncated"][:])

    return await context.offload(finalize_ranking)


async def count_input_tokens(
    servable: Servable, context: RequestContext, inputs: Arrays, prompt_name: str | None
) -> int:
    """Returns the number of tokens in an embedder's `inputs`, with prompts and after truncation."""
    assert servable.metadata
    if "count" in inputs:
        return sum_token_counts(inputs["count"] + SPECIAL_TOKEN_COUNT, servable.metadata)
    prompt = embedding_options.get_prompt(servable.metadata.settings, prompt_name).encode()
    texts = await context.offload(lambda: np.array([prompt + x for x in inputs["text"]], object))
    return sum_token_counts(await _count_text_tokens(servable, context, texts), servable.metadata)


async def count_pair_tokens(
    servable: Servable, context: RequestContext, query: str, texts: Sequence[str]
) -> np.ndarray:
    """Returns the token count of `query` paired with each of `texts`, before truncation."""
    encoded = await context.offload(model_metadata.encode_text_batch, [query, *texts], "texts")
    counts = await _count_text_tokens(servable, context, encoded)
    return counts[0] + counts[1:] - 1


async def truncate_texts(
    servable: Servable, context: RequestContext, texts: Sequence[str], max_tokens: int
) -> list[str]:
    """Returns each of `texts` up to the end of its first `max_tokens` tokens."""
    results = list(texts)
    if not texts or not is_reranker(servable):
        return results  # `rank_texts` rejects the request.
    servable.check_text_count(len(texts))
    encoded = await context.offload(model_metadata.encode_text_batch, texts, "texts")
    counts = await _count_text_tokens(servable, context, encoded) - SPECIAL_TOKEN_COUNT
    # Offsets are padded to the longest text of a call, so each call has texts of similar length.
    magnitudes = np.where(counts > max_tokens, np.frexp(counts)[1], 0)
    for magnitude in set(magnitudes.tolist()) - {0}:
        indices = np.flatnonzero(magnitudes == magnitude)
        inputs = {"text": encoded[indices]}
        outputs = await servable.run(context, "tokenize", inputs, ["ends"], api=None)

        def truncate_rows(indices: np.ndarray, ends: Output) -> None:
            for row, index in enumerate(indices):  # Column 0 is the first special token.
                results[index] = texts[index][: ends[row : row + 1][0, max_tokens]]

        await context.offload(truncate_rows, indices, outputs["ends"])
    return results


async def _count_text_tokens(
    servable: Servable, context: RequestContext, texts: np.ndarray
) -> np.ndarray:
    counts = []
    step = servable.config.max_request_texts  # A query is one text more than the limit allows.
    for start in range(0, len(texts), step):
        inputs = {"text": texts[start : start + step]}
        outputs = await servable.run(context, "tokenize", inputs, ["count"], api=None)
        counts.append(await context.offload(outputs["count"].__getitem__, slice(None)))
    return np.concatenate(counts)


async def _build_inputs(
    servable: Servable, context: RequestContext, values: EmbeddingInput, prompt_name: str | None
) -> tuple[str, Arrays]:
    assert servable.metadata
    if values == []:
        raise EmptyInputError("The list of inputs must not be empty.")
    item_types: set[type] = {str}
    if not isinstance(values, str):
        item_types = await context.offload(lambda: {type(value) for value in values})
    if len(item_types) > 1:
        raise InvalidArgumentError("The inputs must be all texts or all token ids.")
    rows = [values] if isinstance(values, str) or item_types == {int} else values
    servable.check_text_count(len(rows))
    if item_types == {str}:
        return await context.offload(servable.metadata.build_inputs, rows, None, prompt_name)
    if prompt_name is not None:
        raise InvalidArgumentError("`prompt_name` applies to texts, not to token ids.")
    if embedding_options.TOKEN_ID_SIGNATURE not in servable.signatures:
        raise ModelTypeError(f"To embed token ids, export the model {servable.name} again.")
    # The empty text consists of the two special tokens.
    empty_text = {"text": np.array([b""], object)}
    outputs = await servable.run(context, "tokenize", empty_text, ["token_ids"], api=None)
    special_ids = outputs["token_ids"][:][0].tolist()
    inputs = await context.offload(_pad_token_ids, rows, special_ids, servable, context)
    return embedding_options.TOKEN_ID_SIGNATURE, inputs


def _pad_token_ids(
    rows: list[list[int]], special_ids: list[int], servable: Servable, context: RequestContext
) -> Arrays:
    """Returns `token_ids` and `count`. `special_ids` must enclose each of `rows`."""
    assert servable.metadata
    max_length = max(map(len, rows))
    byte_count = len(rows) * max_length * np.int32().itemsize
    if byte_count > (limit := servable.config.max_request_bytes):
        raise LimitExceededError(
            f"The padded token ids exceed {limit} bytes (--max_request_bytes)."
        )
    context.reservation.add(byte_count)
    token_ids = np.zeros((len(rows), max_length), np.int32)
    counts = np.zeros(len(rows), np.int32)
    vocabulary_size = servable.metadata.settings["vocab_size"]
    for index, row in enumerate(rows):
        # Another tokenizer's ids are often inside the vocabulary, but lack the special tokens.
        is_enclosed = len(row) > 1 and [row[0], row[-1]] == special_ids
        if not (is_enclosed and all(0 <= token_id < vocabulary_size for token_id in row)):
            raise InvalidArgumentError(
                f"Input {index} is not from the model's tokenizer: it must start with "
                f"{special_ids[0]}, end with {special_ids[1]}, and have ids below "
                f"{vocabulary_size}. Send text instead; in LangChain's OpenAIEmbeddings, set "
                "check_embedding_ctx_length=False."
            )
        counts[index] = count = len(row) - SPECIAL_TOKEN_COUNT
        token_ids[index, :count] = np.fromiter(itertools.islice(row, 1, count + 1), np.int32)
    return {"token_ids": token_ids, "count": counts}


def sum_token_counts(counts: np.ndarray, metadata: model_metadata.ModelMetadata) -> int:
    """Returns the sum of `counts`, less the tokens that the model of `metadata` truncates."""
    if metadata.settings.get("long_text") != "windows":
        counts = np.minimum(counts, metadata.max_length)
    return int(counts.sum())
