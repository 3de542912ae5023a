"""Predicts the most likely tokens for each [MASK] in a text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import keras
import tensorflow as tf

from keras_bert.inference import model_metadata
from keras_bert.inference.capabilities import FILL_MASK
from keras_bert.inference.graph import Preprocessed, Tensors
from keras_bert.layers.packing import Batch, pack
from keras_bert.tasks.keras_facade import Task
from keras_bert.tasks.masked_lm.config import MaskFillerSettings
from keras_bert.tasks.text_inputs import create_text_tensor
from keras_bert.tokenizers import sequences
from keras_bert.utils import segment_ops
from keras_bert.utils.errors import InputError

# Each mask may cost a window, and the outputs of a batch are padded to its largest mask count.
MAX_MASKS_PER_TEXT = 512


@keras.saving.register_keras_serializable("keras_bert")
class MaskFiller(Task):
    """The masked language model.

    Args:
        *args, **kwargs: See `TaskDefinition`.
        top_k: The number of tokens to return for each mask.
    """

    task_name = "fill_mask"
    architecture = "ForMaskedLM"
    head_name = "masked_lm"
    reads_masks = True
    capabilities = frozenset([FILL_MASK])
    config_class = MaskFillerSettings
    stored_settings = ("top_k",)
    output_schema: ClassVar = {
        "masks": {"list": {"token": "tokens", "score": "scores"}, "count": "count"},
        "truncated": "truncated",
    }

    def __init__(self, *args: Any, top_k: int = 5, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not 1 <= top_k <= (size := len(self.tokenizer.vocabulary)):
            raise InputError(f"`top_k` must be between 1 and {size}; received {top_k}.")
        self.top_k = top_k
        self.head = self.encoder.create_masked_lm_head()

    def preprocess(self, inputs: Tensors) -> Preprocessed:
        """The context has the output row of each mask of `inputs`, and each text's mask count."""
        tokens = self.tokenizer.encode_with_offsets(inputs["text"], masks=True)
        is_mask = tokens.ids == self.tokenizer.mask_id
        mask_indices = segment_ops.find_true_indices(is_mask)
        text_ids = segment_ops.compute_segment_ids_and_positions(tokens.counts)[0]
        mask_counts = segment_ops.count_per_segment(
            tf.gather(text_ids, mask_indices), tf.size(tokens.counts)
        )
        is_kept = segment_ops.compute_segment_ids_and_positions(mask_counts)[1] < MAX_MASKS_PER_TEXT
        mask_indices = tf.gather(mask_indices, segment_ops.find_true_indices(is_kept))

        # Only the windows that give some mask its best context are computed.
        size = self.max_length - 2
        windows = sequences.create_sliding_windows(tokens.ids, tokens.counts, size, size // 2)
        used_windows, window_ids = tf.unique(tf.gather(windows.best_window_indices, mask_indices))
        starts = tf.gather(windows.spans.starts, used_windows)
        lengths = tf.gather(windows.spans.lengths, used_windows)
        spans = sequences.Spans(tokens.ids, starts, lengths)

        # The head returns a row for each mask of each of those windows.
        masks_before = tf.pad(tf.cumsum(tf.cast(is_mask, tf.int32)), [[1, 0]])
        masks_before_window = tf.gather(masks_before, starts)
        window_mask_counts = tf.gather(masks_before, starts + lengths) - masks_before_window
        shifts = segment_ops.compute_offsets(window_mask_counts) - masks_before_window
        rows = tf.gather(shifts, window_ids) + tf.gather(masks_before, mask_indices)
        joined = sequences.add_special_tokens(self.tokenizer, spans)
        return Preprocessed(joined, (rows, mask_counts))

    def apply_head(
        self, hidden_states: tf.Tensor, batch: Batch, seed: tf.Tensor | None
    ) -> tf.Tensor:
        """Returns `[masks, vocab_size]` logits, for the masks of `batch`."""
        indices = batch["token_indices"]
        is_mask = tf.gather(tf.reshape(batch["input_word_ids"], [-1]), indices)
        is_mask = is_mask == self.tokenizer.mask_id
        mask_indices = tf.gather(indices, segment_ops.find_true_indices(is_mask))
        word_embeddings = self.encoder.embeddings.word_embeddings.value
        return self.head(tf.gather(hidden_states, mask_indices), word_embeddings=word_embeddings)

    def select_outputs(self, head_outputs: tf.Tensor, batch: Batch) -> tf.Tensor:
        # The embedding table may have more rows than the vocabulary has tokens.
        scores = tf.nn.softmax(head_outputs)[:, : len(self.tokenizer.vocabulary)]
        top = tf.math.top_k(scores, self.top_k)
        return tf.concat([top.values, tf.cast(top.indices, tf.float32)], 1)

    def postprocess(self, outputs: tf.Tensor, context: Any) -> Tensors:
        rows, mask_counts = context
        scores, ids = tf.split(tf.gather(outputs, rows), 2, axis=1)
        counts = tf.minimum(mask_counts, MAX_MASKS_PER_TEXT)
        tokens = tf.gather(self.tokenizer.get_display_tokens(), tf.cast(ids, tf.int32))
        return {
            "tokens": segment_ops.pad_segments(tokens, counts),
            "scores": segment_ops.pad_segments(scores, counts),
            "count": counts,
            "truncated": counts < mask_counts,
        }

    def rank(self, text: str, candidates: Sequence[str]) -> list[model_metadata.Record]:
        """Ranks words or phrases as the replacement of a text's one [MASK].

        All tokens of a candidate are masked, then revealed from left to right.

        Args:
            text: A text with exactly one [MASK].
            candidates: Strings of any number of tokens.

        Returns:
            For each candidate, best first: its `token`, the summed `log_probability` of its
            tokens, and its `score`, a softmax over the candidates.
        """
        self.check_trained()
        tokens = self.tokenizer.encode_with_offsets(create_text_tensor([text]), masks=True)
        ids, mask_id = tokens.ids.numpy().tolist(), self.tokenizer.mask_id
        if (count := ids.count(mask_id)) != 1:
            raise InputError(f"To rank `candidates`, a text needs one [MASK], not {count}.")
        index = ids.index(mask_id)
        prefix = " " if text[: int(tokens.starts[index])].endswith(" ") else ""
        encoded = self.tokenizer.encode(create_text_tensor([prefix + c for c in candidates]))
        log_probs = []
        for candidate, candidate_ids in zip(candidates, encoded.to_list(), strict=True):
            if not 0 < len(candidate_ids) <= self.max_length // 2:
                raise InputError(f"The candidate {candidate!r} is empty or too long.")
            log_probs.append(self._compute_log_prob(ids[:index], candidate_ids, ids[index + 1 :]))
        rows = zip(candidates, tf.nn.softmax(log_probs).numpy().tolist(), log_probs, strict=True)
        records = [dict(zip(("token", "score", "log_probability"), r, strict=True)) for r in rows]
        return sorted(records, key=lambda record: -record["log_probability"])

    def _compute_log_prob(self, left: list[int], candidate: list[int], right: list[int]) -> float:
        count = len(candidate)
        capacity = self.max_length - 2 - count
        left = left[max(len(left) - max(capacity // 2, capacity - len(right)), 0) :]
        right = right[: capacity - len(left)]
        masks = [self.tokenizer.mask_id] * count
        rows = tf.ragged.constant(
            [left + candidate[:index] + masks[index:] + right for index in range(count)],
            row_splits_dtype=tf.int32,
        )
        spans = sequences.Spans.from_ragged(rows)
        logits = self.forward(pack(sequences.add_special_tokens(self.tokenizer, spans)))
        first_masks = tf.gather(logits, segment_ops.compute_offsets(tf.range(count, 0, -1)))
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(candidate, first_masks)
        return -float(tf.reduce_sum(losses))
