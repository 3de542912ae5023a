"""The settings of indexing and of searching, from which the commands generate their flags."""

import dataclasses

from keras_bert.utils.config_fields import Config, define_field
from keras_bert.utils.errors import InputError

DEFAULT_TOP_K, DEFAULT_RERANK_DEPTH = 10, 30


@dataclasses.dataclass(frozen=True)
class IndexConfig(Config):
    """The settings that an index stores. None selects the stored value, or the default."""

    query_prefix: str | None = define_field(
        None, "Text before each query, such as 'query: '. By default, the model's query prompt."
    )
    passage_prefix: str | None = define_field(
        None, "Text before each passage. By default, the model's document prompt."
    )
    language: str | None = define_field(
        None, "The stemmer's language: a code such as de, or none. By default, en."
    )


@dataclasses.dataclass(frozen=True)
class RankingConfig(Config):
    """How `Index.search` ranks documents."""

    mode: str = define_field(
        "hybrid", "Rank by vectors, by keywords, or by both.", choices=("hybrid", "dense", "bm25")
    )
    rerank_depth: int | None = define_field(
        None, f"How many hits `reranker` reorders. By default, {DEFAULT_RERANK_DEPTH}.", minimum=1
    )

    def get_rerank_depth(self, has_reranker: bool) -> int:
        """Returns the number of hits to reorder, which is 0 unless `has_reranker`."""
        if self.rerank_depth is not None and not has_reranker:
            raise InputError("`rerank_depth` needs a `reranker`.")
        return self.rerank_depth or (DEFAULT_RERANK_DEPTH if has_reranker else 0)


@dataclasses.dataclass(frozen=True)
class RetrievalConfig(RankingConfig):
    """Selects an index to search, and how to rank its documents."""

    index_dir: str | None = define_field(None, "A directory that `keras-bert index` created.")
    reranker: str | None = define_field(None, "A cross-encoder that reorders the first hits.")
