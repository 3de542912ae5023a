"""The `onnx` runtime: rows on ONNX Runtime, whose int8 kernels are the fastest without VNNI.

The artifact is a float32 ONNX model with an input instead of each weight.
"""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from keras_bert.runtimes.encoder_graph import OUTPUT_NAME, LayerRange
from keras_bert.runtimes.manifest import LayerRangeSpec
from keras_bert.runtimes.row_runtime import RowModel, RowRuntime, Weights
from keras_bert.utils import process_state

if TYPE_CHECKING:
    import onnx
    import onnxruntime  # type: ignore[import-untyped,unused-ignore]

_ERROR_SEVERITY = 3


class OnnxRuntime(RowRuntime):
    """All workers call one single-threaded session, so they share its packed kernels."""

    name, file_extension, precisions = "onnx", ".onnx", ("float32", "int8")

    @classmethod
    def is_supported(cls) -> bool:
        return all(map(importlib.util.find_spec, ("onnx", "onnxruntime")))

    @classmethod
    def convert(cls, layer_range: LayerRange) -> bytes:
        from keras_bert.runtimes import onnx_conversion

        model = onnx_conversion.convert_graph(
            layer_range.row_graph, OUTPUT_NAME, layer_range.stack.config
        )
        return model.SerializeToString()

    def load_model(self, spec: LayerRangeSpec, artifact: bytes, weights: Weights) -> RowModel:
        import onnx

        from keras_bert.runtimes.onnx_quantization import quantize_model

        model = onnx.load_from_string(artifact)
        input_names = [value.name for value in model.graph.input if value.name not in weights]
        quantize_model(model, weights, self.int8_kernel_names)
        _declare_weights(model, weights, len(input_names))
        thread_counts = {False: 1, True: self.threads_per_row}
        sessions = {n: _create_session(model, weights, n) for n in set(thread_counts.values())}

        def run_row(inputs: Sequence[np.ndarray], multithreaded: bool) -> np.ndarray:
            feeds = dict(zip(input_names, inputs, strict=True))
            return sessions[thread_counts[multithreaded]].run([OUTPUT_NAME], feeds)[0]

        return run_row


def _declare_weights(model: onnx.ModelProto, weights: Weights, input_count: int) -> None:
    """Replaces the inputs of `model` after `input_count` with external initializers."""
    import onnx

    del model.graph.input[input_count:]
    for name, value in weights.items():
        initializer = model.graph.initializer.add(
            name=name,
            dims=value.shape,
            data_type=onnx.helper.np_dtype_to_tensor_dtype(value.dtype),
            data_location=onnx.TensorProto.EXTERNAL,
        )
        initializer.external_data.add(key="location", value=name)


def _create_session(
    model: onnx.ModelProto, weights: Weights, thread_count: int
) -> onnxruntime.InferenceSession:
    process_state.disable_onnx_runtime_telemetry()
    import onnxruntime  # type: ignore[import-untyped,unused-ignore]

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = thread_count, _ERROR_SEVERITY
    # Memory plans are cached for each input shape, without a bound.
    options.enable_mem_pattern = False
    # Threads that spin after a call would compete with the single-threaded workers.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    arrays = [np.ascontiguousarray(value) for value in weights.values()]
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in arrays]
    options.add_external_initializers(list(weights), values)
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
