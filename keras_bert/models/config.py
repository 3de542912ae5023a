"""The encoder's configuration."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Collection
from typing import Any

from keras_bert.layers.activations import ACTIVATIONS
from keras_bert.models import families
from keras_bert.models.families.modernbert import GLOBAL_LAYER, LOCAL_LAYER
from keras_bert.utils.errors import InputError

# The layer count and hidden size of Google's models.
SIZES = {
    "tiny": (2, 128),
    "mini": (4, 256),
    "small": (4, 512),
    "medium": (8, 512),
    "base": (12, 768),
    "large": (24, 1024),
}
DROPOUT_FIELDS = (
    "hidden_dropout_prob",
    "attention_probs_dropout_prob",
    "classifier_dropout",
    "qa_dropout",
    "summary_last_dropout",
    "embedding_dropout",
    "mlp_dropout",
)
_POSITIVE_FIELDS = (
    "vocab_size",
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "intermediate_size",
    "max_position_embeddings",
    "global_attn_every_n_layers",
    "local_attention",
)
LAYER_SHAPE_FIELDS = ("layer_head_indices", "layer_intermediate_sizes")
_HEAD_SIZE = 64


@dataclasses.dataclass(frozen=True)
class EncoderConfig:
    """The settings of an `Encoder`. The defaults are those of BERT-Base.

    A field that is not listed here has the meaning of the key of that name in transformers'
    `config.json`. Those from `embedding_dropout` to `local_rope_theta` are ModernBERT's.

    Attributes:
        type_vocab_size: The number of token types, or 0 for no token type embeddings.
        model_type: The family, which selects the structure and the names in a model directory.
        pooler_act: The pooler's activation, or None for no pooler.
        embedding_size: The size of embeddings that a dense layer projects to `hidden_size`, or
            None for no projection.
        shared_layers: Whether all layers share one block's weights, as in ALBERT.
        position_offset: The number of unused rows at the start of the position table.
        layer_head_indices: For each layer, which of the `num_attention_heads` heads it has, or
            None for all of them. A layer without heads has no attention sublayer.
        layer_intermediate_sizes: Each layer's feed-forward width, or None for `intermediate_size`.
            A layer of width 0 has no feed-forward sublayer.
        base_model_name: The Hugging Face name that the weights descend from, or None.
        base_model_revision: The commit of `base_model_name` that was loaded.
        extra_settings: Keys of `config.json` that don't affect outputs. They are saved unchanged.
    """

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12
    model_type: str = "bert"
    pooler_act: str | None = "tanh"
    embedding_size: int | None = None
    shared_layers: bool = False
    position_offset: int = 0
    tie_word_embeddings: bool = True
    classifier_dropout: float | None = None
    qa_dropout: float | None = None
    summary_last_dropout: float | None = None
    embedding_dropout: float | None = None
    mlp_dropout: float | None = None
    classifier_activation: str | None = None
    classifier_pooling: str = "cls"
    attention_bias: bool = True
    mlp_bias: bool = True
    norm_bias: bool = True
    classifier_bias: bool = True
    decoder_bias: bool = True
    layer_types: tuple[str, ...] | None = None
    global_attn_every_n_layers: int = 1
    local_attention: int = 128
    global_rope_theta: float = 160_000.0
    local_rope_theta: float = 10_000.0
    layer_head_indices: tuple[tuple[int, ...], ...] | None = None
    layer_intermediate_sizes: tuple[int, ...] | None = None
    base_model_name: str | None = dataclasses.field(default=None, compare=False)
    base_model_revision: str | None = dataclasses.field(default=None, compare=False)
    extra_settings: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False)

    @classmethod
    def of_size(cls, size: str, vocab_size: int, model_type: str = "bert") -> EncoderConfig:
        """Returns the configuration of a new model.

        Args:
            size: A key of `SIZES`, from `tiny` to `large`.
            vocab_size: The number of tokens in the vocabulary.
            model_type: One of `families.PRETRAINABLE_TYPES`.
        """
        _check_choice("size", size, SIZES)
        _check_choice("model_type", model_type, families.PRETRAINABLE_TYPES)
        family, (layer_count, hidden_size) = families.get_family(model_type), SIZES[size]
        assert family.create_new_model_settings is not None
        fields = {
            **family.default_settings,
            "vocab_size": vocab_size,
            "hidden_size": hidden_size,
            "num_hidden_layers": layer_count,
            "num_attention_heads": hidden_size // _HEAD_SIZE,
            "intermediate_size": 4 * hidden_size,
            **family.create_new_model_settings(hidden_size),
        }
        return cls(**fields, model_type=model_type, pooler_act=family.pooler_activation)

    def with_dropout(self, rate: float | None) -> EncoderConfig:
        """Returns a copy in which every dropout rate is `rate`, or `self` if `rate` is None."""
        if rate is None:
            return self
        rates: dict[str, Any] = {
            name: rate for name in DROPOUT_FIELDS if getattr(self, name) is not None
        }
        return dataclasses.replace(self, **rates)

    @property
    def family(self) -> families.ModelFamilySpec:
        return families.get_family(self.model_type)

    @property
    def max_length(self) -> int:
        """The largest token count of one text."""
        return self.max_position_embeddings - self.position_offset

    @property
    def token_type_count(self) -> int:
        """The number of valid `input_type_ids`. Without a row for it, type 1 acts as type 0."""
        return max(self.type_vocab_size, 2)

    @property
    def head_size(self) -> int:
        """The size of one attention head."""
        return self.hidden_size // self.num_attention_heads

    def get_head_indices(self, layer_index: int) -> tuple[int, ...]:
        """Returns the attention heads that the layer `layer_index` has."""
        if self.layer_head_indices is None:
            return tuple(range(self.num_attention_heads))
        return self.layer_head_indices[layer_index]

    def get_intermediate_size(self, layer_index: int) -> int:
        """Returns the feed-forward width of the layer `layer_index`."""
        sizes = self.layer_intermediate_sizes
        return self.intermediate_size if sizes is None else sizes[layer_index]

    def get_dropout_rate(self, location: str) -> float:
        """Returns the rate at `location`, which is 0 unless `family.dropout_fields` has it."""
        if location not in self.family.dropout_fields:
            return 0.0
        rate = getattr(self, self.family.dropout_fields[location])
        return self.hidden_dropout_prob if rate is None else rate

    def get_layer_type(self, layer_index: int) -> str:
        """Returns `full_attention` or `sliding_attention` for the layer `layer_index`."""
        if self.layer_types is not None:
            return self.layer_types[layer_index]
        return LOCAL_LAYER if layer_index % self.global_attn_every_n_layers else GLOBAL_LAYER

    def __post_init__(self) -> None:
        families.get_family(self.model_type)
        for name in _POSITIVE_FIELDS:
            if not isinstance(value := getattr(self, name), numbers.Integral) or value < 1:
                raise InputError(f"{name} must be a positive integer; received {value!r}.")
        for name in DROPOUT_FIELDS:
            rate = getattr(self, name)
            if rate is not None and not (isinstance(rate, numbers.Real) and 0 <= float(rate) < 1):
                raise InputError(f"{name} must be at least 0 and below 1; received {rate!r}.")
        _check_choice("hidden_act", self.hidden_act, ACTIVATIONS)
        _check_choice("classifier_activation", self.classifier_activation or "gelu", ACTIVATIONS)
        _check_choice("classifier_pooling", self.classifier_pooling, ("cls", "mean"))
        if self.hidden_size % self.num_attention_heads:
            raise InputError(
                f"num_attention_heads={self.num_attention_heads} does not divide "
                f"hidden_size={self.hidden_size}."
            )
        self._check_layer_fields()

    def _check_layer_fields(self) -> None:
        for name in ("layer_types", *LAYER_SHAPE_FIELDS):
            if (values := getattr(self, name)) is None:
                continue
            values = tuple(tuple(x) if isinstance(x, list) else x for x in values)
            object.__setattr__(self, name, values)  # JSON gives lists.
            if len(values) != self.num_hidden_layers:
                raise InputError(
                    f"{name} has {len(values)} entries; expected "
                    f"num_hidden_layers={self.num_hidden_layers}."
                )
            if self.shared_layers and len(set(values)) > 1:
                raise InputError(f"With shared_layers, all entries of {name} must be equal.")
        for layer_type in self.layer_types or ():
            _check_choice("layer_types", layer_type, (GLOBAL_LAYER, LOCAL_LAYER))
        for indices in self.layer_head_indices or ():
            valid_indices = [index for index in range(self.num_attention_heads) if index in indices]
            if list(indices) != valid_indices:
                raise InputError(
                    "Each entry of layer_head_indices must be ascending and below "
                    f"num_attention_heads={self.num_attention_heads}; received {indices}."
                )
        for size in self.layer_intermediate_sizes or ():
            if (
                not isinstance(size, numbers.Integral)
                or not 0 <= int(size) <= self.intermediate_size
            ):
                raise InputError(
                    "Each entry of layer_intermediate_sizes must be between 0 and "
                    f"intermediate_size={self.intermediate_size}; received {size}."
                )
        if self.layer_head_indices is not None and not any(self.layer_head_indices):
            raise InputError("layer_head_indices must have a head in at least one layer.")


def _check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in tuple(choices):
        raise InputError(
            f"{name}={value!r} is not supported; expected one of {', '.join(choices)}."
        )
