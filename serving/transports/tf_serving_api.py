"""TF Serving's REST API."""

import numpy as np
from google.protobuf import json_format
from google.protobuf.message import Message
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    model_pb2,
    regression_pb2,
)

from keras_bert.inference.model_metadata import DEFAULT_SIGNATURE, encode_utf8
from keras_bert.serving import example_methods, methods
from keras_bert.serving.errors import InvalidArgumentError, ServingError
from keras_bert.serving.servable import Servable
from keras_bert.serving.transports import openai_api, tf_serving_json
from keras_bert.serving.transports.json_writer import LazyList
from keras_bert.serving.transports.routing import ApiRequest, RequestBody, Route, get_http_status

_MODEL_PATHS = [
    "/v1/models/{name}",
    r"/v1/models/{name}/versions/{version:\d{1,18}}",
    "/v1/models/{name}/labels/{label}",
]


class _SignatureRequest(RequestBody):
    signature_name: str = ""


class _PredictRequest(_SignatureRequest):
    instances: object = None
    inputs: object = None


class _ExampleRequest(_SignatureRequest):
    examples: object = None
    context: object = None


def format_error(error: ServingError) -> tuple[int, object]:
    """Returns the HTTP status and body for `error`."""
    return get_http_status(error), {"error": error.message}


async def _get_status(request: ApiRequest) -> object:
    if ":" in request.http_request.rel_url.raw_path:  # A method such as `:predict` needs POST.
        await _reject_request(request)
    model_spec = _get_model_spec(request)
    reply = _convert_message(request.registry.get_model_status(model_spec, request.context))
    if model_spec.name == request.registry.config.model_id:
        # OpenAI's `models.retrieve` has the same path. TF Serving's clients use `model_name`.
        servable = request.registry.acquire_servable(model_spec, request.context)
        reply |= openai_api.describe_model(model_spec.name, servable)
    return reply


async def _get_metadata(request: ApiRequest) -> object:
    response = methods.get_model_metadata(_acquire_servable(request), ["signature_def"])
    signatures = get_model_metadata_pb2.SignatureDefMap()
    response.metadata["signature_def"].Unpack(signatures)
    return {
        "model_spec": _convert_message(response.model_spec),
        "metadata": {"signature_def": _convert_message(signatures)},
    }


async def _run_predict(request: ApiRequest) -> object:
    body, context = await request.convert_body(_PredictRequest), request.context
    name, servable = _get_signature_name(body), _acquire_servable(request)
    if name not in servable.signatures:
        raise InvalidArgumentError(f'Serving signature name: "{name}" not found in signature def')
    use_rows, signature = body.instances is not None, servable.signatures[name]
    inputs = await context.offload(
        tf_serving_json.read_inputs, body.instances, body.inputs, signature
    )
    del body
    await context.offload(request.document.clear)  # `inputs` is a copy.
    outputs = await servable.run(context, name, inputs)
    return tf_serving_json.format_outputs(outputs, use_rows)


async def _run_classify(request: ApiRequest) -> object:
    servable, message = await _read_examples(request, classification_pb2.ClassificationRequest)
    response = await example_methods.run_classify(servable, message, request.context)
    rows = response.result.classifications

    def build_row(index: int) -> object:
        return [[entry.label, np.float32(entry.score)] for entry in rows[index].classes]

    return {"results": LazyList(len(rows), 2 * len(rows[0].classes), build_row)}


async def _run_regress(request: ApiRequest) -> object:
    servable, message = await _read_examples(request, regression_pb2.RegressionRequest)
    response = await example_methods.run_regress(servable, message, request.context)
    rows = response.result.regressions
    return {"results": LazyList(len(rows), 1, lambda i: np.float32(rows[i].value))}


async def _reject_request(request: ApiRequest) -> None:
    http_request = request.http_request
    raise InvalidArgumentError(f"Malformed request: {http_request.method} {http_request.raw_path}")


async def _read_examples(
    request: ApiRequest, message_class: type[Message]
) -> tuple[Servable, Message]:
    body = await request.convert_body(_ExampleRequest)
    message = message_class(model_spec={"signature_name": _get_signature_name(body)})
    servable = _acquire_servable(request)
    await request.context.offload(
        tf_serving_json.read_examples, body.examples, body.context, message.input
    )
    return servable, message


def _get_signature_name(body: _SignatureRequest) -> str:
    name = body.signature_name or DEFAULT_SIGNATURE
    if not name.isprintable():
        raise InvalidArgumentError("'signature_name' key must be a string value.")
    return name


def _get_model_spec(request: ApiRequest) -> model_pb2.ModelSpec:
    parameters = request.http_request.match_info
    model_spec = model_pb2.ModelSpec(name=encode_utf8(parameters["name"]))
    if "version" in parameters:
        model_spec.version.value = int(parameters["version"])
    elif "label" in parameters:
        model_spec.version_label = encode_utf8(parameters["label"])
    return model_spec


def _acquire_servable(request: ApiRequest) -> Servable:
    return request.registry.acquire_servable(_get_model_spec(request), request.context)


def _convert_message(message: Message) -> dict[str, object]:
    return json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )


ROUTES = [
    *(
        Route(method, path + suffix, api, handler)
        for path in _MODEL_PATHS
        for method, suffix, api, handler in [
            ("GET", "", "status", _get_status),
            ("GET", "/metadata", "metadata", _get_metadata),
            ("POST", ":predict", "predict", _run_predict),
            ("POST", ":classify", "classify", _run_classify),
            ("POST", ":regress", "regress", _run_regress),
        ]
    ),
    Route("*", "/v1/{path:.*}", "unknown", _reject_request),
]
