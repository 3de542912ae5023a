"""The server's configuration. Each field is also a flag of `keras-bert serve`."""

import dataclasses
import functools

from keras_bert.runtimes.runtime_names import AUTO_RUNTIME, RUNTIME_NAMES
from keras_bert.utils.config_fields import ESSENTIAL_GROUP, Config, define_field
from keras_bert.utils.errors import InputError

API_KEY_VARIABLE = "KERAS_BERT_API_KEY"

_define_essential_field = functools.partial(define_field, group=ESSENTIAL_GROUP)
_define_model_field = functools.partial(define_field, group="Models and versions")
_define_network_field = functools.partial(define_field, group="Network and security")
_define_monitoring_field = functools.partial(define_field, group="Monitoring")
_define_batching_field = functools.partial(define_field, group="Batching and threads", minimum=0)
_define_limit_field = functools.partial(define_field, group="Limits", minimum=1)


@dataclasses.dataclass(frozen=True)
class ServerConfig(Config):
    """The arguments of `Server`. Where TF Serving has an equivalent flag, a field has its name."""

    model_base_path: str = _define_essential_field("", "A directory of numbered versions.")
    model_name: str = _define_essential_field("default", "The model's name in requests.")
    host: str = _define_essential_field(
        "127.0.0.1", "The address to listen on; 0.0.0.0 is every interface."
    )
    port: int = _define_essential_field(
        8500, "The gRPC port; 0 selects a free one.", minimum=0, maximum=65535
    )
    rest_api_port: int = _define_essential_field(
        0, "The HTTP port; 0 disables HTTP, and -1 selects a free one.", minimum=-1, maximum=65535
    )

    model_id: str = _define_model_field(
        "", "A second name for `model_name`. By default, the value of `model`."
    )
    runtime: str = _define_model_field(
        AUTO_RUNTIME, "What runs an export's transformer layers.", choices=RUNTIME_NAMES
    )
    exit_threshold: float | None = _define_model_field(
        None, "The early-exit threshold of every model with exit heads.", minimum=0, maximum=1
    )
    model_config_file: str = _define_model_field(
        "", "TF Serving's ModelServerConfig, instead of `model_base_path`."
    )
    model_config_file_poll_wait_seconds: float = _define_model_field(
        0.0, "The interval between reads of `model_config_file`; 0 reads it once.", minimum=0
    )
    file_system_poll_wait_seconds: float = _define_model_field(
        1.0, "The interval between checks for new versions; 0 or less checks once."
    )
    allow_version_labels_for_unavailable_models: bool = _define_model_field(
        False, "Allow a new label on a version that is not loaded yet."
    )
    allow_reload_config: bool = _define_model_field(
        False, "Enable HandleReloadConfigRequest, with which a caller can load any path."
    )
    max_num_load_retries: int = _define_model_field(
        5, "The number of retries of a version that failed to load; negative is unlimited."
    )
    load_retry_interval_micros: int = _define_model_field(
        60_000_000, "The interval between load retries."
    )
    enable_model_warmup: bool = _define_model_field(
        True, "Replay a version's warm-up requests before it becomes available."
    )
    num_request_iterations_for_warmup: int = _define_model_field(
        0, "The number of replays of each warm-up request; 0 means one.", minimum=0
    )
    saved_model_tags: str = _define_model_field(
        "serve", "The comma-separated tags of the MetaGraph to load."
    )
    per_process_gpu_memory_fraction: float = _define_model_field(
        0.0, "The fraction of GPU memory to allocate; 0 is automatic.", minimum=0, maximum=1
    )

    grpc_socket_path: str = _define_network_field("", "An additional UNIX socket for gRPC.")
    grpc_channel_arguments: str = _define_network_field("", "gRPC options: key=value,key=value.")
    rest_api_enable_cors_support: bool = _define_network_field(
        False, "Allow cross-origin requests from any web page."
    )
    enable_serialization_as_tensor_content: bool = _define_network_field(
        False, "Write numeric gRPC outputs to tensor_content instead of typed fields."
    )
    ssl_config_file: str = _define_network_field("", "TF Serving's SSLConfig; enables TLS.")
    rest_api_tls: bool = _define_network_field(True, "Apply `ssl_config_file` to HTTP too.")
    api_key_file: str = _define_network_field(
        "", f"A file with the API key that callers must send. By default, ${API_KEY_VARIABLE}."
    )

    monitoring_config_file: str = _define_monitoring_field("", "TF Serving's MonitoringConfig.")
    metrics_path: str = _define_monitoring_field(
        "", "The HTTP path of the Prometheus metrics, such as /metrics."
    )
    enable_grpc_healthcheck_service: bool = _define_monitoring_field(
        True, "Serve gRPC's standard health service."
    )
    access_log: bool = _define_monitoring_field(
        False, "Log each request's peer, API, model, status and duration; never its text."
    )

    enable_batching: bool = _define_batching_field(
        True, "Merge the rows of different requests into one batch.", minimum=None
    )
    batching_parameters_file: str = _define_batching_field(
        "", "TF Serving's BatchingParameters.", minimum=None
    )
    max_batch_tokens: int = _define_batching_field(
        0, "The maximum tokens per batch, estimated from bytes; 0 selects it for the device."
    )
    max_batch_size: int = _define_batching_field(1000, "The maximum rows per batch.", minimum=1)
    batch_timeout_micros: int = _define_batching_field(
        0, "The maximum time that a partial batch waits for more requests."
    )
    max_enqueued_batches: int = _define_batching_field(
        64, "The maximum number of queued batches, and of long requests in progress.", minimum=1
    )
    num_batch_threads: int = _define_batching_field(
        0, "The concurrent batches of short requests, and of long ones; 0 is automatic."
    )
    tensorflow_intra_op_parallelism: int = _define_batching_field(
        0, "The number of threads within an op; 0 is automatic."
    )
    tensorflow_inter_op_parallelism: int = _define_batching_field(
        0,
        "The number of concurrent ops, and so of an export's batches; 0 is automatic.",
        minimum=None,
    )
    tensorflow_session_parallelism: int = _define_batching_field(
        0, "The default of both intra-op and inter-op parallelism."
    )

    max_request_bytes: int = _define_limit_field(
        64 << 20, "The maximum size of a request, after decompression.", maximum=2**31 - 1
    )
    max_reply_bytes: int = _define_limit_field(
        512 << 20, "The maximum size of a reply's padded tensors."
    )
    max_inflight_bytes: int = _define_limit_field(
        1 << 30, "The maximum total size of all requests and replies in progress."
    )
    max_request_texts: int = _define_limit_field(
        10_000, "The maximum number of texts, or pairs, in a request."
    )
    max_text_characters: int = _define_limit_field(2_000_000, "The maximum length of a text.")
    max_json_depth: int = _define_limit_field(
        32, "The maximum nesting depth of a JSON body.", maximum=64
    )
    rest_api_timeout_in_ms: int = _define_limit_field(
        30_000, "The timeout of an HTTP request; 0 disables it.", minimum=0
    )
    io_timeout_seconds: float = _define_limit_field(
        30.0,
        "The timeout for a client that stalls, or an idle HTTP connection.",
        minimum=None,
        above=0,
    )
    drain_timeout_seconds: float = _define_limit_field(
        25.0, "The maximum time from SIGTERM to exit, used to finish accepted requests.", minimum=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for argument in filter(None, self.grpc_channel_arguments.split(",")):
            if "=" not in argument:
                raise InputError(f"`grpc_channel_arguments` takes key=value; received {argument}.")
        if self.tensorflow_session_parallelism and (
            self.tensorflow_intra_op_parallelism and self.tensorflow_inter_op_parallelism
        ):
            raise InputError(
                "`tensorflow_session_parallelism` cannot be combined with both "
                "`tensorflow_intra_op_parallelism` and `tensorflow_inter_op_parallelism`."
            )
        if self.metrics_path and not self.metrics_path.startswith("/"):
            raise InputError(
                f"`metrics_path` must start with a slash; received {self.metrics_path!r}."
            )
        self._check_prerequisites()

    def is_specified(self, name: str) -> bool:
        """Returns whether the field `name` differs from its default."""
        return getattr(self, name) != getattr(ServerConfig, name)

    def _check_prerequisites(self) -> None:
        """Raises if a field enables something that the value of another field disables."""
        has_file, has_http = bool(self.model_config_file), bool(self.rest_api_port)
        polls = self.file_system_poll_wait_seconds > 0 or self.model_config_file_poll_wait_seconds
        has_labels = has_file or self.allow_reload_config
        for name, is_effective, cause in [
            ("model_base_path", not has_file, "with `model_config_file`"),
            ("model_name", not has_file or self.model_id, "with `model_config_file`"),
            ("model_config_file_poll_wait_seconds", has_file, "without `model_config_file`"),
            (
                "allow_version_labels_for_unavailable_models",
                has_labels,
                "without `model_config_file`",
            ),
            ("max_num_load_retries", polls, "without `file_system_poll_wait_seconds`"),
            ("load_retry_interval_micros", polls, "without `file_system_poll_wait_seconds`"),
            ("num_request_iterations_for_warmup", self.enable_model_warmup, "without warm-up"),
            ("batching_parameters_file", self.enable_batching, "without `enable_batching`"),
            ("batch_timeout_micros", self.enable_batching, "without `enable_batching`"),
            ("metrics_path", has_http, "without `rest_api_port`"),
            ("max_json_depth", has_http, "without `rest_api_port`"),
            ("rest_api_enable_cors_support", has_http, "without `rest_api_port`"),
            ("rest_api_timeout_in_ms", has_http, "without `rest_api_port`"),
        ]:
            if not is_effective and getattr(self, name) and self.is_specified(name):
                raise InputError(f"`{name}` has no effect {cause}.")
