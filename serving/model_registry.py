"""The models of a server, looked up by name, version and label."""

import threading

from grpc import StatusCode
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusResponse
from tensorflow_serving.apis.model_pb2 import ModelSpec
from tensorflow_serving.config.model_server_config_pb2 import (
    TENSORFLOW,
    ModelConfig,
    ModelServerConfig,
)

from keras_bert.serving.config import ServerConfig
from keras_bert.serving.errors import InvalidArgumentError, NotFoundError, ServingError
from keras_bert.serving.request_context import RequestContext
from keras_bert.serving.servable import Servable
from keras_bert.serving.version_manager import VersionManager
from keras_bert.utils import paths
from keras_bert.utils.errors import InputError


class ModelRegistry:
    """Maps model names to their versions.

    `apply_model_config`, `update_versions` and `close` block while models load, so they must not
    be called on the event loop.

    Args:
        config: The server's configuration.

    Attributes:
        models: The configured models by name. The dictionary is replaced and never mutated.
    """

    def __init__(self, config: ServerConfig) -> None:
        self.config = config
        self._update_lock = threading.Lock()
        self._is_closed = False
        self.models: dict[str, VersionManager] = {}
        self._removed_models: dict[str, VersionManager] = {}  # GetModelStatus still reports these.

    @property
    def is_ready(self) -> bool:
        """Whether every model has an available version."""
        return all(model.servables for model in self.models.values())

    def apply_model_config(
        self, model_server_config: ModelServerConfig, allow_empty: bool = False
    ) -> None:
        """Replaces the set of models. If a new model cannot be loaded, nothing changes.

        Args:
            model_server_config: The complete list of models.
            allow_empty: Whether to accept a new model whose directory has no version yet.
        """
        with self._update_lock:
            if self._is_closed:
                return
            model_configs = self._validate_model_configs(model_server_config)
            new_models = {
                name: VersionManager(model_config, self.config)
                for name, model_config in model_configs.items()
                if name not in self.models
                or model_config.base_path != self.models[name].model_config.base_path
            }
            for model in new_models.values():
                model.update_versions()
            failures = [
                model.get_load_error() or f"{name} has no version"
                for name, model in new_models.items()
                if not model.servables and (model.get_load_error() or not allow_empty)
            ]
            if failures:
                for model in new_models.values():
                    model.close()
                raise ServingError(
                    f"{len(failures)} model(s) did not become available: {'; '.join(failures)}"
                )

            old_models, models = self.models, self.models | new_models
            for name, model_config in model_configs.items():
                models[name].model_config = model_config
            self.models = {name: models[name] for name in model_configs}
            for name, model in old_models.items():
                if self.models.get(name) is not model:
                    self._removed_models[name] = model
                    model.close()

    def update_versions(self) -> None:
        """Loads and unloads the versions of every model to match its directory and policy."""
        with self._update_lock:
            if not self._is_closed:
                for model in self.models.values():
                    model.update_versions()

    def check_config_applies(self) -> None:
        """Raises `InputError` if a specified field of `config` has no effect on any model."""
        config = self.config
        if config.allow_reload_config or config.model_config_file_poll_wait_seconds:
            return  # The field can apply to a model that is added later.
        if config.model_id and config.model_name not in self.models:
            raise InputError("`model_id` is an alias of `model_name`, which names no model.")
        unused = [s.unused_fields for m in self.models.values() for s in m.servables.values()]
        for name in sorted(set.intersection(*unused)) if unused else ():
            if config.is_specified(name):
                raise InputError(f"`{name}` does not apply to any of the served models.")

    def close(self) -> None:
        """Unloads every model."""
        with self._update_lock:
            self._is_closed = True
            for model in self.models.values():
                model.close()

    def resolve_name(self, name: str) -> str:
        """Returns `model_name` if `name` is its alias `model_id`, and otherwise `name`."""
        is_alias = name == self.config.model_id and name not in self.models
        return self.config.model_name if name and is_alias else name

    def acquire_servable(self, model_spec: ModelSpec, context: RequestContext) -> Servable:
        """Returns the version that `model_spec` selects, retained until `context` ends."""
        if not model_spec.name:
            raise InvalidArgumentError("ModelSpec has no name specified.")
        name = self.resolve_name(model_spec.name)
        servables = {}
        if model := self.models.get(name):
            context.model_name, servables = name, model.servables
        version = self._resolve_version(name, model_spec)
        if servable := servables.get(max(servables, default=0) if version is None else version):
            servable.retain(context)
            return servable
        requested = f"Latest({name})" if version is None else f"Specific({name}, {version})"
        raise NotFoundError(f"Servable not found for request: {requested}")

    def get_model_status(
        self, model_spec: ModelSpec, context: RequestContext
    ) -> GetModelStatusResponse:
        """Returns the versions that `model_spec` selects, and records its model in `context`."""
        name = self.resolve_name(model_spec.name)
        statuses, description = {}, "any versions"
        if model := self.models.get(name) or self._removed_models.get(name):
            context.model_name, statuses = name, model.statuses
        if (version := self._resolve_version(name, model_spec)) is not None:
            statuses = {version: statuses[version]} if version in statuses else {}
            description = f"version {version}"
        if not statuses:
            raise NotFoundError(f"Could not find {description} of model {name}")
        response = GetModelStatusResponse()
        for version, status in sorted(statuses.items(), reverse=True):
            error_code = "UNKNOWN" if status.error else "OK"
            response.model_version_status.add(
                version=version,
                state=status.state,
                status={"error_code": error_code, "error_message": status.error},
            )
        return response

    def _resolve_version(self, name: str, model_spec: ModelSpec) -> int | None:
        """Returns the version or label in `model_spec` as a number, or None if it has neither."""
        if not model_spec.HasField("version_label"):
            return model_spec.version.value if model_spec.HasField("version") else None
        model, label = self.models.get(name), model_spec.version_label
        if model is None or label not in model.model_config.version_labels:
            raise InvalidArgumentError(f"Unrecognized servable version label: {label}")
        return model.model_config.version_labels[label]

    def _validate_model_configs(
        self, model_server_config: ModelServerConfig
    ) -> dict[str, ModelConfig]:
        if not model_server_config.HasField("model_config_list"):
            raise InvalidArgumentError(
                "ServerModelConfig type not supported: expected a model_config_list."
            )
        model_configs = {}
        for model_config in model_server_config.model_config_list.config:
            name, base_path = model_config.name, model_config.base_path
            if name in model_configs:
                raise InvalidArgumentError(
                    f"Illegal to list model {name} multiple times in config list"
                )
            if not base_path.startswith("/") and not paths.is_remote(base_path):
                raise InvalidArgumentError(f"Expected model {name} to have an absolute path or URI")
            is_tensorflow = model_config.model_type == TENSORFLOW
            platform = model_config.model_platform
            if platform != "tensorflow" and (platform or not is_tensorflow):
                raise InvalidArgumentError(f'Model {name} requires model_platform: "tensorflow".')
            self._check_version_labels(model_config)
            model_configs[name] = model_config
        return model_configs

    def _check_version_labels(self, model_config: ModelConfig) -> None:
        model = self.models.get(model_config.name)
        allow_unavailable = self.config.allow_version_labels_for_unavailable_models
        for label, version in model_config.version_labels.items():
            old_version = model.model_config.version_labels.get(label) if model else None
            is_available = model is not None and version in model.servables
            is_allowed = old_version == version or (old_version is None and allow_unavailable)
            if not (is_available or is_allowed):
                raise ServingError(
                    f"Request to assign label to version {version} of model {model_config.name}, "
                    "which is not available (see --allow_version_labels_for_unavailable_models).",
                    StatusCode.FAILED_PRECONDITION,
                )
