"""The `Task` interface: a tokenizer, an encoder, a head, and the way to train and score them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import tensorflow as tf

from keras_bert.data.packed_dataset import TokenizedDataset
from keras_bert.data.readers import ExampleReader
from keras_bert.inference import model_metadata
from keras_bert.inference.accelerator import TaskAccelerator
from keras_bert.inference.embedding_options import SimilarityMixin
from keras_bert.inference.graph import (
    InferenceGraph,
    LayerStackFn,
    Preprocessed,
    Signature,
    Tensors,
)
from keras_bert.inference.model_metadata import ModelMetadata, Record, Texts
from keras_bert.inference.prediction import Model
from keras_bert.inference.reranking import RerankMixin
from keras_bert.layers.dropout import create_random_seed, split_seed
from keras_bert.layers.packing import TOKENS_PER_MICRO_BATCH, Batch
from keras_bert.models.encoder import Encoder
from keras_bert.tasks.keras_adapter import KerasTrainingMixin
from keras_bert.tasks.learned_state import LearnedStateMixin
from keras_bert.tasks.metrics import EvaluationResult
from keras_bert.tasks.round_trip import Comparisons
from keras_bert.tasks.serialization import SerializationMixin
from keras_bert.tokenizers.base import BaseTokenizer
from keras_bert.utils.errors import InputError
from keras_bert.utils.forking import check_not_forked

MIN_SEQUENCE_LENGTH = 8


class Task(SerializationMixin, RerankMixin, SimilarityMixin, LearnedStateMixin, KerasTrainingMixin):
    """A Keras model from raw strings to final answers.

    Inference runs `preprocess`, `compute_hidden_states`, `apply_head`, `select_outputs` and
    `postprocess`, in one graph. Training runs `tokenize_examples` on the host, then `forward` and
    `compute_example_loss` on packed batches.

    Args:
        tokenizer: A `Tokenizer`.
        encoder: An `Encoder`.
        max_length: The maximum number of tokens in one sequence. By default, the tokenizer's.
        untrained_head: The digest of the head's weights when they were initialized at random.
        **kwargs: Arguments of `keras.Model`.

    Attributes:
        signature_inputs, input_schema, output_schema: See `ModelMetadata`.
        reads_masks: Whether `[MASK]` in a text is the mask token.
        default_max_length: An upper bound on the default of `max_length`.
        example_reader: Reads the task's labeled files. None if it cannot be fine-tuned.
    """

    signature_inputs: ClassVar[dict[str, list[str]]] = {model_metadata.DEFAULT_SIGNATURE: ["text"]}
    input_schema: ClassVar[dict[str, dict[str, Any]]] = {}
    output_schema: ClassVar[dict[str, Any]]
    reads_masks: ClassVar[bool] = False
    default_max_length: ClassVar[int | None] = None
    example_reader: ClassVar[type[ExampleReader] | None] = None

    def __init__(
        self,
        tokenizer: BaseTokenizer,
        encoder: Encoder,
        max_length: int | None = None,
        untrained_head: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"dtype": encoder.dtype_policy} | kwargs)
        self.tokenizer, self.encoder = tokenizer, encoder
        self.head = None
        self.labels: list[str] = []
        self.untrained_head = untrained_head

        config, token_count = encoder.config, len(tokenizer.vocabulary)
        if token_count > config.vocab_size:
            raise InputError(
                f"The vocabulary has {token_count} tokens, but `vocab_size` is {config.vocab_size}."
            )
        limit = config.max_length
        if max_length is None:
            max_length = min(tokenizer.max_length, limit, self.default_max_length or limit)
        if not MIN_SEQUENCE_LENGTH <= max_length <= limit:
            raise InputError(
                f"`max_length` (`max_seq_length`) must be between {MIN_SEQUENCE_LENGTH} and this "
                f"model's {limit} positions; received {max_length}."
            )
        self.max_length = max_length
        self._graph_cache = _GraphCache()
        self.built = True

    # The stages of inference.

    def preprocess(self, inputs: Tensors) -> Preprocessed:
        """Tokenizes a signature's `inputs`, which are keyed by name."""
        raise NotImplementedError

    def compute_hidden_states(
        self,
        batch: Batch,
        seed: tf.Tensor | None = None,
        layer_stack_fn: LayerStackFn | None = None,
    ) -> tf.Tensor:
        """Returns the encoder's `[slots, hidden_size]` output. A `seed` turns dropout on."""
        outputs = self._run_encoder(batch, seed, layer_stack_fn)
        return tf.reshape(outputs["sequence_output"], [-1, self.encoder.config.hidden_size])

    def apply_head(
        self, hidden_states: tf.Tensor, batch: Batch, seed: tf.Tensor | None
    ) -> tf.Tensor:
        """Maps `[slots, hidden_size]` to a row for each sequence, or for each slot."""
        raise NotImplementedError

    @property
    def reads_cls_only(self) -> bool:
        """Whether `apply_head` reads only the rows `batch["cls_indices"]`.

        If so, the last layer computes only those rows, in training too.
        """
        return False

    def select_outputs(self, head_outputs: tf.Tensor, batch: Batch) -> tf.Tensor:
        """Returns the float32 matrix that `postprocess` needs, in the order of the sequences."""
        return head_outputs

    def postprocess(self, outputs: tf.Tensor, context: Any) -> Tensors:
        """Maps the concatenated results of `select_outputs` to one row for each input."""
        raise NotImplementedError

    def get_extra_signatures(self, graph: InferenceGraph) -> dict[str, Signature]:
        """Returns the signatures that an export has besides those of `graph`."""
        return {}

    # Training and evaluation.

    @classmethod
    def infer_settings(
        cls,
        examples: Sequence[Any],
        stored_settings: dict[str, Any],
        problem_type: str | None = None,
        label_names: Sequence[str] = (),
    ) -> dict[str, Any]:
        """Returns the constructor arguments that labeled `examples` imply.

        Args:
            examples: The training examples.
            stored_settings: The arguments of the model from which training starts.
            problem_type, label_names: The user's `problem_type` and `labels`, if any.
        """
        return {}

    def adapt_to_examples(self, examples: Sequence[Any], teacher: Task | None = None) -> None:
        """Learns from `examples` before they are tokenized. `teacher` stands in for absent labels.

        The result must be stored in a weight, or in one of `learned_settings`.
        """

    def initialize_output_bias(self, dataset: TokenizedDataset) -> None:
        """Starts new outputs at the frequencies of the targets of `dataset`, if that helps."""

    def adapt_decoding(self, examples: Sequence[Any]) -> None:
        """Sets what labeled training `examples` imply for splitting inputs and decoding outputs."""

    def compare_targets(self, examples: Sequence[Any], dataset: TokenizedDataset) -> Comparisons:
        """Decodes the targets in `dataset`, and compares each with its label in `examples`."""
        return iter(())

    def tokenize_examples(self, examples: Sequence[Any], labeled: bool = True) -> TokenizedDataset:
        """Returns the token ids and targets. Unless `labeled`, the targets are placeholders."""
        raise NotImplementedError

    def compute_example_loss(self, batch: Batch, outputs: tf.Tensor) -> tf.Tensor:
        """Returns the loss of `forward`'s `outputs` for each entry of `batch["target_weights"]`."""
        raise NotImplementedError

    def compute_distillation_loss(
        self, batch: Batch, outputs: tf.Tensor, teacher_outputs: tf.Tensor
    ) -> tf.Tensor:
        """Returns the distance to `teacher_outputs`, in the shape of `compute_example_loss`."""
        raise InputError(f"The task {self.task_name} does not support a `teacher`.")

    @classmethod
    def evaluate_examples(
        cls, model: Model, examples: Sequence[Any], language: str | None = None
    ) -> EvaluationResult:
        """Scores the records that `model`, a task or an export, gives for `examples`."""
        raise NotImplementedError

    def apply_metrics(self, metrics: dict[str, Any]) -> None:
        """Adopts the settings that `evaluate_examples` tuned, such as a threshold."""

    def convert_arrays_to_examples(self, x: Any, y: Any) -> Sequence[Any]:
        """Returns examples for the arguments `x` and `y` of `fit`."""
        raise NotImplementedError

    # Methods that all tasks share.

    def forward(
        self,
        batch: Batch,
        training: bool = False,
        seed: tf.Tensor | None = None,
        layer_stack_fn: LayerStackFn | None = None,
    ) -> tf.Tensor:
        """Returns the head's float32 output for a packed `batch`. `seed` fixes the dropout."""
        if training and seed is None:
            seed = create_random_seed()
        encoder_seed, head_seed = split_seed(seed if training else None, 2)
        if self._can_skip_other_tokens():
            hidden_states = self._run_encoder(batch, encoder_seed, layer_stack_fn, cls_only=True)[
                "cls_output"
            ]
            batch = batch | {"cls_indices": tf.range(tf.size(batch["cls_indices"]))}
        else:
            hidden_states = self.compute_hidden_states(batch, encoder_seed, layer_stack_fn)
        return tf.cast(self.apply_head(hidden_states, batch, head_seed), tf.float32)

    def compute_inference_outputs(
        self, batch: Batch, layer_stack_fn: LayerStackFn | None = None
    ) -> tf.Tensor:
        """Runs the encoder, the head and `select_outputs` on one packed `batch`."""
        return self.select_outputs(self.forward(batch, layer_stack_fn=layer_stack_fn), batch)

    def _run_encoder(
        self,
        batch: Batch,
        seed: tf.Tensor | None,
        layer_stack_fn: LayerStackFn | None,
        **kwargs: Any,
    ) -> Tensors:
        return self.encoder(
            batch,
            training=seed is not None,
            seed=seed,
            skip_padding=not batch["input_word_ids"].shape.is_fully_defined(),
            layer_stack_fn=layer_stack_fn,
            **kwargs,
        )

    def _can_skip_other_tokens(self) -> bool:
        """Returns `reads_cls_only`, unless a subclass overrides the methods that it describes."""
        owner = next(cls for cls in type(self).__mro__ if "reads_cls_only" in vars(cls))
        names = ("apply_head", "compute_head_inputs", "compute_hidden_states")
        return (
            self.reads_cls_only
            and all(getattr(type(self), name, None) is getattr(owner, name, None) for name in names)
            and type(self.encoder).call is Encoder.call
        )

    def create_inference_graph(
        self,
        layer_stack_fn: LayerStackFn | None = None,
        tokens_per_micro_batch: int = TOKENS_PER_MICRO_BATCH,
    ) -> InferenceGraph:
        """Returns the graph of all signatures. The arguments are those of `InferenceGraph`."""
        graph = InferenceGraph(self, layer_stack_fn, tokens_per_micro_batch)
        graph.signatures |= self.get_extra_signatures(graph)
        return graph

    def get_signatures(self, layer_stack_fn: LayerStackFn | None = None) -> dict[str, Signature]:
        """Returns an export's signatures by name. `layer_stack_fn` replaces the layer stack."""
        return self.create_inference_graph(layer_stack_fn).signatures

    def infer(self, texts: Texts, pairs: Any = None, **inputs: Any) -> list[Record]:
        """Runs the task on raw text.

        Args:
            texts: A list of strings.
            pairs: The second text of each input, for a task that takes pairs.
            **inputs: The task's other inputs by name, each with one row for each text. An embedder
                takes one `prompt_name` and one `truncate_dim` for all texts.

        Returns:
            One record for each text: a dict of plain Python values.
        """
        check_not_forked()
        self.check_trained()
        return self.metadata.infer(self._graph_cache.get_graph(self).run, texts, pairs, **inputs)

    def tokenize(self, texts: Texts) -> model_metadata.Arrays:
        """Returns the outputs of an export's `tokenize` signature for `texts`."""
        check_not_forked()
        inputs = {"text": model_metadata.encode_text_batch(texts, "texts")}
        return self._graph_cache.get_graph(self).run("tokenize", inputs)

    @property
    def metadata(self) -> ModelMetadata:
        """The description of the task's inputs and records."""
        settings = self.get_settings()
        return ModelMetadata(
            task=self.task_name,
            signatures=self.signature_inputs,
            output_schema=self.output_schema,
            labels=list(self.labels),
            max_length=self.max_length,
            settings={name: value for name, value in settings.items() if name != "labels"},
            input_schema=self.input_schema,
        )


class _GraphCache:
    """Holds a task's `InferenceGraph` until one of the settings that it captured changes."""

    def __init__(self) -> None:
        self._key: str | None = None

    def get_graph(self, task: Task) -> Any:
        """Returns an object with the `run` method of an `InferenceGraph`."""
        layer_ids = [id(layer) for layer in (task.tokenizer, task.encoder, task.head)]
        key = repr((task.metadata, task.encoder.lora_rank, layer_ids))
        if key != self._key:
            self._graph = TaskAccelerator(
                task.encoder, task.max_length, task.create_inference_graph
            )
            self._key = key
        return self._graph
