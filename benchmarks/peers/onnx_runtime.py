"""ONNX Runtime's CPU provider with all graph optimizations. int8 is dynamic quantization."""

import onnxruntime
from inference_worker import Inputs, ModelSpec, PredictFunction

from peers import common

INT8_FILE_NAME = "int8.onnx"


def convert_model(spec: ModelSpec, calibration_inputs: Inputs) -> None:
    from onnxruntime import quantization

    path = common.export_onnx(spec)
    if spec.precision == "int8":
        quantization.quantize_dynamic(
            path, spec.directory / INT8_FILE_NAME, per_channel=True, op_types_to_quantize=["MatMul"]
        )


def load_model(spec: ModelSpec) -> PredictFunction:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = common.THREAD_COUNT
    path = spec.directory / INT8_FILE_NAME if spec.precision == "int8" else common.export_onnx(spec)
    session = onnxruntime.InferenceSession(path, options)
    return common.build_predict_function(spec, lambda batch: session.run(None, batch)[0])
