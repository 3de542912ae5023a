"""Compares an export, and each of its runtimes, with the model before it is published."""

from __future__ import annotations

import functools
import itertools
import logging
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_bert.export.record_comparison import Deviation, compare_records
from keras_bert.export.sample import Sample
from keras_bert.export.sources import ExportSource
from keras_bert.inference.exit_threshold import EXIT_THRESHOLD
from keras_bert.inference.graph import Signature
from keras_bert.inference.model_metadata import Arrays, ModelMetadata, Record
from keras_bert.runtimes.base import InferenceRuntime
from keras_bert.runtimes.encoder_graph import StatelessLayerStack
from keras_bert.runtimes.layer_functions import EncoderGraphBuilder
from keras_bert.utils import cpu_info
from keras_bert.utils.errors import InputError

logger = logging.getLogger(__name__)

# The minimum mean cosine between a text's mean token vector and the model's own in float32.
MIN_COSINE = {"float32": 0.99999, "bfloat16": 0.9999, "int8": 0.99}
_SAMPLE_BATCH_SIZE = 16
# In float32 any difference is systematic, so this many rows and the long texts show it.
_FLOAT32_ROW_COUNT = 16
# A long text exceeds `max_length`, unless that is so large that it would dominate the check's time.
_MIN_LONG_TEXT_WORDS, _MAX_LONG_TEXT_WORDS = 8, 600

RunSignature = Callable[[str, Arrays], Arrays]


class LayerSample(NamedTuple):
    """The inputs of one call of a layer stack, and each sequence's unit mean output vector."""

    stack_index: int
    hidden_states: np.ndarray
    lengths: np.ndarray
    expected_vectors: np.ndarray


class Float32Baseline:
    """What a model's layer stacks receive for `texts`, and what they return in float32.

    Attributes:
        samples: A `LayerSample` for each call of a stack.
    """

    def __init__(self, source: ExportSource, texts: Sequence[str]) -> None:
        self.samples: list[LayerSample] = []
        stacks = [StatelessLayerStack(e.layer_stack, "float32") for e in source.encoders]
        recorders = [functools.partial(self._record_call, *item) for item in enumerate(stacks)]
        signatures, name = source.get_signatures(recorders), source.probe_signature
        for batch in itertools.batched(sorted(texts, key=len), _SAMPLE_BATCH_SIZE):
            _run_eagerly(signatures, name, signatures[name].create_sample_inputs(batch))

    def compute_cosine(self, run_layers: Callable[[LayerSample], np.ndarray]) -> float:
        """Returns the mean cosine of the `[tokens, hidden_size]` outputs of `run_layers`."""
        cosines = [
            (_compute_mean_vectors(run_layers(s), s.lengths) * s.expected_vectors).sum(axis=1)
            for s in self.samples
        ]
        return float(np.concatenate(cosines).mean())

    def _record_call(
        self, index: int, stack: StatelessLayerStack, hidden_states: tf.Tensor, lengths: tf.Tensor
    ) -> tf.Tensor:
        inputs, bounds = tf.cast(hidden_states, tf.float32), (0, stack.config.num_hidden_layers)
        outputs = stack.apply_to_sequences(stack.weights, inputs, lengths, bounds)
        vectors = _compute_mean_vectors(outputs.numpy(), lengths.numpy())
        self.samples.append(LayerSample(index, inputs.numpy(), lengths.numpy(), vectors))
        return tf.cast(outputs, hidden_states.dtype)


