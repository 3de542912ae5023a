"""Fits exit heads to the logits of a classifier, and evaluates them on held-out rows."""

from __future__ import annotations

import collections
import functools
import itertools
import logging
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy import special

from keras_bert.compression.early_exit import calibration
from keras_bert.compression.early_exit.calibration import (
    CANDIDATE_THRESHOLDS,
    MIN_ROW_COUNT,
    ExitResults,
    Ranking,
)
from keras_bert.compression.early_exit.ridge import RidgeRegression
from keras_bert.data.examples import TextExample
from keras_bert.data.labels import SINGLE_LABEL
from keras_bert.inference.accelerator import TaskAccelerator
from keras_bert.inference.graph import LayerStackFn, Tensors
from keras_bert.inference.model_metadata import Arrays
from keras_bert.layers import packing
from keras_bert.tasks.classification import class_targets
from keras_bert.tasks.classification.task import Classifier
from keras_bert.tasks.long_text import EncodingContext
from keras_bert.tokenizers import sequences
from keras_bert.utils.progress import track_progress

logger = logging.getLogger(__name__)

# Linear heads gain little from more rows, and each row costs a pass through the encoder.
MAX_TRAINING_ROWS = 20_000
_DEFAULT_HELD_OUT_FRACTION, _PREFERRED_HELD_OUT_COUNT = 0.1, 1000
# Heads are fitted in float32 and also served in int8 and bfloat16, which change each feature by
# about this fraction of the features' magnitude, however little it varies between texts.
_ROUNDING_NOISE = 0.03
_SEQUENCES_PER_CHUNK = 512
_CHARACTERS_PER_TOKEN = 4
_INPUT_TYPES = {"text": tf.string, "text_pair": tf.string, "is_pair": tf.bool}

Examples = Sequence[TextExample]


def add_exit_heads(
    task: Classifier,
    examples: Examples,
    eval_examples: Examples = (),
    eval_fraction: float | None = None,
    seed: int = 0,
    threshold: float | None = None,
) -> dict[str, Any]:
    """Fits exit heads to the logits of `task`, attaches them and sets `task.exit_threshold`.

    Args:
        task: A fine-tuned classifier. Its weights do not change.
        examples: The texts to fit on. Their labels are not used.
        eval_examples: Held-out rows, with or without labels, to calibrate on. If there are fewer
            than `MIN_ROW_COUNT`, part of `examples` is held out instead.
        eval_fraction: The size of that part. By default a tenth, or more for a small file.
        seed: Seeds the split.
        threshold: A threshold to store instead of the calibrated one.

    Returns:
        The metrics on `eval_examples` if they have labels, and `early_exit`, which describes the
        calibration.
    """
    is_labeled = bool(eval_examples) and eval_examples[0].label is not None
    held_out, use_labels = eval_examples, is_labeled
    groups = [[examples[row] for row in rows] for rows in _group_rows(examples)]
    random.Random(seed).shuffle(groups)
    if len(eval_examples) < MIN_ROW_COUNT:
        held_out, use_labels = _pop_held_out_groups(groups, eval_fraction), False
    feature_extractor = _FeatureExtractor(task)
    examples = list(itertools.islice(itertools.chain(*groups), MAX_TRAINING_ROWS))
    task.early_exit.set_heads(*_fit_heads(task, feature_extractor, examples))

    summary: dict[str, Any] = {"examples": len(examples), "held_out_examples": len(held_out)}
    if len(held_out) >= MIN_ROW_COUNT:
        targets = class_targets.encode_targets(task.metadata, held_out) if use_labels else None
        thresholds = CANDIDATE_THRESHOLDS if threshold is None else [0.0, threshold]
        results = _compute_exit_results(task, feature_extractor, held_out, targets, thresholds)
        rankings = _build_rankings(held_out, results, targets) if len(task.labels) == 1 else []
        index = 1
        if threshold is None:
            index = calibration.select_threshold_index(results, rankings)
        full_scores = calibration.compute_scores(results, rankings, 0)
        for name, score in calibration.compute_scores(results, rankings, index).items():
            summary[f"{name}_loss"] = full_scores[name] - score
        threshold = thresholds[index]
        summary["mean_layers"] = float(results.layer_counts[:, index].mean())
    elif threshold is None:
        logger.warning(
            f"Calibration needs {MIN_ROW_COUNT} held-out rows and has {len(held_out)}, so the "
            "stored threshold is 0 and no text exits early. Add rows, or set `exit_threshold`."
        )
    task.exit_threshold = threshold = threshold or 0.0
    metrics = {}
    if is_labeled:
        result = task.evaluate_examples(task, eval_examples)
        metrics = {"examples": len(eval_examples), **result.metrics}
    return metrics | {"early_exit": {"exit_threshold": threshold, **summary}}


