"""OpenVINO's CPU plugin. int8 is NNCF's calibrated quantization for transformers.

The model is read from ONNX, because OpenVINO's PyTorch converter needs `torch.jit.trace`, which
PyTorch 2.16 does not have.
"""

import openvino
from inference_worker import Inputs, ModelSpec, PredictFunction

from peers import common

INT8_FILE_NAME = "int8.xml"
# For int8, the plugin chooses the type of the layers that remain in floating point.
PRECISION_HINTS = {
    "float32": {"INFERENCE_PRECISION_HINT": "f32"},
    "bfloat16": {"INFERENCE_PRECISION_HINT": "bf16"},
    "int8": {},
}


def convert_model(spec: ModelSpec, calibration_inputs: Inputs) -> None:
    path = common.export_onnx(spec)
    if spec.precision == "int8":
        import nncf

        tokenize = common.load_tokenizer(spec.name)
        quantized = nncf.quantize(
            openvino.convert_model(path),
            nncf.Dataset([tokenize([item]) for item in calibration_inputs]),
            subset_size=len(calibration_inputs),
            model_type=nncf.ModelType.TRANSFORMER,
        )
        openvino.save_model(quantized, spec.directory / INT8_FILE_NAME, compress_to_fp16=False)


def load_model(spec: ModelSpec) -> PredictFunction:
    config = {"INFERENCE_NUM_THREADS": common.THREAD_COUNT, **PRECISION_HINTS[spec.precision]}
    path = spec.directory / INT8_FILE_NAME if spec.precision == "int8" else common.export_onnx(spec)
    compiled = openvino.compile_model(path, "CPU", config)
    return common.build_predict_function(spec, lambda batch: compiled(batch, share_outputs=True)[0])
