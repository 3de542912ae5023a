"""One forward and backward pass, which measures how the task's outputs depend on each sublayer.

An error `e` in one token's residual sum changes the outputs by about `gradient @ e`. As in K-FAC
(Martens and Grosse, 2015), the square of that is factored into a weight for each token and one
metric for all tokens. For a classifier, the last layers thus count little besides `[CLS]`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np
import tensorflow as tf

from keras_bert.compression.pruning.moments import Moments
from keras_bert.compression.pruning.sublayers import Sublayer, list_sublayers
from keras_bert.layers.packing import Batch
from keras_bert.tasks import Task
from keras_bert.tasks.losses import Loss
from keras_bert.utils.progress import track_progress

# Relative to the mean weight. It regularizes a layer whose gradient reaches only a few tokens.
_MIN_TOKEN_WEIGHT = 0.03


class CalibrationBatch(NamedTuple):
    """A packed `batch` with `target_weights`, the `task` that runs it, and that task's `loss`."""

    task: Task
    batch: Batch
    loss: Loss


@dataclasses.dataclass
class SublayerStatistics:
    """What the original model computes in one sublayer. The lists have an array for each batch.

    Attributes:
        moments: The weighted moments of its features.
        gradient_gram: The `[hidden_size, hidden_size]` Gram matrix of the residual sums' gradients.
        sums: The `[tokens, hidden_size]` residual sums, in bfloat16 to halve their memory.
        token_weights: `[tokens]`, the norms of those gradients.
    """

    moments: Moments
    gradient_gram: np.ndarray
    sums: list[np.ndarray] = dataclasses.field(default_factory=list)
    token_weights: list[np.ndarray] = dataclasses.field(default_factory=list)


def collect_statistics(batches: Sequence[CalibrationBatch], seed: int) -> list[SublayerStatistics]:
    """Returns the statistics of each sublayer, in the order of `list_sublayers`.

    Args:
        batches: Their tasks are trained, and share one encoder in float32.
        seed: Seeds the noise in the outputs, from which the gradients come.
    """
    encoder = batches[0].task.encoder
    sublayers, size = list_sublayers(encoder.layer_stack), encoder.config.hidden_size
    statistics = [
        SublayerStatistics(
            Moments(sublayer.unit_count * sublayer.unit_size, 0, sublayer.output_bias is not None),
            np.zeros((size, size), np.float32),
        )
        for sublayer in sublayers
    ]
    random = np.random.default_rng(seed)
    for batch in track_progress(batches, unit="batches"):
        _add_batch(statistics, sublayers, batch, random)
    return statistics


def _add_batch(
    statistics: Sequence[SublayerStatistics],
    sublayers: Sequence[Sublayer],
    calibration_batch: CalibrationBatch,
    random: np.random.Generator,
) -> None:
    task, batch, loss = calibration_batch
    hidden_states, context = task.encoder.embed(batch, skip_padding=True)
    sequence_ids = context.layout.flatten(batch["input_mask"]).numpy()
    starts = np.flatnonzero(np.diff(sequence_ids, prepend=0))
    features, sums = [], []
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(hidden_states)
        for sublayer in sublayers:
            features.append(sublayer.compute_features(hidden_states, context))
            sums.append(sublayer.compute_sums(hidden_states, features[-1]))
            hidden_states = sublayer.normalize_output(sums[-1])
        if (final_norm := task.encoder.layer_stack.final_norm) is not None:
            hidden_states = final_norm(hidden_states)

        def get_hidden_states(*_: tf.Tensor, cls_only: bool = False) -> tf.Tensor:
            return tf.gather(hidden_states, starts) if cls_only else hidden_states

        outputs = task.forward(batch, layer_stack_fn=get_hidden_states)
        # The distance to the model's own outputs has no gradient, so the teacher's are perturbed.
        noise = random.normal(0, np.std(outputs) or 1, outputs.shape).astype(np.float32)
        distances = loss.compute_distillation(batch, outputs, tf.constant(outputs.numpy() + noise))
        total = tf.reduce_sum(distances * batch["target_weights"])
    gradients = [np.asarray(gradient) for gradient in tape.gradient(total, sums)]

    # Gradient norms span orders of magnitude, and a few sequences would decide everything. After
    # scaling, a sequence's weight is proportional to its norm instead of the squared norm.
    squares = sum(np.square(gradient).sum(axis=1) for gradient in gradients)
    lengths = np.diff(starts, append=len(sequence_ids))
    scales = np.repeat((np.add.reduceat(squares, starts) / lengths + 1e-20) ** -0.25, lengths)
    for index, result in enumerate(statistics):
        gradient = gradients[index] * scales[:, None].astype(np.float32)
        weights = np.square(gradient).sum(axis=1)
        # Without the root, 3% of the tokens have most of the weight, and the fits overfit them.
        weights = np.sqrt(weights + _MIN_TOKEN_WEIGHT * weights.mean() + 1e-20)
        result.moments.add_rows(np.asarray(features[index]), gradient[:, :0], weights)
        result.gradient_gram += gradient.T @ gradient
        result.sums.append(np.asarray(sums[index]).astype(ml_dtypes.bfloat16))
        result.token_weights.append(weights)
