"""Several tasks on one encoder, as in MT-DNN."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import keras
import tensorflow as tf

from keras_bert.checkpoints import Checkpoint, multi_task
from keras_bert.inference.graph import (
    InferenceGraph,
    LayerStackFn,
    Preprocessed,
    Signature,
    Tensors,
)
from keras_bert.inference.model_metadata import DEFAULT_SIGNATURE, ModelMetadata, select_prefixed
from keras_bert.layers.packing import Batch
from keras_bert.models import conversion
from keras_bert.tasks import serialization
from keras_bert.tasks.keras_facade import Task
from keras_bert.tasks.keras_fit import FitData
from keras_bert.tasks.keras_inputs import BatchLimit
from keras_bert.tasks.registry import TASKS
from keras_bert.tokenizers.sequences import Sequences
from keras_bert.utils import segment_ops
from keras_bert.utils.errors import InputError

# A task's name is also a signature's name, a key of a record, and a key of the metrics.
_RESERVED_NAMES = (
    *(DEFAULT_SIGNATURE, "tokenize", "encode", "describe", "multi_task", "id", "step", "epoch"),
    *("loss", "learning_rate", "gradient_norm", "tokens_per_second", "mean_score"),
)
_FIRST_KEY_CODE_POINT = 0x10000  # Above the surrogates, which UTF-8 cannot encode.


@keras.saving.register_keras_serializable("keras_bert")
class MultiTask(Task):
    """Several named tasks that share one tokenizer and one encoder.

    `infer(texts)` runs the encoder once, and each record has the record of each default task under
    that task's name. `infer(..., task=NAME)` runs any one task. For `fit` and `evaluate`, `x` and
    `y` are dicts by task name.

    Args:
        tasks: The tasks by name, all created on the same `Encoder` object.
        default_tasks: The names of the tasks that `infer` runs by default. If None, all that take
            a single text.
        **kwargs: Arguments of `keras.Model`.

    Attributes:
        tasks: The tasks by name. Each can be saved, exported or trained by itself.
    """

    task_name = "multi_task"
    architecture = "Model"
    stored_settings = ("default_tasks",)

    def __init__(
        self, tasks: Mapping[str, Task], default_tasks: Sequence[str] | None = None, **kwargs: Any
    ) -> None:
        if not tasks:
            raise InputError("`tasks` must have at least one task.")
        first = next(iter(tasks.values()))
        super().__init__(first.tokenizer, first.encoder, **kwargs)
        for name, task in tasks.items():
            check_task_name(name)
            if task.encoder is not self.encoder or task.example_reader is None:
                raise InputError(f"The task {name} must be trainable, and on the shared encoder.")
        self.tasks = dict(tasks)
        self.max_length = max(task.max_length for task in tasks.values())
        single_text_names = [name for name in tasks if _get_default_inputs(tasks[name]) == ["text"]]
        names = single_text_names if default_tasks is None else list(default_tasks)
        if not set(names) <= set(single_text_names if len(names) > 1 else tasks):
            raise InputError(f"`default_tasks` must be among {single_text_names}; got {names}.")
        self.default_tasks = tuple(names or list(tasks)[:1])
        self.signature_inputs = self.metadata.signatures  # type: ignore[misc]

    @property
    def metadata(self) -> ModelMetadata:
        """The description of the default signature, and that of each task under `tasks`."""
        signatures = {DEFAULT_SIGNATURE: _get_default_inputs(self.tasks[self.default_tasks[0]])}
        tasks: dict[str, ModelMetadata] = {}
        input_schema: dict[str, Any] = {}
        for name, task in self.tasks.items():
            prefixed = {
                _prefix_signature(name, key): x for key, x in task.metadata.signatures.items()
            }
            if duplicates := prefixed.keys() & signatures.keys():
                raise InputError(f"Two tasks have the signature {min(duplicates)}: rename one.")
            tasks[name] = dataclasses.replace(task.metadata, signatures=prefixed)
            signatures |= prefixed
            input_schema |= tasks[name].input_schema
        return ModelMetadata(
            task=self.task_name,
            signatures=signatures,
            output_schema={name: {"task": name} for name in self.default_tasks},
            labels=[],
            max_length=self.max_length,
            settings={"default_tasks": list(self.default_tasks)},
            input_schema=input_schema,
            tasks=tasks,
        )

    def preprocess(self, inputs: Tensors) -> Preprocessed:
        """Returns each distinct sequence that the default tasks make of `inputs` once."""
        encoded = {name: self.tasks[name].preprocess(inputs) for name in self.default_tasks}
        columns = zip(*(task_inputs.sequences for task_inputs in encoded.values()), strict=True)
        sequences = Sequences(*(tf.concat(column, 0) for column in columns))
        # A single task may depend on the order of its sequences, as multiple choice does.
        distinct, indices = _deduplicate(sequences, is_enabled=len(encoded) > 1)
        counts = [tf.size(task_inputs.sequences.lengths) for task_inputs in encoded.values()]
        contexts, features, distinct_count = {}, {}, tf.size(distinct.lengths)
        for (name, task_inputs), rows in zip(
            encoded.items(), tf.split(indices, counts), strict=True
        ):
            contexts[name] = (rows, task_inputs.context)
            sources = tf.math.unsorted_segment_max(tf.range(tf.size(rows)), rows, distinct_count)
            for key, values in task_inputs.features.items():
                features[f"{name}.{key}"] = tf.gather(values, tf.maximum(sources, 0))
        return Preprocessed(distinct, (distinct.lengths, contexts), features)

    def compute_inference_outputs(
        self, batch: Batch, layer_stack_fn: LayerStackFn | None = None
    ) -> Tensors:
        """Runs the encoder once on `batch`, and returns each default task's outputs by name."""
        hidden_states, outputs = self.compute_hidden_states(batch, None, layer_stack_fn), {}
        for name in self.default_tasks:
            task, task_batch = self.tasks[name], batch | select_prefixed(batch, name)
            head_outputs = tf.cast(task.apply_head(hidden_states, task_batch, None), tf.float32)
            outputs[name] = task.select_outputs(head_outputs, task_batch)
        return outputs

    def postprocess(self, outputs: Tensors, context: Any) -> Tensors:
        """Decodes the `outputs` of each default task, as `NAME.OUTPUT`."""
        (lengths, contexts), results = context, {}
        for name, (rows, task_context) in contexts.items():
            # A head gives one row for each sequence, or one for each token.
            is_per_sequence = tf.shape(outputs[name])[0] == tf.size(lengths)
            row_counts = tf.where(is_per_sequence, 1, lengths)
            task_outputs = tf.gather(outputs[name], _expand_segments(row_counts, rows))
            for key, values in self.tasks[name].postprocess(task_outputs, task_context).items():
                results[f"{name}.{key}"] = values
        return results

    def get_extra_signatures(self, graph: InferenceGraph) -> dict[str, Signature]:
        """Returns the signatures of each task, under its name, with the settings of `graph`."""
        signatures = {}
        for name, task in self.tasks.items():
            task_graph = InferenceGraph(task, graph.layer_stack_fn, graph.tokens_per_micro_batch)
            for key in task.metadata.signatures:
                signatures[_prefix_signature(name, key)] = task_graph.signatures[key]
            for key, signature in task.get_extra_signatures(task_graph).items():
                if key.startswith("embed_with"):  # An embedder's prompts.
                    signatures[_prefix_signature(name, key)] = signature
        return signatures

    def _describe_outputs(self) -> dict[str, Any]:
        """Keras stores the tasks by position, so their names must be in the same order."""
        return {"tasks": list(self.tasks)}

    def check_trained(self) -> None:
        """Raises `InputError` if a task's head still has its random initial weights."""
        for task in self.tasks.values():
            task.check_trained()

    def _read_fit_data(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        *,
        limit: BatchLimit,
    ) -> Sequence[FitData]:
        if not (isinstance(x, Mapping) and x and x.keys() <= self.tasks.keys()):
            raise InputError(f"`x` must be a dict with keys among {list(self.tasks)}.")
        arguments = {"y": y, "sample_weight": sample_weight, "class_weight": class_weight}
        by_task = [_validate_by_task(name, values, x) for name, values in arguments.items()]
        return [
            self.tasks[name]._read_fit_data(x[name], *(v.get(name) for v in by_task), limit=limit)[
                0
            ]
            for name in x
        ]

    @classmethod
    def has_head(cls, checkpoint: Checkpoint) -> bool:
        return bool(multi_task.list_task_names(checkpoint))

    @classmethod
    def from_checkpoint(
        cls,
        checkpoint: Checkpoint,
        dropout: float | None = None,
        dtype: Any = None,
        **settings: Any,
    ) -> Self:
        """Loads the tasks that `save_pretrained` stored. `settings` apply to each of them."""
        encoder, tasks = conversion.build_task_encoder(checkpoint, True, dropout, dtype), {}
        task_settings = serialization.read_stored_settings(cls, checkpoint) | settings
        default_tasks = task_settings.pop("default_tasks", None)
        for name in multi_task.list_task_names(checkpoint):
            stored = multi_task.extract_task(checkpoint, name)
            if encoder.pooler and conversion.has_layer(stored, "pooler"):
                # Some families store it as a head.
                conversion.restore_weights(stored, encoder.pooler)
            task_class = TASKS[str(serialization.get_stored_task_name(stored))]
            tasks[name] = task_class.from_checkpoint(stored, encoder=encoder, **task_settings)
        return cls(tasks, default_tasks)

    def to_checkpoint(self) -> Checkpoint:
        """Returns the bare encoder's checkpoint, with each task's head and settings added."""
        checkpoint = super().to_checkpoint()
        for name, task in self.tasks.items():
            multi_task.add_task(checkpoint, name, task.to_checkpoint())
        return checkpoint

    def get_config(self) -> dict[str, Any]:
        """Returns the Keras config, which has the tokenizer and the encoder once."""
        config, tasks = super().get_config(), []
        for name, task in self.tasks.items():
            arguments = task.get_config()
            for key in ("format_version", "tokenizer", "encoder", "trainable", "frozen_weights"):
                del arguments[key]
            tasks.append({"name": name, "task": task.task_name, "arguments": arguments})
        del config["max_length"], config["untrained_head"]
        return config | {"tasks": tasks}

    @classmethod
    def _create_from_arguments(cls, **arguments: Any) -> Self:
        tokenizer, encoder = arguments.pop("tokenizer"), arguments.pop("encoder")
        tasks = {
            entry["name"]: TASKS[entry["task"]](tokenizer, encoder, **entry["arguments"])
            for entry in arguments.pop("tasks")
        }
        return cls(tasks, **arguments)


