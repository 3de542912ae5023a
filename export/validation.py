"""Compares an export, and each of its runtimes, with the model before it is published."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_bert.export.encoder_graph import StatelessLayerStack
from keras_bert.export.sources import ExportSource
from keras_bert.tasks.inference import Signature
from keras_bert.utils.errors import InputError
from keras_bert.utils.model_metadata import DEFAULT_SIGNATURE, Arrays, encode_text_batch

# The minimum mean cosine between a text's mean token vector and the model's own in float32.
MIN_COSINE = {"float32": 0.99999, "bfloat16": 0.9999, "int8": 0.99}
MAX_SAMPLE_COUNT = 256
_MAX_TEXT_BYTES = 600
_SAMPLE_BATCH_SIZE = 16
_SIGNATURE_SAMPLE_COUNT = 8
# Bounds on an output's error, relative to its largest magnitude.
_FLOAT32_TOLERANCE, _BFLOAT16_TOLERANCE = 1e-3, 0.2
# Rounding can change a near tie, such as the best answer span, and with it a whole row.
_MAX_MISMATCH_FRACTION = 0.25

SAMPLE_TEXTS = (
    "The parcel arrived two days late, and the box had been opened.",
    "I loved every minute of it, even the slow opening scenes.",
    "How do I reset the password on a shared account?",
    "Shares of the mining group fell 4.2% on Tuesday after it cut its forecast for copper.",
    "not worth the money, the handle came off within a week",
    "Marie Curie moved from Warsaw to Paris in 1891 to study physics.",
    "Patients who took the drug for six months had lower blood pressure than the control group.",
    "Thanks! That fixed it :) see you at the meeting on Friday",
    "The tenant shall give thirty days' notice in writing before leaving the premises.",
    "Bring the stock to the boil, stir in the rice, and leave it covered for twelve minutes.",
    "Which river flows through both Vienna and Budapest?",
    "The home side scored twice in the last ten minutes, but it was not enough to stay in the cup.",
    "After the update the service fails to start and the log shows a timeout on port 8080.",
    "A dull, overlong film that wastes a fine cast on a story nobody could care about.",
    "Glaciers carve wide valleys as they move. When the ice melts, the rock that it carried is "
    "left behind in ridges, and lakes often form between them.",
    "Der Zug nach München hat heute etwa zwanzig Minuten Verspätung.",
)


class LayerSample(NamedTuple):
    """The inputs of one call of a layer stack, and each sequence's unit mean output vector."""

    stack_index: int
    hidden_states: np.ndarray
    lengths: np.ndarray
    expected_vectors: np.ndarray


def select_sample_texts(sample: Iterable[str]) -> list[str]:
    """Returns the first `MAX_SAMPLE_COUNT` non-blank texts of `sample`, truncated."""
    texts = (text for text in encode_text_batch(sample, "sample") if text.strip())
    selected = [text[:_MAX_TEXT_BYTES].decode(errors="ignore") for text in texts]
    if not selected:
        raise InputError("The `sample` on which the export is compared with the model has no text.")
    return selected[:MAX_SAMPLE_COUNT]


class Float32Baseline:
    """What a model's layer stacks receive for `texts`, and what they return in float32.

    Attributes:
        samples: A `LayerSample` for each call of a stack.
    """

    def __init__(self, source: ExportSource, texts: Sequence[str]) -> None:
        self.samples: list[LayerSample] = []
        stacks = [StatelessLayerStack(e.layer_stack, "float32") for e in source.encoders]
        recorders = [functools.partial(self._record_call, *item) for item in enumerate(stacks)]
        signature = source.get_signatures(recorders)[source.probe_signature]
        texts = sorted(texts, key=len)
        for start in range(0, len(texts), _SAMPLE_BATCH_SIZE):
            batch = texts[start : start + _SAMPLE_BATCH_SIZE]
            _run_eagerly(signature, signature.create_sample_inputs(batch))

    def compute_cosine(self, run_layers: Callable[[LayerSample], np.ndarray]) -> float:
        """Returns the mean cosine, given a function to a sample's `[tokens, hidden_size]`."""
        cosines = [
            (_compute_mean_vectors(run_layers(s), s.lengths) * s.expected_vectors).sum(axis=1)
            for s in self.samples
        ]
        return float(np.concatenate(cosines).mean())

    def _record_call(
        self, index: int, stack: StatelessLayerStack, hidden_states: tf.Tensor, lengths: tf.Tensor
    ) -> tf.Tensor:
        inputs, layer_range = (
            tf.cast(hidden_states, tf.float32),
            (0, stack.config.num_hidden_layers),
        )
        outputs = stack.apply_to_sequences(stack.weights, inputs, lengths, layer_range)
        vectors = _compute_mean_vectors(outputs.numpy(), lengths.numpy())
        self.samples.append(LayerSample(index, inputs.numpy(), lengths.numpy(), vectors))
        return tf.cast(outputs, hidden_states.dtype)


def check_signatures(
    source: ExportSource,
    run_export: Callable[[str, Arrays], Arrays],
    texts: Sequence[str],
    is_float32: bool,
) -> None:
    """Raises `InputError` unless the written export gives the outputs of the unmodified model.

    Args:
        source: The model.
        run_export: Runs a signature of the export, as `SavedModelRunner.run` does.
        texts: The sample texts.
        is_float32: Whether both the model and the export's graph compute in float32.
    """
    signatures = source.get_signatures([None] * len(source.encoders))
    tolerance = _FLOAT32_TOLERANCE if is_float32 else _BFLOAT16_TOLERANCE
    for name in sorted({source.probe_signature, *([DEFAULT_SIGNATURE] if is_float32 else [])}):
        inputs = signatures[name].create_sample_inputs(texts[:_SIGNATURE_SAMPLE_COUNT])
        actual_outputs = run_export(name, inputs)
        for output_name, expected in _run_eagerly(signatures[name], inputs).items():
            if expected.dtype.kind != "f":
                continue
            fraction = _compute_mismatch_fraction(actual_outputs[output_name], expected, tolerance)
            if fraction > _MAX_MISMATCH_FRACTION:
                raise InputError(
                    f"The export's output {output_name} of the signature {name} differs from the "
                    f"model's for {fraction:.0%} of the sample, so nothing was written. A custom "
                    "layer must be deterministic, and an `Encoder` subclass must compute the same "
                    "with `layer_stack_fn` as without it."
                )


def _run_eagerly(signature: Signature, inputs: Arrays) -> dict[str, np.ndarray]:
    tensors = (tf.constant(inputs[spec.name], spec.dtype) for spec in signature.input_specs)
    return {
        name: (tf.cast(output, tf.float32) if output.dtype.is_floating else output).numpy()
        for name, output in signature.function(*tensors).items()
    }


def _compute_mismatch_fraction(actual: np.ndarray, expected: np.ndarray, tolerance: float) -> float:
    """Returns the fraction of rows that differ. Only the columns that both arrays have count."""
    if actual.ndim != expected.ndim or len(actual) != len(expected):
        return 1.0
    common = tuple(map(slice, np.minimum(actual.shape, expected.shape)))
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    is_close = np.isclose(actual[common], expected[common], 0, tolerance * scale, equal_nan=True)
    return 1 - float(is_close.all(axis=tuple(range(1, expected.ndim))).mean())


def _compute_mean_vectors(hidden_states: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    offsets = (np.cumsum(lengths) - lengths)[lengths > 0]
    sums = np.add.reduceat(hidden_states.astype(np.float64), offsets)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)
