"""The settings of indexing and of searching, from which the commands generate their flags."""

import dataclasses

from keras_bert.utils.config_fields import Config, define_field

DEFAULT_TOP_K = 10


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
    rerank_depth: int = define_field(30, "How many hits `reranker` reorders.", minimum=1)


@dataclasses.dataclass(frozen=True)
class RetrievalConfig(RankingConfig):
    """Selects an index to search, and how to rank its documents."""

    index_dir: str | None = define_field(None, "A directory that `keras-bert index` created.")
    reranker: str | None = define_field(None, "A cross-encoder that reorders the first hits.")
