"""Predicts one label, several labels or a number for each text or pair."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf

from keras_bert.checkpoints import Checkpoint, cross_encoder
from keras_bert.data import labels as label_parsing
from keras_bert.data.examples import TextExample
from keras_bert.data.labels import MULTI_LABEL, PROBLEM_TYPES, REGRESSION, SINGLE_LABEL
from keras_bert.data.packed_dataset import TokenizedDataset
from keras_bert.data.readers import ExampleReader
from keras_bert.inference.capabilities import RERANK
from keras_bert.inference.exit_threshold import EXIT_THRESHOLD
from keras_bert.inference.graph import (
    InferenceGraph,
    LayerStackFn,
    Preprocessed,
    Signature,
    Tensors,
)
from keras_bert.inference.model_metadata import Record
from keras_bert.inference.prediction import Model
from keras_bert.inference.reranking import RerankMixin
from keras_bert.layers.packing import Batch
from keras_bert.models import weight_mapping
from keras_bert.tasks import label_names, metrics, round_trip
from keras_bert.tasks.base import TaskDefinition
from keras_bert.tasks.classification import class_targets, evaluation, fit_data, signatures
from keras_bert.tasks.classification.config import ClassifierSettings
from keras_bert.tasks.classification.early_exit import EarlyExit
from keras_bert.tasks.classification.loss import SigmoidCrossEntropy, SquaredError
from keras_bert.tasks.classification.reader import LabeledTextReader
from keras_bert.tasks.config import TaskSettings
from keras_bert.tasks.keras_facade import Task
from keras_bert.tasks.keras_fit import FitData
from keras_bert.tasks.keras_inputs import PythonData
from keras_bert.tasks.long_text import EncodingContext, encode_texts, pool_windows, validate_mode
from keras_bert.tasks.losses import Loss, SoftmaxCrossEntropy
from keras_bert.utils.errors import InputError

# Keras's losses find the logits behind its own activations, whatever `from_logits` says.
_ACTIVATIONS = {
    "softmax": keras.activations.softmax,
    "sigmoid": keras.activations.sigmoid,
    "tanh": tf.tanh,
    "identity": tf.identity,
}
_DEFAULT_ACTIVATIONS = {SINGLE_LABEL: "softmax", MULTI_LABEL: "sigmoid", REGRESSION: "identity"}
_SCALE_SAMPLE_SIZE = 256


@keras.saving.register_keras_serializable("keras_bert")
class Classifier(Task, RerankMixin):
    """A dense layer on the pooled sequence.

    Args:
        *args, **kwargs: See `TaskDefinition`.
        labels: The name of each output.
        problem_type: As in transformers: `single_label_classification`,
            `multi_label_classification` or `regression`. By default, regression for one output
            and a single label for more.
        activation: Maps logits to `scores`: `softmax`, `sigmoid`, `tanh` or `identity`. By
            default, softmax for a single label, sigmoid for several and identity for regression.
        long_text: `truncate`, `head_tail` or `windows`; see `long_text.encode_texts`. The logits
            of windows are averaged, except that a sigmoid takes their maximum.
        prompt: Text to prepend to each first text, as the default prompt of a `CrossEncoder`.
        target_mean, target_scale: A regression predicts `head * target_scale + target_mean`, so
            its head learns standardized targets. They are the initial value of a non-trainable
            weight, which training sets. A model directory has them merged into the head.
        exit_threshold: A sequence exits at the first exit head whose uncertainty, from 0 to 1, is
            below this. With 0, every sequence runs all layers.
        exit_heads: The shape and digest of the exit heads, in a `.keras` file of release 0.2.0.
    """

    task_name = "classify"
    architecture = "ForSequenceClassification"
    head_name = "classifier"
    head_input_count: ClassVar = 1  # The number of vectors that `compute_head_inputs` joins.
    stored_settings: ClassVar[tuple[str, ...]] = ("long_text",)
    needs_pooler = supports_early_exit = True
    row_output: ClassVar[str | None] = "scores"
    config_class: ClassVar[type[TaskSettings]] = ClassifierSettings
    example_reader: ClassVar[type[ExampleReader] | None] = LabeledTextReader
    signature_inputs: ClassVar = {"serving_default": ["text"], "pair": ["text", "text_pair"]}
    output_schema: ClassVar = {
        "label": "label",
        "scores": {"by_label": "scores"},
        "logits": "logits",
        "truncated": "truncated",
    }

    def __init__(
        self,
        *args: Any,
        labels: Sequence[str] | None = None,
        problem_type: str | None = None,
        activation: str | None = None,
        long_text: str = "truncate",
        prompt: str = "",
        target_mean: float | None = None,
        target_scale: float | None = None,
        exit_threshold: float | None = None,
        exit_heads: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if labels is None and problem_type == REGRESSION:
            labels = ["score"]
        self.labels = label_names.validate_labels(labels)
        self.problem_type = problem_type or (SINGLE_LABEL if len(self.labels) > 1 else REGRESSION)
        for name, value, choices in [
            ("problem_type", self.problem_type, PROBLEM_TYPES),
            ("activation", activation or "identity", tuple(_ACTIVATIONS)),
        ]:
            if value not in choices:
                raise InputError(f"`{name}` must be one of {', '.join(choices)}; got {value!r}.")
        self.activation, self.long_text = activation, validate_mode(long_text)
        self.prompt = prompt
        self.early_exit = EarlyExit(self, is_softmax=self.problem_type == SINGLE_LABEL)
        self.exit_heads = self.early_exit.heads
        if exit_threshold is not None:
            self.early_exit.create_placeholder_heads(exit_heads, exit_threshold)
        if self.row_output:
            self.default_metrics = (fit_data.DEFAULT_METRICS[self.problem_type],)
            self.capabilities = frozenset([RERANK] if len(self.labels) == 1 else [])
        self._has_given_statistics = (target_mean, target_scale) != (None, None)
        target_mean, target_scale = (
            target_mean or 0.0,
            1.0 if target_scale is None else target_scale,
        )
        self.target_statistics: Any = None
        if self.problem_type == REGRESSION:
            self.target_statistics = self.add_weight(
                (2,), "zeros", "float32", trainable=False, autocast=False, name="target_statistics"
            )
            self.target_statistics.assign([target_mean, target_scale])
        elif (target_mean, target_scale) != (0, 1):
            raise InputError("`target_mean` and `target_scale` apply only to a regression.")
        input_size = self.head_input_count * self.encoder.config.hidden_size
        self.head = self.encoder.create_head(str(self.head_name), len(self.labels), input_size)

    @property
    def target_mean(self) -> float:
        """The value that a regression adds to its scaled head."""
        return 0.0 if self.target_statistics is None else float(self.target_statistics.numpy()[0])

    @property
    def target_scale(self) -> float:
        """The factor of a regression's head."""
        return 1.0 if self.target_statistics is None else float(self.target_statistics.numpy()[1])

    @property
    def exit_threshold(self) -> float | None:
        """The threshold, or None if the model has no exit heads that match its weights."""
        return self.early_exit.threshold

    @exit_threshold.setter
    def exit_threshold(self, value: float) -> None:
        self.early_exit.set_threshold(value)

    def infer(self, *args: Any, **kwargs: Any) -> list[Record]:
        with self.early_exit.hold_threshold():
            return super().infer(*args, **kwargs)

    @functools.wraps(Task.predict, assigned=())  # For the signature.
    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """Returns the scores of the complete model, as calling it does. `Task` has the `args`."""
        with self.early_exit.hold_threshold(disables_exits=True):
            return super().predict(*args, **kwargs)

    def compute_inference_outputs(
        self, batch: Batch, layer_stack_fn: LayerStackFn | None = None
    ) -> tf.Tensor:
        # Repacking needs dynamic shapes, so a batch for XLA runs all layers.
        if self.exit_threshold is None or batch["input_word_ids"].shape.is_fully_defined():
            return super().compute_inference_outputs(batch, layer_stack_fn)
        return self.early_exit.compute_logits(batch, layer_stack_fn)

    def preprocess(self, inputs: Tensors) -> Preprocessed:
        """Joins `text` and `text_pair` of `inputs`. `is_pair` marks the rows that have both."""
        text = self.prompt + inputs["text"] if self.prompt else inputs["text"]
        texts = (text, inputs.get("text_pair"), inputs.get("is_pair", True))
        return Preprocessed(*encode_texts(self.tokenizer, self.max_length, self.long_text, *texts))

    def compute_head_inputs(
        self, hidden_states: tf.Tensor, batch: Batch, seed: tf.Tensor | None
    ) -> tf.Tensor:
        """Maps `hidden_states` to `[sequences, head_input_count * hidden_size]`."""
        return self.encoder.pool_sequences(hidden_states, batch, seed)

    @property
    def reads_cls_only(self) -> bool:
        return self.encoder.config.classifier_pooling == "cls"

    def apply_head(
        self, hidden_states: tf.Tensor, batch: Batch, seed: tf.Tensor | None
    ) -> tf.Tensor:
        logits = self.head(self.compute_head_inputs(hidden_states, batch, seed), seed=seed)
        if self.target_statistics is None:
            return logits
        mean, scale = tf.unstack(self.target_statistics.value)
        return tf.cast(logits, tf.float32) * scale + mean

    def activate(self, outputs: tf.Tensor) -> tf.Tensor:
        """Maps the logits `outputs` to scores."""
        return _ACTIVATIONS[self.activation or _DEFAULT_ACTIVATIONS[self.problem_type]](outputs)

    def postprocess(self, outputs: tf.Tensor, context: EncodingContext) -> Tensors:
        outputs = pool_windows(outputs, context, use_max=self.problem_type == MULTI_LABEL)
        return {
            "label": tf.gather(list(self.labels), tf.argmax(outputs, -1)),
            "scores": self.activate(outputs),
            "logits": outputs,
            "truncated": context.truncated,
        }

    def get_extra_signatures(self, graph: InferenceGraph) -> dict[str, Signature]:
        return signatures.create_example_signatures(graph, list(self.labels))

    @classmethod
    def infer_settings(
        cls,
        examples: Sequence[TextExample],
        stored_settings: dict[str, Any],
        problem_type: str | None = None,
        label_names: Sequence[str] = (),
    ) -> dict[str, Any]:
        names, stored_type = stored_settings.get("labels", []), stored_settings.get("problem_type")
        if len(names) == 1 and not label_names and label_parsing.are_labels_fractions(examples):
            problem_type = problem_type or stored_type
            if problem_type != SINGLE_LABEL:  # A reranker or a regression continues as it is.
                return {"labels": names, "problem_type": problem_type, "activation": None} | (
                    stored_settings if problem_type == stored_type == MULTI_LABEL else {}
                )
        encoder = label_parsing.infer_label_encoder(examples, problem_type, label_names)
        if label_names and encoder.problem_type == REGRESSION:
            raise InputError("`labels` does not apply to a regression: remove it.")
        is_same_type = stored_type in (None, encoder.problem_type)
        keeps_names = is_same_type and (
            sorted(names) == sorted(encoder.names) or len(names) == len(encoder.names) == 1
        )
        labels = names if keeps_names else list(encoder.names)
        return {"labels": labels, "problem_type": encoder.problem_type, "activation": None}

    def adapt_to_examples(
        self, examples: Sequence[Any], teacher: TaskDefinition | None = None
    ) -> None:
        """Standardizes a regression's targets, which `examples` or `teacher` give."""
        if self.problem_type == REGRESSION and len(self.labels) == 1:
            self._standardize_targets(examples, teacher)

    def initialize_output_bias(self, dataset: TokenizedDataset) -> None:
        """Starts new sigmoids at their labels' odds in `dataset`."""
        if self.problem_type == MULTI_LABEL and self.has_untrained_head():
            # From a bias of 0, the encoder would spend its first steps learning these constants.
            counts, bias = np.asarray(dataset.targets.sum(axis=0)), self.head.bias.numpy()
            log_odds = np.log((counts + 1) / (dataset.targets.shape[0] - counts + 1))
            self.head.bias.assign(np.where(bias == 0, log_odds, bias))

    def _standardize_targets(self, examples: Sequence[Any], teacher: TaskDefinition | None) -> None:
        step = -(-len(examples) // _SCALE_SAMPLE_SIZE)
        if teacher is None:
            targets = label_parsing.parse_numeric_labels(examples)
        else:
            examples, step = examples[::step], 1
            targets = class_targets.predict_first_logit(teacher, examples)
        mean, scale = float(targets.mean()), float(targets.std()) or 1.0
        if not self.has_untrained_head():
            # A trained head keeps its predictions, unless they are on another scale.
            predicted = class_targets.predict_first_logit(self, examples[::step])
            slope, intercept = class_targets.fit_linear_correction(predicted, targets[::step])
            factor = slope * self.target_scale / scale
            shift = (slope * self.target_mean + intercept - mean) / scale
            self.head.kernel.assign(self.head.kernel.numpy() * factor)
            self.head.bias.assign(self.head.bias.numpy() * factor + shift)
        self.target_statistics.assign([mean, scale])

    def tokenize_examples(
        self, examples: Sequence[TextExample], labeled: bool = True
    ) -> TokenizedDataset:
        """Each window of `examples` is an item with the label of its text."""
        targets = class_targets.encode_training_targets(self.metadata, examples, labeled)
        dataset = class_targets.tokenize_texts(self, examples)
        return dataclasses.replace(dataset, targets=targets[dataset.targets])

    def compare_targets(
        self, examples: Sequence[Any], dataset: TokenizedDataset
    ) -> round_trip.Comparisons:
        return class_targets.compare_class_targets(self.metadata, examples)

    def create_loss(self, dataset: TokenizedDataset, teacher: TaskDefinition | None = None) -> Loss:
        if self.problem_type == REGRESSION:
            return SquaredError(self.target_statistics)
        return SigmoidCrossEntropy() if self.problem_type == MULTI_LABEL else SoftmaxCrossEntropy()

    @classmethod
    def evaluate_examples(
        cls, model: Model, examples: Sequence[TextExample], language: str | None = None
    ) -> metrics.EvaluationResult:
        return evaluation.evaluate_classifier(model, examples)

    def _create_fit_data(self, arrays: PythonData) -> FitData:
        if self.default_metrics is None:
            return super()._create_fit_data(arrays)
        examples, targets = fit_data.convert_arrays(self, arrays.x, arrays.y)
        return fit_data.ClassifierFitData(
            self, examples, targets=targets, batch_size=arrays.batch_size, activate=self.activate
        )

    def get_settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"labels": list(self.labels), "problem_type": self.problem_type}
        optional = {"activation": self.activation, "prompt": self.prompt}
        settings |= {name: x for name, x in optional.items() if x} | super().get_settings()
        threshold = self.exit_threshold
        return settings | ({} if threshold is None else {EXIT_THRESHOLD: threshold})

    def _describe_outputs(self) -> dict[str, Any]:
        return {"problem_type": self.problem_type} | super()._describe_outputs()

    def load_own_variables(self, store: Any) -> None:
        values = {key: store[key] for key in store.keys()}  # noqa: SIM118
        if not values and self.target_statistics is not None:
            # Before format version 3, only the config of a `.keras` file had the statistics.
            if not self._has_given_statistics:
                raise InputError(
                    "This weights file lacks the scale of the regression: create the model with "
                    "the `target_mean` and the `target_scale` (standard deviation) of the targets "
                    "that `fit` trained it on, or else with 0 and 1."
                )
            values = {"0": self.target_statistics.numpy()}
        super().load_own_variables(values)

    @classmethod
    def _create_from_arguments(cls, **arguments: Any) -> Self:
        arguments.setdefault("target_mean", 0.0)
        return cls(**arguments)

    def get_config(self) -> dict[str, Any]:
        # The threshold is stored with the heads, in the weights file.
        return {k: v for k, v in super().get_config().items() if k != EXIT_THRESHOLD}

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, *args: Any, **settings: Any) -> Self:
        threshold = settings.pop(EXIT_THRESHOLD, None)
        task = super().from_checkpoint(checkpoint, *args, **settings)
        task.early_exit.read_checkpoint(checkpoint)
        if threshold is not None:
            task.exit_threshold = threshold
        return task

    def to_checkpoint(self) -> Checkpoint:
        checkpoint = super().to_checkpoint()
        self.early_exit.write_checkpoint(checkpoint)
        return checkpoint

    @classmethod
    def read_settings(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        labels = label_names.read_labels(checkpoint)
        problem_type = checkpoint.config.get("problem_type")
        if len(labels) == 1 and problem_type != REGRESSION:
            problem_type = MULTI_LABEL  # transformers applies a sigmoid to a single logit.
        activation = cross_encoder.read_activation(checkpoint)
        # For several outputs, identity is only CrossEncoder's default, and `logits` has it.
        is_default = activation == _DEFAULT_ACTIVATIONS[problem_type or SINGLE_LABEL]
        if is_default or (activation == "identity" and len(labels) > 1):
            activation = None
        settings = {"labels": labels, "problem_type": problem_type, "activation": activation}
        return settings | cross_encoder.read_settings(checkpoint)

    def write_settings(self, checkpoint: Checkpoint) -> None:
        label_names.write_labels(checkpoint, self.labels)
        checkpoint.config["problem_type"] = self.problem_type
        activation = self.activation or _DEFAULT_ACTIVATIONS[self.problem_type]
        cross_encoder.write_activation(checkpoint, activation)
        cross_encoder.write_prompt(checkpoint, self.prompt)
        for name, shift in [("kernel", 0.0), ("bias", self.target_mean)]:
            [key] = weight_mapping.get_checkpoint_keys(
                self.encoder.config.family, f"{self.head_name}/{name}", checkpoint.architecture
            )
            checkpoint.weights[key] = checkpoint.weights[key] * self.target_scale + shift