class RecordValidator:
    """Compares the records of an export, or of one of its runtimes, with those of its model.

    Args:
        source: The model, with the settings that the export stores.
        sample: The rows to compare.
        builder: The builder with which the export's signatures are traced.
        precision: The export's precision.
    """

    def __init__(
        self, source: ExportSource, sample: Sample, builder: EncoderGraphBuilder, precision: str
    ) -> None:
        self._metadata, self._builder, self._precision = source.metadata, builder, precision
        self._is_model_float32 = all(e.compute_dtype == "float32" for e in source.encoders)
        row_count = _FLOAT32_ROW_COUNT if precision == "float32" else None
        self._batches = {
            name: list(_create_batches(source, name, sample, row_count))
            for name in source.metadata.signatures
        }
        model_signatures = source.get_signatures([None] * len(source.encoders))
        run_model = functools.partial(_run_eagerly, model_signatures)
        self._expected_records = {
            name: self._compute_records(run_model, name, batches)
            for name, batches in self._batches.items()
        }
        # One trace serves all runtimes. Loading the export for each would take much longer.
        self._runtime: InferenceRuntime | None = None
        self._signatures = source.get_signatures(builder.get_layer_stack_fns(self._call_runtime))

    def find_runtime_deviation(self, runtime: InferenceRuntime) -> str | None:
        """Describes the worst difference beyond its limit when `runtime` runs the layers."""
        self._runtime = runtime
        try:
            run = functools.partial(_run_eagerly, self._signatures)
            return self._find_deviation(run, runtime.name, self._precision == "float32")
        finally:
            self._runtime = None

    def check_saved_model(self, run_export: RunSignature) -> None:
        """Raises `InputError` unless `run_export`, the graph that TF Serving runs, is accurate."""
        precision = "bfloat16" if self._precision == "bfloat16" else "float32"
        if deviation := self._find_deviation(run_export, "graph", precision == "float32"):
            raise self.make_error(precision, deviation)

    def make_error(self, precision: str, deviation: str) -> InputError:
        """Returns the error for a `deviation` in `precision`."""
        if precision == "float32":
            advice = (
                "Its weights must be finite, a custom layer must be deterministic, and an "
                "`Encoder` subclass must compute the same with `layer_stack_fn` as without it. If "
                "only a runtime differs, pass `runtime=tensorflow`"
            )
        else:
            advice = "Set `precision` to float32"
            if self._metadata.settings.get(EXIT_THRESHOLD):
                advice += (
                    ". If the exit heads amplify rounding, fit them again with `keras-bert "
                    "finetune --early_exit`, or set `exit_threshold` to 0"
                )
            elif precision == "bfloat16" and not cpu_info.supports_bfloat16():
                advice += ", or export on a processor with bfloat16 instructions, which rounds less"
        return InputError(
            f"In {precision} the export's output differs from the model's, so nothing was written: "
            f"{deviation}. {advice}."
        )

    def _find_deviation(self, run: RunSignature, label: str, is_float32: bool) -> str | None:
        deviations: list[tuple[Deviation, str]] = []
        for name, batches in self._batches.items():
            actual = self._compute_records(run, name, batches[: 2 if is_float32 else None])
            results = compare_records(
                _get_record_metadata(self._metadata, name),
                self._expected_records[name][: len(actual)],
                actual,
                is_float32 and self._is_model_float32,
            )
            logger.debug("The signature %s in %s: %s", name, label, results)
            deviations += [(deviation, name) for deviation in results]
        worst, name = max(deviations, key=lambda item: item[0].severity)
        if worst.severity <= 1:
            return None
        return (
            f"the {worst.metric} of the field {worst.field} (signature {name}) is "
            f"{worst.value:.3g}, above the limit of {worst.limit}"
        )

    def _compute_records(
        self, run: RunSignature, signature_name: str, batches: Sequence[Arrays]
    ) -> list[Record]:
        parse_outputs = _get_record_metadata(self._metadata, signature_name).parse_outputs
        return [record for x in batches for record in parse_outputs(run(signature_name, x))]

    def _call_runtime(
        self, function_name: str, hidden_states: tf.Tensor, lengths: tf.Tensor
    ) -> tf.Tensor:
        # TensorFlow may keep the callback until the process ends.
        validator = weakref.proxy(self)

        def run_runtime(*inputs: tf.Tensor) -> tf.Tensor:
            runtime, handles = validator._runtime, validator._builder.get_variable_handles()
            [function] = (f for f in runtime.manifest.functions if f.name == function_name)
            return runtime.run(function, *inputs, {n: handles[n] for n in function.variable_names})

        outputs = tf.py_function(run_runtime, [hidden_states, lengths], tf.float32)
        return tf.ensure_shape(outputs, [None, hidden_states.shape[1]])


def _get_record_metadata(metadata: ModelMetadata, signature_name: str) -> ModelMetadata:
    """Returns the metadata that describes the records of the signature `signature_name`."""
    return next((m for m in metadata.tasks.values() if signature_name in m.signatures), metadata)


def _create_batches(
    source: ExportSource, signature_name: str, sample: Sample, row_count: int | None
) -> Iterator[Arrays]:
    """Yields the first `row_count` rows as inputs. The first two batches suffice in float32."""
    metadata = _get_record_metadata(source.metadata, signature_name)
    dtypes = [metadata.get_input_type(n)["dtype"] for n in metadata.signatures[signature_name]]
    takes_pairs = dtypes.count("string") > 1
    rows = (sample.pairs if takes_pairs else [(text, text) for text in sample.texts])[:row_count]
    # A custom model whose tokenizer allows more tokens than its encoder cannot take a long text.
    fits = all(metadata.max_length <= encoder.config.max_length for encoder in source.encoders)
    # Long texts have most of the tokens, so only the first signature of each task gets them.
    is_long = fits and signature_name == next(iter(metadata.signatures))
    word_count = min(metadata.max_length, _MAX_LONG_TEXT_WORDS) if is_long else _MIN_LONG_TEXT_WORDS
    long_rows = [
        (row[0] if takes_pairs else text, text)
        for row, text in zip(rows, sample.create_long_texts(word_count + 1), strict=False)
    ]
    # A custom model pads each batch to its longest text.
    remaining_rows = sorted(rows[_FLOAT32_ROW_COUNT:], key=lambda row: len(row[1]))
    for batch in (rows[:_FLOAT32_ROW_COUNT], long_rows, *itertools.batched(remaining_rows, 128)):
        texts, pairs = zip(*batch, strict=True)
        if source.reads_masks:
            texts = tuple(text.replace(" ", " [MASK] ", 1) for text in texts)
        yield metadata.build_sample_inputs(signature_name, texts, pairs)


def _run_eagerly(signatures: Mapping[str, Signature], name: str, inputs: Arrays) -> Arrays:
    signature = signatures[name]
    tensors = (tf.constant(inputs[spec.name], spec.dtype) for spec in signature.input_specs)
    return {
        name: (tf.cast(output, tf.float32) if output.dtype.is_floating else output).numpy()
        for name, output in signature.function(*tensors).items()
    }


def _compute_mean_vectors(hidden_states: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    offsets = (np.cumsum(lengths) - lengths)[lengths > 0]
    sums = np.add.reduceat(hidden_states.astype(np.float64), offsets)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)
