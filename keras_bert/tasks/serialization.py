"""Loads and saves a task, as a model directory or as a `.keras` file."""

from __future__ import annotations

import hashlib
import os
from typing import TYPE_CHECKING, Any, ClassVar, Self

import keras

from keras_bert.checkpoints import Checkpoint, huggingface, multi_task
from keras_bert.models import conversion, pooler_scaling
from keras_bert.tasks import label_names
from keras_bert.tokenizers.loading import build_tokenizer
from keras_bert.training import allocator
from keras_bert.utils.errors import InputError
from keras_bert.utils.format_versions import FORMAT_VERSIONS, check_format_version

if TYPE_CHECKING:
    from keras_bert.models.encoder import Encoder
    from keras_bert.tokenizers.base import BaseTokenizer

_CONFIG_KEY = "keras_bert"
# The task classes by name, which `registry.register_task` adds.
TASKS: dict[str, Any] = {}


def read_checkpoint(
    name: str | os.PathLike[str], task: str | None = None, **kwargs: Any
) -> Checkpoint:
    """Reads a model or, of a multi-task model that has one named `task`, only that task.

    `kwargs` are those of `conversion.read_checkpoint`.
    """
    checkpoint = conversion.read_checkpoint(name, **kwargs)
    if task in multi_task.list_task_names(checkpoint):
        checkpoint = multi_task.extract_task(checkpoint, str(task))
        checkpoint.config[_CONFIG_KEY]["name"] = task
    return checkpoint


def resolve_task_name(checkpoint: Checkpoint, task: str | None) -> str | None:
    """Returns `task`, or the stored task if `task` is None or its name in a multi-task model."""
    if task in (None, checkpoint.config.get(_CONFIG_KEY, {}).get("name")):
        return get_stored_task_name(checkpoint)
    return task


def get_stored_task_name(checkpoint: Checkpoint) -> str | None:
    """Returns the task that saved `checkpoint`, or None if another library saved it."""
    stored = checkpoint.config.get(_CONFIG_KEY, {})
    check_format_version("model_directory", stored.get("format_version", 1), checkpoint.name)
    return stored.get("task")


