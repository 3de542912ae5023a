"""The configuration that pretraining, fine-tuning and `fit` share. It imports no TensorFlow."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from keras_bert.utils.config_fields import Config, define_field
from keras_bert.utils.errors import InputError

# The Keras dtype policy of each precision. Weights, losses and optimizer state are always float32.
DTYPE_POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16", "float16": "mixed_float16"}
OPTIMIZERS = ("adamw", "lamb")
STRATEGIES = ("auto", "one_device", "mirrored", "multi_worker", "tpu")
_define_optimizer_field = functools.partial(define_field, group="Optimizer")
_define_checkpoint_field = functools.partial(define_field, group="Checkpoints and logging")
_define_device_field = functools.partial(define_field, group="Devices")


@dataclasses.dataclass(frozen=True)
class TrainingConfig(Config):
    """The optimizer, checkpoint and device settings of a training run.

    A step is one update of the weights, whatever the number of replicas and micro-batches. The
    number of steps and the warm-up depend on the data, so each workflow defines those fields.
    """

    output_dir: str | None = define_field(
        None,
        "Directory for checkpoints, metrics and the final model. Rerun to resume. Required.",
        group="Essential",
    )
    learning_rate: float | None = _define_optimizer_field(
        None, "Peak learning rate, reached after warm-up. By default, chosen by model.", minimum=0
    )
    train_batch_size: int = _define_optimizer_field(
        32, "Batch size of one update, over all replicas and micro-batches.", minimum=1
    )
    gradient_accumulation_steps: int = _define_optimizer_field(
        1, "Number of micro-batches to split each batch into, to save memory.", minimum=1
    )
    optimizer: str = _define_optimizer_field(
        "adamw", "lamb is for batch sizes in the thousands.", choices=OPTIMIZERS
    )
    bias_correction: bool = _define_optimizer_field(
        True, "Correct the bias of Adam's moment estimates. Google's scripts do not."
    )
    weight_decay: float = _define_optimizer_field(
        0.01, "Decoupled weight decay of kernels and embeddings.", minimum=0
    )
    clip_norm: float = _define_optimizer_field(
        1.0, "Maximum global norm of the gradients; 0 disables clipping.", minimum=0
    )
    dropout: float | None = _define_optimizer_field(
        None, "Rate of every dropout layer. By default, the model's.", minimum=0, below=1
    )
    random_seed: int = _define_optimizer_field(
        12345, "Seeds new weights, data order, masking and dropout.", minimum=0
    )
    save_checkpoints_steps: int = _define_checkpoint_field(
        1000, "Steps between checkpoints.", minimum=1
    )
    log_steps: int = _define_checkpoint_field(
        100, "Steps between lines of metrics.jsonl.", minimum=1
    )
    allow_changes: Sequence[str] = _define_checkpoint_field(
        (), "Flags that may differ from those of the run being resumed."
    )
    strategy: str = _define_device_field(
        "auto", "auto uses the local GPUs, or else the CPU.", choices=STRATEGIES
    )
    precision: str | None = _define_device_field(
        None,
        "Compute dtype; weights stay in float32. By default, bfloat16 on a GPU or TPU that "
        "supports it, or else float32.",
        choices=tuple(DTYPE_POLICIES),
    )
    xla: bool | None = _define_device_field(
        None, "Compile the step with XLA. By default, wherever that is faster."
    )
    steps_per_execution: int | None = _define_device_field(
        None,
        "Steps in one call to the devices. By default, CPU 1, GPU 20, TPU 100.",
        minimum=1,
        aliases=("iterations_per_loop",),
    )
    num_cpu_devices: int = _define_device_field(
        1, "Split the CPU into this many replicas.", minimum=1, maximum=64
    )
    use_tpu: bool = _define_device_field(False, "Selects the strategy tpu.")
    tpu_name: str = _define_device_field("local", "A remote TPU, or local for this machine's.")
    tpu_zone: str | None = _define_device_field(None, "Zone of a remote TPU.")
    gcp_project: str | None = _define_device_field(None, "Project of a remote TPU.")

    def get_output_directory(self) -> str:
        """Returns `output_dir`, which every run other than `fit` requires."""
        if not self.output_dir:
            raise InputError("`output_dir` is required.")
        return self.output_dir

    def get_resume_config(self) -> dict[str, Any]:
        """Returns the fields that a resumed run must share with the run that it continues.

        `learning_rate` and `precision` must match too, but only once their defaults are resolved.
        """
        names = ("train_batch_size", "optimizer", "bias_correction", "weight_decay", "clip_norm")
        return {name: getattr(self, name) for name in (*names, "dropout", "random_seed")}