def check_task_name(name: str) -> None:
    """Raises `InputError` unless `name` can be a signature name and a record's key."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name) or name in _RESERVED_NAMES:
        raise InputError(
            f"The task name {name!r} must start with a letter, have only ASCII letters, digits, "
            f"_ and -, and not be one of {', '.join(_RESERVED_NAMES)}."
        )


def _validate_by_task(name: str, values: Any, task_names: Collection[str]) -> Mapping[str, Any]:
    """Returns the argument `name` of `fit`, whose `values` must be keyed by `task_names`."""
    if values is None:
        return {}
    if not (isinstance(values, Mapping) and values.keys() <= set(task_names)):
        received = list(values) if isinstance(values, Mapping) else type(values).__name__
        raise InputError(
            f"`{name}` must be a dict with keys among {list(task_names)}; received {received}."
        )
    return values


def _get_default_inputs(task: Task) -> list[str]:
    return task.signature_inputs[DEFAULT_SIGNATURE]


def _prefix_signature(task_name: str, signature_name: str) -> str:
    return task_name if signature_name == DEFAULT_SIGNATURE else f"{task_name}_{signature_name}"


def _deduplicate(sequences: Sequences, is_enabled: bool) -> tuple[Sequences, tf.Tensor]:
    """Returns the distinct single-text sequences, and the index among them of each sequence."""
    indices = tf.range(tf.size(sequences.lengths))
    if not is_enabled:
        return sequences, indices
    keys = tf.raw_ops.UnicodeEncode(
        input_values=sequences.ids + _FIRST_KEY_CODE_POINT,
        input_splits=tf.pad(tf.cumsum(sequences.lengths), [[1, 0]]),
        output_encoding="UTF-8",
    )
    distinct_keys, distinct_indices = tf.unique(keys)
    first_indices = tf.math.unsorted_segment_min(indices, distinct_indices, tf.size(distinct_keys))
    tokens = _expand_segments(sequences.lengths, first_indices)
    ids, types = tf.gather(sequences.ids, tokens), tf.gather(sequences.types, tokens)
    return Sequences(ids, types, tf.gather(sequences.lengths, first_indices)), distinct_indices


def _expand_segments(lengths: tf.Tensor, segment_ids: tf.Tensor) -> tf.Tensor:
    """Returns the flat indices of the items of the segments `segment_ids`, in that order."""
    selections, positions = segment_ops.compute_segment_ids_and_positions(
        tf.gather(lengths, segment_ids)
    )
    offsets = tf.gather(segment_ops.compute_offsets(lengths), segment_ids)
    return tf.gather(offsets, selections) + positions