class _FeatureGraph:
    """`EarlyExit.compute_features` from raw text, with the interface of an `InferenceGraph`."""

    def __init__(
        self,
        task: Classifier,
        layer_stack_fn: LayerStackFn | None = None,
        token_count: int = packing.TOKENS_PER_MICRO_BATCH,
    ) -> None:
        def compute_rows(micro_batch: sequences.Sequences) -> tf.Tensor:
            batch = packing.concatenate_sequences(micro_batch)
            features, logits = task.early_exit.compute_features(batch, layer_stack_fn)
            return tf.concat([*tf.unstack(features, axis=1), logits], axis=1)

        def run_task(inputs: Tensors) -> Tensors:
            encoded, context, _ = task.preprocess(inputs)
            rows = packing.map_micro_batches(compute_rows, encoded, token_count=token_count)
            return {"rows": rows} | {k: v for k, v in context._asdict().items() if v is not None}

        specs = {name: tf.TensorSpec([None], dtype) for name, dtype in _INPUT_TYPES.items()}
        self._function = tf.function(run_task, [specs], autograph=False)

    def trace_signature(self, _: str) -> None:
        self._function.get_concrete_function()

    def run(self, _: str, inputs: Arrays) -> Arrays:
        return {name: values.numpy() for name, values in self._function(inputs).items()}


class _Chunk(NamedTuple):
    """The sequences that `task.preprocess` makes of consecutive examples.

    Attributes:
        rows: The indices of the examples.
        features: `[sequences, exits, feature_size]`.
        logits: `[sequences, units]`, of the complete model.
        context: The argument of `task.postprocess`.
    """

    rows: slice
    features: np.ndarray
    logits: np.ndarray
    context: EncodingContext


