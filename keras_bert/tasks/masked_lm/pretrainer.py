"""BERT with both of its pretraining heads."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, Self

import keras
import tensorflow as tf

from keras_bert.checkpoints import Checkpoint
from keras_bert.data.pretraining import loading, preprocessing
from keras_bert.data.pretraining.config import DEFAULT_ROW_LENGTH, PretrainingDataConfig
from keras_bert.layers.dense import Dense
from keras_bert.models import conversion
from keras_bert.models.config import EncoderConfig
from keras_bert.models.encoder import Encoder
from keras_bert.models.families import get_family
from keras_bert.tasks import keras_inputs
from keras_bert.tasks.keras_fit import EpochData, FitData
from keras_bert.tasks.masked_lm.objective import (
    EVALUATION_SEED,
    compute_loss_sums,
    create_pretraining_objective,
)
from keras_bert.tasks.masked_lm.task import MaskFiller
from keras_bert.tasks.round_trip import MAX_MISMATCH_RATE
from keras_bert.tokenizers.base import BaseTokenizer
from keras_bert.tokenizers.loading import build_tokenizer
from keras_bert.training import distribution
from keras_bert.training.config import TrainingConfig
from keras_bert.training.optimizers import create_optimizer
from keras_bert.utils.errors import InputError

_SENTENCE_HEAD = "next_sentence"


@keras.saving.register_keras_serializable("keras_bert")
class Pretrainer(MaskFiller):
    """The masked language model, with an optional head that classifies pairs of segments.

    Args:
        *args, **kwargs: See `MaskFiller`.
        sentence_head: Whether to add the head for next-sentence or sentence-order prediction.

    Call arguments:
        inputs: A dict of the encoder's inputs, `masked_lm_positions` [rows, predictions] and
            optionally `next_sentence_positions` [rows, examples], the position of each example's
            `[CLS]`, which is 0 by default. The loss also needs `masked_lm_ids`,
            `masked_lm_weights`, `next_sentence_labels` and `next_sentence_weights`.
        training: Whether to apply dropout.
        seed: The dropout seed, int32 [2].

    Returns:
        A dict of float32 `masked_lm_logits` [rows, predictions, vocab_size] and, with a sentence
        head, `next_sentence_logits` [rows, examples, 2].
    """

    fits_token_ids = True

    def __init__(self, *args: Any, sentence_head: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        config = self.encoder.config
        self._data_config, self._is_from_scratch = PretrainingDataConfig(), False
        self.sentence_head = None
        if sentence_head:
            if self.encoder.pooler is None:
                raise InputError("`sentence_head` requires an encoder with a pooler.")
            self.architecture = "ForPreTraining"
            size, stddev = config.hidden_size, config.initializer_range
            self.sentence_head = Dense(
                size, 2, stddev, dtype=self.dtype_policy, name=_SENTENCE_HEAD
            )

    @classmethod
    def from_scratch(
        cls, tokenizer: BaseTokenizer, config: EncoderConfig | str = "base", **settings: Any
    ) -> Self:
        """Creates a model with random weights.

        Args:
            tokenizer: The tokenizer.
            config: An `EncoderConfig`, or the name of a size from `tiny` to `large`.
            **settings: The class's arguments.
        """
        if isinstance(config, str):
            config = EncoderConfig.of_size(config, len(tokenizer.vocabulary))
        settings.setdefault("sentence_head", config.family.has_layer(_SENTENCE_HEAD))
        model = cls(tokenizer, Encoder(config), **settings)
        model._is_from_scratch = True
        return model

    @classmethod
    def from_checkpoint(
        cls,
        checkpoint: Checkpoint,
        dropout: float | None = None,
        dtype: Any = None,
        **settings: Any,
    ) -> Self:
        """Restores the heads that `checkpoint` has, and initializes the others at random."""
        family = get_family(checkpoint.model_type)
        has_sentence_head = settings.setdefault("sentence_head", family.has_layer(_SENTENCE_HEAD))
        encoder = conversion.build_task_encoder(checkpoint, has_sentence_head, dropout, dtype)
        model = cls(build_tokenizer(checkpoint), encoder, **settings)
        conversion.restore_head(checkpoint, model.head, keep_output=cls.has_head(checkpoint))
        if has_sentence_head and conversion.has_layer(checkpoint, _SENTENCE_HEAD):
            conversion.restore_weights(checkpoint, model.sentence_head)
        return model

    def call(self, inputs: Any, training: bool = False, seed: tf.Tensor | None = None) -> Any:
        if not isinstance(inputs, dict):
            return super().call(inputs, training)
        row_count, row_length = (tf.shape(inputs["input_word_ids"])[axis] for axis in (0, 1))
        positions = [inputs["masked_lm_positions"]]
        if self.sentence_head is not None:
            positions.append(inputs.get("next_sentence_positions", tf.zeros([row_count, 1])))
        row_offsets = tf.range(row_count)[:, None] * row_length
        indices = [tf.reshape(tf.cast(p, tf.int32) + row_offsets, [-1]) for p in positions]
        # The last layer computes only the tokens that the heads read.
        inputs = inputs | {"cls_indices": tf.concat(indices, 0)}
        outputs = self.encoder(inputs, training=training, seed=seed, cls_only=True)["cls_output"]
        hidden_states = tf.split(outputs, [tf.size(rows) for rows in indices])

        word_embeddings = self.encoder.embeddings.word_embeddings.value
        logits = {"masked_lm": self.head(hidden_states[0], word_embeddings=word_embeddings)}
        if self.sentence_head is not None:
            logits[_SENTENCE_HEAD] = self.sentence_head(self.encoder.pool(hidden_states[1]))
        return {
            f"{name}_logits": tf.reshape(tf.cast(x, tf.float32), [row_count, -1, x.shape[-1]])
            for name, x in logits.items()
        }

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, *args: Any, **kwargs: Any
    ) -> tf.Tensor:
        """Returns the sum of the heads' mean losses on the batch `x`, which has the labels."""
        return sum(
            tf.math.divide_no_nan(loss_sum, tf.reduce_sum(x[f"{name}_weights"]))
            for name, loss_sum in compute_loss_sums(x, y_pred).items()
        )

    def compile(self, optimizer: Any = None, *args: Any, **kwargs: Any) -> None:
        """Configures training. The default `optimizer` has the learning rate of `pretrain`."""
        if optimizer is None:
            with self.distribute_strategy.scope():
                optimizer = create_optimizer(TrainingConfig(), self.compute_default_learning_rate())
        super().compile(optimizer, *args, **kwargs)

    def fit(self, x: Any = None, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """Pretrains on raw documents, with new pairs and masks in every epoch.

        Args:
            x: Strings, each of which is one document. Rows that are already masked, as a dict of
                the call arguments or a `tf.data.Dataset` of such dicts, go to Keras's own `fit`.
            *args, **kwargs: The arguments of a task's `fit`, where `batch_size` counts rows; and
                the fields of `PretrainingDataConfig`, such as `max_seq_length`, which later calls
                of `evaluate` use too.

        Returns:
            A `keras.callbacks.History`.
        """
        if not keras_inputs.has_token_ids(x):
            names = [f.name for f in dataclasses.fields(PretrainingDataConfig) if f.name in kwargs]
            self._data_config = PretrainingDataConfig(**{name: kwargs.pop(name) for name in names})
        return super().fit(x, *args, **kwargs)

    def _create_fit_data(self, arrays: keras_inputs.PythonData) -> FitData:
        if arrays.y is not None or arrays.sample_weight is not None:
            raise InputError("Pretraining takes only documents: omit `y` and `sample_weight`.")
        if not all(isinstance(document, str) for document in arrays.x):
            raise InputError("`x` must be a list of strings, each of which is one document.")
        return _Documents(self, arrays.x, rows=self.resolve_data_config(self._data_config))

    def resolve_data_config(
        self, config: PretrainingDataConfig, default_length: int | None = None
    ) -> PretrainingDataConfig:
        """Returns `config` with this model's defaults for `max_seq_length` and `sentence_task`.

        Args:
            config: The user's settings.
            default_length: The corpus's own default for `max_seq_length`, if it has one.
        """
        limit = self.encoder.config.max_length
        length = config.max_seq_length or min(default_length or DEFAULT_ROW_LENGTH, self.max_length)
        if length > limit:
            raise InputError(f"`max_seq_length` is {length}, but the model has {limit} positions.")
        sentence_task = resolve_sentence_task(config.sentence_task, self.encoder.config.model_type)
        if self.sentence_head is None:
            if config.sentence_task not in (None, "none"):
                raise InputError(f"`sentence_task={sentence_task}` requires a sentence head.")
            sentence_task = "none"
        return dataclasses.replace(config, max_seq_length=length, sentence_task=sentence_task)

    def compute_default_learning_rate(self) -> float:
        """From scratch, 1e-4 for BERT-Base up to 1e-3 for Tiny; otherwise a fifth of that."""
        rate = 1e-4 * (768 / self.encoder.config.hidden_size) ** 1.3
        return float(f"{rate if self._is_from_scratch else rate / 5:.0e}")

    def get_heads(self) -> list[keras.layers.Layer]:
        return [self.head] + ([] if self.sentence_head is None else [self.sentence_head])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"sentence_head": self.sentence_head is not None}


