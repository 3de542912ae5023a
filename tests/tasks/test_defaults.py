"""The defaults that docs/finetuning.md states."""

from types import SimpleNamespace

import pytest

from keras_bert.tasks import defaults


def create_task(hidden_size, label_count, lora_rank=None, task_name="classify"):
    encoder = SimpleNamespace(config=SimpleNamespace(hidden_size=hidden_size), lora_rank=lora_rank)
    return SimpleNamespace(encoder=encoder, labels=range(label_count), task_name=task_name)


@pytest.mark.parametrize(
    ("task_arguments", "step_count", "expected"),
    [
        ((768, 2), 100_000, 3e-5),
        ((768, 2, 8), 300, 3e-4),
        ((128, 2), 300, 2.8e-4),
        ((128, 10_000), 300, 9.1e-4),
        ((128, 2), 1_000_000, 3e-5),
    ],
)
def test_default_learning_rate_matches_manual(task_arguments, step_count, expected):
    assert defaults.get_default_learning_rate(create_task(*task_arguments), step_count) == expected


@pytest.mark.parametrize(
    ("task_arguments", "steps_per_epoch", "expected"),
    [
        ((768, 2), 2000, 3),
        ((768, 2), 18, 10),
        ((128, 2), 1, 40),
        ((128, 100), 100, 12),
        ((768, 2, None, "tag"), 18, 20),
    ],
)
def test_default_epochs_match_manual(task_arguments, steps_per_epoch, expected):
    assert defaults.get_default_epochs(create_task(*task_arguments), steps_per_epoch) == expected
