"""The `litert` runtime: float32 and int8 rows on XNNPACK's kernels.

The artifact is a TFLite model with an input instead of each dense kernel, so an export stores
the kernels only in its variables. In int8, LiteRT quantizes each token's activations as it runs,
so there is no calibration.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import queue
import tempfile
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
import tensorflow as tf

from keras_bert.runtimes import quantization
from keras_bert.runtimes.base import ConversionError
from keras_bert.runtimes.encoder_graph import OUTPUT_NAME, LayerRange
from keras_bert.runtimes.manifest import LayerRangeSpec
from keras_bert.runtimes.row_runtime import RowModel, RowRuntime, Weights
from keras_bert.utils.errors import get_first_line

if TYPE_CHECKING:
    from ai_edge_litert import environment

_BUFFER_ALIGNMENT = 64


class LiteRTRuntime(RowRuntime):
    """Runs one compiled model for each worker. All share one memory-mapped copy of the kernels."""

    name, file_extension, precisions = "litert", ".tflite", ("float32", "int8")

    @classmethod
    def is_supported(cls) -> bool:
        return importlib.util.find_spec("ai_edge_litert") is not None

    @classmethod
    def convert(cls, layer_range: LayerRange) -> bytes:
        try:
            return convert_to_weightless_tflite(layer_range)
        except Exception as error:  # The converter has no public exception class.
            raise ConversionError(get_first_line(error)) from error

    def load_model(self, spec: LayerRangeSpec, artifact: bytes, weights: Weights) -> RowModel:
        # No other process can open these files, and none is modified after it is mapped.
        with tempfile.TemporaryDirectory(prefix="keras_bert_") as directory:
            model_path, cache_path = (os.path.join(directory, n) for n in ("model", "kernels"))
            with open(model_path, "wb") as file:
                write_model(file, artifact, spec.kernel_names, weights, self.int8_kernel_names)
            # This writes the packed kernels. The later models never read the unpacked ones.
            _CompiledRowModel(model_path, cache_path, 1)
            create_pool = functools.partial(_create_pool, model_path, cache_path)
            pools = {False: create_pool(self.worker_count, 1)}
            if self.threads_per_row > 1:
                pools[True] = create_pool(1, self.threads_per_row)

        def run_row(inputs: Sequence[np.ndarray], multithreaded: bool) -> np.ndarray:
            pool = pools[multithreaded]
            model = pool.get()
            try:
                return model.run(inputs, len(inputs[-1 if spec.row_spec.get("cls_only") else 0]))
            finally:
                pool.put(model)

        return run_row


def convert_to_weightless_tflite(layer_range: LayerRange) -> bytes:
    """Converts `layer_range` to a model of a row's inputs, then its `[units, inputs]` kernels."""
    input_specs, kernel_names = layer_range.get_input_specs(), layer_range.spec.kernel_names
    input_names, weights = [spec.name for spec in input_specs], layer_range.get_weights()

    def run_row(*inputs: tf.Tensor) -> tf.Tensor:
        input_map = dict(zip(input_names, inputs, strict=False))
        kernels = dict(zip(kernel_names, inputs[len(input_names) :], strict=True))
        for name, value in weights.items():
            input_map[name] = tf.transpose(kernels[name]) if name in kernels else tf.constant(value)
        return tf.graph_util.import_graph_def(
            layer_range.row_graph, input_map, [f"{OUTPUT_NAME}:0"]
        )[0]

    kernel_specs = [tf.TensorSpec(weights[name].shape[::-1]) for name in kernel_names]
    function = tf.function(run_row, autograph=False)
    traced = function.get_concrete_function(*input_specs, *kernel_specs)
    return tf.lite.TFLiteConverter.from_concrete_functions([traced]).convert()


