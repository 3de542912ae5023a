"""Early exit: a sequence skips the remaining layers once a head on one layer is confident.

This follows FastBERT (Liu et al., 2020), with linear heads. `compression.early_exit` fits them.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert.checkpoints import Checkpoint
from keras_bert.checkpoints.huggingface import CONFIG_FILE, EXIT_HEADS_DIRECTORY
from keras_bert.inference.exit_threshold import EXIT_THRESHOLD, validate_exit_threshold
from keras_bert.inference.graph import LayerStackFn
from keras_bert.layers.packing import Batch
from keras_bert.layers.weight_monitor import WeightMonitor
from keras_bert.tasks import serialization
from keras_bert.tasks.base import TaskDefinition
from keras_bert.tasks.classification.exit_heads import (
    PARAMETER_NAMES,
    ExitHeads,
    is_head_only_digest,
    pool_features,
)
from keras_bert.utils import compat, segment_ops
from keras_bert.utils.errors import InputError
from keras_bert.utils.format_versions import FORMAT_VERSIONS, check_format_version

logger = logging.getLogger(__name__)

_CONFIG_PATH = f"{EXIT_HEADS_DIRECTORY}/{CONFIG_FILE}"


class EarlyExit:
    """Runs and stores the exit heads of a task with one row of logits for each sequence.

    The heads apply to `infer` and to exports, for as long as every weight has the value that they
    were fitted to.

    Args:
        task: The task.
        is_softmax: Whether its logits are those of exclusive classes.

    Attributes:
        heads: The heads. The task must hold them as its `exit_heads`, for Keras to store them.
    """

    def __init__(self, task: TaskDefinition, is_softmax: bool) -> None:
        self._task, self._is_softmax = task, is_softmax
        self.heads = ExitHeads(self._has_digest)
        self._digest_cache, self._threshold_lock = _DigestCache(), threading.RLock()

    @property
    def threshold(self) -> float | None:
        """The threshold, or None if there are no heads that match the task's weights."""
        return self.heads.threshold if self.heads.matches_model() else None

    def set_threshold(self, threshold: float) -> None:
        """Sets the uncertainty `threshold` below which a sequence exits."""
        self.heads.set_threshold(validate_exit_threshold(threshold, self.heads.matches_model()))

    def set_heads(self, kernels: Any, biases: Any, scales: Any) -> None:
        """Attaches `kernels`, `biases` and `scales` to the current weights, at a threshold of 0."""
        self.heads.assign([kernels, biases, scales], self.compute_model_digest())

    def create_placeholder_heads(self, config: dict[str, Any] | None, threshold: float) -> None:
        """Creates the heads that `config` describes in a `.keras` file of release 0.2.0."""
        threshold = validate_exit_threshold(threshold, config is not None)
        assert config is not None
        count, size, units = (config[key] for key in ("exit_count", "feature_size", "units"))
        arrays = map(np.zeros, [(count, size, units), (count, units), (count,)])
        self.heads.assign(list(arrays), config["model_digest"], threshold)

    def compute_model_digest(self) -> str:
        """Returns the SHA-256 of the weights as a model directory has them, with LoRA merged."""
        create_checkpoint = functools.partial(serialization.create_checkpoint, self._task)
        with tf.init_scope(), compat.disable_autocast():
            return self._digest_cache.get_digest(self._task.weights, create_checkpoint)

    @contextlib.contextmanager
    def hold_threshold(self, disables_exits: bool = False) -> Iterator[None]:
        """Keeps other threads from the threshold, which `disables_exits` sets to 0 meanwhile."""
        with contextlib.ExitStack() as stack:
            if self.heads.model_digest is not None:
                stack.enter_context(self._threshold_lock)
                if disables_exits:
                    self.heads.threshold_variable.assign(0.0)
                    stack.callback(self.heads.threshold_variable.assign, self.heads.threshold)
            yield

    def read_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Restores the heads in `checkpoint`, if it has any that match the task's weights."""
        if not (stored := checkpoint.json_files.get(_CONFIG_PATH)):
            return
        location = f"{checkpoint.name}/{EXIT_HEADS_DIRECTORY}"
        check_format_version("model_directory", stored.get("format_version"), location)
        try:
            if self._has_digest(stored["heads"]["model_digest"]):
                arrays = checkpoint.module_weights[EXIT_HEADS_DIRECTORY]
                self.set_heads(*(arrays[name] for name in PARAMETER_NAMES))
                self.set_threshold(stored[EXIT_THRESHOLD])
            else:
                logger.warning("%s was fitted to other weights, and is not used.", location)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{location} is damaged: {error!r}.") from None

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Adds the heads to `checkpoint`, if they match the task's weights."""
        if self.heads.matches_model():
            checkpoint.json_files[_CONFIG_PATH] = {
                "format_version": FORMAT_VERSIONS["model_directory"],
                EXIT_THRESHOLD: self.heads.threshold,
                "heads": {"model_digest": self.heads.model_digest},
            }
            arrays = {name: variable.numpy() for name, variable in self.heads.parameters.items()}
            checkpoint.module_weights[EXIT_HEADS_DIRECTORY] = arrays

    def compute_logits(self, batch: Batch, layer_stack_fn: LayerStackFn | None) -> tf.Tensor:
        """Returns the logits of each sequence of `batch`, from the layer at which it exits."""
        run_layers = layer_stack_fn or self._task.encoder.layer_stack.apply_to_sequences
        return self._run_until_exit(run_layers, 0, *self._embed_sequences(batch))

    def compute_features(
        self, batch: Batch, layer_stack_fn: LayerStackFn | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Runs all layers on a packed `batch`.

        Returns:
            The inputs of the heads, `[sequences, exits, feature_size]`, and the model's logits.
        """
        run_layers = layer_stack_fn or self._task.encoder.layer_stack.apply_to_sequences
        hidden_states, lengths, type_ids = self._embed_sequences(batch)
        features = []
        for index in range(self._task.encoder.config.num_hidden_layers - 1):
            hidden_states = run_layers(
                hidden_states, lengths, start_layer=index, stop_layer=index + 1
            )
            features.append(pool_features(hidden_states, lengths, type_ids))
        return tf.stack(features, 1), self._run_last_layer(run_layers, hidden_states, lengths)

    def apply_head(self, features: tf.Tensor, exit_index: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the logits of head `exit_index` for `features`, and their uncertainty.

        The uncertainty is the entropy divided by its maximum. For sigmoid outputs, it is that of
        the least certain label.
        """
        logits, calibrated_logits = self.heads.compute_logits(features, exit_index)
        if not self._is_softmax:
            margins = tf.reduce_min(tf.abs(calibrated_logits), axis=1)
            calibrated_logits = tf.stack([margins, tf.zeros_like(margins)], axis=1)
        log_probabilities = tf.nn.log_softmax(calibrated_logits)
        entropy = -tf.reduce_sum(tf.exp(log_probabilities) * log_probabilities, axis=1)
        return logits, entropy / math.log(calibrated_logits.shape[1])

    def _has_digest(self, digest: str) -> bool:
        """Returns whether `digest` identifies the current weights."""
        if not is_head_only_digest(digest):
            return digest == self.compute_model_digest()
        # The first match binds the heads to all the weights. That occurs during loading, as Keras
        # reads every property of a model, and `metadata` after `head`.
        with tf.init_scope(), compat.disable_autocast():
            layer_count = self._task.encoder.config.num_hidden_layers
            if digest != f"{layer_count}-{self._task.compute_head_digest()}":
                return False
        self.heads.model_digest = self.compute_model_digest()
        return True

    def _embed_sequences(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the embeddings of `batch` in sequence order, the lengths and token types."""
        embeddings, context = self._task.encoder.embed(batch, skip_padding=True)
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
        if layer_index == self._task.encoder.config.num_hidden_layers - 1:
            return self._run_last_layer(run_layers, hidden_states, lengths)
        hidden_states = run_layers(
            hidden_states, lengths, start_layer=layer_index, stop_layer=layer_index + 1
        )
        features = pool_features(hidden_states, lengths, type_ids)
        logits, uncertainty = self.apply_head(features, layer_index)
        continues = ~(uncertainty < self.heads.threshold_variable)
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
        config = self._task.encoder.config
        cls_only = config.classifier_pooling == "cls"
        hidden_states = run_layers(
            hidden_states, lengths, start_layer=config.num_hidden_layers - 1, cls_only=cls_only
        )
        lengths = tf.ones_like(lengths) if cls_only else lengths
        batch = {
            "cls_indices": segment_ops.compute_offsets(lengths),
            "input_mask": segment_ops.compute_segment_ids_and_positions(lengths)[0] + 1,
        }
        return tf.cast(self._task.apply_head(hidden_states, batch, None), tf.float32)


class _DigestCache:
    """Holds the digest of a model until one of its weights changes, by whatever means."""

    def __init__(self) -> None:
        self._weight_ids: list[int] = []
        self._digest: str | None = None
        self._lock = threading.Lock()

    def get_digest(
        self, weights: Sequence[keras.Variable], create_checkpoint: Callable[[], Checkpoint]
    ) -> str:
        """Returns the digest of the result of `create_checkpoint`, which depends on `weights`."""
        with self._lock:
            if self._weight_ids != (weight_ids := list(map(id, weights))):
                self._monitor = WeightMonitor([weight.value for weight in weights])
                self._monitor.take_snapshot()
                self._weight_ids, self._digest = weight_ids, None
            if self._monitor.has_changed() or self._digest is None:
                self._digest, digest = None, hashlib.sha256()
                for _, value in sorted(create_checkpoint().weights.items()):
                    # Adding 0 replaces -0 by 0, as merging a new LoRA adapter does.
                    digest.update(np.add(value, 0, dtype="<f4", order="C"))
                self._digest = digest.hexdigest()
            return self._digest
