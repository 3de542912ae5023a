"""Computes a vector for each text."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import keras
import tensorflow as tf

from keras_bert.checkpoints import Checkpoint, sentence_transformers
from keras_bert.checkpoints.sentence_transformers import POOLER
from keras_bert.checkpoints.sentence_transformers_keys import POOLING_KEYS, SIMILARITY_FUNCTIONS
from keras_bert.data import labels as label_parsing
from keras_bert.data.examples import TextExample
from keras_bert.data.packed_dataset import TokenizedDataset
from keras_bert.inference import embedding_options
from keras_bert.inference.capabilities import EMBED
from keras_bert.inference.embedding_options import SimilarityMixin
from keras_bert.inference.graph import InferenceGraph, Preprocessed, Signature, Tensors
from keras_bert.inference.model_metadata import ModelMetadata
from keras_bert.inference.prediction import Model
from keras_bert.layers.packing import Batch
from keras_bert.tasks.base import TaskDefinition
from keras_bert.tasks.embedding import evaluation, loss, preprocessing, tokenization
from keras_bert.tasks.embedding.config import EmbedderSettings
from keras_bert.tasks.embedding.modules import DenseModule, pool_tokens
from keras_bert.tasks.embedding.reader import RelatedTextExample, RelatedTextReader
from keras_bert.tasks.keras_facade import Task
from keras_bert.tasks.long_text import (
    WINDOWS,
    EncodingContext,
    pool_windows,
    validate_mode,
)
from keras_bert.tasks.losses import Loss
from keras_bert.tasks.metrics import EvaluationResult
from keras_bert.utils.errors import InputError

_DENSE_DEFAULTS: dict[str, Any] = {"activation": "tanh", "use_bias": True, "use_residual": False}


@keras.saving.register_keras_serializable("keras_bert")
class Embedder(Task, SimilarityMixin):
    """Pools a text's token vectors into one, as a sentence-transformers model does.

    Args:
        *args, **kwargs: See `TaskDefinition`.
        pooling: `mean`, `cls`, `max`, `mean_sqrt_len_tokens`, `weightedmean` or `lasttoken`;
            several joined by `+`, whose vectors are concatenated; or `pooler`.
        normalize: Whether to scale each vector to length 1.
        long_text: `truncate`, `head_tail`, or `windows`, whose vectors are averaged.
        dense_modules: The dense layers after pooling. Each is a dict with `units`, and optionally
            `activation` (default `tanh`), `use_bias` and `use_residual`.
        prompts: Texts to prepend to the input, by the `prompt_name` that `infer` takes. Training,
            evaluation and an index use those named `query` and `document`.
        default_prompt_name: The prompt for `infer` without a `prompt_name`, and for scored pairs.
        include_prompt: Whether pooling includes the prompt's tokens.
        truncate_dim: The number of leading dimensions to return, after any normalization.
        similarity_fn_name: `cosine`, `dot`, `euclidean` or `manhattan`.
    """

    task_name = "embed"
    architecture = "Model"
    row_output = "embedding"
    capabilities = frozenset([EMBED])
    config_class = EmbedderSettings
    stored_settings = ("long_text",)
    learned_settings = ("prompts",)
    example_reader = RelatedTextReader
    output_schema: ClassVar = {"embedding": "embedding", "truncated": "truncated"}

    def __init__(
        self,
        *args: Any,
        pooling: str = "mean",
        normalize: bool = False,
        long_text: str = "truncate",
        dense_modules: Sequence[Mapping[str, Any]] = (),
        prompts: Mapping[str, str] | None = None,
        default_prompt_name: str | None = None,
        include_prompt: bool = True,
        truncate_dim: int | None = None,
        similarity_fn_name: str = "cosine",
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if pooling != POOLER and not set(pooling.split("+")) <= set(POOLING_KEYS):
            raise InputError(
                f"`pooling` must be {POOLER}, or any of {', '.join(POOLING_KEYS)} joined by +; "
                f"received {pooling!r}."
            )
        if pooling == POOLER and self.encoder.pooler is None:
            raise InputError(f"`pooling` is {POOLER}, but the model has no pooler weights.")
        if similarity_fn_name not in SIMILARITY_FUNCTIONS:
            raise InputError(
                f"`similarity_fn_name` must be one of {', '.join(SIMILARITY_FUNCTIONS)}; "
                f"received {similarity_fn_name!r}."
            )
        self.pooling, self.normalize = pooling, normalize
        self.long_text = validate_mode(long_text)
        self.prompts, self.default_prompt_name = dict(prompts or {}), default_prompt_name
        self.include_prompt, self.truncate_dim = include_prompt, truncate_dim
        self.similarity_fn_name = similarity_fn_name

        self.dense_modules = [_DENSE_DEFAULTS | dict(config) for config in dense_modules]
        self.dense_layers: list[DenseModule] = []
        size = self.encoder.config.hidden_size * len(pooling.split("+"))
        for index, config in enumerate(self.dense_modules):
            self.dense_layers.append(DenseModule(size, **config, name=f"dense_module_{index}"))
            size = config["units"]
        self._vector_size = size
        embedding_options.check_truncate_dim(truncate_dim, size)
        embedding_options.get_prompt(self.get_settings())  # Validates `default_prompt_name`.

    def preprocess(self, inputs: Tensors) -> Preprocessed:
        if "token_ids" in inputs:
            return preprocessing.wrap_token_ids(self, inputs["token_ids"], inputs["count"])
        texts, indices = inputs["text"], inputs.get("prompt_index")
        return preprocessing.encode_with_prompts(self, self.long_text, texts, indices)

    @property
    def reads_cls_only(self) -> bool:
        return self.pooling == POOLER or (self.pooling == "cls" and self.include_prompt)

    def apply_head(
        self, hidden_states: tf.Tensor, batch: Batch, seed: tf.Tensor | None
    ) -> tf.Tensor:
        if self.pooling == POOLER:
            vectors = self.encoder.pool(tf.gather(hidden_states, batch["cls_indices"]))
        else:
            skipped = batch.get(preprocessing.SKIPPED_TOKENS)
            modes = self.pooling.split("+")
            vectors = pool_tokens(tf.cast(hidden_states, tf.float32), batch, modes, skipped)
        vectors = tf.cast(vectors, tf.float32)
        for layer in self.dense_layers:
            vectors = layer(vectors)
        return tf.math.l2_normalize(vectors, -1) if self.normalize else vectors

    def postprocess(self, outputs: tf.Tensor, context: EncodingContext) -> Tensors:
        vectors = pool_windows(outputs, context)
        if self.normalize and self.long_text == WINDOWS:
            vectors = tf.math.l2_normalize(vectors, -1)
        if self.truncate_dim is not None:
            vectors = vectors[:, : self.truncate_dim]
        return {"embedding": vectors, "truncated": context.truncated}

    def get_extra_signatures(self, graph: InferenceGraph) -> dict[str, Signature]:
        return preprocessing.create_signatures(self, graph)

    @classmethod
    def infer_settings(
        cls,
        examples: Sequence[TextExample],
        stored_settings: dict[str, Any],
        problem_type: str | None = None,
        label_names: Sequence[str] = (),
    ) -> dict[str, Any]:
        if examples[0].label is not None and problem_type != "regression":
            scores = label_parsing.parse_numeric_labels(examples)
            tokenization.check_scores(scores, examples[0].path, "set `problem_type` to regression")
        return {}

    def adapt_to_examples(
        self, examples: Sequence[Any], teacher: TaskDefinition | None = None
    ) -> None:
        """Gives empty `query` and `document` prompts the default prompt that `examples` get."""
        if not self.is_legacy_run:
            self.prompts = embedding_options.fill_retrieval_prompts(self.get_settings())

    def tokenize_examples(
        self, examples: Sequence[TextExample], labeled: bool = True
    ) -> TokenizedDataset:
        return tokenization.tokenize_examples(self, examples, labeled)

    def get_example_texts(self, example: TextExample) -> list[str]:
        """Returns the text of each sequence that `example` trains on, with its prompt."""
        settings = self.get_settings()
        return [
            embedding_options.get_prompt(settings, prompt_name) + text
            for prompt_name, text in tokenization.list_prompted_texts(settings, example)
        ]

    def create_loss(self, dataset: TokenizedDataset, teacher: TaskDefinition | None = None) -> Loss:
        loss_class = loss.select_loss_class(dataset)
        if self.is_legacy_run:
            return loss_class(truncate_dim=None)
        sizes = {
            min(x._vector_size, self.truncate_dim or math.inf) for x in (self, teacher or self)
        }
        return loss_class(self.truncate_dim, distills_whole_batch=len(sizes) > 1)

    @classmethod
    def evaluate_examples(
        cls, model: Model, examples: Sequence[RelatedTextExample], language: str | None = None
    ) -> EvaluationResult:
        return evaluation.evaluate_examples(model, examples)

    def convert_arrays_to_examples(self, x: Any, y: Any) -> list[RelatedTextExample]:
        """`x` has a query, a positive and any negatives. `y` has their score or margins, if any."""
        return tokenization.convert_arrays_to_examples(x, y)

    @property
    def metadata(self) -> ModelMetadata:
        """The task's metadata, whose settings include `embedding_size` and `vocab_size`."""
        metadata = super().metadata
        sizes = {
            "embedding_size": self.truncate_dim or self._vector_size,
            "vocab_size": self.tokenizer.vocabulary_size,
        }
        return dataclasses.replace(metadata, settings=metadata.settings | sizes)

    def get_settings(self) -> dict[str, Any]:
        return {
            "pooling": self.pooling,
            "normalize": self.normalize,
            "dense_modules": [dict(config) for config in self.dense_modules],
            "prompts": dict(self.prompts),
            "default_prompt_name": self.default_prompt_name,
            "include_prompt": self.include_prompt,
            "truncate_dim": self.truncate_dim,
            "similarity_fn_name": self.similarity_fn_name,
        } | super().get_settings()

    @classmethod
    def read_settings(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        settings = sentence_transformers.read_settings(checkpoint.name, checkpoint.json_files)
        if "max_length" in settings:
            settings["max_length"] = min(settings["max_length"], checkpoint.max_length)
        return settings

    def write_settings(self, checkpoint: Checkpoint) -> None:
        checkpoint.json_files |= sentence_transformers.create_files(
            self.get_settings(), self.encoder.config.hidden_size, self.max_length
        )
        paths = sentence_transformers.list_dense_paths(checkpoint.json_files)
        for path, layer in zip(paths, self.dense_layers, strict=True):
            checkpoint.module_weights[path] = layer.export_arrays()

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, *args: Any, **settings: Any) -> Self:
        """Also restores the Dense modules, unless `settings` replace them with others."""
        task = super().from_checkpoint(checkpoint, *args, **settings)
        if task.get_settings()["dense_modules"] == cls.read_settings(checkpoint).get(
            "dense_modules"
        ):
            paths = sentence_transformers.list_dense_paths(checkpoint.json_files)
            for path, layer in zip(paths, task.dense_layers, strict=True):
                location = f"{checkpoint.name}/{path}/model.safetensors"
                layer.import_arrays(checkpoint.module_weights.get(path, {}), location)
        return task
