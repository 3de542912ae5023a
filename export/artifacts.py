"""Converts an export's layer ranges for each runtime, and keeps the runtimes that are accurate."""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_bert.export import validation
from keras_bert.runtimes import layout, quantization
from keras_bert.runtimes.base import ConversionError, InferenceRuntime
from keras_bert.runtimes.encoder_graph import LayerRange
from keras_bert.runtimes.manifest import LayerFunction, RuntimeManifest, RuntimeSpec
from keras_bert.runtimes.row_runtime import RowRuntime
from keras_bert.runtimes.tf_session import SessionRuntime
from keras_bert.runtimes.xla import XlaRuntime
from keras_bert.utils import cpu_info
from keras_bert.utils.errors import InputError

logger = logging.getLogger(__name__)

# Other text may have a lower cosine than the sample, so the int8 search aims above its limit.
_TARGET_INT8_COSINE = 0.995
_FLOAT_KERNEL_FRACTIONS = (0, 1 / 16, 1 / 8, 1 / 4, 1 / 2)


class _Measurement(NamedTuple):
    """The kernels that a runtime quantizes, its `precision_metrics`, and why it is inaccurate."""

    int8_kernel_names: list[str]
    metrics: dict[str, float]
    deviation: str | None


class ArtifactBuilder:
    """Builds and measures the runtimes of one export.

    Args:
        manifest: The manifest, without runtimes.
        layer_ranges: The layer ranges that it describes.
        baseline: The float32 token vectors with which each CPU runtime is compared.
        validator: Compares each runtime's records with the model's.
    """

    def __init__(
        self,
        manifest: RuntimeManifest,
        layer_ranges: Sequence[LayerRange],
        baseline: validation.Float32Baseline,
        validator: validation.RecordValidator,
    ) -> None:
        self._manifest, self._ranges = manifest, layer_ranges
        self._baseline, self._validator = baseline, validator
        self._kernel_names = sorted({name for s in layer_ranges for name in s.spec.kernel_names})

    def write_artifacts(
        self, directory: str, runtimes: Sequence[type[InferenceRuntime]]
    ) -> tuple[dict[str, RuntimeSpec], dict[str, float] | None]:
        """Writes to `directory` the artifacts of those `runtimes` that convert and are accurate.

        Returns:
            Their entries in the manifest, and the `precision_metrics` of the least accurate.

        Raises:
            InputError: If every CPU runtime is inaccurate, or a required runtime is unusable.
        """
        precision, requested_name = self._manifest.precision, self._manifest.default_runtime
        artifacts = self._convert_ranges(runtimes)
        measurements = {r: self._measure_runtime(r, x) for r, x in artifacts.items()}
        cpu_measurements = [m for r, m in measurements.items() if issubclass(r, RowRuntime)]
        if precision == "bfloat16" and not cpu_measurements:  # The graph and `xla` round similarly.
            converted = [SessionRuntime.convert(layers) for layers in self._ranges]
            cpu_measurements = [self._measure_runtime(SessionRuntime, converted)]
        accepted = [m.metrics for m in cpu_measurements if not m.deviation]
        if cpu_measurements and not accepted:
            raise self._validator.make_error(precision, str(cpu_measurements[0].deviation))

        specs = {}
        for runtime, (int8_names, _, deviation) in measurements.items():
            if deviation and runtime.name == requested_name:
                raise self._validator.make_error(precision, deviation)
            if deviation:
                logger.warning("The export will lack the %s runtime: %s.", runtime.name, deviation)
                continue
            prefix = f"{layout.RUNTIME_DIRECTORY}/{runtime.name}"
            paths = [f"{prefix}_{i}{runtime.file_extension}" for i in range(len(self._ranges))]
            specs[runtime.name] = RuntimeSpec(paths, int8_names)
            for path, content in zip(paths, artifacts[runtime], strict=True):
                layout.write_file(directory, path, content)
        worst = min(accepted, key=lambda metrics: metrics["cosine"], default=None)
        return specs, None if precision == "float32" else worst

    def _convert_ranges(
        self, runtimes: Sequence[type[InferenceRuntime]]
    ) -> dict[type[InferenceRuntime], list[bytes]]:
        """Returns the artifacts of each of `runtimes` whose converter is available."""
        artifacts = {}
        for runtime in runtimes:
            try:
                if not runtime.is_supported():
                    raise ConversionError("its package is not installed")
                artifacts[runtime] = [runtime.convert(layers) for layers in self._ranges]
            except ConversionError as error:
                if runtime.name == self._manifest.default_runtime:
                    raise InputError(
                        f"The `runtime` {runtime.name} is unavailable: {error}. Choose another."
                    ) from error
                logger.warning("The export will lack the %s runtime: %s", runtime.name, error)
        if self._manifest.precision == "int8" and not artifacts:
            raise InputError("No runtime for int8 is available: choose another `precision`.")
        return artifacts

    def _measure_runtime(
        self, runtime_class: type[InferenceRuntime], artifacts: Sequence[bytes]
    ) -> _Measurement:
        """Measures `runtime_class`. In int8, it keeps more kernels in float32 until it passes."""
        limit = validation.MIN_COSINE[self._manifest.precision]
        if self._manifest.precision != "int8":
            return self._measure_candidate(runtime_class, artifacts, [], limit)
        float_counts = sorted({round(x * len(self._kernel_names)) for x in _FLOAT_KERNEL_FRACTIONS})
        for float_count in float_counts:
            names = self._kernel_names_by_error[float_count:] if float_count else self._kernel_names
            min_cosine = limit if float_count == float_counts[-1] else _TARGET_INT8_COSINE
            result = self._measure_candidate(runtime_class, artifacts, names, min_cosine)
            result.metrics["float_kernels"] = float_count
            if not result.deviation:
                break
        return result

    def _measure_candidate(
        self,
        runtime_class: type[InferenceRuntime],
        artifacts: Sequence[bytes],
        int8_names: list[str],
        min_cosine: float,
    ) -> _Measurement:
        """Compares the records, which is slow, only if the cosine reaches `min_cosine`."""
        runtime = runtime_class(self._manifest, artifacts, cpu_info.get_cpu_count(), int8_names)
        metrics = {}
        with contextlib.closing(runtime):
            if isinstance(runtime, XlaRuntime):
                # Compiling takes long, and a CPU's compiler says nothing about a GPU's.
                runtime.jit_compile = bool(tf.config.get_visible_devices("GPU"))
            if isinstance(runtime, RowRuntime):
                metrics["cosine"] = cosine = self._measure_cosine(runtime)
                if not cosine >= min_cosine:
                    message = f"the mean cosine is {cosine:.5f}, below the limit of {min_cosine}"
                    return _Measurement(int8_names, metrics, message)
            deviation = self._validator.find_runtime_deviation(runtime)
        return _Measurement(int8_names, metrics, deviation)

    @functools.cached_property
    def _kernel_names_by_error(self) -> list[str]:
        errors = dict.fromkeys(self._kernel_names, 0.0)
        # The last sample of each stack has its longest texts.
        for sample in {sample.stack_index: sample for sample in self._baseline.samples}.values():
            layer_ranges = [self._ranges[index] for index in self._list_range_indices(sample)]
            hidden_states = sample.hidden_states[-sample.lengths[-1] :]
            errors |= quantization.measure_quantization_errors(layer_ranges, hidden_states)
        return sorted(errors, key=lambda name: -errors[name])

    def _measure_cosine(self, runtime: RowRuntime) -> float:
        """Loads the weights into `runtime`, and returns its mean cosine to the baseline."""

        def run_layers(sample: validation.LayerSample) -> np.ndarray:
            function = LayerFunction("", self._list_range_indices(sample))
            return runtime.compute_outputs(function, sample.hidden_states, sample.lengths)

        runtime.load_weights({n: w for s in self._ranges for n, w in s.get_weights().items()})
        return self._baseline.compute_cosine(run_layers)

    def _list_range_indices(self, sample: validation.LayerSample) -> list[int]:
        return [i for i, s in enumerate(self._ranges) if s.stack.index == sample.stack_index]
