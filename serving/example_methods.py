"""TF Serving's methods on `tf.Example` inputs: Classify, Regress and MultiInference."""

import numpy as np
import tensorflow as tf
from google.protobuf.message import Message
from grpc import StatusCode
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef
from tensorflow_serving.apis import classification_pb2, inference_pb2, regression_pb2
from tensorflow_serving.apis.input_pb2 import Input
from tensorflow_serving.apis.model_pb2 import ModelSpec

from keras_bert.inference.model_metadata import ModelMetadata
from keras_bert.serving import metrics
from keras_bert.serving.errors import InvalidArgumentError, LimitExceededError, ServingError
from keras_bert.serving.methods import get_signature_name, set_model_spec
from keras_bert.serving.request_context import RequestContext
from keras_bert.serving.servable import Servable
from keras_bert.serving.tensors import Outputs

_CLASSIFY_METHOD = tf.saved_model.CLASSIFY_METHOD_NAME
_REGRESS_METHOD = tf.saved_model.REGRESS_METHOD_NAME


async def run_classify(
    servable: Servable, request: classification_pb2.ClassificationRequest, context: RequestContext
) -> classification_pb2.ClassificationResponse:
    """Runs `request` on `servable`, within the limits of `context`."""
    response = classification_pb2.ClassificationResponse()
    await _run_single_method(servable, _CLASSIFY_METHOD, request, response, context)
    return response


async def run_regress(
    servable: Servable, request: regression_pb2.RegressionRequest, context: RequestContext
) -> regression_pb2.RegressionResponse:
    """Runs `request` on `servable`, within the limits of `context`."""
    response = regression_pb2.RegressionResponse()
    await _run_single_method(servable, _REGRESS_METHOD, request, response, context)
    return response


async def run_multi_inference(
    servable: Servable, request: inference_pb2.MultiInferenceRequest, context: RequestContext
) -> inference_pb2.MultiInferenceResponse:
    """Runs `request` on `servable`, within the limits of `context`."""
    methods: dict[str, str] = {}
    version_choice = _get_version_choice(request.tasks[0].model_spec)
    for task in request.tasks:
        name = get_signature_name(task.model_spec)
        if task.model_spec.name != request.tasks[0].model_spec.name:
            raise InvalidArgumentError(
                "All ModelSpecs in a MultiInferenceRequest must access the same model name."
            )
        if _get_version_choice(task.model_spec) not in ({}, version_choice):
            raise InvalidArgumentError(
                "The version or version_label of each task must be omitted, or equal the first's."
            )
        if name in methods:
            raise InvalidArgumentError(f"Duplicate evaluation of signature: {name}")
        if name not in servable.signatures:
            raise InvalidArgumentError(f"Requested signature not found in model graph: {name}")
        if task.method_name not in (_CLASSIFY_METHOD, _REGRESS_METHOD):
            message = f"Unsupported signature method_name: {task.method_name}"
            raise ServingError(message, StatusCode.UNIMPLEMENTED)
        methods[name] = task.method_name
        _check_signature(servable.signatures[name], task.method_name)

    examples = await _read_examples(servable, request.input, context)
    metrics.example_counts.labels(servable.name).observe(len(examples))
    metrics.example_count_total.labels(servable.name).inc(len(examples))
    response = inference_pb2.MultiInferenceResponse()
    for name, method in methods.items():
        entry = response.results.add()
        set_model_spec(entry.model_spec, servable, name)
        outputs = await servable.run(context, name, {"inputs": examples}, api=None)
        is_classify = method == _CLASSIFY_METHOD
        result = entry.classification_result if is_classify else entry.regression_result
        await context.offload(_WRITE_FUNCTIONS[method], outputs, len(examples), result)
    return response


def _get_version_choice(model_spec: ModelSpec) -> dict[str, object]:
    name = model_spec.WhichOneof("version_choice")
    return {name: getattr(model_spec, name)} if name else {}