@dataclasses.dataclass(frozen=True)
class _Documents(FitData):
    """Raw documents, from which `rows` describes how to build the rows."""

    rows: PretrainingDataConfig = dataclasses.field(default_factory=PretrainingDataConfig)

    def prepare_training(self, config: TrainingConfig, max_mismatch_rate: float) -> EpochData:
        if self.class_weight is not None or max_mismatch_rate != MAX_MISMATCH_RATE:
            raise InputError("Pretraining has no labels: omit `class_weight`, `max_mismatch_rate`.")
        return self._prepare(config, is_training=True)

    def prepare_evaluation(self, config: TrainingConfig) -> EpochData:
        return self._prepare(config, is_training=False)

    def _prepare(self, config: TrainingConfig, is_training: bool) -> EpochData:
        tokenizer, batch_size = self.task.tokenizer, config.train_batch_size
        shards = preprocessing.tokenize_texts(self.examples, tokenizer)
        seed = config.random_seed if is_training else EVALUATION_SEED
        dataset = loading.create_dataset(shards, tokenizer, self.rows, seed)
        shard_count = distribution.count_shards(config, self.task.distribute_strategy)
        row_count = None if is_training else dataset.rows_per_epoch
        objective = create_pretraining_objective(
            self.task, dataset, batch_size, shard_count, row_count=row_count
        )
        return EpochData(objective, math.ceil(dataset.rows_per_epoch / batch_size))


def resolve_sentence_task(sentence_task: str | None, model_type: str) -> str:
    """Returns `sentence_task`, or else the one that the family `model_type` is pretrained with."""
    default = get_family(model_type).sentence_task
    if default == "none" and sentence_task not in (None, "none"):
        raise InputError(f"A {model_type} model has no head for `sentence_task={sentence_task}`.")
    return sentence_task or default
