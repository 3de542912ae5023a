"""The models of a server, looked up by name, version and label."""

import threading
from typing import Any

from grpc import StatusCode
from tensorflow_serving.apis import get_model_status_pb2

from keras_bert.serving.config import ServerConfig
from keras_bert.serving.errors import InvalidArgumentError, NotFoundError, ServingError
from keras_bert.serving.request_context import RequestContext
from keras_bert.serving.servable import Servable
from keras_bert.serving.version_manager import VersionManager
from keras_bert.utils import paths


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

    def apply_model_config(self, model_server_config: Any, allow_empty: bool = False) -> None:
        """Replaces the set of models. If a new model cannot be loaded, nothing changes.

        Args:
            model_server_config: A `ModelServerConfig` message.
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

            models = self.models | new_models
            for name, model_config in model_configs.items():
                models[name].model_config = model_config
            self.models = {name: models[name] for name in model_configs}
            for name in models.keys() - model_configs.keys():
                self._removed_models[name] = models[name]
                models[name].close()

    def update_versions(self) -> None:
        """Loads and unloads the versions of every model to match its directory and policy."""
        with self._update_lock:
            if not self._is_closed:
                for model in self.models.values():
                    model.update_versions()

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

    def acquire_servable(self, model_spec: Any, context: RequestContext) -> Servable:
        """Returns the version that a `ModelSpec` selects, retained until the request ends."""
        if not model_spec.name:
            raise InvalidArgumentError("ModelSpec has no name specified.")
        name = self.resolve_name(model_spec.name)
        servables, labels, version = {}, {}, None
        if model := self.models.get(name):
            context.model_name = name
            servables, labels = model.servables, model.model_config.version_labels
        if model_spec.HasField("version_label"):
            if (label := model_spec.version_label) not in labels:
                raise InvalidArgumentError(f"Unrecognized servable version label: {label}")
            version = labels[label]
        elif model_spec.HasField("version"):
            version = model_spec.version.value
        if servable := servables.get(max(servables, default=0) if version is None else version):
            servable.retain(context)
            return servable
        requested = f"Latest({name})" if version is None else f"Specific({name}, {version})"
        raise NotFoundError(f"Servable not found for request: {requested}")

    def get_model_status(self, model_spec: Any, context: RequestContext) -> Any:
        """Returns the `GetModelStatusResponse` for a `ModelSpec`."""
        name = self.resolve_name(model_spec.name)
        statuses, description = {}, "any versions"
        if model := self.models.get(name) or self._removed_models.get(name):
            context.model_name, statuses = name, model.statuses
        if model_spec.HasField("version"):
            version = model_spec.version.value
            statuses = {version: statuses[version]} if version in statuses else {}
            description = f"version {version}"
        if not statuses:
            raise NotFoundError(f"Could not find {description} of model {name}")
        response = get_model_status_pb2.GetModelStatusResponse()
        for version, status in sorted(statuses.items(), reverse=True):
            error_code = "UNKNOWN" if status.error else "OK"
            response.model_version_status.add(
                version=version,
                state=status.state,
                status={"error_code": error_code, "error_message": status.error},
            )
        return response

    def _validate_model_configs(self, model_server_config: Any) -> dict[str, Any]:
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
            if model_config.model_platform != "tensorflow" and not model_config.model_type:
                raise InvalidArgumentError(f'Model {name} requires model_platform: "tensorflow".')
            self._check_version_labels(model_config)
            model_configs[name] = model_config
        return model_configs

    def _check_version_labels(self, model_config: Any) -> None:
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