async def _run_single_method(
    servable: Servable, method: str, request: Message, response: Message, context: RequestContext
) -> None:
    name = get_signature_name(request.model_spec)
    if name not in servable.signatures:
        raise InvalidArgumentError(f"No signature was found with the name: {name}")
    examples = await _read_examples(servable, request.input, context)
    _check_signature(servable.signatures[name], method)
    api = "Classify" if method == _CLASSIFY_METHOD else "Regress"
    outputs = await servable.run(context, name, {"inputs": examples}, api=api)
    await context.offload(_WRITE_FUNCTIONS[method], outputs, len(examples), response.result)
    set_model_spec(response.model_spec, servable, name)


async def _read_examples(servable: Servable, source: Input, context: RequestContext) -> np.ndarray:
    """Returns the serialized examples of `source`, each merged with its shared features."""
    example_list = getattr(source, source.WhichOneof("kind") or "example_list")
    examples = example_list.examples
    if not examples:
        raise InvalidArgumentError("Input is empty.")
    servable.check_text_count(len(examples))
    if servable.metadata:
        await context.offload(_check_feature_names, example_list, servable.metadata)
    prefix = b""
    if hasattr(example_list, "context"):
        prefix = await context.offload(example_list.context.SerializeToString)
    if len(prefix) * len(examples) > (limit := servable.config.max_request_bytes):
        raise LimitExceededError(
            f"The context, repeated for each example, exceeds {limit} bytes (--max_request_bytes)."
        )
    context.reservation.add(len(prefix) * len(examples))
    # Concatenating serialized messages merges them.
    return await context.offload(
        lambda: np.array([prefix + example.SerializeToString() for example in examples], object)
    )


def _check_feature_names(example_list: Message, metadata: ModelMetadata) -> None:
    """Raises if `example_list` has a feature that is not an input in `metadata`."""
    input_names = {name for names in metadata.signatures.values() for name in names}
    shared = [example_list.context] if hasattr(example_list, "context") else []
    for example in [*shared, *example_list.examples]:
        for name in example.features.feature:
            if name not in input_names:
                raise InvalidArgumentError(
                    f"The feature {name} is not one of {', '.join(sorted(input_names))}."
                )


def _check_signature(signature: SignatureDef, method: str) -> None:
    outputs, is_classify = set(signature.outputs), method == _CLASSIFY_METHOD
    if len(signature.inputs) != 1:
        raise InvalidArgumentError("Expected one input Tensor.")
    if is_classify and len(outputs) not in (1, 2):
        raise InvalidArgumentError(f"Expected one or two output Tensors, found {len(outputs)}")
    if not is_classify and len(outputs) != 1:
        raise InvalidArgumentError("Expected one output Tensor.")
    problem_type = "classification" if is_classify else "regression"
    if "inputs" not in signature.inputs:
        raise InvalidArgumentError(f"No {problem_type} inputs found in SignatureDef")
    if not outputs & ({"classes", "scores"} if is_classify else {"outputs"}):
        raise InvalidArgumentError(f"No {problem_type} outputs found in SignatureDef")


def _write_classifications(outputs: Outputs, row_count: int, result: Message) -> None:
    field_names = {"classes": "label", "scores": "score"}
    fields = {field: outputs[name] for name, field in field_names.items() if name in outputs}
    if any(output.ndim != 2 or len(output) != row_count for output in fields.values()):
        raise InvalidArgumentError("Expected Tensor shape: [batch_size num_classes]")
    for row in range(row_count):
        classes = result.classifications.add().classes
        columns = [output[row : row + 1][0].tolist() for output in fields.values()]
        for values in zip(*columns, strict=True):
            classes.add(**dict(zip(fields, values, strict=True)))


def _write_regressions(outputs: Outputs, row_count: int, result: Message) -> None:
    if outputs["outputs"].shape not in ((row_count,), (row_count, 1)):
        raise InvalidArgumentError(
            "Expected output Tensor shape to be either [batch_size] or [batch_size, 1]"
        )
    for value in outputs["outputs"][:].ravel().tolist():
        result.regressions.add(value=value)


_WRITE_FUNCTIONS = {_CLASSIFY_METHOD: _write_classifications, _REGRESS_METHOD: _write_regressions}
