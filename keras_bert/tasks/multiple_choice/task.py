"""Selects the best of any number of choices for a text."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from keras_bert.data.examples import ChoiceExample
from keras_bert.data.packed_dataset import TokenizedDataset
from keras_bert.inference.graph import Preprocessed, Tensors
from keras_bert.inference.prediction import Model
from keras_bert.layers.packing import Batch
from keras_bert.tasks import metrics, round_trip
from keras_bert.tasks.base import TaskDefinition
from keras_bert.tasks.keras_facade import Task
from keras_bert.tasks.losses import MASK_VALUE, Loss
from keras_bert.tasks.multiple_choice.loss import ChoiceLoss
from keras_bert.tasks.multiple_choice.reader import ChoiceReader
from keras_bert.tokenizers import sequences
from keras_bert.utils import segment_ops
from keras_bert.utils.errors import InputError


@keras.saving.register_keras_serializable("keras_bert")
class MultipleChoice(Task):
    """Scores each pair of the text and a choice, with a softmax over the choices.

    `infer(texts, choices)` takes a list of choices for each text. The lists may differ in length.
    An empty string is not a choice: its score is 0, and it pads the signature's `choices` input.
    A record has `choice`, the index of the best choice or -1 if there is none, and `scores` and
    `logits` with one value for each choice.

    Args:
        *args, **kwargs: See `TaskDefinition`.
    """

    task_name = "multiple_choice"
    architecture = "ForMultipleChoice"
    head_name = "multiple_choice"
    needs_pooler = True
    example_reader = ChoiceReader
    signature_inputs: ClassVar = {"serving_default": ["text", "choices"]}
    input_schema: ClassVar = {"choices": {"dtype": "string", "shape": [None]}}
    output_schema: ClassVar = {
        "choice": "choice",
        "scores": {"values": "scores", "count": "count"},
        "logits": {"values": "logits", "count": "count"},
        "truncated": "truncated",
    }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.head = self.encoder.create_head(self.head_name, 1)

    def preprocess(self, inputs: Tensors) -> Preprocessed:
        """Builds a sequence for each non-empty choice in `inputs`, of `[texts, max_choices]`."""
        shape = tf.shape(inputs["choices"])
        choices = tf.reshape(inputs["choices"], [-1])
        indices = segment_ops.find_true_indices(choices != "")
        text_indices = indices // tf.maximum(shape[1], 1)
        # Each text is tokenized once, however many choices it has.
        texts = sequences.Spans.from_ragged(self.tokenizer.encode(inputs["text"]))
        first = sequences.Spans(texts.ids, *(tf.gather(x, text_indices) for x in texts[1:]))
        second = sequences.Spans.from_ragged(self.tokenizer.encode(tf.gather(choices, indices)))
        lengths = sequences.compute_kept_lengths(
            self.tokenizer, self.max_length, first.lengths, second.lengths
        )
        side = self.tokenizer.truncation_side
        joined = sequences.add_special_tokens(
            self.tokenizer, first.truncate(lengths[0], side), second.truncate(lengths[1], side)
        )
        truncated = lengths[0] + lengths[1] < first.lengths + second.lengths
        return Preprocessed(joined, (indices, shape, truncated))

    @property
    def reads_cls_only(self) -> bool:
        return self.encoder.config.classifier_pooling == "cls"

    def apply_head(
        self, hidden_states: tf.Tensor, batch: Batch, seed: tf.Tensor | None
    ) -> tf.Tensor:
        pooled = self.encoder.pool_sequences(hidden_states, batch, seed, self.head_name)
        return self.head(pooled, seed=seed)

    def postprocess(self, outputs: tf.Tensor, context: Any) -> Tensors:
        indices, shape, truncated = context

        def scatter_choices(values: tf.Tensor) -> tf.Tensor:
            flat = tf.math.unsorted_segment_sum(values, indices, shape[0] * shape[1])
            # The extra column lets reductions work if there are no choices at all.
            return tf.pad(tf.reshape(flat, shape), [[0, 0], [0, 1]])

        is_choice = scatter_choices(tf.ones_like(indices))
        logits = tf.where(is_choice > 0, scatter_choices(outputs[:, 0]), MASK_VALUE)
        counts = tf.reduce_max(is_choice * tf.range(1, shape[1] + 2), 1)
        is_within_count = tf.range(shape[1]) < counts[:, None]
        return {
            "choice": tf.where(counts > 0, tf.argmax(logits, 1, tf.int32), -1),
            "scores": (tf.nn.softmax(logits) * tf.cast(is_choice, tf.float32))[:, :-1],
            "logits": tf.where(is_within_count, logits[:, :-1], 0.0),
            "count": counts,
            "truncated": tf.reduce_max(scatter_choices(tf.cast(truncated, tf.int32)), 1) > 0,
        }

    def tokenize_examples(
        self, examples: Sequence[ChoiceExample], labeled: bool = True
    ) -> TokenizedDataset:
        """Each of `examples` has a sequence for each choice, padded with empty sequences."""
        choice_count = max(len(example.choices) for example in examples)

        def tokenize(chunk: Sequence[ChoiceExample]) -> tuple[sequences.Sequences, np.ndarray]:
            choices = [(*e.choices, *[""] * (choice_count - len(e.choices))) for e in chunk]
            _, arrays = self.metadata.build_inputs([e.text for e in chunk], choices)
            tensors = {name: tf.constant(array, tf.string) for name, array in arrays.items()}
            joined, (indices, _, _), _ = self.preprocess(tensors)
            lengths = np.zeros(len(chunk) * choice_count, np.int32)
            lengths[indices.numpy()] = joined.lengths.numpy()
            targets = np.array([example.label or 0 for example in chunk], np.int32)
            return joined._replace(lengths=lengths), targets

        dataset = TokenizedDataset.build(examples, tokenize, choice_count)
        return dataclasses.replace(dataset, features={"is_choice": dataset.lengths.ravel() > 0})

    def compare_targets(
        self, examples: Sequence[ChoiceExample], dataset: TokenizedDataset
    ) -> round_trip.Comparisons:
        """Checks that the tokens in `dataset` identify the correct choice of each of `examples`."""
        id_arrays = np.split(dataset.ids, np.cumsum(dataset.lengths)[:-1])
        rows = itertools.batched(id_arrays, dataset.lengths.shape[1])
        for example, row, target in zip(examples, rows, dataset.targets, strict=True):
            expected = example.choices[example.label or 0]
            others = [
                choice
                for choice, ids in zip(example.choices, row, strict=False)
                if choice != expected and np.array_equal(ids, row[target])
            ]
            if others:
                first, second = map(round_trip.quote_text, (expected, others[0]))
                cause = f"the choice {first} has the same tokens as {second}"
                yield round_trip.Mismatch(example.location, f"{cause} within `max_seq_length`")
            else:
                yield None

    def create_loss(self, dataset: TokenizedDataset, teacher: TaskDefinition | None = None) -> Loss:
        return ChoiceLoss()

    @classmethod
    def evaluate_examples(
        cls, model: Model, examples: Sequence[ChoiceExample], language: str | None = None
    ) -> metrics.EvaluationResult:
        """Returns the `accuracy` of `model`, the official metric of SWAG and COPA."""
        predictions = [
            {"line": e.line, "text": e.text, "choices": e.choices, "expected": e.label, **record}
            for e, record in zip(examples, metrics.stream_records(model, examples), strict=True)
        ]
        accuracy = np.mean([row["choice"] == row["expected"] for row in predictions])
        return metrics.EvaluationResult({"accuracy": float(accuracy)}, "accuracy", predictions)

    def convert_arrays_to_examples(self, x: Any, y: Any) -> list[ChoiceExample]:
        """`x` is `(texts, choices)`, and `y` has the indices of the correct choices."""
        if not isinstance(x, tuple) or len(x) != 2:
            raise InputError("`x` must be a tuple of the texts and their lists of choices.")
        texts, choice_rows = self.metadata.build_inputs(*x)[1].values()
        examples = []
        for index, (text, row, label) in enumerate(zip(texts, choice_rows, y, strict=True)):
            choices = tuple(choice.decode(errors="replace") for choice in row)
            if label not in range(len(choices)) or not choices[int(label)]:
                raise InputError(f"y[{index}] must be the index of a choice; received {label!r}.")
            text = text.decode(errors="replace")
            examples.append(ChoiceExample(text, choices, int(label), line=index + 1))
        return examples
