"""The values of the `runtime` parameter. This module does not import TensorFlow."""

AUTO_RUNTIME = "auto"
# Runs the layers that the SavedModel itself holds, as TF Serving does.
TENSORFLOW_RUNTIME = "tensorflow"
RUNTIME_NAMES = (AUTO_RUNTIME, "litert", "onnx", "session", "xla", TENSORFLOW_RUNTIME)
