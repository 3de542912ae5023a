"""Converts an export's segments for each runtime, and keeps the runtimes that are accurate."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from keras_bert.export import layout, quantization, validation
from keras_bert.export.encoder_graph import Segment
from keras_bert.export.manifest import LayerFunction, RuntimeManifest, RuntimeSpec
from keras_bert.export.runtimes.base import ConversionError, InferenceRuntime
from keras_bert.export.runtimes.row_runtime import RowRuntime
from keras_bert.export.runtimes.tf_session import SessionRuntime
from keras_bert.utils import cpu_info
from keras_bert.utils.errors import InputError

logger = logging.getLogger(__name__)

# Other text may have a lower cosine than the sample, so the int8 search aims above its limit.
_TARGET_INT8_COSINE = 0.995
_FLOAT_KERNEL_FRACTIONS = (1 / 16, 1 / 8, 1 / 4, 1 / 2)


class RuntimeArtifacts(NamedTuple):
    """The result of `ArtifactBuilder.build_artifacts`.

    Attributes:
        manifest: The manifest, with its runtimes.
        files: The content of each artifact, by path relative to the version directory.
        precision_metrics: The `ModelMetadata.precision_metrics` of the least accurate runtime.
    """

    manifest: RuntimeManifest
    files: dict[str, bytes]
    precision_metrics: dict[str, float] | None


class ArtifactBuilder:
    """Builds and measures the runtimes of one export.

    Args:
        manifest: The manifest, without runtimes.
        segments: The segments that it describes.
        baseline: The float32 results with which each runtime is compared.
    """

    def __init__(
        self,
        manifest: RuntimeManifest,
        segments: Sequence[Segment],
        baseline: validation.Float32Baseline,
    ) -> None:
        self._manifest, self._segments, self._baseline = manifest, segments, baseline
        self._kernel_names = sorted({name for s in segments for name in s.spec.kernel_names})

    def build_artifacts(self, runtimes: Sequence[type[InferenceRuntime]]) -> RuntimeArtifacts:
        """Returns the artifacts of those `runtimes` that convert and reach `MIN_COSINE`.

        Raises:
            InputError: If the precision is too inaccurate in every runtime that was measured.
        """
        precision = self._manifest.precision
        files: dict[str, bytes] = {}
        specs, measurements = {}, {}
        for runtime in runtimes:
            try:
                if not runtime.is_supported():
                    raise ConversionError("its package is not installed")
                artifacts = [runtime.convert(segment) for segment in self._segments]
            except ConversionError as error:
                logger.warning("The export will lack the %s runtime: %s", runtime.name, error)
                continue
            int8_names: list[str] = []
            if issubclass(runtime, RowRuntime):
                int8_names, measurements[runtime.name] = self._measure_runtime(runtime, artifacts)
                if not measurements[runtime.name]["cosine"] >= validation.MIN_COSINE[precision]:
                    continue
            prefix = f"{layout.RUNTIME_DIRECTORY}/{runtime.name}"
            paths = [f"{prefix}_{i}{runtime.file_extension}" for i in range(len(artifacts))]
            specs[runtime.name] = RuntimeSpec(paths, int8_names)
            files |= dict(zip(paths, artifacts, strict=True))

        if precision == "bfloat16" and not measurements:  # The graph and `xla` round similarly.
            artifacts = [SessionRuntime.convert(segment) for segment in self._segments]
            measurements[SessionRuntime.name] = self._measure_runtime(SessionRuntime, artifacts)[1]
        min_cosine = validation.MIN_COSINE[precision]
        accepted = {name: m for name, m in measurements.items() if m["cosine"] >= min_cosine}
        if measurements and not accepted:
            raise _make_accuracy_error(precision, max(m["cosine"] for m in measurements.values()))
        for name in measurements.keys() - accepted.keys():
            logger.warning(
                "The export will lack the %s runtime: its mean cosine to float32 is %.5f.",
                *(name, measurements[name]["cosine"]),
            )
        worst = min(accepted.values(), key=lambda metrics: metrics["cosine"], default=None)
        manifest = dataclasses.replace(self._manifest, runtimes=specs)
        return RuntimeArtifacts(manifest, files, None if precision == "float32" else worst)

    def _measure_runtime(
        self, runtime: type[RowRuntime], artifacts: Sequence[bytes]
    ) -> tuple[list[str], dict[str, float]]:
        """Returns the kernels to quantize, and the `precision_metrics` that result."""
        if self._manifest.precision != "int8":
            return [], {"cosine": self._measure_cosine(runtime, artifacts, [])}
        for int8_names in self._generate_int8_candidates():
            cosine = self._measure_cosine(runtime, artifacts, int8_names)
            if cosine >= _TARGET_INT8_COSINE:
                break
        float_count = len(self._kernel_names) - len(int8_names)
        return int8_names, {"cosine": cosine, "float_kernels": float_count}

    def _generate_int8_candidates(self) -> Iterator[list[str]]:
        """Yields all kernels, then all but growing fractions of those with the most error."""
        yield self._kernel_names
        counts = {round(fraction * len(self._kernel_names)) for fraction in _FLOAT_KERNEL_FRACTIONS}
        for float_count in sorted(counts - {0}):
            yield self._kernel_names_by_error[float_count:]

    @functools.cached_property
    def _kernel_names_by_error(self) -> list[str]:
        errors = dict.fromkeys(self._kernel_names, 0.0)
        # The last sample of each stack has its longest texts.
        for sample in {sample.stack_index: sample for sample in self._baseline.samples}.values():
            segments = [self._segments[index] for index in self._list_segment_indices(sample)]
            hidden_states = sample.hidden_states[-sample.lengths[-1] :]
            errors |= quantization.measure_quantization_errors(segments, hidden_states)
        return sorted(errors, key=lambda name: -errors[name])

    def _measure_cosine(
        self, runtime_class: type[RowRuntime], artifacts: Sequence[bytes], int8_names: Sequence[str]
    ) -> float:
        def run_layers(sample: validation.LayerSample) -> np.ndarray:
            function = LayerFunction("", self._list_segment_indices(sample))
            return runtime.compute_outputs(function, sample.hidden_states, sample.lengths)

        runtime = runtime_class(self._manifest, artifacts, cpu_info.get_cpu_count(), int8_names)
        with contextlib.closing(runtime):
            runtime.load_weights({n: w for s in self._segments for n, w in s.get_weights().items()})
            return self._baseline.compute_cosine(run_layers)

    def _list_segment_indices(self, sample: validation.LayerSample) -> list[int]:
        return [i for i, s in enumerate(self._segments) if s.stack.index == sample.stack_index]


def _make_accuracy_error(precision: str, cosine: float) -> InputError:
    advice = "choose another `precision`"
    if precision == "float32":
        advice = "check that its weights are finite, or pass `runtime=tensorflow`"
    elif precision == "bfloat16" and not cpu_info.supports_bfloat16():
        advice += ", or export on a processor with bfloat16 instructions, which rounds less"
    return InputError(
        f"In {precision} this model's mean cosine to float32 is {cosine:.5f}, below the required "
        f"{validation.MIN_COSINE[precision]}: {advice}."
    )
