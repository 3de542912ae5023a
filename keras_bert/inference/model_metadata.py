"""Converts Python values to a signature's inputs, and its dense outputs to records.

Tasks, exports and the client all use this module, so they return the same records. It does not
import TensorFlow.
"""

from __future__ import annotations

import dataclasses
import itertools
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from keras_bert.inference import capabilities, embedding_options
from keras_bert.utils.errors import InputError
from keras_bert.utils.format_versions import FORMAT_VERSIONS, check_format_version

DEFAULT_SIGNATURE = "serving_default"
CUSTOM_TASK_NAME = "custom"  # The task of an export of any other Keras model.
PRECISIONS = ("float32", "bfloat16", "int8")

# Outputs are padded to the widest row of a call, so `infer` splits a large batch.
_MAX_ROWS_PER_CALL = 1024
# Attributes of `ModelMetadata` that are stored under another key.
_JSON_KEYS = {"output_schema": "fields", "precision_metrics": "drift"}
_TEXT_INPUT: dict[str, Any] = {"dtype": "string", "shape": []}
_SURROGATES = dict.fromkeys(range(0xD800, 0xE000), "\ufffd")

Texts = Iterable[str | bytes]
Record = dict[str, Any]
Arrays = Mapping[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class ModelMetadata:
    """Describes a model's signatures and records.

    Attributes:
        task: The task's name, such as `embed`.
        signatures: The input names of each signature that `infer` can call.
        output_schema: The source of each field of a record. A string names an output.
            `{"by_label": x}` is the output `x` keyed by label. `{"values": x, "count": c}` is the
            first `c` values of `x`. `{"list": {key: x, ...}, "count": c}` is a list of `c`
            objects (or lists of objects) whose keys come from those outputs.
        labels: The label names, in the order of the outputs.
        max_length: The maximum number of tokens in one sequence.
        settings: The task's other settings.
        precision: The compute type of the transformer layers.
        precision_metrics: In reduced precision, the `cosine` to float32 on sample text and, for
            int8, the number of `float_kernels`.
        input_schema: For each input that is not one string a row, its `dtype` and the `shape` of
            a row. A dimension of None is padded with zeros or empty strings. `sample` optionally
            gives a valid row. `keyword_only` marks an input that `infer` takes only by name, and
            `offsets` one whose rows are a span of the first text and a span of the last.
        tasks: For a multi-task model, the metadata of each task by name. In `output_schema`,
            `{"task": name}` is that task's record, from the outputs `name.OUTPUT`.
        capabilities: What the model can do besides `infer`, such as `embed` or `rerank`. By
            default, those that the other attributes imply.
    """

    task: str
    signatures: dict[str, list[str]]
    output_schema: dict[str, Any]
    labels: list[str]
    max_length: int
    settings: dict[str, Any]
    precision: str = "float32"
    precision_metrics: dict[str, float] | None = None
    input_schema: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    tasks: dict[str, ModelMetadata] = dataclasses.field(default_factory=dict)
    capabilities: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        names = frozenset(self.capabilities or self._derive_capabilities())
        object.__setattr__(self, "capabilities", names)

    def to_json(self) -> str:
        """Returns the JSON that an export stores."""
        values = {_JSON_KEYS.get(name, name): value for name, value in self._to_dict().items()}
        for key in ("input_schema", "tasks"):
            if not values[key]:
                del values[key]
        return json.dumps({"format_version": FORMAT_VERSIONS["export"], **values})

    @classmethod
    def from_json(cls, text: str | bytes) -> ModelMetadata:
        """Parses `text`, the output of `to_json`."""
        values = json.loads(text)
        check_format_version("export", values.pop("format_version"), "This export")
        values["tasks"] = {name: cls(**fields) for name, fields in values.get("tasks", {}).items()}
        names = {key: name for name, key in _JSON_KEYS.items()}
        return cls(**{names.get(key, key): value for key, value in values.items()})

    def select_task(self, task: str | None) -> ModelMetadata:
        """Returns the metadata of one task of a multi-task model, or `self` if `task` is None."""
        if task is not None and task not in self.tasks:
            choices = ", ".join(self.tasks) or "none, as this is not a multi-task model"
            raise InputError(f"There is no task {task!r} in this model. Its tasks are {choices}.")
        return self if task is None else self.tasks[task]

    def get_input_type(self, name: str) -> dict[str, Any]:
        """Returns the `dtype` and the row `shape` of the input `name`."""
        return self.input_schema.get(name, _TEXT_INPUT)

    def get_signature_name(self, positional_count: int, names: Iterable[str] = ()) -> str:
        """Returns the signature that takes `positional_count` inputs besides those in `names`."""
        names = set(names)
        keywords = {name for name, spec in self.input_schema.items() if spec.get("keyword_only")}
        for signature, inputs in self.signatures.items():
            has_names = keywords.intersection(inputs) <= names <= set(inputs[1:])
            if has_names and len(inputs) == positional_count + len(names):
                return signature
            if self.tasks:  # The signatures after the default one belong to single tasks.
                raise InputError(f"For these inputs, choose a `task`: {', '.join(self.tasks)}.")
        inputs = next(iter(self.signatures.values()))
        if names or self.input_schema.keys() - keywords:
            expected = "; or ".join(", ".join(inputs) for inputs in self.signatures.values())
        elif len(inputs) == 2:
            expected = f"pairs of {' and '.join(inputs)}"
        else:
            expected = "single texts, not pairs"
        received = f"; received `{'`, `'.join(sorted(names))}`" if names else ""
        raise InputError(f"The task {self.task} takes {expected}{received}.")

    def build_inputs(
        self, texts: Texts, pairs: Any = None, prompt_name: str | None = None, **inputs: Any
    ) -> tuple[str, dict[str, np.ndarray]]:
        """Selects a signature and converts its inputs to arrays.

        Args:
            texts: The signature's first input.
            pairs: Its next input that `inputs` does not name, usually the second texts.
            prompt_name: The prompt that an embedder prepends. By default, its default prompt.
            **inputs: Other inputs by name, each with one row for each text.

        Returns:
            The signature's name, and its inputs in order.
        """
        positional = {"texts": texts} | ({} if pairs is None else {"pairs": pairs})
        inputs = {name: values for name, values in inputs.items() if values is not None}
        signature = self.get_signature_name(len(positional), inputs)
        arguments, parameters = positional | inputs, iter(positional)
        arrays: dict[str, np.ndarray] = {}
        for name in self.signatures[signature]:
            parameter = name if name in inputs else next(parameters)
            array = _encode_input(arguments[parameter], parameter, self.get_input_type(name))
            row_count = len(next(iter(arrays.values()), array))
            if len(array) != row_count:
                raise InputError(f"Got {row_count} texts but {len(array)} {parameter}.")
            if self.get_input_type(name).get("offsets"):
                _check_offsets(array, name, list(arrays.values()))
            arrays[name] = array
        if prompt_name is not None:
            self.check_capability(capabilities.EMBED, "`prompt_name`")
            if suffix := embedding_options.get_prompt_signature(self.settings, prompt_name):
                # In a multi-task model, a task's signatures start with the task's name.
                signature = suffix if signature == DEFAULT_SIGNATURE else f"{signature}_{suffix}"
        return signature, arrays

    def build_sample_inputs(
        self, signature: str, texts: Sequence[str], pairs: Sequence[str] | None = None
    ) -> dict[str, np.ndarray]:
        """Returns valid inputs of `signature` with one row for each text, as for a warm-up.

        Args:
            signature: A key of `signatures`.
            texts: The values of the first string input.
            pairs: The values of the other string inputs. By default, `texts`.
        """
        arrays = {}
        for name in self.signatures[signature]:
            input_type = self.get_input_type(name)
            shape = [2 if size is None else size for size in input_type["shape"]]
            values = np.array(
                texts if input_type["dtype"] == "string" else [0] * len(texts), object
            )
            # A row of several strings, such as choices, continues with those of the next rows.
            indices = np.add.outer(np.arange(len(values)), np.arange(math.prod(shape)))
            rows = values.take(indices, mode="wrap").reshape(len(values), *shape).tolist()
            rows = [input_type.get("sample", row) for row in rows]
            arrays[name] = _encode_input(rows, name, input_type)
            if input_type["dtype"] == "string":
                texts = pairs or texts
        return arrays

    def parse_outputs(self, outputs: Arrays, truncate_dim: int | None = None) -> list[Record]:
        """Returns one record of plain Python values for each row of a signature's `outputs`.

        With `truncate_dim`, each `embedding` keeps only that many leading dimensions.
        """
        if truncate_dim is not None:
            self.check_capability(capabilities.EMBED, "`truncate_dim`")
            embedding_options.check_truncate_dim(truncate_dim, outputs["embedding"].shape[1])
            outputs = {**outputs, "embedding": outputs["embedding"][:, :truncate_dim]}
        columns = [self._parse_field(field, outputs) for field in self.output_schema.values()]
        return [
            dict(zip(self.output_schema, row, strict=True)) for row in zip(*columns, strict=True)
        ]

    def infer(
        self,
        run: Callable[[str, Arrays], Arrays],
        texts: Texts,
        pairs: Any = None,
        truncate_dim: int | None = None,
        task: str | None = None,
        **inputs: Any,
    ) -> list[Record]:
        """Returns a record for each text.

        Args:
            run: `run(signature, arrays)` returns the signature's outputs.
            texts, pairs, **inputs: As for `build_inputs`, with any number of rows.
            truncate_dim: The number of leading dimensions of each `embedding` to return.
            task: The one task of a multi-task model to run.
        """
        if task is not None:
            return self.select_task(task).infer(run, texts, pairs, truncate_dim, **inputs)
        if truncate_dim is not None:
            self.check_capability(capabilities.EMBED, "`truncate_dim`")
        signature, arrays = self.build_inputs(texts, pairs, **inputs)
        records = []
        for start in range(0, len(next(iter(arrays.values()))), _MAX_ROWS_PER_CALL):
            rows = slice(start, start + _MAX_ROWS_PER_CALL)
            batch = {name: array[rows] for name, array in arrays.items()}
            records += self.parse_outputs(run(signature, batch), truncate_dim)
        return records

    def check_capability(self, capability: str, feature: str) -> None:
        """Raises an `InputError` that names `feature` unless the model has `capability`."""
        if capability not in self.capabilities:
            model = capabilities.MODEL_DESCRIPTIONS.get(capability, f"the capability {capability}")
            labels = f" with {len(self.labels)} labels" if self.labels else ""
            raise capabilities.MissingCapabilityError(
                f"{feature} does not apply to the task {self.task}{labels}: it needs {model}."
            )

    def _derive_capabilities(self) -> set[str]:
        """Returns the capabilities of an export that stores none."""
        is_custom = self.task == CUSTOM_TASK_NAME
        takes_pairs = ["text", "text_pair"] in self.signatures.values() and not self.input_schema
        is_pair_scorer = takes_pairs and len(self.labels) == 1
        conditions = {
            capabilities.EMBED: isinstance(self.output_schema.get("embedding"), str),
            capabilities.RERANK: is_pair_scorer and "logits" in self.output_schema,
            capabilities.ANSWER: "answer" in self.output_schema and not is_custom,
            capabilities.FILL_MASK: "masks" in self.output_schema and not is_custom,
            capabilities.NAMED_INPUTS: is_custom,
        }
        return {capability for capability, is_met in conditions.items() if is_met}

    def _to_dict(self) -> dict[str, Any]:
        values = vars(self) | {"capabilities": sorted(self.capabilities)}
        values["tasks"] = {name: task._to_dict() for name, task in self.tasks.items()}
        if self.capabilities == self._derive_capabilities():  # Older clients refuse unknown keys.
            del values["capabilities"]
        return values

    def _parse_field(self, field: str | dict[str, Any], outputs: Arrays) -> list[Any]:
        if isinstance(field, str):
            return _to_python(outputs[field])
        if "task" in field:
            return self.tasks[field["task"]].parse_outputs(select_prefixed(outputs, field["task"]))
        if "by_label" in field:
            rows = _to_python(outputs[field["by_label"]])
            return [dict(zip(self.labels, row, strict=True)) for row in rows]
        counts = outputs[field["count"]]
        if "values" in field:
            items = _to_python(_remove_padding(outputs[field["values"]], counts))
        else:
            sources = [_remove_padding(outputs[name], counts) for name in field["list"].values()]
            items = _zip_objects(list(field["list"]), sources)
        bounds = itertools.pairwise(itertools.accumulate(counts.tolist(), initial=0))
        return [items[start:stop] for start, stop in bounds]


def select_prefixed[T](values: Mapping[str, T], task_name: str) -> dict[str, T]:
    """Returns the entries of `values` whose key is `task_name.KEY`, by `KEY`."""
    prefix = f"{task_name}."
    return {key.removeprefix(prefix): x for key, x in values.items() if key.startswith(prefix)}


def encode_text_batch(texts: Texts, name: str) -> np.ndarray:
    """Returns `texts` as an object array of UTF-8 bytes. Errors name the parameter `name`."""
    if isinstance(texts, str | bytes):
        raise InputError(f"`{name}` must be a list of strings: put the string in a list.")
    encoded = []
    for index, text in enumerate(texts.numpy() if hasattr(texts, "numpy") else texts):
        if not isinstance(text, str | bytes):
            raise InputError(f"{name}[{index}] must be a string, not {type(text).__name__}.")
        encoded.append(text if isinstance(text, bytes) else encode_utf8(text))
    return np.array(encoded, dtype=object)


def encode_utf8(text: str) -> bytes:
    """Encodes `text`. A lone surrogate becomes U+FFFD, which keeps code point offsets valid."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        return text.translate(_SURROGATES).encode()


def _encode_input(values: Any, name: str, input_type: dict[str, Any]) -> np.ndarray:
    """Converts `values` to an array of shape `[rows, *input_type["shape"]]`."""
    shape, is_text = input_type["shape"], input_type["dtype"] == "string"
    if is_text and not shape:
        return encode_text_batch(values, name)
    dtype = np.dtype(object if is_text else input_type["dtype"])
    expected = f"have the type {input_type['dtype']} and the shape {shape}"
    rows = []
    for index, value in enumerate(values):
        try:
            row = np.asarray(value, object if is_text else None)
            if not is_text:
                row = row.astype(dtype, casting="same_kind")
        except (TypeError, ValueError):
            raise InputError(f"{name}[{index}] must {expected}.") from None
        sizes = zip(shape, row.shape, strict=False)
        if row.ndim != len(shape) or any(size not in (None, actual) for size, actual in sizes):
            raise InputError(f"{name}[{index}] must {expected}; received {list(row.shape)}.")
        if is_text:
            row = encode_text_batch(row.ravel(), f"{name}[{index}]").reshape(row.shape)
        rows.append(row)
    padded_shape = np.max([[size or 0 for size in shape], *(row.shape for row in rows)], axis=0)
    array = np.full((len(rows), *map(int, padded_shape)), b"" if is_text else 0, dtype)
    for index, row in enumerate(rows):
        array[index, ...][tuple(map(slice, row.shape))] = row
    return array


def _check_offsets(spans: np.ndarray, name: str, text_columns: Sequence[np.ndarray]) -> None:
    """Raises `InputError` unless each row's two `spans` are in its first and its last text."""
    for index, row in enumerate(spans.tolist()):
        for (start, end), texts in zip(row, (text_columns[0], text_columns[-1]), strict=True):
            length = len(texts[index].decode(errors="replace"))
            if not 0 <= start < end <= length:
                raise InputError(
                    f"{name}[{index}] has the span [{start}, {end}], which is empty or outside "
                    f"its text of {length} characters."
                )


def _to_python(array: np.ndarray) -> list[Any]:
    if array.dtype == object:
        array = np.asarray(np.frompyfunc(bytes.decode, 1, 1)(array))
    return array.tolist()


def _remove_padding(array: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Returns the first `counts` items of each row of `[rows, items, ...]`, concatenated."""
    return array[np.arange(array.shape[1]) < counts[:, None]]


def _zip_objects(keys: list[str], arrays: Sequence[np.ndarray]) -> list[Any]:
    """Zips `arrays` of one shape into objects with `keys`, in lists nested as that shape is."""
    columns = [_to_python(array.ravel()) for array in arrays]
    objects = [dict(zip(keys, values, strict=True)) for values in zip(*columns, strict=True)]
    return np.array(objects, object).reshape(arrays[0].shape).tolist()
