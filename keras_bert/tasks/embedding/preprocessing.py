"""An embedder's other inputs: texts with a named prompt, and token ids."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_bert.inference import embedding_options
from keras_bert.inference.embedding_options import TOKEN_ID_SIGNATURE
from keras_bert.inference.graph import InferenceGraph, Preprocessed, Signature, Tensors
from keras_bert.inference.model_metadata import DEFAULT_SIGNATURE, Arrays, encode_text_batch
from keras_bert.tasks import long_text
from keras_bert.tasks.base import TaskDefinition
from keras_bert.tokenizers import sequences
from keras_bert.utils import segment_ops

# The batch feature with the number of leading tokens that pooling leaves out of each sequence.
SKIPPED_TOKENS = "skipped_token_counts"


def encode_with_prompts(
    embedder: TaskDefinition, mode: str, texts: tf.Tensor, indices: tf.Tensor | None = None
) -> Preprocessed:
    """Prepends a prompt to each text and tokenizes the result.

    Args:
        embedder: An `Embedder`.
        mode: One of `long_text.MODES`.
        texts: string `[texts]`.
        indices: int32 `[texts]`, each text's prompt in `list_prompt_names`. By default, every
            text gets the default prompt.
    """
    settings, tokenizer = embedder.get_settings(), embedder.tokenizer
    names = [None] if indices is None else list_prompt_names(embedder)
    indices = tf.zeros_like(texts, tf.int32) if indices is None else indices
    strings, prompt_lengths = [embedding_options.get_prompt(settings, n) for n in names], None
    token_counts = np.zeros(len(strings), np.int32)
    if any(strings):
        with tf.init_scope():
            token_counts = tokenizer.encode(strings).row_lengths().numpy()
        texts = tf.gather(strings, indices) + texts
        prompt_lengths = tf.gather(token_counts, indices)
    encoded, context = long_text.encode_texts(
        tokenizer, embedder.max_length, mode, texts, prompt_lengths=prompt_lengths
    )
    if embedder.include_prompt:
        return Preprocessed(encoded, context)
    # sentence-transformers counts [CLS] as part of a non-empty prompt.
    counts = np.minimum(token_counts + 1, embedder.max_length - 1) * list(map(bool, strings))
    if context.text_indices is not None:
        indices = tf.gather(indices, context.text_indices)
    features = {SKIPPED_TOKENS: tf.gather(counts.astype(np.int32), indices)}
    return Preprocessed(encoded, context, features)


def wrap_token_ids(
    embedder: TaskDefinition, token_ids: tf.Tensor, counts: tf.Tensor
) -> Preprocessed:
    """Truncates the first `counts` of each row of `token_ids` and adds the special tokens."""
    tokenizer, width = embedder.tokenizer, tf.shape(token_ids)[1]
    are_ids_valid = tf.reduce_all((token_ids >= 0) & (token_ids < tokenizer.vocabulary_size))
    message = (
        f"token_ids must be from 0 to {tokenizer.vocabulary_size - 1}, and count at most the "
        "length of a row."
    )
    are_counts_valid = tf.reduce_all((counts >= 0) & (counts <= width))
    with tf.control_dependencies([tf.Assert(are_ids_valid & are_counts_valid, [message])]):
        counts = tf.identity(counts)
    starts = segment_ops.compute_offsets(tf.fill(tf.shape(counts), width))
    spans = sequences.Spans(tf.reshape(token_ids, [-1]), starts, counts)
    lengths = tf.minimum(counts, embedder.max_length - 2)
    encoded = sequences.add_special_tokens(
        tokenizer, spans.truncate(lengths, tokenizer.truncation_side)
    )
    features = {} if embedder.include_prompt else {SKIPPED_TOKENS: tf.zeros_like(counts)}
    return Preprocessed(encoded, long_text.EncodingContext(lengths < counts), features)


def create_signatures(embedder: TaskDefinition, graph: InferenceGraph) -> dict[str, Signature]:
    """Returns the signature for token ids, and one for each other prompt of `embedder`.

    A prompt's name is not an input, because an unknown name would fail a whole batch of requests.
    """

    def embed_token_ids(token_ids: tf.Tensor, count: tf.Tensor) -> Tensors:
        return graph.predict({"token_ids": token_ids, "count": count})

    def create_token_inputs(texts: Sequence[str]) -> Arrays:
        rows = embedder.tokenizer.encode(encode_text_batch(texts, "texts"))
        return {"token_ids": rows.to_tensor().numpy(), "count": rows.row_lengths().numpy()}

    def embed_with_prompt(index: tf.Tensor, text: tf.Tensor) -> Tensors:
        return graph.predict({"text": text, "prompt_index": tf.fill([tf.size(text)], index)})

    # All prompts share one trace of the tokenizer.
    traced_function = tf.function(embed_with_prompt, autograph=False)

    def bind_prompt(index: int) -> Signature:
        def embed_texts(text: tf.Tensor) -> Tensors:
            # A `DistributedModel` calls signatures eagerly, and its encoder cannot be traced.
            function = embed_with_prompt if tf.executing_eagerly() else traced_function
            return function(tf.constant(index), text)

        return graph.signatures[DEFAULT_SIGNATURE]._replace(function=embed_texts)

    specs = [
        tf.TensorSpec([None, None], tf.int32, "token_ids"),
        tf.TensorSpec([None], tf.int32, "count"),
    ]
    signatures = {TOKEN_ID_SIGNATURE: Signature(embed_token_ids, specs, create_token_inputs)}
    for index, prompt_name in enumerate(list_prompt_names(embedder)):
        if name := embedding_options.get_prompt_signature(embedder.get_settings(), prompt_name):
            signatures[name] = bind_prompt(index)
    return signatures


def list_prompt_names(embedder: TaskDefinition) -> list[str | None]:
    """Returns each `prompt_name` of `embedder`: None for the default, "" for none, and the rest."""
    return [None, "", *embedder.prompts]
