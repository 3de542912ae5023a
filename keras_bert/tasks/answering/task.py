"""Finds the span of a context that answers a question."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_bert.data.examples import Answer, Question, Span
from keras_bert.data.packed_dataset import TokenizedDataset
from keras_bert.inference.capabilities import ANSWER
from keras_bert.inference.graph import Preprocessed, Tensors
from keras_bert.inference.prediction import Model
from keras_bert.tasks import metrics, round_trip
from keras_bert.tasks.answering import evaluation
from keras_bert.tasks.answering.config import AnswererSettings
from keras_bert.tasks.answering.loss import SpanLoss
from keras_bert.tasks.answering.reader import QuestionReader
from keras_bert.tasks.base import TaskDefinition
from keras_bert.tasks.keras_facade import Task
from keras_bert.tasks.losses import MASK_VALUE, Loss
from keras_bert.tasks.text_inputs import create_text_tensor, get_text_columns
from keras_bert.tokenizers import offsets, sequences
from keras_bert.tokenizers.base import Tokens
from keras_bert.utils import segment_ops
from keras_bert.utils.errors import InputError

_DEFAULT_DOC_STRIDE = 128


class _WindowedContexts(NamedTuple):
    texts: tf.Tensor
    tokens: Tokens
    windows: sequences.Windows
    joined: sequences.Sequences  # `[CLS] question [SEP] window [SEP]` for each window
    window_offsets: tf.Tensor  # [windows] the position of the window in its sequence


@keras.saving.register_keras_serializable("keras_bert")
class Answerer(Task):
    """Scores each token of a context as the answer's start and as its end.

    Args:
        *args, **kwargs: See `TaskDefinition`.
        doc_stride: The step between the windows on a long context, in tokens. By default 128,
            which training lowers to half of `max_length` so that the windows overlap.
        max_query_length: A question is truncated to this many tokens, and to half a window.
        max_answer_length: The maximum number of tokens in an answer.
        no_answer_threshold: The answer is empty if "no answer" outscores the best span by more
            than this. With None there is always an answer, as in SQuAD 1.1.
    """

    task_name = "answer"
    architecture = "ForQuestionAnswering"
    head_name = "span"
    default_max_length = 384  # SQuAD models are trained and scored at this length.
    capabilities = frozenset([ANSWER])
    config_class = AnswererSettings
    tuned_settings: ClassVar = {"no_answer_threshold": "best_threshold"}
    has_token_outputs = True
    example_reader = QuestionReader
    stored_settings = (
        "max_length",
        "doc_stride",
        "max_query_length",
        "max_answer_length",
        "no_answer_threshold",
    )
    learned_settings = ("doc_stride", "no_answer_threshold")
    signature_inputs: ClassVar = {"serving_default": ["question", "context"]}
    output_schema: ClassVar = {
        name: name
        for name in ("answer", "start", "end", "score", "best_answer", "no_answer_margin")
    }

    def __init__(
        self,
        *args: Any,
        doc_stride: int | None = None,
        max_query_length: int = 64,
        max_answer_length: int = 30,
        no_answer_threshold: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if doc_stride is None:
            self.set_learned_settings({"doc_stride": _DEFAULT_DOC_STRIDE})
        else:
            self.doc_stride = doc_stride
        self.max_query_length = max_query_length
        self.max_answer_length, self.no_answer_threshold = max_answer_length, no_answer_threshold
        for name in ("doc_stride", "max_query_length", "max_answer_length"):
            if getattr(self, name) < 1:
                raise InputError(f"`{name}` must be at least 1; received {getattr(self, name)}.")
        self.head = self.encoder.create_head(self.head_name, 2)

    def preprocess(self, inputs: Tensors) -> Preprocessed:
        texts = offsets.sanitize_utf8(inputs["context"])
        separator_count = self.tokenizer.separator_count
        tokens = self.tokenizer.encode_with_offsets(texts)
        questions = sequences.Spans.from_ragged(self.tokenizer.encode(inputs["question"]))
        capacity = self.max_length - 2 - separator_count
        lengths = tf.minimum(questions.lengths, min(self.max_query_length, capacity // 2))
        windows = sequences.create_sliding_windows(
            tokens.ids, tokens.counts, capacity - lengths, self.doc_stride
        )
        starts, lengths = (tf.gather(x, windows.text_indices) for x in (questions.starts, lengths))
        questions = sequences.Spans(questions.ids, starts, lengths)
        joined = sequences.add_special_tokens(self.tokenizer, questions, windows.spans)
        context = _WindowedContexts(texts, tokens, windows, joined, lengths + 1 + separator_count)
        return Preprocessed(joined, context)

    def postprocess(self, outputs: tf.Tensor, context: _WindowedContexts) -> Tensors:
        texts, tokens, windows, joined, window_offsets = context
        count, cls_indices = tf.size(texts), segment_ops.compute_offsets(joined.lengths)
        null_logits = tf.reduce_sum(tf.gather(outputs, cls_indices), 1)

        # Each token may start an answer in the one window where it has the most context.
        token_range, window_ids = tf.range(tf.size(tokens.ids)), windows.best_window_indices
        indices = tf.gather(cls_indices + window_offsets - windows.spans.starts, window_ids)
        indices += token_range
        window_ends = tf.gather(windows.spans.starts + windows.spans.lengths, window_ids)
        widths = tf.range(self.max_answer_length)
        fits = widths < (window_ends - token_range)[:, None]
        end_logits = tf.gather(outputs[:, 1], indices[:, None] + tf.where(fits, widths, 0))
        span_logits = tf.where(fits, tf.gather(outputs[:, :1], indices) + end_logits, MASK_VALUE)
        start_logits = tf.reduce_max(span_logits, 1)
        best_widths = tf.argmax(span_logits, 1, tf.int32)

        text_ids = segment_ops.compute_segment_ids_and_positions(tokens.counts)[0]
        best = tf.maximum(tf.math.unsorted_segment_max(start_logits, text_ids, count), MASK_VALUE)
        # A context without tokens gets the index past the end, where `_gather_padded` finds 0.
        size = tf.size(token_range)
        winners = tf.where(start_logits == tf.gather(best, text_ids), token_range, size)
        first = tf.minimum(tf.math.unsorted_segment_min(winners, text_ids, count), size)
        start = _gather_padded(tokens.starts, first)
        end = _gather_padded(tokens.ends, first + _gather_padded(best_widths, first))
        answer, end = offsets.JoinedTexts(texts).extract_slices(tf.range(count), start, end)

        # The score is the probability of that start and end among [CLS] and the window's tokens.
        sequence_ids, positions = segment_ops.compute_segment_ids_and_positions(joined.lengths)
        is_in_window = positions >= tf.gather(window_offsets, sequence_ids)
        is_in_window &= joined.ids != self.tokenizer.sep_id
        candidates = tf.where(is_in_window | (positions == 0), sequence_ids, -1)
        normalizers = segment_ops.compute_log_sum_exp(outputs, candidates, tf.size(cls_indices))
        normalizers = tf.reduce_sum(normalizers, 1)
        score = tf.exp(best - _gather_padded(tf.gather(normalizers, window_ids), first))
        null_score = tf.math.unsorted_segment_min(
            tf.exp(null_logits - normalizers), windows.text_indices, count
        )

        margin = tf.math.unsorted_segment_min(null_logits, windows.text_indices, count) - best
        is_unanswered = tokens.counts == 0
        if self.no_answer_threshold is not None:
            is_unanswered |= margin > self.no_answer_threshold
        return {
            "answer": tf.where(is_unanswered, "", answer),
            "start": tf.where(is_unanswered, 0, start),
            "end": tf.where(is_unanswered, 0, end),
            "score": tf.where(is_unanswered, null_score, score),
            "best_answer": answer,
            "no_answer_margin": margin,
        }

    @classmethod
    def infer_settings(
        cls,
        examples: Sequence[Question],
        stored_settings: dict[str, Any],
        problem_type: str | None = None,
        label_names: Sequence[str] = (),
    ) -> dict[str, Any]:
        return {"no_answer_threshold": None if all(e.answers for e in examples) else 0.0}

    def adapt_to_examples(
        self, examples: Sequence[Any], teacher: TaskDefinition | None = None
    ) -> None:
        """Without a `teacher`, resets a tuned threshold, and makes the windows overlap."""
        if teacher is None and not self.has_user_setting("no_answer_threshold"):
            self.set_learned_settings(self.infer_settings(examples, {}))
        if teacher is None and not (self.is_legacy_run or self.has_user_setting("doc_stride")):
            self.set_learned_settings({"doc_stride": min(self.doc_stride, self.max_length // 2)})

    def tokenize_examples(
        self, examples: Sequence[Question], labeled: bool = True
    ) -> TokenizedDataset:
        """Each window of `examples` is an item. Its target is [CLS] if it lacks the answer."""

        def tokenize(chunk: Sequence[Question]) -> tuple[sequences.Sequences, np.ndarray]:
            _, tokens, windows, joined, window_offsets = self._preprocess_examples(chunk)
            starts, ends = tokens.starts.numpy(), tokens.ends.numpy()
            bounds = itertools.pairwise([0, *np.cumsum(tokens.counts)])
            spans = np.full((len(chunk), 2), -1)
            for span, example, (begin, end) in zip(spans, chunk, bounds, strict=True):
                for answer in example.answers[:1]:
                    span[0] = begin + ends[begin:end].searchsorted(answer.start, side="right")
                    span[1] = begin + starts[begin:end].searchsorted(answer.end) - 1
                    if span[0] > span[1]:
                        raise InputError(
                            f"{example.location}: the answer {answer.text!r} has no tokens"
                        )
            spans = spans[windows.text_indices.numpy()] - windows.spans.starts.numpy()[:, None]
            fits = (spans[:, :1] >= 0) & (spans[:, 1:] < windows.spans.lengths.numpy()[:, None])
            targets = np.where(fits, spans + window_offsets.numpy()[:, None], 0)
            return joined, targets.astype(np.int32)

        return TokenizedDataset.build(examples, tokenize)

    def compare_targets(
        self, examples: Sequence[Question], dataset: TokenizedDataset
    ) -> round_trip.Comparisons:
        """Decodes `dataset.targets` as `infer` decodes logits, and compares each first answer."""
        offset = 0
        for batch in itertools.batched(examples, round_trip.DECODING_BATCH_SIZE):
            context = self._preprocess_examples(batch)
            lengths = context.joined.lengths.numpy()
            targets = dataset.targets[offset : offset + len(lengths)]
            offset += len(targets)
            logits = np.zeros((lengths.sum(), 2), np.float32)
            logits[(lengths.cumsum() - lengths)[:, None] + targets, [0, 1]] = (
                round_trip.TARGET_LOGIT
            )
            outputs = self.postprocess(tf.constant(logits), context)
            # A span that lacks the target's start or end has at most half the margin.
            is_found = outputs["no_answer_margin"].numpy() < -1.5 * round_trip.TARGET_LOGIT
            spans = np.stack([outputs["start"], outputs["end"]], 1).tolist()
            for example, (start, end), found in zip(batch, spans, is_found, strict=True):
                yield self._compare_answer(example, (start, end), found)

    def _compare_answer(
        self, example: Question, span: Span, is_found: bool
    ) -> round_trip.Mismatch | None:
        actual = round_trip.quote_text(example.context[slice(*span)])
        if not example.answers:
            if span[0] == span[1]:
                return None
            cause = f"no answer decodes as {actual} with this `null_score_diff_threshold`"
            return round_trip.Mismatch(example.location, cause)
        answer = example.answers[0]
        # The official metrics ignore punctuation, which one token can share with an answer.
        if round_trip.are_spans_equal(example.context, (answer.start, answer.end), span, "P"):
            return None
        result = f"decodes as {actual}"
        if not is_found:
            result = (
                f"exceeds `max_answer_length={self.max_answer_length}` or the overlap of windows, "
                "which a smaller `doc_stride` increases"
            )
        cause = f"the answer {round_trip.quote_text(answer.text)} {result}"
        return round_trip.Mismatch(example.location, cause)

    def _preprocess_examples(self, examples: Sequence[Question]) -> _WindowedContexts:
        inputs = {
            "question": create_text_tensor([example.question for example in examples]),
            "context": create_text_tensor([example.context for example in examples]),
        }
        return self.preprocess(inputs).context

    def create_loss(self, dataset: TokenizedDataset, teacher: TaskDefinition | None = None) -> Loss:
        return SpanLoss()

    @classmethod
    def evaluate_examples(
        cls, model: Model, examples: Sequence[Question], language: str | None = None
    ) -> metrics.EvaluationResult:
        return evaluation.evaluate_examples(model, examples, language)

    def convert_arrays_to_examples(self, x: Any, y: Any) -> list[Question]:
        """`x` has questions and contexts. `y` has each answer's text, or its `infer` record."""
        examples = []
        rows = zip(*get_text_columns(x), y, strict=True)
        for index, (question, context, answer) in enumerate(rows):
            text = answer["answer"] if isinstance(answer, dict) else answer or ""
            start = answer["start"] if isinstance(answer, dict) else context.find(text)
            if start < 0 or not context.startswith(text, start):
                raise InputError(f"y[{index}]: the answer {text!r} is not in its context.")
            answers = (Answer(text, start),) if text else ()
            examples.append(Question(question, context, str(index), answers, line=index + 1))
        return examples


def _gather_padded(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.pad(values, [[0, 1]]), indices)
