"""Classifies two marked spans: word sense, coreference and relation extraction."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from keras_bert.data.examples import SpanExample
from keras_bert.data.labels import LabelEncoder
from keras_bert.data.packed_dataset import TokenizedDataset
from keras_bert.inference.graph import InferenceGraph, Preprocessed, Signature, Tensors
from keras_bert.layers.packing import Batch
from keras_bert.tasks import round_trip
from keras_bert.tasks.classification import class_targets
from keras_bert.tasks.classification.task import Classifier
from keras_bert.tasks.config import TaskSettings
from keras_bert.tasks.long_text import EncodingContext
from keras_bert.tasks.span_classification.reader import SpanReader
from keras_bert.tasks.text_inputs import create_text_tensor
from keras_bert.tokenizers import sequences
from keras_bert.tokenizers.base import Tokens
from keras_bert.utils import segment_ops
from keras_bert.utils.errors import InputError

_SPAN_POSITIONS = "span_positions"  # The batch key of `[sequences, 2, 2]` token positions.


@keras.saving.register_keras_serializable("keras_bert")
class SpanClassifier(Classifier):
    """A dense layer on the pooled sequence and on the mean vectors `u` and `v` of two spans.

    The layer's input is `[pooled, u, v, u * v, |u - v|]`. `infer(texts, spans=spans)` takes
    `[[start, end], [start, end]]` for each text, in code points with an exclusive end. With
    `infer(texts, pairs, spans=spans)`, the second span is in the second text. A long input is
    truncated to the tokens around each span. The records are those of `Classifier`.

    Args:
        *args, **kwargs: See `Classifier`. `long_text` must be `truncate`, and `prompt` empty.
    """

    task_name = "classify_spans"
    architecture = "Model"  # transformers has no such head, and opens the encoder.
    head_name = "span_classifier"
    head_input_count = 5
    stored_settings = ()
    row_output = None
    supports_early_exit = False
    config_class = TaskSettings
    example_reader = SpanReader
    signature_inputs: ClassVar = {
        "serving_default": ["text", "spans"],
        "pair": ["text", "text_pair", "spans"],
    }
    input_schema: ClassVar = {
        "spans": {"dtype": "int32", "shape": [2, 2], "sample": [[0, 1], [2, 5]], "offsets": True}
    }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name, default in [("long_text", "truncate"), ("prompt", "")]:
            if getattr(self, name) != default:
                raise InputError(f"`{name}` does not apply to the task {self.task_name}.")

    def preprocess(self, inputs: Tensors) -> Preprocessed:
        """Joins the tokens around each span of `inputs`. `is_pair` marks rows with `text_pair`."""
        text = inputs["text"]
        pair = inputs.get("text_pair", tf.fill(tf.shape(text), ""))
        is_pair = inputs.get("is_pair", tf.fill(tf.shape(text), "text_pair" in inputs))
        # Below, a row's tokens are those of its text followed by those of its second text.
        tokens = self.tokenizer.encode_with_offsets(tf.reshape(tf.stack([text, pair], 1), [-1]))
        text_counts = tf.reshape(tokens.counts, [-1, 2])
        row_counts = tf.reduce_sum(text_counts, 1)
        starts, ends = _find_span_tokens(tokens, inputs["spans"], is_pair)

        # Each row has two halves with one span each: its texts, or those of a single text.
        earlier_end = tf.where(starts[:, 0] <= starts[:, 1], ends[:, 0], ends[:, 1])
        later_start = tf.reduce_max(starts, 1)
        midpoint = tf.minimum((earlier_end + later_start) // 2, later_start)
        boundary = tf.where(is_pair, text_counts[:, 0], midpoint)
        half_starts = tf.stack([tf.zeros_like(boundary), boundary], 1)
        half_ends = tf.stack([boundary, row_counts], 1)
        separator_counts = tf.cast(is_pair, tf.int32) * self.tokenizer.separator_count
        lengths = _divide_budget(half_ends - half_starts, self.max_length - 2 - separator_counts)

        # Each half keeps a window that is centered on its span, or starts with a longer span.
        span_starts = tf.stack([tf.reduce_min(starts, 1), later_start], 1)
        span_ends = tf.stack([earlier_end, tf.reduce_sum(ends, 1) - earlier_end], 1)
        margins = tf.maximum(lengths - (span_ends - span_starts), 0) // 2
        window_starts = tf.clip_by_value(span_starts - margins, half_starts, half_ends - lengths)

        def count_kept_tokens(bounds: tf.Tensor) -> tf.Tensor:
            offsets = bounds[:, :, None] - window_starts[:, None]
            return tf.reduce_sum(tf.minimum(tf.maximum(offsets, 0), lengths[:, None]), 2)

        positions = tf.stack([count_kept_tokens(starts), count_kept_tokens(ends)], 2)
        positions += 1 + separator_counts[:, None, None] * [[0], [1]]
        window_starts += segment_ops.compute_offsets(row_counts)[:, None]
        joined = self._join_windows(tokens.ids, window_starts, lengths, is_pair)
        context = EncodingContext(tf.reduce_sum(lengths, 1) < row_counts, None)
        return Preprocessed(joined, context, {_SPAN_POSITIONS: positions})

    @property
    def reads_cls_only(self) -> bool:
        return False

    def compute_head_inputs(
        self, hidden_states: tf.Tensor, batch: Batch, seed: tf.Tensor | None
    ) -> tf.Tensor:
        sequence_ids = tf.reshape(batch["input_mask"], [-1]) - 1
        positions = tf.reshape(batch["position_ids"], [-1, 1])
        bounds = tf.gather(batch[_SPAN_POSITIONS], tf.maximum(sequence_ids, 0))
        in_span = (bounds[:, :, 0] <= positions) & (positions < bounds[:, :, 1])
        u, v = (
            tf.math.unsorted_segment_mean(
                tf.cast(hidden_states, tf.float32),
                tf.where(in_span[:, index], sequence_ids, -1),  # Segment ops skip -1.
                tf.size(batch["cls_indices"]),
            )
            for index in range(2)
        )
        pooled = self.encoder.pool_sequences(hidden_states, batch, seed)
        span_features = tf.concat([u, v, u * v, tf.abs(u - v)], 1)
        return tf.concat([pooled, tf.cast(span_features, pooled.dtype)], 1)

    def get_extra_signatures(self, graph: InferenceGraph) -> dict[str, Signature]:
        return {}

    def tokenize_examples(self, examples: Sequence[Any], labeled: bool = True) -> TokenizedDataset:
        def tokenize(chunk: Sequence[SpanExample]) -> tuple[sequences.Sequences, np.ndarray]:
            inputs = {
                "text": create_text_tensor([example.text for example in chunk]),
                "text_pair": create_text_tensor([example.pair or "" for example in chunk]),
                "is_pair": tf.constant([example.pair is not None for example in chunk]),
                "spans": tf.constant([example.spans for example in chunk], tf.int32),
            }
            joined, _, features = self.preprocess(inputs)
            return joined, features[_SPAN_POSITIONS].numpy()

        dataset = TokenizedDataset.build(examples, tokenize)
        targets = class_targets.encode_training_targets(self.metadata, examples, labeled)
        return dataclasses.replace(
            dataset, targets=targets, features={_SPAN_POSITIONS: dataset.targets}
        )

    def compare_targets(
        self, examples: Sequence[Any], dataset: TokenizedDataset
    ) -> round_trip.Comparisons:
        """Compares each label, and checks that the tokens in `dataset` tell its two spans apart."""
        comparisons = super().compare_targets(examples, dataset)
        rows = zip(examples, dataset.features[_SPAN_POSITIONS].tolist(), comparisons, strict=True)
        for example, positions, mismatch in rows:
            yield mismatch or _check_span_positions(example, positions)

    def convert_arrays_to_examples(self, x: Any, y: Any) -> list[SpanExample]:
        """`x` is `(texts, spans)` or `(texts, pairs, spans)`, and `y` has the labels."""
        if not isinstance(x, tuple) or len(x) not in (2, 3):
            raise InputError("`x` must be a tuple (texts, spans) or (texts, pairs, spans).")
        *text_columns, span_rows = self.metadata.build_inputs(*x[:-1], spans=x[-1])[1].values()
        labels = LabelEncoder(self.problem_type, self.labels).convert_values_to_labels(y)
        examples = []
        for line, (label, spans, *texts) in enumerate(
            zip(labels, span_rows.tolist(), *text_columns, strict=True), 1
        ):
            text, *pairs = (text.decode(errors="replace") for text in texts)
            pair = pairs[0] if pairs else None
            examples.append(SpanExample(text, pair, label, spans=tuple(spans), line=line))
        return examples

    def _join_windows(
        self, ids: tf.Tensor, starts: tf.Tensor, lengths: tf.Tensor, is_pair: tf.Tensor
    ) -> sequences.Sequences:
        """Returns a sequence for each row of the `[rows, 2]` windows into `ids`."""
        window_ids, offsets = segment_ops.compute_segment_ids_and_positions(
            tf.reshape(lengths, [-1])
        )
        kept_ids = tf.gather(ids, tf.gather(tf.reshape(starts, [-1]), window_ids) + offsets)
        total_lengths = tf.reduce_sum(lengths, 1)
        first_lengths = tf.where(is_pair, lengths[:, 0], total_lengths)
        first = sequences.Spans(kept_ids, segment_ops.compute_offsets(total_lengths), first_lengths)
        second = sequences.Spans(
            kept_ids, first.starts + first_lengths, total_lengths - first_lengths
        )
        return sequences.add_special_tokens(self.tokenizer, first, second, is_pair)


def _check_span_positions(
    example: SpanExample, positions: Sequence[Sequence[int]]
) -> round_trip.Mismatch | None:
    """Returns a mismatch unless the token `positions` represent both spans of `example`."""
    texts = (example.text, example.text if example.pair is None else example.pair)
    quoted = [
        round_trip.quote_text(text[start:end])
        for text, (start, end) in zip(texts, example.spans, strict=True)
    ]
    for span_text, (start, end) in zip(quoted, positions, strict=True):
        if start == end:
            cause = f"the span {span_text} has no tokens within `max_seq_length`"
            return round_trip.Mismatch(example.location, cause)
    starts, ends = zip(*example.spans, strict=True)
    if positions[0] == positions[1] and min(ends) <= max(starts):
        cause = f"the spans {quoted[0]} and {quoted[1]} have the same tokens"
        return round_trip.Mismatch(example.location, cause)
    return None


def _find_span_tokens(
    tokens: Tokens, spans: tf.Tensor, is_pair: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the `[rows, 2]` start and end indices of the tokens that overlap `spans`."""
    text_ids = segment_ops.compute_segment_ids_and_positions(tokens.counts)[0]
    row_ids, row_count = text_ids // 2, tf.size(is_pair)
    span_text_indices = tf.cast(is_pair, tf.int32)[:, None] * [0, 1]
    text_order = (text_ids % 2)[:, None] - tf.gather(span_text_indices, row_ids)
    bounds = tf.gather(spans, row_ids)

    def count_tokens(is_before: tf.Tensor) -> tf.Tensor:
        is_counted = (text_order < 0) | ((text_order == 0) & is_before)
        return tf.math.unsorted_segment_sum(tf.cast(is_counted, tf.int32), row_ids, row_count)

    starts = count_tokens(tokens.ends[:, None] <= bounds[:, :, 0])
    return starts, tf.maximum(count_tokens(tokens.starts[:, None] < bounds[:, :, 1]), starts)


def _divide_budget(lengths: tf.Tensor, budget: tf.Tensor) -> tf.Tensor:
    """Shortens `[rows, 2]` lengths to a sum of at most `budget`, the longer one first."""
    first = tf.minimum(lengths[:, 0], tf.maximum(budget // 2, budget - lengths[:, 1]))
    return tf.stack([first, tf.minimum(lengths[:, 1], budget - first)], 1)
