"""The fields of TF Serving's requests and config files that this server implements."""

from google.protobuf import unknown_fields
from google.protobuf.message import Message

from keras_bert.utils.errors import InputError

# Tensors, examples and wrapped scalars are data, and belong to other packages.
_CHECKED_PACKAGES = ("tensorflow.serving", "keras_bert.serving")
# By message name. `client_id` only identifies the caller.
_SUPPORTED_FIELDS = {
    "ModelSpec": {"name", "version", "version_label", "signature_name"},
    "PredictRequest": {"model_spec", "inputs", "output_filter", "client_id", "request_options"},
    "RequestOptions": {"client_id"},
    "ClassificationRequest": {"model_spec", "input"},
    "RegressionRequest": {"model_spec", "input"},
    "MultiInferenceRequest": {"tasks", "input"},
    "InferenceTask": {"model_spec", "method_name"},
    "Input": {"example_list", "example_list_with_context"},
    "ExampleList": {"examples"},
    "ExampleListWithContext": {"examples", "context"},
    "GetModelMetadataRequest": {"model_spec", "metadata_field"},
    "GetModelStatusRequest": {"model_spec"},
    "ReloadConfigRequest": {"config"},
    "ModelServerConfig": {"model_config_list"},
    "ModelConfigList": {"config"},
    "ModelConfig": {
        *("name", "base_path", "model_type", "model_platform"),
        *("model_version_policy", "version_labels"),
    },
    "ServableVersionPolicy": {"latest", "all", "specific"},
    "Latest": {"num_versions"},
    "Specific": {"versions"},
    "BatchingParameters": {
        *("max_batch_size", "max_execution_batch_size", "batch_timeout_micros"),
        *("max_enqueued_batches", "num_batch_threads"),
        # Rows of any width are served, and large requests are split, as these two request.
        *("pad_variable_length_inputs", "enable_large_batch_splitting"),
    },
    "MonitoringConfig": {"prometheus_config"},
    "PrometheusConfig": {"enable", "path"},
}


def check_supported_fields(message: Message) -> None:
    """Raises `InputError` if `message` or a submessage sets a field that would have no effect."""
    message_name = message.DESCRIPTOR.name
    for unknown in unknown_fields.UnknownFieldSet(message):
        raise InputError(f"{message_name} has the unknown field number {unknown.field_number}.")
    for field, value in message.ListFields():
        if field.name not in _SUPPORTED_FIELDS.get(message_name, ()):
            raise InputError(f"The field {message_name}.{field.name} is not supported; remove it.")
        child_type = field.message_type
        is_checked = child_type and child_type.file.package in _CHECKED_PACKAGES
        if is_checked and not child_type.GetOptions().map_entry:
            for child in value if field.is_repeated else [value]:
                check_supported_fields(child)
