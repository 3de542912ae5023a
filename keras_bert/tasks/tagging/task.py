"""Tags the words of a text: named entities, or parts of speech."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_bert.checkpoints import Checkpoint
from keras_bert.data.examples import TaggedSentence
from keras_bert.data.packed_dataset import IGNORED, TokenizedDataset
from keras_bert.data.tags import OUTSIDE_TAG, are_word_level_tags, check_entity_types, split_tag
from keras_bert.inference.graph import Preprocessed, Tensors
from keras_bert.inference.prediction import Model
from keras_bert.tasks import label_names, metrics, round_trip
from keras_bert.tasks.base import TaskDefinition
from keras_bert.tasks.keras_facade import Task
from keras_bert.tasks.losses import Loss, SoftmaxCrossEntropy
from keras_bert.tasks.tagging import evaluation, preprocessing, word_tags
from keras_bert.tasks.tagging.reader import TaggedSentenceReader, convert_values
from keras_bert.tasks.text_inputs import create_text_tensor
from keras_bert.tokenizers import offsets, sequences
from keras_bert.utils import segment_ops
from keras_bert.utils.errors import InputError

# In raw text, the tokenizer splits a given word such as "U.S." at its punctuation. The later
# parts are trained with this loss weight to continue the first, so that `infer` keeps them whole.
_WORD_PART_WEIGHT = 0.25


class _TaggingContext(NamedTuple):
    texts: tf.Tensor
    lines: preprocessing.Lines
    first_tokens: tf.Tensor  # [words]
    last_tokens: tf.Tensor  # [words]
    output_indices: tf.Tensor  # [tokens] the index of each token in the concatenated windows


@keras.saving.register_keras_serializable("keras_bert")
class Tagger(Task):
    """Tags each word by its first token, and joins tagged words into entities.

    `infer(texts)` splits words at spaces and punctuation. `infer(texts, word_starts=offsets)`
    takes the start offset of each word instead, for texts that are already split.

    Args:
        *args, **kwargs: See `TaskDefinition`.
        labels: The tags, such as `O`, `B-PER` and `I-PER`. If none is `O` or has a prefix, as with
            parts of speech, each word is an entity of its own.
        max_sentence_length: A line of more tokens is read in windows. By default, `max_length`.
        window_length: The number of tokens in each of those windows. By default, `max_length`.
        split_lines: Whether each line is read alone, so that no entity crosses a line break.
        tag_subwords: Whether each token has a tag, so that an entity can be part of a word.

    Training sets the last four from its examples, unless they are given.
    """

    task_name = "tag"
    architecture = "ForTokenClassification"
    head_name = "tagger"
    step_count_factor = 2  # Few words are entities, so a tagger learns them late.
    has_token_outputs = True
    example_reader = TaggedSentenceReader
    stored_settings = learned_settings = (
        "max_sentence_length",
        "window_length",
        "split_lines",
        "tag_subwords",
    )
    signature_inputs: ClassVar = {"serving_default": ["text"], "words": ["text", "word_starts"]}
    input_schema: ClassVar = {
        "word_starts": {"dtype": "int32", "shape": [None], "sample": [0, 4], "keyword_only": True}
    }
    output_schema: ClassVar = {
        "entities": {
            "list": {
                "text": "entities",
                "label": "labels",
                "start": "starts",
                "end": "ends",
                "score": "scores",
            },
            "count": "count",
        }
    }

    def __init__(
        self,
        *args: Any,
        labels: Sequence[str] | None = None,
        max_sentence_length: int | None = None,
        window_length: int | None = None,
        split_lines: bool | None = None,
        tag_subwords: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.labels = label_names.validate_labels(labels)
        self.max_sentence_length, self.window_length = max_sentence_length, window_length
        for name in ("max_sentence_length", "window_length"):
            if (length := getattr(self, name)) is not None and length < 2:
                raise InputError(f"`{name}` must be at least 2; received {length}.")
        self.split_lines, self.tag_subwords = split_lines, tag_subwords
        self.head = self.encoder.create_head(self.head_name, len(self.labels))

    def preprocess(self, inputs: Tensors) -> Preprocessed:
        texts = offsets.sanitize_utf8(inputs["text"])
        lines = preprocessing.encode_lines(self.tokenizer, texts, bool(self.split_lines))
        tokens, windows = lines.tokens, self._create_windows(lines)
        joined = sequences.add_special_tokens(self.tokenizer, windows.spans)
        shifts = segment_ops.compute_offsets(joined.lengths) + 1 - windows.spans.starts
        indices = tf.gather(shifts, windows.best_window_indices) + tf.range(tf.size(tokens.ids))
        if "word_starts" in inputs:
            begins_word = preprocessing.find_given_word_starts(texts, lines, inputs["word_starts"])
        else:
            tag_subwords = bool(self.tag_subwords)
            begins_word = preprocessing.find_word_starts(self.tokenizer, lines, tag_subwords)
        word_bounds = preprocessing.find_word_bounds(tokens, begins_word)
        return Preprocessed(joined, _TaggingContext(texts, lines, *word_bounds, indices))

    def _create_windows(self, lines: preprocessing.Lines) -> sequences.Windows:
        capacity = self.max_length - 2
        size = min(self.window_length or capacity, capacity)
        step = size - size // 4 if size == capacity else size // 2
        is_whole = lines.counts <= min(self.max_sentence_length or capacity, capacity)
        sizes = tf.where(is_whole, capacity, size)
        return sequences.create_sliding_windows(lines.tokens.ids, lines.counts, sizes, step)

    def postprocess(self, outputs: tf.Tensor, context: _TaggingContext) -> Tensors:
        text, (tokens, line_counts), first_tokens, last_tokens, indices = context
        # oneDNN would cache a Softmax kernel for each word count.
        scores = tf.exp(tf.nn.log_softmax(tf.gather(outputs, tf.gather(indices, first_tokens))))
        text_ids, line_ids = (
            segment_ops.count_at_most(tf.cumsum(counts), first_tokens)
            for counts in (tokens.counts, line_counts)
        )

        prefixes, type_names = zip(*map(split_tag, self.labels), strict=True)
        tags = tf.argmax(scores, -1)
        types = tf.gather(list(type_names), tags)
        first_prefixes = "I" if are_word_level_tags(self.labels) else "BS"
        begins_group = (
            tf.gather([prefix in first_prefixes for prefix in prefixes], tags)
            | tf.roll(tf.gather([prefix in "ES" for prefix in prefixes], tags), 1, 0)
            | (types != tf.roll(types, 1, 0))
            | (line_ids != tf.pad(line_ids, [[1, 0]], constant_values=-1)[:-1])
        )
        first_words, last_words = segment_ops.find_segment_bounds(begins_group)
        group_ids = tf.cumsum(tf.cast(begins_group, tf.int32)) - 1
        mean_scores = tf.math.segment_mean(tf.reduce_max(scores, -1), group_ids)

        entities = segment_ops.find_true_indices(tf.gather(types, first_words) != OUTSIDE_TAG)
        first_words, last_words = tf.gather(first_words, entities), tf.gather(last_words, entities)
        text_ids = tf.gather(text_ids, first_words)
        starts = tf.gather(tokens.starts, tf.gather(first_tokens, first_words))
        ends = tf.gather(tokens.ends, tf.gather(last_tokens, last_words))
        entity_texts, ends = offsets.JoinedTexts(text).extract_slices(text_ids, starts, ends)
        counts = segment_ops.count_per_segment(text_ids, tf.size(text))
        flat_outputs = {
            "entities": entity_texts,
            "labels": tf.gather(types, first_words),
            "starts": starts,
            "ends": ends,
            "scores": tf.gather(mean_scores, entities),
        }
        padded = {name: segment_ops.pad_segments(x, counts) for name, x in flat_outputs.items()}
        return padded | {"count": counts}

    @classmethod
    def infer_settings(
        cls,
        examples: Sequence[TaggedSentence],
        stored_settings: dict[str, Any],
        problem_type: str | None = None,
        label_names: Sequence[str] = (),
    ) -> dict[str, Any]:
        stored_labels = stored_settings.get("labels", ())
        return {"labels": word_tags.infer_labels(examples, stored_labels, label_names)}

    def adapt_to_examples(
        self, examples: Sequence[Any], teacher: TaskDefinition | None = None
    ) -> None:
        """Sets what labeled `examples` imply for splitting texts into lines, windows and words."""
        if teacher is not None or self.is_legacy_run:
            return
        settings = preprocessing.infer_input_settings(self.tokenizer, examples)
        for name in filter(self.has_user_setting, self.learned_settings):
            del settings[name]
        for name, value in settings.items():
            if (previous := getattr(self, name)) is not None:  # Earlier training still counts.
                settings[name] = (min if name == "split_lines" else max)(value, previous)
        self.set_learned_settings(settings)

    def tokenize_examples(self, examples: Sequence[Any], labeled: bool = True) -> TokenizedDataset:
        """Each word of `examples` has its target at the token that inference reads."""
        if labeled:
            check_entity_types(examples, self.labels)
        tag_indices = word_tags.map_tags_to_labels(self.labels)
        weight_arrays = []

        def tokenize(chunk: Sequence[TaggedSentence]) -> tuple[sequences.Sequences, np.ndarray]:
            texts = create_text_tensor([example.text for example in chunk])
            joined, context, _ = self.preprocess({"text": texts})
            tokens, first_tokens = context.lines.tokens, context.first_tokens.numpy()
            bounds = np.searchsorted(first_tokens, np.cumsum(tokens.counts))[:-1]
            start_arrays = np.split(tokens.starts.numpy()[first_tokens], bounds)
            targets = np.full(len(joined.ids), IGNORED, np.int32)
            weights = np.ones(len(joined.ids), np.float32)
            target_indices = context.output_indices.numpy()[first_tokens]
            targets[target_indices] = 0
            if labeled:
                rows = list(zip(chunk, start_arrays, strict=True))
                labels = (_get_targets(*row, tag_indices) for row in rows)
                targets[target_indices] = np.concatenate(list(labels))
                weights[target_indices] = np.concatenate([_get_weights(*row) for row in rows])
            if self.window_length is not None:  # A resumed run without it keeps its targets.
                _copy_to_bare_spaces(context, targets, weights)
            weight_arrays.append(weights)
            return joined, targets

        dataset = TokenizedDataset.build(examples, tokenize, per_token=True)
        return dataclasses.replace(dataset, weights=np.concatenate(weight_arrays))

    def compare_targets(
        self, examples: Sequence[TaggedSentence], dataset: TokenizedDataset
    ) -> round_trip.Comparisons:
        """Decodes `dataset.targets` as `evaluate` decodes logits, and compares each entity."""
        offset = 0
        for batch in itertools.batched(examples, round_trip.DECODING_BATCH_SIZE):
            inputs = {"text": create_text_tensor([example.text for example in batch])}
            if all(example.words for example in batch):
                word_starts = [[start for start, _ in example.words] for example in batch]
                inputs["word_starts"] = tf.constant(keras.utils.pad_sequences(word_starts))
            joined, context, _ = self.preprocess(inputs)
            targets = dataset.targets[offset : offset + len(joined.ids)]
            offset += len(targets)
            logits = tf.one_hot(targets, len(self.labels), round_trip.TARGET_LOGIT)
            outputs = {name: x.numpy() for name, x in self.postprocess(logits, context).items()}
            for example, record in zip(batch, self.metadata.parse_outputs(outputs), strict=True):
                yield from word_tags.compare_entities(example, word_tags.get_entities(record))

    def create_loss(self, dataset: TokenizedDataset, teacher: TaskDefinition | None = None) -> Loss:
        return SoftmaxCrossEntropy()

    @classmethod
    def evaluate_examples(
        cls, model: Model, examples: Sequence[TaggedSentence], language: str | None = None
    ) -> metrics.EvaluationResult:
        return evaluation.evaluate_tagger(model, examples)

    def convert_arrays_to_examples(self, x: Any, y: Any) -> list[TaggedSentence]:
        """Converts texts with their entities, or lists of words with their tags.

        Args:
            x: The texts, or a list of words for each sentence.
            y: For a text, its entities as `infer` returns them or as (start, end, label). For
                words, their tags as names or as indices into `labels`.
        """
        return convert_values(x[0] if isinstance(x, tuple) and len(x) == 1 else x, y, self.labels)

    def get_settings(self) -> dict[str, Any]:
        settings = {name: x for name, x in super().get_settings().items() if x is not None}
        return {"labels": list(self.labels)} | settings

    @classmethod
    def read_settings(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        return {"labels": label_names.read_labels(checkpoint)}

    def write_settings(self, checkpoint: Checkpoint) -> None:
        label_names.write_labels(checkpoint, self.labels)


def _copy_to_bare_spaces(context: _TaggingContext, *arrays: np.ndarray) -> None:
    """Copies each word's entry in `arrays` to a token before it that is only its leading space.

    With `word_starts`, that token is the word's first, so inference reads the tag there.
    """
    tokens, first_tokens = context.lines.tokens, context.first_tokens.numpy()
    starts, ends, indices = (
        x.numpy() for x in (tokens.starts, tokens.ends, context.output_indices)
    )
    first_tokens = first_tokens[~context.lines.find_line_starts().numpy()[first_tokens]]
    previous = first_tokens - 1
    is_bare_space = (starts[previous] == ends[previous]) & (ends[previous] == starts[first_tokens])
    previous = previous[is_bare_space]
    for values in arrays:
        values[indices[previous]] = values[indices[previous + 1]]


def _get_targets(
    example: TaggedSentence, starts: np.ndarray, tag_indices: dict[str, int]
) -> np.ndarray:
    """Returns the label index of each word that the tokenizer starts at the offsets `starts`."""
    tags = word_tags.get_word_tags(starts.tolist(), example.entities)
    for tag in set(tags) - tag_indices.keys():
        raise InputError(f"{example.location}: the model's labels cannot express the tag {tag}.")
    return np.array([tag_indices[tag] for tag in tags], np.int32)


def _get_weights(example: TaggedSentence, starts: np.ndarray) -> np.ndarray:
    """Returns the loss weight of each of `starts`: 1 for the first part of each given word."""
    if not example.words:
        return np.ones(len(starts))
    word_ids = np.searchsorted([start for start, _ in example.words], starts, side="right")
    return np.where(np.diff(word_ids, prepend=-1) > 0, 1, _WORD_PART_WEIGHT)
