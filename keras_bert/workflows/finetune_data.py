"""Reads, splits and summarizes the examples of a fine-tuning run."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_bert.data.config import DataConfig
from keras_bert.data.labels import SINGLE_LABEL
from keras_bert.data.packed_dataset import TokenizedDataset
from keras_bert.data.readers import ExampleReader
from keras_bert.tasks import TASKS, Task, class_weights
from keras_bert.tasks.text_inputs import create_text_tensor
from keras_bert.utils.errors import InputError
from keras_bert.workflows.finetune_config import DEFAULT_EVAL_FRACTION, FinetuningConfig

_TOKENIZATION_BATCH_SIZE = 2048


@dataclasses.dataclass(frozen=True)
class DataSummary:
    """Counts that describe the data of a run.

    Attributes:
        train_count, eval_count: The numbers of training and validation examples.
        long_count: The number of training examples with more tokens than `max_length`.
        class_counts: The number of training targets of each class, most frequent first.
    """

    train_count: int
    eval_count: int
    long_count: int
    class_counts: dict[str, int]


def create_reader(
    task_class: type[Task], config: DataConfig, is_legacy_run: bool = False
) -> ExampleReader:
    """Returns the reader of the labeled files of `task_class`, with the other arguments."""
    if task_class.example_reader is None:
        names = ", ".join(sorted(name for name, other in TASKS.items() if other.example_reader))
        raise InputError(
            f"The task {task_class.task_name} learns from plain text, with `keras-bert pretrain`. "
            f"For labeled files, choose a `task` from {names}."
        )
    return task_class.example_reader(config, is_legacy_run)


def get_eval_fraction(config: FinetuningConfig, labeled: bool) -> float | None:
    """Returns the fraction of `config.train_file` to hold out, if any."""
    if config.eval_file:
        if config.eval_fraction:
            raise InputError("`eval_fraction` replaces `eval_file`: give only one of them.")
        return None
    fraction = config.eval_fraction
    if not fraction and (config.early_stopping_patience or (config.early_exit and labeled)):
        fraction = DEFAULT_EVAL_FRACTION
    if fraction and not labeled:
        raise InputError("Validation needs labels, which `train_file` lacks: give an `eval_file`.")
    return fraction


def split_examples(
    examples: Sequence[Any], fraction: float, seed: int, problem_type: str | None = None
) -> tuple[list[Any], list[Any]]:
    """Splits `examples` into training and validation examples, stratified by label.

    The questions on one context stay together, and so do the unscored rows of one query.

    Args:
        examples: Examples of any task.
        fraction: The fraction to hold out.
        seed: Seeds the selection.
        problem_type: For a single label, each class keeps at least one training example.
    """
    groups = collections.defaultdict(list)
    for index, example in enumerate(examples):
        key = getattr(example, "group_key", None) or getattr(example, "context", index)
        groups[key].append(index)
    ordered = list(groups.values())
    random.Random(seed).shuffle(ordered)
    strata = [_get_stratum(example) for example in examples]
    ordered.sort(key=lambda group: strata[group[0]])

    # Systematic sampling of the sorted groups gives each stratum its proportion.
    remaining, held_out = collections.Counter(strata), set[int]()
    for group, seen in zip(ordered, itertools.accumulate(map(len, ordered)), strict=True):
        stratum = strata[group[0]]
        is_last = problem_type == SINGLE_LABEL and remaining[stratum] <= len(group)
        if len(held_out) + len(group) / 2 <= fraction * seen and not is_last:
            held_out.update(group)
            remaining[stratum] -= len(group)
    if not 0 < len(held_out) < len(examples):
        raise InputError(
            f"`eval_fraction={fraction}` holds out {len(held_out)} of {len(examples)} examples: "
            "change it, or give an `eval_file`."
        )
    training = [example for index, example in enumerate(examples) if index not in held_out]
    return training, [examples[index] for index in sorted(held_out)]


def _get_stratum(example: Any) -> tuple[float, str]:
    """Returns a sort key of `example`. Equal labels and close numbers are adjacent."""
    label: Any = getattr(example, "label", None)
    if label is None:
        label = sorted({entity.label for entity in getattr(example, "entities", ())})
    try:
        return float(np.nan_to_num(float(label))), ""
    except (TypeError, ValueError):
        return 0.0, str(label)


def summarize_data(
    task: Task,
    examples: Sequence[Any],
    dataset: TokenizedDataset,
    eval_count: int,
    labeled: bool = True,
) -> DataSummary:
    """Counts the classes and long texts of the training `examples`, tokenized as `dataset`."""
    counts = class_weights.count_classes(dataset, len(task.labels)) if labeled else None
    by_label = {} if counts is None else dict(zip(task.labels, counts.tolist(), strict=True))
    class_counts = dict(collections.Counter(by_label).most_common())
    long_count = _count_long_examples(task, examples, is_joined=dataset.lengths.shape[1] == 1)
    return DataSummary(len(examples), eval_count, long_count, class_counts)


def _count_long_examples(task: Task, examples: Sequence[Any], is_joined: bool) -> int:
    """`is_joined` tells whether the texts of an example share one sequence."""
    count, separator_count = 0, task.tokenizer.separator_count
    for chunk in itertools.batched(examples, _TOKENIZATION_BATCH_SIZE):
        rows = [task.get_example_texts(example) or [""] for example in chunk]
        ids = task.tokenizer.encode(create_text_tensor([text for row in rows for text in row]))
        starts = np.cumsum([0, *map(len, rows[:-1])])
        combine = np.add if is_joined else np.maximum
        lengths = combine.reduceat(ids.row_lengths().numpy() + separator_count, starts)
        count += int(np.sum(lengths - separator_count + 2 > task.max_length))
    return count
