"""The default learning rate and number of epochs of fine-tuning.

`benchmarks/defaults.py` compares them with a grid, and docs/scores.md has the results.
"""

import math
from collections.abc import Iterable
from typing import Any

WARMUP_PROPORTION = 0.1
_BASE_HIDDEN_SIZE, _BASE_LEARNING_RATE = 768, 3e-5
_MIN_EPOCHS, _MAX_EPOCHS = 3, 40
_MAX_EPOCHS_FOR_LABELS = 12  # At the higher rate of many labels, more epochs overfit.
_MAX_LABEL_COUNT = 100  # More labels than this change neither default.
_TAGGER_STEP_FACTOR = 2  # Few words are entities, so a tagger learns them late.
_HEAD_ONLY_LEARNING_RATE = 3e-3  # Near the best from 2 to 150 classes, for Tiny and MiniLM.
_LORA_RATE_FACTOR = 10  # The LoRA paper uses 4e-4 where full fine-tuning uses about 3e-5.


def get_default_learning_rate(task: Any, step_count: int = 1, is_head_only: bool = False) -> float:
    """Returns the peak learning rate for training the `Task` `task` for `step_count` steps.

    It is 3e-5 for BERT-Base and two classes, and higher for a narrower model or more labels. A
    long run overfits at that rate, so there it falls with the square root of `step_count`.
    With `is_head_only`, no pretrained layer can be damaged, and the rate is a linear model's.
    """
    if is_head_only:
        return _HEAD_ONLY_LEARNING_RATE
    label_factor = (_count_labels(task) / 2) ** 0.3
    rate = _BASE_LEARNING_RATE * _get_width_ratio(task) ** 1.25 * label_factor
    target_step_count = _get_target_step_count(task, _count_labels(task))
    long_run_rate = rate * math.sqrt(2 * target_step_count / max(step_count, 1))
    rate = min(rate, max(long_run_rate, _BASE_LEARNING_RATE))
    return float(f"{rate * (_LORA_RATE_FACTOR if task.encoder.lora_rank else 1):.1e}")


def is_encoder_frozen(task: Any, trained_weights: Iterable[Any]) -> bool:
    """Returns whether no embedding or transformer layer of `task` is among `trained_weights`."""
    layers = [task.encoder.embeddings, *task.encoder.layer_stack.blocks]
    return {id(w) for layer in layers for w in layer.weights}.isdisjoint(map(id, trained_weights))


def get_default_epochs(task: Any, steps_per_epoch: int) -> int:
    """Returns 3, or more if that leaves too few steps for a narrow model or for many labels."""
    by_width = min(_get_target_step_count(task, 2) / steps_per_epoch, _MAX_EPOCHS)
    by_labels = _get_target_step_count(task, _count_labels(task)) / steps_per_epoch
    return math.ceil(max(_MIN_EPOCHS, by_width, min(by_labels, _MAX_EPOCHS_FOR_LABELS)))


def _get_target_step_count(task: Any, label_count: int) -> float:
    step_count = 130 * math.sqrt(_get_width_ratio(task)) + 25 * label_count
    return step_count * (_TAGGER_STEP_FACTOR if task.task_name == "tag" else 1)


def _get_width_ratio(task: Any) -> float:
    return _BASE_HIDDEN_SIZE / task.encoder.config.hidden_size


def _count_labels(task: Any) -> int:
    return min(max(len(task.labels), 2), _MAX_LABEL_COUNT)
