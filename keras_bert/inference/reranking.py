"""Orders texts by a cross-encoder's score. This module does not import TensorFlow."""

from keras_bert.inference.capabilities import RERANK, requires_capability
from keras_bert.inference.model_metadata import Record, Texts, encode_text_batch
from keras_bert.inference.prediction import Model
from keras_bert.utils.errors import InputError


class RerankMixin:
    """Adds `rerank` to a model whose `metadata` has the capability `RERANK`."""

    @requires_capability(RERANK)
    def rerank(
        self: Model, query: str, texts: Texts, top_k: int | None = None, raw_scores: bool = False
    ) -> list[Record]:
        """Orders `texts` by their relevance to `query`.

        Args:
            query: The first text of every pair.
            texts: The second texts.
            top_k: The number of results to return. By default, all.
            raw_scores: Whether to return logits, without the model's activation.

        Returns:
            For each text, its `index` in `texts` and its `score`, highest first.
        """
        if not isinstance(query, str | bytes):
            raise InputError(f"`query` must be a string, not {type(query).__name__}.")
        if top_k is not None and top_k < 1:
            raise InputError(f"`top_k` must be at least 1; received {top_k}.")
        pairs = encode_text_batch(texts, "texts")
        records = self.infer([query] * len(pairs), pairs)
        logits = [record["logits"][0] for record in records]
        scores = logits if raw_scores else [next(iter(r["scores"].values())) for r in records]
        # A sigmoid saturates in float32, so the logit determines the order. Ties keep theirs.
        order = sorted(range(len(records)), key=lambda index: -logits[index])
        return [{"index": index, "score": scores[index]} for index in order[:top_k]]
