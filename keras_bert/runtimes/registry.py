"""The runtimes by name, and the choice among them."""

from __future__ import annotations

import tensorflow as tf

from keras_bert.runtimes.base import InferenceRuntime
from keras_bert.runtimes.litert import LiteRTRuntime
from keras_bert.runtimes.manifest import RuntimeManifest
from keras_bert.runtimes.onnx_runtime import OnnxRuntime
from keras_bert.runtimes.row_runtime import RowRuntime
from keras_bert.runtimes.runtime_names import AUTO_RUNTIME, RUNTIME_NAMES, TENSORFLOW_RUNTIME
from keras_bert.runtimes.tf_session import SessionRuntime
from keras_bert.runtimes.xla import XlaRuntime
from keras_bert.utils import cpu_info
from keras_bert.utils.errors import InputError

RUNTIMES: dict[str, type[InferenceRuntime]] = {
    runtime.name: runtime for runtime in (LiteRTRuntime, OnnxRuntime, SessionRuntime, XlaRuntime)
}
# On AVX2, `onnx` runs one text faster than `litert` in float32 too. It keeps a second copy of the
# weights for that, which is small only for a narrow model.
_MAX_NARROW_HIDDEN_SIZE = 384


def list_runtimes_to_store(runtime: str, precision: str) -> list[type[InferenceRuntime]]:
    """Returns the runtimes of a new export: all that compute in `precision`, or the one named."""
    _check_name(runtime)
    runtimes = {name: cls for name, cls in RUNTIMES.items() if precision in cls.precisions}
    if runtime == AUTO_RUNTIME:
        return list(runtimes.values())
    if runtime in runtimes:
        return [runtimes[runtime]]
    if runtime == TENSORFLOW_RUNTIME and precision != "int8":
        return []
    raise InputError(
        f"The runtime {runtime} does not compute in {precision}: set `runtime` to one of "
        f"{', '.join(runtimes)}, or change `precision`."
    )


def select_runtime(runtime: str, manifest: RuntimeManifest) -> type[InferenceRuntime] | None:
    """Returns the runtime that loads an export, or None to run its layers in the graph.

    Args:
        runtime: One of `RUNTIME_NAMES`. `auto` selects the fastest for this machine.
        manifest: The export's manifest.
    """
    _check_name(runtime)
    usable_names = [n for n in manifest.runtimes if n in RUNTIMES and RUNTIMES[n].is_supported()]
    usable_names.append(TENSORFLOW_RUNTIME)
    if runtime == AUTO_RUNTIME:
        preferred_names = [manifest.default_runtime, *_rank_runtimes(manifest), TENSORFLOW_RUNTIME]
        runtime = next(name for name in preferred_names if name in usable_names)
    if runtime not in usable_names:
        raise InputError(
            f"The runtime {runtime} is not available for this {manifest.precision} export: "
            f"set `runtime` to one of {', '.join(usable_names)}, or export the model again."
        )
    return RUNTIMES.get(runtime)


def select_cpu_runtime(manifest: RuntimeManifest) -> type[RowRuntime]:
    """Returns the fastest installed CPU runtime for the precision and the layers of `manifest`."""
    for runtime in (RUNTIMES[name] for name in _rank_runtimes(manifest)):
        is_usable = manifest.precision in runtime.precisions and runtime.is_supported()
        if is_usable and issubclass(runtime, RowRuntime):
            return runtime
    raise InputError(f"No runtime for {manifest.precision} is available on this machine.")


def _rank_runtimes(manifest: RuntimeManifest) -> list[str]:
    """Returns the runtimes that `auto` prefers for `manifest` on this machine, fastest first."""
    is_int8 = manifest.precision == "int8"
    if not is_int8 and tf.config.get_visible_devices("GPU"):
        return ["xla"]
    is_narrow = all(
        layer_range.hidden_size <= _MAX_NARROW_HIDDEN_SIZE for layer_range in manifest.layer_ranges
    )
    if not cpu_info.supports_int8_dot_product() and (is_int8 or is_narrow):
        return ["onnx", "litert", "session"]
    return ["litert", "onnx", "session"]


def _check_name(runtime: str) -> None:
    if runtime not in RUNTIME_NAMES:
        raise InputError(
            f"`runtime` must be one of {', '.join(RUNTIME_NAMES)}; received {runtime!r}."
        )
