"""The definition of a task: a tokenizer, an encoder, a head, and their training and metrics."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import keras
import tensorflow as tf

from keras_bert.checkpoints import Checkpoint
from keras_bert.data.packed_dataset import TokenizedDataset
from keras_bert.data.readers import ExampleReader
from keras_bert.inference import model_metadata
from keras_bert.inference.accelerator import TaskAccelerator
from keras_bert.inference.graph import (
    InferenceGraph,
    LayerStackFn,
    Preprocessed,
    Signature,
    Tensors,
)
from keras_bert.inference.model_metadata import ModelMetadata, Record, Texts
from keras_bert.inference.prediction import Model
from keras_bert.layers.dropout import create_random_seed, split_seed
from keras_bert.layers.packing import TOKENS_PER_MICRO_BATCH, Batch
from keras_bert.models import conversion
from keras_bert.models.encoder import Encoder
from keras_bert.tasks.config import TaskSettings
from keras_bert.tasks.losses import Loss
from keras_bert.tasks.metrics import EvaluationResult
from keras_bert.tasks.round_trip import Comparisons
from keras_bert.tokenizers.base import BaseTokenizer
from keras_bert.utils.errors import InputError
from keras_bert.utils.forking import check_not_forked

MIN_SEQUENCE_LENGTH = 8


class TaskDefinition(keras.Model):
    """The hooks that define a task, and the inference and the forward pass that they give.

    Inference runs `preprocess`, the encoder, `apply_head`, `select_outputs` and `postprocess`, in
    one graph. Training runs `tokenize_examples` on the host, then `forward` and the result of
    `create_loss` on packed batches. A task subclasses `Task`, which adds Keras's methods.

    Args:
        tokenizer: A `Tokenizer`.
        encoder: An `Encoder`.
        max_length: The maximum number of tokens in one sequence. By default, the tokenizer's.
        untrained_head: The digest of the head's weights when they were initialized at random.
        **kwargs: Arguments of `keras.Model`.

    Attributes:
        task_name: The value of `--task`.
        architecture: The suffix of the class name in transformers, such as `ForMaskedLM`.
        head_name: The head's name in the family's weight mapping, or None without a head.
        needs_pooler: Whether the head reads the encoder's pooler.
        signature_inputs, input_schema, output_schema, capabilities: See `ModelMetadata`.
        config_class: Defines the task's flags, each of which is a constructor argument.
        example_reader: Reads the task's labeled files. None if it cannot be fine-tuned.
        stored_settings: The constructor arguments for which transformers has no key. They are
            attributes of the task, and `config.json` has them under `keras_bert`.
        learned_settings: The attributes that training sets. Their values must be JSON values.
        tuned_settings: For each attribute that validation tunes, the metric with its value.
        row_output: The output that `call` and `predict` return, if it is one row for each text.
        has_token_outputs: Whether the head gives a row for each slot, and not for each sequence.
        reads_masks: Whether `[MASK]` in a text is the mask token.
        default_max_length: An upper bound on the default of `max_length`.
        step_count_factor: The number of steps that the task needs, relative to a classifier.
        supports_early_exit: Whether the task has the attribute `early_exit`.
        is_legacy_run: Whether the task resumes a run of release 0.2.0 or earlier, and must
            therefore prepare its examples as that release did.
    """

    task_name: ClassVar[str]
    architecture: str
    head_name: ClassVar[str | None] = None
    needs_pooler: ClassVar[bool] = False
    signature_inputs: ClassVar[dict[str, list[str]]] = {model_metadata.DEFAULT_SIGNATURE: ["text"]}
    input_schema: ClassVar[dict[str, dict[str, Any]]] = {}
    output_schema: ClassVar[dict[str, Any]]
    capabilities: frozenset[str] = frozenset()
    config_class: ClassVar[type[TaskSettings]] = TaskSettings
    example_reader: ClassVar[type[ExampleReader] | None] = None
    stored_settings: ClassVar[tuple[str, ...]] = ()
    learned_settings: ClassVar[tuple[str, ...]] = ()
    tuned_settings: ClassVar[dict[str, str]] = {}
    row_output: ClassVar[str | None] = None
    has_token_outputs: ClassVar[bool] = False
    reads_masks: ClassVar[bool] = False
    default_max_length: ClassVar[int | None] = None
    step_count_factor: ClassVar[int] = 1
    supports_early_exit: ClassVar[bool] = False
    is_legacy_run = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in {"compute_example_loss", "compute_distillation_loss"} & vars(cls).keys():
            raise TypeError(f"Training never calls `{name}`: override `create_loss` instead.")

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
        self.head: Any = None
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
        self._learned_json = "{}"  # A string, because Keras would track a dict.
        self._graph_cache = _GraphCache()
        self.built = True

    # Hooks for inference.

    def preprocess(self, inputs: Tensors) -> Preprocessed:
        """Tokenizes a signature's `inputs`, which are keyed by name."""
        raise NotImplementedError

    def apply_head(
        self, hidden_states: tf.Tensor, batch: Batch, seed: tf.Tensor | None
    ) -> tf.Tensor:
        """Maps `hidden_states`, `[slots, hidden_size]`, to a row for each sequence or slot."""
        return self.head(hidden_states, seed=seed)

    @property
    def reads_cls_only(self) -> bool:
        """Whether `apply_head` reads only the rows `batch["cls_indices"]`.

        If so, the last layer computes only those rows, in training too.
        """
        return False

    def select_outputs(self, head_outputs: tf.Tensor, batch: Batch) -> tf.Tensor:
        """Returns what `postprocess` needs of `head_outputs`, as a matrix in sequence order."""
        if self.has_token_outputs:
            return tf.gather(head_outputs, batch["token_indices"])
        return head_outputs

    def postprocess(self, outputs: tf.Tensor, context: Any) -> Tensors:
        """Maps `outputs`, the concatenated results of `select_outputs` to a row for each input."""
        raise NotImplementedError

    def get_extra_signatures(self, graph: InferenceGraph) -> dict[str, Signature]:
        """Returns the signatures that an export has besides those of `graph`."""
        return {}

    # Hooks for training and evaluation.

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

    def adapt_to_examples(
        self, examples: Sequence[Any], teacher: TaskDefinition | None = None
    ) -> None:
        """Learns from `examples` before they are tokenized. `teacher` stands in for absent labels.

        The result must be stored in a weight, or in one of `learned_settings`.
        """

    def initialize_output_bias(self, dataset: TokenizedDataset) -> None:
        """Starts new outputs at the frequencies of the targets of `dataset`, if that helps."""

    def get_example_texts(self, example: Any) -> list[str]:
        """Returns the texts of `example` as the tokenizer reads them, to count long examples."""
        texts = (getattr(example, name, None) for name in ("text", "pair", "question", "context"))
        return [text for text in texts if text is not None]

    def compare_targets(self, examples: Sequence[Any], dataset: TokenizedDataset) -> Comparisons:
        """Decodes the targets in `dataset`, and compares each with its label in `examples`."""
        return iter(())

    def tokenize_examples(self, examples: Sequence[Any], labeled: bool = True) -> TokenizedDataset:
        """Returns the token ids and targets. Unless `labeled`, the targets are placeholders."""
        raise NotImplementedError

    def create_loss(self, dataset: TokenizedDataset, teacher: TaskDefinition | None = None) -> Loss:
        """Returns the loss for the targets of `dataset`, and for the outputs of any `teacher`."""
        raise NotImplementedError

    @classmethod
    def evaluate_examples(
        cls, model: Model, examples: Sequence[Any], language: str | None = None
    ) -> EvaluationResult:
        """Scores the records that `model`, a task or an export, gives for `examples`."""
        raise NotImplementedError

    def convert_arrays_to_examples(self, x: Any, y: Any) -> Sequence[Any]:
        """Returns examples for the arguments `x` and `y` of `fit`."""
        raise NotImplementedError

    # Hooks for storage.

    def get_settings(self) -> dict[str, Any]:
        """Returns the subclass's constructor arguments, as JSON values."""
        return {name: getattr(self, name) for name in self.stored_settings}

    @classmethod
    def read_settings(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        """Returns the arguments that other libraries' files in `checkpoint` imply."""
        return {}

    def write_settings(self, checkpoint: Checkpoint) -> None:
        """Adds to `checkpoint` what `read_settings` reads."""

    # Methods that all tasks share.

    @classmethod
    def has_head(cls, checkpoint: Checkpoint) -> bool:
        """Returns whether `checkpoint` has weights for this task's head."""
        return cls.head_name is None or conversion.has_layer(checkpoint, cls.head_name)

    def get_heads(self) -> list[keras.layers.Layer]:
        """Returns the layers besides the encoder that a checkpoint stores."""
        return [] if self.head is None else [self.head]

    def has_untrained_head(self) -> bool:
        """Returns whether the head still has its random initial weights."""
        # Comparing weights detects training by any means, a user's own loop included.
        return bool(self.untrained_head) and self.untrained_head == self.compute_head_digest()

    def check_trained(self) -> None:
        """Raises `InputError` if the head still has its random initial weights."""
        if self.has_untrained_head():
            raise InputError(
                f"The {self.task_name} head has never been trained: fine-tune it first."
            )

    def compute_head_digest(self) -> str:
        """Returns a short digest of the head's first kernel."""
        weight = self.head.kernel if hasattr(self.head, "kernel") else self.head.weights[0]
        return hashlib.sha256(weight.numpy().tobytes()).hexdigest()[:16]

    def set_learned_settings(self, values: Mapping[str, Any]) -> None:
        """Adopts those of `values` whose names are in `learned_settings`."""
        learned = {name: values[name] for name in self.learned_settings if name in values}
        for name, value in learned.items():
            setattr(self, name, value)
        self._learned_json = json.dumps(json.loads(self._learned_json) | learned)

    def has_user_setting(self, name: str) -> bool:
        """Returns whether the learned setting `name` has a value that the user chose.

        Any other value was derived from earlier weights or data, so training replaces it.
        """
        return getattr(self, name) not in (None, json.loads(self._learned_json).get(name))

    def compute_hidden_states(
        self,
        batch: Batch,
        seed: tf.Tensor | None = None,
        layer_stack_fn: LayerStackFn | None = None,
    ) -> tf.Tensor:
        """Returns the encoder's `[slots, hidden_size]` output. A `seed` turns dropout on."""
        outputs = self._run_encoder(batch, seed, layer_stack_fn)
        return tf.reshape(outputs["sequence_output"], [-1, self.encoder.config.hidden_size])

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
        defining_class = next(cls for cls in type(self).__mro__ if "reads_cls_only" in vars(cls))
        names = ("apply_head", "compute_head_inputs", "compute_hidden_states")
        return (
            self.reads_cls_only
            and all(
                getattr(type(self), name, None) is getattr(defining_class, name, None)
                for name in names
            )
            and type(self.encoder).call is Encoder.call
        )

    def create_inference_graph(
        self,
        layer_stack_fn: LayerStackFn | None = None,
        tokens_per_micro_batch: int = TOKENS_PER_MICRO_BATCH,
    ) -> InferenceGraph:
        """Returns the graph of all signatures. `InferenceGraph` describes `layer_stack_fn`."""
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
            capabilities=self.capabilities,
        )


class _GraphCache:
    """Holds a task's `InferenceGraph` until one of the settings that it captured changes."""

    def __init__(self) -> None:
        self._key: str | None = None

    def get_graph(self, task: TaskDefinition) -> TaskAccelerator:
        layer_ids = [id(layer) for layer in (task.tokenizer, task.encoder, task.head)]
        key = repr((task.metadata, task.encoder.lora_rank, layer_ids))
        if key != self._key:
            self._graph = TaskAccelerator(
                task.encoder, task.max_length, task.create_inference_graph
            )
            self._key = key
        return self._graph
