"""Loads and unloads the versions of one model to match its version policy."""

import asyncio
import dataclasses
import gc
import logging
import os
import threading
import time

import tensorflow as tf
from tensorflow.io import gfile
from tensorflow_serving.config.model_server_config_pb2 import ModelConfig

from keras_bert.runtimes import layout
from keras_bert.serving import event_loop, warmup
from keras_bert.serving.config import ServerConfig
from keras_bert.serving.servable import Servable
from keras_bert.utils import paths
from keras_bert.utils.errors import get_first_line

# After this time, a version that still has requests in progress is unloaded in the background.
_UNLOAD_TIMEOUT_SECONDS = 1.0
_logger = logging.getLogger(__name__)


@dataclasses.dataclass
class VersionStatus:
    """The load state of one version.

    Attributes:
        state: TF Serving's `LOADING`, `AVAILABLE`, `UNLOADING` or `END`.
        error: The cause of the last load failure, or an empty string.
        failure_count: The number of consecutive load failures.
        retry_time: The `time.monotonic` value at which to retry loading.
        file_versions: The version's files at the last attempt to load it.
    """

    state: str = "LOADING"
    error: str = ""
    failure_count: int = 0
    retry_time: float = 0.0
    file_versions: object = None


class VersionManager:
    """The versions of one model. Only one thread at a time may call `update_versions` or `close`.

    Args:
        model_config: The model's name, directory, version policy and labels.
        config: The server's configuration.

    Attributes:
        servables: The available versions by number.
        statuses: The status of each version that was ever selected. Both dictionaries are replaced
            and never mutated, so readers need no lock.
    """

    def __init__(self, model_config: ModelConfig, config: ServerConfig) -> None:
        self.model_config, self._config = model_config, config
        self.servables: dict[int, Servable] = {}
        self.statuses: dict[int, VersionStatus] = {}

    def get_load_error(self) -> str:
        """Returns the error of the newest version that failed to load, or an empty string."""
        for version, status in sorted(self.statuses.items(), reverse=True):
            if status.error:
                name = self.model_config.name
                return f"version {version} of {name} cannot be loaded: {status.error}"
        return ""

    def update_versions(self) -> None:
        """Loads the versions that the policy selects, and then unloads the others.

        The `latest` policy skips a version that fails to load, and selects the next older one.
        """
        if not gfile.isdir(self.model_config.base_path):
            return  # The loaded versions keep serving while the file system is unavailable.
        policy, directories = self.model_config.model_version_policy, self._list_versions()
        candidates = sorted(directories, reverse=True)
        max_count = len(candidates)
        if policy.HasField("specific"):
            candidates = [version for version in candidates if version in policy.specific.versions]
        elif not policy.HasField("all"):
            max_count = policy.latest.num_versions or 1
        selected: set[int] = set()
        for version in candidates:
            if len(selected) == max_count:
                break
            if version not in self.servables and self._should_load(version, directories[version]):
                self._load_version(version, directories[version])
            if version in self.servables:
                selected.add(version)
        if selected or not candidates:
            for version in self.servables.keys() - selected:
                self._unload_version(version)

    def close(self) -> None:
        """Unloads every version."""
        for version in list(self.servables):
            self._unload_version(version)

    def _list_versions(self) -> dict[int, str]:
        base_path = self.model_config.base_path
        directories = layout.list_versions(base_path)
        if not directories and gfile.exists(os.path.join(base_path, layout.GRAPH_FILE)):
            name = os.path.basename(base_path.rstrip("/"))  # `base_path` is itself a version.
            return {int(name) if name.isdecimal() else 1: base_path}
        return directories

    def _should_load(self, version: int, directory: str) -> bool:
        status = self.statuses.get(version)
        if status is None or not status.error:
            return True
        max_retries = self._config.max_num_load_retries
        has_retries = max_retries < 0 or status.failure_count <= max_retries
        if has_retries and time.monotonic() >= status.retry_time:
            return True
        # A version that was still being copied is retried as soon as its files change.
        return status.file_versions != _get_file_versions(directory)

    def _load_version(self, version: int, directory: str) -> None:
        name, previous = self.model_config.name, self.statuses.get(version, VersionStatus())
        status = dataclasses.replace(
            previous, state="LOADING", file_versions=_get_file_versions(directory)
        )
        self.statuses = {**self.statuses, version: status}
        servable = None
        try:
            servable = Servable(name, version, directory, self._config)
            warmup.run_warmup(servable, directory)
        except Exception as error:
            if servable:
                servable.close()
            cause = get_first_line(error)
            _logger.error("Version %d of %s cannot be loaded: %s", version, name, cause)
            # Callers can read the status, so it must not contain the server's paths.
            status.state, status.error = "END", cause.replace(directory, f"{name}/{version}")
            status.failure_count += 1
            status.retry_time = time.monotonic() + self._config.load_retry_interval_micros / 1e6
            return
        self.servables = {**self.servables, version: servable}
        self.statuses = {**self.statuses, version: VersionStatus("AVAILABLE")}
        _logger.info("Version %d of %s is available.", version, name)

    def _unload_version(self, version: int) -> None:
        servables, status = dict(self.servables), self.statuses[version]
        retired = [servables.pop(version)]
        self.servables, status.state = servables, "UNLOADING"
        # A request selects and retains a version in one step of the loop; wait for that step.
        event_loop.run_coroutine(asyncio.sleep(0))

        def close_servable() -> None:
            retired.pop().close()  # `pop` drops the last reference.
            gc.collect()  # The graph has reference cycles, and holds the weights.
            status.state = "END"
            _logger.info("Version %d of %s is unloaded.", version, self.model_config.name)

        thread = threading.Thread(target=close_servable, daemon=True)
        thread.start()
        thread.join(_UNLOAD_TIMEOUT_SECONDS)


def _get_file_versions(directory: str) -> dict[str, tuple[int, int]]:
    try:
        names = paths.list_files(directory)
        return {name: paths.get_file_version(os.path.join(directory, name)) for name in names}
    except (OSError, tf.errors.OpError):  # The directory changed during the listing.
        return {}
