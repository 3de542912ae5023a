"""Creates the distribution strategy, and resolves the settings that depend on its devices."""

import contextlib
import functools
import os
from collections.abc import Iterator

import keras
import tensorflow as tf

from keras_bert.training import collectives, trainer_state
from keras_bert.training.config import DTYPE_POLICIES, TrainingConfig
from keras_bert.utils import process_state
from keras_bert.utils.errors import InputError, get_first_line

# Each call to an accelerator has a fixed overhead, which several steps amortize.
STEPS_PER_EXECUTION = {"CPU": 1, "GPU": 20, "TPU": 100}
_MIN_BFLOAT16_COMPUTE_CAPABILITY = (8, 0)


def create_strategy(config: TrainingConfig) -> tf.distribute.Strategy:
    """Returns the strategy that `config` names. Call it before TensorFlow runs its first op.

    Args:
        config: With `strategy="auto"`, this returns the strategy whose scope is open, or else one
            for the local GPUs, or else one for the CPU. `num_cpu_devices` above 1 splits the CPU
            into replicas and ignores GPUs.
    """
    name = config.strategy
    if config.use_tpu and name not in ("auto", "tpu"):
        raise InputError(f"`use_tpu` contradicts `strategy={name}`.")
    if config.use_tpu or name == "tpu":
        return _connect_to_tpu(config)
    if name == "auto" and tf.distribute.has_strategy():
        if config.num_cpu_devices > 1:
            raise InputError("`num_cpu_devices` has no effect in the scope of a strategy.")
        return tf.distribute.get_strategy()
    process_state.enable_pooling_allocator()
    if config.num_cpu_devices > 1:
        if name in ("one_device", "multi_worker"):
            raise InputError(f"`num_cpu_devices` requires `strategy=mirrored`; received {name}.")
        # The default collective ops would conflict with those of an earlier strategy.
        cross_device_ops = tf.distribute.ReductionToOneDevice()
        return tf.distribute.MirroredStrategy(_split_cpu(config.num_cpu_devices), cross_device_ops)
    if name == "multi_worker":
        return _create_multi_worker_strategy()
    devices = _list_default_devices()
    if name == "one_device" or (name == "auto" and len(devices) == 1):
        return tf.distribute.OneDeviceStrategy(devices[0])
    return tf.distribute.MirroredStrategy(devices)


@contextlib.contextmanager
def create_model_scope(strategy: tf.distribute.Strategy, config: TrainingConfig) -> Iterator[None]:
    """Opens the scope of `strategy`, with the seed and the precision of `config`."""
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(DTYPE_POLICIES[resolve_precision(config, strategy)])
    keras.utils.set_random_seed(config.random_seed % 2**32)
    try:
        with strategy.scope():
            yield
    finally:
        keras.config.set_dtype_policy(previous_policy)


def count_shards(config: TrainingConfig, strategy: tf.distribute.Strategy) -> int:
    """Returns the number of micro-batches in a batch, over all replicas of `strategy`."""
    replica_count = strategy.num_replicas_in_sync
    shard_count = replica_count * config.gradient_accumulation_steps
    if config.train_batch_size % shard_count:
        raise InputError(
            f"`train_batch_size={config.train_batch_size}` must be a multiple of the number of "
            f"replicas ({replica_count}) times `gradient_accumulation_steps` "
            f"({config.gradient_accumulation_steps})."
        )
    return shard_count


def resolve_precision(config: TrainingConfig, strategy: tf.distribute.Strategy) -> str:
    """Returns `config.precision`, or else that of the run being resumed, or else the device's."""
    if config.precision:
        return config.precision
    state = trainer_state.read_state(config.output_dir) if config.output_dir else None
    if state and state.step:
        return state.resume_config["precision"]
    device_type = get_device_type(strategy)
    has_bfloat16 = device_type == "TPU" or (device_type == "GPU" and _gpus_support_bfloat16())
    return "bfloat16" if has_bfloat16 else "float32"


def resolve_xla(config: TrainingConfig, strategy: tf.distribute.Strategy) -> bool:
    """Returns `config.xla`, or else whether XLA makes the forward and backward pass faster."""
    if config.xla is not None:
        return config.xla
    if get_device_type(strategy) != "CPU":
        return True
    # On a CPU, oneDNN's bfloat16 kernels are faster than XLA's.
    return supports_xla(strategy) and resolve_precision(config, strategy) != "bfloat16"