class _FeatureExtractor:
    """Computes the inputs of the exit heads, on the runtime that `task.infer` uses."""

    def __init__(self, task: Classifier) -> None:
        self._units, self._exit_count = len(task.labels), task.encoder.config.num_hidden_layers - 1
        self._sequence_size = _CHARACTERS_PER_TOKEN * task.max_length
        create_graph: Callable[..., Any] = functools.partial(_FeatureGraph, task)
        self._graph = TaskAccelerator(task.encoder, task.max_length, create_graph)

    def generate_chunks(self, examples: Examples) -> Iterator[_Chunk]:
        """Yields the results for `examples` in order, with a bounded number of windows in each."""
        sizes = np.array([len(example.text) + len(example.pair or "") for example in examples])
        chunk_ids = np.cumsum(1 + sizes // self._sequence_size) // _SEQUENCES_PER_CHUNK
        starts = np.unique(chunk_ids, return_index=True)[1].tolist()
        with track_progress(total=len(examples)) as progress:
            for start, stop in itertools.pairwise([*starts, len(examples)]):
                inputs = class_targets.create_inputs(examples[start:stop])
                outputs = {**self._graph.run("features", {k: x.numpy() for k, x in inputs.items()})}
                features, logits = np.split(outputs.pop("rows"), [-self._units], axis=1)
                features = features.reshape(len(logits), self._exit_count, -1)
                yield _Chunk(slice(start, stop), features, logits, EncodingContext(**outputs))
                progress.update(stop - start)


def _group_rows(examples: Examples) -> list[list[int]]:
    """Returns the indices of the `examples` with each first text, such as a reranker's query."""
    groups = collections.defaultdict(list)
    for index, example in enumerate(examples):
        groups[example.text].append(index)
    return list(groups.values())


def _pop_held_out_groups(groups: list[list[TextExample]], fraction: float | None) -> Examples:
    """Removes the held-out rows from `groups`, but never its first group."""
    row_count, held_out = sum(map(len, groups)), list[TextExample]()
    count = (fraction or _DEFAULT_HELD_OUT_FRACTION) * row_count
    if fraction is None:
        count = min(max(count, _PREFERRED_HELD_OUT_COUNT), row_count / 2, MAX_TRAINING_ROWS / 4)
    while len(groups) > 1 and len(held_out) < count:
        held_out += groups.pop()
    return held_out


def _fit_heads(
    task: Classifier, extractor: _FeatureExtractor, examples: Examples
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the arguments of `EarlyExit.set_heads`, fitted to the windows of `examples`."""
    config, units = task.encoder.config, len(task.labels)
    exit_count, feature_size = config.num_hidden_layers - 1, 2 * config.hidden_size
    regressions = [RidgeRegression(feature_size, units) for _ in range(exit_count)]
    for chunk in extractor.generate_chunks(examples):
        for index, regression in enumerate(regressions):
            regression.add_rows(chunk.features[:, index], chunk.logits)
    fits = [regression.solve(_ROUNDING_NOISE) for regression in regressions]
    kernels, biases, errors = map(np.array, zip(*fits, strict=True))
    if task.problem_type == SINGLE_LABEL:
        errors *= 2 * units / (units - 1)  # The variance of the difference between two logits.
    # MacKay's approximation of a sigmoid whose input has Gaussian noise.
    return kernels, biases, 1 / np.sqrt(1 + math.pi / 8 * errors)


def _compute_exit_results(
    task: Classifier,
    extractor: _FeatureExtractor,
    examples: Examples,
    targets: Any,
    thresholds: Sequence[float],
) -> ExitResults:
    """Scores the records of `task.postprocess` at each of `thresholds`, of which the first is 0.

    `targets` is None, or the result of `class_targets.encode_targets` for `examples`.
    """
    is_softmax, chunk_results = task.problem_type == SINGLE_LABEL, []
    compute_served_logits = tf.function(
        lambda *arguments: task.postprocess(*arguments)["logits"],
        autograph=False,
        reduce_retracing=True,
    )
    for rows, features, model_logits, context in extractor.generate_chunks(examples):
        outputs = [task.early_exit.apply_head(features[:, i], i) for i in range(features.shape[1])]
        exit_logits = np.stack([*(logits for logits, _ in outputs), model_logits], axis=1)
        uncertainties = np.stack([uncertainty for _, uncertainty in outputs], axis=1)
        columns, probabilities = [], None
        for threshold in thresholds:
            exits = calibration.find_exits(uncertainties, threshold)
            logits = exit_logits[np.arange(len(exits)), exits]
            logits = compute_served_logits(logits, context).numpy()
            if probabilities is None:
                row_targets = None if targets is None else targets[rows]
                probabilities = _compute_target_probabilities(row_targets, logits, is_softmax)
            accuracies = calibration.compute_accuracies(logits, probabilities, is_softmax)
            columns.append((accuracies, logits[:, 0].copy(), (exits + 1).astype(np.int16)))
        chunk_results.append([np.stack(values, axis=1) for values in zip(*columns, strict=True)])
    return ExitResults(*map(np.concatenate, zip(*chunk_results, strict=True)))


def _compute_target_probabilities(
    targets: Any, model_logits: np.ndarray, is_softmax: bool
) -> np.ndarray:
    """Returns `targets` as the `[rows, units]` probability of each label.

    Without `targets`, those of `model_logits` are used, so that a near tie counts for little.
    """
    if targets is None:
        return special.softmax(model_logits, 1) if is_softmax else special.expit(model_logits)
    if is_softmax:
        return (targets[:, None] == np.arange(model_logits.shape[1])).astype(np.float32)
    return targets if isinstance(targets, np.ndarray) else targets.toarray()


def _build_rankings(examples: Examples, results: ExitResults, targets: Any) -> list[Ranking]:
    """Returns the queries with several rows. Without `targets`, the gain is a softmax."""
    rankings = []
    for rows in map(np.array, _group_rows(examples)):
        model_logits = results.first_logits[rows, 0]
        gains = special.softmax(model_logits) if targets is None else targets[rows, 0].clip(0)
        if len(rows) > 1 and gains.any():
            rankings.append(Ranking(rows, gains))
    return rankings
