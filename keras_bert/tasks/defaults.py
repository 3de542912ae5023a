"""The default learning rate and number of epochs of fine-tuning.

`benchmarks/defaults.py` compares them with a grid, and docs/scores.md has the results.
"""

import math
from collections.abc import Iterable

import keras

from keras_bert.tasks.base import TaskDefinition

WARMUP_PROPORTION = 0.1
_BASE_HIDDEN_SIZE, _BASE_LEARNING_RATE = 768, 3e-5
_MIN_EPOCHS, _MAX_EPOCHS = 3, 40
_MAX_EPOCHS_FOR_LABELS = 12  # At the higher rate of many labels, more epochs overfit.
_MAX_LABEL_COUNT = 100  # More labels than this change neither default.
_HEAD_ONLY_LEARNING_RATE = 3e-3  # Near the best from 2 to 150 classes, for Tiny and MiniLM.
_LORA_RATE_FACTOR = 10  # The LoRA paper uses 4e-4 where full fine-tuning uses about 3e-5.


def get_default_learning_rate(
    task: TaskDefinition,
    step_count: int = 1,
    trained_weights: Iterable[keras.Variable] | None = None,
) -> float:
    """Returns the peak learning rate for training `task` for `step_count` steps.

    It is 3e-5 for BERT-Base and two classes, and higher for a narrower model or more labels. A
    long run overfits at that rate, so there it falls with the square root of `step_count`.
    If `trained_weights`, by default the trainable ones, include no embedding or transformer
    layer, nothing pretrained can be damaged, and the rate is a linear model's.
    """
    layers: list[keras.Layer] = [task.encoder.embeddings, *task.encoder.layer_stack.blocks]
    trained_ids = map(id, task.trainable_weights if trained_weights is None else trained_weights)
    if {id(weight) for layer in layers for weight in layer.weights}.isdisjoint(trained_ids):
        return _HEAD_ONLY_LEARNING_RATE
    label_factor = (_count_labels(task) / 2) ** 0.3
    rate = _BASE_LEARNING_RATE * _get_width_ratio(task) ** 1.25 * label_factor
    target_step_count = _get_target_step_count(task, _count_labels(task))
    long_run_rate = rate * math.sqrt(2 * target_step_count / max(step_count, 1))
    rate = min(rate, max(long_run_rate, _BASE_LEARNING_RATE))
    return float(f"{rate * (_LORA_RATE_FACTOR if task.encoder.lora_rank else 1):.1e}")


def get_default_epochs(task: TaskDefinition, steps_per_epoch: int) -> int:
    """Returns 3, or more if `steps_per_epoch` is too few for the width or labels of `task`."""
    by_width = min(_get_target_step_count(task, 2) / steps_per_epoch, _MAX_EPOCHS)
    by_labels = _get_target_step_count(task, _count_labels(task)) / steps_per_epoch
    return math.ceil(max(_MIN_EPOCHS, by_width, min(by_labels, _MAX_EPOCHS_FOR_LABELS)))


def _get_target_step_count(task: TaskDefinition, label_count: int) -> float:
    step_count = 130 * math.sqrt(_get_width_ratio(task)) + 25 * label_count
    return step_count * task.step_count_factor


def _get_width_ratio(task: TaskDefinition) -> float:
    return _BASE_HIDDEN_SIZE / task.encoder.config.hidden_size


def _count_labels(task: TaskDefinition) -> int:
    return min(max(len(task.labels), 2), _MAX_LABEL_COUNT)