def resolve_steps_per_execution(config: TrainingConfig, strategy: tf.distribute.Strategy) -> int:
    """Returns the maximum number of steps in one call to the devices of `strategy`."""
    return config.steps_per_execution or STEPS_PER_EXECUTION[get_device_type(strategy)]


def supports_xla(strategy: tf.distribute.Strategy) -> bool:
    """Returns whether XLA can compile for `strategy`. The TPU build has no XLA for the host."""
    return get_device_type(strategy) != "CPU" or _can_compile_for_host()


def get_device_type(strategy: tf.distribute.Strategy) -> str:
    """Returns `CPU`, `GPU` or `TPU`, for the devices of `strategy`."""
    return _get_first_device(strategy).device_type


def create_dispatch_scope(strategy: tf.distribute.Strategy) -> contextlib.AbstractContextManager:
    """Returns the device scope in which to call a `tf.function` that contains `strategy.run`.

    A TPU's function runs on that TPU's host. All other ops stay on the local machine.
    """
    device = _get_first_device(strategy)
    if device.device_type != "TPU":
        return contextlib.nullcontext()
    return tf.device(device.replace(device_type="CPU", device_index=0).to_string())


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Returns whether this is the one process of `strategy` that writes files."""
    return collectives.get_local_replica_ids(strategy)[0] == 0


@functools.cache
def _can_compile_for_host() -> bool:
    # `tf.test.is_built_with_xla()` is True in the TPU build too.
    try:
        with tf.device("CPU:0"):
            tf.function(lambda x: x + 1, jit_compile=True, autograph=False)(tf.constant(0.0))
    except tf.errors.NotFoundError:
        return False
    return True


def _get_first_device(strategy: tf.distribute.Strategy) -> tf.DeviceSpec:
    try:
        devices = strategy.extended.worker_devices
    except RuntimeError:  # TensorFlow's default strategy names no devices.
        devices = _list_default_devices()
    return tf.DeviceSpec.from_string(devices[0])


def _list_default_devices() -> list[str]:
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")[:1]
    return [device.name for device in devices]


def _gpus_support_bfloat16() -> bool:
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    capabilities = (device.get("compute_capability", (0, 0)) for device in details)
    return all(capability >= _MIN_BFLOAT16_COMPUTE_CAPABILITY for capability in capabilities)


def _split_cpu(device_count: int) -> list[str]:
    cpu = tf.config.list_physical_devices("CPU")[0]
    if len(tf.config.get_logical_device_configuration(cpu) or ()) < device_count:
        devices = [tf.config.LogicalDeviceConfiguration() for _ in range(device_count)]
        try:
            tf.config.set_logical_device_configuration(cpu, devices)
        except RuntimeError as error:
            raise InputError(
                "`num_cpu_devices` cannot be raised after TensorFlow has run its first op."
            ) from error
    return [device.name for device in tf.config.list_logical_devices("CPU")[:device_count]]


def _create_multi_worker_strategy() -> tf.distribute.Strategy:
    if not os.environ.get("TF_CONFIG"):
        raise InputError("`strategy=multi_worker` requires the environment variable TF_CONFIG.")
    try:
        return tf.distribute.MultiWorkerMirroredStrategy()
    except ValueError as error:
        raise InputError(f"TF_CONFIG does not describe a cluster: {error}") from error


def _connect_to_tpu(config: TrainingConfig) -> tf.distribute.Strategy:
    name, output_directory = config.tpu_name, config.get_output_directory()
    if config.precision == "float16":
        raise InputError("TPUs do not support float16: use `precision=bfloat16`.")
    if name != "local" and not output_directory.startswith("gs://"):
        raise InputError(
            f"The remote TPU {name} cannot reach {output_directory}: "
            "`output_dir` must be a gs:// path."
        )
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(
            name, config.tpu_zone, config.gcp_project
        )
        # By default every op would move to the TPU's host, which has no tensorflow-text kernels.
        tf.config.experimental_connect_to_cluster(resolver, make_master_device_default=False)
        tf.tpu.experimental.initialize_tpu_system(resolver)
    except (tf.errors.OpError, ImportError, RuntimeError, ValueError) as error:
        cause = get_first_line(error)
        raise InputError(f"Cannot use the TPU {name!r} (see `tpu_name`): {cause}") from error
    return tf.distribute.TPUStrategy(resolver)