class SerializationMixin:
    """The loading and saving methods of `Task`, and the hooks that a subclass overrides.

    Attributes:
        task_name: The value of `--task`.
        architecture: The suffix of the class name in transformers, such as `ForMaskedLM`.
        head_name: The head's name in the family's weight mapping, or None without a head.
        needs_pooler: Whether the head reads the encoder's pooler.
        stored_settings: The constructor arguments for which transformers has no key. They are
            attributes of the task, and `config.json` has them under `keras_bert`.
    """

    task_name: ClassVar[str]
    architecture: str
    head_name: ClassVar[str | None] = None
    needs_pooler: ClassVar[bool] = False
    stored_settings: ClassVar[tuple[str, ...]] = ()

    name: str
    trainable: bool
    weights: list[keras.Variable]
    tokenizer: BaseTokenizer
    encoder: Encoder
    head: Any
    max_length: int
    untrained_head: str | None

    def get_settings(self) -> dict[str, Any]:
        """Returns the subclass's constructor arguments, as JSON values."""
        return {name: getattr(self, name) for name in self.stored_settings}

    @classmethod
    def has_head(cls, checkpoint: Checkpoint) -> bool:
        """Returns whether `checkpoint` has weights for this task's head."""
        return cls.head_name is None or conversion.has_layer(checkpoint, cls.head_name)

    @classmethod
    def read_settings(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        """Returns the arguments that the files of transformers or sentence-transformers imply."""
        return {}

    def write_settings(self, checkpoint: Checkpoint) -> None:
        """Adds to `checkpoint` what `read_settings` reads."""

    @classmethod
    def get_stored_settings(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        """Returns all the constructor arguments that `checkpoint` has for this task."""
        settings = cls.read_settings(checkpoint) if cls.has_head(checkpoint) else {}
        if get_stored_task_name(checkpoint) == cls.task_name:
            settings |= checkpoint.config[_CONFIG_KEY]["settings"]
        return settings

    @classmethod
    def from_pretrained(
        cls, name: str | os.PathLike[str], *, revision: str | None = None, **settings: Any
    ) -> Self:
        """Opens any model as this task, with a new head if it has no compatible one.

        Of other `labels` than the model's, those that it has too keep their weights.

        Args:
            name: Any model that `keras_bert.load` opens.
            revision: The commit, tag or branch of a Hugging Face name.
            **settings: The class's arguments, a `dropout` rate, and Keras's `dtype`.
        """
        allocator.enable_bfc_allocator()  # `fit` usually follows, and then it would be too late.
        return cls.from_checkpoint(read_checkpoint(name, revision=revision), **settings)

    @classmethod
    def from_checkpoint(
        cls,
        checkpoint: Checkpoint,
        dropout: float | None = None,
        dtype: Any = None,
        **settings: Any,
    ) -> Self:
        """Does what `from_pretrained` does, for a checkpoint in memory.

        An `encoder` among `settings` replaces the checkpoint's, so that tasks can share one.
        """
        keep_head, stored = cls.has_head(checkpoint), cls.get_stored_settings(checkpoint)
        stored_labels, matches = stored.get("labels", []), None
        if keep_head and "labels" in settings:
            labels = label_names.validate_labels(settings["labels"])
            matches = label_names.match_outputs(checkpoint, stored_labels, labels)
            # One of several outputs is another problem type, which needs training.
            keep_head = len(matches) == len(labels) >= min(len(stored_labels), 2)
            if not keep_head:
                stored = {name: stored[name] for name in stored.keys() & set(cls.stored_settings)}

        encoder = settings.pop("encoder", None)
        if encoder is None:
            encoder = conversion.build_task_encoder(checkpoint, cls.needs_pooler, dropout, dtype)
        task_class: Any = cls
        task = task_class(build_tokenizer(checkpoint), encoder, **stored | settings)
        task.set_learned_settings({k: v for k, v in stored.items() if k not in settings})
        if matches and (not keep_head or list(matches.values()) != [*range(len(stored_labels))]):
            _restore_outputs(checkpoint, task, len(stored_labels), matches)
        elif task.head is not None:
            conversion.restore_head(checkpoint, task.head, keep_output=keep_head)
        if not keep_head:
            task.untrained_head = task._compute_head_digest()
            if cls.needs_pooler and _has_unused_pooler(checkpoint):
                pooler_scaling.rescale_small_pooler(encoder)
        elif cls.needs_pooler and encoder.pooler and not conversion.has_layer(checkpoint, "pooler"):
            conversion.restore_weights(checkpoint, encoder.pooler)  # Names the missing weight.
        return task

    def get_heads(self) -> list[keras.layers.Layer]:
        """Returns the layers besides the encoder that a checkpoint stores."""
        return [] if self.head is None else [self.head]

    def to_checkpoint(self) -> Checkpoint:
        """Returns a copy of the weights and settings, as transformers stores them."""
        checkpoint = conversion.create_checkpoint(
            self.tokenizer, self.encoder, self.get_heads(), self.architecture
        )
        checkpoint.json_files["tokenizer_config.json"]["model_max_length"] = self.max_length
        settings = {name: getattr(self, name) for name in self.stored_settings}
        if self.has_untrained_head():
            settings["untrained_head"] = self.untrained_head
        checkpoint.config[_CONFIG_KEY] = {
            "format_version": FORMAT_VERSIONS["model_directory"],
            "task": self.task_name,
            "settings": settings,
        }
        self.write_settings(checkpoint)
        return checkpoint

    def save_pretrained(self, directory: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Writes a model directory, which `keras_bert.load` and transformers open.

        Args:
            directory: The output directory.
            overwrite: Whether to replace a model that is already there.
        """
        huggingface.write(self.to_checkpoint(), os.fspath(directory), overwrite)

    def get_config(self) -> dict[str, Any]:
        """Returns the Keras config, which includes the vocabulary."""
        return {
            "name": self.name,
            "trainable": self.trainable,
            "frozen_weights": [i for i, weight in enumerate(self.weights) if not weight.trainable],
            "format_version": FORMAT_VERSIONS["keras_file"],
            "tokenizer": keras.saving.serialize_keras_object(self.tokenizer),
            "encoder": keras.saving.serialize_keras_object(self.encoder),
            "max_length": self.max_length,
            "untrained_head": self.untrained_head,
            **self.get_settings(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Creates a task from the output of `get_config`."""
        config = dict(config)
        check_format_version("keras_file", config.pop("format_version"), "This model")
        for name in ("tokenizer", "encoder"):
            config[name] = keras.saving.deserialize_keras_object(config[name])
        is_trainable = config.pop("trainable", True)
        frozen_indices = set(config.pop("frozen_weights", ()))
        task = cls.create_from_arguments(**config)
        for index, weight in enumerate(task.weights):  # Keras does not store a head's `trainable`.
            weight.trainable = weight.trainable and index not in frozen_indices
        if not is_trainable:
            task.trainable = False  # Unlike the constructor, the setter freezes sublayers.
        return task

    @classmethod
    def create_from_arguments(cls, tokenizer: Any, encoder: Any, **arguments: Any) -> Self:
        """Creates a task from its deserialized Keras config."""
        task_class: Any = cls
        return task_class(tokenizer, encoder, **arguments)

    def has_untrained_head(self) -> bool:
        """Returns whether the head still has its random initial weights."""
        # Comparing weights detects training by any means, a user's own loop included.
        return bool(self.untrained_head) and self.untrained_head == self._compute_head_digest()

    def check_trained(self) -> None:
        """Raises `InputError` if the head still has its random initial weights."""
        if self.has_untrained_head():
            raise InputError(
                f"The {self.task_name} head has never been trained: fine-tune it first."
            )

    def _compute_head_digest(self) -> str:
        weight = self.head.kernel if hasattr(self.head, "kernel") else self.head.weights[0]
        return hashlib.sha256(weight.numpy().tobytes()).hexdigest()[:16]


def _restore_outputs(
    checkpoint: Checkpoint, task: Any, stored_count: int, matches: dict[int, int]
) -> None:
    """Restores the outputs of `task.head` that `matches` maps to the `stored_count` stored ones."""
    head, stored_head = task.head, task.head
    if stored_count != len(task.labels):
        stored_head = task.encoder.create_head(task.head_name, stored_count, head.kernel.shape[0])
    initial_values = head.get_weights()
    conversion.restore_head(checkpoint, stored_head, keep_output=True)
    rows = zip(head.weights, initial_values, stored_head.get_weights(), strict=True)
    for weight, value, stored_value in rows:
        if weight is head.kernel or weight is head.bias:
            value[..., list(matches)] = stored_value[..., list(matches.values())]
        else:  # The transform that all outputs share.
            value = stored_value
        weight.assign(value)


def _has_unused_pooler(checkpoint: Checkpoint) -> bool:
    """Returns whether `checkpoint` has a pooler, and no head that reads it."""
    has_head = any(conversion.has_layer(checkpoint, n) for n in ("classifier", "multiple_choice"))
    is_used = has_head or bool(multi_task.list_task_names(checkpoint))
    return conversion.has_layer(checkpoint, "pooler") and not is_used