def write_model(
    file: BinaryIO,
    artifact: bytes,
    kernel_names: Sequence[str],
    weights: Weights,
    int8_kernel_names: Collection[str],
) -> None:
    """Writes `artifact` to `file` with its kernel inputs replaced by constants.

    Args:
        file: An empty file.
        artifact: The result of `convert_to_weightless_tflite`.
        kernel_names: The keys of `weights` for the artifact's last inputs.
        weights: float32 `[inputs, units]` kernels, which are popped one at a time.
        int8_kernel_names: The kernels to quantize, besides those whose input is already int8.
    """
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.tools import flatbuffer_utils

    model = flatbuffer_utils.read_model_from_bytearray(artifact)
    graph, buffers = model.subgraphs[0], []
    input_count = len(graph.inputs) - len(kernel_names)
    graph.inputs, kernel_inputs = graph.inputs[:input_count], graph.inputs[input_count:]
    # The kernels follow the flatbuffer, which avoids copying them through its builder.
    for name, tensor_index in zip(kernel_names, kernel_inputs, strict=True):
        tensor, values = graph.tensors[tensor_index], weights.pop(name).T
        if name in int8_kernel_names or tensor.type == schema.TensorType.INT8:
            values, scales = quantization.quantize_rows(values)
            tensor.type, tensor.quantization = (
                schema.TensorType.INT8,
                schema.QuantizationParametersT(),
            )
            tensor.quantization.scale = scales.ravel()
            tensor.quantization.zeroPoint = np.zeros(len(scales), np.int64)
        buffer = schema.BufferT()
        buffer.offset, buffer.size, tensor.buffer = 1, values.nbytes, len(model.buffers)
        model.buffers.append(buffer)
        buffers.append((buffer, values))

    file.seek(len(flatbuffer_utils.convert_object_to_bytearray(model)))
    while buffers:
        buffer, values = buffers.pop(0)
        file.write(bytes(-file.tell() % _BUFFER_ALIGNMENT))
        buffer.offset = file.tell()
        file.write(values.tobytes())
    file.write(bytes(_BUFFER_ALIGNMENT))  # XNNPACK may read past the end of a tensor.
    file.seek(0)
    file.write(flatbuffer_utils.convert_object_to_bytearray(model))


class _CompiledRowModel:
    """A LiteRT model for one caller at a time."""

    def __init__(self, model_path: str, cache_path: str, thread_count: int) -> None:
        from ai_edge_litert import compiled_model, cpu_options, hardware_accelerator, options

        model_options = options.Options(
            hardware_accelerators=hardware_accelerator.HardwareAccelerator.CPU,
            cpu_options=cpu_options.CpuOptions(thread_count, xnnpack_weight_cache_path=cache_path),
        )
        self._model = compiled_model.CompiledModel.from_file(
            model_path, environment=_get_environment(), options=model_options
        )
        self._shapes: list[tuple[int, ...]] = []

    def run(self, inputs: Sequence[np.ndarray], output_count: int) -> np.ndarray:
        if (shapes := [array.shape for array in inputs]) != self._shapes:
            for index, shape in enumerate(shapes):
                self._model.resize_input_tensor(index, shape)
            self._input_buffers = self._model.create_input_buffers(0)
            self._output_buffers = self._model.create_output_buffers(0)
            self._shapes = shapes
        for buffer, array in zip(self._input_buffers, inputs, strict=True):
            buffer.write(array)
        self._model.run_by_index(0, self._input_buffers, self._output_buffers)
        hidden_size = inputs[0].shape[1]
        outputs = self._output_buffers[0].read(output_count * hidden_size, np.float32)
        return outputs.reshape(output_count, hidden_size)


def _create_pool(
    model_path: str, cache_path: str, model_count: int, thread_count: int
) -> queue.LifoQueue[_CompiledRowModel]:
    pool: queue.LifoQueue[_CompiledRowModel] = queue.LifoQueue()
    for _ in range(model_count):
        pool.put(_CompiledRowModel(model_path, cache_path, thread_count))
    return pool


@functools.cache
def _get_environment() -> environment.Environment:
    from ai_edge_litert import environment

    options = environment.EnvironmentOptions(min_logger_severity=environment.LogSeverity.ERROR)
    return environment.Environment.create(options=options)
