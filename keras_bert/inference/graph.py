"""Builds a task's TensorFlow functions from raw inputs to final outputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from keras_bert.inference.model_metadata import Arrays, ModelMetadata, encode_text_batch
from keras_bert.layers import packing
from keras_bert.models.encoder import Encoder, LayerStackFn
from keras_bert.tokenizers.base import BaseTokenizer
from keras_bert.tokenizers.sequences import Sequences
from keras_bert.utils import compat

Tensors = dict[str, tf.Tensor]
RunSequences = Callable[[Sequences, Tensors], tf.Tensor]

_ENCODER_INPUTS = ("input_word_ids", "input_mask", "input_type_ids")


class Preprocessed(NamedTuple):
    """The result of `Task.preprocess`.

    Attributes:
        sequences: The token sequences for the encoder. One input may have any number of them.
        context: The value that `Task.postprocess` receives.
        features: Tensors with one row for each sequence, which the head finds in its batch.
    """

    sequences: Sequences
    context: Any = None
    features: Mapping[str, tf.Tensor] = {}


class Signature(NamedTuple):
    """One function of an export.

    Attributes:
        function: Takes the inputs positionally and returns the outputs by name.
        input_specs: The named specs of the inputs. Each has one row for each example.
        create_sample_inputs: Returns valid inputs by name, with one row for each given text.
        method_name: The TF Serving API that calls it.
    """

    function: Callable[..., Tensors]
    input_specs: list[tf.TensorSpec]
    create_sample_inputs: Callable[[Sequence[str]], Arrays]
    method_name: str = tf.saved_model.PREDICT_METHOD_NAME


class _Task(Protocol):
    """The members of `Task` that this module uses."""

    tokenizer: BaseTokenizer
    encoder: Encoder
    max_length: int

    @property
    def reads_masks(self) -> bool: ...

    @property
    def metadata(self) -> ModelMetadata: ...

    def preprocess(self, inputs: Tensors) -> Preprocessed: ...

    def compute_inference_outputs(
        self, batch: packing.Batch, layer_stack_fn: LayerStackFn | None = None
    ) -> tf.Tensor: ...

    def postprocess(self, outputs: tf.Tensor, context: Any) -> Tensors: ...


class InferenceGraph:
    """The functions of one task, which share one trace of the encoder.

    This is not a Keras object, so that Keras neither tracks nor saves the traces.

    Args:
        task: A `Task`.
        layer_stack_fn: Replaces the encoder's layer stack; see `Encoder.call`.
        tokens_per_micro_batch: The number of tokens to run the encoder on at a time.
        run_sequences: Replaces packing, the encoder and the head. It takes the sequences and their
            features, and returns what `task.compute_inference_outputs` returns for them, in order.
    """

    def __init__(
        self,
        task: _Task,
        layer_stack_fn: LayerStackFn | None = None,
        tokens_per_micro_batch: int = packing.TOKENS_PER_MICRO_BATCH,
        run_sequences: RunSequences | None = None,
    ) -> None:
        self._task, self.layer_stack_fn = task, layer_stack_fn
        self.tokens_per_micro_batch = tokens_per_micro_batch
        self._run_sequences = run_sequences or _trace_for_any_size(self._run_micro_batches)
        self._traces: dict[str, Callable[..., Tensors]] = {}
        self.signatures = self._create_signatures()

    def predict(self, inputs: Tensors) -> Tensors:
        """Returns the outputs of a signature for its `inputs`, each with one row for each input."""
        metadata = self._task.metadata
        inputs = {
            name: tf.reshape(values, [-1])
            if values.dtype == tf.string and name not in metadata.input_schema
            else values
            for name, values in inputs.items()
        }
        # Sorting puts texts of similar length in one micro-batch, where they pack tightly.
        sizes = [_count_bytes_per_row(x) for x in inputs.values() if x.dtype == tf.string]
        sizes = tf.add_n(sizes) if sizes else inputs["count"]  # Token ids come with their count.
        order = tf.math.top_k(sizes, tf.size(sizes)).indices
        sequences, context, features = self._task.preprocess(
            {name: tf.gather(values, order) for name, values in inputs.items()}
        )
        sequences = Sequences(*(tf.ensure_shape(values, [None]) for values in sequences))
        outputs = self._task.postprocess(self._run_sequences(sequences, dict(features)), context)
        inverse_order = tf.math.invert_permutation(order)
        return {name: tf.gather(values, inverse_order) for name, values in outputs.items()}

    def run(self, signature_name: str, inputs: Arrays) -> Arrays:
        """Runs the signature `signature_name` on the arrays `inputs`."""
        specs = self.signatures[signature_name].input_specs
        tensors = (tf.constant(inputs[spec.name], spec.dtype) for spec in specs)
        function = self.trace_signature(signature_name)
        with compat.call_without_onednn_fusion():
            outputs = function(*tensors)
        return {name: values.numpy() for name, values in outputs.items()}

    def trace_signature(self, signature_name: str) -> Callable[..., Tensors]:
        """Returns the concrete function for `signature_name`, which is traced only once."""
        if signature_name not in self._traces:
            function, specs = self.signatures[signature_name][:2]
            traceable = tf.function(function, autograph=False)
            self._traces[signature_name] = traceable.get_concrete_function(*specs)
        return self._traces[signature_name]

    def _run_micro_batches(self, sequences: Sequences, features: Tensors) -> tf.Tensor:
        # A `layer_stack_fn` packs its own rows.
        pack = packing.concatenate_sequences if self.layer_stack_fn else packing.pack

        def compute_outputs(micro_batch: Sequences, feature_rows: Tensors) -> tf.Tensor:
            batch = pack(micro_batch) | feature_rows
            return self._task.compute_inference_outputs(batch, self.layer_stack_fn)

        metadata = self._task.metadata
        task_names = list(metadata.output_schema) if metadata.tasks else ()
        return packing.map_micro_batches(
            compute_outputs, sequences, features, task_names, self.tokens_per_micro_batch
        )

    def _create_signatures(self) -> dict[str, Signature]:
        metadata, signatures = self._task.metadata, {}
        for signature_name, names in metadata.signatures.items():
            types = {name: metadata.get_input_type(name) for name in names}
            signatures[signature_name] = Signature(
                self._bind_input_names(names),
                [tf.TensorSpec([None, *t["shape"]], t["dtype"], n) for n, t in types.items()],
                functools.partial(metadata.build_sample_inputs, signature_name),
            )
        signatures["tokenize"] = Signature(
            lambda text: self._task.tokenizer.tokenize(text, masks=self._task.reads_masks),
            [tf.TensorSpec([None], tf.string, "text")],
            lambda texts: {"text": encode_text_batch(texts, "texts")},
        )
        signatures["encode"] = Signature(
            lambda *inputs: self._encode(dict(zip(_ENCODER_INPUTS, inputs, strict=True))),
            [tf.TensorSpec([None, None], tf.int32, name) for name in _ENCODER_INPUTS],
            self._create_encoder_inputs,
        )
        return signatures

    def _bind_input_names(self, names: Sequence[str]) -> Callable[..., Tensors]:
        return lambda *inputs: self.predict(dict(zip(names, inputs, strict=True)))

    def _encode(self, batch: Tensors) -> Tensors:
        type_count, types = self._task.encoder.config.token_type_count, batch["input_type_ids"]
        is_valid = tf.reduce_all((types >= 0) & (types < type_count))
        message = f"input_type_ids must be between 0 and {type_count - 1}"
        with tf.control_dependencies([tf.raw_ops.Assert(condition=is_valid, data=[message])]):
            batch["input_type_ids"] = tf.identity(types)
        # A row of only padding still needs one token, from which its pooled output comes.
        is_token = batch["input_mask"] != 0
        batch["input_mask"] = is_token | ~tf.reduce_any(is_token, 1, keepdims=True)
        outputs = self._task.encoder(batch, skip_padding=True, layer_stack_fn=self.layer_stack_fn)
        outputs["sequence_output"] *= tf.cast(is_token, tf.float32)[..., None]
        return outputs

    def _create_encoder_inputs(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        inputs = self._task.tokenizer(tf.constant(encode_text_batch(texts, "texts"), tf.string))
        return {name: inputs[name].numpy()[:, : self._task.max_length] for name in _ENCODER_INPUTS}


def _trace_for_any_size(run_sequences: RunSequences) -> RunSequences:
    """Returns `run_sequences` as a graph function that a new batch size does not trace again."""
    function = tf.function(run_sequences, autograph=False)

    def call_function(*arguments: Sequences | Tensors) -> tf.Tensor:
        if not tf.executing_eagerly():
            return function(*arguments)
        specs = tf.nest.map_structure(
            lambda tensor: tf.TensorSpec([None, *tensor.shape[1:]], tensor.dtype), arguments
        )
        return function.get_concrete_function(*specs)(*arguments)

    return call_function


def _count_bytes_per_row(texts: tf.Tensor) -> tf.Tensor:
    lengths = tf.strings.length(texts)
    return tf.reduce_sum(lengths, range(1, texts.shape.rank)) if texts.shape.rank > 1 else lengths
