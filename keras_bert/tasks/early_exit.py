"""Early exit: a sequence skips the remaining layers once a head on one layer is confident.

This follows FastBERT (Liu et al., 2020), with linear heads. `workflows.exit_fitting` fits them.
"""

from __future__ import annotations

import functools
import math
from typing import Any, Self

import tensorflow as tf

from keras_bert.checkpoints import Checkpoint
from keras_bert.checkpoints.huggingface import CONFIG_FILE, EXIT_HEADS_DIRECTORY
from keras_bert.data.labels import SINGLE_LABEL
from keras_bert.layers.exit_heads import ExitHeads, pool_features
from keras_bert.layers.packing import Batch
from keras_bert.tasks.base import Task
from keras_bert.tasks.inference import LayerStackFn
from keras_bert.utils import segment_ops
from keras_bert.utils.errors import InputError
from keras_bert.utils.exit_threshold import EXIT_THRESHOLD, validate_exit_threshold
from keras_bert.utils.format_versions import FORMAT_VERSIONS, check_format_version

_CONFIG_PATH = f"{EXIT_HEADS_DIRECTORY}/{CONFIG_FILE}"


class EarlyExitTask(Task):
    """A task with one row of logits for each sequence, which exit heads can predict early.

    The heads apply to `infer` and to exports. They stop applying when training changes the model.

    Args:
        *args, **kwargs: See `Task`.
        exit_heads: The arguments of `ExitHeads`, or None for no heads.
        exit_threshold: A sequence exits at the first head whose uncertainty, from 0 to 1, is below
            this. With 0, every sequence runs all layers.
    """

    problem_type: str

    def __init__(
        self,
        *args: Any,
        exit_heads: dict[str, Any] | None = None,
        exit_threshold: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.exit_heads: ExitHeads | None = None
        if exit_heads is not None:
            self.set_exit_heads(ExitHeads(**exit_heads))
        if exit_threshold is not None:
            self.exit_threshold = exit_threshold

    def set_exit_heads(self, exit_heads: ExitHeads) -> None:
        """Attaches `exit_heads`, with an `exit_threshold` of 0."""
        self.exit_heads, self._exit_threshold = exit_heads, 0.0
        # An export's loader finds this variable by name, to override it.
        self._threshold_variable = tf.Variable(0.0, trainable=False, name=EXIT_THRESHOLD)

    @property
    def exit_threshold(self) -> float | None:
        """The threshold, or None if the model has no heads that match its weights."""
        return self._exit_threshold if self._has_current_heads() else None

    @exit_threshold.setter
    def exit_threshold(self, value: float) -> None:
        self._exit_threshold = validate_exit_threshold(value, self.exit_heads is not None)
        self._threshold_variable.assign(self._exit_threshold)

    def compute_model_digest(self) -> str:
        """Returns a value that changes whenever the model is trained or loses layers."""
        with tf.init_scope():
            return f"{self.encoder.config.num_hidden_layers}-{self._compute_head_digest()}"

    def compute_inference_outputs(
        self, batch: Batch, layer_stack_fn: LayerStackFn | None = None
    ) -> tf.Tensor:
        # Repacking needs dynamic shapes, so a batch for XLA runs all layers.
        if self.exit_threshold is None or batch["input_word_ids"].shape.is_fully_defined():
            return super().compute_inference_outputs(batch, layer_stack_fn)
        run_layers = layer_stack_fn or self.encoder.layer_stack.apply_to_sequences
        return self._run_until_exit(run_layers, 0, *self._embed_sequences(batch))

    def compute_exit_features(
        self, batch: Batch, layer_stack_fn: LayerStackFn | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Runs all layers on a packed `batch`.

        Returns:
            The inputs of the heads, `[sequences, exits, feature_size]`, and the model's logits.
        """
        run_layers = layer_stack_fn or self.encoder.layer_stack.apply_to_sequences
        hidden_states, lengths, type_ids = self._embed_sequences(batch)
        features = []
        for index in range(self.encoder.config.num_hidden_layers - 1):
            hidden_states = run_layers(
                hidden_states, lengths, start_layer=index, stop_layer=index + 1
            )
            features.append(pool_features(hidden_states, lengths, type_ids))
        return tf.stack(features, 1), self._run_last_layer(run_layers, hidden_states, lengths)

    def apply_exit_head(self, features: tf.Tensor, exit_index: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns one head's logits, `[sequences, units]`, and its uncertainty, `[sequences]`.

        The uncertainty is the entropy divided by its maximum. For sigmoid outputs, it is that of
        the least certain label.
        """
        assert self.exit_heads is not None
        logits, calibrated_logits = self.exit_heads(features, exit_index=exit_index)
        if self.problem_type != SINGLE_LABEL:
            margins = tf.reduce_min(tf.abs(calibrated_logits), axis=1)
            calibrated_logits = tf.stack([margins, tf.zeros_like(margins)], axis=1)
        log_probabilities = tf.nn.log_softmax(calibrated_logits)
        entropy = -tf.reduce_sum(tf.exp(log_probabilities) * log_probabilities, axis=1)
        return logits, entropy / math.log(calibrated_logits.shape[1])

    def get_settings(self) -> dict[str, Any]:
        threshold = self.exit_threshold
        return super().get_settings() | ({} if threshold is None else {EXIT_THRESHOLD: threshold})

    def get_config(self) -> dict[str, Any]:
        # Keras saves the weights of outdated heads too, so it must be able to create them.
        heads = {"exit_heads": self.exit_heads.get_config()} if self.exit_heads else {}
        return super().get_config() | heads

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, *args: Any, **settings: Any) -> Self:
        threshold = settings.pop(EXIT_THRESHOLD, None)
        task = super().from_checkpoint(checkpoint, *args, **settings)
        if stored := checkpoint.json_files.get(_CONFIG_PATH):
            location = f"{checkpoint.name}/{EXIT_HEADS_DIRECTORY}"
            check_format_version("model_directory", stored.get("format_version"), location)
            try:
                if stored["heads"]["model_digest"] == task.compute_model_digest():
                    heads = ExitHeads(**stored["heads"])
                    arrays = checkpoint.module_weights[EXIT_HEADS_DIRECTORY]
                    heads.set_weights([arrays[weight.name] for weight in heads.weights])
                    task.set_exit_heads(heads)
                    task.exit_threshold = stored[EXIT_THRESHOLD]
            except (KeyError, TypeError, ValueError) as error:
                raise InputError(f"{location} is damaged: {error!r}.") from None
        if threshold is not None:
            task.exit_threshold = threshold
        return task

    def to_checkpoint(self) -> Checkpoint:
        checkpoint = super().to_checkpoint()
        if self.exit_heads is not None and self.exit_threshold is not None:
            checkpoint.json_files[_CONFIG_PATH] = {
                "format_version": FORMAT_VERSIONS["model_directory"],
                EXIT_THRESHOLD: self.exit_threshold,
                "heads": self.exit_heads.get_config(),
            }
            arrays = {weight.name: weight.numpy() for weight in self.exit_heads.weights}
            checkpoint.module_weights[EXIT_HEADS_DIRECTORY] = arrays
        return checkpoint

    def _has_current_heads(self) -> bool:
        heads = self.exit_heads
        return heads is not None and heads.model_digest == self.compute_model_digest()

    def _embed_sequences(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the embeddings in the order of the sequences, their lengths and token types."""
        embeddings, context = self.encoder.embed(batch, skip_padding=True)
        sequence_ids, type_ids = (
            tf.gather(tf.reshape(batch[name], [-1]), batch["token_indices"])
            for name in ("input_mask", "input_type_ids")
        )
        lengths = segment_ops.count_per_segment(sequence_ids - 1, tf.size(batch["cls_indices"]))
        token_indices = context.layout.get_token_indices(batch["token_indices"])
        return tf.gather(embeddings, token_indices), lengths, type_ids

    def _run_until_exit(
        self,
        run_layers: LayerStackFn,
        layer_index: int,
        hidden_states: tf.Tensor,
        lengths: tf.Tensor,
        type_ids: tf.Tensor,
    ) -> tf.Tensor:
        """Returns the logits of the sequences that enter the layer `layer_index`."""
        if layer_index == self.encoder.config.num_hidden_layers - 1:
            return self._run_last_layer(run_layers, hidden_states, lengths)
        hidden_states = run_layers(
            hidden_states, lengths, start_layer=layer_index, stop_layer=layer_index + 1
        )
        features = pool_features(hidden_states, lengths, type_ids)
        logits, uncertainty = self.apply_exit_head(features, layer_index)
        continues = ~(uncertainty < self._threshold_variable)
        remaining = segment_ops.find_true_indices(continues)

        def run_remaining_sequences() -> tf.Tensor:
            sequence_ids, _ = segment_ops.compute_segment_ids_and_positions(lengths)
            tokens = segment_ops.find_true_indices(tf.gather(continues, sequence_ids))
            select = functools.partial(tf.gather, indices=tokens)
            inputs = select(hidden_states), tf.gather(lengths, remaining), select(type_ids)
            later_logits = self._run_until_exit(run_layers, layer_index + 1, *inputs)
            return tf.tensor_scatter_nd_update(logits, remaining[:, None], later_logits)

        return tf.cond(tf.size(remaining) > 0, run_remaining_sequences, lambda: logits)

    def _run_last_layer(
        self, run_layers: LayerStackFn, hidden_states: tf.Tensor, lengths: tf.Tensor
    ) -> tf.Tensor:
        config = self.encoder.config
        cls_only = config.classifier_pooling == "cls"
        hidden_states = run_layers(
            hidden_states, lengths, start_layer=config.num_hidden_layers - 1, cls_only=cls_only
        )
        lengths = tf.ones_like(lengths) if cls_only else lengths
        batch = {
            "cls_indices": segment_ops.compute_offsets(lengths),
            "input_mask": segment_ops.compute_segment_ids_and_positions(lengths)[0] + 1,
        }
        return tf.cast(self.apply_head(hidden_states, batch, None), tf.float32)
